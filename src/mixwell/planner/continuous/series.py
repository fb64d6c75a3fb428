"""Latent series, standardised by the banded factor of their conditional precision.

Series that drive each other, such as a level and its slope, are interleaved and share one factor.
A constraint on a series' sum adds a term of rank one (Rue and Held 2005, section 2.3.3).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product, takewhile

import numpy as np

from mixwell import ir
from mixwell.ir import Expr, Index, Tensor
from mixwell.planner.continuous.banded import factorised, solved_by
from mixwell.planner.continuous.fields import factorised_stage
from mixwell.planner.continuous.grouping import ONE, by_rows
from mixwell.planner.continuous.predictors import Predictor, linearised
from mixwell.planner.continuous.reading import WIDEST_WINDOW, where_nonzero
from mixwell.planner.continuous.strands import Rows, Stage, Strand, chosen
from mixwell.planner.tables import Integers, sizes

_ZERO = ir.const(0.0)
_MOST_MEANS = 3
_RIDGE = 1e-10  # Keeps an estimated precision positive definite where the data say nothing.


class _Weave:
    """Some strands with their elements taken in turn. The shorter ones are padded."""

    def __init__(self, strands: Sequence[Strand]) -> None:
        self.strands, self.count = tuple(strands), len(strands)
        self.buffers = [strand.buffer for strand in strands]
        self.index = Index(self.count * max(buffer.size for buffer in self.buffers))

    def loads(self, predictor: Predictor) -> list[Expr]:
        return [load for buffer in self.buffers for load in predictor.loads(buffer)]

    def places(self, load: Expr, plate: Sequence[Index]) -> Integers:
        """Where the element is that a load reads in each row."""
        element = np.clip(by_rows(load.args[0], plate), 0, load.attr.size - 1)
        return element * self.count + self.buffers.index(load.attr)

    def woven(self, parts: Sequence[Tensor]) -> Tensor:
        """One vector from one for each strand, with zeros for padding."""
        if self.count == 1:
            return parts[0]
        k = self.index // self.count
        padded = [ir.select(k < p.size, p.at(ir.minimum(k, p.size - 1)), 0.0) for p in parts]
        return Tensor.over([self.index], chosen(padded, self.index % self.count)).stored()

    def parts(self, joined: Tensor) -> list[Tensor]:
        """Each strand's share of a vector that has them end to end."""
        starts = np.cumsum([0, *(buffer.size for buffer in self.buffers)]).tolist()
        return [
            Tensor.over([s.index], joined.at(s.index + k)) for s, k in zip(self.strands, starts)
        ]

    def unwoven(self, woven: Tensor) -> Tensor:
        """The strands end to end."""
        woven = woven.stored() if self.count > 1 else woven
        places = [(s.index, s.index * self.count + k) for k, s in enumerate(self.strands)]
        return ir.concatenate([Tensor.over([index], woven.at(place)) for index, place in places])


