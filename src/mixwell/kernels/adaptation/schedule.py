"""The warm-up of a gradient kernel.

1. Travel with shallow trees, refitting the metric often, until the density stops climbing.
2. Learn the map in growing windows, for as long as it gets better.
3. Try HMC, at longer and longer lengths while that pays, against NUTS.
4. Finish tuning the step size of the winner.
"""

from __future__ import annotations

import math

from mixwell.kernels.adaptation.curvature import refit_curvature
from mixwell.kernels.adaptation.dynamics import (
    DONE,
    FINISH,
    LEARN,
    LENGTH,
    TRAVEL,
    TRIAL,
    Gauge,
    Tuning,
    effective_share,
    note,
    search_step,
    steer_step,
)
from mixwell.kernels.adaptation.fisher import refit
from mixwell.kernels.adaptation.skew import MANY, refit_warp
from mixwell.kernels.adaptation.window import Fitter
from mixwell.kernels.hamiltonian import DENSITY, GRADIENT, POSITION, Hamiltonian, part, renew
from mixwell.kernels.metric import SMALL
from mixwell.kernels.vectors import add_scaled, copy
from mixwell.native.frame import Frame, Scratch, Vector, shifted
from mixwell.native.jit import inline, jit

TRAVEL_WINDOW = 8
MOST_TRAVEL = 600
#: No proper target has a scale beyond this.
RUNAWAY = 1e80
FIRST_WINDOW = 16
MOST_LEARNING = 1500
MOST_RELAPSES = 6
#: How often `Target.retune` is called in all, and how often once travel is over.
RETUNES, LATE_RETUNES = 4, 2
TRIAL_WINDOW = 40
#: A longer path is tried while a draw is worth less than this share of an independent one.
SLOW = 0.2
#: The angle by which a path should turn the slowest coordinate. More would hold up the others.
BEST_TURN = 1.4
#: A chain that has spent fewer operations is not held up for a comparison with the others.
WORTH_A_HALT = 2e6
#: The path for `MANY` nearly normal coordinates, whose steps are short all the same: about a
#: quarter turn. More would help the middle at the tails' cost.
SHORT_LENGTH = 1.75


class Schedule(Frame):
    """How far warm-up has come."""

    fitter: Fitter
    gauge: Gauge
    before: Scratch  # The place of the point before the transition.
    positions: Vector  # A ring like the fitter's, for `Target.retune`.
    weighs: bool  # The density has the same constant in every chain.
    retunes: int  # How many calls of it are left,
    wants_retune: bool  # and whether one is due.

    draws: int  # In this stage.
    first_row: int  # The first of the fitter's rows from this stage.
    window: int
    window_draws: int
    window_moves: int
    divergences: int
    climb: float
    heights: float  # The sum of the window's log densities.
    highest: float  # The log density, by the time that learning began.
    relapses: int  # How often learning has gone back to travelling.

    # Effective draws per step of NUTS, and of HMC at the length tried before.
    nuts_yield: float
    hmc_yield: float


@inline
def enter(schedule: Schedule, tuning: Tuning, stage: int, window: int) -> None:
    tuning.stage, schedule.window = stage, window
    schedule.draws, schedule.first_row = 0, schedule.fitter.stored


@inline
def set_out(system: Hamiltonian, tuning: Tuning, schedule: Schedule) -> None:
    enter(schedule, tuning, TRAVEL, TRAVEL_WINDOW)
    tuning.use_nuts, tuning.depth_now = tuning.use_nuts or tuning.is_default, 3
    schedule.window_draws = schedule.window_moves = schedule.gauge.seen = 0
    schedule.climb, schedule.highest = 0.0, system.current[DENSITY]


@inline
def was_still_travelling(system: Hamiltonian, tuning: Tuning, schedule: Schedule) -> bool:
    """Whether the chain has found much higher ground than where it began to learn."""
    density, context = system.current[DENSITY], system.target.context
    if tuning.stage == TRAVEL:
        schedule.highest = max(schedule.highest, density)
    elif context.hurried and context.scans > 0.6 * context.horizon:
        return False
    rise = (density - schedule.highest) / (4.0 + 3.0 * math.sqrt(system.target.size))
    return (
        rise > 1.0 + schedule.relapses
        and schedule.relapses < MOST_RELAPSES
        and not schedule.fitter.centred
    )


@jit
def begin(system: Hamiltonian, tuning: Tuning, schedule: Schedule) -> None:
    """Guess a metric from one gradient, and find a step that works with it."""
    gradient = part(system.current, GRADIENT, system.width)
    for i in range(system.target.size):
        # A small gradient may only mean that the point is near the middle.
        slope = abs(gradient[i]) * system.metric.scale[i]
        if 1.0 < slope < math.inf:
            system.metric.scale[i] /= math.sqrt(slope)
    renew(system)
    search_step(system, tuning)
    set_out(system, tuning, schedule)


