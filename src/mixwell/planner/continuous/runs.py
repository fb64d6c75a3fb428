"""Rows sorted by group and cut into runs of one length, so that a run looks its group up once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mixwell import ir
from mixwell.ir import Expr, Index
from mixwell.model import Factor, fixing
from mixwell.planner.continuous.grouping import by_rows, opened
from mixwell.planner.tables import Groups, Integers, expanded, specialising, table

_FEWEST_ROWS = 4000  # Below this, the second loop costs more to compile than the runs save.
_FEW_GROUPS = 4  # Choosing among so few is as cheap as a run.
_CACHED_GROUPS = 20_000  # More are looked up faster in their order, even one row at a time.
_LENGTHS = (3, 4, 5, 6, 8, 12, 16)


def in_runs(factor: Factor) -> list[Factor] | None:
    """The same rows as whole runs and those left over, or just sorted. None if neither pays."""
    if len(factor.plate) != 1 or factor.size < _FEWEST_ROWS:
        return None
    plate = factor.plate
    factor = factor.rewritten(lambda expr: opened(expr, plate))
    loads = [n for n in ir.walk([factor.log_density]) if n.op == "load" and n.attr.roots]
    keys = dict.fromkeys(part for load in loads for part in load.args if plate[0] in part.free)
    if not keys or not all(key.reads and ir.is_fixed(key) and len(key.free) == 1 for key in keys):
        return None
    found = [_grouped(key, factor) for key in keys]
    many = [groups for groups in found if len(groups.counts) > _FEW_GROUPS]
    groups = max(many, key=lambda groups: _saved(groups).max(), default=None)
    if groups is None:
        return None
    if _saved(groups).max() < factor.size / 2:
        is_scattered = len(groups.counts) > _CACHED_GROUPS and (np.diff(groups.items) < 0).any()
        return [_taken(factor, groups.items)] if is_scattered else None
    length = _LENGTHS[int(_saved(groups).argmax())]
    whole = groups.counts // length * length
    group, within = expanded(groups.counts)
    used = within < whole[group]
    parts = groups.items[used].reshape(-1, length), groups.items[~used]
    return [_taken(factor, rows) for rows in parts if rows.size]


def _grouped(key: Expr, factor: Factor) -> Groups:
    levels, codes = np.unique(by_rows(key, factor.plate), return_inverse=True)
    return Groups(codes, np.arange(factor.size), len(levels))


def _saved(groups: Groups) -> Integers:
    """How many lookups each length of run saves."""
    return np.array([(groups.counts // length).sum() * (length - 1) for length in _LENGTHS])


def _taken(factor: Factor, rows: Integers) -> Factor:
    plate = tuple(map(Index, rows.shape))
    moved = factor.rewritten(fixing(factor.plate, [table(rows, plate)]))
    return replace(moved.rewritten(specialising(plate)), plate=plate)