class _System:
    """The parabola in some woven series and in a few scalar coefficients.

    Attributes:
        entries: The series' precision by distance: of each element with an earlier one.
        couplings: Of each coefficient with the series.
        constraint: The slopes of a row that sums over the series, times the root of its weight.
    """

    def __init__(self, weave: _Weave, means: Sequence[Strand], rows: Rows) -> None:
        self.weave, self.means, self.rows = weave, means, rows
        self.exact = all(strand.effect.normal for strand in weave.strands)
        present = weave.woven([Tensor(buffer.shape, ONE) for buffer in weave.buffers])
        self.entries, self.shift = {0: 1.0 - present.at(weave.index)}, _ZERO
        self.constraint: Tensor | None = None
        self.couplings, self.pulls = [_ZERO] * len(means), [_ZERO] * len(means)
        self.squares = [[_ZERO] * len(means) for _ in means]

    def add(self, predictor: Predictor, remaining: Sequence[Strand]) -> bool:
        """Take in a predictor's rows, unless they reach too far."""
        weave, rows, plate = self.weave, self.rows, predictor.plate
        loads = weave.loads(predictor)
        if not predictor.is_local(loads):
            is_first = self.constraint is None and math.prod(sizes(plate)) == len(loads) == 1
            if is_first:
                self._constrain(predictor, remaining)
            return is_first
        scalars = [strand.buffer[0] for strand in self.means]
        slopes, weight, pull, is_exact = rows.line(predictor, [*loads, *scalars], remaining)
        self.exact &= is_exact or not loads
        columns = [slopes.pop(scalar, _ZERO) for scalar in scalars]
        whole = rows.whole(plate)
        for k, column in enumerate(columns):
            self.pulls[k] += whole.sum(column * pull)
            for m, other in enumerate(columns):
                self.squares[k][m] += whole.sum(weight * (column * other))
        codes = {
            load: np.where(by_rows(where_nonzero(slope), plate), weave.places(load, plate), -1)
            for load, slope in slopes.items()
        }
        for load, slope in slopes.items():
            total = rows.grouping(plate, codes[load], weave.index).total
            self.shift += total(slope * pull)
            for k, column in enumerate(columns):
                self.couplings[k] += total(weight * (slope * column))
        for a, b in product(slopes, repeat=2):
            gaps = np.where(codes[b] >= 0, codes[a] - codes[b], -1)
            distances = np.unique(gaps[gaps >= 0]).tolist()
            if len(distances) > WIDEST_WINDOW:
                return False
            for distance in distances:
                grouping = rows.grouping(
                    plate, np.where(gaps == distance, codes[a], -1), weave.index
                )
                square = grouping.total(weight * (slopes[a] * slopes[b]))
                self.entries[distance] = self.entries.get(distance, _ZERO) + square
        return True

    def _constrain(self, predictor: Predictor, remaining: Sequence[Strand]) -> None:
        i, first = self.weave.index, dict.fromkeys(predictor.plate, 0)
        slopes, weight, pull, _ = self.rows.line(
            predictor, self.weave.loads(predictor), remaining, i
        )
        slope, weight, pull = (ir.substitute(e, first) for e in (*slopes.values(), weight, pull))
        self.shift += slope * pull
        self.constraint, self.exact = Tensor.over([i], slope * ir.sqrt(weight)), False


def means_of(series: Strand, coefficients: Sequence[Strand], rows: Rows) -> list[Strand]:
    """The scalars that a series returns to. Its persistence sets how well those are known."""
    if not all(p.is_local(p.loads(series.buffer)) for p in rows.of(series)):
        return []

    def is_linear(predictor: Predictor, mean: Strand) -> bool:
        buffers = [series.buffer, mean.buffer]
        loads = [load for buffer in buffers for load in predictor.loads(buffer)]
        return linearised(predictor.value, loads, buffers, lambda node: node).exact

    steps = [p for p in rows.of(series) if len(p.loads(series.buffer)) > 1]
    scalars = [c for c in coefficients if any(p.loads(c.buffer) == [c.buffer[0]] for p in steps)]
    found = [c for c in scalars if c.buffer.size == 1 and all(is_linear(p, c) for p in rows.of(c))]
    return found[:_MOST_MEANS]


def banded_stages(remaining: Sequence[Strand], rows: Rows) -> list[Stage] | None:
    """The stages for any leading means, and then for a series. None if its band is too wide."""
    means = list(takewhile(lambda strand: strand.effect.flat, remaining))
    weave = _partners(remaining[len(means) :], rows)
    system, i = _System(weave, means, rows), weave.index
    if not all(system.add(p, remaining) for p in rows.of(*weave.strands, *means)):
        return None
    entries = system.entries
    stride = math.gcd(*entries) or 1
    if max(entries) > WIDEST_WINDOW * stride:
        return None
    if not system.exact:
        entries[0] = entries[0] * (1 + _RIDGE) + _RIDGE**2
    bands = [
        Tensor.over([i], entries.get(distance, _ZERO)).stored("band")
        for distance in range(0, max(entries) + 1, stride)
    ]
    sides = [Tensor.over([i], e).stored("shift") for e in (system.shift, *system.couplings)]
    variances, *solved = factorised(stride, len(sides), *sides, *bands)
    (half, *couplings), lower = solved[: len(sides)], solved[len(sides) :]
    stages = [_means_stage(system, variances, half, couplings)] if means else []
    for mean, coupling in zip(means, couplings):
        half = half - coupling * mean.buffer[0]
    return [*stages, _series_stage(system, stride, variances, half, lower)]


