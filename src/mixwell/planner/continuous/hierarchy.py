"""The order in which effects are standardised, and the stage for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.model import Factor, Unknown
from mixwell.model.model import log_density_of
from mixwell.planner.conditional import Conditional
from mixwell.planner.continuous.effects import LARGE, Effect, find_effects
from mixwell.planner.continuous.fields import dense_stage
from mixwell.planner.continuous.joint import Columns, columns_of, joined, joint_stage, related
from mixwell.planner.continuous.predictors import Predictor, predictors_of
from mixwell.planner.continuous.reading import SHORT, exposed, is_hidden, loads_of, roots_in
from mixwell.planner.continuous.series import banded_stages, means_of
from mixwell.planner.continuous.spellings import spelled_out
from mixwell.planner.continuous.strands import Rows, Stage, Strand, chosen, diagonal_stage
from mixwell.planner.continuous.tuning import Tuning

_MOST_STRANDS = 64
_LARGEST_PROBE = 128  # The most elements whose whole Hessian is estimated.


class _UnsuitableError(Exception):
    """Some effects are best left as they were written."""

    def __init__(self, *effects: Effect) -> None:
        self.effects = effects


class Hierarchy:
    """Some effects as functions of noise and of the other unknowns.

    Attributes:
        values: Each effect's buffer as a function of the strands.
        inverse: Each strand's buffer as a function of the effects' buffers.
        log_density: That of all the factors, as a density of the strands.
        stages: In order. Each reads only the strands before it.
        integrated: How many of the last stages have noise that is exactly a standard normal.
    """

    def __init__(self, effects: Sequence[Effect], factors: Sequence[Factor]) -> None:
        self.effects, self.tuning = effects, Tuning()
        gone = {prior for effect in effects for prior in effect.priors}
        self._factors = [f for f in factors if f not in gone] + [f for e in effects for f in e.kept]
        self.inverse: dict[Buffer, Tensor] = {}
        self._strands: list[Strand] = []
        self._hidden: set[Buffer] = set()
        self._split()
        predictors = self._predictors()
        self._strands.sort(key=lambda s: (s.buffer.size, not s.effect.spatial, not s.effect.logged))
        rows = Rows(predictors, self.tuning)
        self.stages: list[Stage] = []
        blocks, later = self._blocks(rows), self._strands
        for block in blocks:
            later = [s for s in later if all(s is not columns.strand for columns in block)]
            self.stages.append(joint_stage(block, later, rows))
        while later:
            self.stages += (stages := _next_stages(later, rows))
            later = [s for s in later if all(s not in stage.strands for stage in stages)]
        own = sum((effect.density for effect in effects), ir.const(0.0))
        self.log_density = self._substitute(log_density_of(self._factors) + own)
        conditions = roots_in(*(self._substitute(c) for e in effects for c in e.conditions))
        exact = [
            stage.exact and conditions.isdisjoint(strand.buffer for strand in stage.strands)
            for stage in self.stages
        ]
        self.integrated = [*exact[::-1], False].index(False)

    def _blocks(self, rows: Rows) -> list[list[Columns]]:
        """What is standardised together before all else.

        A coefficient that is in none of these is moved to just before its series, or else refused.
        """
        buffers, blocks = {strand.buffer for strand in self._strands}, []
        unfit: list[Strand] = []
        for strands in related(self._strands, rows):
            others = [strand for strand in strands if not strand.effect.flat]
            flat = [strand for strand in strands if strand.effect.flat]
            seen = [s for s in flat if s.buffer not in self._hidden]
            shared = [s for s in seen if not set(rows.of(s)).isdisjoint(rows.of(*others))]
            found = [columns for s in shared if (columns := columns_of(s, buffers, rows))]
            block = joined(found, others, buffers, rows) if others else []
            taken = [columns.strand for columns in block]
            if not block and {strand.kind for strand in others} == {"banded"}:
                taken = means_of(others[0], shared, rows)
                self._strands = [strand for strand in self._strands if strand not in taken]
                place = self._strands.index(others[0])
                self._strands[place:place] = taken
            unfit += [strand for strand in flat if strand not in taken]
            blocks += [block] if block else []
        if unfit:
            raise _UnsuitableError(*(strand.effect for strand in unfit))
        return blocks

    def _split(self) -> None:
        """Cut each effect into strands along its short axes, where every use picks one entry."""
        whitening = ir.Substitution({})
        for effect in self.effects:
            for buffer, value in {**effect.replaced, effect.unknown.buffer: effect.value}.items():
                whitening.add(buffer, value.rewritten(whitening))
        standards = [effect.standard for effect in self.effects]
        uses = [
            (set(factor.plate), exposed(whitening(factor.log_density), factor.plate, standards))
            for factor in self._factors
            if any(effect.unknown.buffer in factor.roots for effect in self.effects)
        ]
        self._substitute = ir.Substitution({})
        self.values: dict[Buffer, Tensor] = {}
        self._linear: dict[Effect, Tensor] = {}
        for effect in self.effects:
            loads = [
                (plate, load) for plate, use in uses for load in loads_of(effect.standard, use)
            ]
            dense = any(not load.free <= plate for plate, load in loads)
            if effect.optional and (dense or not loads):
                raise _UnsuitableError(effect)
            short = [
                axis
                for axis, extent in enumerate(effect.standard.shape)
                if extent <= SHORT and all(load.args[axis].op == "const" for _, load in loads)
            ]
            if math.prod(effect.standard.shape[axis] for axis in short) > SHORT or not loads:
                short = []
            kind = "banded" if effect.series else "dense" if dense else "diagonal"
            kind = "diagonal" if effect.spatial else kind
            whole = effect.series or effect.flat
            self._substitute.add(effect.standard, self._cut(effect, [] if whole else short, kind))
            for buffer, value in effect.replaced.items():
                self._substitute.add(buffer, value.rewritten(self._substitute))
            self._linear[effect] = effect.linear.rewritten(self._substitute)
            self.values[effect.unknown.buffer] = value = effect.value.rewritten(self._substitute)
            self._substitute.add(effect.unknown.buffer, value)
            if len(self._strands) > _MOST_STRANDS:
                raise _UnsuitableError(min(self.effects, key=lambda e: e.standard.size))

    def _cut(self, effect: Effect, short: Sequence[int], kind: str) -> Tensor:
        """Add an effect's strands, and give its standard variable in terms of them."""
        shape = effect.standard.shape
        long = [axis for axis in range(len(shape)) if axis not in short]
        across, along = [shape[axis] for axis in short], [shape[axis] for axis in long]
        buffers = []
        for fixed in np.ndindex(*across):
            buffers.append(buffer := Buffer(effect.unknown.name, [math.prod(along)]))
            self._strands.append(Strand(effect, buffer, kind))  # type: ignore[arg-type]
            k = Index(buffer.size)
            at = dict(zip([*short, *long], [*map(ir.const, fixed), *ir.unravel(k, along)]))
            self.inverse[buffer] = Tensor.over(
                [k], effect.inverse.at(*map(at.__getitem__, sorted(at)))
            )

        def element(*at: Expr) -> Expr:
            position = ir.ravel([at[axis] for axis in long], along)
            which = ir.ravel([at[axis] for axis in short], across)
            return chosen([buffer[position] for buffer in buffers], which)

        return Tensor.build(shape, element)

    def _predictors(self) -> list[Predictor]:
        effect_of = {strand.buffer: strand.effect for strand in self._strands}
        predictors: list[Predictor] = []
        opaque: dict[Effect, list[Factor]] = {}
        for factor in self._factors:
            read = [effect for effect in self.effects if effect.unknown.buffer in factor.roots]
            if not read:
                continue
            rewritten = factor.rewritten(self._substitute)
            found, hidden = predictors_of(rewritten, list(effect_of), self.tuning)
            self._hidden.update(hidden)
            for buffer in (buffer for buffer in hidden if not effect_of[buffer].flat):
                through = [e for e in read if buffer in roots_in(self._linear[e])]
                if not all(effect.centred for effect in through):
                    raise _UnsuitableError(effect_of[buffer])
                for effect in through:
                    if factor not in opaque.setdefault(effect, []):
                        opaque[effect].append(factor)
            probed = roots_in(*(self._linear[e] for e, fs in opaque.items() if factor in fs))
            for predictor in found:
                # A sum over a spatial field is one direction, which the metric can learn.
                spatial = [b for b in predictor.effects if effect_of[b].spatial]
                summed = [b for b in spatial if not predictor.is_local(predictor.loads(b))]
                predictor.effects = [b for b in predictor.effects if b not in {*probed, *summed}]
            predictors += [predictor for predictor in found if predictor.effects]
        for buffer, effect in effect_of.items():
            if effect.spatial and all(len(p.loads(buffer)) < 2 for p in predictors):
                raise _UnsuitableError(effect)
        return predictors + [self._probed(e, factors, effect_of) for e, factors in opaque.items()]

    def _probed(
        self, effect: Effect, factors: Sequence[Factor], effect_of: dict[Buffer, Effect]
    ) -> Predictor:
        """The effect's own elements as predictors, for factors that cannot be seen into."""
        plate = tuple(Index(extent) for extent in effect.standard.shape)
        value = exposed(self._linear[effect].at(*plate), plate, effect_of)
        served = [buffer for buffer in effect_of if buffer in roots_in(value)]
        for strand in self._strands:
            if strand.buffer in served:
                spread = any(not load.free <= set(plate) for load in loads_of(strand.buffer, value))
                if is_hidden(strand.buffer, value) or (spread and strand.kind != "dense"):
                    raise _UnsuitableError(strand.effect)
        own, argument = effect.unknown.buffer, Buffer("probed", effect.standard.shape)
        point, given = Tensor.of(own), Tensor.of(argument)
        if effect.logged:
            point, given = point.apply(ir.log), given.apply(ir.exp)
        density = ir.Substitution({own: given})(log_density_of(factors))

        dense = len(served) == 1 == len(plate) and not effect.series and own.size <= _LARGEST_PROBE
        dense = dense and not Conditional(effect.unknown, factors).independent
        weight, pull, axes = self.tuning.probe(point, argument, density, dense)
        if axes is not None:
            k = Index(own.size)
            value, plate = ir.reduce("add", plate[0], axes.at(plate[0], k) * value), (k,)
            self._strands = [
                replace(s, kind="dense") if s.buffer in served else s for s in self._strands
            ]
        return Predictor(plate, value, lambda: (weight.at(*plate), pull.at(*plate)), served)


