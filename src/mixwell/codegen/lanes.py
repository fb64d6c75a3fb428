"""Which loops can run in vector lanes, and how each lane then reaches memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NoReturn

from mixwell.ir import Buffer, Expr, Index, Primitive, affine, const, is_fixed, walk
from mixwell.ir.statements import (
    STREAM,
    Body,
    Call,
    Declare,
    For,
    If,
    Statement,
    Store,
    While,
    every,
)

_LONGEST_RAGGED = 32


def _across_lanes(*_: object) -> NoReturn:
    raise TypeError("this has a value only in a vector loop")


#: Each gives its first argument from 1, 2 or 4 lanes before, and where there is none, its second.
SHIFTED = tuple(Primitive(f"shifted_{2**k}", _across_lanes) for k in range(3))
LAST_LANE = Primitive("last_lane", _across_lanes)


@dataclass(frozen=True, eq=False)
class VectorFor(For):
    """A loop whose passes run `width` at a time, each with its own copy of every local.

    `before` and `after` run once, in every lane. Adding a value that differs between lanes to a
    place that does not adds the lanes' sum. In the body, `first` is the first lane's index.
    """

    BODIES: ClassVar[tuple[str, ...]] = ("before", "body", "after")
    width: int = 1
    before: Body = ()
    after: Body = ()
    first: Index | None = None


@dataclass(frozen=True)
class Lanes:
    """What differs between the lanes of one loop."""

    index: Index
    private: Collection[Buffer]

    @classmethod
    def of(cls, loop: For) -> Lanes:
        return cls(loop.index, {s.buffer for s in every([loop]) if isinstance(s, Declare)})

    def vary(self, expr: Expr) -> bool:
        return self.index in expr.free or not expr.reads.isdisjoint(self.private)

    def access(
        self, buffer: Buffer, at: Sequence[Expr]
    ) -> Literal["uniform", "contiguous", "reversed", "scattered"]:
        """How the lanes' subscripts lie in a buffer."""
        varying = [axis for axis, part in enumerate(at) if self.vary(part)]
        if not varying:
            return "uniform"
        last = all(extent == 1 for extent in buffer.shape[varying[0] + 1 :])
        if len(varying) > 1 or not last or buffer in self.private:
            return "scattered"
        if not self.vary(at[varying[0]] - self.index):
            return "contiguous"
        return "scattered" if self.vary(at[varying[0]] + self.index) else "reversed"


def accesses(body: Body) -> tuple[dict[Buffer, list[Expr]], dict[Buffer, list[Store]]]:
    """The loads and the stores in these statements, by buffer."""
    loads: defaultdict[Buffer, list[Expr]] = defaultdict(list)
    stores: defaultdict[Buffer, list[Store]] = defaultdict(list)
    statements = list(every(body))
    for statement in statements:
        if isinstance(statement, Store):
            stores[statement.buffer].append(statement)
    expressions = [expr for statement in statements for expr in statement.expressions]
    for node in walk(expressions, lambda node: bool(node.reads)):
        if node.op == "load":
            loads[node.attr].append(node)
    return loads, stores


def squared(loop: For) -> For:
    """The loop, with short inner ones whose bounds vary run in full, under a condition."""
    lanes = Lanes.of(loop)

    def is_ragged(statement: Statement) -> bool:
        if not isinstance(statement, For) or statement.index.size > _LONGEST_RAGGED:
            return False
        steady = all(statement.writes.isdisjoint(bound.reads) for bound in statement.expressions)
        return steady and any(map(lanes.vary, statement.expressions))

    def square(body: Body) -> Iterator[Statement]:
        for statement in body:
            inner = statement.mapped(body=square) if statement.bodies else statement
            if isinstance(inner, For) and is_ragged(statement):
                within = If((inner.index >= inner.start) & (inner.index < inner.stop), inner.body)
                inner = replace(inner, start=const(0), stop=const(inner.index.size), body=(within,))
            yield inner

    ragged = any(map(is_ragged, every(loop.body)))
    return replace(loop, body=tuple(square(loop.body))) if ragged else loop


def is_parallel(loop: For) -> bool:
    """Whether no pass reads what another writes, and all take the same way through inner loops."""
    lanes = Lanes.of(loop)
    inner = set()
    for statement in every(loop.body):
        if isinstance(statement, (While, Call)):
            return False
        if isinstance(statement, For):
            inner.add(statement.index)
            if any(map(lanes.vary, statement.expressions)):
                return False
    loads, stores = accesses(loop.body)
    changed = loop.writes - {STREAM}
    for read, written in (s for b in changed for s in _slices(loads[b], stores[b], loop, inner)):
        if not written or (not read and all(store.accumulate for store in written)):
            continue
        buffer = written[0].buffer
        subscripts = [load.args for load in read] + [store.at for store in written]
        if any(separates(parts, loop, lanes, inner) for parts in zip(*subscripts)):
            continue
        # A lone scatter is made a lane at a time, in the loop's own order.
        alone = len(subscripts) == 1 and written[0] in loop.body and not loop.backwards
        if not alone or lanes.access(buffer, written[0].at) == "uniform":
            return False
    return True


def _slices(
    loads: list[Expr], stores: list[Store], loop: For, inner: set[Index]
) -> list[tuple[list[Expr], list[Store]]]:
    """One buffer's accesses, in groups that keep to rows of their own, as `t` and `t - 1` do."""
    places = [load.args for load in loads] + [store.at for store in stores]
    moving = {loop.index, *inner}
    axes = [
        axis
        for axis, parts in enumerate(zip(*places))
        if all(is_fixed(p) and moving.isdisjoint(p.free) for p in parts)
        and all((p - parts[0]).op == "const" for p in parts)
    ]
    groups: defaultdict[tuple[Expr, ...], tuple[list, list]] = defaultdict(lambda: ([], []))
    for access, at in zip([*loads, *stores], places):
        key = tuple(at[axis] - places[0][axis] for axis in axes)
        groups[key][isinstance(access, Store)].append(access)
    return list(groups.values())


def separates(subscripts: Sequence[Expr], loop: For, lanes: Lanes, inner: set[Index]) -> bool:
    """Whether these subscripts of one axis keep each pass to elements of its own."""
    step = affine(subscripts[0])[0].get(loop.index, 0)
    steady: set[Expr] = set()
    low, high = float("inf"), float("-inf")
    for subscript in subscripts:
        terms, offset = affine(subscript - step * loop.index)
        outer, within = const(0), const(offset)
        for term, scale in terms.items():
            if lanes.vary(term) or not loop.writes.isdisjoint(term.reads):
                return False
            if inner.isdisjoint(term.free):
                outer += scale * term
            else:
                within += scale * term
        steady.add(outer)
        low, high = min(low, within.span[0]), max(high, within.span[1])
    return len(steady) == 1 and high - low < abs(step)
