"""Cholesky factors and triangular solutions, several rows at a time, with their adjoints.

With A = UᵀU, the adjoint T of A is the symmetric solution of triu(U T) = Ū, halved on its
diagonal. Solving that from the last row up (Takahashi, Fagan and Chin, 1973) takes only twice the
work of the factor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mixwell.ir.arithmetic import flow, select, sqrt
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.builder import accumulate, across, adjoint, hold, local, loop, loops, store, when
from mixwell.ir.elementary import clip
from mixwell.ir.expr import Expr, Index
from mixwell.ir.products import block_height, finite, row_sums
from mixwell.ir.tensor import Tensor, assign, copied, view

# Smaller matrices get plain loops, which are unrolled and can run a batch of them in lanes. So do
# data up to a size at which the time to run outweighs the time to compile.
_FEWEST_ROWS, _FEWEST_FIXED_ROWS = 7, 256
_TALL = 400  # From this many rows on, blocks are twice as high.


def suits(*operands: Tensor) -> bool:
    """Whether blocks pay for a matrix, with any right-hand side."""
    if not all(isinstance(extent, int) and extent for x in operands for extent in x.shape):
        return False
    is_data = all(is_fixed(x.body) for x in operands)
    return operands[0].axes[0].size >= (_FEWEST_FIXED_ROWS if is_data else _FEWEST_ROWS)


def cholesky(matrix: Tensor) -> Tensor:
    """Write the statements of `linalg.cholesky`, for a matrix of constant size."""
    size = matrix.axes[0].size
    height = 8 if size >= _TALL else 4
    padded = height * math.ceil(size / height)
    # Rows that lie a power of two apart would compete for the same lines of the cache.
    shape = (padded, padded + 8 * (padded % 32 == 0))
    given = local(shape, zero=True, once=True)
    with loop(size) as j, loop(size, j) as i:
        accumulate(given, (j, i), matrix.at(i, j))
    for extra in range(size, padded):
        accumulate(given, (extra, extra), 1.0)
    upper, scales = local(shape, once=True), local([padded], once=True)
    with when(True):
        _factorise(given, upper, scales, height)
    with adjoint(), when(scales[padded - 1] < math.inf):
        _carry_back(given, upper, scales, height)
    return view(upper, matrix.shape).T


def _less(start: Expr, pairs: Sequence[tuple[Expr, Expr]]) -> Expr:
    for a, b in pairs:
        start -= a * b
    return start


def _substituted(
    sums: Sequence[Expr], order: range, entry: Callable[[int, int], Expr], scales: Sequence[Expr]
) -> dict[int, Expr]:
    """Solve a small triangular system, whose rows are taken in this order."""
    solved: dict[int, Expr] = {}
    for r in order:
        solved[r] = hold(_less(sums[r], [(entry(r, s), x) for s, x in solved.items()]) * scales[r])
    return solved


def _factorise(given: Buffer, upper: Buffer, scales: Buffer, height: int) -> None:
    size, within = given.shape[0], range(height)
    with loop(size // height) as block:
        rows = [height * block + r for r in within]
        panel = local((height, size))
        with across(size, rows[0]) as j:
            starts = [given[i, j] for i in rows]
            sums = row_sums(starts, lambda r, k: -upper[k, rows[r]] * upper[k, j], rows[0])
            for r in within:
                store(panel, (r, j), sums[r])
        corner: dict[tuple[int, int], Expr] = {}
        own: list[Expr] = []
        for r in within:
            for c in within[r:]:
                rest = _less(panel[r, rows[c]], [(corner[s, r], corner[s, c]) for s in range(r)])
                if c == r:
                    own.append(hold(1 / sqrt(rest)))
                    store(scales, rows[r], own[r])
                else:
                    corner[r, c] = hold(rest * own[r])
        with loop(rows[0]) as j:
            for i in rows:
                store(upper, (i, j), 0.0)
        with loop(size, rows[0]) as j:
            sums = [panel[r, j] for r in within]
            for r, x in _substituted(sums, within, lambda r, s: corner[s, r], own).items():
                store(upper, (rows[r], j), select(j >= rows[r], x, 0.0))


def _carry_back(given: Buffer, upper: Buffer, scales: Buffer, height: int) -> None:
    size, within = given.shape[0], range(height)
    full = local(given.shape)
    with loop(size // height, backwards=True) as block:
        rows, end = [height * block + r for r in within], height * (block + 1)
        own = [scales[i] for i in rows]

        def entry(r: int, s: int) -> Expr:
            return upper[rows[r], rows[s]]

        def remainders(j: Expr) -> list[Expr]:
            starts = [flow(upper[i, j]) for i in rows]
            return row_sums(starts, lambda r, k: -upper[rows[r], k] * full[k, j], size, end)

        with across(size, end) as j:
            for r, x in _substituted(remainders(j), within[::-1], entry, own).items():
                store(full, (rows[r], j), x)
                accumulate(given, (rows[r], j), x)
        with loop(size, end) as j:
            for i in rows:
                store(full, (j, i), full[i, j])
        sums = local((height, height))
        with across(height) as c:
            for r, x in enumerate(remainders(rows[0] + c)):
                store(sums, (r, c), x)
        corner: dict[tuple[int, int], Expr] = {}
        for r in within[::-1]:
            for q in within[r:][::-1]:
                later = [(entry(r, s), corner[s, q]) for s in within[:r:-1]]
                x = corner[r, q] = corner[q, r] = hold(_less(sums[r, q], later) * own[r])
                store(full, (rows[r], rows[q]), x)
                store(full, (rows[q], rows[r]), x)
                accumulate(given, (rows[r], rows[q]), (0.5 if r == q else 1.0) * x)


def solve_triangular(matrix: Tensor, right: Tensor, lower: bool) -> Tensor:
    """Write the statements of `linalg.solve_triangular`, for constant sizes."""
    size, shape = matrix.axes[0].size, [axis.size for axis in right.axes]
    # The copy keeps the order that the matrix has in memory.
    is_turned = matrix.body.op == "load" and matrix.body.args[-1:] == matrix.axes[:1]
    source, is_below = (matrix.T, not lower) if is_turned else (matrix, lower)
    triangle = local((size, size), once=True)

    def over_triangle(write: Callable[[Expr, Expr], None]) -> None:
        with loop(size) as a, loop(a + 1) if is_below else loop(size, a) as b:
            write(a, b)

    def entry(i: Expr, k: Expr) -> Expr:
        return triangle[k, i] if is_turned else triangle[i, k]

    over_triangle(lambda a, b: store(triangle, (a, b), source.at(a, b)))
    given, solution, scales = (local(own, once=True) for own in (shape, shape, [size]))
    assign(given, right)
    with when(True):
        assign(scales, Tensor.build([size], lambda i: 1 / triangle[i, i]))
        _sweep(entry, scales, Tensor.of(given), solution, lower)
    with adjoint():
        back = local(shape)
        _sweep(lambda i, k: entry(k, i), scales, Tensor.of(solution).apply(flow), back, not lower)
        # A solution that failed, and that nothing used, has NaN where it should have zeros.
        pulled, found = (copied(Tensor.of(x).apply(finite)) for x in (back, solution))
        with loops(at := [Index(extent) for extent in shape]):
            accumulate(given, at, pulled.at(*at))
        left, other = (found, pulled) if is_turned else (pulled, found)
        if right.ndim == 1:
            over_triangle(lambda a, b: accumulate(triangle, (a, b), -left.at(a) * other.at(b)))
        else:
            outer = copied(left @ copied(other.T))
            over_triangle(lambda a, b: accumulate(triangle, (a, b), -outer.at(a, b)))
    return Tensor.of(solution)


def _sweep(
    entry: Callable[[Expr, Expr], Expr], scales: Buffer, right: Tensor, into: Buffer, down: bool
) -> None:
    """Substitute from the first row down or from the last up, with lanes along any columns."""
    size = scales.size
    blocks, height = block_height(size, 8 if size >= _TALL else 4)
    within, spare = range(height), blocks * height - size
    with loops(column := [Index(extent) for extent in into.shape[1:]]), loop(blocks) as block:
        # The last block may reach past the end: its spare rows come last, and are not stored.
        steps = [height * block + r for r in within]
        rows = steps if down else [size - 1 - step for step in steps]
        safe = [clip(i, 0, size - 1) for i in rows] if spare else rows
        sums = row_sums(
            [right.at(i, *column) for i in safe],
            lambda r, k: -entry(safe[r], k) * into[(k, *column)],
            *((rows[0], 0) if down else (size, rows[0] + 1)),
        )
        own = [scales[i] for i in safe]
        for r, x in _substituted(sums, within, lambda r, s: entry(safe[r], safe[s]), own).items():
            store(into, (rows[r], *column), x)
