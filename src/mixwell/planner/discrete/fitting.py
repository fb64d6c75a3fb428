"""A normal proposal for one coefficient, fitted to its conditional density."""

from __future__ import annotations

import math
from collections.abc import Callable

from mixwell import ir
from mixwell.ir import Expr

FROM_PRIOR = 0.02  # The share of proposals that come from the prior, for its tails.
_MOST_FITS, _MOST_CHANGE = 16, 8.0
_GOOD_FIT = 0.1  # The error in the log density at which a fitted normal will do.


def fit_normal(
    log_density: Callable[[Expr], Expr], mean: Expr, sd: Expr, most_fits: int = _MOST_FITS
) -> tuple[Expr, Expr, Expr]:
    """Put parabolas through three points of the log density, until one predicts a fourth.

    The search starts from the prior's `mean` and `sd`, so it does not depend on the present value.

    Returns:
        The log mass, up to a constant; the centre; and the scale.
    """
    centre, scale, peak, error = (ir.local() for _ in range(4))
    for buffer, start in zip((centre, scale, error), (mean, sd, ir.const(math.inf))):
        ir.store(buffer, (), start)
    ir.store(peak, (), log_density(centre[()]))
    fitted = ir.local((), ir.INT, zero=True)
    with ir.repeat((error[()] > _GOOD_FIT) & (fitted[()] < most_fits)):
        ir.accumulate(fitted, (), 1)
        left, right = (log_density(centre[()] + s * scale[()]) for s in (-1, 1))
        bend, slope = ir.hold(2.0 * peak[()] - left - right), ir.hold(0.5 * (right - left))
        moved = ir.hold(centre[()] + scale[()] * slope / bend)
        narrowed = ir.hold(scale[()] / ir.sqrt(bend))
        with ir.when((bend > 0.0) & ir.is_finite(bend)):
            height = log_density(moved)
            aside = log_density(moved + narrowed)
            with ir.when((height > peak[()] - 1.0) & ir.is_finite(aside)):
                ir.store(error, (), abs(height - aside - 0.5))
                ir.store(centre, (), moved)
                ir.store(peak, (), height)
            cautious = ir.clip(narrowed, scale[()] / _MOST_CHANGE, scale[()] * _MOST_CHANGE)
            ir.store(scale, (), ir.select(error[()] > _GOOD_FIT, cautious, narrowed))
        with ir.otherwise():
            flat = ir.equal(left, peak[()]) & ir.equal(right, peak[()])
            ir.store(error, (), ir.select(flat, 0.0, error[()]))
            change = ir.select(flat, 1.0, ir.select(bend <= 0.0, 2.0, 1 / _MOST_CHANGE))
            ir.store(scale, (), scale[()] * change)
    found = ir.is_finite(peak[()])
    mass = ir.select(found, peak[()] + ir.log(scale[()]), -math.inf)
    return ir.hold(mass), ir.hold(centre[()]), ir.hold(ir.select(found, scale[()], sd))


def relative(count: int, mass: Callable[[Expr], Expr]) -> ir.Buffer:
    """Log masses less the largest. A value for which no fit was found keeps a chance."""
    j, shares = ir.Index(count), ir.local([count], name="shares")
    best = ir.hold(ir.reduce("maximum", j, mass(j)))
    with ir.loop(count) as k:
        ir.store(shares, k, ir.select(mass(k) > -math.inf, mass(k) - best, 0.0))
    return shares


def with_prior(fitted: Expr, prior: Expr) -> Expr:
    """The log density of the proposal, from those of its two parts."""
    return ir.logaddexp(math.log1p(-FROM_PRIOR) + fitted, math.log(FROM_PRIOR) + prior)
