"""Statements as a routine that kernels can call."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.codegen import machine
from mixwell.codegen.cost import cost
from mixwell.codegen.emitter import Emitter
from mixwell.codegen.fusion import fuse
from mixwell.codegen.lowering import lower
from mixwell.codegen.sharing import Shared, share
from mixwell.codegen.vectorise import vectorise
from mixwell.codegen.writer import Slot
from mixwell.errors import ModelError
from mixwell.ir import Body, Buffer, Statement
from mixwell.ir.statements import Check, Declare, writes_of
from mixwell.native.routine import STOP, Bound, Memory, Routine

_IN_REGISTERS = 8  # The gradient of an input this small is added up locally, and written once.
_CHEAP = 3e4  # Operations, which take about as long as a call from Python does.
_ALIGNMENT = 8  # Numbers in a cache line.


def offsets(buffers: Iterable[Buffer]) -> dict[Buffer, int]:
    """Where each buffer begins when they lie end to end."""
    placed, offset = {}, 0
    for buffer in buffers:
        placed[buffer] = offset
        offset += buffer.size
    return placed


def aligned_zeros(count: int) -> NDArray[np.float64]:
    """Zeros that start on a cache line."""
    padded = np.zeros(count + _ALIGNMENT)
    skip = -padded.ctypes.data // 8 % _ALIGNMENT
    return padded[skip : skip + count]


class BoundCode(Bound):
    """Generated code with its frame, which also records why a check last failed."""

    def __init__(self, address: int, words: NDArray[np.int64], frame: _Frame) -> None:
        super().__init__(address, words.ctypes.data, words)
        self._frame = frame

    def fault(self) -> ModelError | None:
        """The check that failed most recently, if one has since this was last asked."""
        frame = self._frame
        faults = [_take_fault(frame.checks, frame.record), *(b.fault() for b in frame.blocks)]
        return next(filter(None, faults), None)


def _take_fault(checks: list[Check], record: NDArray[np.float64]) -> ModelError | None:
    code, record[0] = int(record[0]), 0
    if not code:
        return None
    check = checks[code - 1]
    values = record[1 : 1 + len(check.values)].tolist()
    return ModelError(check.fault.describe(*values), check.fault.position)


class Generated(Routine):
    """Statements, compiled when first bound. The routine returns what they add to `ir.RESULT`.

    Args:
        a: The root buffers that lie end to end behind the first pointer, as doubles.
        b: The same for the second pointer. The two must not overlap each other or the state.
        state: Root buffers in the chain's state, with their offsets.
        gradient: Fill the second pointer with the result's gradient in the buffers of `a`, or in
            those of them that are listed.
        seldom: It is called only some hundreds of times, so a cheap one is left as plain loops,
            which compile several times as fast.
    """

    def __init__(
        self,
        body: Iterable[Statement],
        *,
        a: Sequence[Buffer] = (),
        b: Sequence[Buffer] = (),
        state: Mapping[Buffer, int] | None = None,
        gradient: bool | Sequence[Buffer] = False,
        seldom: bool = False,
    ) -> None:
        self.body, self._seldom = tuple(body), seldom
        inputs = a if gradient is True else gradient or ()
        self._gradients = {x: Buffer(f"d_{x.name}", x.shape) for x in inputs}
        regions = {
            "state": state or {},
            "a": offsets(a),
            "b": offsets(self._gradients.values() if gradient else b),
        }
        self._arguments = {
            buffer: (region, offset)
            for region, placed in regions.items()
            for buffer, offset in placed.items()
        }
        self._machine = machine.machine()
        self._is_of_chain = state is not None

    @cached_property
    def statements(self) -> Body:
        """The loops that run, which `ir.listing` shows."""
        with machine.lock:
            lowered = self._lowered()
            if self._seldom and cost(lowered) < _CHEAP:
                return lowered
            return vectorise(fuse(lowered), self._machine.lanes)

    def _lowered(self) -> Body:
        from mixwell.codegen.evaluate import evaluate

        totals = {}
        with ir.recording() as before:
            for x, gradient in self._gradients.items():
                totals[x] = Buffer(gradient.name, x.shape) if x.size <= _IN_REGISTERS else gradient
                if totals[x] is gradient:
                    ir.assign(gradient, ir.Tensor(x.shape, ir.const(0.0)))
                else:
                    ir.emit(Declare(totals[x], zero=True))
        with ir.recording() as after:
            for x, gradient in self._gradients.items():
                for at in np.ndindex(x.shape) if totals[x] is not gradient else ():
                    ir.store(gradient, at, totals[x][at])
        return (*before, *lower(self.body, evaluate, totals, self._machine.lanes), *after)

    @cached_property
    def work(self) -> float:  # type: ignore[override]
        return 1.0 + cost(self.statements)

    @cached_property
    def _emitted(self) -> tuple[_Function, frozenset[Buffer]]:
        """The function, and the buffers that it has in common with the blocks of its loops."""
        body, common = self.statements, frozenset[Buffer]()
        # Only a chain's densities are called often enough to repay the extra compiling.
        if self._is_of_chain and ir.RESULT in writes_of(body):
            body, common = share(body, self._machine.lanes)
        return _Function(body, self._arguments, self._machine), common

    @property
    def text(self) -> str:
        """The LLVM assembly."""
        return self._emitted[0].text

    def bind(
        self, memory: Memory, arrays: Mapping[Buffer, NDArray[Any]] | None = None
    ) -> BoundCode:
        """`arrays` has contiguous storage, of the buffer's type, for any further root buffers."""
        with machine.lock:
            function, common = self._emitted
            homes = {buffer: aligned_zeros(buffer.size) for buffer in common}
            return function.bind(memory, {**homes, **(arrays or {})})


