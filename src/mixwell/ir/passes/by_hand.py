"""The two sweeps of statements whose adjoint is written by hand."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from mixwell.ir.buffer import Buffer
from mixwell.ir.expr import Expr, const
from mixwell.ir.statements import (
    Body,
    If,
    Statement,
    Store,
    WithAdjoint,
    declared_in,
    every,
    writes_of,
)
from mixwell.ir.traverse import transform


def forwards_only(body: Iterable[Statement]) -> Body:
    """The statements without any adjoint."""
    kept: list[Statement] = []
    for statement in body:
        if isinstance(statement, WithAdjoint):
            kept.append(If(statement.condition, forwards_only(statement.then)))
        elif any(isinstance(inner, WithAdjoint) for inner in every([statement])):
            kept.append(statement.mapped(body=forwards_only))
        else:
            kept.append(statement)
    return tuple(kept)


def backwards(
    statement: WithAdjoint, active: Collection[Buffer], adjoint: Callable[[Buffer], Buffer]
) -> Body:
    """The adjoint as plain statements, given each active buffer's own adjoint."""
    inputs = writes_of(statement.otherwise) - declared_in(statement.otherwise)
    done: dict[Expr, Expr] = {}

    def read(node: Expr) -> Expr | None:
        if node.op != "flow":
            return None
        [load] = node.args
        return adjoint(load.attr)[load.args] if load.attr in active else const(0.0)

    def rewritten(body: Body) -> Iterator[Statement]:
        for old in body:
            new = old.mapped(lambda expr: transform(expr, read, done=done), rewritten)
            if not isinstance(new, Store) or new.buffer not in inputs:
                yield new
            elif new.buffer in active:
                yield replace(new, buffer=adjoint(new.buffer))

    if inputs.isdisjoint(active):
        return ()
    return (If(statement.condition, tuple(rewritten(forwards_only(statement.otherwise)))),)
