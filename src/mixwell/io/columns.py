"""A table's columns as numbers or labels, however the numbers are written."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixwell.errors import DataError, Position
from mixwell.io.numerals import as_written

_MISSING = frozenset(["na", "n/a", "#n/a", "<na>", "nan", "null", "."])
_MISSING_LABELS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN"]  # A group may be "null" or "Na".
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|mean|average):?")
_FOOTER_ROWS = 5
_UNIT_ROWS = 3
_TRUTH = {"true": "1", "false": "0"}
_GAP = "[ \u00a0\u202f'’]"


def _pattern(mark: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{grouping}|{_GAP})[0-9]{{3}})+)"
    return rf"[-+−]?(?:(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"


_NUMBER = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(re.fullmatch(pattern, cell.lower()) for pattern in _NUMBER.values())


def read_columns(
    columns: dict[str, pd.Series], file: str, decimal: str | None, separator: str | None
) -> dict[str, Any]:
    """Columns, indexed by line and with NaN for empty cells, as arrays."""
    _refuse_footer(columns, file)
    cells = {name: _Cells(column) for name, column in columns.items()}
    _refuse_units(cells, file)
    proven = {mark for column in cells.values() if len(column.marks) == 1 for mark in column.marks}
    arrays = {}
    for name, column in cells.items():
        marks = column.marks
        if len(marks) == 2 and column.marked is not None:
            marks = {decimal} if decimal else proven if len(proven) == 1 else marks
            if len(marks) == 2 and "." in column.marked[1] and separator != ";":
                marks = {"."}
            elif len(marks) == 2:
                line, cell = column.marked
                raise DataError(
                    f"'{cell}' in column '{name}' could have a decimal mark or a thousands "
                    "separator; read the file with mixwell.read_data(path, decimal='.') or "
                    "decimal=','",
                    Position(file, line),
                )
        arrays[name] = column.numbers(max(marks)) if marks else column.labels()
    return arrays


class _Cells:
    """One column, examined through its distinct values.

    Attributes:
        marks: The decimal marks under which every cell is a number.
        marked: The line and text of the first cell with a point or a comma.
    """

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.marked: tuple[int, str] | None = None
        self.is_parsed = pd.api.types.is_numeric_dtype(column)
        if self.is_parsed:
            whole = column.dtype.kind != "f" or (column.dropna() % 1 == 0).all()
            self.marks = {".", ","} if whole else {"."}
            return
        self.codes, distinct = pd.factorize(column)
        text = [_TRUTH.get(cell, cell) for cell in map(str.lower, distinct.tolist())]
        self.is_known = np.array([cell not in _MISSING for cell in text], bool)
        self.known = list(itertools.compress(text, self.is_known))
        self.marks = {
            mark
            for mark, pattern in _NUMBER.items()
            if all(map(re.compile(pattern).fullmatch, self.known))
        }
        for code, cell in zip(np.flatnonzero(self.is_known), self.known if self.marks else ()):
            if "." in cell or "," in cell:
                self.marked = int(column.index[np.argmax(self.codes == code)]), cell
                break

    def numbers(self, mark: str) -> NDArray[Any]:
        if self.is_parsed:
            return _whole_if_possible(self.column.to_numpy(copy=True))
        text = "\n".join(self.known).replace("," if mark == "." else ".", "")
        plain = re.sub(_GAP, "", text).replace(",", ".").replace("−", "-").split()
        places = np.full(len(self.is_known) + 1, -1)  # An empty cell has the code -1.
        places[:-1][self.is_known] = np.arange(len(plain))
        codes = places[self.codes]
        values = np.array([*map(float, plain), np.nan])[codes]
        return as_written(_whole_if_possible(values), plain, codes)

    def labels(self) -> NDArray[Any]:
        missing = (self.column.isna() | self.column.isin(_MISSING_LABELS)).to_numpy()
        return np.where(missing, np.array(None), self.column.to_numpy(dtype=object))


def _whole_if_possible(values: NDArray[Any]) -> NDArray[Any]:
    whole = values.dtype.kind == "b" or (
        values.dtype.kind == "f" and np.all((np.abs(values) < 2**53) & (values == values.round()))
    )
    return values.astype(np.int64) if whole else values


def _refuse_units(cells: dict[str, _Cells], file: str) -> None:
    """Rows of words under the header would otherwise turn columns of numbers into labels."""
    count = 0
    for row in zip(*(each.column.iloc[:_UNIT_ROWS] for each in cells.values())):
        filled = [cell for cell in row if not pd.isna(cell)]
        if not all(isinstance(cell, str) and _is_word(cell) for cell in filled):
            break
        count += 1
    for name, each in cells.items() if count else ():
        words = each.column.iloc[:count].dropna()
        if len(words) and (below := _Cells(each.column.iloc[count:])).marks and below.known:
            raise DataError(
                f"this row has '{words.iloc[0]}' above the numbers of column '{name}', and "
                "no number, so it seems to hold units or notes; delete it",
                Position(file, int(words.index[0])),
            )


def _is_word(cell: str) -> bool:
    return not (is_number(cell.lstrip("<> ")) or cell.lower() in (*_MISSING, *_TRUTH))


def _refuse_footer(columns: dict[str, pd.Series], file: str) -> None:
    """A total or a note under the table would otherwise be read as one more observation."""
    table = list(columns.values())
    if len(table) < 2 or len(table[0]) < 3:
        return
    lines = table[0].index
    # What stands apart under the table, or else its last row.
    gaps = np.flatnonzero(np.diff(lines) > 1)
    for row in range(gaps[-1] + 1 if len(gaps) == 1 else len(lines) - 1, len(lines))[
        -_FOOTER_ROWS:
    ]:
        cells = [column.iloc[row] for column in table]
        filled = [cell for cell in cells if not pd.isna(cell)]
        if not filled:
            continue
        is_note = isinstance(cells[0], str) and len(filled) == 1 and not cells[0].isalnum()
        first = next(column for cell, column in zip(cells, table) if not pd.isna(cell))
        is_named = _SUMMARY.fullmatch(str(filled[0])) and (first == filled[0]).sum() == 1
        is_bare = len(filled) < len(cells) and _adds_up(table, row)
        if is_named or is_bare or (is_note and not is_number(cells[0])):
            message = (
                f"this row, '{filled[0]}', is a total or a note, not an observation; delete it"
            )
            raise DataError(message, Position(file, int(lines[row])))


def _adds_up(table: list[pd.Series], row: int) -> bool:
    """Whether each cell that a row has is the sum of several different numbers above it."""
    for column in (column for column in table if not pd.isna(column.iloc[row])):
        numbers = pd.to_numeric(column.astype(str).str.replace(",", "."), errors="coerce")
        above = numbers.iloc[:row]
        if above[above != 0].nunique() < 2 or not np.isclose(above.sum(), numbers.iloc[row]):
            return False
    return True
