"""A smooth, rising map of each coordinate, which takes out skew and heavy tails before the metric.

With `u = (y − centre) / reach` and `h = √(1 + u²) − 1`, it is `x = centre + reach (u + h w)`, where
`w = skew + tail u + lean h`. With the skew alone, that is the sinh-arcsinh map of Jones and Pewsey
(2009), whose slope goes from `1 − skew` to `1 + skew`. The other terms grow as `u²`, which turns an
exponential tail, as of a scale's logarithm near zero, into a normal one. `lean` is no larger
than `tail`, and shares that growth between the two sides.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mixwell.native.frame import LANES, Frame, Vector, lanes, padded, product, spread, vector
from mixwell.native.jit import inline, jit

#: Without a tail. No slope is then under `_LEAST_SLOPE`.
MOST_SKEW = 0.85
#: The reach, in standard deviations.
REACH = 1.75
#: The slopes of this many blocks are multiplied for each logarithm. That cannot underflow.
_BLOCKS_PER_LOG = 32
_LEAST_SLOPE = 0.1
_MOST_NEWTON_STEPS = 200


class Warp(Frame):
    """The map. While it is not `active`, `x` is `y`."""

    active: bool
    width: int
    centre: Vector
    reach: Vector
    skew: Vector
    tail: Vector
    lean: Vector


def straight(size: int) -> Warp:
    """A map that changes nothing."""
    parts = {name: vector(size) for name in ("centre", "reach", "skew", "tail", "lean")}
    warp = Warp(width=padded(size), **parts)
    warp.reach[:] = 1.0
    return warp


@inline
def bent(u: Any, skew: Any, tail: Any, lean: Any) -> tuple[Any, Any, Any]:
    """The map in units of its reach, its slope, and the derivative of the slope's logarithm."""
    root = np.sqrt(1.0 + u * u)
    h, per_root = root - 1.0, 1.0 / root
    rise, w = u * per_root, skew + tail * u + lean * h
    w_rise = tail + lean * rise
    slope = 1.0 + rise * w + h * w_rise
    curvature = (w + lean * h) * per_root * per_root * per_root + 2.0 * rise * w_rise
    return u + h * w, slope, curvature / slope


@inline
def unbent(v: Any, skew: Any) -> Any:
    """The inverse of `bent` without a tail."""
    lifted, rest = v + skew, 1.0 - skew * skew
    return (lifted - skew * np.sqrt(lifted * lifted + rest)) / rest


@jit
def to_x(warp: Warp, x: Vector, y: Vector, derivatives: Vector) -> float:
    """Fill `x`, and return the log Jacobian. `derivatives` takes `dx/dy` and then its gradient."""
    centre, reach, skew = lanes(warp.centre), lanes(warp.reach), lanes(warp.skew)
    jacobian, slopes, blocks = 0.0, spread(1.0), warp.width // LANES
    for i in range(blocks):
        per_reach = 1.0 / reach[i]
        u = (lanes(y)[i] - centre[i]) * per_reach
        v, rate, change = bent(u, skew[i], lanes(warp.tail)[i], lanes(warp.lean)[i])
        lanes(x)[i] = centre[i] + reach[i] * v
        lanes(derivatives)[i], lanes(derivatives)[blocks + i] = rate, change * per_reach
        slopes *= rate
        if i == blocks - 1 or (i + 1) % _BLOCKS_PER_LOG == 0:
            jacobian += math.log(product(slopes))
            slopes = spread(1.0)
    return jacobian


@inline
def unwarp_gradient(warp: Warp, out: Vector, gradient: Vector, derivatives: Vector) -> None:
    """The gradient of the log density of `y`, from that of `x`."""
    blocks = warp.width // LANES
    for i in range(blocks):
        lanes(out)[i] = lanes(gradient)[i] * lanes(derivatives)[i] + lanes(derivatives)[blocks + i]


@inline
def _solve(v: float, skew: float, tail: float, lean: float) -> float:
    """The inverse of `bent`, by Newton's method within a bracket."""
    u, low, high = v, min(v, 0.0) / _LEAST_SLOPE, max(v, 0.0) / _LEAST_SLOPE
    for _ in range(_MOST_NEWTON_STEPS):
        found, slope, _change = bent(u, skew, tail, lean)
        low, high = (low, u) if found > v else (u, high)
        step = (found - v) / slope
        if abs(step) < 1e-9 * (1.0 + abs(u)):
            return float(u - step)
        u = u - step if low < u - step < high else 0.5 * (low + high)
    return float(u)


@jit
def to_y(warp: Warp, y: Vector, x: Vector) -> None:
    """Fill `y`, which must not be `x`."""
    centre, reach, skew = lanes(warp.centre), lanes(warp.reach), lanes(warp.skew)
    for i in range(warp.width // LANES):
        lanes(y)[i] = centre[i] + reach[i] * unbent((lanes(x)[i] - centre[i]) / reach[i], skew[i])
    for i in range(warp.width):
        if warp.tail[i] > 0.0:
            v = (x[i] - warp.centre[i]) / warp.reach[i]
            u = _solve(v, warp.skew[i], warp.tail[i], warp.lean[i])
            y[i] = warp.centre[i] + warp.reach[i] * u
