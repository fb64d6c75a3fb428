"""Dense linear algebra, written in the IR so that it is differentiated like any other code.

Each function takes one matrix; `batched` maps it over leading axes. Failure gives NaN.
"""

from __future__ import annotations

from collections.abc import Callable

from mixwell.ir import blocked
from mixwell.ir.arithmetic import detach, equal, minimum, select, sqrt
from mixwell.ir.builder import accumulate, hold, local, loop, store, when
from mixwell.ir.elementary import log
from mixwell.ir.expr import INT, Expr, Index
from mixwell.ir.tensor import Extent, Tensor, assign, broadcast_shapes, procedure, view
from mixwell.ir.traverse import sum_over


def batched(function: Callable[..., Tensor | Expr], *operands: tuple[Tensor, int]) -> Tensor:
    """Map over leading axes. Each operand comes with the number of axes that `function` takes."""
    batch = broadcast_shapes(*(t.shape[: t.ndim - core] for t, core in operands))
    indices = tuple(Index(extent) for extent in batch)
    result = Tensor.of(
        function(
            *(t.broadcast_to(batch + t.shape[t.ndim - core :])[indices] for t, core in operands)
        )
    )
    inner = [Index(extent) for extent in result.shape]
    return Tensor.over([*indices, *inner], result.at(*inner), batch + result.shape)


def identity(size: Extent) -> Tensor:
    return Tensor.build((size, size), lambda i, j: select(equal(i, j), 1.0, 0.0))


def diagonal(matrix: Tensor) -> Tensor:
    return Tensor.build(matrix.shape[:1], lambda i: matrix.at(i, i))


@procedure
def cumulative_sum(vector: Tensor) -> Tensor:
    size = vector.shape[0]
    sums = local([size], vector.type, once=True)
    running = local((), vector.type, zero=True)
    with loop(size) as i:
        accumulate(running, (), vector.at(i))
        store(sums, i, running[()])
    return view(sums, [size])


@procedure
def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor, from the lower triangle."""
    size = matrix.shape[0]
    if blocked.suits(matrix):
        return blocked.cholesky(matrix)
    by_columns = matrix.T.stored()
    upper = local(matrix.shape, zero=True, once=True)
    with loop(size) as j:
        column = local([size], once=True)
        with loop(size, j) as i:
            overlap = sum_over(j, lambda k: upper[k, i] * upper[k, j])
            store(column, i, by_columns.at(j, i) - overlap)
        scale = hold(1 / sqrt(column[j]))
        with loop(size, j) as i:
            store(upper, (j, i), column[i] * scale)
    return view(upper, matrix.shape).T


@procedure
def solve_triangular(matrix: Tensor, right: Tensor, lower: bool = True) -> Tensor:
    """x with `matrix @ x = right`, for a vector or a matrix on the right."""
    if right.ndim == 2 and blocked.suits(matrix, right):
        return blocked.solve_triangular(matrix, right, lower)
    if right.ndim == 2:
        return batched(lambda column: solve_triangular(matrix, column, lower), (right.T, 1)).T
    size = matrix.shape[0]
    solution = local([size], once=True)
    with loop(size, backwards=not lower) as i:
        start, stop = (0, i) if lower else (i + 1, size)
        known = sum_over(stop, lambda k: matrix.at(i, k) * solution[k], start)
        store(solution, i, (right.at(i) - known) * (1 / matrix.at(i, i)))
    return view(solution, [size])


def solve_cholesky(factor: Tensor, right: Tensor) -> Tensor:
    """x with `factor @ factor.T @ x = right`."""
    return solve_triangular(factor.T, solve_triangular(factor, right), lower=False)


def from_cholesky(factor: Tensor, unit: bool = False) -> Tensor:
    """`factor @ factor.T`, exactly symmetric, and with exact ones on its diagonal if `unit`."""
    factor = factor.stored()

    def element(i: Expr, j: Expr) -> Expr:
        total = sum_over(minimum(i, j) + 1, lambda k: factor.at(i, k) * factor.at(j, k))
        return select(equal(i, j), 1.0, total) if unit else total

    return Tensor.build(factor.shape, element).stored()


def inverse_from_cholesky(factor: Tensor) -> Tensor:
    """The inverse of `factor @ factor.T`."""
    root = solve_triangular(factor, identity(factor.shape[0]))
    return (root.T @ root).stored()


def log_determinant_cholesky(factor: Tensor) -> Expr:
    """The log determinant of `factor @ factor.T`."""
    return 2.0 * sum_over(factor.shape[0], lambda i: log(factor.at(i, i)))


@procedure
def lu(matrix: Tensor) -> tuple[Tensor, Tensor, Expr]:
    """Elimination with partial pivoting.

    Returns:
        Both triangles in one matrix, the lower one's unit diagonal left out; the original row
        of each row; and the sign of that permutation.
    """
    size = matrix.shape[0]
    work, rows, sign = local(matrix.shape), local([size], INT), local()
    assign(work, matrix)
    assign(rows, Tensor.build([size], lambda i: i))
    store(sign, (), 1.0)
    with loop(size) as j:
        pivot = local((), INT)
        store(pivot, (), j)
        with (
            loop(size, j + 1) as i,
            when(abs(detach(work[i, j])) > abs(detach(work[pivot[()], j]))),
        ):
            store(pivot, (), i)
        with when(pivot[()] > j):
            store(sign, (), -sign[()])
            displaced = hold(rows[j])
            store(rows, j, rows[pivot[()]])
            store(rows, pivot[()], displaced)
            with loop(size) as k:
                displaced = hold(work[j, k])
                store(work, (j, k), work[pivot[()], k])
                store(work, (pivot[()], k), displaced)
        with loop(size, j + 1) as i:
            ratio = hold(select(equal(work[j, j], 0), 0.0, work[i, j] / work[j, j]))
            store(work, (i, j), ratio)
            with loop(size, j + 1) as k:
                accumulate(work, (i, k), -ratio * work[j, k])
    return view(work, matrix.shape), view(rows, [size]), sign[()]


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """x with `matrix @ x = right`, for any square matrix."""
    if right.ndim == 2 or not blocked.suits(matrix):
        return _eliminated(matrix, right)
    # One round of refinement carries the derivatives, so the elimination needs no tape.
    fixed = matrix.apply(detach)
    first = _eliminated(fixed, right.apply(detach))
    return first + _eliminated(fixed, right - matrix @ first)


def _eliminated(matrix: Tensor, right: Tensor) -> Tensor:
    both, rows, _ = lu(matrix)
    unit = Tensor.build(both.shape, lambda i, j: select(equal(i, j), 1.0, both.at(i, j)))
    permuted = Tensor.build(right.shape, lambda i, *rest: right.at(rows.at(i), *rest))
    return solve_triangular(both, solve_triangular(unit, permuted), lower=False)


def inverse(matrix: Tensor) -> Tensor:
    return solve(matrix, identity(matrix.shape[0]))


def signed_log_determinant(matrix: Tensor) -> tuple[Expr, Expr]:
    """The determinant's sign, and the logarithm of its size."""
    both, _, sign = lu(matrix)
    pivots = diagonal(both)
    signs = pivots.apply(lambda pivot: select(pivot < 0, -1.0, 1.0)).reduce("mul").body
    return sign * signs, pivots.apply(lambda pivot: log(abs(pivot))).sum()
