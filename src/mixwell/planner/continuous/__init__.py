"""The best way to sample some continuous unknowns, given the rest of the state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mixwell.distributions.supports import Affine
from mixwell.ir import Buffer
from mixwell.ir.graph import statements_behind
from mixwell.ir.statements import Call
from mixwell.kernels import steps
from mixwell.kernels.modes import NEAR_REACH, REACH, ModeSearch
from mixwell.model import Factor, Unknown
from mixwell.model.coordinates import Coordinates, bounds_of
from mixwell.model.model import log_density_of
from mixwell.native.routine import Memory, Routine
from mixwell.planner.conditional import Conditional
from mixwell.planner.continuous.bounds import tightened
from mixwell.planner.continuous.collapsing import collapse, collapse_rows
from mixwell.planner.continuous.hierarchy import find_hierarchy
from mixwell.planner.continuous.jumps import jumping
from mixwell.planner.continuous.reading import roots_in
from mixwell.planner.continuous.standardised import Standardised
from mixwell.planner.draft import names_of
from mixwell.planner.state import State
from mixwell.planner.target import make_target
from mixwell.program import PlanRow, Step, Target

__all__ = ["Continuous", "collapse", "plan_continuous"]

_SMOOTH = "continuous, with a smooth density"


@dataclass(frozen=True)
class Continuous:
    """The steps for some continuous unknowns, each of which leaves them all in the state.

    Attributes:
        whole: There is one step, and its density is that of all the factors in every chain.
        target: The unknowns on their ordinary unconstrained scale.
        search: Makes the search for other modes, from where the unknowns are kept.
        prepare: Fills the tuned figures of a chain whose start is in its state. It may improve
            an absurd start.
        routines: What that binds.
    """

    steps: tuple[Step, ...]
    rows: tuple[PlanRow, ...]
    whole: bool
    target: Target
    search: Callable[..., ModeSearch] | None = None
    prepare: Callable[[Memory], None] = lambda memory: None
    routines: Sequence[Routine] = ()


def plan_continuous(
    unknowns: Sequence[Unknown], factors: Sequence[Factor], state: State
) -> Continuous:
    """Plan for these unknowns, from the factors that touch them."""
    unknowns = tightened(unknowns, factors)
    cheap = collapse(factors)
    plain = make_target(Coordinates(unknowns), cheap, state)
    rough = _with_bounding(jumping(unknowns, factors), unknowns) if plain.gradient else set()
    if rough:
        chosen = _with_slices(unknowns, rough, cheap, plain, state)
    else:
        chosen = _in_one_step(unknowns, cheap, plain, state)
    return replace(chosen, rows=(*chosen.rows, *collapse_rows(factors)))


def search_for(factors: Sequence[Factor]) -> Callable[..., ModeSearch]:
    """Makes the search for other modes, reaching as far as is safe for these factors."""
    return partial(ModeSearch, reach=NEAR_REACH if calls_out(factors) else REACH)


def calls_out(factors: Sequence[Factor]) -> bool:
    """Whether they call a numerical solver or a Python function."""
    statements = statements_behind(log_density_of(factors).reads)
    return any(isinstance(statement, Call) for statement in statements)


def _in_one_step(
    unknowns: Sequence[Unknown], factors: Sequence[Factor], plain: Target, state: State
) -> Continuous:
    search = search_for(factors)
    if plain.gradient is None:
        row = PlanRow(plain.names, "adaptive Metropolis", "the density has no gradient")
        return Continuous((steps.GradientFree(plain),), (row,), True, plain, partial(search, plain))
    hierarchy = find_hierarchy(unknowns, factors)
    if hierarchy is None:
        row = PlanRow(plain.names, "gradient sampler", _SMOOTH)
        return Continuous((steps.Gradient(plain),), (row,), True, plain, partial(search, plain))
    standardised = Standardised(unknowns, hierarchy, state)
    target, others = standardised.target, standardised.others
    rows = [PlanRow(names_of(others.unknowns), "gradient sampler", _SMOOTH)] if others.size else []
    return Continuous(
        (steps.Gradient(target),),
        (*rows, *standardised.rows()),
        not hierarchy.tuning.needed,  # Tuned figures give each chain a Jacobian of its own.
        plain,
        partial(search, target, prepare=standardised.prepare),
        standardised.prepare,
        hierarchy.tuning.routines,
    )


def _with_slices(
    unknowns: Sequence[Unknown],
    rough: set[Buffer],
    factors: Sequence[Factor],
    plain: Target,
    state: State,
) -> Continuous:
    """Slice sampling of the rough unknowns, after the default for the others."""
    sliced = [unknown for unknown in unknowns if unknown.buffer in rough]
    # A declared bound is no factor, but it too holds back the unknowns that it reads.
    factors = [*factors, *(unknown.membership() for unknown in unknowns if _bounding(unknown))]

    def reading(some: Sequence[Unknown]) -> list[Factor]:
        return [factor for factor in factors if any(u.buffer in factor.roots for u in some)]

    chosen = Continuous((), (), False, plain)
    if smooth := [unknown for unknown in unknowns if unknown.buffer not in rough]:
        target = make_target(Coordinates(smooth), reading(smooth), state)
        chosen = _in_one_step(smooth, reading(smooth), target, state)
    slices = [
        steps.Slice(make_target(Coordinates([unknown]), reading([unknown]), state))
        if unknown.event_shape
        else steps.ElementSlice(Conditional(unknown, factors).elements(state))
        for unknown in sliced
    ]
    row = PlanRow(names_of(sliced), "slice sampling", "the density jumps, so gradients mislead")
    changes = {"steps": (*chosen.steps, *slices), "rows": (*chosen.rows, row)}
    return replace(chosen, whole=False, target=plain, search=None, **changes)  # type: ignore[arg-type]


def _bounding(unknown: Unknown) -> frozenset[Buffer]:
    """The unknowns that its bounds read."""
    support = unknown.support
    return frozenset() if isinstance(support, Affine) else roots_in(*bounds_of(support))


def _with_bounding(rough: set[Buffer], unknowns: Sequence[Unknown]) -> set[Buffer]:
    """Add the unknowns that bound these. With these held still, they would meet a wall."""
    buffers = {unknown.buffer for unknown in unknowns}
    more = rough.union(*(_bounding(u) & buffers for u in unknowns if u.buffer in rough))
    return rough if more == rough else _with_bounding(more, unknowns)
