"""Where a row of draws keeps the sampled unknowns, and the checks that read them there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.distributions.supports import Affine, Bounded, Increasing, SumToZero, Support
from mixwell.kernels.modes import ModeSearch
from mixwell.native.frame import Integers, Vector
from mixwell.planner.checking import scratch
from mixwell.planner.draft import Draft
from mixwell.planner.record import Recorder
from mixwell.quantity import Quantity, element_name

_MOST_REPLAYS = 20_000


class Kept(NamedTuple):
    """Each sampled number's column in a row of draws, its place in the state, and its name."""

    columns: Integers
    slots: Integers
    label: Callable[[int], str]


def concerns_of(
    draft: Draft, recorder: Recorder, make_search: Callable[..., ModeSearch] | None
) -> Callable[[Vector, Integers], Sequence[str]] | None:
    """Why generated quantities failed, the draft's tests, and if those pass, the search."""
    is_wanted = make_search or draft.tests or recorder.fallible
    if not is_wanted or (kept := _kept(draft, recorder.quantities)) is None:
        return None
    tests = draft.tests
    search = make_search and make_search(draft.state.size, *kept, signed=_signed(draft))

    def concerns(rows: Vector, status: Integers) -> Sequence[str]:
        found = [problem for test in tests for problem in test(kept, rows, status)]
        if search is not None and not found:
            found += search(rows, status)
        return [*_failures(draft, recorder, kept, rows), *found]

    return concerns


def _signed(draft: Draft) -> list[slice]:
    """The places, among the sampled numbers, of each unknown that can be negated."""
    found, first = [], 0
    for unknown in draft.sampled:
        if _has_either_sign(unknown.support):
            found.append(slice(first, first + unknown.buffer.size))
        first += unknown.buffer.size
    return found


def _has_either_sign(support: Support) -> bool:
    if isinstance(support, Increasing) or not isinstance(support, Bounded):
        return isinstance(support, Affine | SumToZero)
    return not support.discrete and support.low.equals(-math.inf) and support.high.equals(math.inf)


def _failures(draft: Draft, recorder: Recorder, kept: Kept, rows: Vector) -> list[str]:
    """Why some draws have no generated quantities, found by making those again."""
    if not recorder.fallible:
        return []
    suspects = np.argwhere(np.isnan(rows[:, :, recorder.fallible[0]]))
    failed = [(c, d) for c, d in suspects if np.isnan(rows[c, d, recorder.fallible]).all()]
    if not failed:
        return []
    record = recorder.record.bind(memory := scratch(draft))
    row = np.empty(rows.shape[2])
    # A failure that rests on random draws comes again about as often as it did in the run.
    for attempt in range(min(20 * rows.shape[0] * rows.shape[1] // len(failed), _MOST_REPLAYS)):
        memory.state[kept.slots] = rows[failed[attempt % len(failed)]][kept.columns]
        record(None, row)
        if (fault := record.fault()) is not None:
            return [
                "The generated quantities failed at some draws, and are NaN there. The draws of "
                f"the parameters are unaffected. One such failure: {fault}"
            ]
    return []


def _kept(draft: Draft, quantities: Sequence[Quantity]) -> Kept | None:
    """None unless a row of draws holds all the sampled unknowns."""
    unknowns, state = draft.sampled, draft.state
    firsts = np.cumsum([0, *(quantity.size for quantity in quantities)])
    held = {q.name: (q, first) for q, first in zip(quantities, firsts) if q.role != "tracked"}
    columns, slots, positions = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    for unknown in unknowns:
        if unknown.name not in held:
            return None
        quantity, first = held[unknown.name]
        positions.append(places := unknown.placement.flat(unknown.plate).ravel())
        if quantity.elements is not None:
            column_of = np.full(np.prod(quantity.shape, dtype=int), -1)
            column_of[list(quantity.elements)] = np.arange(quantity.size)
            places = column_of[places]
        if (places < 0).any():
            return None
        columns.append(first + places)
        slots.append(state.offsets[unknown.buffer] + np.arange(unknown.buffer.size))

    def label(k: int) -> str:
        ends = np.cumsum([len(places) for places in positions])
        unknown = unknowns[int(np.searchsorted(ends, k, side="right"))]
        quantity = held[unknown.name][0]
        at = (
            np.unravel_index(np.concatenate(positions)[k], quantity.shape) if quantity.shape else ()
        )
        return element_name(unknown.name, at, quantity.origin)

    return Kept(np.concatenate(columns), np.concatenate(slots), label)
