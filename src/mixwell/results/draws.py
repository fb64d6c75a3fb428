"""Named arrays of draws: what a fit and a prediction have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixwell.diagnostics.block import measure
from mixwell.errors import SettingError
from mixwell.quantity import Quantity
from mixwell.results.layout import Layout
from mixwell.results.summary import DEFAULT_QUANTILES, Summary, summarise

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True)
class Estimate:
    """A posterior mean, with its Monte Carlo standard error and effective sample size."""

    value: Any
    mcse: Any
    ess: Any

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        with np.printoptions(precision=4):
            if np.ndim(self.value):
                return f"{self.value} ± {self.mcse}"
        return f"{self.value:.6g} ± {self.mcse:.2g}"


class Draws(Mapping[str, np.ndarray]):
    """A mapping from each name to its draws, `(chain, draw, *shape)`.

    A single element can be asked for by its name in the summary, as in `draws["theta[2]"]`.

    Args:
        rows: `(chain, draw, column)` floats that hold the quantities end to end.
    """

    # Comparing two mappings of arrays has no single answer.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, rows: Any, quantities: Sequence[Quantity]) -> None:
        self.rows = rows
        self.layout = Layout(quantities)

    @staticmethod
    def from_arrays(
        arrays: Mapping[str, ArrayLike], quantities: Sequence[Quantity] | None = None
    ) -> Draws:
        """Gather `(chain, draw, *shape)` arrays, which `quantities` may describe further."""
        values = {name: np.asarray(array) for name, array in arrays.items()}
        leading = {array.shape[:2] for array in values.values()}
        if len(leading) != 1 or len(min(leading)) < 2:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in values.items())
            raise SettingError(
                f"Draws must all begin with the same (chain, draw) axes; these are: {shapes}."
            )
        if quantities is None:
            quantities = [
                Quantity(name, array.shape[2:], discrete=array.dtype.kind in "biu")
                for name, array in values.items()
            ]
        return Draws(Layout(quantities).pack(values, leading.pop()), quantities)

    @property
    def chains(self) -> int:
        return self.rows.shape[0]

    @property
    def draws(self) -> int:
        """How many draws each chain has."""
        return self.rows.shape[1]

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self:
            values = self.layout.unpack(self.rows, name)
        else:
            values = np.asarray(self.rows[:, :, int(self.layout.columns([name])[0])])
        # A copy, so that changing it in place cannot change the run.
        return values.copy()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.layout and self.layout[name].kept

    def __iter__(self) -> Iterator[str]:
        return (quantity.name for quantity in self.layout.kept)

    def __len__(self) -> int:
        return len(self.layout.kept)

    def summary(
        self,
        names: str | Iterable[str] | None = None,
        *,
        quantiles: float | Sequence[float] = DEFAULT_QUANTILES,
    ) -> pd.DataFrame:
        """Return a data frame with a row for each element of the named quantities, or of all.

        The columns are `mean`, `sd`, the quantiles (`q5`, `q50`, `q95`), `mcse_mean`, `mcse_sd`,
        `ess_bulk`, `ess_tail` and `r_hat`. What is undefined is NaN.
        """
        quantiles = tuple(np.ravel(quantiles).tolist())
        if names is None and quantiles == DEFAULT_QUANTILES:
            return self.table.to_frame()
        return summarise(self.rows, self.layout, names, quantiles).to_frame()

    @cached_property
    def table(self) -> Summary:
        """The summary as plain arrays, which need no pandas."""
        return summarise(self.rows, self.layout)

    def expectation(self, function: str | Callable[[Any], ArrayLike]) -> Estimate:
        """Estimate the mean of a quantity, or of any function of one draw.

        Args:
            function: A name, or a function such as `lambda s: s.mu / s["tau"]`. It is called once
                for each draw, and returns a number or an array.
        """
        return _estimate(self[function] if isinstance(function, str) else self.apply(function))

    def probability(
        self,
        event: str | Callable[[Any], ArrayLike],
        *,
        above: float | None = None,
        below: float | None = None,
    ) -> Estimate:
        """Estimate the probability of a condition, or that a value is `above` or `below` a limit.

        If no draw, or every draw, is in the event, its Monte Carlo error is undefined (NaN).

        Args:
            event: A name, or a function of one draw as for `expectation`.
        """
        values = self[event] if isinstance(event, str) else self.apply(event)
        missing = np.isnan(values)
        if above is None and below is None:
            if not np.isin(values[~missing], (0, 1)).all():
                raise SettingError(
                    "probability() needs a condition, such as lambda s: s.mu > 0, or a limit, "
                    'such as probability("mu", above=0).'
                )
            return _estimate(values)
        inside = (above is None or values > above) & (below is None or values < below)
        return _estimate(np.where(missing, np.nan, inside))

    def apply(self, function: Callable[[Any], ArrayLike]) -> np.ndarray:
        """Return a function of each draw, `(chain, draw, *shape)`."""
        arrays: dict[str, np.ndarray] = {}
        indices = np.ndindex(self.chains, self.draws)
        values = np.array([function(_OneDraw(self, arrays, index)) for index in indices], float)
        return values.reshape(self.chains, self.draws, *values.shape[1:])

    def to_dataset(self) -> xr.Dataset:
        """Return the draws with the model's dimensions and labels."""
        from mixwell.results.tree import Names, draws_group

        return draws_group(self, Names()).to_dataset().copy(deep=True)

    def __repr__(self) -> str:
        return self.table.to_text()


class _OneDraw:
    """The values of one draw, as `s.mu` or `s["mu"]`."""

    __slots__ = ("__arrays", "__draws", "__index")

    def __init__(self, draws: Draws, arrays: dict[str, np.ndarray], index: tuple[int, ...]) -> None:
        self.__draws, self.__arrays, self.__index = draws, arrays, index

    def __getitem__(self, name: str) -> Any:
        if name not in self.__arrays:
            self.__arrays[name] = self.__draws[name]
        return self.__arrays[name][self.__index]

    __getattr__ = __getitem__


def _estimate(values: np.ndarray) -> Estimate:
    shape = values.shape[2:]
    columns = values.reshape(*values.shape[:2], int(np.prod(shape)))
    found = measure(columns, lambda block: (block.mean, block.mcse_mean, block.ess_mean))
    return Estimate(*(part.reshape(shape)[()] for part in found))
