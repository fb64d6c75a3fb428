"""The kernel behind the `Gradient`, `NUTS` and `HMC` steps."""

from __future__ import annotations

import math

import numpy as np

from mixwell.errors import SettingError
from mixwell.kernels import steps
from mixwell.kernels.adaptation.dynamics import (
    AIM,
    DONE,
    LEARN,
    LENGTH,
    START,
    TRAVEL,
    WIDEST_STEP,
    Gauge,
    Tuning,
    draw_path,
    gauge,
)
from mixwell.kernels.adaptation.schedule import FIRST_WINDOW, RETUNES, Schedule, adapt, begin
from mixwell.kernels.adaptation.window import Fitter, fitter
from mixwell.kernels.contract import Kernel, Setting, call, is_stale, leave, pull
from mixwell.kernels.hamiltonian import (
    DENSITY,
    GRADIENT,
    LEVEL,
    MOMENTUM,
    POSITION,
    Hamiltonian,
    part,
    point,
    renew,
    span,
)
from mixwell.kernels.hmc import hmc
from mixwell.kernels.metric import DENSE, DIAGONAL, LOW_RANK, identity
from mixwell.kernels.nuts import Tree, nuts, tree
from mixwell.kernels.vectors import copy
from mixwell.kernels.warp import straight
from mixwell.native.frame import Frame, Vector, padded, vector
from mixwell.native.jit import entry

DEEPEST = 20


class Sampler(Frame):
    """All that the transition works on."""

    system: Hamiltonian
    tree: Tree
    tuning: Tuning
    schedule: Schedule


@entry
def transition(_a: Vector, _b: Vector, sampler: Sampler) -> float:
    """One trajectory, and what warm-up learns from it."""
    system, tuning = sampler.system, sampler.tuning
    target, current, width = system.target, system.current, system.width
    context, x = target.context, part(current, POSITION, width)
    if is_stale(target):
        pull(target, x)
        current[DENSITY] = call(target.density, x, part(current, GRADIENT, width))
        renew(system)
    travelling = context.adapting and tuning.stage <= TRAVEL
    system.lure = current[LEVEL] + 10.0 + 3.0 * math.sqrt(target.size) if travelling else math.inf
    system.refines = tuning.is_default and not travelling
    if tuning.stage == START:
        begin(system, tuning, sampler.schedule)
    learning = context.adapting and tuning.stage != DONE
    if learning:
        copy(sampler.schedule.before, current, span(MOMENTUM, width))
    step = tuning.step
    if tuning.use_nuts:
        depth = min(tuning.depth_now, tuning.max_depth) if learning else tuning.max_depth
        acceptance = nuts(system, sampler.tree, step, depth)
    else:
        step, count = draw_path(system, tuning)
        acceptance = hmc(system, step, count)
    context.diverging |= system.diverged
    context.reached_max_treedepth |= system.saturated
    context.n_steps += system.steps
    context.energy, context.step_size = system.energy, step
    context.tree_depth, context.acceptance_rate = system.depth, acceptance
    leave(target, x, current[DENSITY], system.moved)
    if learning:
        adapt(system, tuning, sampler.schedule, acceptance)
    return acceptance


