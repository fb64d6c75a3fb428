"""Matrix decompositions and functions beyond `linalg`.

For QR and singular values, NumPy factorises a matrix with its derivatives detached. The factors
then get the first-order change for `matrix - detach(matrix)`, which is zero but carries their
derivatives. Those, and the adjoint of eigenvectors, follow Giles (2008), "Collected matrix
derivative results".
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixwell.errors import ModelError
from mixwell.ir import eigen
from mixwell.ir.arithmetic import ceil, detach, equal, flow, is_finite, minimum, select, to_int
from mixwell.ir.buffer import is_fixed
from mixwell.ir.builder import accumulate, adjoint, call, hold, local, loop, store, when
from mixwell.ir.elementary import clip, log, power
from mixwell.ir.expr import Expr, Operand
from mixwell.ir.linalg import diagonal, identity, solve_triangular
from mixwell.ir.tensor import Extent, Tensor, assign, copied, procedure, ravel, view
from mixwell.native.callback import Callback

# A matrix is halved until its norm is this small, where so many terms leave less than 1e-17.
_SMALL_NORM, _TAYLOR_TERMS, _MOST_HALVINGS = 0.25, 12, 64
_LARGE = 256  # From this many rows on, LAPACK finds eigenvectors sooner than generated loops.


def _factorised(
    function: Callable[..., Sequence[Any]], matrix: Tensor, shapes: Sequence[Sequence[Extent]]
) -> list[Tensor]:
    """The arrays that a NumPy function makes of a matrix, which are NaN where it fails."""
    room = [axis.size for axis in matrix.axes]
    rooms = [[axis.size for axis in Tensor.of(0).broadcast_to(shape).axes] for shape in shapes]
    starts = np.cumsum([0, *map(math.prod, rooms)]).tolist()

    def run(given: Any, results: Any, _memory: Any) -> None:
        array = given[2:].reshape(room)[: int(given[0]), : int(given[1])]
        results[:] = math.nan
        try:
            parts = function(array) if np.isfinite(array).all() else ()
        except np.linalg.LinAlgError:
            return
        for part, start, stop, shape in zip(parts, starts, starts[1:], rooms):
            results[start:stop].reshape(shape)[tuple(map(slice, part.shape))] = part

    packed = local([2 + math.prod(room)], once=True)
    for k, extent in enumerate(matrix.shape):
        store(packed, k, extent)
    with loop(matrix.shape[0]) as i, loop(matrix.shape[1]) as j:
        store(packed, 2 + ravel((i, j), room), detach(matrix.at(i, j)))
    routine = Callback(run, packed.size, starts[-1])
    routine.work += 10 * math.prod(room) * min(room)
    results = call(routine, packed, starts[-1])

    def part(shape: Sequence[Extent], start: int, own_room: list[int]) -> Tensor:
        return Tensor.build(shape, lambda *at: results[start + ravel(at, own_room)])

    return list(map(part, shapes, starts, rooms))


def _change(matrix: Tensor) -> Tensor:
    return matrix - matrix.apply(detach)


def _over_gaps(matrix: Tensor, values: Tensor) -> Tensor:
    """`matrix[i, j] / (values[j] - values[i])`, and zero where two values coincide."""

    def element(i: Expr, j: Expr) -> Expr:
        gap = values.at(j) - values.at(i)
        return matrix.at(i, j) * select(equal(gap, 0), 0.0, 1 / gap)

    return Tensor.build(matrix.shape, element)


@procedure
def eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's eigenvectors, as columns, and its eigenvalues in increasing order."""
    shape, size = matrix.shape, matrix.shape[0]
    given, vectors, values = (local(own, once=True) for own in (shape, shape, [size]))
    assign(given, 0.5 * (matrix + matrix.T))
    with when(True):
        if is_fixed(matrix.body) or matrix.axes[0].size >= _LARGE:
            found = _factorised(np.linalg.eigh, view(given, shape), [[size], shape])
        else:
            found = list(eigen.symmetric(view(given, shape)))
        assign(values, found[0])
        assign(vectors, found[1])
    v, w = view(vectors, shape), view(values, [size])
    reach = abs(w.at(0)) + abs(w.at(size - 1))
    with adjoint(), when(is_finite(reach)):
        turned = copied(v.T @ v.apply(flow))

        # Only the difference is divided by a gap: either part would swamp the sum with rounding.
        def element(i: Expr, j: Expr) -> Expr:
            gap, twist = w.at(j) - w.at(i), 0.5 * (turned.at(i, j) - turned.at(j, i))
            apart = select(abs(gap) > sys.float_info.epsilon * reach, twist / gap, 0.0)
            return select(equal(i, j), flow(values[j]), apart)

        result = copied(v @ copied(Tensor.build(shape, element))) @ copied(v.T)
        with loop(size) as i, loop(size) as j:
            accumulate(given, (i, j), result.at(i, j))
    return v, w


