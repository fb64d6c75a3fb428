"""Rows that are sorted by group: a vector within one group needs no gather and no scatter."""

from __future__ import annotations

import numpy as np

from mixwell import ir
from mixwell.codegen.lanes import VectorFor, accesses
from mixwell.ir import Buffer, Expr
from mixwell.ir.statements import Body, If, Store, every

_FEWEST_VECTORS = 16
_LEAST_SHARE = 0.5  # Of the vectors that must lie within one group.


def by_runs(loop: VectorFor) -> Body:
    """The loop's body, with a second form for vectors in whose lanes a subscript is the same."""
    from mixwell.codegen.evaluate import evaluate

    index, width, first = loop.index, loop.width, loop.first
    if first is None or not loop.is_whole or index.size < _FEWEST_VECTORS * width:
        return loop.body
    stores = [store for group in accesses(loop.body)[1].values() for store in group]
    subscripts = dict.fromkeys(part for store in stores if store.accumulate for part in store.at)
    within = np.ones(-(-index.size // width), bool)
    steady: dict[Expr, Expr] = {}
    for part in subscripts:
        if part.free != {index} or not part.reads or not ir.is_fixed(part):
            continue
        values = evaluate(ir.Tensor.over([index], part))
        blocks = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
        both = within & (blocks == blocks[:, :1]).all(axis=1)
        if both.mean() >= _LEAST_SHARE:
            within, steady[part] = both, ir.substitute(part, {index: first})
    overwrites = (s for s in every(loop.body) if isinstance(s, Store) and not s.accumulate)
    if not steady or any(index in part.free and part.reads for s in overwrites for part in s.at):
        return loop.body
    flags = Buffer.holding(np.repeat(within, width)[: index.size], "within")
    done = dict(steady)
    shared = ir.map_expressions(
        loop.body, lambda e: ir.transform(e, lambda _: None, lambda n: index in n.free, done)
    )
    return (If(flags[first] > 0, shared, loop.body),)
