"""Moving a point out of an impossible region, by the breakout method (Morris 1993).

Only elements that an impossible row reads are moved, many at once where they share no row. A move
is kept if it leaves its rows nearer to being possible. A row counts for more the longer it stays
impossible, so that in the end it is mended at its neighbours' expense.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell import codegen, ir
from mixwell.distributions.supports import Bounded
from mixwell.errors import ModelError
from mixwell.ir import Buffer, Expr
from mixwell.model import Factor, Unknown, across
from mixwell.model.coordinates import Coordinates
from mixwell.model.ranges import ranges_of
from mixwell.native.routine import STOP, Bound, Memory
from mixwell.planner.dependence import Links, expressions_of, links
from mixwell.planner.state import State
from mixwell.planner.tables import Flags, sizes
from mixwell.planner.target import make_target

Array = NDArray[np.float64]

_PATIENCE = 300  # Moves for each unknown involved, without progress, before giving up.
_PROGRESS, _MOST_MOVES = 0.01, 20_000
_INSISTENCE = 0.1  # What a row's weight gains for each move that leaves it impossible.
_SETBACKS = 0.2
_FEW_VALUES, _FIRST_GUESSES = 1000, 8
_LARGEST_LOG_STEP = 20.0


def _bounds(unknown: Unknown, point: Mapping[Buffer, Any]) -> list[Array]:
    support = unknown.support
    assert isinstance(support, Bounded)
    ends = support.low, support.high
    return [codegen.evaluate(across(unknown.plate, end), point).astype(float) for end in ends]


def guess(unknown: Unknown, point: Mapping[Buffer, Any], rng: np.random.Generator) -> Array:
    """Values of a discrete unknown: any of a few, or else small ones."""
    if unknown.event_shape:
        return np.zeros(unknown.buffer.shape)
    low, high = _bounds(unknown, point)
    with np.errstate(invalid="ignore"):
        first = np.where(np.isfinite(low), np.ceil(low), np.minimum(high - _FIRST_GUESSES, 0))
        count = np.floor(high) - first + 1
        count = np.where(count <= _FEW_VALUES, count, _FIRST_GUESSES)
        return np.nan_to_num(first + np.floor(rng.random(low.shape) * count))


def _shortfall(holds: Expr) -> Expr:
    """How far a condition is from holding, where its form shows that."""
    if holds.op == "and":
        return _shortfall(holds.args[0]) + _shortfall(holds.args[1])
    if holds.op in ("less", "less_equal", "equal"):
        gap = abs(ir.to_float(holds.args[0]) - holds.args[1])
    elif holds.op in ("is_positive", "is_nonnegative"):
        gap = abs(holds.args[0])
    else:
        return ir.const(0.0)
    return ir.select(holds | ~ir.is_finite(gap), 0.0, gap)


class _Rows:
    """One factor's rows, as they were when last measured.

    Attributes:
        gap: How far each row is from being possible, in the units of its value or parameter.
        fault: Zero for a possible row, and otherwise from 1 to 2, rising with its gap.
        cost: The fault, times the row's `weight`.
        height: The log density of the possible rows.
    """

    def __init__(self, factor: Factor, state: State, memory: Memory) -> None:
        self.state, self.memory = state, memory
        term = factor.log_density
        guarded = term.op == "select" and term.args[2].equals(-math.inf)
        gap = _shortfall(term.args[0]) if guarded else ir.const(0.0)
        self._tensors = [across(factor.plate, part) for part in (term, gap)]
        self._figures = np.zeros((2, factor.size))
        self.weight = np.ones(factor.size)
        try:  # Most factors are measured only once, which is not worth compiling.
            for figures, tensor in zip(self._figures, self._tensors):
                figures[:] = codegen.evaluate(tensor, state.point(memory)).ravel()
        except ModelError:  # A check failed, as `reject` does.
            self._figures[0] = -math.inf
        self._derive()

    @cached_property
    def _routine(self) -> Bound:
        outputs = [Buffer("figures", sizes(tensor.axes)) for tensor in self._tensors]
        with ir.recording() as body:
            for output, tensor in zip(outputs, self._tensors):
                ir.assign(output, tensor)
        return self.state.routine(body, b=outputs).bind(self.memory)

    def measure(self) -> None:
        if self._routine(None, self._figures) != 0:
            self._figures[0], self._figures[1] = -math.inf, 0.0
        self._derive()

    def _derive(self) -> None:
        terms, self.gap = self._figures
        self.impossible = ~np.isfinite(terms)
        self.fault = self.impossible * (2 - 1 / (1 + np.log1p(self.gap)))
        self.height = np.where(self.impossible, 0.0, terms)

    @property
    def cost(self) -> Array:
        return self.fault * self.weight


class Repair:
    """A search that changes some unknowns in a chain's state, but none of the given values."""

    def __init__(
        self,
        unknowns: Sequence[Unknown],
        factors: Sequence[Factor],
        state: State,
        memory: Memory,
        given: Mapping[Buffer, Array],
    ) -> None:
        self.unknowns, self.state, self.memory, self.given = unknowns, state, memory, given
        self.point, self.rng = state.point(memory), memory.generator
        self.rows = {factor: _Rows(factor, state, memory) for factor in factors}
        self._links: dict[Unknown, dict[Factor, Links]] = {}
        self._ranges = ranges_of(unknowns)
        self._priors: dict[Unknown, Bound] = {}
        self._transforms: dict[Unknown, tuple[int, Bound, Bound]] = {}

    def run(self) -> bool:
        """Leave the best point found in the state. False if no move could make a difference."""
        memory, priors = self.memory, {unknown.prior for unknown in self.unknowns}
        best, least, stale = memory.state.copy(), math.inf, 0
        for _ in range(_MOST_MOVES):
            # If there is no way out, the point to explain is one where the priors hold.
            broken = {factor: rows for factor, rows in self.rows.items() if rows.impossible.any()}
            fault = sum(rows.fault.sum() * (1 + 2 * (f in priors)) for f, rows in broken.items())
            if fault < least - _PROGRESS:
                best, least, stale = memory.state.copy(), fault, 0
            roots = frozenset().union(*(factor.roots for factor in broken))
            suspects = {u: self._suspects(u) for u in self.unknowns if u.buffer in roots}
            movable = [unknown for unknown, flags in suspects.items() if flags.any()]
            if stale >= _PATIENCE * len(movable) or memory.status[STOP]:
                break
            unknown = movable[self.rng.integers(len(movable))]
            with np.errstate(all="ignore"):
                self._move(unknown, self._apart(unknown, suspects[unknown]), stale)
            for rows in broken.values():
                rows.weight += _INSISTENCE * rows.impossible
            stale += 1
        memory.state[:] = best
        return stale > 0

    def _links_of(self, unknown: Unknown) -> dict[Factor, Links]:
        if unknown not in self._links:
            found = self._links[unknown] = {}
            elements = np.arange(math.prod(sizes(unknown.plate)))
            for factor in (factor for factor in self.rows if unknown.buffer in factor.roots):
                pairs = links(expressions_of(factor), factor.plate, unknown)
                found[factor] = pairs or Links(np.full_like(elements, -1), elements)
        return self._links[unknown]

    def _by_element(self, unknown: Unknown, name: str) -> Array:
        """Totals over the rows that read each element. Row -1 stands for all of a factor's."""
        totals = np.zeros(math.prod(sizes(unknown.plate)))
        for factor, pairs in self._links_of(unknown).items():
            values = getattr(self.rows[factor], name)
            totals += np.bincount(
                pairs.elements, np.r_[values, values.sum()][pairs.rows], len(totals)
            )
        return totals

    def _suspects(self, unknown: Unknown) -> Flags:
        """The elements that an impossible row reads, and that were not given."""
        flags = self._by_element(unknown, "fault") > 0
        if unknown.buffer in self.given:
            flags &= np.isnan(self.given[unknown.buffer]).reshape(len(flags), -1).any(axis=1)
        return flags

    def _apart(self, unknown: Unknown, flags: Flags) -> Flags:
        """A random choice of these elements, no two of which share a row (Luby 1986)."""
        priority, chosen = flags * (1 + self.rng.random(len(flags))), flags.copy()
        for factor, (rows, elements) in self._links_of(unknown).items():
            highest = np.zeros(factor.size + 1)
            np.maximum.at(highest, rows, priority[elements])
            chosen[elements[priority[elements] < highest[rows]]] = False
        return chosen

    def _move(self, unknown: Unknown, chosen: Flags, stale: int) -> None:
        values = self.point[unknown.buffer]
        old = values.copy()
        new = self._proposal(unknown, stale)
        if unknown.buffer in self._ranges:
            new = np.clip(new, *self._ranges[unknown.buffer])
        if unknown.buffer in self.given:
            new = np.where(np.isnan(self.given[unknown.buffer]), new, old)
        chosen &= np.isfinite(new).reshape(len(chosen), -1).all(axis=1)
        shape = (*sizes(unknown.plate), *[1] * len(unknown.event_shape))
        before = [self._by_element(unknown, name) for name in ("cost", "height")]

        def take(flags: Flags) -> None:
            values[...] = np.where(flags.reshape(shape), new, old)
            for factor in self._links_of(unknown):
                self.rows[factor].measure()

        take(chosen)
        worse = self._by_element(unknown, "cost") - before[0]
        welcome = self._by_element(unknown, "height") >= before[1]
        if unknown.discrete:  # Small steps may wander across a plateau.
            welcome |= abs(new - old).reshape(len(chosen), -1).max(axis=1) <= _FIRST_GUESSES
        keep = np.where(abs(worse) < 1e-9, welcome, worse < 0)
        if unknown.discrete and chosen.sum() == 1 and stale > _PATIENCE / 10:
            # A row that reads every element has no neighbours, so only a step back frees it.
            keep |= self.rng.random() < _SETBACKS
        if not keep[chosen].all():
            take(chosen & keep)

    def _proposal(self, unknown: Unknown, stale: int) -> Array:
        """New values for every element. Steps grow while the search makes no progress."""
        rng, old, kind = self.rng, self.point[unknown.buffer], self.rng.random()
        prior = unknown.prior
        drawable = (
            prior is not None and prior.distribution is not None and prior.distribution.proper
        )
        # A vague continuous prior gives absurd values, so it is a late resort.
        if drawable and kind < (0.3 if unknown.discrete else 0.2 * (stale > _PATIENCE / 6)):
            return self._from_prior(unknown)
        if unknown.discrete and unknown.event_shape:
            return self._transferred(old)
        signs = rng.choice([-1.0, 1.0], old.shape)
        gaps = self._by_element(unknown, "gap")
        if not unknown.event_shape and gaps.any() and kind > 0.6:
            step = gaps.reshape(old.shape) * np.where(kind > 0.8, 1.0, 2 * rng.random(old.shape))
            return old + signs * (np.ceil(step) if unknown.discrete else step * (1 + 1e-3 * kind))
        step = signs * np.exp(rng.uniform(-3, 2 + min(stale / 4, _LARGEST_LOG_STEP), old.shape))
        if unknown.discrete:
            return (
                guess(unknown, self.point, rng) if kind < 0.45 else old + signs * np.ceil(abs(step))
            )
        return self._shifted(unknown, step)

    def _shifted(self, unknown: Unknown, step: Array) -> Array:
        """A continuous unknown's values after a step on the unconstrained scale."""
        if unknown not in self._transforms:
            target = make_target(Coordinates([unknown]), [], self.state)
            routines = target.pull.bind(self.memory), target.push.bind(self.memory)
            self._transforms[unknown] = (target.size, *routines)
        size, pull, push = self._transforms[unknown]
        values, place = self.point[unknown.buffer], np.empty(size)
        old = values.copy()
        pull(None, place)
        step = step.ravel() if step.size == size else self.rng.uniform(-2, 2, size)
        push(np.where(np.isfinite(place), place, 0.0) + step)
        new, values[...] = values.copy(), old
        return new

    def _transferred(self, counts: Array) -> Array:
        """Vectors of counts, with some of one cell moved to another."""
        rows = counts.reshape(-1, counts.shape[-1]).copy()
        source, sink = (
            (np.arange(len(rows)), at)
            for at in self.rng.integers(rows.shape[1], size=(2, len(rows)))
        )
        amount = np.ceil(rows[source] * self.rng.random(len(rows)) ** 2)
        rows[source] -= amount
        rows[sink] += amount
        return rows.reshape(counts.shape)

    def _from_prior(self, unknown: Unknown) -> Array:
        if unknown not in self._priors:
            assert unknown.prior is not None and unknown.prior.distribution is not None
            out = Buffer("drawn", unknown.buffer.shape)
            with ir.recording() as body, ir.loops(unknown.plate):
                ir.assign(out, unknown.prior.distribution.random(), unknown.plate)
            self._priors[unknown] = self.state.routine(body, b=[out]).bind(self.memory)
        drawn = np.empty(unknown.buffer.shape)
        self._priors[unknown](None, drawn)
        return drawn
