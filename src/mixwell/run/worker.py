"""One chain, advanced a short leg at a time, with a checkpoint at the end of each leg."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixwell.errors import MixwellError, SamplingError, StorageError
from mixwell.kernels.chain import Chain, Landing, StepReport
from mixwell.native.frame import Vector
from mixwell.native.routine import STOP, Memory
from mixwell.program import Program
from mixwell.run.settings import Settings

#: All that a chain needs to go on exactly, in any process.
Checkpoint: TypeAlias = Mapping[str, NDArray[Any]]

#: The work that is surely done within a leg's time, however long a scan takes.
_BRIEF_WORK = 2e7
#: How many times as many scans a call may be given as the one that was timed before it.
GROWTH = 16


@dataclass(frozen=True)
class Order:
    """What a chain is to do next.

    Attributes:
        seconds: For about how long to warm up. The draws do not depend on it.
        halts: Warm up no further than to a landing.
        draws: How many to keep.
        init: The values to start from.
        state: Or else the whole state to start from.
    """

    action: Literal["start", "warm_up", "sample", "retry"]
    seconds: float = 0.0
    halts: bool = False
    draws: int = 0
    init: Mapping[str, Any] = field(default_factory=dict)
    state: Sequence[float] | None = None


@dataclass
class Leg:
    """What came of an order.

    Attributes:
        checkpoint: None if the chain was stopped before the end.
        rows: The start, the draws of warm-up if they are wanted, or the kept draws.
        scans: How many this leg made. The other counts are the chain's totals.
        change: What a retry changed.
        error: What stopped the chain, unless that was the runner.
    """

    rows: Vector
    stats: Vector | None = None
    checkpoint: Checkpoint | None = None
    warm: bool = False
    landing: Landing | None = None
    scans: int = 0
    seconds: float = 0.0
    work: float = 0.0
    warmup_scans: int = 0
    statistics: tuple[str, ...] = ()
    reports: list[StepReport] = field(default_factory=list)
    change: str = ""
    error: BaseException | None = None


class Worker:
    """The chain of number `index`. Making one compiles whatever the program needs."""

    def __init__(self, program: Program, settings: Settings, index: int) -> None:
        self.program = program
        self.settings = settings
        seed = np.random.SeedSequence(settings.seed, spawn_key=(index,))
        self.memory = Memory.seeded(program.state_size, seed)
        self.chain = Chain(program, self.memory, settings.warmup)
        for routine in program.routines if index == 0 else ():
            routine.bind(self.memory)
        self.width = sum(quantity.size for quantity in program.quantities)
        self._checkpoint: Checkpoint | None = None
        self._stride = 1

    def advance(
        self, order: Order, checkpoint: Checkpoint | None, out: tuple[Vector, Vector] | None = None
    ) -> Leg:
        """Carry out an order from a checkpoint. Kept draws go into `out`, if that is given."""
        if checkpoint is not None and checkpoint is not self._checkpoint:
            self._restore(checkpoint)
        self._checkpoint = None
        began = time.perf_counter()
        leg = Leg(np.empty((0, self.width)))
        try:
            if order.action == "start":
                self._start(leg, order)
            elif order.action == "warm_up":
                self._warm_up(leg, began + order.seconds, order.halts)
            elif order.action == "sample":
                self._sample(leg, order.draws, out)
            else:
                leg.change = self.chain.retry()
        except MixwellError as error:
            leg.error = error
        leg.seconds = time.perf_counter() - began
        if leg.error or self.memory.status[STOP]:
            leg.error = self.memory.error or leg.error or SamplingError("the chain was stopped")
            return leg
        chain = self.chain
        leg.checkpoint = self._checkpoint = self._snapshot(order.action != "start")
        leg.warm, leg.work, leg.warmup_scans = chain.warm, chain.work, chain.warmup_scans
        leg.statistics, leg.reports = tuple(chain.statistics), chain.reports()
        leg.landing = chain.landing
        return leg

    def stop(self) -> None:
        """Make the chain abandon its leg. Any thread may call this."""
        self.memory.status[STOP] = 1

    def _start(self, leg: Leg, order: Order) -> None:
        memory = self.memory
        if self.chain.warmup_scans:  # It starts again, and keeps only its random streams.
            memory.state[:] = 0
            self.chain, self._stride = Chain(self.program, memory, self.settings.warmup), 1
        if order.state is None:
            row = self.program.start(memory, order.init)
        else:
            row, memory.state[:] = None, order.state
        if row is None:
            self.program.record.bind(memory)(None, row := np.empty(self.width))
        leg.rows = row[None]

    def _warm_up(self, leg: Leg, deadline: float, halts: bool) -> None:
        chain, parts = self.chain, [leg.rows]
        while not (chain.warm or (halts and chain.landing) or self.memory.status[STOP]):
            began, stride = time.perf_counter(), self._stride
            rows = np.empty((stride, self.width)) if self.settings.keep_warmup else None
            made = chain.warm_up(stride, rows, halts=halts)
            leg.scans += made
            if rows is not None:
                parts.append(rows[:made])
            now = time.perf_counter()
            in_time = stride * max(deadline - now, deadline - began) / max(now - began, 1e-6)
            surely = _BRIEF_WORK * chain.warmup_scans / max(chain.work, 1.0)
            self._stride = max(1, int(min(in_time, max(GROWTH * stride, surely), 4096)))
            if now >= deadline:
                break
        leg.rows = np.concatenate(parts)

    def _sample(self, leg: Leg, draws: int, out: tuple[Vector, Vector] | None) -> None:
        widths = self.width, len(self.chain.statistics)
        rows, stats = out or (np.empty((draws, width)) for width in widths)
        made = self.chain.sample(rows, stats, self.settings.thin)
        leg.rows, leg.stats, leg.scans = rows[:made], stats[:made], made * self.settings.thin

    def _snapshot(self, has_moved: bool) -> Checkpoint:
        """A checkpoint. Until the first scan, the kernels are as those of any fresh chain."""
        memory, kernels = self.memory, self.chain.snapshot() if has_moved else {}
        generator = memory.generator.bit_generator.state
        spare = np.array([generator["has_uint32"], generator["uinteger"]], np.uint64)
        return {
            "state": memory.state.copy(),
            "stream": memory.stream.copy(),
            "generator": np.concatenate([generator["state"]["state"], spare]),
            **{f"kernels_{name}": part for name, part in kernels.items()},
        }

    def _restore(self, checkpoint: Checkpoint) -> None:
        memory = self.memory
        shapes = {"state": memory.state.shape, "stream": memory.stream.shape, "generator": (6,)}
        if any(np.shape(checkpoint.get(name, 0)) != shape for name, shape in shapes.items()):
            raise StorageError("the stored state of the chains does not fit this model")
        prefix = "kernels_"
        kernels = {k.removeprefix(prefix): v for k, v in checkpoint.items() if k.startswith(prefix)}
        if kernels:
            self.chain.restore(kernels)
        memory.state[:], memory.stream[:] = checkpoint["state"], checkpoint["stream"]
        *words, has_uint32, uinteger = checkpoint["generator"].tolist()
        memory.generator.bit_generator.state = {
            "bit_generator": "SFC64",
            "state": {"state": np.array(words, np.uint64)},
            "has_uint32": has_uint32,
            "uinteger": uinteger,
        }
