"""Cut the dearest loops into blocks that any thread may run.

The blocks depend only on the model and its data. Each keeps totals of its own, and those are added
up in one order, so the result has the same bits however many threads there are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.codegen.cost import cost
from mixwell.codegen.lanes import Lanes, VectorFor, accesses, separates
from mixwell.codegen.vectorise import vectorise
from mixwell.ir import Buffer, Expr, Index
from mixwell.ir.statements import (
    RESULT,
    STREAM,
    Body,
    Call,
    Declare,
    For,
    Statement,
    Store,
    While,
    every,
    nest,
)

#: A cheaper loop takes under about a tenth of a millisecond, and is not worth a routine of its own.
LEAST_COST = 1e6
MOST_BLOCKS = 32
_BLOCKS_AT_LEAST_COST = 8
_FEWEST_PASSES = 64  # A routine with no loop this long is not looked at.
_LARGEST_COPIED = 64  # Each block takes its own copy of a local of up to this many numbers.
_TOTALS_SHARE = 0.01  # The blocks' own totals may add this much to the cost of a loop.

Element = tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Shared(Statement):
    """Run `piece` as a routine of its own for each of `count` values of `block`, in any order.

    It returns zero, unless a check fails. This routine then returns minus infinity at once.
    """

    piece: Body
    block: Buffer
    count: int
    changed: frozenset[Buffer]

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return self.changed


def share(body: Body, lanes: int) -> tuple[Body, frozenset[Buffer]]:
    """The statements with their dear loops in blocks, and the buffers that need a common home."""
    is_long = any(isinstance(s, For) and s.index.size >= _FEWEST_PASSES for s in every(body))
    if not is_long or cost(body) < LEAST_COST:
        return body, frozenset()
    sharer = _Sharer(body, lanes)
    shared = sharer.statements(body, ())
    return sharer.undeclared(shared), frozenset(sharer.common)


class _Sharer:
    def __init__(self, body: Body, lanes: int) -> None:
        self.lanes = lanes
        self.locals = {s.buffer for s in every(body) if isinstance(s, Declare)}
        self.common: set[Buffer] = set()

    def statements(self, body: Body, outer: tuple[Index, ...]) -> Body:
        statements: list[Statement] = []
        for statement in body:
            if not statement.bodies or cost((statement,)) < LEAST_COST:
                statements.append(statement)
            elif isinstance(statement, For) and (plan := _plan(statement)):
                statements += self._in_blocks(statement, *plan, outer)
            elif isinstance(statement, VectorFor):
                statements.append(statement)
            else:
                inner = (*outer, statement.index) if isinstance(statement, For | While) else outer
                bodies = [self.statements(nested, inner) for nested in statement.bodies]
                statements.append(statement.with_bodies(bodies))
        return tuple(statements)

    def undeclared(self, body: Body) -> Body:
        """The statements, with the common buffers no longer local to them."""
        statements: list[Statement] = []
        for statement in body:
            if not isinstance(statement, Declare) or statement.buffer not in self.common:
                statements.append(statement.mapped(body=self.undeclared))
            elif statement.zero:
                at = _axes(statement.buffer)
                zero = ir.cast(0, statement.buffer.type)
                statements += self._loops(at, Store(statement.buffer, at, zero))
        return tuple(statements)

    def _in_blocks(
        self, loop: For, cuts: list[int], summed: list[Buffer], outer: tuple[Index, ...]
    ) -> list[Statement]:
        count, block = len(cuts) - 1, Buffer("block", (), ir.INT)
        block.span = (0, count - 1)
        number, bounds = block[()], Buffer.holding(cuts, "cuts")
        work: Body = (replace(loop, start=bounds[number], stop=bounds[number + 1]),)
        sending: list[Statement] = []
        receiving: list[Statement] = []
        for index in outer:
            sent = self._common(Buffer("index", (), ir.INT))
            sent.span = (0, index.size - 1)
            sending.append(Store(sent, (), index))
            work = (For(index, sent[()], sent[()] + 1, work),)
        used = (loop.reads | loop.writes) - {*Lanes.of(loop).private, *summed}
        for buffer in ir.in_order(used & self.locals):
            if buffer.size > _LARGEST_COPIED or buffer in loop.writes:
                self._common(buffer)
                continue
            sent, at = self._common(Buffer("sent", buffer.shape, buffer.type)), _axes(buffer)
            sending += self._loops(at, Store(sent, at, buffer[at]))
            receiving += [Declare(buffer), *self._loops(at, Store(buffer, at, sent[at]))]
        leaving: list[Statement] = []
        adding: list[Statement] = []
        changed = set(loop.writes)
        for buffer in summed:
            totals = self._common(Buffer("totals", (count, *buffer.shape), buffer.type))
            changed.add(totals)
            at, k = _axes(buffer), Index(count)
            receiving.append(Declare(buffer, zero=True))
            leaving += self._loops(at, Store(totals, (number, *at), buffer[at]))
            adding += self._loops((k, *at), Store(buffer, at, totals[(k, *at)], accumulate=True))
        piece = (*receiving, *work, *leaving, Store(RESULT, (), ir.const(0.0)))
        return [*sending, Shared(piece, block, count, frozenset(changed)), *adding]

    def _common(self, buffer: Buffer) -> Buffer:
        self.common.add(buffer)
        return buffer

    def _loops(self, indices: tuple[Index, ...], store: Store) -> Body:
        return vectorise(nest(indices, [store]), self.lanes)


def _axes(buffer: Buffer) -> tuple[Index, ...]:
    return tuple(map(Index, buffer.shape))


def _plan(loop: For) -> tuple[list[int], list[Buffer]] | None:
    """Where to cut a loop, and the buffers of which each block needs a total of its own.

    None if one pass may depend on another.
    """
    whole = loop.start.op == loop.stop.op == "const"
    calls = any(isinstance(statement, Call) for statement in every(loop.body))
    if type(loop) not in (For, VectorFor) or not whole or calls or STREAM in loop.writes:
        return None
    start, stop = max(loop.start.attr, 0), min(loop.stop.attr, loop.index.size)
    places = np.arange(start, stop, loop.width if isinstance(loop, VectorFor) else 1)[1:]
    loads, stores = accesses((loop,))
    summed = []
    for buffer in ir.in_order(loop.writes - set(Lanes.of(loop).private)):
        elements = [load.args for load in loads[buffer]] + [store.at for store in stores[buffer]]
        apart = _apart(loop, elements, places) if buffer.size > _LARGEST_COPIED else places[:0]
        if len(apart) >= min(len(places), 4 * MOST_BLOCKS):
            places = apart
        elif not loads[buffer] and all(store.accumulate for store in stores[buffer]):
            summed.append(buffer)
        else:
            return None
    work, each = cost((loop,)), 1.0 + sum(buffer.size for buffer in summed)
    if isinstance(loop, VectorFor):
        each += cost((*loop.before, *loop.after), Lanes.of(loop), loop.width)
    most = min(
        MOST_BLOCKS,
        len(places) + 1,
        _BLOCKS_AT_LEAST_COST * work / LEAST_COST,
        _TOTALS_SHARE * work / each,
    )
    if most < 2:
        return None
    count = 1 << int(most).bit_length() - 1
    nearest = np.searchsorted(places, np.linspace(start, stop, count + 1)[1:-1])
    return [start, *np.unique(places[np.minimum(nearest, len(places) - 1)]).tolist(), stop], summed


def _apart(loop: For, elements: list[Element], places: NDArray[np.int64]) -> NDArray[np.int64]:
    """The places at which the passes before touch none of the elements that those after do."""
    from mixwell.codegen.evaluate import evaluate

    index = loop.index
    if isinstance(loop, VectorFor) and loop.first is not None:
        elements = [tuple(ir.substitute(p, {loop.first: index}) for p in at) for at in elements]
    inner = {s.index for s in every([loop]) if isinstance(s, For | While)} - {index}
    axes = list(zip(*elements))
    if any(separates(parts, loop, Lanes.of(loop), inner) for parts in axes):
        return places
    for part, *others in axes:
        if part.free == {index} and ir.is_fixed(part) and all(p is part for p in others):
            values = evaluate(ir.Tensor.over([index], part))[: loop.stop.attr]
            highest, lowest = np.maximum.accumulate(values), np.minimum.accumulate(values[::-1])
            if len(found := places[highest[places - 1] < lowest[::-1][places]]):
                return found
    return places[:0]
