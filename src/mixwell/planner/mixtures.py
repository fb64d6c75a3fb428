"""Whether a posterior is that of a mixture, which has a local mode for each poor sharing out."""

from __future__ import annotations

from mixwell import ir
from mixwell.distributions import Mixture
from mixwell.ir.graph import is_live, statements_behind, upstream
from mixwell.kernels import steps
from mixwell.model import Factor
from mixwell.planner.draft import Draft


def is_mixture(draft: Draft) -> bool:
    """Whether one gradient step moves all, and the planner or the user sums out components."""
    if len(draft.steps) != 1 or not isinstance(step := draft.steps[0], steps.Gradient):
        return False
    is_summed = draft.has_mixture or any(map(_sums_over_components, draft.model.factors))
    return is_summed and step.target.size > 1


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
