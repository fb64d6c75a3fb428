"""Some continuous unknowns as the target of a kernel that works on an unconstrained vector."""

from __future__ import annotations

from collections.abc import Sequence

from mixwell import ir
from mixwell.ir.graph import statements_behind
from mixwell.ir.statements import Call, WithAdjoint, every
from mixwell.model import Factor
from mixwell.model.coordinates import Coordinates
from mixwell.model.model import log_density_of
from mixwell.planner.state import State
from mixwell.program import Target


def make_target(coordinates: Coordinates, factors: Sequence[Factor], state: State) -> Target:
    """The density of these factors in the coordinates, given the rest of the state."""
    total = coordinates.substitute(log_density_of(factors)) + coordinates.log_jacobian
    with ir.recording() as density:
        ir.add_to_result(total)
    with ir.recording() as push:
        for buffer, value in coordinates.values.items():
            ir.assign(buffer, value)
    with ir.recording() as pull:
        for buffer, value in coordinates.inverse.items():
            ir.assign(buffer, value)
    free = coordinates.free
    statements = statements_behind(total.reads)
    calls = {s for s in statements if isinstance(s, Call) and s.output.size and s.adjoint is None}
    smooth = calls.issubset(every(s for s in statements if isinstance(s, WithAdjoint)))
    return Target(
        names=tuple(dict.fromkeys(unknown.name for unknown in coordinates.unknowns)),
        size=coordinates.size,
        log_density=state.routine(density, a=free),
        gradient=state.routine(density, a=free, gradient=True) if smooth else None,
        push=state.routine(push, a=free),
        pull=state.routine(pull, b=free),
        parts=tuple(buffer.size for buffer in free),
    )
