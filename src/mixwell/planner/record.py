"""What is written for each draw."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mixwell import ir
from mixwell.codegen.routine import offsets
from mixwell.errors import SettingError
from mixwell.ir.graph import statements_behind
from mixwell.ir.passes import schedule
from mixwell.ir.statements import STREAM, Check, declared_in, every, reads_of, writes_of
from mixwell.model import Reported, Unknown
from mixwell.model.values import unknown_name
from mixwell.planner.draft import Draft
from mixwell.quantity import Quantity


class Recorder:
    """The quantities of a row, and the routines that write it.

    Unknowns of the scan that are not kept are in the row all the same, because the verdict needs
    them. The others are drawn only if something that is kept depends on them.

    Attributes:
        record: Draws the unknowns that have left the density, and writes the row.
        report: Writes the row from the state as it is.
        fallible: The first column of each quantity that is NaN where `Model.generate` fails.
    """

    def __init__(self, draft: Draft, keep: Sequence[str] | None) -> None:
        model = draft.model
        names = [reported.name for reported in model.reported]
        for name in keep or ():
            if name not in names:
                raise unknown_name(name, "keep", names)
        if keep is not None and not keep:
            raise SettingError("keep is empty; leave it out to keep every unknown")
        scanned = {unknown.name for unknown in draft.sampled}
        quantities, written = [], {}
        for reported in model.reported:
            kept = reported.by_default if keep is None else reported.name in keep
            if kept or (reported.role != "tracked" and reported.name in scanned):
                written[ir.Buffer(reported.name, [a.size for a in reported.value.axes])] = reported
                quantities.append(_quantity(draft, reported, kept))
            elif reported.role != "tracked":
                quantities.append(
                    _quantity(draft, replace(reported, elements=(), constants=()), kept)
                )
        self.quantities, row = tuple(quantities), list(written)
        body, blanked = _writing(model.generate, written)
        self.fallible = [offsets(row)[buffer] for buffer in blanked]
        self.report = draft.state.routine(body, b=row)
        self.record = draft.state.routine(after_redraws(draft.redraws, body), b=row)


def _writing(
    generate: ir.Body, row: Mapping[ir.Buffer, Reported]
) -> tuple[ir.Body, list[ir.Buffer]]:
    """Statements that write a row, and the parts of it that a failed check leaves as NaN."""
    own = declared_in(generate)
    generated = [b for b, r in row.items() if r.generated or own & r.value.body.reads]
    with ir.recording() as last:
        ir.emit(*generate)
        for buffer in generated:
            ir.assign(buffer, row[buffer].value)
    may_fail_early = _may_reject(statements_behind(reads_of(last)))
    blanked = generated if may_fail_early or _may_reject(last) else []
    with ir.recording() as first:
        for buffer, reported in row.items():
            if buffer not in generated:
                ir.assign(buffer, reported.value)
            elif blanked:
                ir.assign(buffer, ir.Tensor(buffer.shape, ir.const(math.nan)))
    # What is derived is otherwise worked out ahead of all the statements.
    return (*schedule(first), *schedule(last)) if may_fail_early else (*first, *last), blanked


def _may_reject(body: Iterable[ir.Statement]) -> bool:
    return any(isinstance(each, Check) and not each.fault.fatal for each in every(body))


def _quantity(draft: Draft, reported: Reported, kept: bool) -> Quantity:
    model = draft.model
    parts = [unknown.buffer for unknown in model.unknowns if unknown.name == reported.name]
    return Quantity(
        reported.name,
        reported.shape,
        reported.role,
        reported.dims,
        {dim: labels for dim, labels in model.labels.items() if dim in reported.dims},
        model.origin,
        discrete=reported.value.type < ir.FLOAT,
        kept=kept,
        may_be_constant=bool(parts) and draft.exact.issuperset(parts),
        elements=reported.elements,
        constants=_constants(model.unknowns, reported),
    )


def _constants(unknowns: Sequence[Unknown], reported: Reported) -> tuple[int, ...]:
    """The columns that the model fixes, or an unknown's support does."""
    columns = set(reported.constants)
    for unknown in unknowns:
        if unknown.name == reported.name and unknown.event_shape:
            places = unknown.placement.flat(unknown.plate).reshape(unknown.buffer.shape)
            fixed = places[..., unknown.support.fixed_elements(unknown.event_shape)].ravel()
            if reported.elements is not None:
                fixed = np.flatnonzero(np.isin(reported.elements, fixed))
            columns.update(fixed.tolist())
    return tuple(sorted(columns))


def after_redraws(redraws: Sequence[ir.Body], body: ir.Body) -> ir.Body:
    """Each part derives what it reads for itself, since those before it change the state."""
    parts, needed = [body], set(ir.roots_of(reads_of(body)))
    for redraw in reversed(redraws):
        if not needed.isdisjoint(writes_of(redraw) - {STREAM}):
            parts.insert(0, redraw)
            needed |= ir.roots_of(reads_of(redraw))
    changing = frozenset().union(*map(writes_of, parts[:-1]))
    return tuple(s for part in parts for s in schedule(part, changing)) if changing else body
