"""Reverse-mode differentiation of statements.

A statement that only adds to the result gets its adjoint at once, in the same loop, with no tape.
The others run forwards and then backwards. What a backward sweep needs of a loop's locals is kept
in arrays over the loop's index, and an overwritten value is put back only if it is needed again
(the "to be recorded" analysis of Hascoët, Naumann and Pascual, 2005).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mixwell.errors import ModelError
from mixwell.ir.arithmetic import not_equal, select
from mixwell.ir.buffer import Buffer, Definition, is_fixed
from mixwell.ir.derivative import adjoints, scaled
from mixwell.ir.expr import FLOAT, INT, PRIMITIVES, Expr, Index, const, in_order
from mixwell.ir.passes.activity import active_buffers
from mixwell.ir.passes.by_hand import backwards, forwards_only
from mixwell.ir.passes.overwriting import never_overwritten
from mixwell.ir.statements import (
    RESULT,
    Body,
    Call,
    Check,
    Declare,
    Fault,
    For,
    If,
    Relocation,
    Statement,
    Store,
    While,
    WithAdjoint,
    declared_in,
    every,
    held,
    nest,
    reads_of,
    substitute_in,
    writes_of,
)
from mixwell.ir.traverse import transform, walk

_WORTH_KEEPING = 6  # An operation that costs this much is kept, not redone going backwards.
_MOST_KEPT = 2**20
# A loop whose length has no bound gets room for this many passes, or fewer deep inside others.
_MOST_PASSES, _FEWEST_PASSES, _TAPE_BUDGET = 2**16, 64, 2**26
_LARGEST_TAPE = 2**31


def differentiate(body: Body, gradients: Mapping[Buffer, Buffer]) -> Body:
    """Statements that also add the result's gradient in each input to that input's buffer."""
    looped = (s.reads & s.writes for s in every(body) if isinstance(s, (For, While)))
    once = never_overwritten(body, set().union(*looped))
    sweeps = _Sweeps(active_buffers(body, gradients) - {RESULT}, once, gradients)
    outer = in_order((sweeps.active & writes_of(body)) - declared_in(body) - set(gradients))
    return (*sweeps.declare_adjoints(outer), *sweeps.fused(body))


def _too_long(passes: int) -> Fault:
    return Fault(lambda: f"a loop that depends on unknowns made over {passes} passes", fatal=True)


class _Sweeps:
    def __init__(
        self, active: set[Buffer], once: set[Buffer], gradients: Mapping[Buffer, Buffer]
    ) -> None:
        self.active = active
        self.once = once  # Buffers that keep that promise without having made it.
        self.adjoint_of = dict(gradients)
        self.flows: dict[Statement, tuple[list[Statement], Sequence[Statement]]] = {}
        self.carried: set[Statement] = set()  # Stores inside recurrences.
        self.needs: dict[Statement, frozenset[Buffer]] = {}

    def is_active(self, node: Expr) -> bool:
        return not self.active.isdisjoint(node.reads)

    def adjoint(self, buffer: Buffer) -> Buffer:
        if buffer not in self.adjoint_of:
            self.adjoint_of[buffer] = Buffer(f"d_{buffer.name}", buffer.shape)
        return self.adjoint_of[buffer]

    def declare_adjoints(self, buffers: Sequence[Buffer]) -> list[Statement]:
        return [Declare(self.adjoint(b), zero=True) for b in buffers if b in self.active]

    def fused(self, body: Body) -> Body:
        """`body` and its adjoint, given that nothing after it changes or reads what it uses."""
        changed_later: list[frozenset[Buffer]] = [frozenset()]
        for statement in body[:0:-1]:
            changing = {b for b in statement.writes if not b.once} - self.once
            changed_later.append(changed_later[-1] | changing)
        forward: list[Statement] = []
        backward: list[Statement] = []
        needed: set[Buffer] = set()
        for statement, later in zip(body, reversed(changed_later)):
            if statement.writes <= {RESULT} and later.isdisjoint(statement.reads & self.active):
                if isinstance(statement, (For, If)):
                    forward.append(statement.mapped(body=self.fused))
                    continue
                if isinstance(statement, Store):
                    forward += [statement, *self._propagate(statement.value, const(1.0))]
                    continue
            prepared = self._prepared((statement,), 1)
            forward += self.declare_adjoints(in_order(declared_in(prepared)))
            for loop in every(prepared):
                if isinstance(loop, (For, While)) and loop.reads & loop.writes:
                    self.carried.update(every(loop.body))
            ahead, back = self._sweep(prepared, needed)
            forward += ahead
            backward[:0] = back
        return _with_tapes(tuple(forward), tuple(backward))

    def _prepared(self, body: Body, passes: int) -> Body:
        """Hold what steers each statement, name costly values, and bound every loop."""
        prepared: list[Statement] = []
        for statement in body:
            if isinstance(statement, WithAdjoint):
                prepared.append(statement)
                continue
            if isinstance(statement, Store) and 1 < passes <= _MOST_KEPT:
                statement = replace(statement, value=self._named(statement.value, prepared))
            if isinstance(statement, Store):
                at = [held(e, prepared) if statement.buffer in e.reads else e for e in statement.at]
                statement = replace(statement, at=tuple(at))
            elif isinstance(statement, (For, If)):
                changed = statement.writes
                statement = statement.mapped(
                    lambda e, changed=changed: held(e, prepared) if e.reads & changed else e  # type: ignore[misc]
                )
            inner = passes
            if isinstance(statement, (For, While)):
                statement = _bounded(statement, passes, prepared)
                inner *= statement.index.size
            prepared.append(
                statement.with_bodies([self._prepared(b, inner) for b in statement.bodies])
            )
        return tuple(prepared)

    def _named(self, value: Expr, into: list[Statement]) -> Expr:
        def name(node: Expr) -> Expr | None:
            if node.op not in PRIMITIVES or PRIMITIVES[node.op].cost < _WORTH_KEEPING:
                return None
            kept = held(node, into)
            self.active.update(kept.reads)
            return kept

        def is_open(node: Expr) -> bool:
            return node.type is FLOAT and self.is_active(node)

        if value.op in PRIMITIVES and PRIMITIVES[value.op].cost >= _WORTH_KEEPING:
            done: dict[Expr, Expr] = {}
            return PRIMITIVES[value.op](*(transform(a, name, is_open, done) for a in value.args))
        return transform(value, name, is_open)

    def _sweep(self, body: Body, needed: set[Buffer]) -> tuple[list[Statement], list[Statement]]:
        """Both sweeps. `needed` has, and gains, what the adjoints of earlier statements read."""
        forward: list[Statement] = []
        backward: list[list[Statement]] = []
        for statement in body:
            if isinstance(statement, Declare):
                needed.discard(statement.buffer)
                forward.append(statement)
            elif isinstance(statement, Store):
                before, after = self._flow(statement)
                needed |= reads_of(after)
                restore: list[Statement] = []
                is_once = statement.buffer.once or statement.buffer in self.once
                if statement.buffer in needed and not is_once:
                    old = held(statement.buffer[statement.at], forward, "tape")
                    restore = [Store(statement.buffer, statement.at, old)]
                forward.append(statement)
                backward.append([*before, *restore, *after])
            elif isinstance(statement, (Call, WithAdjoint)):
                forward += forwards_only([statement])
                backward.append([*self._flow(statement)[1]])
            elif isinstance(statement, Check):
                forward.append(statement)
            else:
                backward.append(self._sweep_nested(statement, needed, forward))
            needed |= self._needs(statement)
        return forward, [statement for group in reversed(backward) for statement in group]

    def _sweep_nested(
        self, statement: Statement, needed: set[Buffer], forward: list[Statement]
    ) -> list[Statement]:
        inside = needed if isinstance(statement, If) else needed | self._needs(statement)
        ahead, back = [], []
        for body in statement.bodies:
            one, other = self._sweep(body, set(inside))
            ahead.append(tuple(one))
            declarations = self.declare_adjoints(in_order(declared_in(body)))
            back.append((*declarations, *other) if other else ())
        if isinstance(statement, While):
            passes = Buffer("passes", (), INT, once=True)
            counted = (*ahead[0], Store(passes, (), const(1), accumulate=True))
            forward += [Declare(passes, zero=True), statement.with_bodies([counted])]
            statement = For(statement.index, const(0), passes[()], ())
        else:
            forward.append(statement.with_bodies(ahead))
        if isinstance(statement, For):
            statement = replace(statement, backwards=not statement.backwards)
        return [statement.with_bodies(back)] if any(back) else []

    def _needs(self, statement: Statement) -> frozenset[Buffer]:
        """The buffers from outside a statement that its adjoint may read."""
        if statement not in self.needs:
            if isinstance(statement, (Store, Call, WithAdjoint)):
                needs = reads_of(s for part in self._flow(statement) for s in part)
                steering = statement.at if isinstance(statement, Store) else ()
            else:
                needs = frozenset().union(
                    *(
                        frozenset().union(*map(self._needs, body)) - declared_in(body)
                        for body in statement.bodies
                    )
                )
                steering = tuple(statement.expressions) if isinstance(statement, (For, If)) else ()
            self.needs[statement] = needs.union(*(expr.reads for expr in steering))
        return self.needs[statement]

    def _flow(
        self, statement: Store | Call | WithAdjoint
    ) -> tuple[list[Statement], Sequence[Statement]]:
        """A statement's adjoint, in two parts: before and after its effect is undone."""
        if statement not in self.flows:
            if isinstance(statement, Call):
                self.flows[statement] = [], self._call_flow(statement)
            elif isinstance(statement, WithAdjoint):
                self.flows[statement] = [], backwards(statement, self.active, self.adjoint)
            elif statement.buffer is RESULT:
                self.flows[statement] = [], self._propagate(statement.value, const(1.0))
            else:
                self.flows[statement] = self._store_flow(statement)
        return self.flows[statement]

    def _store_flow(self, store: Store) -> tuple[list[Statement], Sequence[Statement]]:
        before: list[Statement] = []
        if store.buffer not in self.active:
            return [], []
        adjoint, value = self.adjoint(store.buffer), store.value
        seed = held(adjoint[store.at], before, "seed")
        if not store.accumulate and not isinstance(store.buffer.source, Definition):
            before.append(Store(adjoint, store.at, const(0.0)))
        known = {}
        uses_result = value.op in PRIMITIVES and PRIMITIVES[value.op].cost >= _WORTH_KEEPING
        if uses_result and not store.accumulate:
            known[value] = held(store.buffer[store.at], before, "result")
        # A value that nothing used has no adjoint, and may be NaN or have an infinite slope.
        if _may_be_singular(value, store in self.carried):
            seed = select(not_equal(seed, 0.0), seed, 0.0)
        if store not in self.carried:
            return before, self._propagate(value, seed, known)
        # The seed is what the last pass handed on, so it comes last in each product.
        slopes = self._propagate(value, const(1.0), known)
        return before, [replace(slope, value=scaled(seed, slope.value)) for slope in slopes]

    def _propagate(
        self, value: Expr, seed: Expr, known: Mapping[Expr, Expr] | None = None
    ) -> list[Store]:
        return [
            Store(self.adjoint(load.attr), load.args, flow, accumulate=True)
            for load, flow in adjoints(value, seed, self.is_active, known=known).items()
            if not flow.equals(0) and load.attr in self.active  # Not just by its subscripts.
        ]

    def _call_flow(self, call: Call) -> list[Statement]:
        if call.input not in self.active or not call.output.size:
            return []
        if call.adjoint is None:
            raise ModelError("the model calls a function that has no derivative")
        rows = [(call.input, call.input_at), (call.output, call.output_at)]
        rows.append((self.adjoint(call.output), call.output_at))
        packed = Buffer("packed", [sum(buffer.shape[-1] for buffer, _ in rows)])
        flow = Buffer("flow", call.input.shape[-1:])
        statements: list[Statement] = [Declare(packed), Declare(flow)]
        offset = 0
        for buffer, leading in rows:
            k = Index(buffer.shape[-1])
            statements += nest([k], [Store(packed, (offset + k,), buffer[(*leading, k)])])
            offset += k.size
        k = Index(flow.size)
        back = Store(self.adjoint(call.input), (*call.input_at, k), flow[k], accumulate=True)
        return [*statements, Call(call.adjoint, packed, flow), *nest([k], [back])]


