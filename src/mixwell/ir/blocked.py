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
from mixwell.ir.builder import accumulate, across, adjoint, hold, local, loop, store, when
from mixwell.ir.elementary import clip
from mixwell.ir.expr import Expr
from mixwell.ir.products import block_height, finite, row_sums
from mixwell.ir.symmetry import is_symmetric, spelled_out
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


def _height(size: int) -> int:
    return 8 if size >= _TALL else 4


def cholesky(matrix: Tensor) -> Tensor:
    """Write the statements of `linalg.cholesky`, for a matrix of constant size."""
    size = matrix.axes[0].size
    height = _height(size)
    padded = height * math.ceil(size / height)
    # Rows that lie a power of two apart would compete for the same lines of the cache.
    shape = (padded, padded + 8 * (padded % 32 == 0))
    if is_symmetric(matrix):  # Its upper triangle is read in the order of memory.
        matrix = spelled_out(matrix).T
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
    """Write the statements of `linalg.solve_triangular`, for two matrices of constant sizes."""
    size, columns = (axis.size for axis in right.axes)
    triangle, scales = local((size, size), once=True), local([size], once=True)
    given, solution = (local((size, columns), once=True) for _ in range(2))
    with loop(size) as i, loop(i + 1) if lower else loop(size, i) as k:
        store(triangle, (i, k), matrix.at(i, k))
    assign(given, right)
    entries, result = Tensor.of(triangle), Tensor.of(solution)
    with when(True):
        assign(scales, Tensor.build([size], lambda i: 1 / triangle[i, i]))
        _sweep(entries, scales, Tensor.of(given), solution, lower)
    with adjoint():
        back = local(given.shape)
        _sweep(entries.T, scales, result.apply(flow), back, not lower)
        pulled = copied(Tensor.of(back).apply(finite))
        with loop(size) as i, loop(columns) as j:
            accumulate(given, (i, j), pulled.at(i, j))
        outer = copied(pulled @ copied(result.T.apply(finite)))
        with loop(size) as i, loop(i + 1) if lower else loop(size, i) as k:
            accumulate(triangle, (i, k), -outer.at(i, k))
    return result


def _sweep(matrix: Tensor, scales: Buffer, right: Tensor, into: Buffer, down: bool) -> None:
    """Substitute from the first row down or from the last up, with lanes along the columns."""
    size, columns = into.shape
    blocks, height = block_height(size, _height(size))
    with loop(columns) as j, loop(blocks) as block:
        # The last block may reach past the end: its spare rows come last, and are not stored.
        steps = [height * block + r for r in range(height)]
        rows = steps if down else [size - 1 - step for step in steps]
        safe = [clip(i, 0, size - 1) for i in rows]
        sums = row_sums(
            [right.at(i, j) for i in safe],
            lambda r, k: -matrix.at(safe[r], k) * into[k, j],
            *((rows[0], 0) if down else (size, rows[0] + 1)),
        )
        own = [scales[i] for i in safe]
        solved = _substituted(sums, range(height), lambda r, s: matrix.at(safe[r], safe[s]), own)
        for r, x in solved.items():
            store(into, (rows[r], j), x)
