"""Where a chain keeps each unknown, and routines that read and write them there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from mixwell import codegen
from mixwell.ir import Buffer, Statement
from mixwell.native.routine import Memory


class State:
    """The layout of `Memory.state`. It may grow until the plan is complete."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        for buffer in buffers:
            self.add(buffer)

    def add(self, buffer: Buffer) -> Buffer:
        self.offsets[buffer] = self.size
        self.size += buffer.size
        return buffer

    def view(self, memory: Memory, buffer: Buffer) -> NDArray[np.float64]:
        """One buffer's part of a chain's state."""
        offset = self.offsets[buffer]
        return memory.state[offset : offset + buffer.size].reshape(buffer.shape)

    def point(self, memory: Memory) -> dict[Buffer, NDArray[np.float64]]:
        return {buffer: self.view(memory, buffer) for buffer in self.offsets}

    def routine(
        self,
        body: Iterable[Statement],
        *,
        a: Sequence[Buffer] = (),
        b: Sequence[Buffer] = (),
        gradient: bool = False,
        seldom: bool = False,
    ) -> codegen.Generated:
        return codegen.Generated(
            body, a=a, b=b, state=self.offsets, gradient=gradient, seldom=seldom
        )
