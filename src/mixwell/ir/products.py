"""Products of two matrices, with several rows of the result in registers at a time.

Each vector that is loaded then serves several multiplications (Goto and van de Geijn, 2008).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mixwell.ir.arithmetic import flow, is_finite, minimum, select
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.builder import accumulate, across, adjoint, local, loop, recording, store, when
from mixwell.ir.expr import FLOAT, Expr, Index, Operand
from mixwell.ir.statements import Body
from mixwell.ir.tensor import Tensor, assign
from mixwell.ir.traverse import substitute

_SHORTEST, _LEAST_WORK, _LARGEST = 4, 2000, 2**24
_MOST_ROWS, _LARGEST_ALIGNED = 10, 2**20
#: The widest vectors that layouts are planned for.
LANES = 8

Element = Callable[[Expr, Expr], Expr]


def finite(value: Expr) -> Expr:
    """For an adjoint's factors: one that nothing used is multiplied by zero, but may be NaN."""
    return select(is_finite(value), value, 0.0)


def block_height(rows: int, most: int) -> tuple[int, int]:
    """How many equal blocks cover the rows, and how high they are."""
    blocks = math.ceil(rows / most)
    return blocks, math.ceil(rows / blocks)


def aligned(matrix: Tensor, rows: int) -> Tensor:
    """A table of data, padded with zeros to so many rows, each of which starts a cache line."""
    height, width = (axis.size for axis in matrix.axes)
    # Rows that lie a large power of two apart would compete for the same lines of the cache.
    stride = LANES * (math.ceil(width / LANES) | 1)
    padded = Tensor.build(
        (rows, stride), lambda i, j: select((i < height) & (j < width), matrix.at(i, j), 0.0)
    )
    return padded.stored("table", always=True)


def row_sums(
    starts: Sequence[Operand], term: Callable[[int, Expr], Expr], stop: Operand, start: Operand = 0
) -> list[Expr]:
    """Write one loop that adds `term(r, k)` to each `starts[r]`, for `start <= k < stop`."""
    totals = [local() for _ in starts]
    for total, first in zip(totals, starts):
        store(total, (), first)
    with loop(stop, start) as k:
        for r, total in enumerate(totals):
            accumulate(total, (), term(r, k))
    return [total[()] for total in totals]


def multiply(
    left: Element, right: Element, sizes: Sequence[int], put: Callable[[Expr, Expr, Expr], None]
) -> None:
    """Write `put(i, j, Σ left(i, k) right(k, j))`, for the `sizes` of i, k and j, with no adjoint.

    Lanes run along j. `put` may get a row just past the last, which a store drops.
    """
    rows, inner, columns = sizes
    blocks, height = block_height(rows, _MOST_ROWS)
    data = Tensor.build((inner, columns), right)
    if is_fixed(data.body) and math.prod(i.size for i in data.body.free) <= _LARGEST_ALIGNED:
        right = aligned(data, inner).at
    with across(columns) as j, loop(blocks) as block:
        own = [height * block + r for r in range(height)]
        sums = row_sums(
            [0.0] * height, lambda r, k: left(minimum(own[r], rows - 1), k) * right(k, j), inner
        )
        for i, total in zip(own, sums):
            put(i, j, total)


def _factors(node: Expr, i: Index, j: Index) -> tuple[Expr, Expr] | None:
    """The term of a sum over a whole range, as a part without j and a part without i."""
    (kind, k), (term, start, stop) = node.attr, node.args
    if kind != "add" or term.op != "mul" or not (start.equals(0) and stop.equals(k.size)):
        return None
    for a, b in (term.args, term.args[::-1]):
        if {i, k} <= a.free and {j, k} <= b.free and j not in a.free and i not in b.free:
            return a, b
    return None


def is_worth_blocking(node: Expr, i: Index, j: Index) -> bool:
    """Whether a reduction is an element of a product of matrices that is not tiny."""
    sizes = sorted(index.size for index in (i, j, node.attr[1]))
    fits = sizes[0] >= _SHORTEST and math.prod(sizes) >= _LEAST_WORK
    varying = [i.size * j.size] + [
        math.prod(index.size for index in part.free & {i, j, node.attr[1]})
        for part in node.args[0].args
        if not is_fixed(part)
    ]
    fits = fits and max(varying) <= _LARGEST
    return fits and node.type is FLOAT and _factors(node, i, j) is not None


def filling(table: Buffer, product: Tensor) -> Body:
    """Statements that fill a table with a product that `is_worth_blocking`, and their adjoint."""
    (i, j), k = product.axes, product.body.attr[1]
    factors = _factors(product.body, i, j)
    assert factors is not None
    with recording() as body:
        a, b = _Operand(factors[0], i, k), _Operand(factors[1], k, j)
        with when(True):
            _oriented(a, b, lambda i, j, value: store(table, (i, j), value))
        with adjoint():
            seeds = _Operand(flow(table[i, j]), i, j, copy=False)
            if a.copy is not None:
                _oriented(seeds, b.finite_transpose(), a.add)
            if b.copy is not None:
                _oriented(a.finite_transpose(), seeds, b.add)
    return tuple(body)


class _Operand:
    """A matrix as an expression in two indices. One that varies is first copied, unless told."""

    def __init__(self, body: Expr, row: Index, column: Index, copy: bool = True) -> None:
        self.body, self.row, self.column = body, row, column
        self.copy: Buffer | None = None
        if copy and not is_fixed(body):
            self.copy = local((row.size, column.size), once=True)
            assign(self.copy, Tensor.build(self.copy.shape, self.at))
            self.body = self.copy[row, column]

    def at(self, i: Expr, j: Expr) -> Expr:
        return substitute(self.body, {self.row: i, self.column: j})

    def add(self, i: Expr, j: Expr, value: Expr) -> None:
        assert self.copy is not None
        accumulate(self.copy, (i, j), value)

    def finite_transpose(self) -> _Operand:
        return _Operand(
            self.body if self.copy is None else finite(self.body), self.column, self.row
        )


def _oriented(a: _Operand, b: _Operand, put: Callable[[Expr, Expr, Expr], None]) -> None:
    """Multiply with lanes along whichever axis of the result takes fewer operations."""
    rows, inner, columns = a.row.size, a.column.size, b.column.size
    turning = rows * (columns + inner * (not is_fixed(a.body)))
    by_columns = inner * columns * math.ceil(rows / LANES) + 2 * turning
    if inner * rows * math.ceil(columns / LANES) <= by_columns:
        multiply(a.at, b.at, (rows, inner, columns), put)
    else:
        turned = _Operand(a.body, a.column, a.row)
        sizes = (columns, inner, rows)
        multiply(lambda j, k: b.at(k, j), turned.at, sizes, lambda j, i, value: put(i, j, value))
