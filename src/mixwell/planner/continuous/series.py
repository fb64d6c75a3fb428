"""Latent series, standardised by the banded factor of their conditional precision.

Series that drive each other, such as a level and its slope, are interleaved and share one factor.
A constraint on a series' sum adds a term of rank one (Rue and Held 2005, section 2.3.3).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.planner.continuous.grouping import by_rows
from mixwell.planner.continuous.predictors import Predictor
from mixwell.planner.continuous.reading import WIDEST_WINDOW, where_nonzero
from mixwell.planner.continuous.strands import Rows, Stage, Strand, chosen
from mixwell.planner.tables import Integers, sizes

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


def banded_stage(remaining: Sequence[Strand], rows: Rows) -> Stage | None:
    """The stage for the first strand, a series, and those it is woven with. None if too wide."""
    weave = _partners(remaining, rows)
    i, size = weave.index, weave.index.size
    shift, exact = ir.const(0.0), all(strand.effect.normal for strand in weave.strands)
    present = weave.woven([Tensor(buffer.shape, ir.const(1.0)) for buffer in weave.buffers])
    entries = {0: 1.0 - present.at(i)}  # By distance: each element with an earlier one.
    constraint = None
    for predictor in rows.of(*weave.strands):
        plate, loads = predictor.plate, weave.loads(predictor)
        if not all(load.free <= set(plate) for load in loads):
            if constraint is not None or math.prod(sizes(plate)) > 1 or len(loads) > 1:
                return None
            constraint, weight, pull = _constraint(predictor, weave, remaining, rows)
            shift += constraint.at(i) * pull
            constraint, exact = constraint * ir.sqrt(weight), False
            continue
        slopes, weight, pull, is_exact = rows.line(predictor, loads, remaining)
        exact &= is_exact
        codes = {
            load: np.where(by_rows(where_nonzero(slope), plate), weave.places(load, plate), -1)
            for load, slope in slopes.items()
        }
        for load, slope in slopes.items():
            shift += rows.grouping(plate, codes[load], i).total(slope * pull)
        for a, b in product(slopes, repeat=2):
            gaps = np.where(codes[b] >= 0, codes[a] - codes[b], -1)
            distances = np.unique(gaps[gaps >= 0]).tolist()
            if len(distances) > WIDEST_WINDOW:
                return None
            for distance in distances:
                grouping = rows.grouping(plate, np.where(gaps == distance, codes[a], -1), i)
                square = grouping.total(weight * (slopes[a] * slopes[b]))
                entries[distance] = entries.get(distance, ir.const(0.0)) + square
    stride = math.gcd(*entries) or 1
    if max(entries) > WIDEST_WINDOW * stride:
        return None
    if not exact:
        entries[0] = entries[0] * (1 + _RIDGE) + _RIDGE**2
    bands = [
        Tensor.over([i], entries.get(distance, ir.const(0.0))).stored("band")
        for distance in range(0, max(entries) + 1, stride)
    ]
    variances, half, *lower = _factorised(stride, Tensor.over([i], shift).stored("shift"), *bands)
    scales, own = variances.apply(ir.sqrt), weave.woven(list(map(Tensor.of, weave.buffers)))

    def product_at(k: Expr) -> Expr:
        ahead = [(band, k + m * stride) for m, band in enumerate(lower, 1)]
        terms = (ir.select(at < size, band.at(at) * own.at(at), 0.0) for band, at in ahead)
        return own.at(k) + sum(terms)

    # The factor alone leaves the precision `I + v vᵀ`, whose root only stretches along `v`.
    v = (
        None
        if constraint is None
        else (_solved(stride, False, constraint, *lower) * scales).stored()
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
        return weave.unwoven(_solved(stride, True, right.stored(), *lower))

    standard = along(Tensor.build([size], product_at) / scales, 1 / (1.0 + stretch))
    noise = weave.unwoven(standard - along(half * scales, shrinking))
    log_jacobian = 0.5 * variances.apply(ir.log).sum() - ir.log(stretch)
    return Stage(weave.strands, value, noise, log_jacobian, exact)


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
    if not all(load.free <= set(plate) for load in loads):
        return math.inf
    return np.ptp([weave.places(load, plate) for load in loads], axis=0).max() if loads else 0


def _constraint(
    predictor: Predictor, weave: _Weave, remaining: Sequence[Strand], rows: Rows
) -> tuple[Tensor, Expr, Expr]:
    """The slopes, the weight and the pull of one row that sums over a lone series."""
    slopes, weight, pull, _ = rows.line(predictor, weave.loads(predictor), remaining, weave.index)
    first = dict.fromkeys(predictor.plate, 0)
    slope, weight, pull = (ir.substitute(e, first) for e in (*slopes.values(), weight, pull))
    return Tensor.over([weave.index], slope), weight, pull


@ir.procedure
def _factorised(stride: int, shifts: Tensor, *bands: Tensor) -> tuple[Tensor, ...]:
    """For a banded `L D Lᵀ`: the inverse of `D`, then `L⁻¹ shifts`, then the bands of `L`."""
    [size], count = sizes(shifts.axes), len(bands) - 1
    margin = count * stride  # Zeros ahead of the first element.

    def padded(name: str) -> Buffer:
        return ir.local([margin + size], zero=True, once=True, name=name)

    variances, half = padded("variances"), padded("half")
    lower = {k: padded("lower") for k in range(1, count + 1)}
    with ir.loop(size) as i:
        here = i + margin
        scaled: dict[int, Expr] = {}
        for k in reversed(lower):
            overlap = sum(u * lower[m - k][here - k * stride] for m, u in scaled.items())
            scaled[k] = ir.hold(bands[k].at(i) - overlap)
            ir.store(lower[k], here, scaled[k] * variances[here - k * stride])
        pivot = bands[0].at(i) - sum(u * lower[k][here] for k, u in scaled.items())
        ir.store(variances, here, 1 / pivot)
        known = sum(band[here] * half[here - k * stride] for k, band in lower.items())
        ir.store(half, here, shifts.at(i) - known)
    outputs = (variances, half, *lower.values())
    return tuple(Tensor.build([size], lambda i, b=buffer: b[i + margin]) for buffer in outputs)


@ir.procedure
def _solved(stride: int, transposed: bool, right: Tensor, *lower: Tensor) -> Tensor:
    """x with `L x = right`, or with `Lᵀ x = right`."""
    [size], margin = sizes(right.axes), len(lower) * stride
    solution = ir.local([size + 2 * margin], zero=True, once=True)
    with ir.loop(size, backwards=transposed) as i:
        known = ir.const(0.0)
        for k, band in reversed(list(enumerate(lower, 1))):
            other = i + k * stride if transposed else i - k * stride
            row = ir.minimum(other, size - 1) if transposed else i
            known += band.at(row) * solution[other + margin]
        ir.store(solution, i + margin, right.at(i) - known)
    return Tensor.build([size], lambda i: solution[i + margin])
