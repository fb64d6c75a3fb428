"""Coefficients and small sets of effects, standardised together ahead of the larger sets.

The mean of a few effects trades off against the intercept and against other such means, by an
amount that their uncertain scales set. No fixed metric fits that, but their joint conditional
precision does. One nest of the later strands is eliminated from it, so that it is a marginal's.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.planner.continuous.effects import LARGE
from mixwell.planner.continuous.fields import factorised_stage
from mixwell.planner.continuous.grouping import ONE, by_rows, numbers
from mixwell.planner.continuous.predictors import Predictor, linearised
from mixwell.planner.continuous.reading import roots_in
from mixwell.planner.continuous.strands import Nest, Rows, Stage, Strand, nested
from mixwell.planner.tables import sizes

_FEW = 32  # Up to this many effects leave their scale so uncertain that it moves their mean.
_VERY_FEW = 16  # The most effects in one nest alone for which the coefficients need this.
_MOST_ENTRIES = 1e7  # Of a matrix of columns.
#: Operations at each gradient, past which the precision is estimated in warm-up.
_MOST_WORK, _MOST_EXACT_WORK = 3e3, 1e5
_RIDGE = 1e-12  # Outweighs rounding errors, so that the precision stays positive definite.
_WORST_CONDITION = 1e7


@dataclass(frozen=True)
class Columns:
    """A strand's slopes, as fixed matrices of rows by elements and a scale for each element."""

    strand: Strand
    matrices: dict[Predictor, NDArray[np.float64]]
    scales: Tensor


def columns_of(strand: Strand, strands: Collection[Buffer], rows: Rows) -> Columns | None:
    """The strand's columns, if its predictors are linear in it and no strand scales it."""
    matrices, scales, k = {}, set(), strand.index
    for predictor in rows.of(strand):
        plate, loads = predictor.plate, predictor.loads(strand.buffer)
        if math.prod(sizes(plate)) * k.size > _MOST_ENTRIES:
            return None
        line = linearised(predictor.value, loads, [strand.buffer], lambda node: node, k)
        if not line.exact:
            return None
        column = ir.const(0.0)
        for load, slope in line.slopes.items():
            fixed, live = _apart(slope)
            if not live.free.isdisjoint(plate) and load.free <= set(plate):
                scales.add(rows.by_element(predictor, load, strand).coarse(live))
            else:
                scales.add(live)
            column += ir.select(ir.equal(ir.clip(load.args[0], 0, k.size - 1), k), fixed, 0.0)
        if len(scales) > 1 or None in scales or not column.free <= {*plate, k}:
            return None
        matrix = by_rows(column, plate).reshape(math.prod(sizes(plate)), -1)
        matrices[predictor] = np.broadcast_to(matrix, (len(matrix), k.size))
    scale = scales.pop() if scales else None
    if scale is None or not scale.free <= {k} or not roots_in(scale).isdisjoint(strands):
        return None
    return Columns(strand, matrices, Tensor.over([k], scale))


def _apart(expr: Expr) -> tuple[Expr, Expr]:
    """A slope as the product of a fixed part and the rest."""
    if ir.is_fixed(expr):
        return expr, ONE
    operation = ir.PRIMITIVES.get(expr.op)
    if operation is not None and expr.op in ("mul", "div"):
        fixed, live = zip(*map(_apart, expr.args))
        return operation(*fixed), operation(*live)
    chooses = expr.op == "select" and ir.is_fixed(expr.args[0])
    if operation is not None and (chooses or expr.op in ("add", "sub", "neg")):
        parts = [_apart(arg) for arg in expr.args[chooses:]]
        lives = {live for fixed, live in parts if not fixed.equals(0)}
        if len(lives) == 1:
            return operation(*expr.args[:chooses], *(fixed for fixed, _ in parts)), lives.pop()
    return ONE, expr


def related(strands: Sequence[Strand], rows: Rows) -> list[list[Strand]]:
    """The strands in sets that share no predictor, each in its order."""
    sets = {strand.buffer: k for k, strand in enumerate(strands)}
    for predictor in rows.predictors:
        touched = {sets[buffer] for buffer in predictor.effects if buffer in sets}
        sets = {buffer: min(touched) if k in touched else k for buffer, k in sets.items()}
    return [[s for s in strands if sets[s.buffer] == k] for k in sorted(set(sets.values()))]