def _may_be_singular(value: Expr, carried: bool) -> bool:
    """False for sums with fixed coefficients, and for products in a recurrence."""

    def is_leaf(node: Expr) -> bool:
        return node.op in ("load", "to_float") or node.type is not FLOAT or is_fixed(node)

    for node in walk([value], lambda node: not is_leaf(node)):
        if node.op in ("add", "sub", "neg", "select") or is_leaf(node):
            continue
        if node.op != "mul" or not (carried or any(map(is_fixed, node.args))):
            return True
    return False


def _bounded(loop: For | While, passes: int, into: list[Statement]) -> For | While:
    """The loop, with an index small enough to lay a tape over."""
    if loop.index.size <= (_MOST_PASSES if isinstance(loop, While) else _TAPE_BUDGET):
        return loop
    index = Index(min(max(_TAPE_BUDGET // max(passes, 1), _FEWEST_PASSES), _MOST_PASSES))
    if isinstance(loop, For):
        into.append(Check(loop.stop <= index.size, _too_long(index.size)))
    return replace(loop, index=index, body=substitute_in(loop.body, {loop.index: index}))


def _with_tapes(forward: Body, backward: Body) -> Body:
    """Give each nested local that the backward sweep uses a place for every pass of its loops."""
    used = reads_of(backward) | writes_of(backward)
    places: dict[Buffer, tuple[Buffer, tuple[Expr, ...]]] = {}

    def find(statement: Statement, loops: tuple[Index, ...]) -> None:
        loops += (statement.index,) if isinstance(statement, (For, While)) else ()
        for body in statement.bodies:
            for old in in_order(declared_in(body) & used):
                shape = [*(index.size for index in loops), *old.shape]
                if math.prod(shape) > _LARGEST_TAPE:
                    raise ModelError(
                        f"the gradient would have to remember {math.prod(shape):,} numbers of one "
                        f"loop; the limit is {_LARGEST_TAPE:,}"
                    )
                places[old] = Buffer(old.name, shape, old.type), loops
            for inner in body:
                find(inner, loops)

    for statement in forward:
        find(statement, ())
    if not places:
        return forward + backward
    tapes = [Declare(buffer) for buffer, _ in places.values()]
    return (*tapes, *Relocation(places).body(forward + backward))
