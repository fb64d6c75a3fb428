"""From a model to the sampler that suits it.

Each stage takes from a `Draft` the unknowns that it is best for, and leaves the rest to the next.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from mixwell import ir
from mixwell.model import Model
from mixwell.model.coordinates import Coordinates
from mixwell.model.externals import externals_of
from mixwell.model.faults import validate
from mixwell.model.model import log_density_of
from mixwell.native.routine import Routine
from mixwell.planner.by_hand import Tracer, reserve
from mixwell.planner.conjugacy.choosing import choose_gibbs
from mixwell.planner.conjugacy.integrating import integrate_out
from mixwell.planner.continuous import collapse, plan_continuous, search_for
from mixwell.planner.discrete.indicators import pair_indicators
from mixwell.planner.discrete.summing import sum_out
from mixwell.planner.discrete.sweeps import sweep_discrete
from mixwell.planner.draft import Draft
from mixwell.planner.forward import draw_forward
from mixwell.planner.kept import concerns_of
from mixwell.planner.noisy import sample_noisy
from mixwell.planner.pilots import least_pilots
from mixwell.planner.record import Recorder
from mixwell.planner.scouting import scouting
from mixwell.planner.starts import Starter
from mixwell.planner.target import make_target
from mixwell.planner.undefined import count_undefined
from mixwell.program import PlanRow, Program


def plan(
    model: Model,
    *,
    sampler: Any = None,
    keep: Sequence[str] | None = None,
    tracer: Tracer | None = None,
) -> Program:
    """The sampler for a model. See `mixwell.sample` for the arguments.

    Args:
        tracer: Runs the functions of the user's steps. It is needed only with a `sampler`.
    """
    validate(model)
    draft = Draft(model)
    add_users_steps = reserve(draft, sampler, tracer)
    draw_forward(draft, careful=True)
    count_undefined(draft)
    add_users_steps()
    sample_noisy(draft)
    pair_indicators(draft)
    sum_out(draft)
    choose_gibbs(draft)
    integrate_out(draft)
    sweep_discrete(draft)
    is_complete = not draft.waiting
    sample_continuous(draft)
    if is_complete or (sampler is not None and draft.search is None):
        _watch_for_modes(draft, is_complete)
    return _finished(draft, keep, may_scout=sampler is None)


def sample_continuous(draft: Draft) -> None:
    """Give all that is left to the default for continuous unknowns."""
    unknowns = draft.waiting
    if not unknowns:
        return
    factors = draft.factors_of(unknowns)
    chosen = plan_continuous(unknowns, factors, draft.state)
    draft.whole = chosen.whole and not draft.steps and len(factors) == len(draft.factors)
    draft.target, draft.targeted = chosen.target, {unknown.buffer for unknown in unknowns}
    draft.preparations.append(chosen.prepare)
    draft.routines += chosen.routines
    draft.search = None if draft.steps else chosen.search
    draft.sample(unknowns, chosen.steps, chosen.rows)


def _watch_for_modes(draft: Draft, sets_target: bool) -> None:
    """Gibbs steps and the user's own can miss a mode as well as the default can."""
    sampled = {unknown.buffer: unknown for unknown in draft.sampled}
    unknowns = [sampled[buffer] for buffer in draft.state.offsets if buffer in sampled]
    functions = [external.user for external in externals_of(draft.model, draft.factors)]
    if not unknowns or any(u.discrete for u in unknowns) or any(f.noisy for f in functions):
        return
    factors = collapse(draft.factors)
    target = make_target(Coordinates(unknowns), factors, draft.state)
    draft.search = partial(search_for(factors), target)
    if sets_target and not functions:
        draft.target, draft.targeted = target, set(sampled)


def _finished(draft: Draft, keep: Sequence[str] | None, may_scout: bool) -> Program:
    recorder = Recorder(draft, keep)
    joint = None if draft.whole else _joint_density(draft)
    starter = Starter(draft, joint, recorder)
    search = draft.search or (scouting(draft, starter) if may_scout else None)
    return Program(
        draft.state.size,
        draft.steps,
        recorder.quantities,
        starter,
        recorder.record,
        joint,
        (*draft.rows, *_missing_rows(draft.model)),
        concerns=concerns_of(draft, recorder, search),
        routines=(*starter.routines, *draft.routines),
        least_pilots=least_pilots(draft),
        **draft.extras,
    )


def _missing_rows(model: Model) -> Iterator[PlanRow]:
    for reported in model.reported:
        if reported.role == "missing":
            count = (
                math.prod(reported.shape) if reported.elements is None else len(reported.elements)
            )
            yield PlanRow((reported.name,), "imputed", f"{count} missing value{'s' * (count != 1)}")


def _joint_density(draft: Draft) -> Routine:
    with ir.recording() as body:
        ir.add_to_result(log_density_of(collapse(draft.factors)))
    return draft.state.routine(body)
