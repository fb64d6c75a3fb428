"""Parabolas that stand for log densities, and the arithmetic of fitting them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixwell.ir import Buffer, Expr

Array = NDArray[np.float64]

_PROBE = 1e-4  # The size of a finite difference, as a share of the spread of what it is taken in.


class Curve(NamedTuple):
    """The parabola that stands for the rows' log densities, and where its ingredients are put."""

    weight: Buffer
    pull: Buffer
    shift: Buffer  # What to add to the predictor before taking derivatives there.
    point: Buffer
    slope: Buffer
    curvature: Buffer


class Probe(NamedTuple):
    """The same for the elements of an effect, from the gradient of a density that is opaque."""

    weight: Buffer
    pull: Buffer
    point: Buffer
    argument: Buffer
    density: Expr
    axes: Buffer | None  # The directions, in columns, to which the weights belong if not to those.


class Pair(NamedTuple):
    """Two curves of the same rows. The first is in its predictor plus `lean` times the second's."""

    first: Curve
    second: Curve
    cross: Buffer  # Where the mixed curvature is put.
    lean: Buffer

    def untangle(self, found: Mapping[Buffer, Array]) -> Array:
        """The lean that leaves no mixed curvature. The measurements are changed to go with it."""
        first, second = self.first, self.second
        own, other = (np.maximum(found[curve.curvature], 0.0) for curve in (first, second))
        most = np.sqrt(own * other)
        lean = np.divide(
            np.clip(found[self.cross], -most, most), own, np.zeros(own.shape), where=own > 0
        )
        found[first.point][...] += lean * found[second.point]
        found[second.slope][...] -= lean * found[first.slope]
        found[second.curvature][...] -= lean * lean * own
        return np.asarray(lean)


def parabola(
    curve: Curve | Probe, point: Array, slope: Array, curvature: Array
) -> dict[Buffer, Array]:
    weight = np.maximum(curvature, 0.0)
    return {curve.weight: weight, curve.pull: slope + weight * point}


def differences(
    gradient: Callable[[Array, Array], float], point: Array, directions: Array
) -> tuple[Array, Array]:
    """The gradient, and minus the Hessian times each direction."""
    size = _PROBE * (point.std() + _PROBE * (1.0 + np.abs(point).max()))
    slopes = np.zeros((1 + len(directions), point.size))
    for place, slope in zip([point, *(point + size * directions)], slopes):
        gradient(place, slope)
    return slopes[0], (slopes[0] - slopes[1:]) / size


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(np.where(np.isfinite(matrix), matrix, 0.0))
    return np.maximum(values, 0.0), vectors
