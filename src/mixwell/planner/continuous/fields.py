"""Effects whose elements are tied to each other, standardised as a block.

With the conditional precision `R Rᵀ` and the centre `(R Rᵀ)⁻¹ b`, the block is
`R⁻ᵀ (R⁻¹ b + noise)`: the Laplace transport map of Osmundsen, Kleppe and Liesenfeld (2021).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mixwell import ir
from mixwell.ir import Expr, Index, Tensor, linalg
from mixwell.planner.continuous.grouping import ONE, Grouping, Term
from mixwell.planner.continuous.strands import Rows, Stage, Strand
from mixwell.planner.tables import sizes

_MOST_FACTORISING = 3e5  # Operations at each gradient, unless the model factorises as much itself.
_MOST_REWEIGHING = 1e4  # Operations, past which weights that vary by row are frozen.
_MOST_EIGENVALUES = 400


def dense_stage(remaining: Sequence[Strand], rows: Rows) -> Stage | None:
    """The stage for the first strand, whose rows each read many elements. None if too costly."""
    own = remaining[0]
    size, i, j = own.buffer.size, own.index, Index(own.buffer.size)
    shift, exact = ir.const(0.0), own.effect.normal
    squares: list[tuple[Grouping, Expr]] = []
    factorises = False
    for predictor in rows.of(own):
        count = math.prod(sizes(predictor.plate))
        if count * size**2 > 1e3 * _MOST_FACTORISING:
            return None
        whole = rows.whole(predictor.plate)
        finest = whole if count * size**2 > _MOST_REWEIGHING else None
        loads = predictor.loads(own.buffer)
        slopes, weight, pull, is_exact = rows.line(predictor, loads, remaining, i, finest)
        exact &= is_exact
        slope = ir.const(0.0)
        for load, part in slopes.items():
            slope += ir.to_float(ir.equal(ir.clip(load.args[0], 0, size - 1), i)) * part
        factorises |= any(isinstance(b.source, ir.Block) and b.size >= size**2 for b in slope.reads)
        square = weight * (slope * ir.substitute(slope, {i: j}))
        if count * size**2 * max(map(_repeats, whole.terms(square))) > 1e3 * _MOST_FACTORISING:
            return None
        shift += whole.sum(slope * pull)
        squares.append((whole, square))
    shifts, z = Tensor.over([i], shift).stored("shift"), Tensor.of(own.buffer)

    terms = [(whole, term) for whole, square in squares for term in whole.terms(square)]
    if len(terms) == 1 and _is_scaled_table(terms[0][1], i, j) and size <= _MOST_EIGENVALUES:
        [(whole, term)] = terms
        matrix = Tensor.over([whole.group, i, j], whole.summed(term.steady))[0]
        values, axes = rows.tuning.spectrum(matrix)
        precisions = (1.0 + ir.maximum(term.coarse, 0.0) * values).stored("precision")
        centres, roots = (shifts @ axes) / precisions, precisions.apply(ir.sqrt)
        return Stage(
            (own,),
            lambda noise: axes @ (centres if noise is None else centres + noise / roots).stored(),
            (z @ axes - centres) * roots,
            -0.5 * precisions.apply(ir.log).sum(),
            exact,
        )

    passes = sum(len(whole.codes) for whole, term in terms if term.fine is not ONE)
    work = (passes + sum(_repeats(term) for _, term in terms) + size / 3) * size**2
    if work > _MOST_FACTORISING + factorises * 4 * size**3:
        return None
    entry = ir.select(ir.equal(i, j), 1.0, 0.0)
    for whole, square in squares:
        entry += whole.sum(square)
    return factorised_stage([own], Tensor.over([i, j], entry), shifts, exact)


def factorised_stage(
    strands: Sequence[Strand], precision: Tensor, shifts: Tensor, exact: bool
) -> Stage:
    """The stage for some strands, end to end, with this dense precision."""
    factor = linalg.cholesky(precision)
    half = linalg.solve_triangular(factor, shifts)
    z = ir.concatenate([Tensor.of(strand.buffer) for strand in strands]).stored()
    return Stage(
        tuple(strands),
        lambda noise: linalg.solve_triangular(factor.T, half + (noise or 0.0), lower=False),
        factor.T @ z - half,
        -0.5 * linalg.log_determinant_cholesky(factor),
        exact,
    )


def _repeats(term: Term) -> int:
    return math.prod(sizes(term.inner))


def _is_scaled_table(term: Term, *indices: Index) -> bool:
    return term.fine is ONE and not term.inner and term.coarse.free.isdisjoint(indices)