class GradientKernel(Kernel):
    """Builds a `Sampler`, and calls `Target.retune` when its schedule asks."""

    has_trajectories = True

    def __init__(self, step: steps.Gradient | steps.NUTS | steps.HMC, setting: Setting) -> None:
        super().__init__(step, setting)
        self.target = target = step.target
        self.method = "HMC/NUTS" if isinstance(step, steps.Gradient) else type(step).__name__
        if target.gradient is None:
            raise SettingError(
                f"{self.method} needs the gradient of the log density with respect to "
                f"{', '.join(target.names)}, and there is none; use a slice or random-walk step"
            )
        self.tuning = _tuning(step)
        self.settles = self.tuning.stage != DONE
        self.overhead = 300.0 + 16.0 * target.size
        self.cost = target.gradient.work + self.overhead
        if setting.alone:  # Keeping a draw costs about half as much again as making it the state.
            self.tuning.upkeep = 1.5 * (target.push.work + self.overhead) / self.cost
        self.system = Hamiltonian(
            target=self.bind_target(target, target.gradient),
            metric=identity(target.size),
            width=padded(target.size),
            split=isinstance(step, steps.Gradient),
            current=point(target.size),
            moving=point(target.size),
            ghosts=point(target.size, 2),
            spare=vector(target.size, 2),
            warp=straight(target.size),
        )
        self.gradient_calls = [self.system.target.density]
        room = tree(target.size, self.tuning.max_depth)
        self.sampler = Sampler(system=self.system, tree=room, tuning=self.tuning)
        self.thaw()
        self.run_by(transition, self.sampler)

    def thaw(self) -> None:
        super().thaw()
        size = self.target.size
        ring = fitter(size, centred=not self.setting.alone, cost=self.cost)
        has_own_ring = ring.centred and self.target.retune is not None
        self.sampler.schedule = Schedule(
            fitter=ring,
            gauge=gauge(size),
            before=point(size),
            positions=vector(size, ring.capacity if has_own_ring else 0),
            weighs=self.target.retune is None,
            retunes=0 if self.target.retune is None else RETUNES,
        )

    def freeze(self) -> None:
        super().freeze()
        # Without any warm-up, the first transition still has to find a step size.

        self.sampler.schedule = Schedule(fitter=Fitter(), gauge=Gauge())

    def attend(self) -> None:
        schedule, size = self.sampler.schedule, self.target.size
        if not schedule.wants_retune or self.target.retune is None:
            return
        schedule.update(wants_retune=False, retunes=schedule.retunes - 1)
        ring = schedule.fitter
        rows = (schedule.positions if ring.centred else ring.draws).reshape(ring.capacity, -1)
        latest = np.arange(max(schedule.first_row, ring.stored - ring.capacity), ring.stored)
        if latest.size < 4:
            return
        if self.target.retune(self.setting.memory, rows[latest % ring.capacity, :size]):
            self.system.target.fresh_at = -1
            self.system.metric.update(form=DIAGONAL, rank=0)
            self.system.warp.active = False
            self.tuning.stage = START

    def retry(self) -> str:
        if not self.settles:
            return ""
        self.thaw()
        tuning = self.tuning
        half = min(tuning.step, tuning.length) / 2
        tuning.update(stage=LEARN, step=half, widest=half, length=LENGTH)
        tuning.use_nuts = tuning.use_nuts or tuning.is_default
        self.sampler.schedule.update(window=4 * FIRST_WINDOW, highest=math.inf)
        return "a map learnt afresh and at most half the step size"

    def describe(self) -> str:
        tuning, metric = self.tuning, self.system.metric
        if tuning.use_nuts:
            method = "NUTS"
        else:
            count = tuning.n_steps or round(tuning.length / tuning.step + 0.4)
            about = "" if tuning.n_steps else "about "
            method = f"HMC, {about}{count} step{'s' * (count > 1)} a draw"
        forms = {DIAGONAL: "diagonal", LOW_RANK: f"rank-{metric.rank}", DENSE: "dense"}
        learnt = f", {forms[metric.form]} metric" if self.settles else ""
        skew = ", skew and tails taken out" if self.system.warp.active else ""
        return f"{method}, step size {tuning.step:.3g}{learnt}{skew}"


def _tuning(step: steps.Gradient | steps.NUTS | steps.HMC) -> Tuning:
    """The settings of a step, checked."""
    size = getattr(step, "step_size", None)
    count = getattr(step, "n_steps", None)
    aim = getattr(step, "target_acceptance", None)
    depth = getattr(step, "max_depth", steps.NUTS.max_depth)
    if size is not None and not 0 < size < math.inf:
        raise SettingError(f"step_size must be a positive number, not {size}")
    if count is not None and not (1 <= count < 2**31 and count == int(count)):
        raise SettingError(f"n_steps must be a positive whole number, not {count}")
    if aim is not None and not 0 < aim < 1:
        raise SettingError(f"target_acceptance must lie between 0 and 1, not {aim}")
    if depth not in range(1, DEEPEST + 1):
        raise SettingError(f"max_depth must be a whole number from 1 to {DEEPEST}, not {depth}")
    return Tuning(
        step=size or 0.5,
        stage=START if size is None else DONE,
        use_nuts=not isinstance(step, steps.HMC),
        is_default=isinstance(step, steps.Gradient),
        max_depth=depth,
        n_steps=count or 0,
        length=LENGTH,
        widest=WIDEST_STEP,
        aim=aim or AIM,
    )
