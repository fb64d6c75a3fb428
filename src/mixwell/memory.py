"""How much memory is free."""

from __future__ import annotations

import contextlib
from pathlib import Path


def free_memory() -> float:
    """How many more bytes this process can expect to get, within its container's limit too."""
    import psutil

    free = float(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError, StopIteration):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = next(line[4:] for line in lines if line.startswith("0::/"))
        used = psutil.Process().memory_info().rss
        for group in (Path(own), *Path(own).parents):
            with contextlib.suppress(OSError, ValueError):
                limit = Path("/sys/fs/cgroup", group, "memory.max").read_text()
                free = min(free, int(limit) - used)
    return free


def gigabytes(size: float) -> str:
    """A number of bytes, for reading."""
    return f"{size / 1e9:,.1f} GB"
