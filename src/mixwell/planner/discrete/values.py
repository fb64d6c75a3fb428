"""The few values that a finite unknown can take, and sums and draws over them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index
from mixwell.ir.graph import is_live, upstream
from mixwell.ir.special import is_nonnegative
from mixwell.ir.statements import For
from mixwell.model import Unknown
from mixwell.model.ranges import ranges_of
from mixwell.planner.tables import values_of

#: Up to this many values each get code of their own, in which they are constants.
MOST_WRITTEN_OUT = 4
_LARGEST_BOUND = 2**53
_LARGEST_LOG, _POWERS = 20.0, (-4, -3, -2, 2, 3, 4)


@dataclass(frozen=True)
class Values:
    """The whole numbers `low + k`, for `k < count`, among which every element lies."""

    low: int
    count: int

    def __str__(self) -> str:
        return f"{self.count} value{'s' * (self.count != 1)}"


def finite_values(unknowns: Iterable[Unknown]) -> dict[Buffer, Values]:
    """The values of each scalar discrete unknown that has only finitely many."""
    return {
        buffer: Values(int(low), int(high - low + 1))
        for buffer, (low, high) in ranges_of(unknowns).items()
        if buffer.size and -_LARGEST_BOUND < low <= high < _LARGEST_BOUND
    }


def or_impossible(log_weight: Expr) -> Expr:
    """Minus infinity in place of NaN, which rules out one value and must not spoil the others."""
    return ir.select(log_weight > -math.inf, log_weight, -math.inf)


def as_product(term: Expr, *, logits: bool = False) -> Expr | None:
    """The exponential of a term that is made of logarithms, without taking them.

    Args:
        logits: Also take the chances of log odds, though those soon round to zero.
    """
    if ir.is_fixed(term):
        logs = abs(values_of(term, ir.in_order(term.free)))
        return None if ((logs > _LARGEST_LOG) & (logs < math.inf)).any() else ir.exp(term)
    if term.op in ("log", "log1p"):
        weight = term.args[0] if term.op == "log" else 1.0 + term.args[0]
        return ir.select(is_nonnegative(weight), weight, 0.0)  # NaN counts as impossible.
    if term.op == "softplus":
        return 1 / ir.expit(-term.args[0]) if logits else None
    is_power = term.op == "mul" and any(map(term.args[0].equals, _POWERS))
    if not is_power and term.op not in ("select", "add", "sub", "neg"):
        return None
    parts = []
    for arg in term.args[term.op in ("select", "mul") :]:
        if (part := as_product(arg, logits=logits)) is None:
            return None
        parts.append(part)
    match term.op:
        case "select":
            return ir.select(term.args[0], *parts)
        case "add":
            return parts[0] * parts[1]
        case "sub":
            return parts[0] * (1 / parts[1])
    return parts[0] ** (term.args[0] if is_power else -1)


class Weights:
    """For each point of a plate, the log weight of each of `count` choices.

    Args:
        term: Gives the log weight of a choice, over the plate.
        multiply: The weights are far from underflow, so they need not be on the log scale.
    """

    def __init__(
        self,
        count: int,
        term: Callable[[Expr], Expr],
        plate: Sequence[Index],
        multiply: bool = False,
    ) -> None:
        self.count = count
        self.terms: list[Expr] = []
        self._products: list[Expr] = []
        if count > MOST_WRITTEN_OUT:
            k = Index(count)
            self._table = Buffer.defined([k, *plate], or_impossible(term(k)), "weights")
            self._plate = tuple(plate)
            return
        logs = [term(ir.const(k)) for k in range(count)]
        self.terms = list(map(or_impossible, logs))
        products = [p for log in logs if multiply and (p := as_product(log)) is not None]
        self._products = products if len(products) == count else []

    def _at(self, k: Expr) -> Expr:
        return self._table[(k, *self._plate)]

    def log_total(self) -> Expr:
        if self._products:
            return ir.log(sum(self._products, ir.const(0.0)))
        if not self.terms:
            return ir.log_sum_exp(self.count, self._at)
        terms = [term for term in self.terms if not term.equals(-math.inf)] or self.terms[:1]
        if len(terms) <= 2:
            return functools.reduce(ir.logaddexp, terms)
        peak = ir.detach(functools.reduce(ir.maximum, terms))
        peak = ir.select(ir.is_finite(peak), peak, 0.0)
        shares = (ir.select(ir.equal(term, -math.inf), 0.0, ir.exp(term - peak)) for term in terms)
        return peak + ir.log(sum(shares, ir.const(0.0)))

    def choose(self, otherwise: ir.Operand = 0) -> Expr:
        """Write a draw for one point of the plate. With no possible choice it is `otherwise`."""
        if not self.terms:
            return choose_by_log(self.count, self._at, otherwise)
        figures = ir.local([self.count], once=True, name="weights")
        for k, term in enumerate(self._products or self.terms):
            ir.store(figures, k, term)
        if self._products:
            return choose(self.count, figures.__getitem__)
        return choose_by_log(self.count, figures.__getitem__, otherwise)


def choose_by_log(count: int, log_weight: Callable[[Expr], Expr], otherwise: ir.Operand) -> Expr:
    """Write a draw by log weights, which should be cheap to read. NaN counts as impossible."""

    def possible(k: ir.Operand) -> Expr:
        return or_impossible(log_weight(ir.const(k)))

    if count == 2:
        odds = ir.hold(ir.exp(possible(0) - possible(1)))
        second = ir.random("uniform") * (1.0 + odds) < 1.0
        return ir.select(ir.is_nan(odds), otherwise, ir.to_int(second))
    k = Index(count)
    peak = ir.hold(ir.reduce("maximum", k, possible(k)))
    weights = ir.local([count], once=True, name="weights")
    with ir.loop(count) as j:
        ir.store(weights, j, ir.exp(possible(j) - peak))
    return ir.select(ir.is_finite(peak), choose(count, lambda j: weights[j]), otherwise)


def choose(count: int, weight: Callable[[Expr], Expr]) -> Expr:
    """Write a draw by weights, with no branch. A choice of weight zero is never made."""
    running, sums = ir.local(zero=True, name="running"), ir.local([count], once=True, name="sums")
    with ir.loop(count) as k:
        ir.store(running, (), running[()] + weight(k))
        ir.store(sums, k, running[()])
    level = ir.hold(ir.random("uniform") * running[()])
    return ir.hold(ir.sum_over(count - 1, lambda k: ir.to_int(sums[k] <= level)))


def operations(expressions: Iterable[Expr]) -> float:
    """About how many operations it takes to evaluate these for all values of their indices."""
    roots = list(expressions)
    total = _count(roots, frozenset())
    reads = frozenset().union(*(expr.reads for expr in roots))
    for source in dict.fromkeys(buffer.source for buffer in upstream(reads, is_live)):
        if isinstance(source, ir.Definition):
            total += _count([source.body], frozenset())
        elif source is not None:
            total += _count_statements(source.body, frozenset(source.indices))
    return total


def _count(expressions: Iterable[Expr], around: frozenset[Index]) -> float:
    total = 0.0
    for node in ir.walk(expressions, lambda node: not ir.is_fixed(node)):
        if not ir.is_fixed(node):
            each = ir.PRIMITIVES[node.op].cost if node.op in ir.PRIMITIVES else 1
            total += each * math.prod(min(index.size, 2**24) for index in node.free | around)
    return total


def _count_statements(body: ir.Body, around: frozenset[Index]) -> float:
    total = 0.0
    for statement in body:
        total += _count(statement.expressions, around)
        bounded = isinstance(statement, For) and statement.index.size < 2**24
        inner = around | {statement.index} if bounded else around  # type: ignore[attr-defined]
        total += sum(_count_statements(nested, inner) for nested in statement.bodies)
    return total
