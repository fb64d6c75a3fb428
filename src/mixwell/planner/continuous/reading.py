"""What an expression reads of some effects."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.ir.traverse import identity_of
from mixwell.planner.continuous.grouping import opened

#: A sum over this many effects or fewer is written out, and each of them is treated on its own.
SHORT = 6
#: How far back a step of a series may look.
WIDEST_WINDOW = 12


def roots_in(*values: Tensor | Expr) -> frozenset[Buffer]:
    return ir.roots_of(buffer for value in values for buffer in Tensor.of(value).body.reads)


def loads_of(buffer: Buffer, expr: Expr) -> Iterator[Expr]:
    for node in ir.walk([expr], lambda node: buffer in node.reads):
        if node.op == "load" and node.attr is buffer:
            yield node


def exposed(expr: Expr, plate: Sequence[Index], effects: Collection[Buffer]) -> Expr:
    """The expression with its definitions, short sums and windows over effects written out."""

    def slides(body: Expr, index: Index) -> bool:
        loads = [node for node in ir.walk([body]) if node.op == "load" and node.attr in effects]
        parts = [part for load in loads for part in load.args if not part.reads]
        return any(index in part.free and not part.free.isdisjoint(plate) for part in parts)

    def unrolled(node: Expr) -> Expr | None:
        if node.op != "reduce":
            return None
        (kind, index), (body, start, stop) = node.attr, node.args
        places = list(map(ir.const, range(index.size))) if index.size <= SHORT else []
        if not places and (count := min((stop - start).span[1], index.size)) <= WIDEST_WINDOW + 1:
            is_window = not start.free.isdisjoint(plate) or slides(body, index)
            places = [start + k for k in range(int(count)) if is_window]
        total = neutral = identity_of(kind, body)
        for k in places:
            term = ir.select((start <= k) & (stop > k), ir.substitute(body, {index: k}), neutral)
            total = ir.PRIMITIVES[kind](total, term)
        return total if places else None

    def reads_effects(node: Expr) -> bool:
        return not node.reads.isdisjoint(effects)

    return ir.transform(opened(expr, plate, effects), unrolled, reads_effects)


def is_hidden(buffer: Buffer, expr: Expr) -> bool:
    """Whether an exposed expression reads the buffer in a block, or at moving subscripts."""
    if any(buffer in other.roots and other is not buffer for other in expr.reads):
        return True
    return not all(ir.is_fixed(part) for load in loads_of(buffer, expr) for part in load.args)


def where_nonzero(expr: Expr) -> Expr:
    """A fixed condition, outside which the expression is surely zero."""
    if ir.is_fixed(expr):
        return ir.not_equal(expr, 0)
    if expr.op in ("neg", "div"):
        return where_nonzero(expr.args[0])
    if expr.op in ("mul", "add", "sub"):
        a, b = map(where_nonzero, expr.args)
        return a & b if expr.op == "mul" else a | b
    if expr.op == "select" and ir.is_fixed(expr.args[0]):
        return ir.select(expr.args[0], *map(where_nonzero, expr.args[1:]))
    return ir.const(True)
