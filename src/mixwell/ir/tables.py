"""NumPy tables of integers: the simplest expressions that read them, and their distinct rows."""

from __future__ import annotations

import hashlib
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.expr import INT, Expr, Index, const
from mixwell.ir.traverse import walk

_SAMPLED_ABOVE = 20_000
_held: weakref.WeakValueDictionary[tuple[Any, ...], Buffer] = weakref.WeakValueDictionary()


def fit(
    table: ArrayLike, at: Sequence[Expr], where: ArrayLike | None = None, *, contained: bool = False
) -> Expr:
    """The element `at` of a table: a constant, an affine function, or else the smallest load.

    Equal tables give the same expression.

    Args:
        where: Where it must be right.
        contained: Elsewhere too, it must stay within the range of the values that it has there.
    """
    values, wanted = np.broadcast_arrays(table, True if where is None else where)
    repeats = [a == 0 and b == 0 for a, b in zip(values.strides, wanted.strides)]
    once = tuple(slice(1 if is_repeat else None) for is_repeat in repeats)
    values, wanted = np.asarray(values[once], np.int64), np.asarray(wanted[once], bool)
    if not wanted.any():
        return const(0)
    least, greatest = int(values[wanted].min()), int(values[wanted].max())
    values = np.where(wanted, values, least)
    for axis in range(values.ndim):
        if values.shape[axis] > 1:
            common = values.max(axis=axis, keepdims=True)
            if ((values == common) | ~wanted).all():
                values, wanted = common, np.asarray(wanted.any(axis=axis, keepdims=True))
    used = [index for index, extent in zip(at, values.shape) if extent > 1]
    if not used:
        return const(least)
    values, wanted = values.squeeze(), wanted.squeeze()
    line = _line(values, used, wanted)
    if line is not None and (not contained or least <= line.span[0] <= line.span[1] <= greatest):
        return line
    values = np.ascontiguousarray(values)
    key = (values.shape, hashlib.blake2b(values.data).digest())
    buffer = _held.get(key)
    if buffer is None:
        buffer = _held[key] = Buffer.holding(values, "table")
    return buffer[used]


def row_keys(parts: Iterable[Expr], plate: Sequence[Index]) -> list[Expr]:
    """The fixed parts through which alone these vary over a plate, whole numbers first."""

    def is_open(node: Expr) -> bool:
        return not is_fixed(node) and not node.free.isdisjoint(plate)

    keys = [n for n in walk(parts, is_open) if is_fixed(n) and not n.free.isdisjoint(plate)]
    return sorted(keys, key=lambda key: key.type is not INT)


def distinct_rows(columns: Sequence[NDArray[Any]], most: float) -> NDArray[np.int64] | None:
    """Number the distinct rows in their sorted order, unless there are more than `most`."""
    rows = len(columns[0])
    if rows > _SAMPLED_ABOVE:
        # With half as many cells as rows, a sample of this size has about fifty repeats.
        sample = np.random.default_rng(0).choice(rows, 10 * math.isqrt(rows), replace=False)
        if _codes([column[sample] for column in columns], len(sample) - 10) is None:
            return None
    return _codes(columns, most)


def _codes(columns: Sequence[NDArray[Any]], most: float) -> NDArray[np.int64] | None:
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        levels, own = np.unique(column, return_inverse=True)
        if len(levels) > most:
            return None
        codes = np.unique(codes * len(levels) + own, return_inverse=True)[1] if codes.any() else own
        if codes.max() >= most:
            return None
    return codes


def _line(values: NDArray[np.int64], at: Sequence[Expr], wanted: NDArray[np.bool_]) -> Expr | None:
    origin = np.unravel_index(wanted.argmax(), wanted.shape)
    line, expected = const(int(values[origin])), values[origin]
    for axis, (index, steps) in enumerate(zip(at, np.ix_(*map(np.arange, values.shape)))):
        along, allowed = np.moveaxis(values, axis, 0), np.moveaxis(wanted, axis, 0)
        pairs = allowed[1:] & allowed[:-1]
        if pairs.any():
            first = np.unravel_index(pairs.argmax(), pairs.shape)
            slope = int(along[1:][first] - along[first])
            line += slope * (index - int(origin[axis]))
            expected = expected + slope * (steps - origin[axis])
    return line if ((values == expected) | ~wanted).all() else None
