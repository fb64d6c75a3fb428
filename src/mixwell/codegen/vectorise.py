"""Choose the loop of each nest to run in vector lanes, and shape its body for them."""

from __future__ import annotations

import math
from dataclasses import replace

from mixwell import ir
from mixwell.codegen.carry import carry_in_registers
from mixwell.codegen.cost import cost, passes, vector_cost
from mixwell.codegen.lanes import Lanes, VectorFor, accesses, is_parallel, squared
from mixwell.codegen.layout import turned
from mixwell.codegen.peeling import peeled
from mixwell.codegen.runs import by_runs
from mixwell.ir import Buffer, Expr
from mixwell.ir.elementary import exponent_of, mantissa_of
from mixwell.ir.passes.stage import tabulated
from mixwell.ir.passes.terms import addition, sum_of, terms_of
from mixwell.ir.statements import (
    RESULT,
    Across,
    Body,
    Declare,
    For,
    If,
    Statement,
    Store,
    every,
    map_expressions,
    nest,
    substitute_in,
)

_MOST_UNROLLED_PASSES = 8
_MOST_UNROLLED_NODES = 600
_VECTOR_LOOP = 100  # What a vector loop counts for, with its masked remainder.
_FEW_ELEMENTS = 4  # Along an axis this short, choosing among all its elements beats gathering.
_MOST_LANE_TOTALS = 2**16
_WORTH_TURNING = 2000  # The least cost of a routine for which another layout is tried.
_LONG = 8  # A loop of this many vectors is worth extra code.
_MOST_FACTORS = 1000  # A product of so many numbers between 1 and 2 is finite.


def vectorise(body: Body, lanes: int) -> Body:
    body = peeled(body)
    chosen = _chosen(body, lanes)
    if cost(chosen) > _WORTH_TURNING and (other := turned(body, lanes)) is not None:
        chosen = min(chosen, _chosen(other, lanes), key=cost)
    return _shaped(carry_in_registers(unrolled(chosen), lanes))


def _chosen(body: Body, lanes: int, shortest: int = 2) -> Body:
    return tuple(_cheapest(statement, lanes, shortest) for statement in body)


def _cheapest(statement: Statement, lanes: int, shortest: int) -> Statement:
    if not statement.bodies:
        return statement
    parallel = isinstance(statement, For) and is_parallel(squared(statement))
    # A recurrence's few values are quickest in scalar registers.
    inner = _FEW_ELEMENTS + 1 if isinstance(statement, For) and not parallel else shortest
    serial = statement.mapped(body=lambda body: _chosen(body, lanes, inner))
    if not isinstance(statement, For) or statement.index.size < shortest or not parallel:
        return serial
    statement = squared(statement)
    width = min(lanes, 2 ** math.ceil(math.log2(statement.index.size)))
    if not isinstance(statement, Across) and vector_cost(statement, width) >= cost((serial,)):
        return serial
    # Two vectors at a time give the processor work while it waits on long chains of arithmetic.
    if passes(statement) >= 2 * _LONG * width and _is_arithmetic_bound(statement):
        width *= 2
    return VectorFor(statement.index, statement.start, statement.stop, statement.body, width=width)


def _is_arithmetic_bound(loop: For) -> bool:
    nodes = list(ir.walk(e for statement in every(loop.body) for e in statement.expressions))
    lanes = Lanes.of(loop)
    loads = [node for node in nodes if node.op == "load" and not ir.is_fixed(node)]
    return len(nodes) < 150 and all(lanes.access(n.attr, n.args) != "scattered" for n in loads)


def _volume(body: Body) -> float:
    """About how many instructions there would be with every short loop unrolled."""
    nodes = ir.walk(expr for statement in body for expr in statement.expressions)
    total = sum(ir.PRIMITIVES[n.op].cost / 2 + 0.5 if n.op in ir.PRIMITIVES else 0.5 for n in nodes)
    for statement in body:
        short = type(statement) is For and statement.index.size <= _MOST_UNROLLED_PASSES
        copies = statement.index.size if short else 1  # type: ignore[attr-defined]
        total += _VECTOR_LOOP * isinstance(statement, VectorFor) + copies * sum(
            map(_volume, statement.bodies)
        )
    return total


