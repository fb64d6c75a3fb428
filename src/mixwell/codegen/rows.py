"""Join and part loops ahead of differentiation, so that the density's terms run in lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from mixwell import ir
from mixwell.codegen.cost import cost, passes
from mixwell.codegen.lanes import accesses, is_parallel, squared
from mixwell.ir import Buffer, Expr
from mixwell.ir.passes.terms import addition, adds_to_result
from mixwell.ir.statements import (
    RESULT,
    Body,
    Declare,
    For,
    If,
    Statement,
    Store,
    declared_in,
    every,
    substitute_in,
    writes_of,
)

_FEWEST_ROWS = 16
_LARGEST_ROW = 256  # Numbers. Each lane gets a copy, and all should stay in the nearest cache.
_WORTH_LANES, _PER_INPUT = 20, 3  # The least cost of a term that is put off, and of what it keeps.
_MOST_KEPT = 2**20


def is_over_rows(statement: Statement) -> bool:
    """Whether it is a long loop over its whole range, with only stores, loops and branches."""
    if type(statement) is not For or statement.index.size < _FEWEST_ROWS:
        return False
    kinds = (Declare, Store, For, If)
    return statement.is_whole and all(type(s) in kinds for s in every(statement.body))


def inline_producers(body: Body) -> Body:
    """Compute a row of an array in the one loop of terms that reads it, and keep only that row.

    The adjoint then follows in the same pass, and needs no array either.
    """
    statements = list(body)
    local = declared_in(body)
    readers = Counter(buffer for statement in body for buffer in statement.reads)
    gone: set[Buffer] = set()
    for first in reversed(range(len(statements))):
        producer = statements[first]
        if not (producer.writes and producer.writes <= local and is_over_rows(producer)):
            continue
        assert isinstance(producer, For)
        made = producer.writes
        if any(readers[buffer] != 1 + (buffer in producer.reads) for buffer in made):
            continue
        others = (s for s in statements if s is not producer and not isinstance(s, Declare))
        users = [s for s in others if made & s.reads or made & s.writes]
        if len(users) != 1 or (last := statements.index(users[0])) < first:
            continue
        if not writes_of(statements[first + 1 : last]).isdisjoint(producer.reads):
            continue
        zeroed = {s.buffer for s in body if isinstance(s, Declare) and s.zero}
        if (joined := _joined(producer, users[0], zeroed)) is not None:
            readers.subtract(producer.reads & users[0].reads)
            statements[last] = joined
            del statements[first]
            gone |= made
    return tuple(s for s in statements if not (isinstance(s, Declare) and s.buffer in gone))


def _joined(producer: For, consumer: Statement, zeroed: set[Buffer]) -> For | None:
    if consumer.writes != {RESULT} or not is_over_rows(consumer):
        return None
    assert isinstance(consumer, For)
    row, made = consumer.index, ir.in_order(producer.writes)
    if row.size != producer.index.size or sum(b.size for b in made) > _LARGEST_ROW * row.size:
        return None
    if any(isinstance(s, For) and s.index is row for s in every(producer.body)):
        return None
    body = (*substitute_in(producer.body, {producer.index: row}), *consumer.body)
    loads, stores = accesses(body)
    places = [[x.args for x in loads[b]] + [store.at for store in stores[b]] for b in made]
    if not all(at and at[0] is row for group in places for at in group):
        return None
    rows = {b: Buffer(b.name, b.shape[1:], b.type, once=b.once) for b in made}
    for old, new in rows.items():
        new.span = old.span
    declarations = (Declare(new, old in zeroed) for old, new in rows.items())
    joined = replace(consumer, body=(*declarations, *in_rows(body, rows)))
    return joined if is_parallel(squared(joined)) else None


def in_rows(body: Body, rows: dict[Buffer, Buffer]) -> Body:
    """The statements, with each of these buffers replaced by one that lacks its first axis."""
    done: dict[Expr, Expr] = {}

    def load(node: Expr) -> Expr | None:
        return rows[node.attr][node.args[1:]] if node.op == "load" and node.attr in rows else None

    def rewritten(expr: Expr) -> Expr:
        return ir.transform(expr, load, lambda node: not node.reads.isdisjoint(rows), done)

    def moved(statements: Body) -> Iterator[Statement]:
        for old in statements:
            new = old.mapped(rewritten, moved)
            is_moved = isinstance(new, Store) and new.buffer in rows
            yield replace(new, buffer=rows[new.buffer], at=new.at[1:]) if is_moved else new  # type: ignore[attr-defined,call-arg]

    return tuple(moved(body))


def put_off_terms(body: Body) -> Body:
    """Move dear terms out of loops that cannot run in lanes, into loops after them that can."""
    statements: list[Statement] = []
    for statement in body:
        if RESULT not in statement.writes or type(statement) not in (For, If):
            statements.append(statement)
        elif not isinstance(statement, For):
            statements.append(statement.mapped(body=put_off_terms))
        else:
            statements += _parted(replace(statement, body=put_off_terms(statement.body)))
    return tuple(statements)


def _parted(loop: For) -> list[Statement]:
    changing = writes_of(every([loop]))
    steady = all(changing.isdisjoint(bound.reads) for bound in loop.expressions)
    if not steady or passes(loop) < _FEWEST_ROWS or loop.index.size > _MOST_KEPT:
        return [loop]
    if not any(map(adds_to_result, loop.body)) or is_parallel(squared(loop)):
        return [loop]
    tapes: list[Statement] = []
    serial: list[Statement] = []
    terms: list[Statement] = []
    for statement in loop.body:
        value = statement.expressions[-1] if adds_to_result(statement) else ir.const(0.0)
        inputs = _inputs(value, changing)
        inside = cost(tuple(s for node in inputs for s in addition(ir.cast(node, ir.FLOAT))))
        if cost(tuple(addition(value))) - inside < _WORTH_LANES + _PER_INPUT * len(inputs):
            serial.append(statement)
            continue
        kept = {}
        for node in inputs:
            tape = Buffer("kept", [loop.index.size], node.type, once=True)
            tape.span = node.span
            tapes.append(Declare(tape))
            serial.append(Store(tape, (loop.index,), node))
            kept[node] = tape[loop.index]
        terms += addition(
            ir.transform(value, lambda _: None, lambda n: bool(n.reads & changing), kept)
        )
    if not terms:
        return [loop]
    index = ir.Index(loop.index.size)
    later = For(index, loop.start, loop.stop, substitute_in(terms, {loop.index: index}))
    return [*tapes, replace(loop, body=tuple(serial)), later]


def _inputs(value: Expr, changing: frozenset[Buffer]) -> list[Expr]:
    """The loads of what the loop changes, or sums of nothing else."""

    def is_input(node: Expr) -> bool:
        if node.op in ("add", "sub") and node.cost < 20:
            return all(map(is_input, node.args))
        return node.op == "load" and not changing.isdisjoint(node.reads)

    def is_open(node: Expr) -> bool:
        return not changing.isdisjoint(node.reads) and not is_input(node)

    return [node for node in ir.walk([value], is_open) if is_input(node)]