@procedure
def _svd(matrix: Tensor) -> tuple[Tensor, ...]:
    columns = matrix.shape[1]
    shapes = [matrix.shape, [columns], [columns, columns]]
    return tuple(_factorised(lambda a: np.linalg.svd(a, full_matrices=False), matrix, shapes))


def svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, s and V with `matrix = U diag(s) Vᵀ`, for at least as many rows as columns."""
    u, s, v_transposed = _svd(matrix)
    v = v_transposed.T
    if is_fixed(matrix.body):
        return u, s, v
    moved = (_change(matrix) @ v).stored()
    turned = (u.T @ moved).stored()
    left, right = (_over_gaps(half + half.T, s * s) for half in (turned * s, turned.T * s))
    outside = (moved - u @ turned) * s.apply(lambda value: select(value > 0, 1 / value, 0.0))
    return u + u @ left + outside, s + diagonal(turned), v + v @ right


@procedure
def _qr(matrix: Tensor, complete: bool) -> tuple[Tensor, ...]:
    def with_positive_diagonal(array: Any) -> Any:
        q, r = np.linalg.qr(array, "complete" if complete else "reduced")
        flipped = np.flatnonzero(np.diagonal(r) < 0)
        q[:, flipped], r[flipped] = -q[:, flipped], -r[flipped]
        return q, r

    rows, columns = matrix.shape
    inner = rows if complete else minimum(rows, columns)
    return tuple(_factorised(with_positive_diagonal, matrix, [(rows, inner), (inner, columns)]))


def qr(matrix: Tensor, complete: bool = False) -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns, square if `complete`, and R with a positive diagonal."""
    q, r = _qr(matrix, complete)
    if is_fixed(matrix.body):
        return q, r
    if r.shape[0] != r.shape[1]:
        raise ModelError("a QR decomposition whose R is not square is supported only for data")
    scaled = solve_triangular(r.T, _change(matrix).T).T
    turned = (q.T @ scaled).stored()
    below = Tensor.build(r.shape, lambda i, j: select(i > j, turned.at(i, j), 0.0))
    upper = (turned - below + below.T).stored()
    return q + scaled - q @ upper, r + upper @ r


@procedure
def _iterated(start: Tensor, count: Operand, step: Callable[[Tensor, Expr], Tensor]) -> Tensor:
    """What `step(matrix, k)` leaves after `count` rounds."""
    work = local(start.shape)
    assign(work, start)
    with loop(count) as k:
        following = local(start.shape, once=True)
        assign(following, step(view(work, start.shape), k))
        assign(work, view(following, start.shape))
    return view(work, start.shape)


def matrix_power(matrix: Tensor, exponent: Operand) -> Tensor:
    return _iterated(identity(matrix.shape[0]), exponent, lambda work, _: work @ matrix)


@procedure
def matrix_exp(matrix: Tensor) -> Tensor:
    """By scaling and squaring a Taylor series (Moler and Van Loan, 2003, method 3)."""
    norm = matrix.apply(lambda x: abs(detach(x))).reduce("add", [1]).reduce("maximum").body
    wanted = select(norm > _SMALL_NORM, ceil(log(norm / _SMALL_NORM) / math.log(2)), 0.0)
    halvings = hold(clip(to_int(minimum(wanted, _MOST_HALVINGS)), 0, _MOST_HALVINGS))
    small, unit = (matrix * power(0.5, halvings)).stored(), identity(matrix.shape[0])
    # Both loops carry exp(x) - 1, so that the small part is not rounded away.
    excess = _iterated(
        0.0 * unit, _TAYLOR_TERMS, lambda e, k: small @ (unit + e) / (_TAYLOR_TERMS - k)
    )
    return unit + _iterated(excess, halvings, lambda e, _: e @ e + 2.0 * e)
