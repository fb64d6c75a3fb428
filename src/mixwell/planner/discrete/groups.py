"""An indicator that governs several coefficients, or ones whose prior is not normal.

Summing it out would leave a narrow spike inside a wide slab, and the gradient sampler would see
only one of them. So for each of its values a normal is fitted to each coefficient in turn, and the
indicator and the whole group are proposed together. Each also moves alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mixwell import ir
from mixwell.distributions import MultivariateNormal, Normal, Uniform, Univariate
from mixwell.distributions.location import Symmetric
from mixwell.ir import Buffer, Expr, Tensor
from mixwell.model import Factor, Unknown, fixing
from mixwell.model.coordinates import bounds_of
from mixwell.model.model import log_density_of
from mixwell.planner.conditional import Conditional, recomputed
from mixwell.planner.continuous import collapse
from mixwell.planner.dependence import expressions_of, is_read, links
from mixwell.planner.discrete.fitting import FROM_PRIOR, relative, with_prior
from mixwell.planner.discrete.guides import Guide
from mixwell.planner.discrete.values import Values, choose_by_log, operations, or_impossible
from mixwell.planner.draft import Draft
from mixwell.planner.tables import Groups, Integers

_PASSES = 3  # Over a group, for its centres.
_MOST_OPERATIONS = 2e7  # Of weighing the whole density once for each indicator.


def switches_off(
    indicator: Unknown, values: Values, other: Unknown, factors: Sequence[Factor]
) -> bool:
    """Whether at some value of the indicator, the factors that read both do not read the other."""
    pair = [indicator.buffer, other.buffer]
    shared = [f.rewritten(partial(ir.inline, roots=pair)) for f in factors if f.roots >= {*pair}]
    if not any(is_read(factor, other) for factor in shared):
        return False
    has_own_prior = other.prior is not None and other.prior.roots == {other.buffer}
    is_counted = all(f.distribution is not None and f.distribution.discrete for f in shared)
    is_sharp = has_own_prior and not is_counted
    if pair[0].size > 1 and not is_sharp and Conditional(indicator, factors).independent:
        return False  # Such as the states of sites with effects, which are better summed out.
    for value in range(values.low, values.low + values.count):
        fixed = ir.Substitution({pair[0]: Tensor.of(value).broadcast_to(pair[0].shape)})
        if not any(is_read(factor.rewritten(fixed), other) for factor in shared):
            return True
    return False


def _by_numbers(unknown: Unknown) -> tuple[Unknown, Expr] | None:
    """The unknown as an array of scalars, and the parameter that sets the spread of each.

    Its prior is then only a guide for proposals: a location and a scale near the true prior's.
    """
    prior, plate = unknown.prior, unknown.plate
    if prior is None:
        return None
    law = prior.distribution
    if isinstance(law, Symmetric):
        return unknown, law.scale.body
    if type(law) is Uniform:
        low, high = law.support.low, law.support.high
        guide, spread = Normal(0.5 * (low + high), (high - low) / 3), ir.const(1.0)
    elif type(law) is MultivariateNormal:
        plate = (*plate, k := ir.Index(unknown.event_shape[0]))
        guide = Normal(law.mean.at(k), ir.sqrt(law.cov.at(k, k)))
        [spread] = (matrix.at(k, k) for name, matrix in law.given.items() if name != "mean")
    elif isinstance(law, Univariate) and law.proper and not law.discrete:
        if not all(map(ir.is_fixed, bounds_of(law.support))):
            return None
        return unknown, sum((tensor.sum() for tensor in law.tensors()), ir.const(0.0))
    else:
        return None
    prior = replace(prior, plate=plate, distribution=guide, value=Tensor.of(unknown.buffer[plate]))
    return replace(unknown, plate=plate, prior=prior), spread


def _owners(
    indicator: Unknown, values: Values, other: Unknown, spread: Expr, factors: Sequence[Factor]
) -> Integers | None:
    """Each coefficient's indicator, or -1. None unless each indicator has some of its own."""
    pair = {indicator.buffer, other.buffer}
    if indicator.buffer in ir.roots_of(spread.reads):
        joints = [spread * other.value.body]
    elif switches_off(indicator, values, other, factors):

        def reads_both(node: Expr) -> bool:
            return pair <= ir.roots_of(node.reads)

        parts = [ir.inline(e, pair) for f in factors if f.roots >= pair for e in expressions_of(f)]
        nodes = filter(reads_both, ir.walk(parts, reads_both))
        joints = [node for node in nodes if not any(map(reads_both, node.args))]
    else:
        return None
    owners = np.full(other.buffer.size, -1)
    for joint in joints:
        plate = ir.in_order(joint.free)
        deciding, governed = (links([joint], plate, unknown) for unknown in (indicator, other))
        if deciding is None or governed is None or (np.diff(deciding.rows) == 0).any():
            return None
        shared = np.isin(governed.rows, deciding.rows)
        found = deciding.elements[np.searchsorted(deciding.rows, governed.rows[shared])]
        owners[governed.elements[shared]] = found
        if (owners[governed.elements[shared]] != found).any():
            return None
    return owners if len(np.unique(owners[owners >= 0])) == indicator.buffer.size else None


