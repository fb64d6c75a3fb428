"""Joint draws of random blocks of discrete elements, for where a constraint ties them together.

Under an exact weighted total no element can change alone, and no two can swap. So a few elements
are picked, whatever their values, and all their combinations are weighed. An element with many
values offers a window of them, placed at random around its own, which keeps the draw exact.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mixwell import codegen, ir
from mixwell.errors import MixwellError
from mixwell.ir import Buffer, Expr
from mixwell.kernels import steps
from mixwell.model import Factor, Unknown, across
from mixwell.model.model import log_density_of
from mixwell.planner.checking import random_states, scratch
from mixwell.planner.conditional import Use, recomputed
from mixwell.planner.discrete.values import Values, operations
from mixwell.planner.draft import Draft, names_of
from mixwell.program import PlanRow

#: The smallest block may cost this many operations. One move in `n` has `n` times as many.
_OPERATIONS = 8000
_FEWEST_COMBINATIONS, _MOST_OPERATIONS = 2, 2e6
_MOST_ELEMENTS = 16
_WALL = -50.0  # A row whose log density can be below this is as good as a constraint.
_HOPELESS = 40.0  # A combination this far below the best is never drawn.
_OVERHEAD = 20.0


def draw_blocks(draft: Draft, unknowns: Sequence[Unknown], finite: Mapping[Buffer, Values]) -> None:
    """Add a step for those of the scan's discrete unknowns that share a constraint."""
    tied = _tied(draft, unknowns) if sum(u.buffer.size for u in unknowns) > 1 else []
    if not tied:
        return
    factors = draft.factors_of(tied)
    cost = _OVERHEAD + operations(factor.total for factor in factors)
    if _OPERATIONS / cost < _FEWEST_COMBINATIONS:
        return
    body = _Block(tied, finite, log_density_of(factors)).draw(cost)
    reason = "random blocks are also drawn jointly, since a constraint may let none change alone"
    row = PlanRow(names_of(tied), "Gibbs by enumeration", reason)
    routine, label = draft.state.routine(body), f"Blocks({', '.join(names_of(tied))})"
    # Its loops are counted at their longest, which they seldom are.
    routine.work = _OPERATIONS * (1 + math.log(_MOST_OPERATIONS / _OPERATIONS))
    draft.sample(tied, [steps.Direct(names_of(tied), routine, label=label)], [row])


def _tied(draft: Draft, unknowns: Sequence[Unknown]) -> list[Unknown]:
    """Those read by a factor with a row that reads several elements, and all but forbids some."""
    shared = [factor for factor in draft.factors_of(unknowns) if _couples(factor, unknowns)]
    if not shared or operations(factor.total for factor in shared) > _OPERATIONS:
        return []
    memory, walls = scratch(draft), set[Factor]()
    try:
        for _ in random_states(draft, memory):
            point = draft.state.point(memory)
            for factor in set(shared) - walls:
                terms = codegen.evaluate(across(factor.plate, factor.log_density), point)
                if not (terms > _WALL).all():
                    walls.add(factor)
    except MixwellError:  # One of the model's own checks refuses a random state.
        walls = set(shared)
    return [u for u in unknowns if any(u.buffer in factor.roots for factor in walls)]


def _couples(factor: Factor, unknowns: Sequence[Unknown]) -> bool:
    first, *others = (unknown for unknown in unknowns if unknown.buffer in factor.roots)
    if others or first.event_shape:
        return bool(others) or factor is not first.prior
    return Use(factor, first).owner is None


