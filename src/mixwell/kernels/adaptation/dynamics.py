"""The settings of a gradient kernel, the tuning of its step, and how well a setting mixes."""

from __future__ import annotations

import math

from mixwell.kernels.contract import chance, stopped
from mixwell.kernels.hamiltonian import ENERGY, POSITION, Hamiltonian, follow, launch, part
from mixwell.kernels.vectors import copy, fill
from mixwell.native.frame import LANES, Frame, Vector, lanes, vector
from mixwell.native.jit import inline, jit
from mixwell.native.random import uniform

START, TRAVEL, LEARN, TRIAL, FINISH, DONE = range(6)

#: How long HMC runs. A quarter turn, π/2, would give an independent draw of a normal; a little
#: more lets the tails of other targets mix.
LENGTH = 2.0
WIDEST_STEP = 2.2
#: The acceptance rate of `NUTS` and `HMC` steps that name none.
AIM = 0.8
HIGHEST_AIM = 0.98


class Tuning(Frame):
    """What the transition reads."""

    stage: int
    is_default: bool  # It chooses between HMC and NUTS, and may warp and retry.
    aim: float
    use_nuts: bool
    step: float
    widest: float
    nuts_step: float  # The last that NUTS was tuned to.
    updates: int  # Of the step, since what it should be last changed.
    max_depth: int
    depth_now: int  # The limit during warm-up.
    n_steps: int  # If zero, HMC runs for a random time around `length`.
    length: float
    upkeep: float  # What a draw costs besides its steps, in steps.


@inline
def stepping_share(tuning: Tuning) -> float:
    """The share of a draw's cost that goes on its steps."""
    return tuning.length / (tuning.length + tuning.upkeep * tuning.step)


@inline
def draw_path(system: Hamiltonian, tuning: Tuning) -> tuple[float, int]:
    """The size and the number of steps of an HMC trajectory."""
    if tuning.n_steps:
        return tuning.step, tuning.n_steps
    # A long path takes the narrow directions round several times, and must not keep time with them.
    jitter = min(0.8, 0.15 * tuning.length + 0.1 * max(tuning.length - LENGTH, 0.0))
    # The wider the step, the nearer the target is to a normal, and the path to a quarter turn.
    widest = tuning.step / math.sqrt(stepping_share(tuning))  # Were steps the only cost.
    normality = min(max(widest - 1.1, 0.0), 1.0)
    jitter, shortening = jitter * (1.0 - 0.5 * normality), 0.18 * normality
    u = uniform(system.target.context.stream)
    time = tuning.length * (1.0 - shortening) * (1.0 + jitter * (2.0 * u - 1.0))
    count = int(min(time / tuning.step, (1 << tuning.max_depth) - 1.0)) + 1
    return min(tuning.step, time / count), count


@jit
def search_step(system: Hamiltonian, tuning: Tuning) -> None:
    """Double or halve the step until one step's acceptance crosses a half (Hoffman and Gelman)."""
    system.current[ENERGY] = launch(system)
    tuning.updates = direction = 0
    for _ in range(200):
        good = chance(follow(system, system.moving, system.current, tuning.step, 1)) > 0.5
        enough = direction < 0 or 2.0 * tuning.step > min(1.0, tuning.widest)
        if (good and enough) or stopped(system.target.context):
            return
        tuning.step *= 2.0 if good else 0.5
        if not good and direction > 0:
            return
        direction = 1 if good else -1


@inline
def steer_step(tuning: Tuning, size: int, acceptance: float) -> None:
    """Robbins and Monro's (1951) recursion, with the gain for a rejection rate like step²."""
    aim = tuning.aim
    if tuning.is_default:
        # The fewer the dimensions, the more the rejections gather in the tails and hold them up.
        aim = min(0.94, 0.87 + 0.14 / math.sqrt(size))
        if tuning.use_nuts:
            aim -= 0.1 if tuning.stage == LEARN else 0.05
        else:  # Where steps are the lesser cost, more of them are worth it to save a rejection.
            aim = min(1.0 - (1.0 - aim) * stepping_share(tuning), HIGHEST_AIM)
    tuning.updates += 1
    gain = min(1.5, 0.5 / ((1.0 - aim) * (tuning.updates + 4.0)))
    if tuning.stage == TRAVEL:
        aim, gain = 0.7, 1.0
    step = tuning.step * math.exp(max(gain * (acceptance - aim), -0.7))
    # No step is fine enough for a wall or a jump in the density, and HMC must not chase one.
    least = min(0.1, 0.25 * tuning.nuts_step) if tuning.is_default and not tuning.use_nuts else 0.0
    tuning.step = min(max(step, least, 1e-100), tuning.widest)
    if tuning.use_nuts:
        tuning.nuts_step = tuning.step


class Gauge(Frame):
    """How far each coordinate has spread, and how far it leaps under the setting on trial."""

    seen: int
    origin: Vector
    sums: Vector
    squares: Vector
    draws: int
    steps: int
    leaps: Vector


def gauge(size: int) -> Gauge:
    """A gauge that has seen nothing."""
    return Gauge(**{name: vector(size) for name in ("origin", "sums", "squares", "leaps")})


@inline
def note(gauge: Gauge, system: Hamiltonian, before: Vector) -> None:
    """Take in a transition from `before`. Where a count is zero, its sums start afresh."""
    width = system.width
    x = part(system.current, POSITION, width)
    if gauge.seen == 0:
        copy(gauge.origin, x, width)
        fill(gauge.sums, 0.0, width)
        fill(gauge.squares, 0.0, width)
    if gauge.draws == 0:
        gauge.steps = 0
        fill(gauge.leaps, 0.0, width)
    for i in range(width // LANES):
        offset, leap = lanes(x)[i] - lanes(gauge.origin)[i], lanes(x)[i] - lanes(before)[i]
        lanes(gauge.sums)[i] += offset
        lanes(gauge.squares)[i] += offset * offset
        lanes(gauge.leaps)[i] += leap * leap
    gauge.seen += 1
    gauge.draws += 1
    gauge.steps += system.steps


@jit
def effective_share(gauge: Gauge, size: int) -> float:
    """Effective draws per draw of the slowest coordinate, from its correlation at lag one."""
    least = 0.75  # Tails mix no better than about this, however the middle leaps.
    # Among many noisy estimates, the least is too low.
    lift = math.exp(math.sqrt(0.5 * math.log(max(1.0, 0.1 * size)) / gauge.draws))
    for i in range(size):
        variance = gauge.squares[i] / gauge.seen - (gauge.sums[i] / gauge.seen) ** 2
        change = 0.5 * lift * gauge.leaps[i] / (gauge.draws * variance) if variance > 0.0 else 0.0
        if change < 1.0:
            least = min(least, change / (2.0 - change))
    return least
