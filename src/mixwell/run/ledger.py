"""Where a run's draws go when they stay in memory, and the check that they fit there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mixwell.errors import SettingError
from mixwell.memory import free_memory, gigabytes
from mixwell.native.frame import Vector
from mixwell.results import Record

#: Less than this is taken without asking how much is free.
_SMALL_BYTES = 2**27
#: The share of free memory that draws may take. Reading them out of a fit makes a copy.
_SHARE = 0.5
_WHOLE = {"diverging": bool, "reached_max_treedepth": bool, "n_steps": int, "tree_depth": int}


class TooLargeError(SettingError):
    """The draws that are asked for do not fit."""


class Statistics(Mapping[str, np.ndarray]):
    """Sampler statistics by name, read on demand from their `(chain, draw, column)` rows."""

    def __init__(self, rows: Any, names: Sequence[str]) -> None:
        self._rows = rows
        self._names = list(names)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return np.array(self._rows[:, :, self._names.index(name)], _WHOLE.get(name, float))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Statistics({', '.join(self._names)})"


class Ledger:
    """The kept draws and their statistics, each `(chain, draw, column)`.

    Attributes:
        length: How many draws a chain it holds.
    """

    def __init__(self) -> None:
        self.length = 0
        self._arrays: list[Vector] = []

    @classmethod
    def holding(cls, record: Record, statistics: Sequence[str]) -> Ledger:
        """A ledger that goes on from the draws of a record, and leaves those as they are."""
        ledger = cls()
        stats = np.stack([np.asarray(record.stats[name], float) for name in statistics], axis=-1)
        ledger._arrays = [np.asarray(record.draws), stats]
        ledger.length = record.draws.shape[1]
        return ledger

    def check(self, chains: int, draws: int, width: int) -> None:
        """Raise `TooLargeError` unless each chain can have `draws` rows of `width` numbers."""
        needed = 8 * chains * draws * width
        if needed > _SMALL_BYTES and needed > (room := _SHARE * free_memory()):
            raise _too_large(chains, draws, needed, f"only {gigabytes(room)} can be spared")

    def reserve(self, chains: int, draws: int, widths: Sequence[int]) -> None:
        """Make room for `draws` in all."""
        if self._arrays and self._arrays[0].shape[1] >= draws:
            return
        self.check(chains, draws, sum(widths))
        try:
            grown = [np.empty((chains, draws, width)) for width in widths]
        except MemoryError:
            needed = 8 * chains * draws * sum(widths)
            raise _too_large(chains, draws, needed, "this process may not have that") from None
        for new, old in zip(grown, self._arrays):
            new[:, : self.length] = old[:, : self.length]
        self._arrays = grown

    def room(self, draws: int) -> tuple[Vector, Vector]:
        """Where the next draws and their statistics go. It may hold fewer than `draws`."""
        rows, stats = (array[:, self.length : self.length + draws] for array in self._arrays)
        return rows, stats

    def keep(self, draws: int) -> None:
        """Count in the first `draws` of the last `room`."""
        self.length += draws

    def rewind(self, draws: int) -> None:
        """Forget the draws after the first `draws`, which the run will make again."""
        self.length = draws

    def restart(self) -> None:
        """Forget all the draws, for the run will make others."""
        self.length = 0

    def arrays(self) -> tuple[Any, Any]:
        """The draws so far, and their statistics."""
        rows, stats = (array[:, : self.length] for array in self._arrays)
        return rows, stats

    def due(self) -> bool:
        """Whether it wants `commit` called now."""
        return False

    def commit(self, record: Record) -> None:
        """Make the run up to `record` outlast the process, where the ledger can."""

    def close(self) -> None:
        """Give up whatever it holds for writing."""


def _too_large(chains: int, draws: int, needed: int, because: str) -> TooLargeError:
    return TooLargeError(
        f"{chains} chains of {draws:,} draws need {gigabytes(needed)} of memory, and {because}. "
        "Stream them to disk with store=DIR (--store), or keep fewer with draws= and thin=."
    )
