"""The text of one LLVM function, and the frame from which it gets all that depends on the data."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mixwell.codegen.machine import Machine
from mixwell.ir import BOOL, FLOAT, INT, Type

SCALARS = {BOOL: "i1", INT: "i64", FLOAT: "double"}
_MANGLED = {BOOL: "i1", INT: "i64", FLOAT: "f64"}
_FOLDED = {"add": operator.add, "mul": operator.mul}

# Larger integers and longer decimals probably come from the data. They go in the frame, so that
# other data give the same text, and the machine code is used again.
_LARGEST_LITERAL = 64
_LONGEST_LITERAL = 6
_BIT_PATTERN = 2**48


class Value(NamedTuple):
    """An operand: a scalar if `width` is 1, else a vector."""

    text: str
    type: Type
    width: int = 1

    @property
    def spelled(self) -> str:
        return spell(self.type, self.width)

    @property
    def mangled(self) -> str:
        return _MANGLED[self.type] if self.width == 1 else f"v{self.width}{_MANGLED[self.type]}"

    def __str__(self) -> str:
        return f"{self.spelled} {self.text}"


def spell(type: Type, width: int = 1) -> str:
    return SCALARS[type] if width == 1 else f"<{width} x {SCALARS[type]}>"


def literal(value: float, type: Type, width: int = 1) -> Value:
    if type is FLOAT:
        text = "0x" + struct.pack(">d", value).hex()
    else:
        text = str(int(value)) if type is INT else "true" if value else "false"
    return Value(text if width == 1 else f"splat ({SCALARS[type]} {text})", type, width)


@dataclass(frozen=True)
class Slot:
    """Eight bytes of the frame, and what to put there when the routine is bound.

    Attributes:
        kind: `integer` and `real` hold `content` itself. The others hold an address: of a part of
            the chain's `memory`, of a `data` buffer, of `scratch` space, of a compiled `function`,
            of another `routine` or its `frame`, of the `fault` record, of the `alarm`, or of the
            `job` of a shared loop.
    """

    kind: Literal[
        "integer", "real", "memory", "data", "scratch", "function", "routine", "frame", "fault",
        "alarm", "job",
    ]  # fmt: skip
    content: Hashable = None


class Writer:
    """Appends instructions. Nothing of the user's text goes into them."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.slots: dict[Slot, int] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._names = itertools.count()

    def name(self) -> str:
        return f"v{next(self._names)}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def assign(self, text: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {text}")
        return name

    def value(self, text: str, type: Type, width: int = 1) -> Value:
        return Value(self.assign(text), type, width)

    def allocate(self, spelled: str, count: int = 1) -> str:
        """Stack space, for the whole call."""
        name = f"%{self.name()}"
        shape = spelled if count == 1 else f"[{count} x {spelled}]"
        self._entry.append(f"{name} = alloca {shape}" + (", align 64" if count > 1 else ""))
        return name

    def slot(self, slot: Slot, spelled: str = "ptr") -> str:
        position = self.slots.setdefault(slot, len(self.slots))
        place = self.assign(f"getelementptr i64, ptr %frame, i64 {position}")
        return self.assign(f"load {spelled}, ptr {place}, !invariant.load !0")

    def number(self, value: float, type: Type) -> Value:
        """A constant, in the text or in the frame."""
        if type is INT and _LARGEST_LITERAL < abs(value) < _BIT_PATTERN:
            return Value(self.slot(Slot("integer", value), "i64"), INT)
        if type is FLOAT and len(repr(abs(value))) > _LONGEST_LITERAL:
            return Value(self.slot(Slot("real", value), "double"), FLOAT)
        return literal(value, type)

    def widened(self, value: Value, width: int) -> Value:
        if value.width == width:
            return value
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.type, width)
        vector = spell(value.type, width)
        first = self.assign(f"insertelement {vector} poison, {value}, i32 0")
        spread = f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.value(spread, value.type, width)

    def aligned(self, values: Sequence[Value]) -> list[Value]:
        width = max(value.width for value in values)
        return [self.widened(value, width) for value in values]

    def binary(self, instruction: str, a: Value, b: Value, type: Type | None = None) -> Value:
        a, b = self.aligned([a, b])
        # An array is kept in registers only if every offset into it is a literal.
        if instruction in _FOLDED and all(x.text.isdigit() and len(x.text) < 9 for x in (a, b)):
            return literal(_FOLDED[instruction](int(a.text), int(b.text)), INT)
        return self.value(f"{instruction} {a}, {b.text}", a.type if type is None else type, a.width)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        width = max(condition.width, a.width, b.width)
        a, b = self.widened(a, width), self.widened(b, width)
        return self.value(f"select {condition}, {a}, {b}", a.type, a.width)

    def both(self, a: Value | None, b: Value | None) -> Value | None:
        """The conjunction of two conditions, where None is true."""
        return a if b is None else b if a is None else self.binary("and", a, b)

    def convert(self, instruction: str, value: Value, type: Type) -> Value:
        return self.value(f"{instruction} {value} to {spell(type, value.width)}", type, value.width)

    def to_int(self, value: Value) -> Value:
        if value.type is BOOL:
            return self.convert("zext", value, INT)
        # Frozen, NaN gives some integer and not poison.
        return self.value(f"freeze {self.convert('fptosi', value, INT)}", INT, value.width)

    def lane(self, value: Value, lane: int | str) -> Value:
        if value.width == 1:
            return value
        return self.value(f"extractelement {value}, i64 {lane}", value.type)

    def lane_numbers(self, width: int) -> Value:
        return Value(f"<{', '.join(f'i64 {lane}' for lane in range(width))}>", INT, width)

    def shuffle(self, a: Value, b: Value, lanes: Sequence[int]) -> Value:
        order = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.value(f"shufflevector {a}, {b}, {order}", a.type, len(lanes))

    def call(self, result: str, function: str, *args: Value | str, flags: str = "") -> str:
        """Call a function by name or, if `function` is a value, by pointer."""
        if not function.startswith("%"):
            types = [a.spelled if isinstance(a, Value) else a.split()[0] for a in args]
            self._declarations[f"declare {result} @{function}({', '.join(types)})"] = None
            function = f"@{function}"
        text = f"call {flags} {result} {function}({', '.join(map(str, args))})"
        if result != "void":
            return self.assign(text)
        self.line(text)
        return ""

    def intrinsic(self, name: str, *args: Value) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        first, *rest = self.aligned(args)
        text = self.call(first.spelled, f"llvm.{name}.{first.mangled}", first, *rest)
        return Value(text, first.type, first.width)

    def any(self, condition: Value) -> Value:
        if condition.width == 1:
            return condition
        return Value(self.call("i1", f"llvm.vector.reduce.or.{condition.mangled}", condition), BOOL)

    def lane_sum(self, value: Value) -> Value:
        """The sum over lanes, in a fixed order."""
        add = "fadd" if value.type is FLOAT else "add"
        while value.width > 2:
            halves = range(value.width // 2), range(value.width // 2, value.width)
            low, high = (self.shuffle(value, value, half) for half in halves)
            value = self.binary(add, low, high)
        return self.binary(add, self.lane(value, 0), self.lane(value, 1))

    def branch(
        self,
        condition: Value,
        then: Callable[[], None],
        otherwise: Callable[[], None] = lambda: None,
        rare: bool = False,
    ) -> None:
        yes, no, end = self.name(), self.name(), self.name()
        self.line(f"br {condition}, label %{yes}, label %{no}" + (", !prof !1" if rare else ""))
        for label, write in ((yes, then), (no, otherwise)):
            self.line(f"{label}:")
            write()
            self.line(f"br label %{end}")
        self.line(f"{end}:")

    def leave(self, result: Value) -> None:
        self.line(f"ret {result}")
        self.line(f"{self.name()}:")

    @contextmanager
    def loop(self, start: Value, step: int, go_on: Callable[[Value], Value]) -> Iterator[Value]:
        """Count from `start` while `go_on(count)`, which is written twice: before and after."""
        counter = self.allocate("i64")
        body, end = self.name(), self.name()
        self.line(f"store {start}, ptr {counter}")
        self.line(f"br {go_on(start)}, label %{body}, label %{end}")
        self.line(f"{body}:")
        count = self.value(f"load i64, ptr {counter}", INT)
        yield count
        following = self.binary("add", count, literal(step, INT))
        self.line(f"store {following}, ptr {counter}")
        self.line(f"br {go_on(following)}, label %{body}, label %{end}")
        self.line(f"{end}:")

    def text(self) -> str:
        bits = 64 * self.machine.lanes
        return "\n".join(
            [
                "define double @routine(ptr noalias %a, ptr noalias %b,"
                f" ptr noalias dereferenceable({8 * max(len(self.slots), 1)}) %frame) #0 {{",
                "entry:",
                *self._entry,
                *self._lines,
                "unreachable",
                "}",
                *self._declarations,
                f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}"'
                f' "prefer-vector-width"="{bits}" "probe-stack"="inline-asm" }}',
                "!0 = !{}",
                '!1 = !{!"branch_weights", i32 1, i32 2000}',
            ]
        )