def _means_stage(
    system: _System, variances: Tensor, half: Tensor, couplings: Sequence[Tensor]
) -> Stage:
    """The stage for the means, with the series integrated out."""
    squares, shifts = [], []
    for k, coupling in enumerate(couplings):
        row = [s - (coupling * c * variances).sum() for s, c in zip(system.squares[k], couplings)]
        row[k] += _RIDGE * system.squares[k][k] + _RIDGE**2
        squares.append(ir.stack(row))
        shifts.append(system.pulls[k] - (coupling * half * variances).sum())
    return factorised_stage(system.means, ir.stack(squares), ir.stack(shifts), exact=False)


def _series_stage(
    system: _System, stride: int, variances: Tensor, half: Tensor, lower: Sequence[Tensor]
) -> Stage:
    weave, constraint, size = system.weave, system.constraint, system.weave.index.size
    scales, own = variances.apply(ir.sqrt), weave.woven(list(map(Tensor.of, weave.buffers)))

    def product_at(k: Expr) -> Expr:
        ahead = [(band, k + m * stride) for m, band in enumerate(lower, 1)]
        terms = (ir.select(at < size, band.at(at) * own.at(at), 0.0) for band, at in ahead)
        return own.at(k) + sum(terms)

    # The factor alone leaves the precision `I + v vᵀ`, whose root only stretches along `v`.
    v = (
        None
        if constraint is None
        else (solved_by(stride, False, constraint, *lower) * scales).stored()
    )
    stretch = ir.const(1.0) if v is None else ir.sqrt(1.0 + (v * v).sum())

    def along(vector: Tensor, share: Expr) -> Tensor:
        return vector if v is None else vector + v * ((v * vector.stored()).sum() * share)

    shrinking = -1 / (stretch * (1.0 + stretch))

    def value(noise: Tensor | None) -> Tensor:
        if noise is None:
            right = half * variances
        else:
            standard = along(half * scales, shrinking) + weave.woven(weave.parts(noise))
            right = along(standard, shrinking) * scales
        return weave.unwoven(solved_by(stride, True, right.stored(), *lower))

    standard = along(Tensor.build([size], product_at) / scales, 1 / (1.0 + stretch))
    noise = weave.unwoven(standard - along(half * scales, shrinking))
    log_jacobian = 0.5 * variances.apply(ir.log).sum() - ir.log(stretch)
    return Stage(weave.strands, value, noise, log_jacobian, system.exact)


def _partners(remaining: Sequence[Strand], rows: Rows) -> _Weave:
    """The first strand, and the later series that share rows with it and keep the band narrow."""
    weave = _Weave(remaining[:1])
    for strand in remaining[1:]:
        shares = any(strand.buffer in p.effects for p in rows.of(*weave.strands))
        if strand.kind == "banded" and shares:
            wider = _Weave([*weave.strands, strand])
            if all(_reach(wider, p) <= WIDEST_WINDOW for p in rows.of(*wider.strands)):
                weave = wider
    return weave


def _reach(weave: _Weave, predictor: Predictor) -> float:
    """How far apart the elements are that one row reads."""
    plate, loads = predictor.plate, weave.loads(predictor)
    if not predictor.is_local(loads):
        return math.inf
    return np.ptp([weave.places(load, plate) for load in loads], axis=0).max() if loads else 0
