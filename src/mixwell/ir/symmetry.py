"""Matrices that are symmetric by the way they are written, as most covariance matrices are."""

from __future__ import annotations

import functools

import numpy as np

from mixwell.ir.arithmetic import equal
from mixwell.ir.buffer import Definition, is_fixed
from mixwell.ir.expr import Expr, Index
from mixwell.ir.tensor import Tensor
from mixwell.ir.traverse import substitute, transform, unfold, walk

_MOST_NODES = 300


def is_symmetric(matrix: Tensor) -> bool:
    """Whether element i, j can be shown to equal element j, i, whatever the unknowns are."""
    i, j = Index(matrix.shape[0]), Index(matrix.shape[1])
    diagonal, budget = {equal(i, j), equal(j, i)}, iter(range(_MOST_NODES))

    @functools.cache
    def same(a: Expr, b: Expr) -> bool:
        if a is b:
            return True
        if next(budget, None) is None or a.op != b.op or a.attr != b.attr or not a.args:
            return False
        if a.op == "load":
            if isinstance(a.attr.source, Definition):
                return same(unfold(a), unfold(b))
            data, is_swapped = a.attr.data, [*map(id, a.args)] == [*map(id, b.args[::-1])]
            return data is not None and is_swapped and np.array_equal(data, data.T)
        if a.op == "select" and {a.args[0], b.args[0]} <= diagonal:
            return same(a.args[2], b.args[2])
        is_even = a.op == "abs" or (a.op == "mul" and all(x.args[0] is x.args[1] for x in (a, b)))
        is_gap = is_even and a.args[0].op == b.args[0].op == "sub"
        if is_gap and all(map(same, a.args[0].args, b.args[0].args[::-1])):
            return True
        if all(map(same, a.args, b.args)):
            return True
        return a.op in ("add", "mul", "equal") and all(map(same, a.args, b.args[::-1]))

    return i.size == j.size and same(matrix.at(i, j), matrix.at(j, i))


def spelled_out(matrix: Tensor) -> Tensor:
    """The matrix with stored ones written out in it, so that a triangle costs half the work."""

    def opened(node: Expr) -> Expr | None:
        source = node.attr.source if node.op == "load" else None
        if not isinstance(source, Definition) or node.attr.shape[-2:] != matrix.shape:
            return None
        parts = walk([source.body], lambda part: not is_fixed(part))
        if is_fixed(node) or any(part.op == "reduce" and not is_fixed(part) for part in parts):
            return None
        return transform(substitute(source.body, dict(zip(source.indices, node.args))), opened)

    return Tensor(matrix.shape, transform(matrix.body, opened))
