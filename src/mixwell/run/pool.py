"""Where the chains run: on threads, on the user's executor, or on processes if Python is slow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mixwell.native.frame import Vector
from mixwell.run.job import Job
from mixwell.run.settings import Settings, whole
from mixwell.run.threads import Threads, cores
from mixwell.run.worker import Checkpoint, Leg, Order

if TYPE_CHECKING:
    from mixwell.run.executors import Remote

#: Processes take a second or so to start. They are worth that for more seconds of work than this,
WORTH_PROCESSES = 4.0
#: and where a scan takes longer than this, so that the user's function is what takes the time.
SLOW_SCAN = 2e-4
#: A leg lasts a second for each so many bytes of its checkpoints, which then cost little to copy.
_CHECKPOINT_BYTES = 4e7
#: In warm-up a checkpoint also holds recent draws. A chain goes on for a second for each so many
#: coordinates, and so mostly gets through without one, leaving its memory to the next chain.
_COORDINATES = 1e4


def thread_count(threads: int | None) -> int:
    """How many threads or processes may run at once."""
    return cores() if threads is None else whole("threads", threads, 1)


class Pool:
    """Runs the chains' orders. The draws do not depend on where."""

    def __init__(self, job: Job, settings: Settings, threads: int | None, executor: Any) -> None:
        self.job = job
        self.settings = settings
        self.count = min(thread_count(threads), settings.chains)
        self._checkpoint_bytes = 0
        self._remote: Remote | None = None
        self._local: Threads | None = None
        self._may_move = executor is None and self.count > 1 and job.program.portable
        if executor is None:
            self._local = Threads(job, settings, None if threads is None else thread_count(threads))
        else:
            self._connect(executor)

    @property
    def leg_seconds(self) -> float:
        """How long a leg of all chains should take."""
        usual = (self._remote or Threads).leg_seconds
        return max(usual, self._checkpoint_bytes / _CHECKPOINT_BYTES / self.count)

    @property
    def warm_up_seconds(self) -> float:
        """How long each chain should warm up for in one leg."""
        usual = self._remote.leg_seconds if self._remote else Threads.leg_seconds / 2
        size = sum(step.target.size for step in self.job.program.steps if hasattr(step, "target"))
        return max(usual, size / _COORDINATES)

    def advance(
        self,
        orders: Sequence[Order],
        checkpoints: Sequence[Checkpoint | None],
        out: tuple[Vector, Vector] | None = None,
    ) -> list[Leg]:
        """Carry out one order a chain. `out` takes the draws and statistics of all chains."""
        legs = self._advance(orders, checkpoints, out)
        parts = (part for leg in legs for part in (leg.checkpoint or {}).values())
        self._checkpoint_bytes = sum(part.nbytes for part in parts)
        return legs

    def _advance(
        self,
        orders: Sequence[Order],
        checkpoints: Sequence[Checkpoint | None],
        out: tuple[Vector, Vector] | None,
    ) -> list[Leg]:
        if self._remote is not None:
            from mixwell.run.executors import TransferError

            try:
                return self._remote.advance(orders, checkpoints, out)
            except TransferError:
                if self._local is None:
                    raise
                self._remote.close()
                self._remote = None
        assert self._local is not None
        return self._local.advance(orders, checkpoints, out)

    def consider_processes(self, legs: Sequence[Leg], scans_ahead: float) -> None:
        """Move the chains to processes if these legs show that that will pay."""
        if self._may_move and self._local is not None and self._local.calls_python:
            per_scan = sum(leg.seconds for leg in legs) / sum(leg.scans for leg in legs)
            if per_scan > SLOW_SCAN and per_scan * scans_ahead * len(legs) > WORTH_PROCESSES:
                self._may_move = False
                self._connect(None)

    def close(self) -> None:
        """Stop whatever is running."""
        for part in (self._local, self._remote):
            if part is not None:
                part.close()
        self._local = self._remote = None

    def _connect(self, executor: Any) -> None:
        from mixwell.run.executors import Processes, Remote

        self._remote = Remote(self.job, self.settings, Processes(executor, self.count))
