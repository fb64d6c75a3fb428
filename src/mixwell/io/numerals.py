"""Numbers that may be labels, such as `007`, or `1.1` beside `1.10`.

Only the model knows whether such a column is measured or names groups, so it is read as numbers
that remember how they were written. Plain arrays cannot, so a column in which two labels are one
number is also named when it is read.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell.errors import DataError, MixwellWarning

_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_IDLE = re.compile(r"^[-+]?(0(?=\.|$))?|\.0*$")  # What never tells two labels apart.
#: A whole number that zeros pad to this many digits is a code, and no month, hour or day.
_CODE_DIGITS = 5


class Numerals(np.ndarray):
    """Numbers, with the text of each in `cells`, which only indexing and copying keep."""

    cells: NDArray[Any] | None = None

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if self.cells is not None and isinstance(part, Numerals):
            part.cells = self.cells[key]
        return part

    def copy(self, order: Any = "C") -> Any:
        twin = super().copy(order)
        twin.cells = None if self.cells is None else self.cells.copy()
        return twin

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__.startswith("unique") and (labels := labels_of(self)).dtype == object:
            words = [word for word in dict.fromkeys(labels.flat) if word is not None]
            if pair := merged_pair(words):
                raise DataError(f"np.{function.__name__} is ambiguous here: {_doubt(pair)}")
        return super().__array_function__(function, types, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_cells, (np.asarray(self), self.cells, type(self))


def _with_cells(numbers: NDArray[Any], cells: Any, kind: type[Numerals] = Numerals) -> Numerals:
    numerals = numbers.view(kind)
    numerals.cells = cells
    return numerals


def as_written(numbers: NDArray[Any], words: Sequence[str], codes: NDArray[Any]) -> NDArray[Any]:
    """The numbers; or, where they would lose something of their text, `Numerals` or the text.

    Args:
        words: The distinct cells that are not missing, as `float` reads them.
        codes: Each number's place among the words, or -1 where it is missing.
    """
    padded, merged = _padding(words), merged_pair(words)
    if not padded and not merged:
        return numbers
    cells = np.array([*words, None], dtype=object)[codes]
    is_code = (merged or padded >= _CODE_DIGITS) and all(map(str.isdecimal, words))
    if merged and not is_code:
        warnings.warn(_doubt(merged), MixwellWarning, stacklevel=2)
    return cells if is_code else _with_cells(numbers, cells)


def _doubt(pair: tuple[str, str]) -> str:
    return (
        f"a column has both {pair[0]} and {pair[1]}, which are one number. If they are two labels, "
        "give the column as it is to mw.levels; if not, write them alike"
    )


def merged_pair(words: Sequence[str]) -> tuple[str, str] | None:
    """Two of these distinct cells that are one number, and yet could be two labels."""
    numbers = np.array(words, dtype=np.float64)
    _, which, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    shared = np.flatnonzero((counts[which] > 1) & np.isfinite(numbers)).tolist()
    first: dict[int, str] = {}
    for k in shared:
        earlier = first.setdefault(which[k], words[k])
        if _IDLE.sub("", earlier) != _IDLE.sub("", words[k]):
            return min(earlier, words[k]), max(earlier, words[k])
    return None


def have_telling_zeros(words: Sequence[str]) -> bool:
    """Whether reading these distinct cells as numbers would lose something of a label."""
    return bool(_padding(words) or merged_pair(words))


def _padding(words: Sequence[str]) -> int:
    """The most digits of a whole number that begins with a needless zero."""
    return max((len(w) for w in words if w[0] == "0" and len(w) > 1 and w.isdecimal()), default=0)


def labels_of(values: Any) -> NDArray[Any]:
    """A column as labels: as it was written, unless its numbers have been changed since."""
    array, cells = np.asarray(values), values.cells if isinstance(values, Numerals) else None
    return (
        cells
        if cells is not None and np.array_equal(np.asarray(cells, float), array, equal_nan=True)
        else array
    )


def in_terms_of(known: Sequence[Any], labels: list[Any], name: str) -> list[Any]:
    """Labels as text or as numbers, like the known ones, where only zeros made the difference.

    One file may have `007` and `120`, and so be text, while the next has only `120`.
    """
    distinct = list(dict.fromkeys(labels))
    if _are_numbers(distinct) and _need_text(known):
        spellings: dict[float, list[str]] = {}
        for word in known:
            spellings.setdefault(float(word), []).append(word)
        words = {number: _word(number, spellings.get(number, []), name) for number in distinct}
        return [words[number] for number in labels]
    if _are_numbers(known) and _need_text(distinct) and not merged_pair(distinct):
        numbers = {word: int(word) if word.isdecimal() else float(word) for word in distinct}
        if set(known).isdisjoint(numbers[word] for word in distinct if _padding([word])):
            return [numbers[word] for word in labels]
    return labels


def _word(number: float, spellings: list[str], name: str) -> str:
    shortest = repr(number).removesuffix(".0")
    if len(spellings) > 1 and not (shortest.isdecimal() and shortest in spellings):
        choices = " or ".join(map(repr, spellings))
        raise DataError(f"{number} could be the label {choices} of {name}; give it as text")
    return spellings[0] if len(spellings) == 1 else shortest


def _are_numbers(labels: Sequence[Any]) -> bool:
    return len(labels) > 0 and all(isinstance(label, int | float) for label in labels)


def _need_text(labels: Sequence[Any]) -> bool:
    """Whether these are numerals whose zeros matter."""
    are_numerals = all(isinstance(label, str) and _PLAIN.fullmatch(label) for label in labels)
    return are_numerals and have_telling_zeros(labels)
