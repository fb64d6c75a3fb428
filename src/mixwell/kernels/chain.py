"""One chain of a program: what the runner warms up, samples from, saves and restores."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixwell.errors import SettingError, StorageError
from mixwell.kernels import scan, steps
from mixwell.kernels.contract import STATISTICS, Callee, Context, Kernel, Setting
from mixwell.kernels.elementwise import ElementKernel
from mixwell.kernels.gradient import GradientKernel
from mixwell.kernels.gradient_free import WalkKernel
from mixwell.kernels.scan import Loop, Slot, Sweep
from mixwell.native.frame import Frame, Vector, vector
from mixwell.native.routine import Memory
from mixwell.program import Program, Step

#: Scans of burn-in, unless the only kernel decides for itself. A multiple of 16.
BURN_IN = 320
#: How many times as long burn-in may get while the joint density drifts.
MOST_BURN_IN = 32
#: The share of a warm-up of given length that is left for tuning step sizes.
FINAL_SHARE = 0.2


class DirectKernel(Kernel):
    """A routine that is a transition already."""

    def __init__(self, step: steps.Direct, setting: Setting) -> None:
        super().__init__(step, setting)
        self.method, self.names = step.method, step.names
        self.transition = self.bind(step.routine)


KERNELS: dict[type, Callable[[Any, Setting], Kernel]] = {
    steps.Gradient: GradientKernel,
    steps.NUTS: GradientKernel,
    steps.HMC: GradientKernel,
    steps.RandomWalk: WalkKernel,
    steps.GradientFree: WalkKernel,
    steps.Slice: ElementKernel,
    steps.ElementSlice: ElementKernel,
    steps.ElementWalk: ElementKernel,
    steps.Direct: DirectKernel,
}


@dataclass(frozen=True)
class StepReport:
    """What one step did.

    Attributes:
        kind: Its class in `steps`.
        acceptance: Its mean acceptance probability since warm-up ended.
        description: Its method, with what warm-up chose.
        gradients: How many it has used, warm-up included.
        evaluations: The same for log densities without a gradient.
    """

    label: str
    kind: type
    names: tuple[str, ...]
    acceptance: float
    description: str
    gradients: int
    evaluations: int


class Landing(NamedTuple):
    """Where warm-up has brought a chain.

    All is zero unless one gradient step moves everything, on a target with no tuned figures.

    Attributes:
        height: The mean log density of the latest draws.
        mass: The log of the mass around them, up to a constant: the height plus their entropy.
        size: How many coordinates there are.
    """

    height: float
    mass: float
    size: int


class _Link(Frame):
    """Strings frames together, so that one snapshot takes them all."""

    item: Frame
    rest: Frame


class Chain:
    """A program bound to the memory of one chain.

    The draws depend on the memory alone, and not on how the work is cut into calls. A call releases
    the GIL, and returns at once when `STOP` is set, abandoning the scan that it was in.

    Args:
        program: What to run.
        memory: Its state must hold the start by the time of the first scan.
        warmup: How many scans of warm-up. None lets the kernels decide.

    Attributes:
        statistics: The names of the columns of `stats`.
    """

    def __init__(self, program: Program, memory: Memory, warmup: int | None = None) -> None:
        self._context = Context(stream=memory.stream, status=memory.status, nothing=vector(1))
        leaves = list(_leaves(program.steps))
        self._setting = Setting(self._context, memory, alone=len(leaves) == 1)
        self._kernels: list[tuple[Kernel, Slot]] = []
        self._frames: list[Frame] = []
        self._warmup = warmup
        self._columns = sum(quantity.size for quantity in program.quantities)
        self._recorder = Kernel(None, self._setting)
        joint = program.log_density
        self._loop = Loop(
            sweep=self._sweep(program.steps),
            record=self._recorder.bind(program.record),
            joint=Callee() if joint is None else self._recorder.bind(joint),
            has_trajectories=any(kernel.has_trajectories for kernel, _ in self._kernels),
        )
        self.statistics = STATISTICS if self._loop.has_trajectories else STATISTICS[:1]
        self._context.unsettled = sum(kernel.settles for kernel, _ in self._kernels)
        self._plan_warm_up()
        scan.run.address  # noqa: B018 - Compiling belongs here, not to the first call.

    def _sweep(self, members: Sequence[Step], weights: Sequence[float] | None = None) -> Sweep:
        shares = np.ones(len(members)) if weights is None else np.asarray(weights, float)
        if shares.shape != (len(members),) or not np.all((shares > 0) & (shares < np.inf)):
            raise SettingError(f"a random scan needs one positive weight a step, not {weights}")
        slots = [self._slot(member) for member in members]
        for slot, following, share in zip(slots, slots[1:] + slots[:1], shares):
            slot.update(following=following, weight=share / shares.sum())
        return Sweep(context=self._context, count=len(slots), first=slots[0] if slots else Slot())

    def _slot(self, step: Step) -> Slot:
        if isinstance(step, steps.Scan | steps.RandomScan):
            sweep = self._sweep(step.steps, getattr(step, "weights", None))
            self._frames.append(sweep)
            run = scan.systematic_scan if isinstance(step, steps.Scan) else scan.random_scan
            return Slot(transition=Callee(address=run.address, frame=sweep.pointer))
        kernel = KERNELS[type(step)](step, self._setting)
        slot = Slot(transition=kernel.transition, is_kernel=True)
        self._kernels.append((kernel, slot))
        self._frames += kernel.frames
        return slot

    def _plan_warm_up(self) -> None:
        context, loop = self._context, self._loop
        done = context.scans
        if self._warmup is not None:
            horizon = done + round(self._warmup * (1 - FINAL_SHARE))
            context.update(horizon=horizon, hurried=True)
            loop.update(least=done + self._warmup, most=done + self._warmup)
        else:
            loop.most = sys.maxsize
            if done == 0 and self._kernels and not (self._setting.alone and context.unsettled):
                context.horizon = BURN_IN
                loop.furthest = BURN_IN * MOST_BURN_IN
        context.adapting = True
        self._attend()

    def _attend(self) -> None:
        """Do, between two scans of warm-up, what falls to Python."""
        context = self._context
        if context.paused:
            context.paused = False
            for kernel, _ in self._kernels:
                kernel.attend()
        if scan.is_warm(self._loop, context):
            context.adapting = False
            for kernel, slot in self._kernels:
                kernel.freeze()
                slot.update(accepted=0.0, calls_before=kernel.transition.calls)

    @property
    def warm(self) -> bool:
        """Whether warm-up is over."""
        return not self._context.adapting

    @property
    def warmup_scans(self) -> int:
        """How many scans warm-up has taken."""
        return self._context.scans

    @property
    def landing(self) -> Landing | None:
        """Where it has got to, or None while it is too soon to compare that with other chains."""
        context = self._context
        is_ready = context.landed or self.warm
        return Landing(context.height, context.mass, context.size) if is_ready else None

    def warm_up(
        self,
        limit: int,
        rows: Vector | None = None,
        stats: Vector | None = None,
        halts: bool = False,
    ) -> int:
        """Go on with warm-up for at most `limit` scans, and return how many it made.

        Args:
            limit: Fewer are made only when warm-up ends, or on `STOP`.
            rows: If given, takes the quantities of each scan.
            stats: If given, takes the statistics of each scan.
            halts: Also make no more once there is a `landing`.
        """
        done = 0
        while done < limit and not (self.warm or (halts and self._context.landed)):
            rest = [None if out is None else out[done:] for out in (rows, stats)]
            made = self._run(limit - done, 1, *rest)
            done += made
            self._attend()
            if made == 0:
                break
        return done

    def sample(self, rows: Vector, stats: Vector, thin: int = 1) -> int:
        """Fill each row with a draw, `thin` scans after the last, and return how many were filled.

        Divergences and steps are totalled over the scans of a draw.
        """
        if not self.warm:
            raise RuntimeError("warm-up is not over")
        return self._run(len(rows), thin, rows, stats)

    def _run(self, count: int, thin: int, rows: Vector | None, stats: Vector | None) -> int:
        arguments: list[Any] = []
        for out, columns in (rows, self._columns), (stats, len(self.statistics)):
            if out is None:
                arguments += [None, 0]
                continue
            fits = out.ndim == 2 and len(out) >= count and out.shape[1] >= columns
            if not (fits and out.dtype == np.float64 and out.flags.c_contiguous):
                raise ValueError(f"expected {count} contiguous rows of {columns} floats")
            arguments += [out, out.shape[1]]
        return int(scan.run(self._loop, count, thin, *arguments))

    def refresh(self) -> None:
        """Take note that something other than this chain has changed the state."""
        self._context.turn += 1

    def retry(self) -> str:
        """Begin more warm-up, so as to be rid of divergences, and say what will change.

        Where no step can change, the answer is empty and the chain stays warm.
        """
        changes = [change for kernel, _ in self._kernels if (change := kernel.retry())]
        if changes:
            self._context.unsettled = len(changes)
            self._plan_warm_up()
        return "; ".join(dict.fromkeys(changes))

    @property
    def work(self) -> float:
        """Roughly how many operations it has spent."""
        return self._recorder.work + sum(kernel.work for kernel, _ in self._kernels)

    @property
    def gradients(self) -> int:
        """How many gradients it has used."""
        return sum(_calls(kernel.gradient_calls) for kernel, _ in self._kernels)

    @property
    def evaluations(self) -> int:
        """How many log densities without a gradient it has used."""
        return sum(_calls(kernel.density_calls) for kernel, _ in self._kernels)

    def reports(self) -> list[StepReport]:
        """What each step did, in the order of the scan."""
        reports = []
        for kernel, slot in self._kernels:
            turns = kernel.transition.calls - slot.calls_before
            report = StepReport(
                label=kernel.step.label or f"{kernel.method}({', '.join(kernel.names)})",
                kind=type(kernel.step),
                names=kernel.names,
                acceptance=slot.accepted / turns if turns else float("nan"),
                description=kernel.describe(),
                gradients=_calls(kernel.gradient_calls),
                evaluations=_calls(kernel.density_calls),
            )
            reports.append(report)
        return reports

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """All that a fresh chain needs, beside a copy of the memory, to go on exactly as this."""
        frozen = np.array([kernel.is_frozen for kernel, _ in self._kernels], np.int64)
        return {"frozen": frozen, **self._linked().snapshot()}

    def restore(self, snapshot: dict[str, NDArray[Any]]) -> None:
        """Take over from a chain of the same program."""
        for (kernel, _), frozen in zip(self._kernels, snapshot["frozen"]):
            if frozen:
                kernel.freeze()
            elif kernel.is_frozen:
                kernel.thaw()
        try:
            self._linked().restore(snapshot)
        except ValueError as error:
            raise StorageError(
                "the stored sampler is not the one that this model gets from this version of "
                "mixwell, so the run cannot go on; its draws can still be read"
            ) from error

    def _linked(self) -> Frame:
        linked: Frame = self._loop
        for frame in self._frames:
            linked = _Link(item=frame, rest=linked)
        return linked


def _calls(callees: Sequence[Callee]) -> int:
    return sum(callee.calls for callee in callees)


def _leaves(members: Sequence[Step]) -> Iterator[Step]:
    for step in members:
        if isinstance(step, steps.Scan | steps.RandomScan):
            yield from _leaves(step.steps)
        else:
            yield step
