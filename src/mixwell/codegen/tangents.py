"""Forward-mode differentiation, with one direction in each vector lane.

The values stay scalars, and each store gains a store of one vector. A serial solver then gets all
its sensitivities in little more than its own time, in one pass and with no tape.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from mixwell import ir
from mixwell.codegen import machine
from mixwell.codegen.lanes import VectorFor
from mixwell.codegen.routine import Generated
from mixwell.codegen.vectorise import unrolled
from mixwell.ir import Body, Buffer, Expr, Index, Statement
from mixwell.ir.derivative import adjoints, scaled
from mixwell.ir.passes.activity import active_buffers
from mixwell.ir.passes.prune import prune
from mixwell.ir.statements import Declare, Store, held


class WithTangents(Generated):
    """A routine that also carries derivatives along. It must make no `Call`.

    Args:
        tangents: For the inputs that move and the outputs that are wanted, a buffer of the same
            shape with one more axis, whose length is a power of two, for the directions.
    """

    def __init__(
        self,
        body: Iterable[Statement],
        a: Sequence[Buffer],
        b: Sequence[Buffer],
        tangents: Mapping[Buffer, Buffer],
    ) -> None:
        super().__init__(body, a=a, b=b)
        self._tangents = tangents

    @cached_property
    def statements(self) -> Body:
        with machine.lock:
            body = unrolled(self._lowered())
            return prune(tuple(_Forward(body, self._tangents).statements(body)))


class _Forward:
    def __init__(self, body: Body, tangents: Mapping[Buffer, Buffer]) -> None:
        self.active = active_buffers(body, tangents)
        self.tangents = dict(tangents)
        self.direction = Index(next(iter(tangents.values())).shape[-1])

    def statements(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, Declare) and statement.buffer in self.active:
                yield from (statement, Declare(self._tangent(statement.buffer), statement.zero))
            elif isinstance(statement, Store) and statement.buffer in self.active:
                yield from self._store(statement)
            elif isinstance(statement, Store) and any(map(_is_tangent, ir.walk([statement.value]))):
                yield self._in_lanes(statement.mapped(self._with_changes))
            else:
                yield statement.mapped(body=self.statements) if statement.bodies else statement

    def _tangent(self, buffer: Buffer) -> Buffer:
        if buffer not in self.tangents:
            self.tangents[buffer] = Buffer(f"d_{buffer.name}", (*buffer.shape, self.direction.size))
        return self.tangents[buffer]

    def _store(self, store: Store) -> list[Statement]:
        """The value comes first, since its slopes reuse its parts, but is stored last."""
        statements: list[Statement] = []
        value = held(store.value, statements)
        at = (*store.at, self.direction)
        step = Store(self._tangent(store.buffer), at, self._change(store.value), store.accumulate)
        last = Store(store.buffer, store.at, value, store.accumulate)
        return [*statements, self._in_lanes(step), last]

    def _change(self, value: Expr) -> Expr:
        change = ir.const(0.0)
        slopes = adjoints(value, 1.0, lambda node: not self.active.isdisjoint(node.reads))
        for load, slope in slopes.items():
            if load.attr in self.active:  # Not just by its subscripts.
                change += _times(self._tangent(load.attr)[(*load.args, self.direction)], slope)
        return change

    def _with_changes(self, value: Expr) -> Expr:
        return ir.transform(value, lambda n: self._change(n.args[0]) if _is_tangent(n) else None)

    def _in_lanes(self, step: Statement) -> VectorFor:
        width = self.direction.size
        return VectorFor(self.direction, ir.const(0), ir.const(width), (step,), width=width)


def _is_tangent(node: Expr) -> bool:
    return node.op == "tangent"


def _times(tangent: Expr, slope: Expr) -> Expr:
    """What does not move changes nothing, even where the slope in it is infinite."""
    if any(node.op in ("div", "power", "log") for node in ir.walk([slope])):
        tangent = ir.select(ir.not_equal(tangent, 0.0), tangent, 0.0)
    return scaled(tangent, slope)