@inline
def store(system: Hamiltonian, schedule: Schedule) -> None:
    """Keep the draw. Among other kernels, keep the move: it shows the conditional's scale."""
    fitter, width = schedule.fitter, system.width
    place = (fitter.stored % fitter.capacity) * width
    x, gradient = shifted(fitter.draws, place), shifted(fitter.gradients, place)
    copy(x, part(system.current, POSITION, width), width)
    copy(gradient, part(system.current, GRADIENT, width), width)
    if fitter.centred:
        if schedule.retunes:
            copy(shifted(schedule.positions, place), x, width)
        add_scaled(x, -1.0, part(schedule.before, POSITION, width), width)
        add_scaled(gradient, -1.0, part(schedule.before, GRADIENT, width), width)
    fitter.stored += 1


@inline
def is_level(schedule: Schedule) -> bool:
    """Whether this window has climbed no more than chance would."""
    return schedule.climb < 1.0 + math.sqrt(schedule.fitter.size)


@inline
def review_travel(system: Hamiltonian, tuning: Tuning, schedule: Schedule, late: bool) -> None:
    arrived = (
        is_level(schedule) and schedule.draws >= 2 * TRAVEL_WINDOW and schedule.window_moves >= 4
    )
    # Shallow trees are the cheap way to the moves that a first dense fit needs.
    size, rows = system.target.size, schedule.fitter.stored - schedule.first_row
    if size <= 2 * SMALL and schedule.fitter.misfit > 0.5 and rows < 1.5 * size + 6:
        arrived = False
    tuning.depth_now = 4 + schedule.draws // 100
    schedule.window = max(TRAVEL_WINDOW, schedule.draws // 6)
    if schedule.fitter.growth > 20.0:  # A wide direction is still opening out.
        arrived, schedule.window = False, TRAVEL_WINDOW
    if schedule.fitter.largest > RUNAWAY:
        # There is nothing to learn of an improper target: draw cheaply, for the verdict to see.
        tuning.use_nuts &= not tuning.is_default
        enter(schedule, tuning, FINISH, 1)
    elif arrived or late or schedule.draws >= MOST_TRAVEL:
        enter(schedule, tuning, LEARN, FIRST_WINDOW)
        schedule.first_row -= schedule.window_moves
        schedule.retunes, tuning.depth_now = min(schedule.retunes, LATE_RETUNES), 5
    elif schedule.retunes > LATE_RETUNES and schedule.draws >= 4 * TRAVEL_WINDOW:
        # It may be the figures from the start that make the going slow.
        schedule.wants_retune = system.target.context.paused = True


@inline
def review_learning(system: Hamiltonian, tuning: Tuning, schedule: Schedule, late: bool) -> None:
    fitter, context, gauge = schedule.fitter, system.target.context, schedule.gauge
    share, steps = effective_share(gauge, fitter.size), gauge.steps / gauge.draws
    near_normal = fitter.misfit < 0.1 and fitter.worst_misfit < 0.4 and share > 0.1
    near_normal &= schedule.divergences == 0
    is_easy = near_normal and fitter.size > MANY
    if tuning.is_default and fitter.size > MANY:
        tuning.length = SHORT_LENGTH if is_easy else LENGTH
    improving = fitter.loss < 0.6 * fitter.former_loss and fitter.former_loss > 0.05
    needed = 70 if fitter.misfit < 0.02 else 120 if near_normal else 200
    needed += 100 * (share < 0.1)
    learnt = schedule.draws >= (MOST_LEARNING if improving else needed)
    schedule.window += schedule.window // 2
    tuning.depth_now += 1
    if not (late or (learnt and context.scans >= context.horizon)):
        gauge.seen = 0
        if tuning.is_default:
            is_brisk = share > 0.12 and steps * tuning.step < 2.5 * LENGTH
            tuning.use_nuts = not (near_normal or (is_brisk and schedule.divergences == 0))
        has_time = not context.hurried or context.scans < 0.6 * context.horizon
        if schedule.retunes and schedule.draws > FIRST_WINDOW and has_time and not is_easy:
            schedule.wants_retune = context.paused = True
        return
    tuning.depth_now = tuning.max_depth
    enter(schedule, tuning, TRIAL if tuning.is_default else FINISH, TRIAL_WINDOW)
    schedule.hmc_yield = schedule.nuts_yield = 0.0
    if tuning.is_default and tuning.use_nuts:
        schedule.nuts_yield = share / steps
        tuning.use_nuts, tuning.length = False, max(LENGTH, 0.5 * steps * tuning.step)


@inline
def review_trial(system: Hamiltonian, tuning: Tuning, schedule: Schedule) -> None:
    gauge = schedule.gauge
    share = effective_share(gauge, system.target.size)
    result = share * gauge.draws / gauge.steps
    if schedule.divergences:
        tuning.widest = tuning.step = 0.7 * tuning.step
    is_walled = schedule.divergences > 2  # Even the finest retries fail, and often.
    has_room = not is_walled and 4.0 * tuning.length < tuning.step * (1 << tuning.max_depth)
    if result < 0.9 * schedule.hmc_yield:
        tuning.length *= 0.5
    elif share < SLOW and has_room and schedule.draws < 4 * TRIAL_WINDOW:
        schedule.hmc_yield, tuning.length = result, 2.0 * tuning.length
        return
    elif share > SLOW and tuning.step < 1.0 and tuning.length != SHORT_LENGTH:
        # (With wider steps or that length, the target is nearly normal and a low share is noise.)
        # A normal that a path turns by an angle gives a share of the squared tangent of its half.
        tuning.length *= max(1.0, BEST_TURN / (2.0 * math.atan(math.sqrt(share))))
    # The gauge misses how slowly NUTS mixes the tails.
    if schedule.nuts_yield > 2.0 * max(result, schedule.hmc_yield):
        tuning.use_nuts, tuning.step = True, min(tuning.nuts_step, tuning.widest)
        enter(schedule, tuning, FINISH, TRIAL_WINDOW)
    else:
        enter(schedule, tuning, FINISH, 1)


@inline
def weigh(system: Hamiltonian, schedule: Schedule, travelling: bool) -> None:
    """Say how much mass lies here. The diagonal scale gives the entropy, correlations and all."""
    target, fitter = system.target, schedule.fitter
    context = target.context
    context.height = context.mass = schedule.heights / schedule.window_draws
    context.size = target.size
    for i in range(target.size):
        context.mass += math.log(fitter.trial.scale[i])
    # A chain that drifts along a level direction may never count as having arrived.
    is_adrift = schedule.draws >= 6 * TRAVEL_WINDOW and is_level(schedule)
    if (
        (is_adrift or not travelling)
        and not context.landed
        and fitter.cost * target.density.calls > WORTH_A_HALT
    ):
        context.landed = context.paused = True


@inline
def review_map(system: Hamiltonian, tuning: Tuning, schedule: Schedule, late: bool) -> None:
    fitter, stream = schedule.fitter, system.target.context.stream
    travelling = tuning.stage == TRAVEL
    rows = fitter.stored - schedule.first_row
    rows = max(rows // 2, min(rows, 2 * fitter.size)) if travelling else rows - rows // 5
    rows = min(max(rows, schedule.window_moves), fitter.stored, fitter.capacity)
    refit(fitter, system.metric, system.warp, stream, rows, travelling)
    if not fitter.centred:
        refit_curvature(fitter, system.metric, system.target, travelling)
    if schedule.weighs and not fitter.centred:
        weigh(system, schedule, travelling)
    if tuning.is_default and not (travelling or fitter.centred):
        refit_warp(fitter, system.metric, system.warp, stream, rows)
    renew(system)
    tuning.updates = min(tuning.updates, 12 if travelling else 40)
    if travelling or fitter.loss < 0.5 * fitter.former_loss:
        search_step(system, tuning)
    if travelling:
        review_travel(system, tuning, schedule, late)
    else:
        review_learning(system, tuning, schedule, late)


@jit
def adapt(system: Hamiltonian, tuning: Tuning, schedule: Schedule, acceptance: float) -> None:
    """Learn from one transition."""
    context, stage = system.target.context, tuning.stage
    steer_step(tuning, system.target.size, acceptance)
    schedule.draws += 1
    if stage == FINISH:
        if schedule.draws >= schedule.window and not context.hurried:
            tuning.stage = DONE
            context.unsettled -= 1
        return
    if was_still_travelling(system, tuning, schedule):
        schedule.relapses += 1
        system.warp.active = False
        renew(system)
        set_out(system, tuning, schedule)
        return
    schedule.heights = system.current[DENSITY] + (
        schedule.heights if schedule.window_draws else 0.0
    )
    schedule.window_draws += 1
    schedule.divergences += system.diverged and schedule.window_draws > 8
    schedule.fitter.credit += (
        (4.0 if system.saturated else 0.5) * schedule.fitter.cost * system.steps
    )
    if stage != TRAVEL:
        note(schedule.gauge, system, part(schedule.before, POSITION, system.width))
    if system.moved and stage != TRIAL:
        schedule.climb += system.current[DENSITY] - schedule.before[DENSITY]
        schedule.window_moves += 1
        store(system, schedule)
    deadline = context.horizon * (0.5 if stage == TRAVEL else 1.0)
    late = context.hurried and stage != TRIAL and context.scans >= deadline
    if schedule.window_draws < schedule.window and not late:
        return
    if stage == TRIAL:
        review_trial(system, tuning, schedule)
    else:
        review_map(system, tuning, schedule, late)
    schedule.window_draws = schedule.window_moves = schedule.divergences = 0
    schedule.gauge.draws, schedule.climb = 0, 0.0
