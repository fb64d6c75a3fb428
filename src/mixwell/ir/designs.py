"""Products of a matrix of data with a vector, by what the data turn out to be.

Rows that repeat are multiplied once, columns of mostly zeros go entry by entry, and the rest is
laid out along its longer axis and read several rows at a time, both forwards and backwards.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mixwell.ir.arithmetic import flow, select
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.builder import accumulate, adjoint, hold, local, loop, recording, when
from mixwell.ir.expr import FLOAT, Expr, Index, const
from mixwell.ir.products import aligned, block_height, row_sums
from mixwell.ir.statements import Body
from mixwell.ir.tables import fit
from mixwell.ir.tensor import Tensor, assign, copied
from mixwell.ir.traverse import substitute

#: Gives the elements of a tensor of data.
Evaluate: TypeAlias = Callable[[Tensor], NDArray[Any]]

# With fewer columns, or more than fits in the cache, one pass for product and adjoint does better.
_FEWEST_COLUMNS, _SMALLEST, _CACHED = 12, 1000, 2**17
_WIDE, _LARGEST = 64, 2**23
_SPARSE = 1 / 20  # The share of nonzero entries below which it pays to visit only those.
_REPEATED = 1 / 4  # The share of distinct rows below which it pays to look each row up.


def _parts(node: Expr) -> tuple[Expr, Expr] | None:
    """The term of a long sum, as the product of its factors of data and that of its others."""
    (kind, k), (term, start, stop) = node.attr, node.args
    is_whole = start.equals(0) and stop.equals(k.size)
    if kind != "add" or node.type is not FLOAT or k.size < _FEWEST_COLUMNS or not is_whole:
        return None
    data, rest, pending = const(1.0), const(1.0), [term]
    while pending:
        factor = pending.pop()
        if is_fixed(factor):
            data *= factor
        elif factor.op in ("mul", "neg"):
            pending += factor.args
            rest = -rest if factor.op == "neg" else rest
        else:
            rest *= factor
    return data, rest


def row_index(node: Expr) -> Index | None:
    """For a reduction that is one element of such a product, the index of its row."""
    if (parts := _parts(node)) is None:
        return None
    (data, rest), k = parts, node.attr[1]
    rows = data.free - {k}
    if len(rows) != 1 or k not in data.free or is_fixed(rest) or not rows.isdisjoint(rest.free):
        return None
    [row] = rows
    return row if row.size >= 4 and _SMALLEST <= row.size * k.size <= _LARGEST else None


@dataclass(frozen=True)
class Design:
    """A product whose distinct rows `filling` works out.

    Attributes:
        place: For each row of the whole product, which of the distinct ones it is.
    """

    matrix: Tensor
    values: NDArray[np.float64]
    vector: Tensor
    is_dense: NDArray[np.bool_]
    place: NDArray[np.int64]

    @classmethod
    def of(cls, node: Expr, row: Index, evaluate: Evaluate) -> Design | None:
        """The design of a reduction that has this `row_index`, unless plain loops are as good."""
        parts, k = _parts(node), node.attr[1]
        assert parts is not None
        matrix, place = Tensor.over([row, k], parts[0]), np.arange(row.size)
        values = evaluate(matrix)
        with np.errstate(all="ignore"):
            keys = np.einsum("ik,k", values, np.cos(np.arange(k.size)))
        if not np.isfinite(keys).all():
            return None
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        if len(first) <= _REPEATED * row.size and (values[first][which] == values).all():
            distinct = Index(len(first))
            body = substitute(parts[0], {row: fit(first, [distinct])})
            matrix, values, place = Tensor.over([distinct, k], body), values[first], which
        is_dense = np.count_nonzero(values, axis=0) > _SPARSE * len(values)
        count = int(is_dense.sum())
        if count * len(values) > _CACHED and k.size / 2 < count < _WIDE:
            return None
        return cls(matrix, values, Tensor.over([k], parts[1]), is_dense, place)

    @cached_property
    def distinct(self) -> Tensor:
        """The product of the distinct rows."""
        return (self.matrix * self.vector).reduce("add", [1])

    def filling(self, table: Buffer) -> Body:
        """Statements that fill a table, which has an element for each distinct row."""
        with recording() as body:
            self._dense_part(table)
            self._sparse_part(table)
        return tuple(body)

    def _dense_part(self, table: Buffer) -> None:
        kept, zeros = np.flatnonzero(self.is_dense), Tensor(table.shape, const(0.0))
        if not len(kept):
            assign(table, zeros)
            return
        rows, columns = table.size, len(kept)
        matrix = Tensor.build((rows, columns), lambda i, k: self.matrix.at(i, fit(kept, [k])))
        given = local([columns], once=True)
        assign(given, Tensor.build([columns], lambda k: self.vector.at(fit(kept, [k]))))
        is_tall = rows >= columns
        strips = _Strips(matrix.T if is_tall else matrix)
        there, back = (strips.combine, strips.dots) if is_tall else (strips.dots, strips.combine)
        with when(True):
            assign(table, zeros)
            there(lambda k: given[k], table, False)
        with adjoint():  # It begins with the rows that are still in the cache.
            back(lambda i: flow(table[i]), given, True)

    def _sparse_part(self, table: Buffer) -> None:
        rows, columns = np.nonzero((self.values != 0) & ~self.is_dense)
        if not len(rows):
            return
        # Neighbours then seldom add to the same place, and so need not wait for each other.
        order = np.argsort(np.arange(len(rows)) - np.searchsorted(rows, rows), kind="stable")
        rows, columns, vector = rows[order], columns[order], copied(self.vector)
        with loop(len(rows)) as e:
            entry = Tensor.of(self.values[rows, columns]).at(e)
            accumulate(table, fit(rows, [e]), entry * vector.at(fit(columns, [e])))


class _Strips:
    """A matrix with aligned rows, padded with zeros to whole blocks of them."""

    def __init__(self, matrix: Tensor) -> None:
        self.rows, self.length = (axis.size for axis in matrix.axes)
        self.blocks, self.height = block_height(self.rows, 8)
        self.table = aligned(matrix, self.blocks * self.height)

    def dots(self, vector: Callable[[Expr], Expr], into: Buffer, backwards: bool) -> None:
        """Add each row's product with a vector."""
        with loop(self.blocks, backwards=backwards) as block:
            rows = [self.height * block + r for r in range(self.height)]
            sums = row_sums(
                [0.0] * self.height, lambda r, b: self.table.at(rows[r], b) * vector(b), self.length
            )
            for a, total in zip(rows, sums):
                accumulate(into, a, total)

    def combine(self, weight: Callable[[Expr], Expr], into: Buffer, backwards: bool) -> None:
        """Add the rows, each times its weight."""
        with loop(self.blocks, backwards=backwards) as block:
            rows = [self.height * block + r for r in range(self.height)]
            weights = [hold(select(a < self.rows, weight(a), 0.0)) for a in rows]
            with loop(self.length) as b:
                terms = [w * self.table.at(a, b) for a, w in zip(rows, weights)]
                accumulate(into, b, sum(terms[::2]) + sum(terms[1::2]))