def _next_stages(remaining: Sequence[Strand], rows: Rows) -> list[Stage]:
    first = next(strand for strand in remaining if not strand.effect.flat)
    if first.kind == "diagonal":
        return [diagonal_stage(remaining, rows)]
    if first.kind == "dense" and (stage := dense_stage(remaining, rows)):
        return [stage]
    if first.kind == "banded" and (stages := banded_stages(remaining, rows)):
        return stages
    raise _UnsuitableError(first.effect)


def find_hierarchy(unknowns: Sequence[Unknown], factors: Sequence[Factor]) -> Hierarchy | None:
    """The hierarchy of all the effects that can be standardised, if there are any."""
    factors = spelled_out(factors)
    effects = find_effects(unknowns, factors)
    largest = sorted(effects, key=lambda effect: -effect.standard.size)[:_MOST_STRANDS]
    effects = [effect for effect in effects if effect in largest]
    while not all(effect.flat for effect in effects):
        try:
            return Hierarchy(effects, factors)
        except _UnsuitableError as error:
            tried = [_instead(e) if e in error.effects else e for e in effects]
            effects = [effect for effect in tried if effect is not None]
    return None


def _instead(effect: Effect) -> Effect | None:
    """What to try for an effect that has proved unsuitable."""
    is_field = effect.series and effect.standard.size >= LARGE and not effect.replaced
    return replace(effect, spatial=True, normal=False) if is_field and not effect.spatial else None
