"""Hierarchical effects, and each as a function of standard variables.

An effect with a location-scale prior becomes `location + scale * z`, whichever way it was written.
A series, whose prior reads its own elements, stays on the scale on which that prior is normal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mixwell import ir
from mixwell.distributions import LogNormal, MultivariateNormal, Normal
from mixwell.distributions.location import Symmetric
from mixwell.distributions.supports import Affine, Increasing, Interval, Vector
from mixwell.ir import Buffer, Expr, Index, Tensor, linalg
from mixwell.model import Factor, Unknown, across
from mixwell.model.coordinates import bounds_of
from mixwell.planner.continuous.least_squares import as_normal
from mixwell.planner.continuous.reading import SHORT, exposed, loads_of, roots_in
from mixwell.planner.continuous.recurrences import recurrence_of
from mixwell.planner.dependence import expressions_of
from mixwell.planner.tables import Integers, sizes, table, values_of

#: From this size on, an array is worth standardising even if nothing scales it.
LARGE = 50
_SHORTEST_SERIES = 8


@dataclass(frozen=True, eq=False)
class Effect:
    """An unknown as a function of a standard variable of the same shape.

    Attributes:
        linear: The unknown or, if `logged`, its logarithm. It is affine in `standard`.
        inverse: `standard` as a function of the unknown.
        priors: The factors that go.
        density: What stands for them and for the Jacobian, apart from `kept`.
        conditions: What else those factors held: their other parameters, and what is valid.
        kept: A series' factors, on the scale of `standard`.
        normal: Whether `density` is that of a standard normal, or for a series a constant.
        centred: Whether the prior's scale depends on what is being sampled.
        optional: Whether it is here only for its size.
        flat: Whether it is a mere coefficient, which is here for the effects that it is added to.
            Its prior, if it has one, stays among the factors.
        spatial: Whether it is a series with too wide a band, so that each element is standardised
            as if its neighbours were at their means.
        replaced: What is derived from the unknown, and is simpler as a function of `standard`.
    """

    unknown: Unknown
    standard: Buffer
    linear: Tensor
    inverse: Tensor
    logged: bool
    priors: tuple[Factor, ...] = ()
    density: Expr = ir.const(0.0)  # noqa: RUF009
    conditions: tuple[Expr, ...] = ()
    kept: tuple[Factor, ...] = ()
    normal: bool = True
    centred: bool = True
    optional: bool = False
    series: bool = False
    flat: bool = False
    spatial: bool = False
    replaced: Mapping[Buffer, Tensor] = field(default_factory=dict)

    @property
    def value(self) -> Tensor:
        return (self.linear.apply(ir.exp) if self.logged else self.linear).stored(self.unknown.name)


def find_effects(unknowns: Sequence[Unknown], factors: Sequence[Factor]) -> list[Effect]:
    """The unknowns worth standardising, each after those that its prior reads.

    Coefficients that may be worth standardising along with them come first.
    """
    moving = frozenset(unknown.buffer for unknown in unknowns)
    bounding = roots_in(
        *(
            bound
            for unknown in unknowns
            for bound in bounds_of(unknown.support)
            if not isinstance(unknown.support, Affine)
        )
    )
    waiting: dict[Buffer, Effect] = {}
    plain: list[Unknown] = []
    for unknown in unknowns:
        if _is_mostly_observed(unknown, factors):
            continue
        own = [factor for factor in factors if unknown.buffer in factor.roots]
        if unknown.buffer not in bounding and (logged := _is_logged(unknown)) is not None:
            effect = _series(unknown, own, logged)
            if effect is None:
                whitened = _whitened(unknown, own, logged, moving)
                effect = (None if logged else _innovations(unknown, own, whitened)) or whitened
            if effect is not None:
                waiting[unknown.buffer] = effect
            elif not logged and unknown.buffer.size < LARGE:
                plain.append(unknown)
    ordered: list[Effect] = []
    while waiting:
        ready = [b for b, e in waiting.items() if waiting.keys().isdisjoint(roots_in(e.linear))]
        ordered += [waiting.pop(buffer) for buffer in ready]
        if not ready:  # Priors that go round in a circle: one stays as it is.
            waiting.popitem()
    return [*_coefficients(plain, ordered, factors), *ordered]


def _coefficients(
    unknowns: Sequence[Unknown], effects: Sequence[Effect], factors: Sequence[Factor]
) -> Iterator[Effect]:
    """Those of the unknowns that share a factor with effects, if those are few or a series."""
    if not any(max(e.standard.shape, default=1) < LARGE or e.series for e in effects):
        return
    buffers = {effect.unknown.buffer for effect in effects}
    shared = frozenset().union(*(f.roots for f in factors if not buffers.isdisjoint(f.roots)))
    for unknown in unknowns:
        if unknown.buffer in shared:
            standard = Buffer(unknown.name, unknown.buffer.shape)
            tensors = Tensor.of(standard), Tensor.of(unknown.buffer)
            yield Effect(unknown, standard, *tensors, logged=False, centred=False, flat=True)


def _is_mostly_observed(unknown: Unknown, factors: Sequence[Factor]) -> bool:
    """Whether it is the gaps in some data, whose other values fix its scale and leave no funnel."""
    few = 2 * unknown.buffer.size <= np.prod(unknown.placement.shape)
    return bool(few) and any(factor.observed and factor.name == unknown.name for factor in factors)


def _is_logged(unknown: Unknown) -> bool | None:
    """Whether the unknown is any positive number or any real one. None if it is neither."""
    support = unknown.support
    if isinstance(support, Affine):
        return False
    if not isinstance(support, (Interval, Vector)) or isinstance(support, Increasing):
        return None
    bounded = not support.high.equals(math.inf)
    if bounded or not (support.low.equals(0) or support.low.equals(-math.inf)):
        return None
    return support.low.equals(0)


def _family(factor: Factor, logged: bool) -> Any:
    """The factor's distribution on the linear scale, if it has a location and a scale there."""
    distribution = factor.distribution
    if factor.between is not None:
        return None
    if logged:
        return distribution.logged if type(distribution) is LogNormal else None
    return distribution if isinstance(distribution, (Symmetric, MultivariateNormal)) else None