class _Block:
    """Some unknowns as one vector of elements. Its methods write statements."""

    def __init__(
        self, unknowns: Sequence[Unknown], finite: Mapping[Buffer, Values], density: Expr
    ) -> None:
        self.buffers, self.density = [unknown.buffer for unknown in unknowns], density
        sizes = [buffer.size for buffer in self.buffers]
        self.count, self.firsts = sum(sizes), np.cumsum([0, *sizes]).tolist()
        spans = [finite.get(buffer, Values(0, 2**53)) for buffer in self.buffers]
        self.lows = Buffer.holding(np.repeat([span.low for span in spans], sizes), "lows")
        self.counts = Buffer.holding(np.repeat([span.count for span in spans], sizes), "counts")
        # The density may not be fit to evaluate outside the supports.
        self.membership = log_density_of([unknown.membership() for unknown in unknowns])

    def _places(self, element: Expr) -> Iterator[tuple[Buffer, tuple[Expr, ...]]]:
        for buffer, first in zip(self.buffers, self.firsts):
            with ir.when((element >= first) & (element < first + buffer.size)):
                yield buffer, ir.unravel(ir.clip(element - first, 0, buffer.size - 1), buffer.shape)

    def _write(self, element: Expr, value: Expr) -> None:
        for buffer, at in self._places(ir.hold(element)):
            ir.store(buffer, at, value)

    def _now(self, expr: Expr) -> Expr:
        return ir.hold(recomputed([expr], self.buffers)(expr))

    def draw(self, cost: float) -> ir.Body:
        most = min(_MOST_ELEMENTS, self.count)
        with ir.recording(self.buffers) as body:
            elements, firsts, widths, digits, best = (
                ir.local([most], ir.INT, zero=True) for _ in range(5)
            )
            size, combinations = self._pick(cost, elements, firsts, widths, best)
            with ir.loop(size) as k:
                self._write(elements[k], firsts[k])
            highest, place = ir.local(name="highest"), ir.local((), ir.INT, name="place")
            ir.store(highest, (), -math.inf)
            with ir.loop(combinations):
                with ir.when(self._now(self.membership) > -math.inf):
                    height = self._now(self.density)
                    with ir.when((height > highest[()] - _HOPELESS) & ir.is_finite(height)):
                        # The largest of log weights plus Gumbel noise is a draw by those weights.
                        score = ir.hold(height - ir.log(ir.random("exponential")))
                        with ir.when(score > highest[()]):
                            ir.store(highest, (), score)
                            with ir.loop(size) as k:
                                ir.store(best, k, firsts[k] + digits[k])
                ir.store(place, (), 0)
                with ir.repeat(place[()] < size):  # Count on, as an odometer does.
                    k = ir.hold(ir.clip(place[()], 0, most - 1))
                    carries = ir.hold(digits[k] + 1 >= widths[k])
                    ir.store(digits, k, ir.select(carries, 0, digits[k] + 1))
                    self._write(elements[k], firsts[k] + digits[k])
                    ir.store(place, (), ir.select(carries, k + 1, most))
            with ir.loop(size) as k:
                self._write(elements[k], best[k])
            ir.add_to_result(1.0)
        return tuple(body)

    def _pick(
        self, cost: float, elements: Buffer, firsts: Buffer, widths: Buffer, present: Buffer
    ) -> tuple[Expr, Expr]:
        """Fill in a block's elements, windows and values. Gives its size and its combinations."""
        most, limit = elements.size, int(_MOST_OPERATIONS / cost)
        room = ir.hold(ir.minimum(_OPERATIONS / cost / ir.random("uniform"), limit))
        widest = ir.hold(ir.to_int(2.0 * ir.power(room / 4, 0.5 * ir.random("uniform")) + 0.5))
        order = ir.local([self.count], ir.INT, name="order")
        with ir.loop(self.count) as k:
            ir.store(order, k, k)
        size, combinations = ir.local((), ir.INT, zero=True), ir.local((), ir.INT)
        ir.store(combinations, (), 1)
        with ir.repeat((size[()] < most) & (2 * combinations[()] <= room)):
            k = ir.hold(ir.clip(size[()], 0, most - 1))
            pick = k + ir.to_int(ir.random("uniform") * (self.count - k))
            pick = ir.hold(ir.clip(pick, 0, self.count - 1))
            element = ir.hold(ir.clip(order[pick], 0, self.count - 1))
            ir.store(order, pick, order[k])
            ir.store(elements, k, element)
            for buffer, at in self._places(element):
                ir.store(present, k, buffer[at])
            fitting = ir.minimum(ir.maximum(widest, 2), ir.to_int(room / combinations[()]))
            width = ir.hold(ir.minimum(self.counts[element], fitting))
            window = present[k] - ir.to_int(ir.random("uniform") * width)
            ir.store(firsts, k, ir.select(width < self.counts[element], window, self.lows[element]))
            ir.store(widths, k, width)
            ir.store(combinations, (), combinations[()] * width)
            ir.store(size, (), k + 1)
        return ir.hold(ir.clip(size[()], 0, most)), ir.hold(ir.clip(combinations[()], 0, limit))
