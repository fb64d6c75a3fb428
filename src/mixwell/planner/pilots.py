"""How many starts to try before believing that the best mode has been seen."""

from __future__ import annotations

from mixwell import ir
from mixwell.distributions import Mixture
from mixwell.ir.graph import is_live, statements_behind, upstream
from mixwell.kernels import steps
from mixwell.model import Factor
from mixwell.model.externals import externals_of
from mixwell.planner.continuous import calls_out
from mixwell.planner.draft import Draft

#: A mixture has a local mode for each poor way to share out the data. It gets more starts
#: the more coordinates it has, within these limits.
_LEAST_FOR_A_MIXTURE, _MOST_FOR_A_MIXTURE = 4, 8
#: A differential equation has one where all is put down to noise, and most starts can lead there.
_FOR_A_SOLVER = 12


def least_pilots(draft: Draft) -> int:
    """More than one if a single gradient step moves a posterior that is prone to minor modes."""
    step, factors = draft.steps[0] if len(draft.steps) == 1 else None, draft.model.factors
    if not isinstance(step, steps.Gradient) or step.target.size < 2 or step.target.retune:
        return 1
    if calls_out(factors) and not externals_of(draft.model, factors):
        return _FOR_A_SOLVER
    if draft.has_mixture or any(map(_sums_over_components, factors)):
        return min(max(step.target.size - 2, _LEAST_FOR_A_MIXTURE), _MOST_FOR_A_MIXTURE)
    return 1


def _sums_over_components(factor: Factor) -> bool:
    """Whether it is a mixture as written: by its distribution, or by log-sum-exp in a weight."""
    if factor.distribution is not None:
        return isinstance(factor.distribution, Mixture) and factor.size > 1 and bool(factor.roots)
    body = factor.value.body
    parts = [body, *(e for s in statements_behind(body.reads) for e in s.expressions)]
    sources = (buffer.source for buffer in upstream(body.reads, is_live))
    parts += [source.body for source in sources if isinstance(source, ir.Definition)]
    return any(
        node.op == "logaddexp" or (node.op == "reduce" and node.args[0].op == "detach")
        for node in ir.walk(parts, lambda node: not ir.is_fixed(node))
    )
