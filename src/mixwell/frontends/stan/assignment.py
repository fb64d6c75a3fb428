"""Assignments to variables, to parts of them, and to tuples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mixwell.errors import ModelError
from mixwell.frontends.stan import indexing, library, syntax
from mixwell.frontends.stan.control import Controller
from mixwell.frontends.stan.expressions import member
from mixwell.frontends.stan.values import Anything, Tuple, Value, leaves, map_leaves
from mixwell.frontends.stan.variables import Variable, frozen

Holder = Variable | Tuple[Variable]


def run(controller: Controller, node: syntax.Assignment) -> None:
    value = controller.evaluate(node.value)
    if controller.context.in_region and not controller.context.lazy and isinstance(value, Tuple):
        value = map_leaves(frozen, value)  # One member's store must not change the next.
    _to_place(controller, node.place, node.operator, value)


def _to_place(
    controller: Controller, place: syntax.Expression, operator: str | None, value: Anything
) -> None:
    if isinstance(place, syntax.Collection) and place.bracket == "(" and operator is None:
        if not isinstance(value, Tuple) or value.depth or len(value.members) != len(place.items):
            raise ModelError(f"only a tuple of {len(place.items)} members can be unpacked here")
        for item, part in zip(place.items, value.members):
            _to_place(controller, item, None, part)
        return
    holder, indices = _locate(controller, place)
    first = next(leaves(holder))
    if first.owner != controller.context.section:
        reason = (
            f"belongs to {first.owner}" if first.owner in syntax.SECTIONS else f"is {first.owner}"
        )
        raise ModelError(f"{first.name} cannot be assigned to here: it {reason}")
    if operator is not None:
        old = map_leaves(lambda v: v.value, holder)
        if indices:  # Indexing rebuilds the whole expression, which grows with each `+=`.
            old = indexing.indexed(old, indices, first.name)
        value = library.call(f"operator {operator}", [old, value])
    assign(controller, holder, indices, value)


def _locate(controller: Controller, place: syntax.Expression) -> tuple[Holder, list[Any]]:
    """The variable behind a place, and the indices along its axes."""
    if isinstance(place, syntax.Name):
        return controller.holder(place.name), []
    if not isinstance(place, syntax.Indexed | syntax.Projection):
        raise ModelError("only a variable, or a part of one, can be assigned to")
    holder, indices = _locate(controller, place.base)
    if not all(map(indexing.is_single, indices)):
        raise ModelError("in an assignment, only the last brackets may pick several elements")
    if isinstance(place, syntax.Indexed):
        return holder, [*indices, *map(controller.index, place.indices)]
    if isinstance(holder, Tuple):
        holder = Tuple(holder.members, holder.depth - len(indices))
    return member(holder, place.number), indices


def assign(controller: Controller, holder: Holder, indices: Sequence[Any], value: Anything) -> None:
    """`holder[indices] = value`."""
    if isinstance(holder, Variable) and isinstance(value, Value):
        write(controller, holder, indices, value)
    elif (
        isinstance(holder, Tuple)
        and isinstance(value, Tuple)
        and len(holder.members) == len(value.members)
    ):
        for part, given in zip(holder.members, value.members):
            assign(controller, part, indices, given)
    else:
        raise ModelError(f"cannot assign this {value.type_name} to {next(leaves(holder)).name}")


def write(controller: Controller, variable: Variable, indices: Sequence[Any], value: Value) -> None:
    chosen = indexing.selections(variable.value, indices, variable.name)
    value = variable.fitted(chosen, value)
    is_scattered = any(s.places.ndim and s.start is None for s in chosen)
    if variable.buffer is None and not is_scattered:
        variable.patch(chosen, value)
    else:
        with controller.region([variable]):
            variable.store(chosen, value)
