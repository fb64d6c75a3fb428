"""A run that streams to a folder: Zarr arrays of draws and statistics, and one checkpoint file.

Every file is replaced in one move. Draws are written first, then the checkpoint that counts them,
then the arrays' lengths. So whenever the writer dies, and whenever a reader looks, the checkpoint
is whole and the draws that it counts are there.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mixwell.errors import StorageError
from mixwell.memory import gigabytes
from mixwell.native.frame import Vector
from mixwell.results import Record, manifest
from mixwell.run.ledger import Ledger, Statistics, TooLargeError
from mixwell.run.settings import folder_of

CHECKPOINT = "checkpoint.npz"
_UNFINISHED = "checkpoint.part"
_LOCK = "mixwell.lock"
_ARRAYS = ("draws", "stats")

#: The most memory that draws take while they wait to be written.
BUFFER_BYTES = 2**24
#: A checkpoint is written at most this often, and takes at most this share of the time.
COMMIT_SECONDS = 1.0
_COMMIT_SHARE = 0.02
#: A stored run of fewer bytes than this is read into memory, and then outlives its folder.
LOADED_BYTES = 2**25
_CHUNK_NUMBERS = 2**18
_LEAST_CHUNK_LENGTH = 4000
_MOST_CHUNKS_ACROSS = 32


def is_store(path: Any) -> bool:
    """Whether `path` is the folder of a stored run."""
    return isinstance(path, str | os.PathLike) and (folder_of(path) / CHECKPOINT).is_file()


@dataclass(frozen=True)
class Stored:
    """A store at its last checkpoint.

    Attributes:
        origin: The files of the model and the data, as `Job.origin`.
        attempt: How often the kept draws were begun afresh. Each attempt has its own arrays.
    """

    record: Record
    origin: dict[str, Any]
    attempt: int


def read(path: str | os.PathLike[str]) -> Stored:
    """Open a store, which another process may be writing. This runs no code from it."""
    path = folder_of(path)
    if not is_store(path):
        raise StorageError(f"there is no stored run in {path}")
    try:
        with np.load(path / CHECKPOINT, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("manifest").tobytes())
        own = {name: arrays.pop(name, None) for name in ("starts", "warmup_draws")}
        record = manifest.restore(header, draws=None, sampler_arrays=arrays, **own)
        attempt = int(header["attempt"])
        rows, stats = (
            _with_length(_open(path, name, attempt, "r"), header["length"]) for name in _ARRAYS
        )
        stats = Statistics(stats, record.sampler_settings["state"]["statistics"])
        return Stored(loaded(replace(record, draws=rows, stats=stats)), header["origin"], attempt)
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise StorageError(f"the stored run in {path} is damaged: {error}") from error


def loaded(record: Record) -> Record:
    """The record with its draws in memory, if they are few."""
    chains, length, width = record.draws.shape
    if 8 * chains * length * (width + len(record.stats)) > LOADED_BYTES:
        return record
    return replace(record, draws=np.asarray(record.draws[...]), stats=dict(record.stats))


class Store(Ledger):
    """The writer of a store. Only one process at a time can be that."""

    def __init__(self, path: Path, origin: dict[str, Any]) -> None:
        super().__init__()
        self.path = path
        self.origin = origin
        self._attempt = 0
        self._disk: list[Any] = []
        self._written = 0
        self._chunk_length = 0
        self._due = 0.0
        self._lock: Any = None

    @classmethod
    def create(cls, path: str | os.PathLike[str], origin: dict[str, Any]) -> Store:
        """A store in a new or empty folder, or in one whose run died before its first checkpoint.

        Nothing is written until the chains have started, and there is something to resume.
        """
        store = cls(folder_of(path), origin)
        store._refuse_if_taken()
        return store

    @classmethod
    def reopen(cls, path: str | os.PathLike[str]) -> tuple[Store, Record]:
        """Take over a store, and return it with its last checkpoint."""
        store = cls(folder_of(path), {})
        if is_store(path):
            with store._writing():
                store._acquire()
        try:
            stored = read(path)
        except StorageError:
            store.close()
            raise
        store.origin, store._attempt = stored.origin, stored.attempt
        store._disk = [_open(store.path, name, stored.attempt, "r+") for name in _ARRAYS]
        store.length = store._written = stored.record.draws.shape[1]
        return store, stored.record

    def check(self, chains: int, draws: int, width: int) -> None:
        needed = 8 * chains * (draws - self.length) * width
        place = next(path for path in (self.path, *self.path.parents) if path.exists())
        if needed > (free := shutil.disk_usage(place).free):
            raise TooLargeError(
                f"{chains} chains of {draws:,} draws need {gigabytes(needed)} more in {self.path}, "
                f"whose disk has {gigabytes(free)} free. Keep fewer with draws= and thin=."
            )

    def reserve(self, chains: int, draws: int, widths: Sequence[int]) -> None:
        self.check(chains, draws, sum(widths))
        if not self._arrays:
            capacity = max(1, BUFFER_BYTES // (8 * chains * sum(widths)))
            self._arrays = [np.empty((chains, capacity, width)) for width in widths]
        self._chunk_length = min(max(draws, _LEAST_CHUNK_LENGTH), self._arrays[0].shape[1])
        if not self._disk:
            self._create_arrays()

    def room(self, draws: int) -> tuple[Vector, Vector]:
        if self.length - self._written + draws > self._arrays[0].shape[1]:
            self._flush()
        first = self.length - self._written
        rows, stats = (array[:, first : first + draws] for array in self._arrays)
        return rows, stats

    def rewind(self, draws: int) -> None:
        self.length = self._written = draws

    def restart(self) -> None:
        # A reader may still be looking at the arrays of the last attempt.
        self._attempt += 1
        self._create_arrays()
        self.rewind(0)
        self._due = 0.0

    def arrays(self) -> tuple[Any, Any]:
        self._flush()
        rows, stats = (_with_length(array, self.length) for array in self._disk)
        return rows, stats

    def due(self) -> bool:
        return time.monotonic() >= self._due

    def commit(self, record: Record) -> None:
        began = time.monotonic()
        header = manifest.describe(record)
        header |= {"origin": self.origin, "attempt": self._attempt, "length": self.length}
        arrays: dict[str, Any] = {
            **record.sampler_arrays,
            "manifest": np.frombuffer(json.dumps(header).encode(), np.uint8),
            "starts": record.starts,
        }
        if record.warmup_draws is not None:
            arrays["warmup_draws"] = record.warmup_draws
        with self._writing():
            with (self.path / _UNFINISHED).open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
                file.flush()
                os.fsync(file.fileno())
            _replace(self.path / _UNFINISHED, self.path / CHECKPOINT)
            for array in self._disk:
                if array.shape[1] < self.length:
                    array.resize((array.shape[0], self.length, array.shape[2]))
        now = time.monotonic()
        self._due = now + max(COMMIT_SECONDS, (now - began) / _COMMIT_SHARE)

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()

    def _flush(self) -> None:
        first, last = self._written, self.length
        if last > first:
            with self._writing():
                for array, waiting in zip(self._disk, self._arrays):
                    _with_length(array, last)[:, first:last] = waiting[:, : last - first]
            self._written = last

    def _create_arrays(self) -> None:
        import zarr

        with self._writing():
            if self._lock is None:
                self._acquire()
                self._refuse_if_taken()
            group = zarr.open_group(self.path, mode="a")
            self._disk = [
                group.create_array(
                    _array_name(name, self._attempt),
                    shape=(waiting.shape[0], 0, waiting.shape[2]),
                    chunks=_chunks(waiting.shape, self._chunk_length),
                    dtype="float64",
                    fill_value=np.nan,
                    compressors=None,
                    dimension_names=("chain", f"draw{self._attempt or ''}", f"{name}_column"),
                    overwrite=True,
                )
                for name, waiting in zip(_ARRAYS, self._arrays)
            ]

    def _refuse_if_taken(self) -> None:
        if is_store(self.path):
            raise StorageError(
                f"{self.path} holds a run already. Go on with it by `mixwell resume` or mw.resume, "
                "or choose another folder."
            )
        with self._writing():
            names = {entry.name for entry in self.path.iterdir()} if self.path.exists() else set()
        own = {_LOCK, _UNFINISHED, "zarr.json", *_ARRAYS} if _LOCK in names else set()
        if any(name not in own and not (own and name.endswith(".partial")) for name in names):
            raise StorageError(f"{self.path} is not empty: a run is stored in a folder of its own")

    def _acquire(self) -> None:
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise StorageError(f"another run is writing to {self.path}") from None
        self._lock = lock

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot write to {self.path}: {error.strerror or error}."
            if is_store(self.path):
                message += " Its last checkpoint is whole, and `mixwell resume` goes on from there."
            raise StorageError(message) from error


def _array_name(name: str, attempt: int) -> str:
    return f"{name}{attempt or ''}"


def _open(path: Path, name: str, attempt: int, mode: Any) -> Any:
    import zarr

    return zarr.open_array(path / _array_name(name, attempt), mode=mode)


def _with_length(array: Any, length: int) -> Any:
    """A Zarr array as if it had `length` draws, whatever its stored description says."""
    shape = (array.shape[0], int(length), array.shape[2])
    view = type(array).from_dict(array.store_path, {**array.metadata.to_dict(), "shape": shape})
    # Looking for chunks that could be left out takes as long as writing them.
    return view.with_config({"write_empty_chunks": True})


def _chunks(shape: tuple[int, ...], length: int) -> tuple[int, int, int]:
    """Few files to write for each draw, yet little to read for one column."""
    chains, _, width = shape
    columns = max(1, min(width, max(16, -(-width // _MOST_CHUNKS_ACROSS))))
    return chains, max(1, min(length, _CHUNK_NUMBERS // (chains * columns))), columns


def _replace(source: Path, target: Path) -> None:
    """Move a file into place. Windows refuses that for the moment that a reader has it open."""
    for wait in (0.01, 0.1, 1.0):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(wait)
    return os.replace(source, target)
