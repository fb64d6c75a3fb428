"""The least and the greatest values that discrete unknowns can take."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from mixwell import codegen, ir
from mixwell.distributions.supports import Integers
from mixwell.ir import Buffer, Expr, Tensor
from mixwell.model.model import Unknown

Range = tuple[float, float]


def ranges_of(unknowns: Iterable[Unknown]) -> dict[Buffer, Range]:
    """For each unknown of whole numbers, two ends between which all its elements lie.

    An end is a whole number, or infinite.
    """
    supports = {u.buffer: u.support for u in unknowns if isinstance(u.support, Integers)}
    ranges: dict[Buffer, Range] = {}
    for _ in supports:  # A bound may read another of them, so each round can narrow some more.
        bounded, before = confined(ranges), dict(ranges)
        for buffer, support in supports.items():
            low, high = _extent(bounded(support.low))[0], _extent(bounded(support.high))[1]
            ranges[buffer] = (
                math.ceil(low) if math.isfinite(low) else -math.inf,
                math.floor(high) if math.isfinite(high) else math.inf,
            )
        bounds = (bound for support in supports.values() for bound in (support.low, support.high))
        if ranges == before or all(map(ir.is_fixed, bounds)):
            break
    return ranges


def confined(ranges: Mapping[Buffer, Range]) -> ir.Substitution:
    """The rewrite after which an expression's `span` allows for these ranges."""
    stand_ins = {}
    for buffer, (low, high) in ranges.items():
        if low <= high:
            stand_in = Buffer(buffer.name, buffer.shape, ir.INT)
            stand_in.span = low, high
            stand_ins[buffer] = Tensor.of(stand_in)
    return ir.Substitution(stand_ins)


def _extent(bound: Expr) -> Range:
    if not ir.is_fixed(bound):
        return (bound.args[0] if bound.op == "to_float" else bound).span
    values = codegen.evaluate(Tensor.over(ir.in_order(bound.free), bound))
    return (float(values.min()), float(values.max())) if values.size else (0, 0)
