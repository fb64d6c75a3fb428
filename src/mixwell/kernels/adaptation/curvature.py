"""Fits a dense bend to the Hessian, which takes one gradient for each coordinate.

A fit to draws needs more draws than coordinates, and under a poor metric each costs dozens of
gradients. The Hessian is local, though, so it is kept only if it does better on the draws.
"""

from __future__ import annotations

import math

from mixwell.kernels.adaptation.fisher import afford, dense_bar, judge
from mixwell.kernels.adaptation.matrices import factorise, invert_upper, transpose
from mixwell.kernels.adaptation.window import Fitter, latest
from mixwell.kernels.contract import BoundTarget, call, stopped
from mixwell.kernels.metric import DENSE, LARGEST_DENSE, Metric, assign
from mixwell.kernels.vectors import add_scaled, copy, fill, multiply
from mixwell.native.frame import Vector, shifted
from mixwell.native.jit import inline, jit

#: The size of a finite difference, in units of a coordinate's scale.
DIFFERENCE = 0.01
#: At how many draws the Hessian is taken, once the chain has arrived.
PLACES = 3
#: Below this misfit, the metric is good enough to learn from draws alone.
LEAST_MISFIT = 0.3


@inline
def add_hessian(
    fitter: Fitter, target: BoundTarget, out: Vector, x: Vector, gradient: Vector, weight: float
) -> None:
    """Add a multiple of minus the Hessian at `x`, under the diagonal scale."""
    width, scale = fitter.width, fitter.trial.scale
    moved, change = fitter.spare, shifted(fitter.spare, width)
    copy(moved, x, width)
    for i in range(fitter.size):
        if stopped(target.context):
            return
        moved[i] += DIFFERENCE * scale[i]
        is_possible = abs(call(target.density, moved, change)) < math.inf
        moved[i] = x[i]
        add_scaled(change, -1.0, gradient, width)
        multiply(change, change, scale, width)
        if is_possible:
            add_scaled(shifted(out, i * width), -weight / DIFFERENCE, change, width)


@inline
def bend_by(trial: Metric, hessian: Vector, ridge: float) -> bool:
    """Make `A Aᵀ` the inverse of a Hessian with a ridge, if that is positive definite."""
    size, width = trial.size, trial.width
    transpose(trial.inverse, hessian, size, width)
    add_scaled(trial.inverse, 1.0, hessian, size * width)
    if not factorise(trial.inverse, ridge, size, width):
        return False
    invert_upper(trial.rows, trial.inverse, size, width)
    transpose(trial.columns, trial.rows, size, width)
    trial.form, trial.rank = DENSE, size
    return True


@jit
def refit_curvature(fitter: Fitter, metric: Metric, target: BoundTarget, travelling: bool) -> None:
    """Just after `refit`, try the Hessian at the latest draws if they are too few to fit to."""
    size, count, trial = fitter.size, fitter.count, fitter.trial
    places = 1 if travelling else PLACES
    if not (1 < size <= LARGEST_DENSE and 4 <= count < 3 * size and fitter.misfit > LEAST_MISFIT):
        return
    if not afford(fitter, size * (places * fitter.cost + size * size)):
        return
    hessian = fitter.factors
    fill(hessian, 0.0, size * fitter.width)
    for k in range(places):
        row = count - 1 - k * count // places
        x = latest(fitter, fitter.draws, row, count)
        gradient = latest(fitter, fitter.gradients, row, count)
        add_hessian(fitter, target, hessian, x, gradient, 0.5 / places)
    if bend_by(trial, hessian, 0.0) or bend_by(trial, hessian, 0.3):
        loss = judge(fitter, trial, count - count // 3, count)
        if loss < min(dense_bar(fitter, metric), 1.0) * fitter.loss:
            assign(metric, trial)
            fitter.loss = loss
        judge(fitter, metric, 0, count)
