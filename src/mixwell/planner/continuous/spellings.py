"""Factors in the form that shows their rows and their effects, with the same total."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from mixwell import ir
from mixwell.distributions import MultivariateNormal, Normal
from mixwell.ir import Expr
from mixwell.ir.passes.terms import terms_of
from mixwell.model import Factor
from mixwell.planner.continuous.merging import derived
from mixwell.planner.continuous.reading import SHORT, exposed, roots_in
from mixwell.planner.tables import specialising


def spelled_out(factors: Sequence[Factor]) -> list[Factor]:
    return [row for factor in factors for part in _by_coordinates(factor) for row in _in_rows(part)]


def _by_coordinates(factor: Factor) -> list[Factor]:
    """A multivariate normal of several unknowns side by side, as each given those before it."""
    family, plate, roots = factor.distribution, factor.plate, roots_in(factor.value)
    if type(family) is not MultivariateNormal or len(roots) < 2:
        return [factor]
    [count] = factor.value.shape
    if not isinstance(count, int) or count > SHORT:
        return [factor]
    values = [specialising(plate)(exposed(factor.value.at(k), plate, roots)) for k in range(count)]
    if any(value.op != "load" for value in values):
        return [factor]
    parts = [derived(factor, plate, ir.select(family.valid(), 0.0, -math.inf))]
    standards: list[Expr] = []
    for k, value in enumerate(values):
        mean = family.mean.at(k) + sum(family.chol.at(k, m) * z for m, z in enumerate(standards))
        sd = family.chol.at(k, k)
        parts.append(derived(factor, plate, value, distribution=Normal(mean, sd)))
        standards.append((value - mean) / sd)
    return parts


def _in_rows(factor: Factor) -> list[Factor]:
    """One number that is made of long sums, as a factor over the terms of each."""
    if factor.plate or factor.distribution is not None:
        return [factor]
    parts = list(_sums(ir.unfold(factor.log_density), ir.const(1.0)))
    if not any(plate for plate, _ in parts):
        return [factor]
    rest = sum((term for plate, term in parts if not plate), ir.const(0.0))
    return [derived(factor, (), rest), *(derived(factor, *part) for part in parts if part[0])]


def _sums(expr: Expr, outside: Expr) -> Iterator[tuple[tuple[ir.Index, ...], Expr]]:
    """The plates and the terms of `outside * expr`."""
    for multiple, term in terms_of(expr):
        scale, summing = outside * multiple, [_has_sum(arg) for arg in term.args]
        if term.op == "reduce" and _is_plain(term):
            yield (term.attr[1],), scale * term.args[0]
        elif term.op == "mul" and sum(summing) == 1:
            yield from _sums(term.args[summing[1]], scale * term.args[summing[0]])
        elif term.op == "div" and summing == [True, False]:
            yield from _sums(term.args[0], scale / term.args[1])
        else:
            yield (), scale * term


def _has_sum(expr: Expr) -> bool:
    return any(node.op == "reduce" for node in ir.walk([expr]))


def _is_plain(total: Expr) -> bool:
    (kind, index), (body, start, stop) = total.attr, total.args
    is_whole = start.equals(0) and stop.equals(index.size)
    return kind == "add" and is_whole and index.size > SHORT and not _has_sum(body)
