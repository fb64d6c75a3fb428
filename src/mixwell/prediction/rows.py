"""New data laid over the training data, row by row.

A *row field* is one with an axis as long as a response's: its first, or a later one along which the
new data differ.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mixwell.errors import DataError, SettingError
from mixwell.io import find_field

#: A field's name, and the column's too if the field is a data frame.
Key = tuple[str, Any]

_INDEX = ...  # Stands for a data frame's index among its columns.


def _columns(data: Mapping[str, Any]) -> dict[Key, Any]:
    columns: dict[Key, Any] = {}
    for name, value in data.items():
        if hasattr(value, "columns"):
            columns.update({(name, column): value[column] for column in value.columns})
            columns[name, _INDEX] = getattr(value, "index", range(len(value)))
        else:
            columns[name, None] = value
    return columns


def _fields(columns: Mapping[Key, Any]) -> dict[str, Any]:
    fields = {name: value for (name, column), value in columns.items() if column is None}
    for frame in dict.fromkeys(name for name, column in columns if column is not None):
        import pandas as pd

        own = {key[1]: getattr(v, "array", v) for key, v in columns.items() if key[0] == frame}
        index = own.pop(_INDEX)
        fields[frame] = pd.DataFrame(own, index=index)
    return fields


def _addressed(given: Mapping[str, Any], training: Mapping[str, Any]) -> dict[Key, Any]:
    """New fields under the keys of the training data, whether or not they come in a frame."""
    spelled = {find_field(given, name, others=training): name for name in training}
    frames = {name: list(v.columns) for name, v in training.items() if hasattr(v, "columns")}
    columns: dict[Key, Any] = {}
    for key, value in given.items():
        name = spelled.get(key)
        if name is None:
            columns.update({(frame, key): value for frame in frames if key in frames[frame]})
        elif name not in frames:
            columns[name, None] = np.asarray(value) if hasattr(value, "columns") else value
        elif hasattr(value, "columns"):
            columns.update(_columns({name: value}))
        elif np.shape(value)[1:] == (len(frames[name]),):
            columns.update(zip(((name, column) for column in frames[name]), np.transpose(value)))
        else:
            raise DataError(f"{name} needs the columns that it had in training: {frames[name]}")
    return columns


def _like(training: Any, values: Any) -> Any:
    """The values as a pandas column if the training ones were, with their categories first."""
    if not hasattr(training, "iloc") or not _length(values):
        return values
    import pandas as pd

    column = pd.Series(getattr(values, "array", values), name=training.name)
    if not isinstance(training.dtype, pd.CategoricalDtype):
        return column
    categories = list(dict.fromkeys([*training.cat.categories, *column.dropna().unique()]))
    return column.astype(object).astype(pd.CategoricalDtype(categories, training.cat.ordered))


def _length(value: Any) -> int | None:
    return len(value) if getattr(value, "ndim", 0) or isinstance(value, (list, tuple)) else None


def _plain(value: Any) -> Any:
    return (
        np.ma.filled(value.astype(float), np.nan)
        if np.ma.isMaskedArray(value)
        else np.asarray(value)
    )


def _equal(a: Any, b: Any) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f" == b.dtype.kind)


def label(key: Key) -> str:
    name, column = key
    return (
        name if column is None else f"{name}.index" if column is _INDEX else f"{name}[{column!r}]"
    )


class Rows:
    """What is given anew, with all that is not taken from the training data.

    Args:
        responses: The shape of each observed variable.

    Attributes:
        lengths: The new number of rows for each number of rows in training.
        absent: The row fields that were not given, and whose training values no longer fit.
        counters: The whole numbers that count rows, and so follow their number.
    """

    def __init__(
        self,
        training: Mapping[str, Any],
        given: Mapping[str, Any],
        responses: Mapping[str, tuple[int, ...]],
        size: int | None,
    ) -> None:
        self._training, self._given = _columns(training), _addressed(given, training)
        if given and self._training.keys().isdisjoint(self._given):
            raise DataError(f"the new data have none of the model's fields: {', '.join(training)}")
        self._responses = responses
        later = self._later_extents()
        self._axes = {
            key: next(axis for axis, n in enumerate(value.shape) if n in later)
            for key, value in self._training.items()
            if isinstance(value, np.ndarray) and later.intersection(value.shape[1:])
        }
        self._training, self._given = (self._turned(each) for each in (self._training, self._given))
        found = {
            key: n for key, value in self._training.items() if (n := _length(value)) is not None
        }
        # A model may observe only some of the rows, as one with lags does.
        counts = {shape[0] for shape in responses.values() if shape} | later
        counts |= {n for key, n in found.items() if self.is_response(key)}
        if found and counts.isdisjoint(found.values()):
            counts.add(max(found.values()))
        if size is None:  # Rows of which nothing is new, such as the groups', stay as fitted.
            counts &= {n for key, n in found.items() if key in self._given and self._is_new(key)}
        self._rows = {key: n for key, n in found.items() if n in counts}
        self.lengths = {count: self._new_length(count, size) for count in counts}
        self.absent = [
            key for key, n in self._rows.items() if key not in self._given and self.lengths[n] != n
        ]
        self.counters = [
            key
            for key, value in self._training.items()
            if isinstance(value, (int, np.integer)) and value in counts
        ]

    def _later_extents(self) -> set[int]:
        """The extents of responses' later axes along which some field is new."""
        shapes = self._responses.values()
        later = {n for shape in shapes for n in shape[1:]} - {n for s in shapes for n in s[:1]}
        changed = set()
        for key in self._given.keys() & self._training.keys():
            old, new = (_plain(each[key]).shape for each in (self._training, self._given))
            changed |= {
                m for m, n in zip(old, new) if m != n or (len(old) == 1 and self._is_new(key))
            }
        return later & changed

    def _turned(self, columns: Mapping[Key, Any]) -> dict[Key, Any]:
        """With each field's rows along its first axis; or, done again, as they were."""
        return {
            key: np.swapaxes(value, 0, axis)
            if 0 < (axis := self._axes.get(key, 0)) < np.ndim(value)
            else value
            for key, value in columns.items()
        }

    def is_response(self, key: Key) -> bool:
        return (key[1] or key[0]) in self._responses

    @property
    def responses(self) -> dict[str, Key]:
        """The field of each observed variable that has one of its own name."""
        return {key[1] or key[0]: key for key in self._training if self.is_response(key)}

    def has_new_values(self, key: Key) -> bool:
        """Whether a field was given, and is not missing throughout."""
        values = _plain(self._given.get(key, np.nan))
        return bool((values == values).any())

    def shuffled(self, key: Key) -> dict[str, Any]:
        """The training data, with each value of one field moved on to the next that is there."""
        values = np.array(_plain(self._training[key]))
        values[values == values] = np.roll(values[values == values], 1)
        columns = self._turned({**self._training, key: values})
        return _fields({each: _like(self._training[each], v) for each, v in columns.items()})

    def _is_new(self, key: Key) -> bool:
        return not _equal(_plain(self._training[key]), _plain(self._given[key]))

    def _new_length(self, count: int, size: int | None) -> int:
        found = {
            label(key): _length(self._given[key])
            for key, n in self._rows.items()
            if n == count and key in self._given
        }
        if None in found.values():
            name = next(name for name, length in found.items() if length is None)
            raise DataError(f"{name} had a value for each row in training; give it as an array")
        if size is not None and set(found.values()) - {size}:
            raise SettingError(f"size is {size}, but the new data have other lengths: {found}")
        if len(set(found.values())) > 1:
            raise DataError(f"the new data's fields differ in length: {found}")
        length = next(iter(found.values()), size)
        return count if length is None else length

    @property
    def follow_training(self) -> bool:
        """Whether the first rows are the training rows, as some field of them shows."""
        shown = [key for key in self._rows if key in self._given and key[1] is not _INDEX]
        if not shown:
            return all(new == old for old, new in self.lengths.items())
        return any(self._begins_with_training(key) for key in shown)

    @property
    def keep_design(self) -> bool:
        """Whether nothing about the rows is new but their responses."""
        same = all(new == old for old, new in self.lengths.items())
        return same and all(self.is_response(key) for key in self._rows if key in self._given)

    def _begins_with_training(self, key: Key) -> bool:
        old, new = _plain(self._training[key]), _plain(self._given[key])[: self._rows[key]]
        informative = len(old) < 2 or not (old == old[:1]).all()
        return informative and _equal(old, new)

    def _stand_in(self, key: Key, varied: bool) -> Any:
        """Training values that fit where a field is absent. Two sets show what depends on it."""
        old = _plain(self._training[key])
        whole = old[(old == old).reshape(len(old), -1).all(axis=1)]
        old = whole if len(whole) else old
        picks = np.arange(self.lengths[self._rows[key]])
        if varied:  # For each row, one that differs from its first stand-in.
            differs = (old != old[:1]).reshape(len(old), -1).any(axis=1)
            picks = np.where(differs[picks % len(old)], 0, differs.argmax())
        return old[picks % len(old)]

    def _counted(self, lengths: Mapping[int, int], columns: dict[Key, Any]) -> dict[str, Any]:
        """The fields, with each number that was a count of rows still being that count."""
        for key in self.counters:
            old = int(self._training[key])
            if self._given.get(key, self.lengths[old]) == self.lengths[old]:
                columns[key] = lengths[old]
        return _fields(
            {key: _like(self._training.get(key), v) for key, v in self._turned(columns).items()}
        )

    def _new(self, varied: Collection[Key] = (), blank: Collection[Key] = ()) -> dict[Key, Any]:
        columns = {**self._training, **self._given}
        columns.update({key: self._stand_in(key, key in varied) for key in self.absent})
        columns.update({key: np.full(np.shape(columns[key]), np.nan) for key in blank})
        return columns

    def data(self, varied: Collection[Key] = (), blank: Collection[Key] = ()) -> dict[str, Any]:
        """The new data. `varied` fields get other stand-ins, and `blank` ones are all missing."""
        return self._counted(self.lengths, self._new(varied, blank))

    def joined(self, *order: str) -> dict[str, Any]:
        """The `"new"` and the `"training"` rows end to end, in this order."""
        parts = {"new": self._new(), "training": self._training}
        columns = dict(parts[order[0]])
        for key in self._rows:
            pieces = [_plain(parts[part][key]) for part in order]
            mixed = len({piece.dtype.kind in "biuf" for piece in pieces}) > 1
            columns[key] = np.concatenate(pieces, dtype=object if mixed else None)
        for key in self._given.keys() & self._training.keys() - self._rows.keys():
            # A field with a value for each group, to which groups have been added or not.
            pieces = [_plain(parts[part][key]) for part in order]
            if sorted(order) == ["new", "training"] and _length(pieces[0]) != _length(pieces[1]):
                columns[key] = np.concatenate(pieces)
        totals = {
            old: sum(new if part == "new" else old for part in order)
            for old, new in self.lengths.items()
        }
        return self._counted(totals, columns)
