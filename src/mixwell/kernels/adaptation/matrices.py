"""The small factorisations that fitting a metric needs, on padded rows.

They are compiled with the kernels, since a call of LAPACK would cost an import of SciPy, the GIL,
and draws that depend on its number of threads.
"""

from __future__ import annotations

import math

from mixwell.kernels.vectors import add_scaled, combine, dot, rescale
from mixwell.native.frame import LANES, Vector, lanes, shifted
from mixwell.native.jit import inline, jit

#: Added to a scatter matrix, relative to its mean diagonal, so that it has a factor.
RIDGE = 1e-14
MOST_SWEEPS = 20


@jit
def scatter_factor(out: Vector, rows: Vector, count: int, size: int, width: int) -> bool:
    """Find the upper triangular `U` with `UᵀU = rowsᵀ rows`, and return whether there is one."""
    trace = 0.0
    for i in range(size):
        combine(shifted(out, i * width), shifted(rows, i), width, rows, count, width)
        trace += out[i * width + i]
    return factorise(out, RIDGE * trace / size, size, width)


@jit
def factorise(out: Vector, ridge: float, size: int, width: int) -> bool:
    """Replace a symmetric matrix plus a ridge by its upper Cholesky factor, if it has one."""
    for i in range(size):
        row = shifted(out, i * width)
        row[i] += ridge
        if not 0.0 < row[i] < math.inf:
            return False
        for j in range(i):
            row[j] = 0.0
        rescale(row, 1.0 / math.sqrt(row[i]), width)
        for j in range(i + 1, size):
            add_scaled(shifted(out, j * width), -row[j], row, width)
    return True


@inline
def invert_upper(out: Vector, upper: Vector, size: int, width: int) -> None:
    """The inverse of an upper triangular matrix."""
    for i in range(size - 1, -1, -1):
        row, diagonal = shifted(out, i * width), i * width + i
        combine(row, shifted(upper, diagonal + 1), 1, shifted(row, width), size - 1 - i, width)
        row[i] = -1.0
        rescale(row, -1.0 / upper[diagonal], width)


@jit
def transpose(out: Vector, rows: Vector, size: int, width: int) -> None:
    """The transpose of a square matrix."""
    for i in range(size):
        for j in range(size):
            out[i * width + j] = rows[j * width + i]


@inline
def rotate(first: Vector, second: Vector, cosine: float, sine: float, width: int) -> None:
    for i in range(width // LANES):
        a, b = lanes(first)[i], lanes(second)[i]
        lanes(first)[i] = cosine * a - sine * b
        lanes(second)[i] = sine * a + cosine * b


@jit
def orthogonalise(
    rows: Vector, partners: Vector, squares: Vector, size: int, width: int, tolerance: float
) -> None:
    """Rotate pairs of rows until all are orthogonal: the one-sided Jacobi method (Hestenes 1958).

    The rows of `partners` are rotated likewise, and `squares` gets the rows' squared lengths.
    """
    for _ in range(MOST_SWEEPS):
        for i in range(size):
            squares[i] = dot(shifted(rows, i * width), shifted(rows, i * width), width)
        largest = 0.0
        # Neighbouring pairs in this order share no row, so the processor overlaps them.
        for both in range(1, 2 * size - 2):
            for i in range(max(0, both - size + 1), (both + 1) >> 1):
                j = both - i
                first, second = shifted(rows, i * width), shifted(rows, j * width)
                inner = dot(first, second, width)
                overlap = inner * inner / (squares[i] * squares[j])
                if not overlap > tolerance * tolerance:
                    continue
                largest = max(largest, overlap)
                gap = 0.5 * (squares[j] - squares[i])
                tangent = inner / (gap + math.copysign(math.sqrt(gap * gap + inner * inner), gap))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                rotate(first, second, cosine, cosine * tangent, width)
                first, second = shifted(partners, i * width), shifted(partners, j * width)
                rotate(first, second, cosine, cosine * tangent, width)
                squares[i] -= tangent * inner
                squares[j] += tangent * inner
        if largest < 16.0 * tolerance * tolerance:
            return


@jit
def orthonormalise(rows: Vector, count: int, width: int) -> None:
    """Gram-Schmidt, twice over. A row with nothing new in it becomes zero."""
    for i in range(count):
        row = shifted(rows, i * width)
        before = dot(row, row, width)
        for j in range(2 * i):
            other = shifted(rows, (j % i) * width)
            add_scaled(row, -dot(row, other, width), other, width)
        after = dot(row, row, width)
        rescale(row, 1.0 / math.sqrt(after) if after > 1e-24 * before else 0.0, width)
