"""Where buffers live, and loads and stores that cannot leave them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from mixwell.codegen.lanes import Lanes
from mixwell.codegen.writer import Slot, Value, Writer, literal, spell
from mixwell.ir import BOOL, FLOAT, INT, Buffer, Expr, Index, Type, is_fixed, substitute

_LARGEST_ON_STACK = 512  # Numbers in one buffer.
_LARGER_THAN_CACHE, _PREFETCH_DISTANCE = 2**21, 64  # In numbers.
_STACK_BUDGET = 16384  # Numbers in all: threads have small stacks on some systems.
_ADJACENT = ("contiguous", "reversed")


@dataclass(frozen=True)
class Place:
    """A buffer's first element.

    Attributes:
        stored: The type in memory. Arguments and the state hold integers as doubles.
        width: How many copies of each element lie side by side, one for each lane.
        mask: The lanes that were on when it was declared. The others hold nothing of worth.
    """

    pointer: Callable[[], str]
    stored: Type
    width: int = 1
    mask: Value | None = None


@dataclass
class Context:
    """The vector loop being written, if any."""

    lanes: Lanes | None = None
    width: int = 1
    mask: Value | None = None
    first: Value | None = None  # The loop's index in the first lane.
    whole: Index | None = None  # The same as an index, if every lane is within the loop.


class Storage:
    def __init__(
        self,
        out: Writer,
        context: Context,
        evaluate: Callable[[Expr], Value],
        arguments: Mapping[Buffer, tuple[str, int]],
    ) -> None:
        """`arguments` has each outside buffer's offset into `a`, `b` or `state`."""
        self.out, self.context, self.evaluate, self.arguments = out, context, evaluate, arguments
        self.places: dict[Buffer, Place] = {}
        self._storage: dict[tuple[Buffer, int], Callable[[], str]] = {}
        self._on_stack = 0
        self._nowhere = out.allocate("double")

    def declare(self, buffer: Buffer, zero: bool) -> None:
        out, width = self.out, self.context.width
        count = max(buffer.size, 1) * width
        if (buffer, width) not in self._storage:
            if count <= _LARGEST_ON_STACK and (
                buffer.size <= 1 or self._on_stack + count <= _STACK_BUDGET
            ):
                self._on_stack += count * (buffer.size > 1)
                pointer = out.allocate(spell(buffer.type, width), max(buffer.size, 1))
                self._storage[buffer, width] = lambda: pointer
            else:
                slot = Slot("scratch", (len(self._storage), count))
                self._storage[buffer, width] = lambda: out.slot(slot)
        place = Place(self._storage[buffer, width], buffer.type, width, self.context.mask)
        self.places[buffer] = place
        if zero and buffer.size <= 1:
            out.line(f"store {literal(0, buffer.type, width)}, ptr {place.pointer()}")
        elif zero:
            size = literal(8 * count, INT) if count <= 128 else out.number(8 * count, INT)
            out.call("void", "llvm.memset.p0.i64", f"ptr {place.pointer()}", "i8 0", size, "i1 0")

    def place(self, buffer: Buffer) -> Place:
        out = self.out
        if buffer in self.places:
            return self.places[buffer]
        if not buffer.size:
            return Place(lambda: self._nowhere, buffer.type)
        if buffer not in self.arguments:
            return Place(lambda: out.slot(Slot("data", buffer)), buffer.type)
        region, offset = self.arguments[buffer]

        def pointer() -> str:
            base = out.slot(Slot("memory", region)) if region == "state" else f"%{region}"
            return self._at(base, out.number(offset, INT))

        return Place(pointer, FLOAT)

    def row(self, buffer: Buffer, leading: Sequence[Expr]) -> str:
        """The address of a row along the last axis."""
        offset, _ = self._offset(buffer, leading, self.evaluate)
        return self._at(self.place(buffer).pointer(), offset)

    def _at(self, pointer: str, offset: Value) -> str:
        return self.out.assign(f"getelementptr double, ptr {pointer}, {offset}")

    def _offset(
        self, buffer: Buffer, at: Sequence[Expr], evaluate: Callable[[Expr], Value]
    ) -> tuple[Value, Value | None]:
        """An element's position, and whether it is in range, unless that is certain."""
        out = self.out
        offset, inside = None, None
        for axis, (part, extent) in enumerate(zip(at, buffer.shape)):
            if part.span[0] < 0 or part.span[1] >= extent:
                fits = out.binary("icmp ult", self.evaluate(part), out.number(extent, INT), BOOL)
                inside = out.both(inside, fits)
            if not part.equals(0):
                stride, step = math.prod(buffer.shape[axis + 1 :]), evaluate(part)
                step = step if stride == 1 else out.binary("mul", step, out.number(stride, INT))
                offset = step if offset is None else out.binary("add", offset, step)
        return offset or literal(0, INT), inside

    def _in_lowest_lane(self, part: Expr) -> Value:
        lanes, first = self.context.lanes, self.context.first
        if lanes is None or first is None or not lanes.vary(part):
            return self.evaluate(part)
        if not lanes.vary(part - lanes.index):
            return self.out.binary("add", first, self.evaluate(part - lanes.index))
        in_last = part + lanes.index - (self.context.width - 1)
        return self.out.binary("sub", self.evaluate(in_last), first)

    def _in_memory_order(self, value: Value, access: str) -> Value:
        """This also turns what was loaded into the order of the lanes."""
        lanes = range(value.width)[::-1]
        return self.out.shuffle(value, value, lanes) if access == "reversed" else value

    def _locate(
        self, buffer: Buffer, at: Sequence[Expr], place: Place
    ) -> tuple[str, Value, Value | None]:
        """How the lanes' elements lie, their offset in numbers, and which may be touched."""
        out, context = self.out, self.context
        access = "uniform" if context.lanes is None else context.lanes.access(buffer, at)
        contiguous = access in _ADJACENT
        offset, inside = self._offset(
            buffer, at, self._in_lowest_lane if contiguous else self.evaluate
        )
        if access != "uniform":
            inside = out.both(context.mask, inside)
            inside = inside and self._in_memory_order(out.widened(inside, context.width), access)
        if inside is not None and not contiguous:
            offset = out.select(inside, offset, literal(0, INT))
        if place.width > 1 and offset.text != "0":
            offset = out.binary("mul", offset, literal(place.width, INT))
        if place.width > 1 and access == "scattered":
            offset = out.binary("add", offset, out.lane_numbers(place.width))
        return access, offset, inside

    def _by_lane(self, buffer: Buffer, at: Sequence[Expr]) -> list[list[Expr]] | None:
        """Each lane's own subscripts, where reading them as scalars beats unpacking a vector."""
        lanes, whole = self.context.lanes, self.context.whole
        if lanes is None or whole is None or self.context.mask is not None:
            return None
        varying = [part for part in at if lanes.vary(part)]
        if buffer in lanes.private or any(p.cost > 4 or not is_fixed(p) for p in varying):
            return None
        if lanes.access(buffer, at) != "scattered":
            return None
        width = self.context.width
        return [[substitute(p, {lanes.index: whole + k}) for p in at] for k in range(width)]

    def _gathered(self, elements: Iterable[Value]) -> Value:
        width, text = self.context.width, "poison"
        for lane, element in enumerate(elements):
            vector = spell(element.type, width)
            text = self.out.assign(f"insertelement {vector} {text}, {element}, i64 {lane}")
        return Value(text, element.type, width)

    def load(self, buffer: Buffer, at: Sequence[Expr]) -> Value:
        out, place, width = self.out, self.place(buffer), self.context.width
        if not buffer.size:
            return literal(0, buffer.type)
        if (subscripts := self._by_lane(buffer, at)) is not None:
            return self._gathered(self.load(buffer, own) for own in subscripts)
        access, offset, inside = self._locate(buffer, at, place)
        if access == "uniform":
            value = self._read(self._at(place.pointer(), offset), place.stored, place.width)
        elif access in _ADJACENT:
            if buffer.size >= _LARGER_THAN_CACHE and len(buffer.shape) > 1:
                self._prefetch(self._at(place.pointer(), offset))
            # What a lane gets when it is off must still be within the buffer's span.
            low = buffer.span[0] if math.isfinite(buffer.span[0]) else min(buffer.span[1], 0)
            other = out.widened(out.number(place.stored is INT and int(low), place.stored), width)
            value = self._read(
                self._at(place.pointer(), offset), place.stored, width, inside, other
            )
            value = self._in_memory_order(value, access)
        else:
            pointer = place.pointer()
            pointers = (self._at(pointer, out.lane(offset, lane)) for lane in range(width))
            value = self._gathered(self._read(own, place.stored) for own in pointers)
        return value if place.stored is buffer.type else out.to_int(value)

    def _prefetch(self, pointer: str) -> None:
        """The processor follows only a few columns of a large table by itself."""
        for lane in range(0, self.context.width, 8):
            ahead = self._at(pointer, literal(_PREFETCH_DISTANCE + lane, INT))
            self.out.call("void", "llvm.prefetch.p0", f"ptr {ahead}", "i32 0", "i32 3", "i32 1")

    def _read(
        self,
        pointer: str,
        type: Type,
        width: int = 1,
        mask: Value | None = None,
        other: Value | None = None,
    ) -> Value:
        if mask is None:
            return self.out.value(f"load {spell(type, width)}, ptr {pointer}, align 8", type, width)
        other = other or literal(0, type, width)
        name = f"llvm.masked.load.{other.mangled}.p0"
        text = self.out.call(other.spelled, name, f"ptr align 8 {pointer}", mask, other)
        return Value(text, type, width)

    def store(self, buffer: Buffer, at: Sequence[Expr], value: Value, accumulate: bool) -> None:
        out, place, context = self.out, self.place(buffer), self.context
        if not buffer.size:
            return
        if place.stored is not value.type:
            value = out.convert("sitofp", value, FLOAT)
        if (subscripts := self._by_lane(buffer, at)) is not None:
            pointer = place.pointer()
            for lane, own in enumerate(subscripts):
                _, offset, inside = self._locate(buffer, own, place)
                element = self._or_nowhere(self._at(pointer, offset), inside, 0)
                self._write(element, out.lane(value, lane), accumulate)
            return
        access, offset, inside = self._locate(buffer, at, place)
        if access == "scattered":
            pointer = place.pointer()
            for lane in range(context.width):
                element = self._or_nowhere(self._at(pointer, out.lane(offset, lane)), inside, lane)
                self._write(element, out.lane(value, lane), accumulate)
            return
        pointer, value = self._at(place.pointer(), offset), out.widened(value, context.width)
        if access in _ADJACENT:
            self._write(pointer, self._in_memory_order(value, access), accumulate, inside)
        elif place.width > 1:
            on = out.both(None if context.mask is place.mask else context.mask, inside)
            self._write(pointer, value, accumulate, blend=on)
        else:
            if context.width > 1:
                zero = literal(0, value.type)
                value = value if context.mask is None else out.select(context.mask, value, zero)
                value = out.lane_sum(value)
            self._write(self._or_nowhere(pointer, inside, 0), value, accumulate)

    def _or_nowhere(self, pointer: str, inside: Value | None, lane: int) -> str:
        if inside is None:
            return pointer
        on = self.out.lane(inside, lane)
        return self.out.assign(f"select {on}, ptr {pointer}, ptr {self._nowhere}")

    def _write(
        self,
        pointer: str,
        value: Value,
        accumulate: bool,
        mask: Value | None = None,
        blend: Value | None = None,
    ) -> None:
        out = self.out
        if accumulate or blend is not None:
            old = self._read(pointer, value.type, value.width, mask)
            if accumulate:
                value = out.binary(
                    "fadd contract nsz" if value.type is FLOAT else "add", old, value
                )
            value = value if blend is None else out.select(blend, value, old)
        if mask is None:
            out.line(f"store {value}, ptr {pointer}, align 8")
        else:
            name = f"llvm.masked.store.{value.mangled}.p0"
            out.call("void", name, value, f"ptr align 8 {pointer}", mask)
