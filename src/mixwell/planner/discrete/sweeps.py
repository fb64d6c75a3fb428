"""Steps of the scan for the discrete unknowns that could not be summed out."""

from __future__ import annotations

from mixwell import ir
from mixwell.kernels import steps
from mixwell.model import Unknown
from mixwell.model.model import log_density_of
from mixwell.planner.conditional import Conditional, recomputed
from mixwell.planner.discrete.blocks import draw_blocks
from mixwell.planner.discrete.carrying import carrying, shifted_by
from mixwell.planner.discrete.labels import redraw_labels, weights_of
from mixwell.planner.discrete.serial import Serial
from mixwell.planner.discrete.values import Values, choose_by_log, finite_values, operations
from mixwell.planner.draft import Draft, names_of
from mixwell.planner.state import State
from mixwell.program import PlanRow, Step

#: Trying every value beats a slice step up to this many, or where the whole sweep is this cheap.
_MOST_VALUES, _CHEAP_SWEEP = 32, 1_000_000
_SWAPS = 2  # After each sweep over elements that depend on each other.


def sweep_discrete(draft: Draft) -> None:
    """Give each discrete unknown that is left a step of its own."""
    finite = finite_values(draft.model.unknowns)
    unknowns = [unknown for unknown in draft.waiting if unknown.discrete]
    for unknown in unknowns:
        step, method, reason = _step(draft, unknown, finite.get(unknown.buffer))
        draft.sample([unknown], [step], [PlanRow((unknown.name,), method, reason)])
        if unknown.buffer in finite:
            _carry(draft, unknown, finite[unknown.buffer])
    draw_blocks(draft, unknowns, finite)


def _carry(draft: Draft, label: Unknown, values: Values) -> None:
    """Add a step that moves a label with the continuous unknowns it shifts, if that is cheap."""
    followers = [other for other in shifted_by(draft, label) if not other.discrete]
    if not followers:
        return
    factors = draft.factors_of([label, *followers])
    if label.buffer.size * values.count * operations(f.total for f in factors) <= _CHEAP_SWEEP:
        routine = draft.state.routine(carrying(label, values, followers, factors))
        reason = (
            f"drawn again, taking along {' and '.join(names_of(followers))}, whose bounds it sets"
        )
        row = PlanRow((label.name,), "Gibbs by enumeration", reason)
        draft.sample([label], [steps.Direct(names_of([label, *followers]), routine)], [row])


def _step(draft: Draft, unknown: Unknown, values: Values | None) -> tuple[Step, str, str]:
    conditional = Conditional(unknown, draft.factors)
    step: Step
    if unknown.event_shape:
        routine = draft.state.routine(_transfers(conditional))
        step = steps.Direct((unknown.name,), routine, "Metropolis")
        return step, "moves between cells", "counts with a fixed total"
    once = operations(use.factor.total for use in conditional.uses)
    if values is None or values.count > max(
        _MOST_VALUES, _CHEAP_SWEEP / (once + conditional.count)
    ):
        reason = "no upper bound" if values is None else f"{values}, too many to try"
        step = steps.ElementSlice(conditional.elements(draft.state))
        return step, "integer slice", f"whole numbers with {reason}"
    if not shifted_by(draft, unknown):  # Those could hold it still, whatever the data say.
        draft.exact.add(unknown.buffer)
    order = "all at once" if conditional.independent else "one element after another"
    reason = (
        f"drawn from its {values}, {order}" if conditional.count > 1 else f"drawn from its {values}"
    )
    return enumeration(conditional, values, draft.state), "Gibbs by enumeration", reason


def enumeration(conditional: Conditional, values: Values, state: State) -> steps.Direct:
    """A Gibbs step that weighs every value of each element."""
    if conditional.independent:
        body = redraw_labels(conditional, values, weights_of(conditional, values))
    else:
        body = (*_in_turn(conditional, values), *_swaps(conditional))
    with ir.recording() as accepted:
        ir.add_to_result(1.0)
    return steps.Direct((conditional.unknown.name,), state.routine([*body, *accepted]))


def _in_turn(conditional: Conditional, values: Values) -> ir.Body:
    serial = Serial([conditional.unknown], [use.factor for use in conditional.uses])
    with ir.recording(serial.buffers) as body, serial.each() as element:
        [present] = serial.read(element)
        logs = ir.local([values.count], name="logs")
        with ir.loop(values.count) as k:
            ir.store(logs, k, serial.log_density(element, values.low + k))
        chosen = choose_by_log(values.count, logs.__getitem__, present - values.low)
        serial.write(element, values.low + chosen)
    return tuple(body)


def _swaps(conditional: Conditional) -> ir.Body:
    """Metropolis exchanges of two elements, for where a tight total lets neither change alone."""
    buffer = conditional.unknown.buffer
    density = log_density_of([use.factor for use in conditional.uses])

    def height() -> ir.Expr:
        return ir.hold(recomputed([density], [buffer])(density))

    with ir.recording([buffer]) as body, ir.loop(_SWAPS):
        places = [conditional.subscripts(element) for element in _two_of(conditional.count)]
        old = [ir.hold(buffer[at]) for at in places]
        with ir.when(ir.not_equal(*old)):
            before = height()
            for at, value in zip(places, old[::-1]):
                ir.store(buffer, at, value)
            accepted = ir.hold(height() - before > -ir.random("exponential"))
            for at, value in zip(places, old):
                ir.store(buffer, at, ir.select(accepted, buffer[at], value))
    return tuple(body)


def _two_of(count: int) -> tuple[ir.Expr, ir.Expr]:
    """Write a uniform draw of two different positions."""
    first = ir.hold(ir.to_int(ir.random("uniform") * count))
    return first, ir.hold((first + 1 + ir.to_int(ir.random("uniform") * (count - 1))) % count)


def _transfers(conditional: Conditional) -> ir.Body:
    """Metropolis moves of some counts from one cell of a vector to another, keeping its total.

    The size of a move depends only on the two cells' sum, so the proposal is symmetric.
    """
    buffer = conditional.unknown.buffer
    cells = buffer.shape[-1]
    tries = 2 * cells * (cells > 1)
    with ir.recording([buffer]) as body, ir.loop(conditional.count) as element:
        height = ir.local(name="height")
        ir.store(height, (), conditional.log_density(element))
        with ir.loop(tries):
            source, sink = ((*conditional.subscripts(element), cell) for cell in _two_of(cells))
            spread = ir.sqrt(buffer[source] + buffer[sink]) * ir.exp(-2.0 * ir.random("uniform"))
            amount = ir.hold(1 + ir.to_int(spread * ir.random("exponential")))
            with ir.when(amount <= buffer[source]):

                def move(count: ir.Expr) -> None:
                    ir.store(buffer, source, buffer[source] - count)
                    ir.store(buffer, sink, buffer[sink] + count)

                move(amount)
                proposed = conditional.log_density(element)
                with ir.when(proposed - height[()] > -ir.random("exponential")):
                    ir.store(height, (), proposed)
                    ir.add_to_result(1 / max(tries * conditional.count, 1))
                with ir.otherwise():
                    move(-amount)
    return tuple(body)
