"""Tails that level off, so that they hold real mass far beyond the draws, or infinite mass.

Two probes along each axis show whether the density stops falling. Where it does, the ridge is
followed outwards, and some draws are carried along it. By Jensen's inequality, their loss of
height, against the length of the tail, bounds its share of the mass from below.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from mixwell.kernels.ascent import Climber
from mixwell.kernels.modes.surroundings import LEAST_SHARE, Surroundings
from mixwell.native.frame import Vector

#: A flat tail further down than this would change nothing under any prior that one could mean.
DEEPEST = 50.0
_PROBES = (16.0, 96.0)  # In standard deviations.
_APPROACH = (6.0, 12.0, 24.0, 48.0)  # A ridge that bends is followed out in these short steps.
_MOST_AXES, _MOST_FOLLOWED = 32, 3
_STRIDE, _RUNGS = 4.0, 24
_CARRIED, _GRADIENTS = 16, 40
_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # The most that a standard deviation of 1 allows.
_LEVEL, _EXTREME = 0.02, 1e100


def flat_tails(around: Surroundings) -> list[str]:
    """The problem of a tail that holds a real share of the mass, if there is one."""
    tails, (near, far) = _Tails(around), _PROBES
    top, level = tails.height(around.centre), []
    for axis in around.main_axes(_MOST_AXES):
        for sign in (-1, 1):
            first, second = (
                tails.height(tails.moved(around.centre, axis, sign * t)) for t in _PROBES
            )
            if first - second < max(0.4 * (top - first), math.log(far / near) + 1) < math.inf:
                level.append((second, axis, sign))
    for _, axis, sign in sorted(level, reverse=True)[:_MOST_FOLLOWED]:
        if problem := tails.followed(axis, sign):
            return [problem]
    return []


class _Tails:
    def __init__(self, around: Surroundings) -> None:
        self.around, self.target = around, around.setup.target
        self.spreads = around.places.std(axis=0)
        self.height = around.height

    def moved(self, x: Vector, axis: int, distance: float) -> Vector:
        """The point with one coordinate at so many standard deviations from the centre."""
        x = x.copy()
        x[axis] = self.around.centre[axis] + distance * self.spreads[axis]
        return x

    def followed(self, axis: int, sign: int) -> str | None:
        """The problem of the tail in one direction, if it has one."""
        around = self.around
        points, depths, further = self._ladder(axis, sign)
        if len(points) < 2:
            return None
        # Between two rungs the density is taken to be that at the lower one.
        lengths = _PROBES[1] * (_STRIDE - 1) * _STRIDE ** np.arange(len(points) - 1)
        masses = np.log(lengths) - np.maximum(depths[1:], depths[:-1]) - _ENTROPY
        if len(points) == _RUNGS:
            endless = masses[-1] > masses[-2] - _LEVEL
        else:  # A coordinate that is a logarithm runs out of numbers instead.
            sizes = np.abs(np.log(np.abs(around.unknowns(further) / around.unknowns(points[0]))))
            overflows = np.nanmax(sizes, initial=0) > math.log(_EXTREME)
            endless = overflows and depths[-1] < depths[-2] + _LEVEL
        where = around.where(around.unknowns(points[0]))
        if endless and depths[-1] < DEEPEST:
            return (
                f"The posterior is improper: its density levels off, and never falls to zero, "
                f"beyond {where}. The draws describe only its peak. Give that unknown a proper "
                "prior."
            )
        share = 1 / (1 + np.exp(-np.logaddexp.reduce(masses)))
        # In a scan the target is a conditional, and these draws are not its own.
        if around.setup.scan is not None or not share >= LEAST_SHARE:
            return None
        return (
            f"The chains missed a long, flat tail, which holds {min(share, 0.99):.0%} or more of "
            f"the posterior, beyond {where}. The data do not rule such values out: give that "
            "unknown a narrower prior."
        )

    def _ladder(self, axis: int, sign: int) -> tuple[list[Vector], list[float], Vector]:
        """Ever further points on the ridge, their depths, and the first point that is too deep."""
        centre, points, depths = self.around.centre, list[Vector](), list[float]()
        last = top = point = centre
        for distance in (*_APPROACH, *(_PROBES[1] * _STRIDE**k for k in range(_RUNGS))):
            # The ridge may run on along the axis, or at the slant that it has had so far.
            straight = self.moved(top, axis, sign * distance)
            rise = (straight - top)[axis] / (top - last)[axis] if last is not top else 0.0
            slant = self.moved(top + rise * (top - last), axis, sign * distance)
            point = max(straight, slant, key=self.height)
            free = self.spreads + np.abs(point - centre) / _PROBES[1]
            free[axis] = 0.0
            climber = Climber(self.target, self.around.memory, point, free)
            [y], _ = climber.climb(np.zeros((1, len(point))), _GRADIENTS, 0.02)
            last, top = top, point + y * free
            if distance < _PROBES[1]:
                continue
            if not (depth := self._depth(top, axis)) < 2 * DEEPEST:  # It may yet rise again.
                break
            points.append(top)
            depths.append(depth)
        return points, depths, point

    def _depth(self, point: Vector, axis: int) -> float:
        """At most how much height some draws lose on average, when carried to around a point."""
        draws, heights = self._carried
        every, shifts = self.around.places - self.around.centre, draws - self.around.centre
        # A shear, which keeps volumes, takes out what the axis explains of the other coordinates.
        shifts -= np.outer(shifts[:, axis], every[:, axis] @ every / (every[:, axis] ** 2).sum())
        losses = heights - [self.height(point + shift) for shift in shifts]
        return float(losses.mean() + 2 * losses.std() / math.sqrt(len(losses)))

    @cached_property
    def _carried(self) -> tuple[Vector, Vector]:
        draws = self.around.places[:: -(-len(self.around.places) // _CARRIED)]
        return draws, np.array(list(map(self.height, draws)))
