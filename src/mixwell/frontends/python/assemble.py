"""Running a model function on its data, and making a model of what it declares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mixwell import ir
from mixwell.errors import MixwellError, ModelError
from mixwell.frontends.python.data import arguments_for
from mixwell.frontends.python.indexing import shape_of
from mixwell.frontends.python.mistakes import explained
from mixwell.frontends.python.redirect import redirected
from mixwell.frontends.python.trace import Output, Subscript, Term, Trace, active
from mixwell.ir import Tensor
from mixwell.model import Factor, Model, Reported, Unknown, across
from mixwell.model.parts import unknown_for
from mixwell.model.ranges import confined, ranges_of


def build(
    function: Callable[..., Any], data: Mapping[str, Any], like: Model | None = None
) -> Model:
    """The model that a function declares when each argument is the data's field of its name.

    Args:
        like: The model on other data, whose levels and fixed figures this one is to keep.
    """
    arguments = arguments_for(function, data)
    trace = Trace(arguments)
    if like is not None:
        trace.levels, trace.fixed = dict(like.levels), dict(like.fixed)
    with tracing(function, trace), ir.recording():
        function(**arguments)
    if not trace.names:
        name = getattr(function, "__name__", "the function")
        raise ModelError(
            f"{name} declares nothing with mw.param or mw.observe. If it returns a log density, "
            f"wrap it: mw.Density({name}, init)"
        )
    _check_scopes(trace.entries)
    unknowns, factors = _terms(trace.entries)
    check_subscripts([e for e in trace.entries if isinstance(e, Subscript)], unknowns)
    reported = tuple(_reported(e) for e in trace.entries if isinstance(e, Output))
    return Model(
        unknowns,
        factors,
        reported,
        labels=trace.labels,
        dims=trace.dims,
        levels=trace.levels,
        fixed=trace.fixed,
        data=arguments,
    )


@contextmanager
def tracing(function: Callable[..., Any], trace: Trace) -> Iterator[None]:
    """Let a user's function run on symbolic values, and put any error at its line."""
    token = active.set(trace)
    try:
        with redirected(function), np.errstate(invalid="call", call=trace.note_invalid):
            yield
    except Exception as error:
        raise explained(error, trace) from (None if isinstance(error, MixwellError) else error)
    finally:
        active.reset(token)


def _check_scopes(entries: Sequence[Any]) -> None:
    """Refuse a value that left a scan's step by a side door, such as a list."""
    declared = {entry.defines for entry in entries if isinstance(entry, Term)}
    for entry in entries:
        if isinstance(entry, Subscript):
            continue
        owner = entry.factor if isinstance(entry, Term) else entry
        for tensor in entry.factor.tensors() if isinstance(entry, Term) else [entry.value]:
            if not (tensor.free <= set(owner.plate) and ir.roots_of(tensor.body.reads) <= declared):
                raise ModelError(
                    f"{owner.name} uses a value from inside a scan's step, or from another run of "
                    "a model. A step runs only once: return such values as its out",
                    getattr(owner, "position", None),
                )


def _terms(entries: Sequence[Any]) -> tuple[tuple[Unknown, ...], tuple[Factor, ...]]:
    used = {b for e in entries if isinstance(e, Output) for b in ir.roots_of(e.value.body.reads)}
    unknowns, factors = [], []
    for term in reversed([entry for entry in entries if isinstance(entry, Term)]):
        if (term.rows is not None and not term.rows.any()) or (
            term.optional and term.defines not in used
        ):
            continue
        factor, buffer = term.factor, term.defines
        if buffer is None:
            factor = factor if term.rows is None else factor.restricted(term.rows)
        elif term.rows is None:
            assert factor.distribution is not None
            parts = factor.placement, buffer, factor.plate, factor.distribution.support
            unknowns.append(Unknown(*parts, factor, factor.position))
        else:
            unknowns.append(unknown_for(factor, term.rows, buffer))
            factor = unknowns[-1].prior or factor
        used |= factor.roots
        factors.append(factor)
    return tuple(unknowns[::-1]), tuple(factors[::-1])


def _reported(output: Output) -> Reported:
    value = across(output.plate, output.value)
    shape = shape_of(value)
    if output.elements is None:
        return Reported(output.name, value, shape, output.role, output.dims)
    tables = [Tensor.of(table) for table in np.argwhere(output.elements).T]
    elements = tuple(np.flatnonzero(output.elements).tolist())
    chosen = Tensor.build([len(elements)], lambda k: value.at(*(table.at(k) for table in tables)))
    return Reported(output.name, chosen, shape, output.role, output.dims, elements)


def check_subscripts(subscripts: Sequence[Subscript], unknowns: Sequence[Unknown]) -> None:
    """Refuse an index unless the supports of the unknowns keep it in range."""
    if not subscripts:
        return
    bounded = confined(ranges_of(unknowns))
    for subscript in subscripts:
        low, high = bounded(subscript.value).span
        if low < 0 or high >= subscript.extent:
            raise ModelError(
                f"this index depends on unknowns, and may run from {low} to {high}, but the axis "
                f"has length {subscript.extent}. Narrow its distribution, or write "
                f"np.clip(index, 0, {subscript.extent - 1})",
                subscript.position,
            )
