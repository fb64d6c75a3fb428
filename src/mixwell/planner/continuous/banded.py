"""The factor `L D Lᵀ` of a matrix whose bands lie at multiples of a stride, and solves with it."""

from __future__ import annotations

from mixwell import ir
from mixwell.ir import Buffer, Expr, Tensor
from mixwell.planner.tables import sizes


@ir.procedure
def factorised(stride: int, sides: int, *vectors: Tensor) -> tuple[Tensor, ...]:
    """The inverse of `D`, then `L⁻¹` times each side, then the bands of `L`.

    Args:
        vectors: So many right-hand `sides`, and then the bands from the diagonal down.
    """
    bands = vectors[sides:]
    [size], count = sizes(bands[0].axes), len(bands) - 1
    margin = count * stride  # Zeros ahead of the first element.

    def padded(name: str) -> Buffer:
        return ir.local([margin + size], zero=True, once=True, name=name)

    variances, halves = padded("variances"), [padded("half") for _ in range(sides)]
    lower = {k: padded("lower") for k in range(1, count + 1)}
    with ir.loop(size) as i:
        here = i + margin
        scaled: dict[int, Expr] = {}
        for k in reversed(lower):
            overlap = sum(u * lower[m - k][here - k * stride] for m, u in scaled.items())
            scaled[k] = ir.hold(bands[k].at(i) - overlap)
            ir.store(lower[k], here, scaled[k] * variances[here - k * stride])
        pivot = bands[0].at(i) - sum(u * lower[k][here] for k, u in scaled.items())
        ir.store(variances, here, 1 / pivot)
        for half, side in zip(halves, vectors):
            known = sum(band[here] * half[here - k * stride] for k, band in lower.items())
            ir.store(half, here, side.at(i) - known)
    outputs = (variances, *halves, *lower.values())
    return tuple(Tensor.build([size], lambda i, b=buffer: b[i + margin]) for buffer in outputs)


@ir.procedure
def solved_by(stride: int, transposed: bool, right: Tensor, *lower: Tensor) -> Tensor:
    """x with `L x = right`, or with `Lᵀ x = right`."""
    [size], margin = sizes(right.axes), len(lower) * stride
    solution = ir.local([size + 2 * margin], zero=True, once=True)
    with ir.loop(size, backwards=transposed) as i:
        known = ir.const(0.0)
        for k, band in reversed(list(enumerate(lower, 1))):
            other = i + k * stride if transposed else i - k * stride
            row = ir.minimum(other, size - 1) if transposed else i
            known += band.at(row) * solution[other + margin]
        ir.store(solution, i + margin, right.at(i) - known)
    return Tensor.build([size], lambda i: solution[i + margin])
