"""Lay rows in long format on a grid, so that lanes run over groups and need no gather.

`y[n] ~ f(a[person[n]], b[item[n]])` becomes a loop over persons and items. Without a second
subscript to cross the first, a row's column is its rank within its group, as in the ELLPACK format
for sparse matrices.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.codegen.cost import cost
from mixwell.codegen.lanes import accesses, is_parallel, squared
from mixwell.codegen.rows import is_over_rows
from mixwell.ir import Expr, Index, Tensor
from mixwell.ir.designs import Evaluate
from mixwell.ir.passes.terms import addition, adds_to_result
from mixwell.ir.statements import RESULT, Body, For, If, Statement, nest, substitute_in
from mixwell.ir.tables import fit

Integers = NDArray[np.int64]

_FEWEST_ROWS, _MOST_ROWS = 64, 2**19
_MOST_KEYS = 4
_GATHER = 5  # For each row, with the scatter of its adjoint.
_SHARED_RUN = 16  # Within a run of this many rows of one group, most vectors need no gather.


def on_grids(body: Body, evaluate: Evaluate, lanes: int) -> Body:
    return tuple(new for old in body for new in _on_grid(old, evaluate, lanes) or (old,))


def _on_grid(nested: Statement, evaluate: Evaluate, lanes: int) -> Body | None:
    if nested.writes != {RESULT} or not isinstance(nested, For) or not is_over_rows(nested):
        return None
    loop, run = _flattened(nested)
    if not _FEWEST_ROWS <= loop.index.size <= _MOST_ROWS:
        return None
    subscripts = _keys(loop)
    if not subscripts or loop.index in subscripts or not is_parallel(squared(loop)):
        return None
    keys = [evaluate(Tensor.over([loop.index], key)) for key in subscripts]
    keys = sorted((key - key.min() for key in keys), key=lambda key: -key.max())
    each, gathers = min(cost(loop.body), 1000) / lanes, sum(_gathers(key, run) for key in keys)
    best, least = None, loop.index.size * (each + _GATHER * gathers)
    for rows in _layouts(keys[:_MOST_KEYS]) if gathers else ():
        irregular = sum(not _is_regular(key[rows], rows >= 0) for key in keys)
        cells = len(rows) * -(-rows.shape[1] // lanes) * lanes
        if irregular < gathers and (total := cells * (each + _GATHER * irregular)) < least:
            best, least = rows, total
    return None if best is None else _rewritten(loop, best, evaluate)


def _flattened(loop: For) -> tuple[For, int]:
    """One loop over rows that were cut into runs, and the length of those."""
    match loop.body:
        case [*shared, For(index, start, stop, body)] if start.equals(0) and stop.equals(
            index.size
        ):
            outer, inner = _keys(loop), _keys(loop, index)
            is_in_runs = len(inner) > len(outer) and all(key.reads for key in inner)
            if is_in_runs and all(map(adds_to_result, shared)):
                shares = (s.expressions[-1] * (1 / index.size) for s in shared)
                body = (*(s for share in shares for s in addition(share)), *body)
                row = Index(loop.index.size * index.size)
                at = {loop.index: row // index.size, index: row % index.size}
                return For(row, start, ir.const(row.size), substitute_in(body, at)), index.size
    return loop, 1


def _keys(loop: For, *inner: Index) -> list[Expr]:
    """The parts that only the row decides, in the subscripts of all but data."""
    found: dict[Expr, None] = {}
    for buffer, loads in accesses(loop.body)[0].items():
        for part in (part for load in loads if buffer.roots for part in load.args):
            terms = (term for term in ir.affine(part)[0] if term.free and ir.is_fixed(term))
            found |= {term: None for term in terms if term.free <= {loop.index, *inner}}
    return list(found)


def _gathers(key: Integers, run: int) -> float:
    """For what share of the rows a key is gathered, as they are now."""
    changes = np.flatnonzero(np.diff(key)) + 1
    if run > 1:
        return 1 if (changes % run).any() else 1 / run
    return len(changes) * _SHARED_RUN > len(key)


def _layouts(keys: list[Integers]) -> Iterator[Integers]:
    """Tables of the row in each cell, or -1, whose last axis is the key with the most values."""
    groups, count = keys[0], len(keys[0])
    order = np.lexsort(keys[::-1])
    ranks = np.empty(count, np.int64)
    ranks[order] = np.arange(count) - np.searchsorted(groups[order], groups[order])
    crossing = (np.unique(key, return_inverse=True)[1] for key in keys[1:])
    for columns in itertools.chain(crossing, [ranks]):
        shape = (int(columns.max()) + 1, int(groups.max()) + 1)
        if count <= shape[0] * shape[1] <= 2 * count:
            rows = np.full(shape, -1)
            rows[columns, groups] = np.arange(count)
            if np.count_nonzero(rows >= 0) == count:
                yield rows


def _is_regular(values: Integers, present: NDArray[np.bool_]) -> bool:
    """Whether the lanes have one value, or consecutive ones."""
    column, group = map(Index, values.shape)
    subscript = fit(values, (column, group), present)
    return group not in subscript.free or group not in (subscript - group).free


def _rewritten(loop: For, rows: Integers, evaluate: Evaluate) -> Body:
    row, present = loop.index, rows >= 0
    column, group = at = tuple(map(Index, rows.shape))
    place = fit(rows, at, present, contained=True)
    done: dict[Expr, Expr] = {}

    def rewritten(expr: Expr) -> Expr:
        def is_whole(node: Expr) -> bool:
            return node.free == {row} and node.type is ir.INT and ir.is_fixed(node)

        for node in ir.walk([expr], lambda node: row in node.free and not is_whole(node)):
            if node is row:
                done[node] = place
            elif is_whole(node) and node not in done:
                done[node] = fit(
                    evaluate(Tensor.over([row], node))[rows], at, present, contained=True
                )
        return ir.transform(expr, lambda _: None, lambda node: row in node.free, done)

    body = ir.map_expressions(loop.body, rewritten)
    if not present.all():
        body = (If(Tensor.of(present).at(*at), body),)
    return nest([group, column], body)
