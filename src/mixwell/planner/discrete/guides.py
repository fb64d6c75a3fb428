"""A coefficient's prior as a guide to proposals, on the scale where a normal can be fitted."""

from __future__ import annotations

from collections.abc import Callable

from mixwell import ir
from mixwell.distributions import Normal, Univariate
from mixwell.distributions.location import Symmetric
from mixwell.distributions.transforms import transform_for
from mixwell.ir import Expr, Tensor
from mixwell.planner.discrete.fitting import fit_normal

_FURTHEST = 30.0  # A vague prior's draw is brought in to here, on a scale of logs.
_MOST_FITS = 64  # On a scale of logs, a fit comes in from far out by about a half at a time.
_STRIDE = 2.4


class Guide:
    """One coefficient's prior. Its methods write statements.

    A *place* is a value on the unconstrained scale. No fit depends on the present value.
    """

    def __init__(self, law: Univariate) -> None:
        self.law, self._transform = law, transform_for(law.support)

    def value(self, place: Expr) -> Expr:
        return self._transform.constrain(Tensor.of(place))[0].body

    def _place(self, value: Expr) -> Expr:
        return self._transform.unconstrain(Tensor.of(value)).body

    def _log_jacobian(self, place: Expr) -> Expr:
        return self._transform.constrain(Tensor.of(place))[1]

    def start(self) -> tuple[Expr, Expr]:
        """A typical place, and a distance over which the prior changes."""
        law = self.law
        if isinstance(law, Symmetric):
            return ir.hold(law.loc.body), ir.hold(law.scale.body)
        first = ir.hold(self._place(law.random().body))
        if self._place(first) is not first:
            return ir.hold(ir.clip(first, -_FURTHEST, _FURTHEST)), ir.const(1.0)
        return first, ir.hold(abs(law.random().body - first))

    def fit(self, log_density: Callable[[Expr], Expr]) -> tuple[Expr, Expr]:
        """The centre and the scale of a normal for the place, from the value's log density."""

        def at(place: Expr) -> Expr:
            return ir.hold(log_density(self.value(place)) + self._log_jacobian(place))

        if isinstance(self.law, Symmetric):
            return fit_normal(at, *self.start())[1:]
        return fit_normal(at, *self.start(), _MOST_FITS)[1:]

    def log_width(self, centre: Expr, scale: Expr) -> Expr:
        """The log of a fitted normal's scale, as a width among values."""
        return ir.log(scale) + self._log_jacobian(centre)

    def log_densities(self, value: Expr, centre: Expr, scale: Expr) -> tuple[Expr, Expr]:
        """A value's log density under a fitted normal, and under the prior."""
        place = self._place(value)
        fitted = Normal(centre, scale).log_pdf(Tensor.of(place)) - self._log_jacobian(place)
        return fitted, self.law.log_pdf(Tensor.of(value))

    def nearby(self, value: Expr, scale: Expr) -> tuple[Expr, Expr]:
        """A random walk's proposal, with steps of many sizes, and its log Hastings ratio."""
        old = ir.hold(self._place(value))
        new = ir.hold(old + _STRIDE * scale * ir.exp(ir.random("normal")) * ir.random("normal"))
        return ir.hold(self.value(new)), self._log_jacobian(new) - self._log_jacobian(old)

    def proposed(self, from_prior: Expr, centre: Expr, scale: Expr) -> Expr:
        wide = self.law.random().body
        fitted = self.value(centre + scale * ir.random("normal"))
        return ir.hold(ir.select(from_prior, wide, fitted))
