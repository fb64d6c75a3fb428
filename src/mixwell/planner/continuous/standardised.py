"""A target in which hierarchical effects are standardised, or integrated out and redrawn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.distributions.supports import REAL
from mixwell.ir import Buffer, Index, Tensor
from mixwell.ir.passes import schedule
from mixwell.ir.statements import Declare
from mixwell.model import Unknown
from mixwell.model.coordinates import Coordinates, bounds_of
from mixwell.native.routine import Memory
from mixwell.planner.continuous.hierarchy import Hierarchy
from mixwell.planner.continuous.reading import roots_in
from mixwell.planner.draft import names_of
from mixwell.planner.state import State
from mixwell.planner.tables import sizes
from mixwell.program import PlanRow, Target

_KINDS = {
    "diagonal": "hierarchical effects",
    "dense": "a block of correlated effects",
    "banded": "a latent series",
    "spatial": "a spatial field",
    "flat": "coefficients that trade off against effects",
}
_SWEEPS = 3  # Of the effects' centres, for the first frozen estimates.
_MOST_VISITS = 32
_COMPARED = 4
_WILD, _TAME = 10.0, 3.0  # Sizes of noise.
_VAGUENESS = 10.0  # With no figures, the width of a coefficient's prior passes for so much height.
_SETTLED = 0.25  # New figures that move the noise by less than this are not worth a new warm-up.


class Standardised:
    """The vector is the ordinary coordinates of the other unknowns, then the effects' noise.

    Noise that is exactly a standard normal is not in the vector. The density with that noise at
    zero is the marginal density, and each push draws it afresh.
    """

    def __init__(self, unknowns: Sequence[Unknown], hierarchy: Hierarchy, state: State) -> None:
        self.hierarchy, self.state = hierarchy, state
        others = [unknown for unknown in unknowns if unknown.buffer not in hierarchy.values]
        self.others = Coordinates([_apart_from(hierarchy, unknown) for unknown in others])
        self.names, self.buffers = names_of(unknowns), [unknown.buffer for unknown in unknowns]
        stages = hierarchy.stages
        self.noise = [Buffer("noise", sizes(stage.noise.axes)) for stage in stages]
        # A target has at least one coordinate.
        self.sampled = max(len(stages) - hierarchy.integrated, not self.others.size)
        self.free = (*self.others.free, *self.noise[: self.sampled])
        self._from_state = ir.Substitution(hierarchy.inverse)
        hierarchy.tuning.settle(state, self._from_state)

    @cached_property
    def target(self) -> Target:
        density = self._density()
        return Target(
            names=self.names,
            size=sum(buffer.size for buffer in self.free),
            log_density=self.state.routine(density, a=self.free),
            gradient=self.state.routine(density, a=self.free, gradient=True),
            push=self.state.routine(self._push(), a=self.free),
            pull=self.state.routine(self._pull(), b=self.free),
            leading=self.others.size,
            parts=tuple(buffer.size for buffer in self.free),
            retune=self.retune if self.hierarchy.tuning.needed else None,
        )

    def rows(self) -> list[PlanRow]:
        """What happens to each effect, in words."""
        rows: dict[tuple[str, str], list[Unknown]] = {}
        for effect in self.hierarchy.effects:
            own = [
                (k, stage, strand)
                for k, stage in enumerate(self.hierarchy.stages)
                for strand in stage.strands
                if strand.effect is effect
            ]
            kind = "flat" if effect.flat else "spatial" if effect.spatial else own[0][2].kind
            what = _KINDS[kind]
            if own[0][0] >= self.sampled:
                words = (
                    "integrated out",
                    f"{what}, exactly normal given the rest; redrawn from that",
                )
            else:
                how = "conditional" if all(s.exact for _, s, _ in own) else "estimated conditional"
                words = "gradient sampler", f"{what}, standardised by the {how} mean and precision"
            rows.setdefault(words, []).append(effect.unknown)
        return [PlanRow(names_of(unknowns), *words) for words, unknowns in rows.items()]

    def _substitution(self, marginal: bool) -> ir.Substitution:
        """The rewrite that puts in the other unknowns and the strands as functions of the noise."""
        substitute = ir.Substitution(self.others.values)
        for k, (stage, noise) in enumerate(zip(self.hierarchy.stages, self.noise)):
            if marginal and k >= self.sampled:
                # The density peaks at the centre, so no derivative flows back through that.
                value = stage.value(None).apply(ir.detach)
            else:
                value = stage.value(Tensor.of(noise))
            value, first = value.rewritten(substitute).stored("strand"), 0
            for buffer in (strand.buffer for strand in stage.strands):
                i = Index(buffer.size)
                substitute.add(buffer, Tensor.over([i], value.at(first + i)))
                first += buffer.size
        return substitute

    def _density(self) -> ir.Body:
        jacobians = (stage.log_jacobian for stage in self.hierarchy.stages)
        total = self._substitution(marginal=True)(sum(jacobians, self.hierarchy.log_density))
        with ir.recording() as body:
            ir.add_to_result(total + self.others.log_jacobian)
        return tuple(body)

    def _push(self) -> ir.Body:
        substitute = self._substitution(marginal=False)
        values = {b: value.rewritten(substitute) for b, value in self.hierarchy.values.items()}
        with ir.recording() as draws:
            for noise in self.noise[self.sampled :]:
                ir.emit(Declare(noise))
                with ir.loop(noise.size) as k:
                    ir.store(noise, k, ir.random("normal"))
        with ir.recording() as writes:
            for buffer, value in (self.others.values | values).items():
                ir.assign(buffer, value)
        return (*draws, *schedule(writes))

    def _pull(self) -> ir.Body:
        inverse = dict(self.others.inverse)
        for stage, noise in zip(self.hierarchy.stages, self.noise[: self.sampled]):
            inverse[noise] = stage.noise.rewritten(self._from_state)
        with ir.recording() as body:
            for buffer, value in inverse.items():
                ir.assign(buffer, value)
        return tuple(body)

    def prepare(self, memory: Memory) -> None:
        """Make the first estimates: those that give the effects' centres the highest density.

        They are taken at the start itself, at the priors' centres, and then at the best centres.
        Effects that are then absurdly far from their centres are moved in.
        """
        tuning = self.hierarchy.tuning
        if not tuning.needed:
            return
        target, start = self.target, self._unknowns(memory)
        assert target.gradient is not None
        push, pull, density = (r.bind(memory) for r in (target.push, target.pull, target.gradient))
        centres, x, slope = np.zeros((3, target.size))
        best, highest = memory.state.copy(), -math.inf

        def is_better() -> bool:
            nonlocal best, highest
            self._restore(memory, start)
            pull(None, x)
            centres[: self.others.size] = x[: self.others.size]
            movable = math.isfinite(density(x, slope)) and np.isfinite(slope).all()
            if better := movable and (value := density(centres, slope)) > highest:
                best, highest = memory.state.copy(), value
            memory.state[:] = best
            return bool(better)

        with np.errstate(all="ignore"):
            is_better()
            highest -= _VAGUENESS * sum(e.standard.size for e in self.hierarchy.effects if e.flat)
            push(centres)
            tuning.guess(memory)
            is_better()
            if tuning.has_means:
                tuning.guess(memory)
                is_better()
            for _ in range(_SWEEPS if tuning.has_means else 0):
                tuning.learn(memory, [lambda: push(centres)], rows=False)
                if not is_better():
                    break
            # Wild noise would fling the effects about as soon as their scale changed.
            pull(None, x)
            noise, height = x[self.others.size :], density(x, slope)
            if (furthest := np.abs(noise).max(initial=0.0)) > _WILD:
                noise *= _TAME / furthest
                if density(x, slope) > height and np.isfinite(slope).all():
                    push(x)

    def retune(self, memory: Memory, rows: NDArray[np.float64]) -> bool:
        """Estimate afresh from these points, unless that would change little."""
        push, pull = self.target.push.bind(memory), self.target.pull.bind(memory)
        before = memory.state.copy()
        current = self._unknowns(memory)
        recent = rows[len(rows) // 3 :]
        rows = np.ascontiguousarray(recent[:: -(-len(recent) // _MOST_VISITS)][::-1])
        points = []
        for x in rows[:_COMPARED]:
            push(x)
            points.append(self._unknowns(memory))
        with np.errstate(all="ignore"):
            visits = [lambda x=x: push(x) for x in rows]
            self.hierarchy.tuning.learn(memory, visits, rows=True)
        moved = np.zeros((len(points) + 1, self.target.size))
        for point, x in zip([*points, current], moved):
            self._restore(memory, point)
            pull(None, x)
        change = (moved[:-1] - rows[:_COMPARED])[:, self.others.size :]
        assert self.target.gradient is not None
        height = self.target.gradient.bind(memory)(moved[-1], slope := np.empty(self.target.size))
        sound = math.isfinite(height) and np.isfinite(moved).all() and np.isfinite(slope).all()
        old, new = (np.abs(x[:, self.others.size :]).max() for x in (rows, moved))
        if sound and new < max(old, _WILD) and np.sqrt(np.mean(change**2)) > _SETTLED:
            return True
        memory.state[:] = before
        return False

    def _unknowns(self, memory: Memory) -> list[NDArray[np.float64]]:
        return [self.state.view(memory, buffer).copy() for buffer in self.buffers]

    def _restore(self, memory: Memory, values: Sequence[NDArray[np.float64]]) -> None:
        for buffer, value in zip(self.buffers, values):
            self.state.view(memory, buffer)[...] = value


def _apart_from(hierarchy: Hierarchy, unknown: Unknown) -> Unknown:
    """Drop an offset and a multiplier that read effects, which come later. No bound reads one."""
    reads_effects = not roots_in(*bounds_of(unknown.support)).isdisjoint(hierarchy.values)
    return replace(unknown, support=REAL) if reads_effects else unknown
