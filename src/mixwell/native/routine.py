"""The one calling convention: `double routine(double *a, double *b, void *frame)`."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)

# The slots of `Memory.status`.
STOP = 0  # Not zero: kernels return at once. Ctrl-C and fatal errors set it.
STATUS_SLOTS = 8
#: The length of `Memory.desk`: enough that no two share a cache line.
DESK_WORDS = 16


@dataclass
class Memory:
    """All that belongs to one chain and outlives a call: a checkpoint is a copy of this.

    Attributes:
        state: Every unknown on its natural scale, discrete ones included, then any figures that
            the plan tunes in warm-up.
        stream: The four words of the SFC64 generator that compiled code draws from.
        generator: What users' Python functions draw from.
        error: What a Python callback raised. The callback also sets the `STOP` slot.
        calls_python: Whether a Python callback is bound to it. Threads only slow such chains down.
        shares_work: Whether its routines have loops that other threads can help with.
        desk: Where the chain posts those loops. No checkpoint needs it.
        crew: Whatever the desk points into.
    """

    state: NDArray[np.float64]
    stream: NDArray[np.uint64]
    generator: np.random.Generator
    status: NDArray[np.int64] = field(default_factory=lambda: np.zeros(STATUS_SLOTS, np.int64))
    error: BaseException | None = None
    calls_python: bool = False
    shares_work: bool = False
    desk: NDArray[np.int64] = field(default_factory=lambda: np.zeros(DESK_WORDS, np.int64))
    crew: Any = None

    @classmethod
    def seeded(cls, size: int, seed: np.random.SeedSequence) -> Memory:
        """Fresh memory for a state of `size` numbers."""
        compiled, python = seed.spawn(2)
        stream = np.random.SFC64(compiled).state["state"]["state"].copy()
        return cls(np.zeros(size), stream, np.random.Generator(np.random.SFC64(python)))

    def forgive(self) -> bool:
        """Clear an error from a point where no chain need ever come, and say if there was one."""
        if not isinstance(self.error, Exception):
            return False
        self.error, self.status[STOP] = None, 0
        return True


class Bound:
    """A routine with the frame of one chain. Only that chain's thread may call it."""

    def __init__(self, address: int, frame: int, owners: Any = None) -> None:
        self.address = address
        self.frame = frame
        self.owners = owners  # Whatever the two addresses point into.
        self._call: Callable[[int | None, int | None, int], float] = SIGNATURE(address)

    def __call__(
        self, a: NDArray[np.float64] | None = None, b: NDArray[np.float64] | None = None
    ) -> float:
        """Call it from Python, on contiguous arrays of the lengths that it expects."""
        return self._call(
            None if a is None else a.ctypes.data, None if b is None else b.ctypes.data, self.frame
        )


class Routine(ABC):
    """A function that kernels call by address: generated code, or a wrapped Python function."""

    #: Roughly how many arithmetic operations a call costs. Budgets count this, never the clock.
    work: float = 1.0

    @abstractmethod
    def bind(self, memory: Memory) -> Bound:
        """Give it a frame, with scratch space of its own, that reads and writes `memory`."""
