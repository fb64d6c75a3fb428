"""Compiled code that, for each draw of a fit, fills in new unknowns and writes some outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixwell import ir
from mixwell.errors import ModelError, SettingError
from mixwell.ir import Buffer, Tensor
from mixwell.ir.statements import reads_of
from mixwell.memory import free_memory, gigabytes
from mixwell.model import Factor, Model, Unknown
from mixwell.model.parts import carved
from mixwell.native.routine import Memory
from mixwell.planner.draft import Draft
from mixwell.planner.forward import draw_forward
from mixwell.planner.record import after_redraws
from mixwell.prediction.fitted import NEW, NOT_KEPT, Integers
from mixwell.quantity import Quantity
from mixwell.results import Draws

_BLOCK = 2**22  # Numbers of a stored fit that are read at once.


@dataclass(frozen=True)
class Output:
    """A quantity, and the statements that write it into a flat buffer that starts as NaN."""

    quantity: Quantity
    write: Callable[[Buffer], None]


class Simulation:
    """A model whose unknowns come from a fit's columns or, where those say `NEW`, their priors.

    Attributes:
        model: The model, with the new elements of each unknown split off from the fitted ones.
    """

    def __init__(self, model: Model, columns: Mapping[Unknown, Integers]) -> None:
        self._columns = {unknown.buffer: found for unknown, found in columns.items()}
        self._names = {unknown.buffer: unknown.name for unknown in columns}
        for original, found in columns.items():
            rows = (found == NEW).any(axis=tuple(range(len(original.plate), found.ndim)))
            if rows.all() and found.size:
                del self._columns[original.buffer]
            elif rows.any():
                model = carved(model, original.buffer, rows)
        self.model = model
        new = [unknown for unknown in model.unknowns if unknown.buffer not in self._columns]
        priors = tuple(unknown.prior for unknown in new if unknown.prior is not None)
        self._draft = draft = Draft(replace(model, unknowns=tuple(new), factors=priors))
        self._improper = [u for u in new if not _can_draw(u)]
        draft.waiting = [unknown for unknown in draft.waiting if _can_draw(unknown)]
        draft.factors = [unknown.prior for unknown in draft.waiting if unknown.prior]
        draw_forward(draft)

    def lacks(self, body: Sequence[ir.Statement]) -> SettingError | ModelError | None:
        """Why some statements cannot be run, if they read an unknown that has no value."""
        needed = ir.roots_of(reads_of(after_redraws(self._draft.redraws, tuple(body))))
        for unknown in (*self._improper, *self._draft.waiting):
            if unknown.buffer in needed:
                return ModelError(
                    f"new values of {unknown.name} are needed, but it has no proper distribution "
                    "of its own to draw them from",
                    unknown.position,
                )
        for buffer, found in self._columns.items():
            if buffer in needed and (found == NOT_KEPT).any():
                name = self._names[buffer]
                return SettingError(f"this needs {name}, which was not kept; name it in keep=")
        return None

    def statements(self, outputs: Sequence[Output]) -> tuple[ir.Body, list[Buffer]]:
        row = [Buffer(output.quantity.name, [output.quantity.size]) for output in outputs]
        with ir.recording() as body:
            for output, buffer in zip(outputs, row):
                output.write(buffer)
        if not reads_of(body).isdisjoint(ir.statements.declared_in(self.model.generate)):
            body[:0] = self.model.generate
        return tuple(body), row

    def run(self, outputs: Sequence[Output], rows: Any, seed: int | None = None) -> Draws:
        """The outputs for each of the `(chain, draw, column)` rows."""
        body, row = self.statements(outputs)
        if (error := self.lacks(body)) is not None:
            raise error
        draft = self._draft
        routine = draft.state.routine(after_redraws(draft.redraws, body), a=[*self._columns], b=row)
        memory = Memory.seeded(draft.state.size, np.random.SeedSequence(seed))
        bound = routine.bind(memory)
        taken = np.concatenate([np.empty(0, int), *(c.ravel() for c in self._columns.values())])
        chains, draws, width = rows.shape
        results = _allocated((chains, draws, sum(buffer.size for buffer in row)))
        step = max(_BLOCK // max(width, len(taken), 1), 1)
        for chain in range(chains):
            for first in range(0, draws, step):
                block = np.asarray(rows[chain, first : first + step])
                inputs = block.take(taken, 1, mode="clip") if width else np.zeros((len(block), 1))
                for values, result in zip(np.ascontiguousarray(inputs), results[chain, first:]):
                    if bound(values, result) != 0 or memory.error is not None:
                        raise memory.error or bound.fault() or ModelError("a prediction failed")
        return Draws(results, [output.quantity for output in outputs])


def _can_draw(unknown: Unknown) -> bool:
    prior = unknown.prior
    return prior is not None and prior.distribution is not None and prior.distribution.proper


def _allocated(shape: tuple[int, int, int]) -> np.ndarray:
    needed, free = 8 * np.prod(shape, dtype=float), free_memory()
    if needed > free:
        raise SettingError(
            f"{shape[2]:,} values for each of {shape[0] * shape[1]:,} draws need "
            f"{gigabytes(needed)} of memory, and {gigabytes(free)} is free. Pass the data "
            "a part at a time"
        )
    return np.full(shape, np.nan)


def scatter(buffer: Buffer, positions: Tensor, values: Tensor) -> None:
    """Write statements that put one element's values at their flat positions."""
    with ir.loops(own := tuple(ir.Index(extent) for extent in positions.shape)):
        ir.store(buffer, positions.at(*own), values.at(*own))


def replicate(factor: Factor, origin: int, buffer: Buffer) -> None:
    """Write statements that draw a factor's observations anew."""
    distribution = factor.distribution
    assert distribution is not None

    def describe(*subscripts: float) -> str:
        label = factor.placement.label(factor.plate, list(map(int, subscripts)), origin)
        return f"{label} cannot be drawn: the parameters of its {distribution.name} are not valid"

    with ir.loops(factor.plate):
        ir.check(distribution.valid(), ir.Fault(describe, factor.position), *factor.plate)
        scatter(buffer, factor.placement.positions, distribution.random())