def _elements(factor: Factor, buffer: Buffer) -> Integers | None:
    """Where in the buffer each of the factor's values is, if they are all just its elements."""
    value = across(factor.plate, factor.value)
    load = ir.unfold(value.body)
    if load.op != "load" or load.attr is not buffer or not all(map(ir.is_fixed, load.args)):
        return None
    if not all(isinstance(extent, int) for extent in factor.value.shape):
        return None
    at = [ir.clip(part, 0, extent - 1) for part, extent in zip(load.args, buffer.shape)]
    return values_of(ir.ravel(at, buffer.shape), value.axes)


def _whitened(
    unknown: Unknown, factors: Sequence[Factor], logged: bool, moving: frozenset[Buffer]
) -> Effect | None:
    buffer = unknown.buffer
    pieces, covered = [], np.zeros(buffer.size, bool)
    for factor in factors:
        family = _family(factor, logged)
        if family is None or buffer in roots_in(*family.tensors()):
            continue
        elements = _elements(factor, buffer)
        if (
            elements is not None
            and (np.bincount(elements.ravel(), minlength=buffer.size) + covered <= 1).all()
        ):
            covered[elements] = True
            pieces.append((factor, family, elements))
    if not covered.all():
        return None
    priors = tuple(factor for factor, _, _ in pieces)
    spreads = [
        t for _, family, _ in pieces for name, t in family.given.items() if name not in _OTHER
    ]
    centred = not moving.isdisjoint(roots_in(*spreads))
    others = [factor for factor in factors if factor not in priors]
    wanted = centred or (buffer.size > 1 and any(_is_scaled(buffer, f, moving) for f in others))
    if not wanted and buffer.size < LARGE:
        return None

    standard = Buffer(unknown.name, buffer.shape)
    swap = ir.Substitution({buffer: Tensor.of(standard)})
    grid = [Index(extent) for extent in buffer.shape]
    linear = inverse = density = ir.const(0.0)
    conditions: list[Expr] = []
    for factor, family, elements in pieces:
        value = factor.value.apply(ir.log) if logged else factor.value
        z = factor.value.rewritten(swap)
        if isinstance(family, MultivariateNormal):
            forward = family.mean + family.chol @ z
            backward = linalg.solve_triangular(family.chol, value - family.mean)
            weight = z.apply(Normal().standard_log_pdf).sum()
        else:
            forward, backward = family.loc + family.scale * z, (value - family.loc) / family.scale
            weight = family.standard_log_pdf(z.body)
            conditions += [t.body for name, t in family.given.items() if name == "df"]
        conditions.append(valid := family.valid())
        density += ir.sum_plate(factor.plate, ir.select(valid, weight, -math.inf))
        here, pick = _placing(elements, grid)
        first = factor is priors[0]
        linear = ir.select(first | here, pick(across(factor.plate, forward)), linear)
        inverse = ir.select(first | here, pick(across(factor.plate, backward)), inverse)
    normal = all(type(family) in (Normal, MultivariateNormal) for _, family, _ in pieces)
    tensors = Tensor.over(grid, linear), Tensor.over(grid, inverse)
    return Effect(
        unknown,
        standard,
        *tensors,
        logged,
        priors,
        density,
        tuple(conditions),
        (),
        normal,
        centred,
        optional=not wanted,
    )


_OTHER = ("mean", "loc", "df")


