"""Chains on threads of this process, while the calling thread stays free to take Ctrl-C."""

from __future__ import annotations

import contextlib
import contextvars
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mixwell.native.frame import Integers, Vector
from mixwell.native.routine import STATUS_SLOTS, STOP, Memory
from mixwell.run.job import Job
from mixwell.run.settings import Settings
from mixwell.run.worker import Checkpoint, Leg, Order, Worker

if TYPE_CHECKING:
    from mixwell.codegen.crew import Crew

Result = TypeVar("Result")

#: How often a waiting thread wakes, since on Windows Ctrl-C does not end a wait.
POLL_SECONDS = 0.1
#: How long stopped chains get to leave compiled code. A Python function is not waited for.
_GRACE_SECONDS = 0.3


def cores() -> int:
    """How many cores this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Threads:
    """Runs each chain's orders on at most `threads` threads, by default one for each core.

    Those that the chains leave over help with their dearest loops.

    Attributes:
        leg_seconds: How long a leg should take: Ctrl-C loses no more than this.
    """

    leg_seconds = 0.25

    def __init__(self, job: Job, settings: Settings, threads: int | None) -> None:
        self.workers = [Worker(job.program, settings, index) for index in range(settings.chains)]
        self.threads = min(threads or cores(), settings.chains)
        self._helpers = _helpers([worker.memory for worker in self.workers], threads)
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._crew: list[threading.Thread] = []
        self._busy = False

    @property
    def calls_python(self) -> bool:
        return any(worker.memory.calls_python for worker in self.workers)

    def advance(
        self,
        orders: Sequence[Order],
        checkpoints: Sequence[Checkpoint | None],
        out: tuple[Vector, Vector] | None = None,
    ) -> list[Leg]:
        """Carry out one order a chain. `out` takes the draws and statistics of all chains."""
        legs: dict[int, Leg] = {}
        waiting = iter(range(len(orders)))
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

        def work() -> None:
            try:
                for index in waiting:
                    own = out and (out[0][index], out[1][index])
                    legs[index] = self.workers[index].advance(
                        orders[index], checkpoints[index], own
                    )
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

        # Threads that share the interpreter only get in each other's way.
        count = 1 if self.calls_python or orders[0].action == "start" else self.threads
        self._busy = True
        if self._helpers is not None and not self._crew:
            self._helpers.start()
        for _ in range(count):
            self._tasks.put(partial(contextvars.copy_context().run, work))
        while len(self._crew) < count:
            self._crew.append(threading.Thread(target=self._serve, name="mixwell", daemon=True))
            self._crew[-1].start()
        while count:
            with contextlib.suppress(Empty):
                if error := outcomes.get(timeout=POLL_SECONDS):
                    raise error
                count -= 1
        self._busy = False
        return [legs[index] for index in range(len(orders))]

    def close(self) -> None:
        """Stop the chains and let the threads end."""
        for worker in self.workers:
            worker.stop()
        for _ in self._crew:
            self._tasks.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._crew if self._busy else ():
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        if self._helpers is not None:
            self._helpers.close(_GRACE_SECONDS)

    def _serve(self) -> None:
        while task := self._tasks.get():
            task()


def _helpers(memories: Sequence[Memory], threads: int | None) -> Crew | None:
    """The threads beyond one a chain, if there are any and they would have work."""
    chains = len(memories)
    if (threads or cores()) <= chains or not memories[0].shares_work:
        return None
    from loky import cpu_count

    from mixwell.codegen.crew import Crew
    from mixwell.codegen.sharing import MOST_BLOCKS

    # Unlike `cores`, that count heeds a container's quota, which waiting helpers would use up.
    spare = min(threads or cpu_count(), MOST_BLOCKS * chains) - chains
    return Crew(memories, spare) if spare > 0 else None


def stoppable(function: Callable[[Integers], Result]) -> Result:
    """Call a function of a `Memory.status` on another thread, and set `STOP` there on Ctrl-C."""
    status = np.zeros(STATUS_SLOTS, np.int64)
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(function(status))
        except BaseException as error:
            outcome.set_exception(error)

    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=[work], name="mixwell", daemon=True)
    try:
        thread.start()
        while not wait([outcome], POLL_SECONDS).done:
            pass
    except KeyboardInterrupt:
        status[STOP] = 1
        if thread.is_alive():
            thread.join(_GRACE_SECONDS)
        raise
    return outcome.result()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the end of the block."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    caught: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt


class _Blas:
    """Keeps BLAS on one thread while any run is under way, so that its sums have one order."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.modules = 0
        self.controller: Any = None
        self.limits: list[Any] = []

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        from threadpoolctl import ThreadpoolController

        with self.lock:
            self.users += 1
            # Finding the libraries is slow, and only an import brings a new one.
            stale = self.modules != len(sys.modules)
            if stale:
                self.controller = ThreadpoolController().select(user_api="blas")
                self.modules = len(sys.modules)
            if stale or not self.limits:
                self.limits.append(self.controller.limit(limits=1))
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                while self.limits and not self.users:
                    self.limits.pop().restore_original_limits()


one_blas_thread = _Blas().limited
