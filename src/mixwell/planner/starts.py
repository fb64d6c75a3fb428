"""A valid, dispersed point for each chain to start from."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell.errors import SamplingError
from mixwell.ir import Buffer
from mixwell.kernels.ascent import Climber
from mixwell.model.coordinates import Coordinates
from mixwell.model.faults import why_impossible
from mixwell.model.values import given_values
from mixwell.native.routine import Memory, Routine
from mixwell.planner.draft import Draft
from mixwell.planner.record import Recorder
from mixwell.planner.repair import Repair, guess
from mixwell.planner.target import make_target
from mixwell.program import Target

Given = Mapping[Buffer, NDArray[np.float64]]

_CANDIDATES = 16  # The best of these passes over absurd points, and leaves the chains dispersed.
_ROUNDS_BETWEEN_REPAIRS, _MOST_REPAIRS = 4, 2
_RADIUS, _FAR = 2.0, 20.0
_ABSURD = 1e4  # A slope of the log density, and a gain in it.
_MOST_GRADIENTS = 400


class Starter:
    """Tries uniform points on the unconstrained scale, and repairs one if none is valid.

    Args:
        joint: The density of the state. None if the draft's target has that.
    """

    def __init__(self, draft: Draft, joint: Routine | None, recorder: Recorder) -> None:
        self.draft, self.joint, self.recorder = draft, joint, recorder
        self.discrete = [unknown for unknown in draft.sampled if unknown.discrete]

    @cached_property
    def target(self) -> Target:
        """All the continuous unknowns of the scan."""
        draft = self.draft
        coordinates = [unknown for unknown in draft.sampled if not unknown.discrete]
        if draft.target is not None and draft.targeted == {u.buffer for u in coordinates}:
            return draft.target
        return make_target(Coordinates(coordinates), [], draft.state)

    @property
    def routines(self) -> list[Routine]:
        """What every search binds."""
        target = self.target
        unused = self.joint and not self.draft.search
        own = [] if unused else [target.pull, target.gradient or target.log_density]
        return [*own, target.push] if target.size else own

    def __call__(self, memory: Memory, init: Mapping[str, Any]) -> NDArray[np.float64] | None:
        given = given_values(self.draft.model, init)
        if not given:
            self._disperse(memory)
            self.prepare(memory)
            return None
        self._search(memory, given)
        row = np.empty(sum(quantity.size for quantity in self.recorder.quantities))
        self.recorder.record.bind(memory)(None, row)
        if not given.keys().isdisjoint(unknown.buffer for unknown in self.draft.redrawn):
            self._impose(memory, given)
            self.recorder.report.bind(memory)(None, row)
        self.prepare(memory)
        return row

    def prepare(self, memory: Memory) -> None:
        """Fill the rest of a state whose unknowns are there."""
        for prepare in self.draft.preparations:
            prepare(memory)

    def _disperse(self, memory: Memory) -> None:
        target = self.draft.target
        if self.draft.search is None or target is None or target.gradient is None:
            self._search(memory, {})
            return
        climber = Climber(target, memory, np.zeros(target.size), np.ones(target.size))
        push, pull = target.push.bind(memory), target.pull.bind(memory)

        def measured() -> tuple[NDArray[np.float64], float, float]:
            pull(None, x := np.empty(target.size))
            [height], [slope] = climber.measure(x[None])
            return x, height, np.abs(slope).max(initial=0)

        before = -math.inf
        if target is self.target and not self.discrete:  # One call tries all the candidates.
            points = memory.generator.uniform(-_RADIUS, _RADIUS, (_CANDIDATES, target.size))
            push(points[climber.measure(points)[0].argmax()])
            x, before, steepest = measured()
        if before == -math.inf:
            self._search(memory, {})
            x, before, steepest = measured()
        # One predictor in large units can put every uniform point where no trajectory can move.
        if steepest > _ABSURD:
            [x], [after] = climber.climb(x[None], _MOST_GRADIENTS, 10.0 + target.size)
            if after > before + _ABSURD and memory.error is None:
                push(_drawn_in(climber, x, after))

    def _impose(self, memory: Memory, given: Given) -> None:
        for buffer, values in given.items():
            np.copyto(self.draft.state.view(memory, buffer), values, where=~np.isnan(values))

    def _search(self, memory: Memory, given: Given) -> None:
        draft, size, rng = self.draft, self.target.size, memory.generator
        push = self.target.push.bind(memory) if size else None
        height, point = self._height(memory), self.draft.state.point(memory)

        def candidate() -> float:
            for unknown in self.discrete:
                point[unknown.buffer][...] = guess(unknown, point, rng)
            self._impose(memory, given)
            if push is not None:
                push(rng.uniform(-_RADIUS, _RADIUS, size))
                self._impose(memory, given)
            return height()

        for _ in range(_MOST_REPAIRS):
            best, highest = memory.state, -math.inf
            for count in range(1, _CANDIDATES * _ROUNDS_BETWEEN_REPAIRS + 1):
                if (value := candidate()) > highest:
                    best, highest = memory.state.copy(), value
                if count % _CANDIDATES == 0 and highest > -math.inf:
                    memory.state[:] = best
                    return
            hopeful = Repair(draft.sampled, draft.factors, draft.state, memory, given).run()
            if height() > -math.inf:
                return
            if not hopeful:
                break
        raise self._failure(memory, given)

    def _failure(self, memory: Memory, given: Given) -> SamplingError:
        model, state = self.draft.model, self.draft.state
        point = state.point(memory)
        cause = why_impossible(replace(model, factors=tuple(self.draft.factors)), point)
        if cause is not None and self.draft.redrawn:  # The user's own terms explain it better.
            Repair(self.draft.redrawn, model.factors, state, memory, {}).run()
            cause = why_impossible(model, point) or cause
        reason = "the gradient is not finite" if cause is None else cause.message
        return SamplingError(
            f"found no valid start{' with the given values' * bool(given)}. At the best point, "
            + reason,
            None if cause is None else cause.position,
        )

    def _height(self, memory: Memory) -> Callable[[], float]:
        """Gives the state's log density, or minus infinity if no chain could move from there."""
        target = self.target
        x, gradient = np.zeros(target.size), np.zeros(target.size)
        pull = target.pull.bind(memory) if self.joint is None else None
        density = (self.joint or target.gradient or target.log_density).bind(memory)

        def height() -> float:
            if pull is not None:
                pull(None, x)
            value = density(x, gradient)
            if memory.error is not None:
                raise memory.error
            return value if math.isfinite(value) and np.isfinite(gradient).all() else -math.inf

        return height


def _drawn_in(climber: Climber, x: NDArray[np.float64], height: float) -> NDArray[np.float64]:
    """Undo a climb's overshoot where the slope back is slight, as in the logarithm of a scale."""
    for i in np.flatnonzero(np.abs(x) > _FAR)[:_MOST_GRADIENTS]:
        nearer = x.copy()
        for size in _FAR, _RADIUS:
            nearer[i] = math.copysign(size, x[i])
            [found], _ = climber.measure(nearer[None])
            if found > height:
                x, height = nearer.copy(), found
    return x
