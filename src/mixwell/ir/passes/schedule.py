"""Put the producers of the derived buffers that some statements read ahead of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable

from mixwell.ir.buffer import Block, Buffer, Definition
from mixwell.ir.expr import Expr, Index
from mixwell.ir.graph import Substitution, is_live, upstream
from mixwell.ir.statements import (
    Body,
    Declare,
    Statement,
    Store,
    declared_in,
    every,
    nest,
    reads_of,
    substitute_in,
    writes_of,
)
from mixwell.ir.traverse import walk

_MOST_SITES = 3


def schedule(body: Iterable[Statement], changing: Collection[Buffer] | None = None) -> Body:
    """The statements, after code that computes what they read from the roots as they are then.

    Every routine is scheduled as a whole. Statements that change roots and need the derived
    buffers afresh, as each update of a Gibbs sweep does, are scheduled on their own first.

    Args:
        changing: Compute only what depends on these roots, and leave the rest to the whole.
    """
    fused = _fuse(tuple(body))
    producers: list[Statement] = []
    done: set[Block] = set()
    for buffer in _needed(fused):
        source = buffer.source
        if changing is not None and buffer.roots.isdisjoint(changing):
            continue
        if isinstance(source, Definition):
            producers += [Declare(buffer), *_loops(source, [_filling(buffer, source)])]
        elif source is not None and source not in done:
            done.add(source)
            producers += [*map(Declare, source.outputs), *_loops(source, source.body)]
    return (*producers, *fused)


def _needed(body: Body) -> list[Buffer]:
    return upstream(reads_of(body) - declared_in(body), is_live)


def _filling(buffer: Buffer, definition: Definition) -> Store:
    return Store(buffer, definition.indices, definition.body)


def _loops(source: Definition | Block, body: Iterable[Statement]) -> Body:
    fresh = {index: Index(index.size) for index in source.indices}
    return nest(list(fresh.values()), substitute_in(body, fresh) if fresh else body)


def _fuse(body: Body) -> Body:
    """Write out each definition that is read no more than once an element, in few places.

    One that a block reads stays: it is computed in a vector loop, outside any recurrence.
    """
    if any(isinstance(s, Declare) and s.buffer.source for s in every(body)):
        return body  # Parts were scheduled on their own, and fill derived buffers themselves.
    needed = _needed(body)
    sites: defaultdict[Buffer, list[Expr]] = defaultdict(list)
    kept: set[Buffer] = set()
    defining: set[Buffer] = set()  # Copies of these would multiply along a chain of definitions.
    readers = [statement.expressions for statement in every(body)]
    for buffer in needed:
        if isinstance(buffer.source, Definition):
            readers.append([buffer.source.body])
            defining.update(buffer.source.body.reads)
        elif buffer.source is not None:
            kept.update(buffer.source.inputs)
    for expressions in readers:
        for node in walk(expressions, lambda node: bool(node.reads)):
            if node.op == "load":
                sites[node.attr].append(node)
    written = writes_of(body)
    fusion = Substitution({})
    chosen = [
        buffer
        for buffer in needed
        if isinstance(buffer.source, Definition)
        and buffer not in kept
        and written.isdisjoint(buffer.roots)
        and 0 < len(sites[buffer]) <= (1 if buffer in defining else _MOST_SITES)
        and sum(map(_count_of_reads, sites[buffer])) <= buffer.size
    ]
    if not chosen:
        return body
    for buffer in chosen:
        fusion.unfold(buffer)
    return fusion.body(body)


def _count_of_reads(load: Expr) -> float:
    if any(buffer.roots for part in load.args for buffer in part.reads):
        return math.inf
    return math.prod(index.size for index in load.free)
