"""Climbing a target's density by limited-memory BFGS (Nocedal and Wright 2006, algorithm 7.5).

It works on `y`, where `x = centre + y @ axes`. Without a gradient it takes finite differences.
"""

from __future__ import annotations

import math

import numpy as np

from mixwell.kernels.contract import Callee, call
from mixwell.kernels.vectors import add_scaled, combine, copy, dot, multiply, rescale
from mixwell.native.frame import Frame, SharedIntegers, Vector, padded, shifted, vector
from mixwell.native.jit import entry, inline, jit
from mixwell.native.routine import STOP, Memory
from mixwell.program import Target

HISTORY = 6
DIFFERENCE = 1e-6
#: The first step only measures the curvature, so that a narrow peak is not jumped over.
FIRST_STEP = 0.01
PATIENCE = 3


class Ascent(Frame):
    """A density, the coordinates to climb it in, and when to stop."""

    density: Callee
    status: SharedIntegers
    has_gradient: bool
    size: int
    width: int
    centre: Vector
    axes: Vector  # A square matrix if `dense`, or else its diagonal.
    dense: bool

    most_calls: int  # For one climb.
    tolerance: float  # A few steps in a row that gain less than this end a climb.
    home: float  # So does coming within this squared distance of the centre,
    leading: int  # along this many coordinates.

    work: Vector  # Six vectors.
    moves: Vector
    changes: Vector
    products: Vector
    weights: Vector


@jit
def height(ascent: Ascent, y: Vector, slope: Vector) -> float:
    """The log density with its gradient in `y`, or minus infinity unless both are finite."""
    size, width, axes = ascent.size, ascent.width, ascent.axes
    x, raw = ascent.work, shifted(ascent.work, width)
    if ascent.dense:
        combine(x, y, 1, axes, size, width)
    else:
        multiply(x, y, axes, width)
    add_scaled(x, 1.0, ascent.centre, width)
    value = call(ascent.density, x, raw)
    if not abs(value) < math.inf or ascent.status[STOP] != 0:
        return -math.inf
    for i in range(size):
        if not ascent.has_gradient:
            step = DIFFERENCE * (1.0 + abs(y[i]))
            nudge(ascent, x, i, step)
            slope[i] = (call(ascent.density, x, raw) - value) / step
            nudge(ascent, x, i, -step)
        elif ascent.dense:
            slope[i] = dot(shifted(axes, i * width), raw, width)
        else:
            slope[i] = axes[i] * raw[i]
        if not abs(slope[i]) < math.inf:
            return -math.inf
    return value


@inline
def nudge(ascent: Ascent, x: Vector, axis: int, step: float) -> None:
    if ascent.dense:
        add_scaled(x, step, shifted(ascent.axes, axis * ascent.width), ascent.width)
    else:
        x[axis] += step * ascent.axes[axis]


@jit
def newton_direction(ascent: Ascent, direction: Vector, stored: int) -> None:
    """Multiply a gradient by the inverse Hessian that the latest moves imply."""
    width, count = ascent.width, min(stored, HISTORY)
    for back in range(count):
        k = (stored - 1 - back) % HISTORY
        weight = dot(shifted(ascent.moves, k * width), direction, width) / ascent.products[k]
        ascent.weights[k] = weight
        add_scaled(direction, -weight, shifted(ascent.changes, k * width), width)
    k = (stored - 1) % HISTORY
    change = shifted(ascent.changes, k * width)
    rescale(direction, ascent.products[k] / dot(change, change, width), width)
    for ahead in range(count):
        k = (stored - count + ahead) % HISTORY
        overlap = dot(shifted(ascent.changes, k * width), direction, width) / ascent.products[k]
        add_scaled(direction, ascent.weights[k] - overlap, shifted(ascent.moves, k * width), width)


@inline
def is_home(ascent: Ascent, y: Vector) -> bool:
    distance = 0.0
    for i in range(ascent.leading):
        distance += y[i] * y[i]
    return distance < ascent.home


