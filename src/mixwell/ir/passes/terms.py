"""Take the result's sum apart, so that each term is computed no more often than it changes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from mixwell.ir import designs
from mixwell.ir.arithmetic import select
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.expr import FLOAT, PRIMITIVES, Expr, const
from mixwell.ir.statements import (
    RESULT,
    Body,
    Declare,
    For,
    Relocation,
    Statement,
    Store,
    every,
    writes_of,
)
from mixwell.ir.traverse import reduce

_MOST_TERMS = 2000  # Parts that a sum shares are repeated when it is taken apart.


def terms_of(expr: Expr, opened: Collection[str] = ()) -> list[tuple[float, Expr]]:
    """A log density as multiples of terms, with a term of 0 or minus infinity for each condition.

    Args:
        opened: Primitives to replace by their expansions.
    """
    terms: dict[Expr, float] = {}
    pending = [(1.0, expr)]
    for _ in range(_MOST_TERMS):
        if not pending:
            break
        scale, node = pending.pop()
        args = node.args
        if node.op in ("add", "sub"):
            pending += [(scale if node.op == "add" else -scale, args[1]), (scale, args[0])]
        elif node.op == "neg":
            pending.append((-scale, args[0]))
        elif node.op == "mul" and args[0].op == "const" and math.isfinite(args[0].attr):
            pending.append((scale * args[0].attr, args[1]))
        elif node.op == "select" and args[2].equals(-math.inf) and not args[1].equals(0):
            pending += [(scale, args[1]), (scale, select(args[0], 0.0, -math.inf))]
        elif node.op == "select" and args[2].equals(-math.inf) and args[0].op == "and":
            pending += [(scale, select(part, 0.0, -math.inf)) for part in args[0].args]
        elif node.op in opened and (expand := PRIMITIVES[node.op].expand) is not None:
            pending.append((scale, expand(*args)))
        else:
            terms[node] = terms.get(node, 0.0) + scale
    return [(scale, term) for term, scale in terms.items()] + pending


def sum_of(terms: Iterable[tuple[float, Expr]]) -> Expr:
    return sum((scale * term for scale, term in terms), const(0.0))


def adds_to_result(statement: Statement) -> bool:
    return isinstance(statement, Store) and statement.buffer is RESULT


def addition(value: Expr) -> list[Statement]:
    """The statement that adds a value to the result, if it needs one."""
    return [] if value.equals(0) else [Store(RESULT, (), value, accumulate=True)]


def split_terms(body: Body) -> Body:
    """Make loops that add straight to the result, with fixed and invariant terms moved out."""
    split = _split(body)
    partial = _partial_sums(split)
    if not partial:
        return split
    kept = [_without(statement, partial) for statement in split]
    return _split(Relocation(dict.fromkeys(partial, (RESULT, ()))).body(s for k in kept for s in k))


def _split(body: Body) -> Body:
    statements: list[Statement] = []
    for statement in body:
        if isinstance(statement, Store) and statement.buffer is RESULT:
            rest = []
            for scale, term in terms_of(statement.value):
                is_sum = term.op == "reduce" and term.attr[0] == "add" and not is_fixed(term)
                if is_sum and designs.row_index(term) is None:  # Such a product gets a table.
                    inner = tuple(addition(scale * term.args[0]))
                    statements += _split((For(term.attr[1], term.args[1], term.args[2], inner),))
                else:
                    rest.append((scale, term))
            statements += addition(sum_of(rest))
        elif isinstance(statement, For):
            # First, while a sum that the loop does not change is still one term.
            for part in _lifted(statement):
                if isinstance(part, For):
                    statements += _lifted(replace(part, body=_split(part.body)))
                else:
                    statements += _split((part,))
        else:
            statements.append(statement.mapped(body=_split) if statement.bodies else statement)
    return _merged(statements)


def _merged(statements: Iterable[Statement]) -> Body:
    """Join neighbouring additions, so that what they share is differentiated once."""
    merged: list[Statement] = []
    for statement in statements:
        if merged and adds_to_result(statement) and adds_to_result(merged[-1]):
            merged += addition(merged.pop().expressions[-1] + statement.expressions[-1])
        else:
            merged.append(statement)
    return tuple(merged)


def _lifted(loop: For) -> list[Statement]:
    written = writes_of(loop.body)
    steady, fixed, body = [], [], []
    for statement in loop.body:
        if not adds_to_result(statement):
            body.append(statement)
            continue
        varying = []
        for scale, term in terms_of(statement.expressions[-1]):
            if loop.index not in term.free and written.isdisjoint(term.reads):
                steady.append((scale, term))
            elif is_fixed(term):
                fixed.append((scale, term))
            else:
                varying.append((scale, term))
        body += addition(sum_of(varying))
    outside = [
        (scale, reduce("add", loop.index, term, loop.stop, loop.start))
        for scale, term in [*steady, (1.0, sum_of(fixed))]
    ]
    remainder = [replace(loop, body=tuple(body))] if body else []
    return [*addition(sum_of(outside)), *remainder]


def _partial_sums(body: Body) -> set[Buffer]:
    """Scalars that start at zero, are only added to, and are then added to the result."""
    found = set()
    for statement in filter(adds_to_result, body):
        terms = terms_of(statement.expressions[-1])
        for scale, term in terms:
            if term.op != "load" or term.args or scale != 1 or term.type is not FLOAT:
                continue
            buffer = term.attr
            readers = [s for s in body if s is not statement and buffer in s.reads]
            stores = [s for s in every(body) if isinstance(s, Store) and s.buffer is buffer]
            if stores and stores[0] in body and stores[0].value.equals(0):
                stores.pop(0)
            if (
                not readers
                and all(buffer not in other.reads for _, other in terms if other is not term)
                and all(store.accumulate for store in stores)
                and any(isinstance(s, Declare) and s.buffer is buffer for s in body)
            ):
                found.add(buffer)
    return found


def _without(statement: Statement, partial: set[Buffer]) -> list[Statement]:
    """Leave out where partial sums begin, and where they are added in."""
    if isinstance(statement, Declare) and statement.buffer in partial:
        return []
    if isinstance(statement, Store) and statement.buffer in partial and not statement.accumulate:
        return []
    if adds_to_result(statement):
        terms = terms_of(statement.expressions[-1])
        return addition(sum_of(t for t in terms if t[1].op != "load" or t[1].attr not in partial))
    return [statement]