class _Function:
    """The text of some statements, and what its frame must hold."""

    def __init__(
        self, body: Body, arguments: Mapping[Buffer, tuple[str, int]], target: machine.Machine
    ) -> None:
        emitter = Emitter(body, arguments, target)
        self.text, self.slots, self.checks = (
            emitter.out.text(),
            [*emitter.out.slots],
            emitter.checks,
        )
        self.target = target
        shared = (slot.content for slot in self.slots if isinstance(slot.content, Shared))
        self.pieces = {loop: _Function(loop.piece, arguments, target) for loop in shared}

    def bind(self, memory: Memory, arrays: Mapping[Buffer, NDArray[Any]]) -> BoundCode:
        code = machine.assemble(self.text, self.target)
        frame = _Frame(memory, self, arrays)
        frame.kept.append(code)
        return BoundCode(code.address, np.array([*map(frame.word, self.slots), 0], np.int64), frame)


class _Frame:
    """Fills the slots of one frame, and keeps alive what they point to."""

    def __init__(
        self, memory: Memory, function: _Function, arrays: Mapping[Buffer, NDArray[Any]]
    ) -> None:
        self.memory, self.function, self.arrays = memory, function, arrays
        self.checks = function.checks
        self.record = np.zeros(1 + max((len(check.values) for check in self.checks), default=0))
        self.kept: list[Any] = []
        self.callees: dict[Routine, Bound] = {}
        self.blocks: list[BoundCode] = []

    def word(self, slot: Slot) -> int:
        content: Any = slot.content
        match slot.kind:
            case "integer":
                return int(content)
            case "real":
                return int(struct.unpack("q", struct.pack("d", content))[0])
            case "function":
                return int(content())
            case "memory":
                return self._address(getattr(self.memory, content))
            case "data":
                return self._address(self._data(content))
            case "scratch":
                return self._address(aligned_zeros(content[1]))
            case "fault":
                return self._address(self.record)
            case "alarm":
                return self._alarm()
            case "job":
                return self._address(self._job(content))
        if content not in self.callees:
            self.callees[content] = content.bind(self.memory)
        return (
            self.callees[content].address if slot.kind == "routine" else self.callees[content].frame
        )

    def _address(self, array: NDArray[Any]) -> int:
        self.kept.append(array)
        return int(array.ctypes.data)

    def _data(self, buffer: Buffer) -> NDArray[Any]:
        from mixwell.codegen.evaluate import contents

        if buffer in self.arrays:
            return self.arrays[buffer]
        assert not buffer.roots, f"the routine was not told where {buffer} lives"
        return contents(buffer)

    def _job(self, loop: Shared) -> NDArray[np.int64]:
        from mixwell.codegen.crew import job

        piece, numbers = self.function.pieces[loop], np.arange(loop.count, dtype=np.int64)[:, None]
        blocks = [piece.bind(self.memory, {**self.arrays, loop.block: k}) for k in numbers]
        self.blocks += blocks
        return job(blocks, self.memory)

    def _alarm(self) -> int:
        memory, checks, record = self.memory, self.checks, self.record

        def stop() -> None:
            memory.status[STOP] = 1
            memory.error = memory.error or _take_fault(checks, record.copy())

        callback = ctypes.CFUNCTYPE(None)(stop)
        self.kept.append(callback)
        return int(ctypes.cast(callback, ctypes.c_void_p).value or 0)
