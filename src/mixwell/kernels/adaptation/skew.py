"""Fits the warp that takes the skew and the heavy tails out of each coordinate.

Under a metric `Σ`, the error `e = y + Σ gradient` is zero for a normal. A small skew `t` makes it
`3 t reach h`, where `h = √(1 + u²)` less its mean, so regressing `e` on `h` gives a Newton step for
`t`. By Stein's identity that estimates a moment of the draws, with far less noise than they have.
A small tail `t` likewise makes it about `4 t reach h`, where `h = u √(1 + u²)` less its trend.
"""

from __future__ import annotations

import math

import numpy as np

from mixwell.kernels.adaptation.fisher import WORTHWHILE, refit, standardise
from mixwell.kernels.adaptation.window import Fitter, latest
from mixwell.kernels.metric import Metric, assign, bend
from mixwell.kernels.vectors import add_scaled, copy, fill
from mixwell.kernels.warp import MOST_SKEW, REACH, Warp, to_x, to_y
from mixwell.native.frame import LANES, Stream, Vector, lanes, shifted, spread
from mixwell.native.jit import inline, jit

#: Below this misfit of the mean coordinate, and this of all together, a warp has nothing to gain.
LEAST_MISFIT, LEAST_TOTAL = 0.01, 20.0
FEWEST_ROWS = 20
#: The mean of √(1 + u²) for a normal.
NORMAL_MEAN = 1.14
#: A skew or tail is dropped unless its square is this many times its variance, or else shrunk.
DOUBT = 1.5
#: The slope of `u (√(1 + u²) − 1)` on `u`, for a normal.
NORMAL_SLOPE = 0.38
MOST_TAIL = 2.0
#: Among more than this many coordinates, a tail under this size is not worth the cost of undoing.
MANY, SLIGHT_TAIL = 2000, 0.15
#: A skewed coordinate's long tail is seldom seen in warm-up, but is nearly always exponential. So
#: a tail is at least this many times the squared skew, and leans by this many times the skew.
TAIL_OF_SKEW, LEAN_OF_SKEW = 0.5, 1.5


@jit
def place_warp(fitter: Fitter, warp: Warp, rival: Warp, count: int) -> bool:
    """Give `rival` the middle and spread of the rows just fitted, and say if they can be used."""
    width, middle = fitter.width, shifted(fitter.spare, 2 * fitter.width)
    copy(middle, latest(fitter, fitter.draws, 0, count), width)
    if warp.active:
        to_y(warp, middle, latest(fitter, fitter.draws, 0, count))
    for i in range(width // LANES):
        squares, scale = spread(0.0), lanes(fitter.trial.scale)[i]
        for r in range(count):
            offset = lanes(shifted(fitter.xs, r * width))[i]
            squares += offset * offset * (1.0 / count)
        lanes(middle)[i] -= scale * lanes(fitter.xs)[i]
        lanes(rival.reach)[i] = REACH * scale * np.sqrt(squares)
    copy(rival.centre, middle, width)
    if warp.active:
        to_x(warp, rival.centre, middle, fitter.spare)
    for i in range(width):
        if i >= fitter.size:
            rival.reach[i] = 1.0
        elif not 1e-100 < rival.reach[i] < 1e100:
            return False
    return True


@jit
def step_shape(
    fitter: Fitter, metric: Metric, shape: Vector, reach: Vector, count: int, of_tails: bool
) -> None:
    """Take a Newton step in the skews, or else the tails, from the rows just fitted."""
    width, spare = fitter.width, fitter.spare
    sums, squares = shifted(spare, 3 * width), shifted(spare, 4 * width)
    products, noises = shifted(spare, 5 * width), shifted(spare, 6 * width)
    fill(spare, 0.0, 7 * width)
    for r in range(count):
        standardise(fitter, metric, r)
        add_scaled(spare, 1.0, shifted(spare, width), width)
        error = lanes(bend(metric, metric.spare, spare, metric.columns))
        y = lanes(shifted(fitter.xs, r * width))
        for i in range(width // LANES):
            u = y[i] * lanes(fitter.trial.scale)[i] / lanes(reach)[i]
            h = np.sqrt(1.0 + u * u)
            h = u * (h - (1.0 + NORMAL_SLOPE)) if of_tails else h - NORMAL_MEAN
            product = h * error[i] * lanes(metric.scale)[i]
            lanes(sums)[i] += h
            lanes(squares)[i] += h * h
            lanes(products)[i] += product
            lanes(noises)[i] += product * product
    for i in range(fitter.size):
        slope = (4.0 if of_tails else 3.0) * reach[i] * (squares[i] - sums[i] * sums[i] / count)
        value = shape[i] + products[i] / slope
        # Heavy tails on both sides make a short run look skewed, but they also make it noisy.
        variance = (noises[i] - products[i] * products[i] / count) / (slope * slope)
        trusted = 1.0 - DOUBT * variance / (value * value)
        shape[i] = trusted * value if trusted > 0.0 else 0.0


@inline
def step_warp(fitter: Fitter, metric: Metric, warp: Warp, rival: Warp, count: int) -> None:
    """Give `rival` the shape of `warp` after a Newton step."""
    for i in range(fitter.size):
        rival.skew[i], rival.tail[i] = warp.active * warp.skew[i], warp.active * warp.tail[i]
    step_shape(fitter, metric, rival.skew, rival.reach, count, False)
    step_shape(fitter, metric, rival.tail, rival.reach, count, True)
    for i in range(fitter.size):
        skew = abs(rival.skew[i])
        tail = min(max(rival.tail[i], TAIL_OF_SKEW * min(skew, MOST_SKEW) ** 2), MOST_TAIL)
        tail *= fitter.size <= MANY or tail > SLIGHT_TAIL
        # A tail that leans all one way adds its size to the other side's slope.
        skew = math.copysign(min(skew, MOST_SKEW + min(tail, 1.0)), rival.skew[i])
        rival.skew[i], rival.tail[i] = skew, tail
        rival.lean[i] = tail * min(max(LEAN_OF_SKEW * skew, -1.0), 1.0)


@jit
def refit_warp(fitter: Fitter, metric: Metric, warp: Warp, stream: Stream, count: int) -> None:
    """Just after `refit`, try a better warp, and take it with its metric if it does well."""
    rival, width = fitter.rival_warp, fitter.width
    least = min(LEAST_MISFIT, LEAST_TOTAL / fitter.size)
    if count < FEWEST_ROWS or fitter.misfit < least or not place_warp(fitter, warp, rival, count):
        return
    step_warp(fitter, metric, warp, rival, count)
    former, loss, misfit, worst = (
        fitter.former_loss,
        fitter.loss,
        fitter.misfit,
        fitter.worst_misfit,
    )
    rival.active = True
    assign(fitter.rival, metric)
    refit(fitter, fitter.rival, rival, stream, count, False)
    fitter.former_loss = former
    # The loss hardly sees a tail, so a further step has the benefit of the doubt.
    if fitter.loss < loss / (WORTHWHILE if warp.active else 1.0):
        assign(metric, fitter.rival)
        warp.active = True
        copy(warp.centre, rival.centre, width)
        copy(warp.reach, rival.reach, width)
        copy(warp.skew, rival.skew, width)
        copy(warp.tail, rival.tail, width)
        copy(warp.lean, rival.lean, width)
    else:
        fitter.loss, fitter.misfit, fitter.worst_misfit = loss, misfit, worst