def joined(
    coefficients: Sequence[Columns],
    others: Sequence[Strand],
    buffers: Collection[Buffer],
    rows: Rows,
) -> list[Columns]:
    """The coefficients and the leading strands to standardise together, if that gains anything.

    Args:
        others: The related strands of effects, smallest first.
        buffers: Those of all the strands.
    """
    block = list(coefficients)
    for k, strand in enumerate(others):
        is_nest = strand.kind == "diagonal" and len(nested(others[k:], rows)[0]) == len(others) - k
        if is_nest or strand.kind == "banded" or _width(block) + strand.buffer.size > LARGE:
            break
        if (columns := columns_of(strand, buffers, rows)) is None:
            break
        is_factorised = strand.kind == "dense" and columns.scales.body.free  # Even on its own.
        if strand.buffer.size > _FEW and not is_factorised:
            break
        block.append(columns)
    rest = others[len(block) - len(coefficients) :]
    has_few = len(block) > len(coefficients) or (
        rest[0].kind == "diagonal" and rest[0].buffer.size <= _VERY_FEW
    )
    counts = [len(matrix) for columns in block for matrix in columns.matrices.values()]
    is_cheap = _width(block) <= LARGE
    is_cheap &= max(counts, default=0) * _width(block) <= _MOST_ENTRIES
    return block if has_few and is_cheap and (coefficients or len(block) > 1) else []


def _width(block: Sequence[Columns]) -> int:
    return sum(columns.strand.buffer.size for columns in block)


def joint_stage(block: Sequence[Columns], later: Sequence[Strand], rows: Rows) -> Stage:
    """The stage for a block, given the strands that come after it."""
    strands = [columns.strand for columns in block]
    remaining, i, j = [*strands, *later], Index(_width(block)), Index(_width(block))
    [kin] = [found[len(strands) :] for found in related(remaining, rows) if strands[0] in found]
    nest = Nest(kin if kin and rows.is_simple(kin[0]) else (), rows)
    zeros = ir.Substitution({s.buffer: Tensor(s.buffer.shape, ir.const(0.0)) for s in strands})
    square, shift, work = ir.const(0.0), ir.const(0.0), i.size**2 * nest.size
    for predictor in rows.of(*strands, *nest.chain):
        plate, matrix = predictor.plate, _matrix(block, predictor)
        column = numbers(matrix.reshape(*sizes(plate), i.size), [*plate, i])
        weight, pull = nest.add(_at(predictor, zeros), remaining, column)
        whole = rows.whole(plate)
        product = weight * (column * ir.substitute(column, {i: j}))
        square += whole.sum(product)
        shift += whole.sum(column * pull)
        work += matrix.size * i.size * any(term.fine is not ONE for term in whole.terms(weight))

    exact = nest.exact and all(s.effect.normal for s in strands) and _is_determined(block, rows)
    is_frozen = work > (_MOST_EXACT_WORK if exact else _MOST_WORK)
    exact &= not is_frozen
    if not exact:
        square *= ir.select(ir.equal(i, j), 1 + _RIDGE, 1.0)
    for strand, variance, centre, coupling in nest.eliminated(0):
        overlap = coupling * variance * ir.substitute(coupling, {i: j})
        square -= ir.sum_plate([strand.index], overlap)
        shift -= ir.sum_plate([strand.index], coupling * centre)
    if is_frozen:
        square, shift = rows.tuning.at_means(square), rows.tuning.at_means(shift)

    # A coefficient's own prior is among the rows. If those say nothing yet, any scale will do.
    is_effect = np.concatenate([np.full(s.buffer.size, not s.effect.flat) for s in strands])
    prior = numbers(is_effect, [i]) | (ir.const(not exact) & ~(square > 0.0))
    scales = ir.concatenate([columns.scales for columns in block]).stored("scales")
    entry = ir.select(ir.equal(i, j) & prior, 1.0, 0.0) + scales.at(i) * scales.at(j) * square
    shifts = Tensor.over([i], scales.at(i) * shift).stored("shift")
    return factorised_stage(strands, Tensor.over([i, j], entry), shifts, exact)


def _at(predictor: Predictor, substitute: ir.Substitution) -> Predictor:
    """The same parabola in another value."""
    return replace(
        predictor, value=substitute(predictor.value), estimate=lambda: predictor.weight_and_pull
    )


def _matrix(block: Sequence[Columns], predictor: Predictor) -> NDArray[np.float64]:
    count = math.prod(sizes(predictor.plate))
    parts = [c.matrices.get(predictor, np.zeros((count, c.strand.buffer.size))) for c in block]
    return np.hstack(parts, dtype=float)


def _is_determined(block: Sequence[Columns], rows: Rows) -> bool:
    """Whether the coefficients' columns are so far from collinear that rounding does no harm."""
    coefficients = [columns for columns in block if columns.strand.effect.flat]
    if not coefficients:
        return True
    strands = [columns.strand for columns in coefficients]
    shared = [p for p in rows.of(*strands) if set(p.effects) - {s.buffer for s in strands}]
    matrix = np.vstack([_matrix(coefficients, predictor) for predictor in shared])
    gram = matrix.T @ matrix
    lengths = np.sqrt(np.diag(gram))
    if not (np.isfinite(gram).all() and lengths.all()):
        return False
    return bool(np.linalg.eigvalsh(gram / np.outer(lengths, lengths))[0] * _WORST_CONDITION > 1)
