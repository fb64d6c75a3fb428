"""Merge long loops over the same range, so that their arrays pass through the cache once.

An array that only one merged loop uses, an element at a time, becomes a scalar. See Kennedy and
McKinley (1993), "Maximizing loop parallelism and improving data locality via loop fusion and
distribution".
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from mixwell import ir
from mixwell.codegen.lanes import accesses, is_parallel
from mixwell.codegen.rows import in_rows
from mixwell.ir import Buffer
from mixwell.ir.statements import (
    RESULT,
    STREAM,
    Body,
    Call,
    Check,
    Declare,
    For,
    Statement,
    Store,
    While,
    declared_in,
    every,
    substitute_in,
)

#: Merging shorter loops gains too little to look for.
LONG = 65
_LONGEST_INNER = 64
_ORDER = Buffer("order")  # Written by whatever may end the routine, or be seen from outside it.


def fuse(body: Body) -> Body:
    """The same statements, with the long loops among them merged where that changes no value."""
    if sum(map(_is_long, body)) < 2:
        return body
    local = declared_in(body)
    nodes = [_Node(statement, local) for statement in body]
    nodes = _zeroed_in_passing(nodes)
    # From the end, so that a term's adjoint joins the sweep back, and needs no array.
    for first in reversed(range(len(nodes))):
        if nodes[first].is_mergeable:
            nodes[first:] = _merged_with_later(nodes[first], nodes[first + 1 :])
    return _contracted(nodes)


def _is_long(statement: Statement) -> bool:
    return type(statement) is For and statement.index.size >= LONG and statement.is_whole


@dataclass(frozen=True, eq=False)
class _Node:
    """A statement, and what ties it to others."""

    statement: Statement
    local: frozenset[Buffer]

    @property
    def loop(self) -> For:
        assert isinstance(self.statement, For)
        return self.statement

    @cached_property
    def is_mergeable(self) -> bool:
        if not _is_long(self.statement) or _ORDER in self.writes:
            return False
        inner = (s.index.size for s in every(self.loop.body) if isinstance(s, For))
        return max(inner, default=0) <= _LONGEST_INNER and is_parallel(self.loop)

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        ordered = any(isinstance(s, Check | Call | While) for s in every([self.statement]))
        writes = self.statement.writes
        return writes | {_ORDER} if ordered or STREAM in writes else writes

    @cached_property
    def touched(self) -> frozenset[Buffer]:
        touched = self.statement.reads | self.writes
        return touched | {_ORDER} if self.writes - self.local - {RESULT} else touched

    @cached_property
    def added_to(self) -> frozenset[Buffer]:
        """The buffers that it does nothing else with."""
        added, otherwise = set(), set(self.statement.reads)
        for statement in every([self.statement]):
            if isinstance(statement, Store) and statement.accumulate:
                added.add(statement.buffer)
            elif not statement.bodies:
                otherwise |= statement.writes
        return frozenset(added - otherwise)

    @cached_property
    def elementwise(self) -> frozenset[Buffer]:
        """The vectors of which each pass of a loop touches only its own element."""
        loads, stores = accesses(self.loop.body)
        index = self.loop.index
        return frozenset(
            buffer
            for buffer in self.touched
            if buffer.shape == (index.size,)
            and all(load.args[0] is index for load in loads[buffer])
            and all(store.at[0] is index for store in stores[buffer])
        )

    def ties(self, other: _Node) -> frozenset[Buffer]:
        """The buffers for whose sake the two must keep their order."""
        shared = self.writes & other.touched | other.writes & self.touched
        return shared - (self.added_to & other.added_to) if shared else shared

    def after(self, statements: Body) -> _Node:
        """The loop, with these statements first in each pass."""
        loop = replace(self.loop, body=(*statements, *self.loop.body), backwards=False)
        return _Node(loop, self.local)


def _cleared(node: _Node) -> Buffer | None:
    """The vector that a statement fills with zeros, if that is all it does."""
    match node.statement:
        case Declare(buffer, zero=True) if buffer.size >= LONG:
            return buffer
        case For(body=[Store(buffer, _, value, accumulate=False)]) if value.equals(0):
            return buffer if node.is_mergeable and buffer in node.elementwise else None
    return None


def _zeroed_in_passing(nodes: list[_Node]) -> list[_Node]:
    """Leave it to the loop that first touches a vector to clear each element as it gets there."""
    kept: list[_Node] = []
    for position, node in enumerate(nodes):
        buffer = _cleared(node)
        later = range(position + 1, len(nodes)) if buffer else ()
        user = next((k for k in later if node.ties(nodes[k])), None)
        if buffer and user and nodes[user].is_mergeable and buffer in nodes[user].elementwise:
            clear = Store(buffer, (nodes[user].loop.index,), ir.cast(0, buffer.type))
            nodes[user] = nodes[user].after((clear,))
            if isinstance(node.statement, Declare):
                kept.append(_Node(Declare(buffer), node.local))
        else:
            kept.append(node)
    return kept


def _merged_with_later(first: _Node, later: list[_Node]) -> list[_Node]:
    """All the statements, with the first merged into the nearest loop that can take it."""
    free: list[_Node] = []
    dependent: list[_Node] = []
    for position, node in enumerate(later):
        ties, waits = first.ties(node), any(map(node.ties, dependent))
        alike = node.is_mergeable and node.loop.index.size == first.loop.index.size
        related = alike and any(b.size >= LONG for b in first.touched & node.touched)
        if related and not waits and ties <= first.elementwise & node.elementwise:
            merged = node.after(substitute_in(first.loop.body, {first.loop.index: node.loop.index}))
            if merged.is_mergeable:
                return [*free, merged, *dependent, *later[position + 1 :]]
        (dependent if ties or waits else free).append(node)
    return [first, *later]


def _contracted(nodes: list[_Node]) -> Body:
    used = [node for node in nodes if not isinstance(node.statement, Declare)]
    users = Counter(buffer for node in used for buffer in node.touched)
    statements: list[Statement] = []
    gone: set[Buffer] = set()
    for node in nodes:
        own = node.elementwise & node.local if node.is_mergeable else ()
        scalars = {b: Buffer(b.name, (), b.type) for b in ir.in_order(own) if users[b] == 1}
        for buffer, scalar in scalars.items():
            scalar.span = buffer.span
        if scalars:
            body = (*map(Declare, scalars.values()), *in_rows(node.loop.body, scalars))
            statements.append(replace(node.loop, body=body))
            gone.update(scalars)
        else:
            statements.append(node.statement)
    return tuple(s for s in statements if not (isinstance(s, Declare) and s.buffer in gone))