class _Member:
    """An array of coefficients. Its methods write statements about one of its elements."""

    def __init__(self, unknown: Unknown, owners: Integers, factors: Sequence[Factor]) -> None:
        self.unknown, self.conditional = unknown, Conditional(unknown, factors)
        owned = np.flatnonzero(owners >= 0)
        groups = Groups(owners[owned], owned, int(owners.max()) + 1)
        self.starts, self.items = Buffer.holding(groups.starts), Buffer.holding(groups.items)

    def read(self, j: Expr) -> Expr:
        return self.unknown.buffer[self.conditional.subscripts(j)]

    def prior(self, j: Expr, changing: Sequence[Buffer]) -> Guide:
        assert self.unknown.prior is not None
        row = self.unknown.prior.rewritten(partial(ir.inline, roots=changing))
        row = row.rewritten(fixing(row.plate, self.conditional.subscripts(j)))
        law = row.rewritten(recomputed(expressions_of(row), changing)).distribution
        assert isinstance(law, Univariate)
        return Guide(law)

    def log_density(self, j: Expr, x: Expr) -> Expr:
        self.conditional.write(j, x)
        return ir.hold(self.conditional.log_density(j))

    def fit(self, j: Expr, prior: Guide) -> tuple[Expr, Expr]:
        return prior.fit(partial(self.log_density, j))


