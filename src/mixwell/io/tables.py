"""Tables from CSV, TSV and Excel files: finding the separator, the header and the rows."""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixwell.errors import DataError, Position
from mixwell.io.columns import is_number, read_columns
from mixwell.io.files import MAX_DATA_BYTES, read_bytes
from mixwell.io.numerals import have_telling_zeros

_SAMPLE_ROWS = 200
_SEPARATORS = "\t;,|"
_LEADING_ZERO = re.compile(rb"0(?<![-+0-9.:]0)[0-9]")
_TRAILING_ZERO = re.compile(rb"\.[0-9]+0(?![0-9])")
_LABEL_DECIMALS = 3


def read_delimited(text: str, file: str, decimal: str | None) -> dict[str, Any]:
    """The columns of a table in text."""
    if declared := re.match(r"sep=(.)\n", text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _find_separator(text, file)
    if separator == " ":
        text = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text)
    rows, line_after = _sample(text, separator, file)
    header = _find_header(rows, file)
    width = max(map(len, rows[header:]))
    skipped = line_after[header]
    body = "".join(text.split("\n", skipped)[skipped:])
    if separator in "\t " and _lacks_corner(rows[header:], body):
        rows[header].insert(0, "")
    content = body.encode()

    def parsed(dtype: Any, columns: list[int] | None = None) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            header=None,
            names=range(width),
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            dtype=dtype and dict.fromkeys(columns or range(width), dtype),
            low_memory=False,
        )

    try:
        # Beside semicolons a point may group thousands, which the whole table decides.
        is_text = decimal == "," or separator == ";" or _has_commas(rows, header)
        frame = parsed(object if is_text else None)
        if doubtful := _may_be_labels(frame, content):
            written = parsed(object, doubtful)
            for number in doubtful:
                if have_telling_zeros([cell.strip() for cell in written[number].dropna().unique()]):
                    frame[number] = written[number]
    except (pd.errors.ParserError, OverflowError) as failure:
        if found := re.search(r"in line (\d+), saw (\d+)", str(failure)):
            message = f"this row has {found[2]} cells, but the header has {width}"
            raise DataError(message, Position(file, skipped + int(found[1]))) from None
        raise DataError(f"cannot read {file}: {failure}") from None
    frame.index += skipped + 1
    return _named_columns(rows[header], frame, Position(file, skipped), decimal, separator)


def read_workbook(path: Path, decimal: str | None) -> dict[str, Any]:
    """The columns of every sheet that holds a table."""
    import openpyxl

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > MAX_DATA_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_DATA_BYTES // 2**20} MB")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles and extensions, which hold no data.
            # Through pandas, a cell with an error such as #DIV/0! would pass for a missing value.
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = {sheet.title: _cells(sheet) for sheet in book.worksheets}
    except Exception as failure:  # A damaged workbook raises errors of many kinds.
        raise DataError(f"cannot read {path} as an Excel workbook: {failure}") from None
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if any(sheet.shape[1] > 1 for sheet in sheets.values()):
        # Beside a table, a single column of text is a page of notes.
        sheets = {
            name: sheet
            for name, sheet in sheets.items()
            if sheet.shape[1] > 1 or any(map(is_number, sheet[0]))
        }
    fields: dict[str, Any] = {}
    failures = []
    for name, sheet in sheets.items():
        file = str(path) if len(sheets) == 1 else f"{path}, sheet '{name}'"
        rows = [[str(cell).strip() for cell in row] for row in sheet[:_SAMPLE_ROWS].to_numpy()]
        try:
            header = _find_header(rows, file)
        except DataError as failure:
            failures.append(failure)
            continue
        sheet.index += 1
        place = Position(file, header + 1)
        columns = _named_columns(rows[header], sheet[header + 1 :], place, decimal, None)
        if shared := sorted(fields.keys() & columns.keys()):
            raise DataError(
                f"two sheets of {path} have a column '{shared[0]}'; "
                f"save the one you mean, such as '{name}', in a file of its own"
            )
        fields |= columns
    if not fields:
        raise failures[0] if failures else DataError(f"{path} is empty")
    return fields


def _cells(sheet: Any) -> pd.DataFrame:
    sheet.reset_dimensions()
    rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
    return pd.DataFrame(rows, dtype=object).fillna("")


