"""Fits a metric to draws and their gradients (Seyboldt, Carlson and Carpenter 2026).

The Fisher loss of a map is the mean of `|z + force|²`, which is zero for a standard normal. With
`C` the covariance of the draws and `G` that of the gradients, it is least where `Σ = A Aᵀ` solves
`Σ G Σ = C`. Each form of bend is fitted to the older draws and judged on the newest third.
"""

from __future__ import annotations

import math

from mixwell.kernels.adaptation.matrices import (
    orthogonalise,
    orthonormalise,
    scatter_factor,
    transpose,
)
from mixwell.kernels.adaptation.window import Fitter, as_moves, fit_scale, gather
from mixwell.kernels.metric import (
    DENSE,
    DIAGONAL,
    LARGEST_DENSE,
    LOW_RANK,
    MOST_RANK,
    SMALL,
    Metric,
    assign,
    to_force,
    to_standard,
)
from mixwell.kernels.vectors import (
    add_scaled,
    combine,
    copy,
    divide,
    dot,
    fill,
    multiply,
    rescale,
)
from mixwell.kernels.warp import Warp
from mixwell.native.frame import (
    LANES,
    Stream,
    Vector,
    lanes,
    shifted,
)
from mixwell.native.jit import jit
from mixwell.native.random import normals

#: A costlier form must cut the held-out loss to this share.
WORTHWHILE = 0.85
SUBSPACE_ITERATIONS = 3


@jit
def standardise(fitter: Fitter, metric: Metric, row: int) -> None:
    """Put a row's `z` and force under a metric into the first two of `spare`, using the third."""
    width, scale = fitter.width, fitter.trial.scale
    raw = shifted(fitter.spare, 2 * width)
    multiply(raw, shifted(fitter.xs, row * width), scale, width)
    to_standard(metric, fitter.spare, raw)
    divide(raw, shifted(fitter.gs, row * width), scale, width)
    to_force(metric, shifted(fitter.spare, width), raw)


