"""Statements and expressions to LLVM text, in scalars or across the lanes of a vector loop."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mixwell.codegen.cost import cost, passes
from mixwell.codegen.instructions import AVX512_INSTRUCTIONS, INSTRUCTIONS, call_by_lane
from mixwell.codegen.lanes import Lanes, VectorFor
from mixwell.codegen.machine import Machine
from mixwell.codegen.scans import Scan
from mixwell.codegen.sharing import Shared
from mixwell.codegen.storage import Context, Storage
from mixwell.codegen.writer import Slot, Value, Writer, literal
from mixwell.ir import BOOL, FLOAT, INT, PRIMITIVES, RESULT, Buffer, Expr, Fault, Index, walk
from mixwell.ir.available import Available
from mixwell.ir.statements import Body, Call, Check, Declare, For, If, Store, While, every

_WORTH_SKIPPING = 25  # A branch that costs this much is jumped over when no lane takes it.
_WORTH_A_TAIL = 4  # From this many vectors on, only a separate last one is masked.


@functools.cache
def _generator(name: str) -> functools.partial[int]:
    from mixwell.native import random

    return functools.partial(random.address, name)


class Emitter:
    """Writes one routine. Afterwards `out` has its text and slots, and `checks` its faults."""

    def __init__(
        self, body: Body, arguments: Mapping[Buffer, tuple[str, int]], machine: Machine
    ) -> None:
        self.out = Writer(machine)
        self.checks: list[Check] = []
        self._context = Context()
        self._known: Available[Value] = Available()
        self._storage = Storage(self.out, self._context, self._value, arguments)
        self._expanding = False
        self._storage.declare(RESULT, zero=True)
        self._body(body)
        self.out.leave(self._value(RESULT[()]))

    def _value(self, expr: Expr) -> Value:
        known = self._known.values
        if expr in known:
            return known[expr]
        if expr.op == "random":  # An unrolled loop repeats the node, and each time is a fresh draw.
            return self._operation(expr)
        if expr.op == "const":
            if self._expanding:
                return literal(expr.attr, expr.type)
            return self.out.number(expr.attr, expr.type)
        for node in walk([expr], lambda node: node not in known and node.op != "load"):
            if node not in known and node.op != "const":
                self._known.put(node, self._operation(node))
        return known[expr]

    def _operation(self, node: Expr) -> Value:
        out, context = self.out, self._context
        if node.op == "load":
            return self._storage.load(node.attr, node.args)
        args = [self._value(arg) for arg in node.args]
        if node.op in INSTRUCTIONS:
            return INSTRUCTIONS[node.op](out, *args)
        if node.op == "random":
            function = out.slot(Slot("function", _generator(node.attr[0])))
            stream = f"ptr {out.slot(Slot('memory', 'stream'))}"
            return call_by_lane(out, function, args, context.width, context.mask, [stream])
        assert node.op in PRIMITIVES, f"{node} is not bound by any loop"
        primitive, width = PRIMITIVES[node.op], max(arg.width for arg in args)
        if node.op in AVX512_INSTRUCTIONS and width > 1 and out.machine.has_avx512:
            return AVX512_INSTRUCTIONS[node.op](out, *args)
        if primitive.expand is not None and not (primitive.library and width == 1):
            outer, self._expanding = self._expanding, True
            value = self._value(primitive.expand(*node.args))
            self._expanding = outer
            return out.widened(value, width)
        function = primitive.library or out.slot(Slot("function", primitive.address))
        return call_by_lane(out, function, args, width, context.mask)

    def _body(self, body: Body) -> None:
        for statement in body:
            match statement:
                case Declare(buffer, zero):
                    self._storage.declare(buffer, zero)
                case Store(buffer, at, value, accumulate):
                    self._storage.store(buffer, at, self._value(value), accumulate)
                case VectorFor():
                    self._vector_for(statement)
                case For():
                    self._for(statement)
                case While():
                    self._while(statement)
                case If():
                    self._if(statement)
                case Check():
                    self._check(statement, self._value(~statement.condition))
                case Call():
                    self._call(statement)
                case Shared():
                    self._shared(statement)
            self._known.forget(statement.writes)
            if isinstance(statement, Store) and not statement.accumulate:
                self._remember(statement)

    def _remember(self, store: Store) -> None:
        """A load of what has just been stored needs no trip through memory."""
        load = store.buffer[store.at]
        value = self._known.values.get(store.value)
        inside = all(p.span[0] >= 0 and p.span[1] < n for p, n in zip(store.at, store.buffer.shape))
        steady = all(store.buffer not in part.reads for part in store.at)
        if value is not None and inside and steady and load.op == "load":
            varies = self._context.lanes is not None and self._context.lanes.vary(load)
            self._known.put(load, self.out.widened(value, self._context.width) if varies else value)

    def _nested(self, body: Body) -> None:
        with self._known.scope():
            self._body(body)

    def _bounds(self, loop: For) -> tuple[Value, Value]:
        """The loop's bounds, kept within its index's range whatever they evaluate to."""
        out = self.out
        start, stop = self._value(loop.start), self._value(loop.stop)
        if loop.start.span[0] < 0:
            start = out.intrinsic("smax", start, literal(0, INT))
        if loop.stop.span[1] > loop.index.size:
            stop = out.intrinsic("smin", stop, out.number(loop.index.size, INT))
        self._known.forget(loop.writes)
        return start, stop

    def _for(self, loop: For) -> None:
        out = self.out
        start, stop = self._bounds(loop)
        first, step, test, end = start, 1, "icmp slt", stop
        if loop.backwards:
            first, step, test, end = out.binary("sub", stop, literal(1, INT)), -1, "icmp sge", start
        counting = out.loop(first, step, lambda i: out.binary(test, i, end, BOOL))
        with counting as count, self._known.scope():
            self._known.put(loop.index, count)
            self._body(loop.body)

    def _while(self, loop: While) -> None:
        out, size = self.out, loop.index.size
        fault = Fault(lambda: f"a loop was still going after {size:,} passes", fatal=True)
        self._known.forget(loop.writes)

        def goes_on(_: Value) -> Value:
            with self._known.scope():
                return self._value(loop.condition)

        with out.loop(literal(0, INT), 1, goes_on) as count, self._known.scope():
            self._known.put(loop.index, count)
            too_many = out.binary("icmp sge", count, out.number(size, INT), BOOL)
            self._check(Check(loop.condition, fault), too_many)
            self._nested(loop.body)

    def _vector_for(self, loop: VectorFor) -> None:
        out, context, width = self.out, self._context, loop.width
        start, stop = self._bounds(loop)

        def rounds(first: Value, end: Value, masked: bool) -> None:
            with out.loop(first, width, lambda i: out.binary("icmp slt", i, end, BOOL)) as count:
                one_round(count, masked)

        def one_round(first: Value, masked: bool) -> None:
            with self._known.scope():
                index = out.binary("add", first, out.lane_numbers(width))
                self._known.put(loop.index, index)
                context.first = first
                context.whole = None if masked else Index(loop.index.size - width + 1)
                for alias in (loop.first, context.whole):
                    if alias is not None:
                        self._known.put(alias, first)
                with self._masked(out.binary("icmp slt", index, stop, BOOL) if masked else None):
                    self._known.forget(context.lanes.private if context.lanes else ())
                    self._body(loop.body)

        context.lanes, context.width = Lanes.of(loop), width
        with self._known.scope():
            self._body(loop.before)
            count = loop.stop - loop.start
            known = count.op == "const" and not start.text.startswith("%")
            known = known and not stop.text.startswith("%")
            if known and count.attr <= width:
                one_round(start, masked=count.attr < width)
            elif (known and count.attr % width == 0) or isinstance(loop, Scan):
                rounds(start, stop, masked=False)
            elif passes(loop) < _WORTH_A_TAIL * width:
                rounds(start, stop, masked=True)
            else:
                whole = out.binary("and", out.binary("sub", stop, start), literal(-width, INT))
                end = out.binary("add", start, out.intrinsic("smax", whole, literal(0, INT)))
                rounds(start, end, masked=False)
                out.branch(out.binary("icmp slt", end, stop, BOOL), lambda: one_round(end, True))
            self._known.forget(context.lanes.private)
            context.whole = None
            self._body(loop.after)
        context.lanes, context.width, context.first = None, 1, None

    @contextmanager
    def _masked(self, mask: Value | None) -> Iterator[None]:
        outer, self._context.mask = self._context.mask, mask
        yield
        self._context.mask = outer

    def _if(self, branch: If) -> None:
        out, context = self.out, self._context
        condition = self._value(branch.condition)
        if condition.width == 1:
            then, otherwise = (functools.partial(self._nested, body) for body in branch.bodies)
            out.branch(condition, then, otherwise)
            return
        for body, wanted in zip(branch.bodies, (True, False)):
            if not body:
                continue
            taken = condition if wanted else INSTRUCTIONS["not"](out, condition)
            mask = out.both(context.mask, taken)
            assert mask is not None
            with self._masked(mask):
                if cost(body) >= _WORTH_SKIPPING or any(type(s) is For for s in every(body)):
                    out.branch(out.any(mask), functools.partial(self._nested, body))
                else:
                    self._nested(body)

    def _check(self, check: Check, failing: Value) -> None:
        out = self.out
        failed = out.both(self._context.mask, failing)
        assert failed is not None
        self.checks.append(check)
        code = literal(len(self.checks), FLOAT)

        def fail() -> None:
            lane = "0"
            if failed.width > 1:
                numbers = out.select(failed, out.lane_numbers(failed.width), literal(2**30, INT))
                lane = out.call("i64", f"llvm.vector.reduce.smin.{numbers.mangled}", numbers)
            record = out.slot(Slot("fault"))
            with self._known.scope():
                for k, value in enumerate([code, *map(self._value, check.values)]):
                    place = out.assign(f"getelementptr double, ptr {record}, i64 {k}")
                    out.line(f"store {out.lane(value, lane)}, ptr {place}")
            if check.fault.fatal:
                out.call("void", out.slot(Slot("alarm")))
            out.leave(literal(-math.inf, FLOAT))

        out.branch(out.any(failed), fail, rare=True)

    def _shared(self, shared: Shared) -> None:
        from mixwell.codegen.crew import run_address

        out = self.out
        run, job = out.slot(Slot("function", run_address)), out.slot(Slot("job", shared))
        failed = Value(out.call("i64", run, "ptr %a", "ptr %b", f"ptr {job}"), INT)
        failing = out.binary("icmp ne", failed, literal(0, INT), BOOL)
        out.branch(failing, lambda: out.leave(literal(-math.inf, FLOAT)), rare=True)

    def _call(self, call: Call) -> None:
        out = self.out
        rows = (call.input, call.input_at), (call.output, call.output_at)
        pointers = [self._storage.row(*row) for row in rows] + [
            out.slot(Slot("frame", call.routine))
        ]
        function = out.slot(Slot("routine", call.routine))
        out.call("double", function, *(f"ptr {pointer}" for pointer in pointers))
