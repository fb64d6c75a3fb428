"""Rows that depend on the unknowns in the same way, merged into one.

That covers repeated rows, which become a count, and the sums of an exponential family.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mixwell import ir
from mixwell.ir import Expr, Index, Tensor
from mixwell.ir.passes.terms import terms_of
from mixwell.ir.tables import distinct_rows, row_keys
from mixwell.model import Factor, Placement
from mixwell.planner.continuous.grouping import ONE, Grouping, by_rows, opened
from mixwell.planner.tables import sizes

#: Collapsing must cut the work to this share.
WORTHWHILE = 0.6


def derived(source: Factor, plate: Sequence[Index], value: Expr, **changes: Any) -> Factor:
    """A factor that stands for part of another. By default it is a bare weight."""
    fields = {"distribution": None, "between": None, "value": Tensor.of(value), **changes}
    return replace(source, placement=Placement.whole(source.name, plate), plate=(*plate,), **fields)


def merged(factor: Factor) -> list[Factor] | None:
    """The same density over fewer rows, or None if there is little to gain."""
    plate = factor.plate
    parts = terms_of(_with_exposures_apart(opened(factor.log_density, plate), plate))
    constant = sum((scale * part for scale, part in parts if ir.is_fixed(part)), ir.const(0.0))
    live = sum((scale * part for scale, part in parts if not ir.is_fixed(part)), ir.const(0.0))
    whole = Grouping.whole(plate, multiply=False)
    cells = cells_of((term.fine for term in whole.terms(live)), plate, multiply=False)
    if cells is None or any(term.fine is not ONE for term in cells.terms(live)):
        return None
    weights = [derived(factor, [cells.group], cells.total(live))]
    return [*weights, derived(factor, (), ir.const(by_rows(constant, plate).sum(dtype=float)))]


def _with_exposures_apart(expr: Expr, plate: Sequence[Index]) -> Expr:
    """Take positive factors of the data out of logarithms and of tests of sign."""

    def apart(node: Expr) -> Expr | None:
        if node.op not in ("log", "is_positive", "is_nonnegative") or node.args[0].op != "mul":
            return None
        exposure, rest = sorted(node.args[0].args, key=lambda arg: not ir.is_fixed(arg))
        if not ir.is_fixed(exposure) or not (by_rows(exposure, plate) > 0).all():
            return None
        return ir.log(exposure) + ir.log(rest) if node.op == "log" else ir.PRIMITIVES[node.op](rest)

    return ir.transform(expr, apart, lambda node: not ir.is_fixed(node))


def cells_of(parts: Iterable[Expr], plate: Sequence[Index], multiply: bool) -> Grouping | None:
    """The largest groups of rows within which these expressions do not vary, if they are few."""
    keys = row_keys(parts, plate)
    if not keys:
        return Grouping.whole(plate, multiply=multiply)
    if all(index in keys or index.size == 1 for index in plate):
        return None
    rows = math.prod(sizes(plate))
    columns = [column for key in keys for column in by_rows(key, plate).reshape(rows, -1).T]
    codes = distinct_rows(columns, WORTHWHILE * rows)
    if codes is None:
        return None
    return Grouping(plate, codes, Index(int(codes.max()) + 1), multiply=multiply)
