"""Give each pass of a loop its own copy of a scratch variable that was declared outside it.

The passes then no longer seem to depend on each other, and no old value needs a tape.
"""

from __future__ import annotations

from collections.abc import Iterator

from mixwell.ir.buffer import Buffer
from mixwell.ir.expr import Index
from mixwell.ir.statements import (
    Body,
    Call,
    Declare,
    For,
    If,
    Relocation,
    Statement,
    Store,
    While,
    WithAdjoint,
    every,
    reads_of,
)


def sink_declarations(body: Body) -> Body:
    """What is left of such a variable outside the loops has no reader, and is for `prune`."""
    loops = [s for s in every(body) if isinstance(s, For | While)]
    carried = frozenset().union(*(loop.reads & loop.writes for loop in loops))
    if not carried:
        return body
    for statement in every(body):
        if isinstance(statement, Call | WithAdjoint):
            carried -= statement.reads | statement.writes
    return _sunk(body, carried)


def _sunk(body: Body, carried: frozenset[Buffer]) -> Body:
    for buffer in [s.buffer for s in body if isinstance(s, Declare) and s.buffer in carried]:
        body = _lowered_into(body, buffer)
    return tuple(s.mapped(body=lambda b: _sunk(b, carried)) if s.bodies else s for s in body)


def _lowered_into(body: Body, buffer: Buffer) -> Body:
    """The statements, with the buffer declared in each nested body that reads it, if it can be."""

    def with_own(nested: Body) -> Iterator[Statement]:
        if buffer not in reads_of(nested):
            yield from nested
            return
        own = Buffer(buffer.name, buffer.shape, buffer.type)
        own.span = buffer.span
        yield Declare(own)
        yield from _lowered_into(Relocation({buffer: (own, ())}).body(nested), own)

    if not all(_is_self_contained(statement, buffer) for statement in body):
        return body
    return tuple(s.mapped(body=with_own) if buffer in s.reads else s for s in body)


def _is_self_contained(statement: Statement, buffer: Buffer) -> bool:
    """Whether all that it reads of the buffer was written in the same pass, or branch."""
    if buffer not in statement.reads:
        return True
    if not statement.bodies or any(buffer in expr.reads for expr in statement.expressions):
        return False
    for body in statement.bodies:
        for inner in body:
            if not _is_self_contained(inner, buffer):
                return False
            if _fills(inner, buffer, ()):
                break
    return True


def _fills(statement: Statement, buffer: Buffer, indices: tuple[Index, ...]) -> bool:
    """Whether it stores to every element, given that these indices run over their ranges."""
    if buffer not in statement.writes:
        return False
    if isinstance(statement, Store):
        sizes = tuple(at.size if at in indices else 0 for at in statement.at)  # type: ignore[attr-defined]
        is_each = len(set(statement.at)) == len(statement.at) and sizes == buffer.shape
        return is_each and not statement.accumulate
    if isinstance(statement, For):
        inner = (*indices, statement.index)
        return (
            statement.is_whole
            and inner[-1].size > 0
            and any(_fills(s, buffer, inner) for s in statement.body)
        )
    if not isinstance(statement, If):
        return False
    # Each branch must store to the same element, so neither may be a loop over the rest.
    return all(
        any(isinstance(s, Store | If) and _fills(s, buffer, indices) for s in body)
        and len({s.at for s in every([statement]) if isinstance(s, Store) and s.buffer is buffer})
        == 1
        for body in statement.bodies
    )
