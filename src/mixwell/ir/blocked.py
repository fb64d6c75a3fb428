"""The Cholesky factor of a matrix of middling size, several rows at a time, with its adjoint.

With A = UᵀU, the adjoint T of A is the symmetric solution of triu(U T) = Ū, halved on its
diagonal. Solving that from the last row up (Takahashi, Fagan and Chin, 1973) takes only twice the
work of the factor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mixwell.ir.arithmetic import flow, select, sqrt
from mixwell.ir.buffer import Buffer
from mixwell.ir.builder import accumulate, adjoint, hold, local, loop, store, when
from mixwell.ir.expr import Expr, const
from mixwell.ir.products import row_sums
from mixwell.ir.tensor import Tensor, view

#: Below this many rows, plain loops are unrolled, and can run a batch of matrices in lanes.
FEWEST_ROWS = 7
_TALL = 48  # From this many rows on, blocks are twice as high.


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
        with loop(size, rows[0]) as j:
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

        with loop(size, end) as j:
            for r, x in _substituted(remainders(j), within[::-1], entry, own).items():
                store(full, (rows[r], j), x)
                accumulate(given, (rows[r], j), x)
        with loop(size, end) as j:
            for i in rows:
                store(full, (j, i), full[i, j])
        sums = local((height, height))
        with loop(height) as across:
            for r, x in enumerate(remainders(rows[0] + across)):
                store(sums, (r, across), x)
        corner: dict[tuple[int, int], Expr] = {}
        for r in within[::-1]:
            for c in within[r:][::-1]:
                later = [(entry(r, s), corner[s, c]) for s in within[:r:-1]]
                x = corner[r, c] = corner[c, r] = hold(_less(sums[r, c], later) * own[r])
                store(full, (rows[r], rows[c]), x)
                store(full, (rows[c], rows[r]), x)
                accumulate(given, (rows[r], rows[c]), const(0.5 if r == c else 1.0) * x)
