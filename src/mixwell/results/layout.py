"""Where each quantity sits in a row of draws, and what its elements are called."""

from __future__ import annotations

import difflib
import itertools
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mixwell.errors import SettingError
from mixwell.quantity import Quantity, subscripted


class UnknownNameError(SettingError, KeyError):
    """A name that the draws do not have."""


class Layout:
    """The columns of a row of draws."""

    def __init__(self, quantities: Sequence[Quantity]) -> None:
        self.quantities = tuple(quantities)
        self._starts = [0, *itertools.accumulate(quantity.size for quantity in quantities)]
        self._index = {quantity.name: index for index, quantity in enumerate(quantities)}

    def __contains__(self, name: object) -> bool:
        return name in self._index

    def __getitem__(self, name: str) -> Quantity:
        return self.quantities[self._index[name]]

    @property
    def kept(self) -> list[Quantity]:
        return [quantity for quantity in self.quantities if quantity.kept]

    def span(self, name: str) -> slice:
        """Return the columns of one quantity."""
        return slice(*self._starts[self._index[name] : self._index[name] + 2])

    def per_column(self, values: Iterable[bool]) -> np.ndarray:
        """Spread a flag of each quantity over its columns."""
        return np.repeat(np.fromiter(values, bool), np.diff(self._starts))

    def column_name(self, column: int) -> str:
        index = bisect_right(self._starts, column) - 1
        quantity, position = self.quantities[index], column - self._starts[index]
        if quantity.elements is not None:
            position = quantity.elements[position]
        subscripts = np.unravel_index(position, quantity.shape)
        return subscripted(
            quantity.name, [axis[int(i)] for axis, i in zip(axes(quantity), subscripts)]
        )

    @cached_property
    def column_names(self) -> list[str]:
        return [name for quantity in self.quantities for name in element_names(quantity)]

    def columns(self, names: str | Iterable[str] | None = None) -> np.ndarray:
        """Return the columns of the named quantities or elements, by default of all those kept."""
        kept = self.per_column(quantity.kept for quantity in self.quantities)
        if names is None:
            return np.flatnonzero(kept)
        found: list[int] = []
        for name in [names] if isinstance(names, str) else names:
            if name in self and self[name].kept:
                found.extend(range(self.span(name).start, self.span(name).stop))
            elif name in self._column_of and kept[self._column_of[name]]:
                found.append(self._column_of[name])
            else:
                raise self._unknown(name)
        return np.array(found, int)

    def unpack(self, rows: Any, name: str) -> np.ndarray:
        """Return one quantity of `(..., column)` rows in its own shape."""
        quantity = self[name]
        values = np.asarray(rows[..., self.span(name)])
        leading = values.shape[:-1]
        if quantity.elements is not None:
            whole = np.full((*leading, math.prod(quantity.shape)), np.nan)
            whole[..., list(quantity.elements)] = values
            values = whole
        if quantity.discrete and np.all((np.abs(values) < 2.0**63) & (values == np.rint(values))):
            values = values.astype(np.int64)
        return values.reshape(*leading, *quantity.shape)

    def pack(self, arrays: Mapping[str, np.ndarray], leading: tuple[int, ...]) -> np.ndarray:
        """Return the `(*leading, column)` rows that `unpack` would turn into these arrays."""
        rows = np.empty((*leading, self._starts[-1]))
        for quantity in self.quantities:
            flat = np.reshape(arrays[quantity.name], (*leading, math.prod(quantity.shape)))
            held = flat if quantity.elements is None else flat[..., list(quantity.elements)]
            rows[..., self.span(quantity.name)] = held
        return rows

    @cached_property
    def _column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.column_names)}

    def _unknown(self, name: str) -> UnknownNameError:
        if name in self:
            return UnknownNameError(f"{name!r} was not kept. Name it in keep= and sample again.")
        names = [quantity.name for quantity in self.kept]
        close = difflib.get_close_matches(str(name), names, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"There are {listing(names, 10)}."
        return UnknownNameError(f"There are no draws of {name!r}. {hint}")


def axes(quantity: Quantity) -> list[Sequence[Any]]:
    """Return what the positions along each axis are called: their labels, or else numbers."""
    found: list[Sequence[Any]] = []
    for length, dim in itertools.zip_longest(quantity.shape, quantity.dims):
        labels = () if dim is None else quantity.labels.get(dim, ())
        numbers = range(quantity.origin, quantity.origin + length)
        found.append(labels if len(labels) == length else numbers)
    return found


def element_names(quantity: Quantity) -> Iterator[str]:
    """Name each column of a quantity, as in `theta[1,2]`."""
    along = axes(quantity)
    subscripts: Iterable[Sequence[Any]] = itertools.product(*along)
    if quantity.elements is not None and quantity.shape:
        positions = np.unravel_index(np.array(quantity.elements, int), quantity.shape)
        subscripts = ([axis[i] for axis, i in zip(along, index)] for index in zip(*positions))
    return (
        subscripted(quantity.name, index) for index in itertools.islice(subscripts, quantity.size)
    )


def listing(names: Sequence[Any], most: int = 3, total: int | None = None) -> str:
    """Join the first few names, as in `a, b, c and 7 more`."""
    words = [str(name) for name in names[:most]]
    left = (len(names) if total is None else total) - len(words)
    if left:
        words.append(f"{left:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"
