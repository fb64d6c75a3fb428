"""Run a linear recurrence, `c = a * c + b`, in vector lanes.

The lanes' maps are composed by doubling (Hillis and Steele, 1986, "Data parallel algorithms"),
which gives each lane the value that its pass starts with. The passes are then independent.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mixwell import ir
from mixwell.codegen.cost import cost, passes, vector_cost
from mixwell.codegen.lanes import LAST_LANE, SHIFTED, VectorFor, accesses
from mixwell.ir import Buffer, Expr
from mixwell.ir.statements import (
    STREAM,
    Declare,
    For,
    Relocation,
    Statement,
    Store,
    declared_in,
    held,
    substitute_in,
)

_FEWEST_PASSES = 32
_FEWEST_LANES = 4


@dataclass(frozen=True, eq=False)
class Scan(VectorFor):
    """A vector loop with no lane masked, in which each round hands values to the next."""


def as_scan(loop: For, lanes: int) -> list[Statement]:
    """Statements that do what a loop does, whose arrays have been put in registers."""
    plain = all(isinstance(statement, (Store, Declare)) for statement in loop.body)
    known = loop.start.op == loop.stop.op == "const" and STREAM not in loop.writes
    if not (plain and known) or passes(loop) < _FEWEST_PASSES:
        return [loop]
    # The last pass is left to a plain loop, after which every scalar has its final value.
    width, count = max(lanes, _FEWEST_LANES), loop.stop.attr - loop.start.attr
    index = ir.Index((count - 1) // width * width)
    at = loop.stop - 1 - index if loop.backwards else loop.start + index
    whole = For(
        index, ir.const(0), ir.const(index.size), substitute_in(loop.body, {loop.index: at})
    )
    updates = _in_order_of_need(whole)
    # Plain running sums stay as they are: in another order, they might not keep increasing.
    if all(a.equals(1) or a.equals(0) for a, _ in updates.values()) or not _reads_ahead(whole):
        return [loop]
    scan = _scan(whole, updates, width)
    if vector_cost(scan, width) >= cost((whole,)):
        return [loop]
    start = loop.start if loop.backwards else loop.start + index.size
    return [scan, replace(loop, start=start, stop=start + (count - index.size))]


def _scan(loop: For, updates: dict[Buffer, tuple[Expr, Expr]], width: int) -> Scan:
    loaded = accesses(loop.body)[0]
    scalars = ir.in_order(b for b in loop.writes if not b.shape and loaded[b])
    own = {buffer: Buffer(buffer.name, (), buffer.type) for buffer in scalars}
    for old, new in own.items():
        new.span = old.span
    private = Relocation({old: (new, ()) for old, new in own.items()})
    before: list[Statement] = []
    body: list[Statement] = [*map(Declare, own.values())]
    after: list[Statement] = []
    for buffer, (a, b) in updates.items():
        carry = Buffer("carry")
        before += [Declare(carry), Store(carry, (), buffer[()])]
        is_steady = loop.index not in a.free and loop.writes.isdisjoint(a.reads)
        slopes = before if is_steady else body
        end = held(private.expression(b), body)
        if not a.equals(0):
            slope = held(private.expression(a), slopes)
            for distance in range(width.bit_length() - 1):
                # With +0, LLVM picks an instruction that on AMD waits for the round before.
                end = held(end + slope * SHIFTED[distance](end, -0.0), body)
                slope = held(slope * SHIFTED[distance](slope, 1.0), slopes)
            end = held(end + slope * carry[()], body)
        body.append(Store(own[buffer], (), SHIFTED[0](end, carry[()])))
        body.append(Store(carry, (), LAST_LANE(end)))
        after.append(Store(buffer, (), carry[()] / width))  # The lanes' values are added up.
    body += private.body(loop.body)
    parts = {"width": width, "before": tuple(before), "after": tuple(after)}
    return Scan(loop.index, loop.start, loop.stop, tuple(body), **parts)  # type: ignore[arg-type]


def _in_order_of_need(loop: For) -> dict[Buffer, tuple[Expr, Expr]]:
    """The update of each scalar that a pass takes over, unless they are not linear one by one."""
    loaded, updates = accesses(loop.body)[0], _linear_updates(loop)
    waiting: set[Buffer] = set()
    fresh = set(declared_in(loop.body))
    for store in (statement for statement in loop.body if isinstance(statement, Store)):
        used = store.reads | {store.buffer} if store.accumulate else store.reads
        waiting |= {b for b in used & loop.writes - fresh if not b.shape and loaded[b]}
        fresh.add(store.buffer)
    ordered = {}
    while waiting:
        for buffer in ir.in_order(waiting & updates.keys()):
            if all(waiting.isdisjoint(part.reads) for part in updates[buffer]):
                ordered[buffer] = updates[buffer]
                waiting.remove(buffer)
                break
        else:
            return {}
    return ordered


def _reads_ahead(loop: For) -> bool:
    """Whether each element of an array is stored in one pass, and is not read after that."""
    loads, stores = accesses(loop.body)
    for buffer in (buffer for buffer in loop.writes if buffer.shape):
        if not loads[buffer] and all(store.accumulate for store in stores[buffer]):
            continue
        first = stores[buffer][0].at
        steps = [ir.affine(part)[0].get(loop.index, 0) for part in first]
        rests = [part - step * loop.index for part, step in zip(first, steps)]
        if (
            any(rest.reads or loop.index in rest.free for rest in rests)
            or sum(map(abs, steps)) != 1
        ):
            return False
        # By row, how many passes ahead each load is. Nothing may follow the row's one store.
        ahead: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        finished = set()
        for at, is_store in _uses(loop, buffer):
            gaps = [part - origin for part, origin in zip(at, first)]
            if any(gap.op != "const" for gap in gaps):
                return False
            row = tuple(gap.attr for gap, step in zip(gaps, steps) if not step)
            ahead[row].append(sum(gap.attr * step for gap, step in zip(gaps, steps)))
            if row in finished or (is_store and ahead[row][-1] > min(ahead[row])):
                return False
            finished |= {row} if is_store else set()
    return True


def _uses(loop: For, buffer: Buffer) -> Iterator[tuple[tuple[Expr, ...], bool]]:
    """The subscripts of a buffer's loads and stores, in order, and whether each is a store."""
    for statement in loop.body:
        loads, stores = accesses((statement,))
        yield from ((load.args, False) for load in loads[buffer])
        yield from ((store.at, True) for store in stores[buffer])