def unrolled(body: Body) -> Body:
    statements: list[Statement] = []
    for statement in body:
        if isinstance(statement, If) and statement.condition.op == "const":
            statements += unrolled(statement.bodies[not statement.condition.attr])
        elif isinstance(statement, For) and (values := _few_values(statement)) is not None:
            for value in values:
                statements += unrolled(substitute_in(statement.body, {statement.index: value}))
        else:
            statements.append(statement.mapped(body=unrolled) if statement.bodies else statement)
    return tuple(statements)


def _few_values(loop: For) -> range | None:
    if loop.start.op != "const" or loop.stop.op != "const":
        return None
    values = range(loop.start.attr, min(loop.stop.attr, loop.index.size))
    if len(values) > 1 and (
        isinstance(loop, VectorFor)
        or len(values) > _MOST_UNROLLED_PASSES
        or len(values) * _volume(loop.body) > _MOST_UNROLLED_NODES
    ):
        return None
    return values[::-1] if loop.backwards else values


def _shaped(body: Body) -> Body:
    return tuple(
        _Shaper(statement).shaped()
        if isinstance(statement, VectorFor)
        else statement.mapped(body=_shaped)
        for statement in body
    )


class _Shaper:
    """Gives a vector loop contiguous data, and a running total of its own in each lane."""

    def __init__(self, loop: VectorFor) -> None:
        self.loop = loop
        self.lanes = Lanes.of(loop)
        self.first = ir.Index(loop.index.size)
        self.before, self.after = list(loop.before), list(loop.after)
        self.totals: dict[tuple[Buffer, tuple[Expr, ...]], Buffer] = {}
        self.inner = {s.index for s in every(loop.body) if isinstance(s, For)}
        loads, stores = accesses(loop.body)
        # Additions can be put off only if the loop does nothing else with their buffer.
        self.summed = {b for b in stores if not loads[b] and all(s.accumulate for s in stores[b])}

    def shaped(self) -> VectorFor:
        done: dict[Expr, Expr] = {}
        body = map_expressions(
            self.loop.body, lambda expr: ir.transform(expr, self._load, self.lanes.vary, done)
        )
        body = by_runs(replace(self.loop, body=self._statements(body), first=self.first))
        before, after = tuple(self.before), tuple(self.after)
        return replace(self.loop, before=before, body=body, after=after, first=self.first)

    def _short_axis(self, buffer: Buffer, at: tuple[Expr, ...]) -> int | None:
        """The one axis along which the lanes differ, if it has only a few elements."""
        axes = [axis for axis, part in enumerate(at) if self.lanes.vary(part)]
        most = _FEW_ELEMENTS * (2 if buffer in self.lanes.private else 1)
        few = len(axes) == 1 and 0 < buffer.shape[axes[0]] <= most
        return axes[0] if few and self.lanes.access(buffer, at) == "scattered" else None

    def _load(self, node: Expr) -> Expr | None:
        if node.op != "load" or self.lanes.access(node.attr, node.args) != "scattered":
            return None
        if ir.is_fixed(node):
            index = self.loop.index
            if (turned_load := self._from_turned_copy(node)) is not None:
                return turned_load
            return tabulated(node, [*ir.in_order(node.free - {index}), index])
        axis = self._short_axis(node.attr, node.args)
        if axis is None:
            return None
        value = node.attr[_with(node.args, axis, 0)]
        for k in range(1, node.attr.shape[axis]):
            chosen = ir.equal(node.args[axis], k)
            value = ir.select(chosen, node.attr[_with(node.args, axis, k)], value)
        return value

    def _from_turned_copy(self, load: Expr) -> Expr | None:
        """Data as in `x[t - u, m]`, whose table over the loops' indices would be far larger."""
        buffer, at = load.attr, load.args
        if math.prod(index.size for index in load.free) <= 2 * buffer.size:
            return None
        order = sorted(range(len(at)), key=lambda axis: self.lanes.vary(at[axis]))
        copy = ir.Tensor.of(buffer).transpose(order).stored("turned", always=True)
        other = copy.at(*(at[axis] for axis in order))
        return None if self.lanes.access(other.attr, other.args) == "scattered" else other

    def _statements(self, body: Body) -> Body:
        shaped: list[Statement] = []
        for statement in body:
            if not isinstance(statement, Store) or not self._only_adds(statement):
                shaped.append(statement.mapped(body=self._statements))
            elif statement.buffer is RESULT and passes(self.loop) >= _LONG * self.loop.width / 2:
                shaped += self._with_products(statement.value)
            elif (axis := self._short_axis(statement.buffer, statement.at)) is not None:
                for k in range(statement.buffer.shape[axis]):
                    value = ir.select(ir.equal(statement.at[axis], k), statement.value, 0)
                    part = replace(statement, at=_with(statement.at, axis, k), value=value)
                    shaped.append(self._by_lane(part))
            else:
                shaped.append(self._by_lane(statement))
        return tuple(shaped)

    def _only_adds(self, store: Store) -> bool:
        is_own = store.accumulate and store.buffer in self.lanes.private
        return store.buffer in self.summed or (is_own and store.buffer not in store.reads)

    def _by_lane(self, store: Statement) -> Statement:
        """Add to the lane's own total, where every lane would add to the same place."""
        assert isinstance(store, Store)
        buffer, at = store.buffer, store.at
        if buffer in self.lanes.private or any(map(self.lanes.vary, at)):
            return store
        indices = ir.in_order(self.inner.intersection(i for part in at for i in part.free))
        if math.prod(index.size for index in indices) > _MOST_LANE_TOTALS:
            return store
        if (buffer, at) not in self.totals:
            total = Buffer("total", [index.size for index in indices], buffer.type)
            self.totals[buffer, at] = total
            self.before.append(Declare(total, zero=True))
            self.after += nest(indices, [replace(store, value=total[tuple(indices)])])
        return Store(self.totals[buffer, at], tuple(indices), store.value, accumulate=True)

    def _with_products(self, value: Expr) -> list[Statement]:
        """Add to the result, taking one logarithm of a product for a whole loop's logarithms."""
        statements: list[Statement] = []
        rest = []
        for scale, term in terms_of(value, opened=("softplus", "logaddexp")):
            weight = ir.const(scale)
            if term.op == "mul" and self._is_steady(term.args[0]):
                weight, inner = weight * term.args[0], term.args[1]
            else:
                inner = term
            if inner.op not in ("log", "log1p", "log1p_to_1") or not self.lanes.vary(inner):
                rest.append((scale, term))
                continue
            factor = inner.args[0] if inner.op == "log" else 1.0 + inner.args[0]
            statements += self._multiplied(weight, factor, inner.op == "log1p_to_1")
        return statements + [self._by_lane(store) for store in addition(sum_of(rest))]

    def _is_steady(self, expr: Expr) -> bool:
        changed = self.lanes.vary(expr) or not self.loop.writes.isdisjoint(expr.reads)
        return not changed and self.inner.isdisjoint(expr.free)

    def _multiplied(self, weight: Expr, factor: Expr, near_one: bool) -> list[Statement]:
        fraction, exponent = Buffer("fraction"), Buffer("exponent")
        self.before += [Declare(fraction), Store(fraction, (), ir.const(1.0))]
        self.before.append(Declare(exponent, zero=True))
        self.after += addition(weight * (ir.log(fraction[()]) + math.log(2) * exponent[()]))

        def apart(value: Expr) -> tuple[Statement, Expr]:
            return Store(exponent, (), exponent_of(value), accumulate=True), mantissa_of(value)

        statements: list[Statement] = []
        if not near_one:
            step, factor = apart(factor)
            statements.append(step)
        statements.append(Store(fraction, (), fraction[()] * factor))
        rounds = math.ceil(self.loop.index.size / self.loop.width)
        if rounds * _most_passes(self.loop.body) > _MOST_FACTORS:
            step, rest = apart(fraction[()])
            statements.append(
                If(fraction[()] > 2.0**_MOST_FACTORS, (step, Store(fraction, (), rest)))
            )
        return statements


def _most_passes(body: Body) -> int:
    """How often one of these statements, or of those inside them, can run."""
    counts = (
        _most_passes(nested) * (statement.index.size if isinstance(statement, For) else 1)
        for statement in body
        for nested in statement.bodies
    )
    return max([1, *counts])


def _with(at: tuple[Expr, ...], axis: int, value: int) -> tuple[Expr, ...]:
    return (*at[:axis], ir.const(value), *at[axis + 1 :])