class Group:
    """An indicator, and the arrays of which each of its elements governs some coefficients."""

    def __init__(
        self, indicator: Unknown, values: Values, members: Sequence[_Member], density: Expr
    ) -> None:
        self.indicator, self.values, self.members, self.density = (
            indicator,
            values,
            members,
            density,
        )
        self.changing = [indicator.buffer, *(member.unknown.buffer for member in members)]

    @classmethod
    def of(cls, indicator: Unknown, values: Values, draft: Draft) -> Group | None:
        """None if the indicator governs nothing, or if its moves would cost too much."""
        near = frozenset().union(*(factor.roots for factor in draft.factors_of([indicator])))
        arrays = filter(None, (_by_numbers(u) for u in draft.waiting if u.buffer in near))
        found = {u: _owners(indicator, values, u, spread, draft.factors) for u, spread in arrays}
        governed = {unknown: owners for unknown, owners in found.items() if owners is not None}
        buffers = {unknown.buffer for unknown in governed}
        for unknown in list(governed):  # The fits start from priors that the move leaves alone.
            assert unknown.prior is not None
            parameters = expressions_of(unknown.prior, with_value=False)
            if any(buffers & ir.roots_of(parameter.reads) for parameter in parameters):
                del governed[unknown]
        if not governed:
            return None
        factors = draft.factors_of([indicator, *governed])
        density = log_density_of(collapse(factors))
        if indicator.buffer.size * operations([density]) > _MOST_OPERATIONS:
            return None
        members = [_Member(unknown, owners, factors) for unknown, owners in governed.items()]
        return cls(indicator, values, members, density)

    def sweep(self) -> ir.Body:
        with ir.recording(self.changing) as body:
            with ir.loop(self.indicator.buffer.size) as element:
                self._switch(element)
                accepted = self._jump(element)
                ir.add_to_result(ir.to_float(accepted) / self.indicator.buffer.size)
            for member in self.members:
                with ir.loop(member.unknown.buffer.size) as j:
                    self._refresh(member, j)
        return tuple(body)

    def _each(self, element: Expr) -> Iterator[tuple[_Member, Expr]]:
        """Write loops over the coefficients of one indicator."""
        for member in self.members:
            with ir.loop(member.starts[element + 1], member.starts[element]) as place:
                yield member, ir.hold(member.items[place])

    def _height(self) -> Expr:
        return ir.hold(recomputed([self.density], self.changing)(self.density))

    def _switch(self, element: Expr) -> None:
        """Draw the indicator alone, which frees a group that lies far out in its spike's tail."""
        buffer, (low, count) = self.indicator.buffer, (self.values.low, self.values.count)
        old, logs = ir.hold(buffer[at := ir.unravel(element, buffer.shape)]), ir.local([count])
        with ir.loop(count) as k:
            ir.store(buffer, at, low + k)
            ir.store(logs, k, self._height())
        ir.store(buffer, at, low + choose_by_log(count, logs.__getitem__, old - low))

    def _jump(self, element: Expr) -> Expr:
        buffer, (low, count) = self.indicator.buffer, (self.values.low, self.values.count)
        at, each = ir.unravel(element, buffer.shape), partial(self._each, element)
        fits = {m: ir.local([count, m.unknown.buffer.size, 2], name="fits") for m in self.members}
        olds = {m: ir.local([m.unknown.buffer.size], name="old") for m in self.members}

        def fill(value: Callable[[_Member, Expr], Expr]) -> None:
            for member, j in each():
                member.conditional.write(j, value(member, j))

        def fit(member: _Member, k: Expr, j: Expr) -> tuple[Expr, Expr]:
            return fits[member][k, j, 0], fits[member][k, j, 1]

        def typical(member: _Member, j: Expr) -> Expr:
            prior = member.prior(j, self.changing)
            return prior.value(prior.start()[0])

        def log_weight(k: Expr) -> Expr:
            """The state's log density, less that of proposing it."""
            totals = ir.local([2], zero=True, name="totals")
            for member, j in each():
                prior = member.prior(j, self.changing)
                for part, log in enumerate(prior.log_densities(member.read(j), *fit(member, k, j))):
                    ir.accumulate(totals, part, log)
            return ir.hold(self._height() - shares[k] - with_prior(totals[0], totals[1]))

        old, masses = ir.hold(buffer[at]), ir.local([count], name="masses")
        for member, j in each():
            ir.store(olds[member], j, member.read(j))
        with ir.loop(count) as k:
            ir.store(buffer, at, low + k)
            fill(typical)
            with ir.loop(_PASSES):
                for member, j in each():
                    centre, scale = member.fit(j, prior := member.prior(j, self.changing))
                    member.conditional.write(j, prior.value(centre))
                    ir.assign(fits[member], ir.stack([centre, scale]), (k, j))
            ir.store(masses, k, self._height())
            for member, j in each():
                width = member.prior(j, self.changing).log_width(*fit(member, k, j))
                ir.accumulate(masses, k, 0.5 * math.log(2 * math.pi) + width)
        shares = relative(count, lambda k: or_impossible(masses[k]))

        def restore() -> None:
            ir.store(buffer, at, old)
            fill(lambda member, j: olds[member][j])

        restore()
        before, wide = log_weight(old - low), ir.hold(ir.random("uniform") < FROM_PRIOR)
        new = ir.hold(choose_by_log(count, shares.__getitem__, old - low))
        ir.store(buffer, at, low + new)
        fill(lambda m, j: m.prior(j, self.changing).proposed(wide, *fit(m, new, j)))
        accepted = ir.hold(log_weight(new) - before > -ir.random("exponential"))
        with ir.when(~accepted):
            restore()
        return accepted

    def _refresh(self, member: _Member, j: Expr) -> None:
        old, prior = ir.hold(member.read(j)), member.prior(j, self.changing)
        centre, scale = member.fit(j, prior)
        new = prior.proposed(ir.random("uniform") < FROM_PRIOR, centre, scale)
        before, after = (
            member.log_density(j, x) - with_prior(*prior.log_densities(x, centre, scale))
            for x in (old, new)
        )
        old = ir.hold(ir.select(after - before > -ir.random("exponential"), new, old))
        # Those proposals seldom lead out of a tail that the normal does not cover.
        new, ratio = prior.nearby(old, scale)
        gain = member.log_density(j, new) - member.log_density(j, old) + ratio
        member.conditional.write(j, ir.select(gain > -ir.random("exponential"), new, old))
