"""Sums over the rows of each group, with all that the data allow added up in advance.

A row's expression is taken apart into terms `steady * coarse * fine`. The first has no unknowns.
The second is the same for all the rows of a group. Only a term with a third part has to visit the
rows again whenever the unknowns change.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.ir.graph import is_live, upstream
from mixwell.ir.traverse import rebuild
from mixwell.planner.conditional import summed_into
from mixwell.planner.tables import Integers, sizes, table, values_of

ONE = ir.const(1.0)
_MOST_TERMS = 200
_SPARSEST = 4  # A table with this many cells for each row is still cheaper than the rows.
_GLANCE = 64  # Most data that vary within groups show it in this many rows.


class Term(NamedTuple):
    """The sum of `steady * coarse * fine` over the `inner` indices."""

    steady: Expr = ONE
    coarse: Expr = ONE
    fine: Expr = ONE
    inner: tuple[Index, ...] = ()

    def substituted(self, values: dict[Index, Index]) -> Term:
        steady, coarse, fine = (ir.substitute(part, values) for part in self[:3])  # type: ignore[arg-type]
        return Term(steady, coarse, fine, tuple(values.get(k, k) for k in self.inner))


def opened(expr: Expr, plate: Sequence[Index], roots: Iterable[Buffer] = ()) -> Expr:
    """Write out the definitions that have an element for each row, or depend on these roots."""
    rows, chosen = math.prod(sizes(plate)), frozenset(roots)

    def is_open(buffer: Buffer) -> bool:
        wanted = 1 < rows <= buffer.size or not chosen.isdisjoint(buffer.roots)
        return wanted and is_live(buffer) and isinstance(buffer.source, ir.Definition)

    substitution = ir.Substitution({})
    for buffer in upstream(expr.reads, is_open):
        substitution.unfold(buffer)
    return substitution(expr)


def by_rows(expr: Expr, plate: Sequence[Index]) -> NDArray[Any]:
    """A fixed expression, with one axis for the rows and then one for each other free index."""
    others = ir.in_order(expr.free.difference(plate))
    return values_of(expr, [*plate, *others]).reshape(math.prod(sizes(plate)), *sizes(others))


def numbers(values: NDArray[Any], indices: Sequence[Index]) -> Expr:
    """An array as an expression over some indices."""
    return table(values, indices) if values.dtype.kind in "bi" else Tensor.of(values).at(*indices)


class Grouping:
    """The rows of a plate, each in at most one group.

    Args:
        codes: Each row's group, in C order. It is negative for a row that is in none.
        group: The index over the groups.
        is_steady: Whether an expression stays the same as the unknowns move.
        keep: Gives a steady expression that is not fixed as a load of its stored values.
        multiply: Whether to multiply out products of sums, whose terms can cancel badly.
    """

    def __init__(
        self,
        plate: Sequence[Index],
        codes: Integers,
        group: Index,
        is_steady: Callable[[Expr], bool] = ir.is_fixed,
        keep: Callable[[Expr], Expr] = lambda expr: expr,
        multiply: bool = True,
    ) -> None:
        self.plate, self.codes, self.group = tuple(plate), codes, group
        self._is_steady, self._keep, self._multiply = is_steady, keep, multiply
        self._coarse: dict[Expr, Expr | None] = {}
        self._terms: dict[Expr, list[Term]] = {}
        self._products: dict[frozenset[Expr], Expr] = {}
        self._totals: dict[tuple[Expr, ...], Tensor] = {}
        self._crossings: dict[Expr, tuple[Grouping, Grouping] | None] = {}

    @classmethod
    def whole(cls, plate: Sequence[Index], **options: Any) -> Grouping:
        """All the rows as one group."""
        return cls(plate, np.zeros(math.prod(sizes(plate)), np.int64), Index(1), **options)

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.codes + 1, minlength=self.group.size + 1)[1:]

    @cached_property
    def _examples(self) -> Integers:
        """A row of each group."""
        rows = np.zeros(self.group.size + 1, np.int64)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    def coarse(self, expr: Expr) -> Expr | None:
        """The expression in terms of the group, or None if it differs within one."""
        known = self._coarse

        def is_open(node: Expr) -> bool:
            return node not in known and self._varies(node) and not ir.is_fixed(node)

        for node in ir.walk([expr], is_open):
            if node in known:
                continue
            if is_open(node):
                args = [known[arg] for arg in node.args]
                known[node] = None if None in args else rebuild(node, args)  # type: ignore[arg-type]
            else:
                known[node] = self._tabulated(node) if self._varies(node) else node
        return known[expr]

    def terms(self, expr: Expr) -> list[Term]:
        """A row's expression as a sum of terms."""

        def is_open(node: Expr) -> bool:
            if node in self._terms or self.coarse(node) is not None or self._is_steady(node):
                return False
            return node.type is ir.FLOAT and node.op in _LINEAR

        for node in ir.walk([expr], is_open):
            if node not in self._terms:
                found = self._combined(node) if is_open(node) else None
                self._terms[node] = [self._whole(node)] if found is None else _merged(found)
        return self._terms[expr]

    def total(self, expr: Expr) -> Expr:
        """The sum over a group's rows, in terms of `group`."""
        if expr.equals(0):
            return expr
        total = ir.const(0.0)
        passes: dict[tuple[Expr, tuple[Index, ...]], Expr] = {}
        visited: dict[Term, Expr] = {}
        for steady, coarse, fine, inner in self.terms(expr):
            if fine is ONE:
                total += ir.sum_plate(inner, self.steady_total(steady) * coarse)
                continue
            if not coarse.free:  # Then terms with one steady part can share a visit.
                coarse, fine = ONE, coarse * fine
            key = Term(steady, coarse, inner=inner)
            visited[key] = visited.get(key, ir.const(0.0)) + fine
        for (steady, coarse, _, inner), fine in visited.items():
            if (crossed := self._crossed(steady, fine)) is not None:
                total += ir.sum_plate(inner, crossed * coarse)
                continue
            if not ir.is_fixed(steady):
                steady = self._keep(steady)
            outside = tuple(k for k in inner if k in coarse.free)
            row = ir.sum_plate([k for k in inner if k not in outside], steady * fine)
            passes[coarse, outside] = passes.get((coarse, outside), ir.const(0.0)) + row
        for (coarse, outside), row in passes.items():
            total += ir.sum_plate(outside, coarse * self.summed(row))
        return total

    def sum(self, expr: Expr) -> Expr:
        """The total of the only group."""
        return ir.substitute(self.total(expr), {self.group: 0})

    def _crossed(self, steady: Expr, fine: Expr) -> Expr | None:
        """The sum of a product whose fine part has few values, from a table of those by group."""
        loads = [node for node in ir.walk([fine]) if node.op == "load" and node.attr.roots]
        keys = [part for load in loads for part in load.args if self._varies(part)]
        if self._axis is not None or not keys:
            return None
        key = max(keys, key=lambda key: key.span[1] - key.span[0])
        if not ir.is_fixed(key) or not key.free <= set(self.plate):
            return None
        if key not in self._crossings:
            self._crossings[key] = None
            levels, codes = np.unique(by_rows(key, self.plate), return_inverse=True)
            if (count := len(levels) * self.group.size) <= _SPARSEST * self.counts.sum():
                cells = np.where(self.codes < 0, -1, codes * self.group.size + self.codes)
                self._crossings[key] = (
                    Grouping(self.plate, codes, Index(len(levels))),
                    Grouping(self.plate, cells, Index(count), self._is_steady, self._keep),
                )
        if (found := self._crossings[key]) is None or (value := found[0].coarse(fine)) is None:
            return None
        level, both = found[0].group, found[1]
        cell = {both.group: level * self.group.size + self.group}
        return ir.sum_plate([level], ir.substitute(both.steady_total(steady), cell) * value)

    def summed(self, expr: Expr) -> Expr:
        """The same by visiting each row."""
        if self._is_whole:
            return ir.sum_plate(self.plate, expr)
        if self._axis is not None:
            others = [index for index in self.plate if index is not self._axis]
            return ir.substitute(ir.sum_plate(others, expr), {self._axis: self.group})
        return summed_into(self.plate, self.codes, [self.group], expr)

    def steady_total(self, expr: Expr) -> Expr:
        others = ir.in_order(expr.free.difference(self.plate))
        shared = Tensor.over(others, expr)
        if (shared.body,) not in self._totals:
            if not self._varies(expr):
                total = ir.to_float(table(self.counts, [self.group])) * expr
            elif expr.op == "add" and len(others) > 1 and ir.is_fixed(expr):
                total = self.steady_total(expr.args[0]) + self.steady_total(expr.args[1])
            elif ir.is_fixed(expr) and (sums := self._cross_products(expr, others)) is not None:
                total = numbers(sums, others)
            elif ir.is_fixed(expr):
                sums = self.added_up(by_rows(expr, self.plate))
                total = numbers(np.moveaxis(sums, 0, -1), [*others, self.group])
            else:
                total = self._keep(self.summed(expr))
            self._totals[(shared.body,)] = Tensor.over(others, total)
        return self._totals[(shared.body,)].at(*others)

    def _cross_products(self, expr: Expr, others: Sequence[Index]) -> NDArray[Any] | None:
        """The sum over all the rows as a matrix product, if it is one."""
        if len(others) != 2 or not self._is_whole:
            return None
        sides, pending = [ONE, ONE], [expr]
        while pending:
            node = pending.pop()
            if not node.free.issuperset(others):
                sides[others[1] in node.free] *= node
            elif node.op in ("mul", "neg"):
                pending += node.args if node.op == "mul" else [-ONE, *node.args]
            else:
                return None
        left, right = (
            values_of(side, [*self.plate, index]).reshape(-1, index.size)
            for side, index in zip(sides, others)
        )
        return np.asarray(left.T @ right)

    @cached_property
    def _is_whole(self) -> bool:
        return bool(self.group.size == 1 and self.counts[0] == len(self.codes))

    def added_up(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """The sums by group along an array's first axis."""
        if self._is_whole:
            return values.sum(axis=0, keepdims=True, dtype=float)
        columns, bins = values.reshape(len(values), -1).T, self.codes + 1
        sums = [np.bincount(bins, column, self.group.size + 1)[1:] for column in columns]
        return np.array(sums, float).T.reshape(self.group.size, *values.shape[1:])

    @cached_property
    def _axis(self) -> Index | None:
        """The plate's index that is the group itself, if one is."""
        for index in self.plate:
            if index.size == self.group.size and (by_rows(index, self.plate) == self.codes).all():
                return index
        return None

    def _varies(self, node: Expr) -> bool:
        return not node.free.isdisjoint(self.plate)

    def _tabulated(self, node: Expr) -> Expr | None:
        if self._axis is not None and node.free.intersection(self.plate) == {self._axis}:
            return ir.substitute(node, {self._axis: self.group})
        values = by_rows(node, self.plate)
        for rows in (slice(_GLANCE), slice(None)):
            codes = self.codes[rows]
            if not (values[self._examples[codes]] == values[rows])[codes >= 0].all():
                return None
        indices = [self.group, *ir.in_order(node.free.difference(self.plate))]
        if node.type is ir.FLOAT:
            return numbers(values[self._examples], indices)
        present = (self.counts > 0).reshape(-1, *[1] * (values.ndim - 1))
        return table(values[self._examples], indices, present)

    def _whole(self, node: Expr) -> Term:
        coarse, value = self.coarse(node), ir.cast(node, ir.FLOAT)
        if coarse is not None:
            return Term(coarse=ir.cast(coarse, ir.FLOAT))
        return Term(steady=value) if self._is_steady(node) else Term(fine=value)

    def _combined(self, node: Expr) -> list[Term] | None:
        parts = [self._terms[arg] for arg in node.args]
        if node.op in ("add", "sub", "neg"):
            last = parts[-1] if node.op == "add" else self._times(parts[-1], [Term(coarse=-ONE)])
            return [term for part in (*parts[:-1], last or []) for term in part]
        if node.op == "mul":
            return self._times(*parts)
        if node.op == "div" and len(parts[1]) == 1 and not parts[1][0].inner:
            return self._times(parts[0], [Term(*(1 / part for part in parts[1][0][:3]))])  # type: ignore[arg-type,operator]
        if node.op == "reduce":
            (kind, index), (_, start, stop) = node.attr, node.args
            if kind == "add" and start.equals(0) and stop.equals(index.size):
                return [term._replace(inner=(index, *term.inner)) for term in parts[0]]
        return None

    def _times(self, left: list[Term], right: list[Term]) -> list[Term] | None:
        simple = any(len(side) == 1 and not side[0].inner for side in (left, right))
        if not simple and not (self._multiply and len(left) * len(right) <= _MOST_TERMS):
            return None
        # A number joins a tuned steady part, so that terms which differ only by numbers merge.
        for one, other in (left, right), (right, left):
            number = one[0].coarse if one else ONE
            if one == [Term(coarse=number)] and number.op == "const":
                return [
                    term._replace(steady=number * term.steady)
                    if abs(number.attr) != 1 and not ir.is_fixed(term.steady)
                    else term._replace(coarse=number * term.coarse)
                    for term in other
                ]
        products = []
        for a in left:
            for b in right:
                b = b.substituted({k: Index(k.size) for k in b.inner if k in a.inner})
                steady = self._products.setdefault(
                    frozenset([a.steady, b.steady]), a.steady * b.steady
                )
                products.append(
                    Term(steady, a.coarse * b.coarse, a.fine * b.fine, a.inner + b.inner)
                )
        return products


_LINEAR = ("add", "sub", "neg", "mul", "div", "reduce")


def _merged(terms: list[Term]) -> list[Term]:
    """Join the terms that differ in only one part."""
    for name in ("coarse", "steady"):
        sums: dict[Term, Expr] = {}
        for term in terms:
            key, part = term._replace(**{name: ONE}), getattr(term, name)  # type: ignore[arg-type]
            sums[key] = sums[key] + part if key in sums else part
        terms = [key._replace(**{name: part}) for key, part in sums.items()]  # type: ignore[arg-type]
    return terms
