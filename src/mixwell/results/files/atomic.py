"""Writing a file or a folder so that it appears whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mixwell.errors import StorageError

_PART_OF_A_RUN = re.compile(r"CODA(index|problems|chain\d+)\.txt|output_\d+(\.csv|_config\.json)")


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse a place that cannot be written, or whose contents would be lost unasked."""
    if not path.parent.is_dir():
        raise StorageError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise StorageError(f"Cannot write {path}: its folder is read-only.")
    if not os.path.lexists(path):
        return
    if not overwrite:
        raise StorageError(
            f"{path} exists already. Choose another name, or replace it with overwrite=True "
            "(--overwrite on the command line)."
        )
    if path.is_dir():
        # A Zarr group has no other file at its top. A store has its checkpoint there.
        files = [part.name for part in path.iterdir() if part.is_file() and part.name[0] != "."]
        is_zarr = files == ["zarr.json"]
        if not is_zarr and not all(_PART_OF_A_RUN.fullmatch(part.name) for part in path.iterdir()):
            raise StorageError(f"{path} is a folder with other things in it than a saved fit.")
    elif not path.is_file():
        raise StorageError(f"{path} is not an ordinary file, so it will not be replaced.")


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, and move what is written there to `path` if all goes well."""
    check_free(path, overwrite)
    try:
        with tempfile.TemporaryDirectory(prefix=".mixwell-", dir=path.parent) as folder:
            draft = Path(folder, "draft")
            yield draft
            for part in draft.rglob("*") if draft.is_dir() else [draft]:
                if part.is_file():
                    with part.open("r+b") as file:
                        os.fsync(file.fileno())
            check_free(path, overwrite)
            _move(draft, path)
    except OSError as failure:
        raise StorageError(f"Cannot write {path}: {failure.strerror or failure}.") from failure


def _move(draft: Path, path: Path) -> None:
    if not path.exists() or (draft.is_file() and path.is_file()):
        draft.replace(path)
        return
    # No system replaces a folder in one step. The old one outlives any failure in between.
    aside = Path(tempfile.mkdtemp(prefix=f"{path.name}.old-", dir=path.parent))
    path.rename(aside / path.name)
    try:
        draft.rename(path)
    except BaseException:
        (aside / path.name).rename(path)
        aside.rmdir()
        raise
    shutil.rmtree(aside)