def _linear_updates(loop: For) -> dict[Buffer, tuple[Expr, Expr]]:
    """For each scalar that a pass changes linearly, `(a, b)` in the values at the pass's start."""
    values: dict[Expr, Expr] = {}
    stored: set[Buffer] = set()
    stale = Buffer("stale")  # Stands for what cannot be worked out at the start of the pass.

    def current(node: Expr) -> Expr | None:
        is_stale = node.op == "random" or (node.op == "load" and node.attr in stored)
        return stale[()] if is_stale else None

    for statement in loop.body:
        if isinstance(statement, Declare) and not statement.buffer.shape:
            values[statement.buffer[()]] = ir.cast(0, statement.buffer.type)
        elif isinstance(statement, (Declare, Store)) and statement.buffer.shape:
            stored.add(statement.buffer)
        elif isinstance(statement, Store):
            scalar = statement.buffer[()]
            value = ir.transform(statement.value, current, done=dict(values))
            values[scalar] = values.get(scalar, scalar) + value if statement.accumulate else value
    updates = {}
    for scalar, value in values.items():
        carried = scalar.attr not in declared_in(loop.body)
        if (
            carried
            and scalar.type is ir.FLOAT
            and stale not in value.reads
            and _is_linear(value, scalar)
        ):
            rest = ir.transform(value, lambda _: None, done={scalar: ir.const(0.0)})
            updates[scalar.attr] = ir.derivative(value, scalar), rest
    return updates


def _is_linear(expr: Expr, scalar: Expr) -> bool:
    for node in ir.walk([expr], lambda node: scalar.attr in node.reads):
        holders = sum(scalar.attr in arg.reads for arg in node.args)
        if holders and node.op not in ("add", "sub", "neg") and (node.op, holders) != ("mul", 1):
            return False
    return True
