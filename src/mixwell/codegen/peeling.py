"""Give a recurrence's first passes a loop of their own, if only they are irregular.

After them, `t == 1` is false and `min(t, lags)` is constant, so the rest has no branch, its short
loops unroll, and its values can stay in registers.
"""

from __future__ import annotations

import bisect
from dataclasses import replace

from mixwell import ir
from mixwell.codegen.lanes import is_parallel, squared
from mixwell.ir import Expr, Index
from mixwell.ir.statements import Body, For, Statement, every, substitute_in

_FEWEST_PASSES = 32
_MOST_STATEMENTS = 200  # A larger body is not worth compiling twice.


def peeled(body: Body) -> Body:
    statements: list[Statement] = []
    for statement in body:
        first = _irregular_passes(statement) if isinstance(statement, For) else 0
        if isinstance(statement, For) and first:
            parts = [_part(statement, 0, first), _part(statement, first, statement.index.size)]
            statements += parts[::-1] if statement.backwards else parts
        else:
            statements.append(statement.mapped(body=peeled) if statement.bodies else statement)
    return tuple(statements)


def _irregular_passes(loop: For) -> int:
    index = loop.index
    if index.size < _FEWEST_PASSES or not loop.is_whole:
        return 0
    statements = list(every(loop.body))
    if not loop.reads & loop.writes or len(statements) > _MOST_STATEMENTS:
        return 0
    nodes = ir.walk((e for s in statements for e in s.expressions), lambda n: index in n.free)
    tests = [
        node
        for node in nodes
        if node.op in ("minimum", "less", "less_equal", "equal")
        and node.free == {index}
        and not node.reads
    ]
    first = max((_settling(test, index) for test in tests), default=0)
    return 0 if not first or is_parallel(squared(loop)) else first


def _settling(test: Expr, index: Index) -> int:
    """The pass from which it is constant, if that is in the loop's first third."""

    def is_settled(first: int) -> bool:
        return ir.substitute(test, {index: Index(index.size - first) + first}).op == "const"

    early = range(index.size // 3)
    return bisect.bisect_left(early, True, key=is_settled) if is_settled(early[-1]) else 0


def _part(loop: For, start: int, stop: int) -> For:
    index = Index(stop - start)
    body = substitute_in(loop.body, {loop.index: index + start})
    return replace(loop, index=index, stop=ir.const(index.size), body=body)
