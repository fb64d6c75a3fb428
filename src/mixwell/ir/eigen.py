"""Eigenvalues and eigenvectors of a symmetric matrix, as statements with no derivative.

Reflections make the matrix tridiagonal, and implicitly shifted QL sweeps then make it diagonal
(Golub and Van Loan, 2013, sections 8.3.1 to 8.3.5).
"""

from __future__ import annotations

import math
import sys

from mixwell.ir.arithmetic import copysign, equal, minimum, select, sqrt
from mixwell.ir.buffer import Buffer
from mixwell.ir.builder import accumulate, across, hold, local, loop, repeat, store, when
from mixwell.ir.expr import INT, Expr
from mixwell.ir.linalg import diagonal
from mixwell.ir.products import LANES, row_sums
from mixwell.ir.tensor import Extent, Tensor, assign, copied, view
from mixwell.ir.vectors import order

# These are for a matrix scaled so that its largest element is 1.
_NEGLIGIBLE, _SMALLEST_SCALE, _TINY_SQUARE = sys.float_info.epsilon / 2, 1e-30, 1e-200
_MOST_SWEEPS = 60  # For one eigenvalue, which mostly takes two.
_PATIENT_SWEEPS = 10  # After these, what is negligible beside the largest element will do.


def symmetric(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Write statements that find the eigenvalues, in increasing order, and the vectors as columns.

    The eigenvalues are NaN where that fails.
    """
    size = matrix.shape[0]
    largest = hold(matrix.apply(abs).reduce("maximum").body)
    # Rows are padded with zeros to whole vectors, since a masked store is slow to read back.
    shape = (size, LANES * math.ceil(matrix.axes[0].size / LANES))
    work, basis = local(shape, zero=True), local(shape, zero=True)
    # With the large rows first, their rounding does not swamp the small eigenvalues.
    rows = copied(order(copied(-diagonal(matrix).apply(abs))))
    graded = Tensor.build(matrix.shape, lambda i, j: matrix.at(rows.at(i), rows.at(j)))
    assign(work, graded * hold(select(largest > 0, 1 / largest, 1.0)))
    assign(basis, Tensor.build(matrix.shape, lambda i, j: select(equal(rows.at(i), j), 1.0, 0.0)))
    middle, beside = local([size]), local([size])
    with loop(size) as k:
        store(middle, k, work[k, k])
        store(beside, k, _reflect(work, basis, k, size))
    with loop(size) as top:
        bottom, floor = local((), INT), local()
        store(floor, (), _SMALLEST_SCALE)

        def is_coupled(i: Expr) -> Expr:
            """Against its neighbours, so that small eigenvalues keep their digits."""
            scale = abs(middle[i]) + abs(middle[minimum(i + 1, size - 1)]) + floor[()]
            return abs(beside[i]) > _NEGLIGIBLE * scale

        with repeat(is_coupled(top), _MOST_SWEEPS + 1) as sweeps:
            store(bottom, (), top + 1)
            with repeat((bottom[()] < size - 1) & is_coupled(bottom[()])):
                accumulate(bottom, (), 1)
            _sweep(middle, beside, basis, top, bottom[()], size)
            store(floor, (), select(sweeps < _PATIENT_SWEEPS, _SMALLEST_SCALE, 1.0))
            with when(sweeps >= _MOST_SWEEPS - 1):
                store(middle, top, math.nan)
                store(beside, top, 0.0)
    ranks = order(view(middle, [size]))
    values = Tensor.build([size], lambda k: largest * middle[ranks.at(k)])
    return values, Tensor.build(matrix.shape, lambda i, k: basis[ranks.at(k), i])


def _reflect(work: Buffer, basis: Buffer, k: Expr, size: Extent) -> Expr:
    """Clear row k beyond the element beside the diagonal, and give what that element becomes."""
    width = work.shape[1]
    tail = copied(Tensor.build([width], lambda j: select(j > k, work[k, j], 0.0)))
    squared, first = hold((tail * tail).sum()), hold(select(k < size - 1, tail.at(k + 1), 0.0))
    length = hold(-copysign(sqrt(squared), first))
    weight = hold(select(squared > _TINY_SQUARE, 1 / (squared - length * first), 0.0))
    v = copied(Tensor.build([width], lambda j: tail.at(j) - select(equal(j, k + 1), length, 0.0)))
    images = local((2, width))
    with across(width) as j:
        sums = row_sums([0, 0], lambda r, i: v.at(i) * (work, basis)[r][i, j], size, k + 1)
        for r, total in enumerate(sums):
            store(images, (r, j), weight * total)
    pushed, turned = (Tensor.of(images)[r] for r in range(2))
    w = copied(pushed - hold(0.5 * weight * (pushed * v).sum()) * v)
    with loop(size, k + 1) as i, across(width) as j:
        accumulate(work, (i, j), -v.at(i) * w.at(j) - w.at(i) * v.at(j))
        accumulate(basis, (i, j), -v.at(i) * turned.at(j))
    return length


def _sweep(
    middle: Buffer, beside: Buffer, basis: Buffer, top: Expr, bottom: Expr, size: Extent
) -> None:
    """Chase a bulge from the bottom of a block to its top, after Wilkinson's shift."""
    sine, cosine, lead, owed = (local() for _ in range(4))
    slant = hold((middle[top + 1] - middle[top]) / (2 * beside[top]))
    shift = middle[top] - beside[top] / (slant + copysign(sqrt(slant * slant + 1), slant))
    for buffer, value in ((sine, 1.0), (cosine, 1.0), (lead, middle[bottom] - shift), (owed, 0.0)):
        store(buffer, (), value)
    s, c, g = sine[()], cosine[()], lead[()]
    with loop(minimum(bottom, size), top, backwards=True) as i:
        bulge, kept = hold(s * beside[i]), hold(c * beside[i])
        squared = hold(bulge * bulge + g * g)
        radius = hold(sqrt(squared))
        # The root and the reciprocal are worked out side by side.
        scale = hold(radius * (1 / squared))
        store(beside, i + 1, radius)
        store(sine, (), select(squared > _TINY_SQUARE, bulge * scale, 0.0))
        store(cosine, (), select(squared > _TINY_SQUARE, g * scale, 1.0))
        below = hold(middle[i + 1] - owed[()])
        mixed = hold((middle[i] - below) * s + 2 * kept * c)
        store(owed, (), s * mixed)
        store(middle, i + 1, below + owed[()])
        store(lead, (), c * mixed - kept)
        with across(basis.shape[1]) as j:
            a, b = hold(basis[i, j]), hold(basis[i + 1, j])
            store(basis, (i, j), c * a - s * b)
            store(basis, (i + 1, j), s * a + c * b)
    accumulate(middle, top, -owed[()])
    store(beside, top, g)
    store(beside, bottom, 0.0)
