"""The CODA files of BUGS and JAGS: an index, and a file of iterations and values for each chain."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from pathlib import Path

import numpy as np

from mixwell.errors import DataError, Position
from mixwell.io.files import read_data_text
from mixwell.quantity import subscripted
from mixwell.results.draws import Draws
from mixwell.results.files.atomic import staged
from mixwell.results.files.foreign import Chain, gather
from mixwell.results.files.numbers import column_major, filled_lines, read_rows, write_rows
from mixwell.results.files.problems import problem_lines, problems_in
from mixwell.results.fit import Fit
from mixwell.results.record import Record

_INDEX_LINE = re.compile(r"\s*([^\s\d+.-].*?)\s+(\d+)\s+(\d+)\s*")


def is_coda_index(beginning: bytes) -> bool:
    """Whether a file that begins so is a CODA index."""
    match = _INDEX_LINE.fullmatch(
        beginning.decode("utf-8-sig", "replace").lstrip().split("\n")[0][:999]
    )
    return match is not None and match[2] == "1"


def index_beside(chain: Path) -> Path | None:
    """Find the index that belongs with a chain's file."""
    stem = re.sub(r"(chain)?\d*$", "", chain.stem.lower())
    wanted = (f"{stem}index{chain.suffix.lower()}", f"{stem}.ind")
    if stem == chain.stem.lower() and chain.suffix.lower() != ".out":
        return None
    return next((path for path in chain.parent.iterdir() if path.name.lower() in wanted), None)


def chains_beside(index: Path) -> list[Path]:
    """Find the chains that belong with an index."""
    stem = re.escape(re.sub(r"(?i)index$", "", index.stem))
    pattern = re.compile(rf"(?i){stem}((chain)?\d+\.txt|(chain)?\d*\.out)")
    return [path for path in index.parent.iterdir() if pattern.fullmatch(path.name)]


def read_coda(index: Path, paths: Sequence[Path]) -> Record:
    if not paths:
        raise DataError(f"{index} is a CODA index. Name the files of its chains too.")
    names, spans = [], []
    for number, line in filled_lines(read_data_text(index)):
        match = _INDEX_LINE.fullmatch(line)
        if match is None or not 1 <= int(match[2]) <= int(match[3]):
            message = "a line of a CODA index should be a name, a first line and a last line"
            raise DataError(message, Position(str(index), number))
        names.append(match[1])
        spans.append(slice(int(match[2]) - 1, int(match[3])))
    chains, notes = [], set()
    for path in paths:
        rows = read_rows(filled_lines(read_data_text(path)), 2, str(path), separator=None)
        if len(rows) != (needed := max(span.stop for span in spans)):
            raise DataError(f"{path} has {len(rows):,} lines, and {index} describes {needed:,}.")
        series = [rows[span] for span in spans]
        common = series[0][:, 0]
        if not all(np.array_equal(part[:, 0], common) for part in series):
            common = reduce(np.intersect1d, (part[:, 0] for part in series))
            series = [part[np.isin(part[:, 0], common)] for part in series]
            notes.add(
                "The variables were monitored at different iterations, so only the "
                f"{len(common):,} that they share are used."
            )
        chains.append(Chain(str(path), names, np.column_stack([part[:, 1] for part in series])))
    steps = np.diff(common)
    thin = max(int(steps[0]), 1) if len(steps) else 1
    beside = _problems_path(index)
    problems = problems_in([read_data_text(beside)] if beside.is_file() else [])
    return gather(chains, sorted(notes), thin=thin, problems=problems)


def _problems_path(index: Path) -> Path:
    return index.with_name(f"{re.sub(r'(?i)index$', '', index.stem)}problems.txt")


def write_coda(
    draws: Draws, stem: str | Path, *, start: int = 1, thin: int = 1, overwrite: bool = False
) -> None:
    """Write `<stem>index.txt`, `<stem>chain1.txt` and so on, with elements counted from 1.

    A fit that is not reliable also gets `<stem>problems.txt`.

    Args:
        start: The number of the first draw's iteration.
        thin: How many iterations lie between draws.
    """
    iterations = range(start, start + thin * draws.draws, thin)
    series = []
    for quantity in draws.layout.kept:
        # R reads the index as a table that is split at blanks.
        base = re.sub(r"""[\s#"']|^(?=[\d+.-])""", "_", quantity.name)
        values = np.asarray(draws.rows[:, :, draws.layout.span(quantity.name)])
        for subscripts, column in column_major(quantity):
            if column is not None:
                series.append((subscripted(base, subscripts), iterations, values[..., column]))
    write_series(series, stem, draws if isinstance(draws, Fit) else None, overwrite=overwrite)


def write_series(
    series: Sequence[tuple[str, range, np.ndarray]],
    stem: str | Path,
    fit: Fit | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write CODA files of scalars, each with a name, its iterations and `(chain, draw)` values.

    Args:
        fit: Where they come from. Its problems go with them, in place of an earlier run's.
    """
    ends = np.cumsum([len(iterations) for _, iterations, _ in series])
    parts = ["index", *(f"chain{chain + 1}" for chain in range(len(series[0][2])))]
    with ExitStack() as stack:
        index, *drafts = (
            stack.enter_context(staged(Path(f"{stem}{part}.txt"), overwrite)) for part in parts
        )
        lines = (f"{name} {end - len(at) + 1} {end}\n" for (name, at, _), end in zip(series, ends))
        index.write_text("".join(lines), "utf-8")
        for chain, draft in enumerate(drafts):
            with draft.open("w", encoding="utf-8") as file:
                for _, iterations, values in series:
                    write_rows(file, [np.asarray(iterations), values[chain]], "  ")
        beside = _problems_path(Path(f"{stem}index.txt"))
        if fit is not None and fit.problems:
            draft = stack.enter_context(staged(beside, overwrite))
            draft.write_text("".join(problem_lines(fit)), "utf-8")
    if not (fit and fit.problems) and beside.is_file() and problems_in([read_data_text(beside)]):
        beside.unlink()
