"""Other modes of a smooth target, found by climbing.

Climbs begin at widely dispersed points, and end when they come back among the draws. A peak found
elsewhere counts only if a lower bound on its mass, by truncated importance sampling from Laplace's
approximation, is a real share of an upper bound on the mass that the chains explored. With too many
coordinates for that, scouts weigh it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from mixwell.kernels.ascent import Climber
from mixwell.kernels.modes.scouts import Scouts
from mixwell.kernels.modes.surroundings import (
    LEAST_SHARE,
    LEAST_WORK,
    NEAR_REACH,
    Surroundings,
    amount,
)
from mixwell.native.frame import Vector

_CALLS_PER_DRAW, _CALL_OVERHEAD = 0.15, 300.0
_MOST_STARTS, _TOLERANCE = 2000, 0.02
_LARGEST = 300  # The most coordinates for which a peak's Hessian is taken.
#: With more, a draw takes several gradients, and so does a climb.
_LARGE_CALLS_PER_DRAW, _MOST_LARGE_STARTS = 0.3, 15
_MOST_PEAKS, _MOST_HINTS, _MOST_IMAGES = 4, 8, 2
_MOST_LINES, _PROBES = 12, 12
_PROPOSALS, _VISITS = 32, 1000
_NEAR = 4.0  # In standard deviations.


class _Peak(NamedTuple):
    point: Vector
    height: float


class Peaks:
    def __init__(self, around: Surroundings) -> None:
        self.around, self.setup, self.size = around, around.setup, around.size
        self.climber = Climber(self.setup.target, around.memory, around.centre, around.axes)
        self.draws = around.standard(around.places)
        self._gradients = 25 + 3 * min(around.leading, 25)  # For one rough climb.

    def concerns(self) -> list[str]:
        count = self.around.leading
        home = count + 2 * math.sqrt(2 * count)
        if self.size > _LARGEST:
            return self._weighed_by_scouts(min(home, _NEAR**2 + 2 * count / len(self.draws)))
        points, heights = self._climbs(home, _CALLS_PER_DRAW, _MOST_STARTS, self.setup.reach)
        found = self._among_chains()
        if found or not np.isfinite(heights).any():
            return found
        lowest = self._lowest()
        for point in _highest(points, heights, lowest, 1.0):
            peak = self._peak(point, home)
            if peak.height > lowest and (share := self._unvisited_share(peak)) >= LEAST_SHARE:
                return [self._missed(peak, share)]
        return []

    def _weighed_by_scouts(self, home: float) -> list[str]:
        if self.setup.target.gradient is None:
            return []
        points, heights = self._climbs(home, _LARGE_CALLS_PER_DRAW, _MOST_LARGE_STARTS, NEAR_REACH)
        heights[np.abs(points).max(axis=1) < _NEAR] = -math.inf
        if np.isfinite(heights).any():
            # The draws' own peak may be far from them, as in the neck of a funnel.
            self.climber.frame.update(home=0.0)
            [own], _ = self.climber.climb(self.draws[-1:], self._gradients, _TOLERANCE)
            heights[(np.abs(points - own) < _NEAR + np.abs(own) / 2).all(axis=1)] = -math.inf
        ends = _highest(points, heights, self._lowest(), _NEAR)
        found = [self.around.unknowns(self.around.place(point)) for point in ends]
        return Scouts(self.around).sent_to(found) if found else []

    def _climbs(
        self, home: float, per_draw: float, most: int, reach: float
    ) -> tuple[Vector, Vector]:
        """The ends of as many climbs as the run can afford, and their heights."""
        around, climber, target = self.around, self.climber, self.setup.target
        work = (target.gradient or target.log_density).work + _CALL_OVERHEAD + 20 * self.size
        budget = max(per_draw * math.prod(around.rows.shape[:2]), LEAST_WORK / work)
        climber.frame.update(home=home, leading=around.leading)
        count = min(int(budget / (3 * climber.calls)) + 1, most)
        aimed = [self._over_the_hills()] if self.size > _LARGEST else []
        starts = np.vstack([self._mirror_images(), *aimed, around.starts(count, reach)])
        points, heights = climber.climb(starts, self._gradients, _TOLERANCE, budget)
        if len(hints := self._hints()):
            ends, tops = climber.climb(hints, self._gradients, _TOLERANCE)
            points, heights = np.vstack([points, ends]), np.concatenate([heights, tops])
        return points, heights

    def _over_the_hills(self) -> Vector:
        """Points along the axes of the smallest unknowns at which the density rises outwards."""
        around, found = self.around, []
        distances = np.geomspace(_NEAR, self.setup.reach, _PROBES)
        for axis, sign in product(around.main_axes(_MOST_LINES), (-1, 1)):
            points = np.outer(sign * distances, np.arange(self.size) == axis)
            heights, slopes = self.climber.measure(points)
            heights[~(sign * slopes[:, axis] > 0)] = -math.inf
            if heights.max() > -math.inf:
                found.append((heights.max(), points[heights.argmax()]))
        found.sort(key=lambda pair: -pair[0])
        return np.reshape([point for _, point in found[:_MOST_PEAKS]], (-1, self.size))

    def _mirror_images(self) -> Vector:
        """The highest of those that are away from the draws, as a factor model's sign flip is."""
        images = list(self.around.mirror_images())
        if not images:
            return np.empty((0, self.size))
        points = self.around.standard(self.around.pulled(np.array(images), are_draws=False))
        points = points[np.abs(points).max(axis=1) > 1.5 * _NEAR]
        return points[np.argsort(-self.climber.measure(points)[0])[:_MOST_IMAGES]]

    def _lowest(self) -> float:
        """A peak below this height is not worth a look."""
        heights = self.climber.measure(self.draws[:: len(self.draws) // 8])[0]
        return float(heights.min() - 10 - 2 * self.around.leading)

    def _hints(self) -> Vector:
        """Those that are furthest from each other and from the first, where a chain started."""
        if self.setup.hints is None:
            return np.empty((0, self.size))
        hints, chosen = self.around.standard(self.around.pulled(self.setup.hints)), [0]
        gaps = np.full(len(hints), math.inf)
        for _ in range(_MOST_HINTS):
            gaps = np.minimum(gaps, np.abs(hints - hints[chosen[-1]]).max(axis=1))
            if not gaps.max() > 4:
                break
            chosen.append(int(gaps.argmax()))
        return hints[chosen[1:]]

    def _peak(self, y: Vector, home: float = 0.0) -> _Peak:
        self.climber.frame.update(home=home)
        [point], [height] = self.climber.climb(y[None], 100 + 10 * min(self.size, 40), 1e-6)
        return _Peak(point, height)

    def _unvisited_share(self, peak: _Peak) -> float:
        """The share of the posterior around a peak, or zero if the chains have been there."""
        climber, size = self.climber, self.size
        steps = 1e-3 * np.vstack([np.eye(size), -np.eye(size)])
        heights, slopes = climber.measure(peak.point + steps)
        if not np.isfinite(heights).all():
            return 0.0
        hessian = (slopes[size:] - slopes[:size]) / 2e-3
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        if not curvatures.min() > 0 or ((slopes.mean(axis=0) @ axes) ** 2 / curvatures).sum() > 1:
            return 0.0
        noise = self.around.rng.normal(size=(_PROPOSALS, size))
        heights = climber.measure(peak.point + (noise / np.sqrt(curvatures)) @ axes.T)[0]
        ratios = heights - peak.height + 0.5 * (noise**2).sum(axis=1)
        fit = np.exp(np.minimum(ratios, 0.0)).mean()
        mass = peak.height - 0.5 * np.log(curvatures).sum() + np.log(fit)
        draws = self.around.standard(self.around.pulled(self.around.spaced(_VISITS)))
        share = 1 / (1 + np.exp(self._explored(draws) - mass))
        if fit < 0.1 or not share >= LEAST_SHARE:
            return 0.0
        # The posterior mean of min(1, Laplace's approximation / density) is that same share.
        laplace = peak.height - 0.5 * (((draws - peak.point) @ axes) ** 2 * curvatures).sum(axis=1)
        near = laplace > peak.height - 20 - 2 * size
        seen = np.exp(np.minimum(laplace[near] - climber.measure(draws[near])[0], 0.0)).sum()
        return share if seen / len(draws) < 0.1 * share else 0.0

    def _explored(self, draws: Vector) -> float:
        """The log of the mass that the chains explored, by Gibbs's inequality, without 2π."""
        fitted, judged = draws[::2], draws[1::2]
        judged = judged[:: -(-len(judged) // 128)]
        cov = np.atleast_2d(np.cov(fitted.T))
        entropies = []
        for shape in [np.diag(cov.diagonal()), cov][: 1 + (len(fitted) > 2 * self.size)]:
            factor = np.linalg.cholesky(shape)
            z = np.linalg.solve(factor, (judged - fitted.mean(axis=0)).T)
            entropies.append(np.log(factor.diagonal()).sum() + 0.5 * (z**2).sum(axis=0).mean())
        return float(self.climber.measure(judged)[0].mean() + min(entropies))

    def _among_chains(self) -> list[str]:
        """Name a relabelling between chains that sit apart."""
        chains = self.around.values.reshape(
            self.around.rows.shape[0], -1, self.around.values.shape[1]
        )
        spreads, means = np.median(chains.std(axis=1), axis=0), np.median(chains, axis=1)
        gaps = np.nan_to_num(np.abs(means - means[0]) / spreads).max(axis=1)
        if gaps.max() < 4:
            return []
        ends = self.around.standard(self.around.pulled(chains[[0, gaps.argmax()], -1]))
        swapped = self._swapped(self._peak(ends[0]), self._peak(ends[-1]), spreads)
        return [self._relabelling("The chains sit in modes that", swapped)] if swapped else []

    def _swapped(self, one: _Peak, other: _Peak, spreads: Vector) -> list[int]:
        """The elements that trade values between two peaks of the same height."""
        a, b = (self.around.unknowns(self.around.place(peak.point)) for peak in (one, other))
        moved = np.flatnonzero(np.abs(a - b) > spreads)[:1000]
        near = np.abs(a[moved, None] - b[moved]) < 0.2 * np.abs(a - b)[moved, None]
        near &= np.abs(a[moved, None] - b[moved]) < 0.5 * spreads[moved, None]
        swapped = moved[near.any(axis=1)].tolist()
        return swapped if abs(one.height - other.height) < 0.05 and len(swapped) > 1 else []

    def _relabelling(self, opening: str, swapped: Sequence[int]) -> str:
        names = ", ".join(map(self.setup.label, swapped[:6])) + ", ..." * (len(swapped) > 6)
        return (
            f"{opening} differ only by a relabelling of mixture components (label switching): "
            f"{names} trade values. Predictions are unaffected, but summaries of single components "
            "depend on the labelling. Put one of their parameters in increasing order."
        )

    def _missed(self, peak: _Peak, share: float) -> str:
        spreads = self.around.values.std(axis=0)
        if swapped := self._swapped(self._peak(self.draws[-1]), peak, spreads):
            return self._relabelling("The draws and a mode that no chain visited", swapped)
        values = self.around.unknowns(self.around.place(peak.point))
        return self.around.missed(values, f"holds {amount(share)}")


def _highest(points: Vector, heights: Vector, lowest: float, gap: float) -> Iterator[Vector]:
    """The few highest points, each over `gap` from those before it along some axis."""
    chosen: list[Vector] = []
    for k in np.argsort(-heights):
        if not heights[k] > lowest or len(chosen) == _MOST_PEAKS:
            return
        if all(np.abs(points[k] - other).max() > gap for other in chosen):
            chosen.append(points[k])
            yield points[k]