def _placing(elements: Integers, grid: Sequence[Index]) -> tuple[Expr, Callable[[Tensor], Expr]]:
    """Whether a point of the grid is among the elements, and how to read its entry of theirs."""
    place = np.full(math.prod(sizes(grid)), -1)
    place[elements.ravel()] = np.arange(elements.size)
    here = (place >= 0).reshape(sizes(grid))
    found = ir.unravel_all(np.maximum(place, 0), elements.shape)
    at = [table(part.reshape(here.shape), grid, here) for part in found]
    return table(here, grid), lambda tensor: tensor.at(*at)


def _is_scaled(buffer: Buffer, factor: Factor, moving: frozenset[Buffer]) -> bool:
    """Whether the factor multiplies the buffer by something else that is being sampled."""
    expressions = [ir.inline(expr, [buffer]) for expr in expressions_of(factor)]
    affine: set[Expr] = set()
    for node in ir.walk(expressions, lambda node: buffer in node.reads):
        carrying = [arg in affine for arg in node.args]
        adds = node.op in ("add", "sub", "neg", "select", "reduce") and any(carrying)
        if adds or (node.op == "load" and node.attr is buffer):
            affine.add(node)
        elif node.op in ("mul", "div") and carrying[0] != carrying[1]:
            other = roots_in(node.args[carrying[0]])
            if node.op == "div" and carrying[1]:
                continue
            is_scale = not _is_regression(node.args[carrying[0]])
            if is_scale and buffer not in other and not moving.isdisjoint(other):
                return True
            affine.add(node)
    return False


def _is_regression(expr: Expr) -> bool:
    """Whether it is a long sum of unknowns, which is no scale and makes no funnel."""
    expr = ir.inline(expr, roots_in(expr))
    terms = ir.walk([expr], lambda node: node.op in ("add", "sub", "neg"))
    return any(t.op == "reduce" and t.attr[1].size > SHORT and not ir.is_fixed(t) for t in terms)


def _links_neighbours(factor: Factor, buffer: Buffer, has_prior: bool) -> bool:
    """Whether a row ties an element to another, as the step of a series does."""
    if factor.size < _SHORTEST_SERIES - 1:
        return False
    if factor.distribution is not None and as_normal(factor) is None:
        return False
    parts = [exposed(expr, factor.plate, [buffer]) for expr in expressions_of(factor)]
    loads = dict.fromkeys(load for part in parts for load in loads_of(buffer, part))
    places = [ir.ravel(load.args, buffer.shape) for load in loads if load.free]
    if len(places) < 2 or not all(ir.is_fixed(p) and p.free <= set(factor.plate) for p in places):
        return False
    first, *others = (values_of(place, factor.plate).ravel() for place in places)
    defining = buffer in roots_in(factor.value) and not (factor.distribution is None and has_prior)
    return any(
        (defining or np.ptp(first - other) == 0) and np.isin(first, other).mean() > 0.5
        for other in others
    )


def _innovations(
    unknown: Unknown, factors: Sequence[Factor], whitened: Effect | None
) -> Effect | None:
    """The series that they drive, if they are normal or would be effects anyway."""
    buffer = unknown.buffer
    is_normal = any(as_normal(f) and buffer in roots_in(f.value) for f in factors)
    wanted = buffer.size >= _SHORTEST_SERIES and (is_normal or whitened is not None)
    if not wanted or (found := recurrence_of(buffer, factors)) is None:
        return None
    return Effect(
        unknown,
        found.standard,
        found.innovations,
        found.inverse,
        logged=False,
        density=found.log_jacobian,
        conditions=(found.log_jacobian,),
        centred=False,
        series=True,
        replaced=found.replaced,
    )


def _series(unknown: Unknown, factors: Sequence[Factor], logged: bool) -> Effect | None:
    buffer = unknown.buffer
    if buffer.size < _SHORTEST_SERIES:
        return None
    has_prior = any(f.distribution and buffer in roots_in(f.value) and f.size > 1 for f in factors)
    if not any(_links_neighbours(factor, buffer, has_prior) for factor in factors):
        return None
    normal = [(f, as_normal(f)) for f in factors if buffer in roots_in(f.value)]
    steps = [(factor, *found) for factor, found in normal if found is not None]
    standard = Buffer(unknown.name, buffer.shape)
    own = Tensor.of(buffer)
    if not logged:
        return Effect(unknown, standard, Tensor.of(standard), own, logged, series=True)
    priors = [(f, v, family) for f, v, family in steps if type(f.distribution) is LogNormal]
    kept = [replace(f, distribution=family, value=Tensor.of(v)) for f, v, family in priors]
    density = own.apply(ir.log).sum() - sum(ir.sum_plate(f.plate, v) for f, v, _ in priors)
    if not priors:
        return None
    return Effect(
        unknown,
        standard,
        Tensor.of(standard),
        own.apply(ir.log),
        logged,
        tuple(factor for factor, _, _ in priors),
        density,
        (),
        tuple(kept),
        False,
        series=True,
    )