@jit
def judge(fitter: Fitter, metric: Metric, first: int, count: int) -> float:
    """The loss of a metric on some of the rows. Also sets the misfits."""
    width = fitter.width
    z, force = fitter.spare, shifted(fitter.spare, width)
    errors, sizes = shifted(fitter.spare, 3 * width), shifted(fitter.spare, 4 * width)
    fill(fitter.spare, 0.0, 5 * width)
    for r in range(first, count):
        standardise(fitter, metric, r)
        for i in range(width // LANES):
            a, b = lanes(z)[i], lanes(force)[i]
            lanes(errors)[i] += (a + b) * (a + b)
            lanes(sizes)[i] += 0.5 * (a * a + b * b)
    loss = mean = worst = 0.0
    for i in range(fitter.size):
        misfit = errors[i] / sizes[i] if sizes[i] > 0.0 else 4.0
        loss, mean, worst = loss + errors[i], mean + misfit, max(worst, misfit)
    fitter.misfit, fitter.worst_misfit = mean / fitter.size, worst
    return loss / (count - first) if loss < math.inf else math.inf


@jit
def solve(fitter: Fitter, xs: Vector, gs: Vector, count: int, size: int, width: int) -> bool:
    """Solve `Σ G Σ = C`. The first of `factors` gets the columns of `A`, the last its inverse.

    With `C = R Rᵀ`, `G = L Lᵀ` and `Lᵀ R = U S Vᵀ`: `A = R V / √S`, and `A⁻¹ = Uᵀ Lᵀ / √S`.
    """
    area = size * width
    r, l = fitter.factors, shifted(fitter.factors, area)
    cross, inverse = shifted(fitter.factors, 2 * area), shifted(fitter.factors, 3 * area)
    if not (
        scatter_factor(r, xs, count, size, width) and scatter_factor(l, gs, count, size, width)
    ):
        return False
    fill(cross, 0.0, area)
    for j in range(size):
        for k in range(size):
            cross[j * width + k] = dot(shifted(r, j * width), shifted(l, k * width), width)
    orthogonalise(cross, r, fitter.weights, size, width, 1e-3)
    for j in range(size):
        row = shifted(cross, j * width)
        singular = math.sqrt(dot(row, row, width))
        if not 0.0 < singular < math.inf:
            return False
        rescale(shifted(r, j * width), 1.0 / math.sqrt(singular), width)
        rescale(row, 1.0 / (singular * math.sqrt(singular)), width)
        combine(shifted(inverse, j * width), row, 1, l, size, width)
    return True


@jit
def fit_dense(fitter: Fitter, count: int) -> bool:
    """Give the trial a dense bend, from the oldest `count` rows."""
    trial, size, width = fitter.trial, fitter.size, fitter.width
    if not solve(fitter, fitter.xs, fitter.gs, count, size, width):
        return False
    trial.form, trial.rank = DENSE, size
    copy(trial.columns, fitter.factors, size * width)
    copy(trial.inverse, shifted(fitter.factors, 3 * size * width), size * width)
    transpose(trial.rows, trial.columns, size, width)
    return True


@jit
def project(fitter: Fitter, directions: Vector, count: int) -> None:
    """Write the rows in terms of `MOST_RANK` directions."""
    width = fitter.width
    for r in range(count):
        x, g = shifted(fitter.xs, r * width), shifted(fitter.gs, r * width)
        for k in range(MOST_RANK):
            fitter.small_xs[r * MOST_RANK + k] = dot(x, shifted(directions, k * width), width)
            fitter.small_gs[r * MOST_RANK + k] = dot(g, shifted(directions, k * width), width)


@jit
def fit_low_rank(fitter: Fitter, stream: Stream, older: int, count: int) -> bool:
    """Give the trial the stretches that the `older` rows suggest and the others bear out.

    They are sought among the leading eigenvectors of `C − G`, by subspace iteration. Sampling
    noise cancels from that difference wherever the diagonal is right already.
    """
    trial, width, basis = fitter.trial, fitter.width, fitter.basis
    for k in range(MOST_RANK):
        normals(stream, shifted(basis, k * width), fitter.size)
    for _ in range(SUBSPACE_ITERATIONS):
        project(fitter, basis, older)
        for k in range(MOST_RANK):
            row = shifted(basis, k * width)
            combine(row, shifted(fitter.small_xs, k), MOST_RANK, fitter.xs, older, width)
            combine(fitter.spare, shifted(fitter.small_gs, k), MOST_RANK, fitter.gs, older, width)
            add_scaled(row, -1.0, fitter.spare, width)
        orthonormalise(basis, MOST_RANK, width)
    project(fitter, basis, older)
    if not solve(fitter, fitter.small_xs, fitter.small_gs, older, MOST_RANK, MOST_RANK):
        return False
    axes, unused = fitter.factors, shifted(fitter.factors, MOST_RANK * MOST_RANK)
    orthogonalise(axes, unused, fitter.weights, MOST_RANK, MOST_RANK, 1e-6)
    for k in range(MOST_RANK):
        direction = shifted(trial.columns, k * width)
        combine(direction, shifted(axes, k * MOST_RANK), 1, basis, MOST_RANK, width)
    orthonormalise(trial.columns, MOST_RANK, width)
    project(fitter, trial.columns, count)
    trial.form, trial.rank = LOW_RANK, 0
    for k in range(MOST_RANK):
        of_x = of_g = 0.0
        for r in range(older, count):
            of_x += fitter.small_xs[r * MOST_RANK + k] ** 2
            of_g += fitter.small_gs[r * MOST_RANK + k] ** 2
        suggested, seen = fitter.weights[k], math.sqrt(of_x / of_g)
        variance = math.sqrt(suggested * seen)
        agreed = min(suggested, seen) > 1.4 or max(suggested, seen) < 1.0 / 1.4
        if agreed and 0.0 < variance < math.inf:
            kept = shifted(trial.columns, trial.rank * width)
            copy(kept, shifted(trial.columns, k * width), width)
            trial.stretches[trial.rank] = math.sqrt(variance)
            trial.rank += 1
    return trial.rank > 0


@jit
def afford(fitter: Fitter, operations: float) -> bool:
    """Spend credit on a fit, if there is enough."""
    if operations > fitter.credit:
        return False
    fitter.credit -= operations
    return True


@jit
def dense_bar(fitter: Fitter, metric: Metric) -> float:
    """The share of a metric's loss that a dense bend must get under, to pay for its products."""
    if metric.form == DENSE:
        return 1.0 / WORTHWHILE
    return WORTHWHILE / (1.0 + max(fitter.size / 200.0, fitter.size**2 / fitter.cost))


@jit
def refit(
    fitter: Fitter, metric: Metric, warp: Warp, stream: Stream, count: int, travelling: bool
) -> None:
    """Make `metric` the best that the latest `count` rows support."""
    trial, size = fitter.trial, fitter.size
    fitter.count = 0
    if count < 4:
        return
    gather(fitter, warp, count)
    if travelling:
        count = as_moves(fitter, count)
    fitter.count, older = count, count - count // 3
    fit_scale(fitter, metric.scale, count, travelling or fitter.centred)
    fitter.former_loss = judge(fitter, metric, older, count)
    trial.form, trial.rank = DIAGONAL, 0
    best = judge(fitter, trial, older, count)
    # A bend that there may be no credit to fit again stays for as long as it does better.
    if metric.form == DIAGONAL or not fitter.former_loss < WORTHWHILE * best:
        assign(metric, trial)
    else:
        best = fitter.former_loss
    if size > SMALL and older > MOST_RANK and best > 0.5:
        operations = 8.0 * (SUBSPACE_ITERATIONS + 1) * MOST_RANK * count * size
        if afford(fitter, operations) and fit_low_rank(fitter, stream, older, count):
            loss = judge(fitter, trial, older, count)
            if loss < best - (0.5 if metric.form == DIAGONAL else 0.0):
                assign(metric, trial)
                best = loss
    if 1 < size <= min(LARGEST_DENSE, older - 2):
        operations = 0.0 if size <= SMALL else (80.0 * size + 8.0 * count) * size * size
        if afford(fitter, operations) and fit_dense(fitter, older):
            loss = judge(fitter, trial, older, count)
            if loss < dense_bar(fitter, metric) * best and fit_dense(fitter, count):
                assign(metric, trial)
                best = loss
    judge(fitter, metric, 0, count)
    fitter.loss = best
