"""The draws and gradients that a map is fitted to, and their diagonal scale."""

from __future__ import annotations

import math

from mixwell.kernels.metric import (
    LARGEST_DENSE,
    MOST_RANK,
    SMALL,
    Metric,
    identity,
)
from mixwell.kernels.vectors import add_scaled, copy, dot, rescale
from mixwell.kernels.warp import Warp, straight, to_x, to_y, unwarp_gradient
from mixwell.native.frame import (
    LANES,
    Frame,
    Scratch,
    Vector,
    lanes,
    padded,
    shifted,
    spread,
    vector,
)
from mixwell.native.jit import inline, jit


class Fitter(Frame):
    """The latest draws and gradients, in a ring, and room to fit a metric to them."""

    size: int
    width: int
    capacity: int
    stored: int  # How many rows have ever been written.
    centred: bool  # The rows are moves and changes of gradient, and so have mean zero.
    draws: Vector
    gradients: Vector
    credit: float  # The operations that fitting may still spend.
    cost: float  # Of one step of the integrator.
    count: int  # How many rows the last fit had.

    # On the newest third of the draws.
    loss: float
    former_loss: float  # Under the metric that the draws were made with.
    misfit: float  # The loss of the mean coordinate, relative to its variance.
    worst_misfit: float
    growth: float  # The largest factor by which the last fit widened a scale,
    largest: float  # and the largest scale.

    trial: Metric
    rival: Metric  # The best under `rival_warp`.
    rival_warp: Warp
    xs: Scratch  # The rows being fitted, oldest first: centred, and under the diagonal scale.
    gs: Scratch
    small_xs: Scratch  # The same within a subspace.
    small_gs: Scratch
    basis: Scratch
    factors: Scratch  # Four square matrices.
    spare: Scratch  # Seven vectors.
    weights: Scratch


def fitter(size: int, centred: bool, cost: float) -> Fitter:
    """Room for as many draws as a dense fit needs, or for fewer of a very large target."""
    capacity = max(48, min(256 + 2 * size, 2**20 // size))
    rank = MOST_RANK if size > SMALL else 0
    side = size if size <= LARGEST_DENSE else MOST_RANK
    return Fitter(
        size=size,
        width=padded(size),
        capacity=capacity,
        centred=centred,
        cost=cost,
        draws=vector(size, capacity),
        gradients=vector(size, capacity),
        trial=identity(size),
        rival=identity(size),
        rival_warp=straight(size),
        xs=vector(size, capacity),
        gs=vector(size, capacity),
        small_xs=vector(rank, capacity),
        small_gs=vector(rank, capacity),
        basis=vector(size, rank),
        factors=vector(side, 4 * side),
        spare=vector(size, 7),
        weights=vector(max(capacity, side), 2),
    )


@inline
def latest(fitter: Fitter, ring: Vector, row: int, count: int) -> Vector:
    """One of the latest `count` rows of a ring, counted from the oldest of them."""
    return shifted(ring, ((fitter.stored - count + row) % fitter.capacity) * fitter.width)


@jit
def gather(fitter: Fitter, warp: Warp, count: int) -> None:
    """Copy the latest rows in order, in terms of `y`."""
    width = fitter.width
    for r in range(count):
        x, g = latest(fitter, fitter.draws, r, count), latest(fitter, fitter.gradients, r, count)
        y, slope = shifted(fitter.xs, r * width), shifted(fitter.gs, r * width)
        if warp.active:
            to_y(warp, y, x)
            to_x(warp, slope, y, fitter.spare)
            unwarp_gradient(warp, slope, g, fitter.spare)
        else:
            copy(y, x, width)
            copy(slope, g, width)


@jit
def as_moves(fitter: Fitter, count: int) -> int:
    """Make the rows moves, none much longer than a settled chain's, and return their number.

    On the way in, the first draws lie so far out that they would drown the others. For a normal,
    any multiple of a move says the same of its covariance.
    """
    width = fitter.width
    count -= not fitter.centred
    for r in range(count):
        x, g = shifted(fitter.xs, r * width), shifted(fitter.gs, r * width)
        if not fitter.centred:
            add_scaled(x, -1.0, shifted(x, width), width)
            add_scaled(g, -1.0, shifted(g, width), width)
        factor = min(1.0, math.sqrt(2.0 * fitter.size / abs(dot(x, g, width))))
        rescale(x, factor, width)
        rescale(g, factor, width)
    return count


@jit
def centre(fitter: Fitter, rows: Vector, count: int, variance: Vector, moves: bool) -> None:
    """Take their mean from rows that are not moves, and find their variance."""
    blocks = fitter.width // LANES
    for i in range(blocks):
        mean = squares = spread(0.0)
        for r in range(0 if moves else count):
            mean += lanes(rows)[r * blocks + i]
        mean *= 1.0 / count
        for r in range(count):
            lanes(rows)[r * blocks + i] = value = lanes(rows)[r * blocks + i] - mean
            squares += value * value
        lanes(variance)[i] = squares * (1.0 / count)


@jit
def fit_scale(fitter: Fitter, former: Vector, count: int, moves: bool) -> None:
    """Give the trial its diagonal, and put the rows under it."""
    width, scale = fitter.width, fitter.trial.scale
    of_x, of_g = fitter.spare, shifted(fitter.spare, width)
    centre(fitter, fitter.xs, count, of_x, moves)
    centre(fitter, fitter.gs, count, of_g, moves)
    fitter.growth = fitter.largest = 0.0
    for i in range(fitter.size):
        # Where the gradient hardly varies, all that is known is that the draws went this far.
        value = min(math.sqrt(math.sqrt(of_x[i] / of_g[i])), 100.0 * math.sqrt(of_x[i]))
        before = max(former[i], scale[i])  # A metric that has been kept has an older scale.
        scale[i] = value if 1e-100 < value < 1e100 else former[i]
        of_x[i] = 1.0 / scale[i]
        fitter.growth = max(fitter.growth, scale[i] / before)
        fitter.largest = max(fitter.largest, scale[i])
    for r in range(count):
        x, g = lanes(shifted(fitter.xs, r * width)), lanes(shifted(fitter.gs, r * width))
        for i in range(width // LANES):
            x[i] *= lanes(of_x)[i]
            g[i] *= lanes(scale)[i]
