"""The rewrites that turn statements over the dataflow graph into plain loops, in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mixwell.codegen.grids import on_grids
from mixwell.codegen.repeats import count_repeats
from mixwell.codegen.rows import inline_producers, put_off_terms
from mixwell.ir import Body, Buffer, Statement
from mixwell.ir.designs import Evaluate
from mixwell.ir.passes.by_hand import forwards_only
from mixwell.ir.passes.differentiate import differentiate
from mixwell.ir.passes.prune import prune
from mixwell.ir.passes.recurrences import rescale_recurrences
from mixwell.ir.passes.schedule import schedule
from mixwell.ir.passes.sinking import sink_declarations
from mixwell.ir.passes.stage import stage
from mixwell.ir.passes.terms import split_terms


def lower(
    body: Iterable[Statement], evaluate: Evaluate, gradients: Mapping[Buffer, Buffer], lanes: int
) -> Body:
    """Self-contained statements with no reductions left.

    Args:
        evaluate: Gives the elements of data, where the best loops depend on them.
        gradients: For some inputs, the buffer to which to add the result's gradient in it.
    """
    plain = prune(schedule(body))
    if (private := sink_declarations(plain)) is not plain:
        plain = prune(private)
    terms = count_repeats(split_terms(rescale_recurrences(plain)), evaluate)
    lowered = put_off_terms(stage(on_grids(inline_producers(terms), evaluate, lanes), evaluate))
    return prune(differentiate(lowered, gradients)) if gradients else forwards_only(lowered)
