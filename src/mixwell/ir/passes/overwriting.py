"""Which arrays never have an element changed after it has been read, as `x[t] = f(x[t - 1])`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.expr import Expr, Index
from mixwell.ir.statements import Body, Call, Declare, For, Store, While
from mixwell.ir.traverse import substitute, walk

_MOST_PAIRS = 200  # Of a load and a store, for one array.


class _Access(NamedTuple):
    order: int
    loops: tuple[For | While, ...]
    at: tuple[Expr, ...]


def never_overwritten(body: Body, wanted: set[Buffer]) -> set[Buffer]:
    """Those of these arrays that could promise `once`, among the ones that the body declares."""
    wanted = {buffer for buffer in wanted if buffer.shape and not buffer.once}
    loads: defaultdict[Buffer, list[_Access]] = defaultdict(list)
    stores: defaultdict[Buffer, list[_Access]] = defaultdict(list)
    depths: dict[Buffer, int] = {}
    clock = itertools.count()

    def visit(statements: Body, loops: tuple[For | While, ...]) -> None:
        for statement in statements:
            order = next(clock)
            inner = (*loops, statement) if isinstance(statement, (For, While)) else loops
            around = inner if isinstance(statement, While) else loops
            for node in walk(statement.expressions, lambda n: not wanted.isdisjoint(n.reads)):
                if node.op == "load" and node.attr in wanted:
                    loads[node.attr].append(_Access(order, around, node.args))
            if isinstance(statement, Store):
                stores[statement.buffer].append(_Access(next(clock), loops, statement.at))
            elif isinstance(statement, Declare):
                depths[statement.buffer] = min(len(loops), depths.get(statement.buffer, len(loops)))
            elif isinstance(statement, Call):
                wanted.difference_update((statement.input, statement.output))
            for nested in statement.bodies:
                visit(nested, inner)

    visit(body if wanted else (), ())
    return {
        buffer
        for buffer in wanted.intersection(depths)
        if len(loads[buffer]) * len(stores[buffer]) <= _MOST_PAIRS
        and all(
            _spares(store, load, depths[buffer])
            for store, load in itertools.product(stores[buffer], loads[buffer])
        )
    }


def _spares(store: _Access, load: _Access, depth: int) -> bool:
    """Whether the store misses the load's element whenever it runs later."""
    pairs = zip(store.loops, load.loops)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))
    if store.order > load.order and not _are_apart(store, load, _any_pass(store.loops[shared:])):
        return False
    for level in range(depth, shared):
        loop = store.loops[level]
        step = -1 if isinstance(loop, For) and loop.backwards else 1
        later = {loop.index: loop.index + step * (1 + Index(loop.index.size))}
        if not _are_apart(store, load, later | _any_pass(store.loops[level + 1 :])):
            return False
    return True


def _any_pass(loops: Sequence[For | While]) -> dict[Index, Expr]:
    values = {}
    for loop in loops:
        start = int(max(loop.start.span[0], 0)) if isinstance(loop, For) else 0
        values[loop.index] = Index(loop.index.size - start) + start
    return values


def _are_apart(store: _Access, load: _Access, passes: dict[Index, Expr]) -> bool:
    gaps = (
        (substitute(stored, passes) - loaded).span
        for stored, loaded in zip(store.at, load.at)
        if is_fixed(stored) and is_fixed(loaded)
    )
    return any(low > 0 or high < 0 for low, high in gaps)