@jit
def climb(ascent: Ascent, y: Vector) -> float:
    """Move `y` uphill, and give its height there: minus infinity if it came home."""
    width, last_call = ascent.width, ascent.density.calls + ascent.most_calls
    slope, direction = shifted(ascent.work, 2 * width), shifted(ascent.work, 3 * width)
    trial, trial_slope = shifted(ascent.work, 4 * width), shifted(ascent.work, 5 * width)
    value = height(ascent, y, slope)
    stored = steps = idle = 0
    while value > -math.inf and idle < PATIENCE and ascent.density.calls < last_call:
        if is_home(ascent, y):
            return -math.inf
        copy(direction, slope, width)
        if stored:
            newton_direction(ascent, direction, stored)
        longest = furthest = 0.0
        for i in range(ascent.size):
            longest, furthest = max(longest, abs(direction[i])), max(furthest, abs(y[i]))
        if not 0.0 < longest < math.inf:
            break
        reach = (4.0 + 2.0 * furthest) / longest
        length = min(1.0, reach) if stored else (1.0 if steps else FIRST_STEP) / longest
        move = shifted(ascent.moves, stored % HISTORY * width)
        change = shifted(ascent.changes, stored % HISTORY * width)
        before, rise, taken = value, dot(slope, direction, width), 0.0
        # Shorten the step until it rises, or double it for as long as that goes on rising.
        for attempt in range(40):
            copy(trial, y, width)
            add_scaled(trial, length - taken, direction, width)
            found = height(ascent, trial, trial_slope)
            if found > value:
                if taken == 0.0:
                    copy(change, slope, width)
                value, taken = found, length
                copy(y, trial, width)
                copy(slope, trial_slope, width)
                steep = dot(slope, direction, width) > 0.3 * rise
                if not (steps and steep and 2.0 * length <= reach):
                    break
                length *= 2.0
            elif taken > 0.0 or length * rise < 0.1 * ascent.tolerance or ascent.status[STOP]:
                break
            else:
                length *= 0.3 if attempt < 4 else 0.05
        idle = idle + 1 if value - before < ascent.tolerance else 0
        steps += 1
        if taken == 0.0:
            stored = 0
            continue
        copy(move, direction, width)
        rescale(move, taken, width)
        add_scaled(change, -1.0, slope, width)
        product = ascent.products[stored % HISTORY] = dot(move, change, width)
        stored = stored + 1 if product > 0.0 and dot(change, change, width) < math.inf else 0
    return -math.inf if is_home(ascent, y) else value


@entry
def climb_from(ascent: Ascent, points: Vector, heights: Vector, count: int, budget: int) -> int:
    """Climb from one point after another until the budget of calls is spent. Gives how many."""
    last_call = ascent.density.calls + budget
    for k in range(count):
        if ascent.density.calls >= last_call or ascent.status[STOP] != 0:
            return k
        heights[k] = climb(ascent, shifted(points, k * ascent.width))
    return count


@entry
def measure(ascent: Ascent, points: Vector, heights: Vector, slopes: Vector, count: int) -> None:
    """The height and the gradient at each point."""
    for k in range(count):
        place = k * ascent.width
        heights[k] = height(ascent, shifted(points, place), shifted(slopes, place))


class Climber:
    """A target's density in one chain's memory, on rows of `y`.

    Args:
        axes: A square matrix, or a vector for its diagonal.
    """

    def __init__(self, target: Target, memory: Memory, centre: Vector, axes: Vector) -> None:
        self.size = size = target.size
        self._memory = memory
        self._bound = (target.gradient or target.log_density).bind(memory)
        self.frame = Ascent(
            density=Callee(address=self._bound.address, frame=self._bound.frame),
            status=memory.status,
            has_gradient=target.gradient is not None,
            size=size,
            width=padded(size),
            centre=self._laid_out(centre),
            axes=self._laid_out(axes),
            dense=axes.ndim == 2,
            work=vector(size, 6),
            moves=vector(size, HISTORY),
            changes=vector(size, HISTORY),
            products=vector(HISTORY),
            weights=vector(HISTORY),
        )
        #: The calls of the density that one gradient takes.
        self.calls = 1 if target.gradient else size + 1

    def climb(
        self, points: Vector, gradients: int, tolerance: float, budget: float = 2.0**60
    ) -> tuple[Vector, Vector]:
        """The ends of climbs of at most so many gradients each, and their heights.

        Args:
            budget: No climb begins after this many calls of the density.
        """
        rows, heights = self._laid_out(points), np.empty(len(points))
        self.frame.update(most_calls=gradients * self.calls, tolerance=tolerance)
        count, last_call = 0, self.frame.density.calls + int(budget)
        while count < len(rows):
            left = last_call - self.frame.density.calls
            count += climb_from(self.frame, rows[count:], heights[count:], len(rows) - count, left)
            if not self._memory.forgive():
                break
        return rows[:count, : self.size], heights[:count]

    def measure(self, points: Vector) -> tuple[Vector, Vector]:
        """The heights and the gradients."""
        rows, heights = self._laid_out(points), np.empty(len(points))
        measure(self.frame, rows, heights, slopes := self._laid_out(0 * points), len(rows))
        self._memory.forgive()
        return heights, slopes[:, : self.size]

    def _laid_out(self, values: Vector) -> Vector:
        values = np.atleast_2d(values)
        rows = vector(self.size, len(values)).reshape(len(values), padded(self.size))
        rows[:, : self.size] = values
        return rows
