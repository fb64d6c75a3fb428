"""What every kernel shares with the scan that runs it.

A kernel's transition is a routine like any other, `(_, _, frame)`. It moves the chain's state,
and returns its share of acceptances. It allocates nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mixwell.native.frame import (
    Address,
    Frame,
    Scratch,
    SharedIntegers,
    SharedStream,
    Vector,
    invoke,
    vector,
)
from mixwell.native.jit import Entry, inline, jit
from mixwell.native.routine import STOP, Bound, Memory, Routine
from mixwell.program import Target


class Context(Frame):
    """What the kernels of one chain have in common."""

    stream: SharedStream
    status: SharedIntegers
    nothing: Scratch  # For the arguments that a routine ignores.
    turn: int  # Counts transitions, so that a kernel can tell whether another has had a turn.

    adapting: bool
    scans: int  # Of warm-up.
    horizon: int  # Learning goes on at least until `scans` gets here,
    hurried: bool  # and if this is set, no longer.
    unsettled: int  # How many kernels need more warm-up.
    paused: bool  # A kernel wants Python to act after this scan.

    # Where a gradient kernel that runs alone has got to: see `chain.Landing`.
    height: float
    mass: float
    size: int
    landed: bool  # Its travel is over, and more warm-up costs more than a look at the others.

    # Statistics of the draw being made, in the order of `STATISTICS`.
    lp: float
    diverging: bool
    n_steps: int
    energy: float
    step_size: float
    tree_depth: int
    acceptance_rate: float
    reached_max_treedepth: bool


STATISTICS = tuple(Context.__annotations__)[list(Context.__annotations__).index("lp") :]


class Callee(Frame):
    """A bound routine, and how often it has been called."""

    address: Address
    frame: Address
    calls: int


@inline
def call(callee: Callee, a: Vector, b: Vector) -> float:
    """Call a routine."""
    callee.calls += 1
    return invoke(callee.address, a, b, callee.frame)


@inline
def stopped(context: Context) -> bool:
    """Whether the chain has been told to return at once."""
    return bool(context.status[STOP] != 0)


class BoundTarget(Frame):
    """A `Target` as one kernel sees it."""

    context: Context
    size: int
    density: Callee  # With the gradient, for a kernel that needs it.
    push: Callee
    pull: Callee
    pulled: Scratch
    fresh_at: int  # The turn at which the kernel's own copy of `x` and its density still hold.


@inline
def is_stale(target: BoundTarget) -> bool:
    """Whether the state may have changed since this kernel left it."""
    return target.fresh_at != target.context.turn


@jit
def pull(target: BoundTarget, x: Vector) -> None:
    """Read `x` from the state. A value that was rounded onto its bound stays as it was."""
    call(target.pull, target.context.nothing, target.pulled)
    for i in range(target.size):
        if math.isfinite(target.pulled[i]):
            x[i] = target.pulled[i]


@inline
def leave(target: BoundTarget, x: Vector, log_density: float, moved: bool) -> None:
    """End a transition at `x`."""
    context = target.context
    if moved:
        call(target.push, x, context.nothing)
    context.lp = log_density
    target.fresh_at = context.turn + 1


@inline
def chance(log_ratio: float) -> float:
    """The Metropolis acceptance probability. A NaN or infinite density is never moved to."""
    if log_ratio < 0.0:
        return math.exp(log_ratio)
    return 1.0 if log_ratio < math.inf else 0.0


@dataclass(frozen=True)
class Setting:
    """What a kernel is built into.

    Attributes:
        alone: No other kernel moves this chain.
    """

    context: Context
    memory: Memory
    alone: bool


class Kernel:
    """Python's side of a transition: it builds the frame, and acts between scans.

    Attributes:
        method: The name of the algorithm.
        names: The unknowns that it moves.
        transition: The routine that makes one move.
        settles: It decides for itself how much warm-up it needs, and is counted in
            `Context.unsettled` until then.
    """

    method: str
    names: tuple[str, ...]
    transition: Callee
    settles = False
    is_frozen = False
    has_trajectories = False

    def __init__(self, step: Any, setting: Setting) -> None:
        self.step = step
        self.setting = setting
        self.frames: list[Frame] = []  # All that a snapshot must reach.
        self.gradient_calls: Sequence[Callee] = ()
        self.density_calls: Sequence[Callee] = ()
        self.overhead = 0.0  # The kernel's own operations for each of those calls.
        self._bound: list[tuple[Callee, float, Bound]] = []

    def bind(self, routine: Routine) -> Callee:
        """Bind a routine to the chain, and count its work as this kernel's."""
        bound = routine.bind(self.setting.memory)
        callee = Callee(address=bound.address, frame=bound.frame)
        self._bound.append((callee, routine.work, bound))
        return callee

    def bind_target(self, target: Target, density: Routine) -> BoundTarget:
        """Bind a target."""
        self.names = target.names
        return BoundTarget(
            context=self.setting.context,
            size=target.size,
            density=self.bind(density),
            push=self.bind(target.push),
            pull=self.bind(target.pull),
            pulled=vector(target.size),
            fresh_at=-1,
        )

    def run_by(self, transition: Entry, frame: Frame) -> None:
        """Make `transition`, on `frame`, this kernel's move."""
        self.transition = Callee(address=transition.address, frame=frame.pointer)
        self.frames.append(frame)

    @property
    def work(self) -> float:
        """The operations that it has spent."""
        calls = sum(callee.calls for callee in (*self.gradient_calls, *self.density_calls))
        routines = sum(callee.calls * work for callee, work, _ in self._bound)
        return routines + calls * self.overhead

    def attend(self) -> None:
        """Do what the transition paused the chain for, if it was this one that did."""

    def freeze(self) -> None:
        """Let go of what only warm-up needs."""
        self.is_frozen = True

    def thaw(self) -> None:
        """Undo `freeze`, for more warm-up."""
        self.is_frozen = False

    def retry(self) -> str:
        """Get ready to do better after divergences, and say how; or say nothing."""
        return ""

    def describe(self) -> str:
        """What it does, with what warm-up chose."""
        return self.method
