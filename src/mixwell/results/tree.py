"""Draws as the xarray objects that ArviZ reads."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

import mixwell
from mixwell.quantity import Quantity
from mixwell.results.layout import Layout, axes

if TYPE_CHECKING:
    import xarray as xr

    from mixwell.results.draws import Draws
    from mixwell.results.fit import Fit

_SAMPLE_DIMS = ("chain", "draw")
_NOT_IN_A_TREE = re.compile(r"[/\x00-\x1f]|^\.*$")
_NOT_IN_A_FILE_NAME = re.compile(
    r'(?i)[<>:"/\\|?*\x00-\x1f]|^\.|^__|[. ]$|^$|^zarr\.json$|^(?=(con|prn|aux|nul|com\d|lpt\d)\b)'
)


@dataclass
class Group:
    """What an xarray dataset holds, without the time that it takes to import xarray.

    Attributes:
        variables: Each one's dimensions and values.
        coordinates: The labels along each dimension that has them.
    """

    variables: dict[str, tuple[list[str], np.ndarray]]
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)

    def to_dataset(self) -> xr.Dataset:
        import xarray as xr

        return xr.Dataset(self.variables, self.coordinates, self.attributes)


def as_tree(groups: Mapping[str, Group]) -> xr.DataTree:
    import xarray as xr

    return xr.DataTree.from_dict({name: group.to_dataset() for name, group in groups.items()})


class Names:
    """Gives out the names of a tree's variables and dimensions, which share one namespace.

    A name is kept if it can be. Otherwise it gets underscores.

    Args:
        as_files: Whether each name must also serve as a file's name, on any system.
    """

    def __init__(self, as_files: bool = False) -> None:
        self._as_files = as_files
        self._given: dict[Any, str] = {}
        self._taken: set[str] = set(_SAMPLE_DIMS)

    def variable(self, name: str) -> str:
        return self._give(name, name)

    def dimension(self, name: str, labels: Sequence[Any]) -> str:
        """Name a dimension. Two of one name are the same only if their labels are."""
        return self._give((name, len(labels), *map(str, labels)), name)

    @property
    def changed(self) -> dict[str, str]:
        """The variables that could not keep their names."""
        return {old: new for old, new in self._given.items() if isinstance(old, str) and old != new}

    def _give(self, key: Any, name: str) -> str:
        if key not in self._given:
            if self._as_files:
                name = _NOT_IN_A_FILE_NAME.sub("_", name.encode()[:100].decode(errors="ignore"))
            name = _NOT_IN_A_TREE.sub("_", name)
            fold = str.casefold if self._as_files else str
            options = itertools.chain(
                [name, f"{name}_"], (f"{name}_{n}" for n in itertools.count(2))
            )
            self._given[key] = next(option for option in options if fold(option) not in self._taken)
            self._taken.add(fold(self._given[key]))
        return self._given[key]


def fit_groups(fit: Fit, names: Names) -> dict[str, Group]:
    """Return the groups that every tree of a fit has."""
    groups = {"posterior": draws_group(fit, names)}
    if fit.stats:
        stats = [Quantity(name, np.shape(values)[2:]) for name, values in fit.stats.items()]
        groups["sample_stats"] = labelled(fit.stats, stats, names)
    if fit.warmup is not None:
        groups["warmup_posterior"] = draws_group(fit.warmup, names)
    return groups


def fit_tree(fit: Fit, log_likelihood: bool, predictive: Draws | None) -> xr.DataTree:
    names = Names()
    groups = fit_groups(fit, names)
    layouts = [fit.layout]
    if log_likelihood:
        pointwise = fit.log_likelihood()
        groups["log_likelihood"] = draws_group(pointwise, names)
        layouts.append(pointwise.layout)
    if predictive is not None:
        groups["posterior_predictive"] = draws_group(predictive, names)
        layouts.append(predictive.layout)
    if observed := fit.observed:
        described = [_describe(name, np.shape(value), layouts) for name, value in observed.items()]
        groups["observed_data"] = labelled(observed, described, names, leading=())
    # A copy, so that changing it in place cannot change the run.
    return as_tree(groups).copy(deep=True)


def draws_group(draws: Draws, names: Names) -> Group:
    kept = draws.layout.kept
    rows = np.asarray(draws.rows[:])
    arrays = {quantity.name: draws.layout.unpack(rows, quantity.name) for quantity in kept}
    found = labelled(arrays, kept, names)
    found.coordinates.update(chain=np.arange(draws.chains), draw=np.arange(draws.draws))
    return found


def labelled(
    arrays: Mapping[str, Any],
    quantities: Sequence[Quantity],
    names: Names,
    leading: tuple[str, ...] = _SAMPLE_DIMS,
) -> Group:
    """Label arrays that begin with the `leading` dimensions."""
    stored = [names.variable(quantity.name) for quantity in quantities]
    variables, coords = {}, {}
    for quantity, name in zip(quantities, stored):
        dims = list(leading)
        for axis, (labels, dim) in enumerate(itertools.zip_longest(axes(quantity), quantity.dims)):
            wanted = dim or f"{name}_dim_{axis}"
            # xarray cannot use one dimension twice, as a covariance matrix would.
            while names.dimension(wanted, labels) in dims:
                wanted += "_bis"
            dims.append(names.dimension(wanted, labels))
            coords[dims[-1]] = _coordinate(labels)
        variables[name] = (dims, np.asarray(arrays[quantity.name]))
        coords |= {dim: np.arange(n) for dim, n in zip(leading, variables[name][1].shape)}
    attrs = {"inference_library": "mixwell", "inference_library_version": mixwell.__version__}
    return Group(variables, coords, attrs)


def _coordinate(labels: Sequence[Any]) -> np.ndarray:
    if isinstance(labels, range):
        return np.arange(labels.start, labels.stop)
    if all(isinstance(label, numbers.Real) for label in labels):
        values = np.array(labels)
        if values.dtype.kind in "biuf":
            return values
    return np.array([str(label).replace("\0", "") for label in labels], object)


def _describe(name: str, shape: tuple[int, ...], layouts: Sequence[Layout]) -> Quantity:
    """Give observed data the dimensions of the draws of the same name."""
    matches = (layout[name] for layout in layouts if name in layout and layout[name].shape == shape)
    return next(matches, Quantity(name, shape))
