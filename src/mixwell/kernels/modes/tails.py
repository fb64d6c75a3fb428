"""Tails that level off, so that they hold real mass far beyond the draws, or infinite mass.

Two probes along each axis show whether the density stops falling. Where it does, the other
coordinates are optimised, and some draws are carried out there. By Jensen's inequality, their loss
of height, against the length of the tail, bounds its share of the mass from below.
"""

from __future__ import annotations

import math

import numpy as np

from mixwell.kernels.ascent import Climber
from mixwell.kernels.modes.surroundings import LEAST_SHARE, Surroundings
from mixwell.native.frame import Vector

#: A flat tail further down than this would change nothing under any prior that one could mean.
DEEPEST = 50.0
_PROBES = (16.0, 96.0)  # In standard deviations.
_MOST_AXES, _MOST_FOLLOWED = 32, 3
_STRIDE, _RUNGS = 4.0, 24
_CARRIED, _GRADIENTS = 16, 40
_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # The most that a standard deviation of 1 allows.
_LEVEL, _EXTREME = 1e-3, 1e100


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
        self._density = (self.target.gradient or self.target.log_density).bind(around.memory)
        self._slope = np.empty(around.size)

    def height(self, x: Vector) -> float:
        value = self._density(x, self._slope)
        return value if not self.around.memory.forgive() and value < math.inf else -math.inf

    def moved(self, x: Vector, axis: int, distance: float) -> Vector:
        """The point with one coordinate at so many standard deviations from the centre."""
        x = x.copy()
        x[axis] = self.around.centre[axis] + distance * self.spreads[axis]
        return x

    def followed(self, axis: int, sign: int) -> str | None:
        around, distance = self.around, _PROBES[1]
        start = self.moved(around.centre, axis, sign * distance)
        free = self.spreads * (np.arange(around.size) != axis)
        climber = Climber(self.target, around.memory, start, free)
        [y], _ = climber.climb(np.zeros((1, around.size)), _GRADIENTS, 0.02)
        point = start + y * free
        draws = around.places[:: -(-len(around.places) // _CARRIED)]
        carried = [self.moved(point + x - around.centre, axis, sign * distance) for x in draws]
        losses = np.array([self.height(x) - self.height(there) for x, there in zip(draws, carried)])
        depth = losses.mean() + 2 * losses.std() / math.sqrt(len(losses))
        if not depth < DEEPEST:
            return None
        heights: list[float] = []
        while len(heights) < _RUNGS:
            further = self.moved(point, axis, sign * distance * _STRIDE ** len(heights))
            if (height := self.height(further)) == -math.inf:
                break
            heights.append(height)
            if height < heights[0] - DEEPEST:
                break
        if len(heights) < 2:
            return None
        # Between two rungs the density is taken to be that at the outer one.
        lengths = distance * (_STRIDE - 1) * _STRIDE ** np.arange(len(heights) - 1)
        masses = np.log(lengths) + heights[1:] - heights[0] - depth - _ENTROPY
        if len(heights) == _RUNGS:
            endless = masses[-1] > masses[-2] - _LEVEL
        else:  # A coordinate that is a logarithm runs out of numbers instead.
            sizes = np.abs(around.unknowns(further)) / np.abs(around.unknowns(point))
            overflows = np.abs(np.log(sizes[~np.isnan(sizes)])).max(initial=0) > math.log(_EXTREME)
            endless = overflows and heights[-1] > heights[-2] - _LEVEL
        share = 1 / (1 + np.exp(-np.logaddexp.reduce(masses)))
        if not (endless or share >= LEAST_SHARE):
            return None
        where = around.where(around.unknowns(point))
        if endless:
            return (
                f"The posterior is improper: its density levels off, and never falls to zero, "
                f"beyond {where}. The draws describe only its peak. Give that unknown a proper "
                "prior."
            )
        return (
            f"The chains missed a long, flat tail, which holds {min(share, 0.99):.0%} or more of "
            f"the posterior, beyond {where}. The data do not rule such values out: give that "
            "unknown a narrower prior."
        )