def _sample(text: str, separator: str, file: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the last line of each."""
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in itertools.islice(reader, _SAMPLE_ROWS):
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error as failure:
        message = f"cannot read this row, perhaps for an unclosed quote: {failure}"
        raise DataError(message, Position(file, reader.line_num)) from None
    return rows, ends


def _may_be_labels(frame: pd.DataFrame, content: bytes) -> list[int]:
    """The columns of numbers whose text is worth a second look, for its zeros."""
    numeric = [(k, column.dropna()) for k, column in frame.items() if column.dtype.kind in "iuf"]
    whole = [k for k, column in numeric if (column % 1 == 0).all()]
    short = [
        k
        for k, column in numeric
        if k not in whole
        and (column.round(_LABEL_DECIMALS) == column).all()
        and not column.is_unique
    ]
    return [
        *(whole if whole and _LEADING_ZERO.search(content) else ()),
        *(short if short and _TRAILING_ZERO.search(content) else ()),
    ]


def _lacks_corner(rows: list[list[str]], text: str) -> bool:
    """Whether R's `write.table` began each row with its name, which has no cell in the header."""
    header, *body = (row for row in rows if any(row))
    if not body or any(len(row) != len(header) + 1 for row in body):
        return False
    names = [row[0] for row in body]
    is_quoted = text.startswith('"') and len(set(names)) == len(names)
    is_counted = names == [str(k + 1) for k in range(len(names))]
    return (is_quoted or is_counted) and all(row[-1] for row in body)


def _has_commas(rows: list[list[str]], header: int) -> bool:
    return any("," in cell and is_number(cell) for row in rows[header:] for cell in row)


def _find_separator(text: str, file: str) -> str:
    """The separator that gives most rows the same number of cells, a header among them."""

    def agreement(separator: str) -> tuple[bool, float]:
        try:
            rows = [row for row in _sample(text, separator, file)[0] if any(row)]
        except DataError:
            return False, 0
        widths = Counter(map(len, rows)).most_common(1)
        if not widths or widths[0][0] == 1:
            return False, 0
        width, count = widths[0]
        # Under R's `write.table` the header is one cell short.
        first = next(row for row in rows if len(row) == width or (len(row) == width - 1 > 1))
        if separator == " " and not any(is_number(cell) for row in rows for cell in row):
            return False, 0
        is_header = not all(is_number(cell) for cell in first if cell)
        # A title or two makes little difference, and then the rarer separator wins.
        return is_header, round(count / len(rows), 1)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if not scores[best][1] and not file.lower().endswith((".csv", ".tsv")) and agreement(" ")[0]:
        return " "
    if scores[best][0]:
        return best
    # One column, which may have decimal commas; or a table without a header.
    first = re.match(r"\s*(.*)", text)
    has_several = first is not None and any(mark in first[1] for mark in _SEPARATORS)
    if not has_several:
        return "\t"
    return best if scores[best][1] else ","


def _find_header(rows: list[list[str]], file: str) -> int:
    """The row of column names: the first that is not empty, a title or a note."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise DataError(f"{file} is empty")
    used = {column for row in rows for column, cell in enumerate(row) if cell}
    most = max(filled)
    candidates = [
        number
        for number, row in enumerate(rows)
        if (filled[number] > most / 2 or (most == 2 and len(row) > max(used) and row[max(used)]))
        and not row[0].startswith("# ")
    ]
    if not candidates:
        raise DataError(f"{file} has no row of column names")

    def is_text(number: int) -> bool:
        return not any(map(is_number, rows[number]))

    header = candidates[0]
    # A title as wide as the table is told from the header by the empty row after it.
    for before, after, data in zip(candidates[:5], candidates[1:], candidates[2:]):
        if after > before + 1 and is_text(after) and is_text(before) and not is_text(data):
            header = after
    if all(is_number(cell) for cell in rows[header] if cell):
        message = "this row holds numbers, but a table must begin with the names of its columns"
        raise DataError(message, Position(file, header + 1))
    return header


def _named_columns(
    header: list[str],
    frame: pd.DataFrame,
    place: Position,
    decimal: str | None,
    separator: str | None,
) -> dict[str, Any]:
    names = header + [""] * (frame.shape[1] - len(header))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"two columns are named '{repeated[0]}'", place)
    frame = pd.DataFrame({number: _trimmed(frame[number]) for number in frame.columns})
    present = frame.notna()
    first_named = next(number for number, name in enumerate(names) if name)
    for number, name in enumerate(names):
        # R and pandas leave the column of row names unnamed.
        if not name and number > first_named and present[number].any():
            line = int(present[number].idxmax())
            cause = "; a decimal comma needs quotes, or ';' between cells" * (separator == ",")
            message = f"column {number + 1} has a value but no name in the header{cause}"
            raise DataError(message, Position(place.file, line))
    occupied = present.any(axis=1)
    inside = occupied.cummax() & occupied[::-1].cummax()[::-1]
    if sum(map(bool, names)) == 1 and (inside & ~occupied).any():
        message = (
            "in a table of one column an empty row may be a missing value; write NA, or delete it"
        )
        raise DataError(message, Position(place.file, int((inside & ~occupied).idxmax())))
    frame = frame[occupied]
    columns = {name: frame[number] for number, name in enumerate(names) if name}
    return read_columns(columns, place.file, decimal, separator)


def _trimmed(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    codes, distinct = pd.factorize(column.to_numpy(dtype=object))
    cells = [str(cell).strip() or np.nan for cell in distinct.tolist()]
    return pd.Series(np.array([*cells, np.nan], dtype=object)[codes], column.index, dtype=object)
