"""What the user says about a plain log density, checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixwell.errors import ModelError, SettingError
from mixwell.quantity import Quantity, element_name

#: Bounds this many times the size of the start would leave its transform too few digits.
_FAR = 1e9


class Density:
    """Any Python function of a vector, as a target for `mw.sample`.

    Args:
        log_density: `log_density(x, *args, **kwargs)` returns the log density up to a constant, or
            minus infinity where `x` is impossible. As in emcee, it may return further numbers after
            that, which are kept as `fit["blobs"]`. If it has a parameter `rng`, that receives the
            chain's own generator. A function compiled by Numba is called without Python.
        init: Where every chain starts. Rows of a matrix, such as emcee's walkers, go to one chain
            each, and the search for other modes sets out from them too.
        args: Further arguments of `log_density` and `gradient`.
        kwargs: Their keyword arguments.
        names: A name for each coordinate. Without names, the draws are `fit["x"]`.
        gradient: A function like `log_density` that returns its gradient, or True if `log_density`
            returns the pair of value and gradient.
        bounds: One `(low, high)` per coordinate, with None for no bound. The function is only ever
            called strictly inside them.
        noisy: Whether the function returns the log of a random, unbiased estimate of the density.
            By default that is found out by calling it repeatedly at the start.
    """

    def __init__(
        self,
        log_density: Callable[..., Any],
        init: ArrayLike,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        names: Sequence[str] | None = None,
        gradient: Callable[..., Any] | bool | None = None,
        bounds: Sequence[Sequence[float | None] | None] | None = None,
        noisy: bool | None = None,
    ) -> None:
        if not callable(log_density):
            raise ModelError(f"log_density must be a function, not {type(log_density).__name__}")
        if not (gradient is None or isinstance(gradient, bool) or callable(gradient)):
            raise ModelError(f"gradient must be a function or True, not {type(gradient).__name__}")
        if not isinstance(args, tuple | list):
            raise ModelError("args must be a tuple: write args=(value,) for a single argument")
        self.log_density = log_density
        self.gradient = gradient or None
        self.args = tuple(args)
        self.kwargs = dict(kwargs or {})
        self.noisy = noisy
        self.init = _points(init)
        self.size: int = self.init.shape[1]
        self.names = _names(names, self.size)
        self.low, self.high = _bounds(bounds, self.size)
        for point in self.init:
            self.check_inside(point)

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """The unknowns, as a fit names them."""
        if self.names is None:
            return (Quantity("x", (self.size,), dims=(None,)),)
        return tuple(Quantity(name) for name in self.names)

    @property
    def transform_bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The bounds that are transformed away. Others, such as ±1e30, only refuse a point."""
        size = abs(self.init).max(axis=0)
        far = np.minimum(abs(self.low), abs(self.high)) / _FAR > np.where(size > 0, size, 1)
        return np.where(far, -math.inf, self.low), np.where(far, math.inf, self.high)

    def contains(self, point: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each coordinate, whether it is strictly inside its bounds."""
        return (self.low < point) & (point < self.high)

    def label(self, index: int) -> str:
        """What to call one coordinate."""
        return element_name("x", [index], 0) if self.names is None else self.names[index]

    def describe(self, point: NDArray[np.float64]) -> str:
        """A point in full precision, so that the user can call the function there again."""
        if self.names is None:
            return f"x = {point.tolist()}"
        return ", ".join(f"{name} = {value!r}" for name, value in zip(self.names, point.tolist()))

    def starts(self, points: Any = None) -> tuple[dict[str, Any], ...]:
        """The rows of `points`, or of `init`, as starting values by name."""
        rows = self.init if points is None else _points(points)
        if rows.shape[1] != self.size:
            raise SettingError(f"init has {rows.shape[1]} coordinates, and the density {self.size}")
        if self.names is None:
            return tuple({"x": row} for row in rows)
        return tuple(dict(zip(self.names, row)) for row in rows)

    def point(self, values: Mapping[str, Any]) -> NDArray[np.float64]:
        """The vector that holds these values of all the unknowns."""
        parts = []
        for quantity in self.quantities:
            part = _points(values[quantity.name]).ravel()
            if part.size != quantity.size:
                raise SettingError(
                    f"init gives {part.size} values for '{quantity.name}', not {quantity.size}"
                )
            parts.append(part)
        point = np.concatenate(parts)
        self.check_inside(point)
        return point

    def check_inside(self, point: NDArray[np.float64]) -> None:
        """Refuse a start that is not strictly inside the bounds."""
        for index in np.flatnonzero(~self.contains(point)).tolist():
            value, low, high = point[index], self.low[index], self.high[index]
            need = f"above its lower bound {low:g}" if value <= low else "finite"
            if math.isfinite(value) and value >= high:
                need = f"below its upper bound {high:g}"
            raise SettingError(f"{self.label(index)} starts at {value:g}, but must be {need}")


def _points(init: Any) -> NDArray[np.float64]:
    try:
        points = np.array(init, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        raise SettingError(f"init must be numbers, one per coordinate, not {init!r:.80}") from None
    if points.ndim > 2 or points.size == 0:
        raise SettingError(
            f"init must be a vector, or a row for each chain; its shape is {np.shape(init)}"
        )
    return points


def _names(names: Sequence[str] | None, size: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) and name for name in listed):
        raise ModelError(f"names must be strings, not {listed!r:.80}")
    if len(listed) != size:
        raise ModelError(f"there are {len(listed)} names for the {size} coordinates of init")
    if len(set(listed)) < size:
        raise ModelError(f"the name '{max(listed, key=listed.count)}' is given twice")
    return tuple(map(str, listed))


def _bounds(bounds: Any, size: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    low, high = np.full(size, -math.inf), np.full(size, math.inf)
    if bounds is None:
        return low, high
    try:
        pairs = [(None, None) if pair is None else pair for pair in bounds]
        if len(pairs) != size:
            raise ValueError
        for index, (lower, upper) in enumerate(pairs):
            low[index] = -math.inf if lower is None else lower
            high[index] = math.inf if upper is None else upper
    except (TypeError, ValueError):
        raise ModelError(
            f"bounds must be one (low, high) for each of the {size} coordinates, not {bounds!r:.80}"
        ) from None
    for index in np.flatnonzero(~(low < high)).tolist():
        raise ModelError(f"bounds[{index}] is ({low[index]:g}, {high[index]:g}), which is empty")
    return low, high
