"""Structured statements over buffers. An expression is evaluated where a statement uses it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from mixwell.errors import Position
from mixwell.ir.buffer import Buffer
from mixwell.ir.expr import Expr, Index, Operand, cast, const
from mixwell.ir.traverse import substitute, transform

if TYPE_CHECKING:
    from mixwell.native.routine import Routine

#: What a routine returns. It starts at zero, and statements may only add to it.
RESULT = Buffer("result")
#: The random stream, which every statement that draws from it counts as writing.
STREAM = Buffer("stream")

Body: TypeAlias = tuple["Statement", ...]


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement. Each kind names its fields that hold expressions and nested bodies."""

    EXPRESSIONS: ClassVar[tuple[str, ...]] = ()
    BODIES: ClassVar[tuple[str, ...]] = ()

    @property
    def expressions(self) -> list[Expr]:
        """What it evaluates itself, leaving out nested bodies."""
        values = [getattr(self, name) for name in self.EXPRESSIONS]
        return [e for value in values for e in (value if isinstance(value, tuple) else (value,))]

    @property
    def bodies(self) -> list[Body]:
        return [getattr(self, name) for name in self.BODIES]

    def mapped(
        self,
        expression: Callable[[Expr], Expr] = lambda expr: expr,
        body: Callable[[Body], Iterable[Statement]] = lambda body: body,
    ) -> Statement:
        """A copy with its own expressions and its nested bodies put through these functions."""
        changes: dict[str, object] = {}
        for name in self.EXPRESSIONS:
            old = getattr(self, name)
            changes[name] = tuple(map(expression, old)) if type(old) is tuple else expression(old)
        for name in self.BODIES:
            changes[name] = tuple(body(getattr(self, name)))
        return replace(self, **changes)

    def with_bodies(self, bodies: Sequence[Body]) -> Statement:
        return replace(self, **dict(zip(self.BODIES, bodies)))

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        """The buffers that it loads from, apart from those that it declares."""
        own = frozenset().union(*(expr.reads for expr in self.expressions))
        return own.union(*(reads_of(body) - declared_in(body) for body in self.bodies))

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        """The buffers that it changes, apart from those that it declares."""
        return frozenset().union(*(writes_of(body) - declared_in(body) for body in self.bodies))

    @cached_property
    def free(self) -> frozenset[Index]:
        """The indices that it uses and does not loop over."""
        inner = frozenset().union(*(free_in(body) for body in self.bodies))
        bound = {self.index} if isinstance(self, (For, While)) else set()
        return inner.union(*(expr.free for expr in self.expressions)) - bound


@dataclass(frozen=True, eq=False)
class Declare(Statement):
    """Begin a local buffer's life, which ends with this body. It holds zeros, or rubbish."""

    buffer: Buffer
    zero: bool = False

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset([self.buffer])


@dataclass(frozen=True, eq=False)
class Store(Statement):
    """`buffer[at] = value`, or `+=`. A random draw may only be the whole of such a value."""

    EXPRESSIONS = ("at", "value")
    buffer: Buffer
    at: tuple[Expr, ...]
    value: Expr
    accumulate: bool = False

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset([self.buffer, STREAM] if self.value.op == "random" else [self.buffer])


@dataclass(frozen=True, eq=False)
class For(Statement):
    """A loop over `start <= index < stop`. The bounds are evaluated once."""

    EXPRESSIONS = ("start", "stop")
    BODIES: ClassVar[tuple[str, ...]] = ("body",)
    index: Index
    start: Expr
    stop: Expr
    body: Body
    backwards: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it runs over the whole range of its index."""
        return self.start.equals(0) and self.stop.equals(self.index.size)


@dataclass(frozen=True, eq=False)
class Across(For):
    """A loop whose body was shaped for it to run in vector lanes, rather than any loop inside."""


@dataclass(frozen=True, eq=False)
class While(Statement):
    """A loop whose `index` counts the passes. Reaching `index.size` is a fatal error."""

    EXPRESSIONS = ("condition",)
    BODIES = ("body",)
    index: Index
    condition: Expr
    body: Body


@dataclass(frozen=True, eq=False)
class If(Statement):
    EXPRESSIONS = ("condition",)
    BODIES = ("then", "otherwise")
    condition: Expr
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False)
class WithAdjoint(If):
    """Statements that always run, and in the branch never taken, their adjoint written by hand.

    There `flow(x[i])` is the adjoint of an element, and adding to a buffer from outside adds to
    its adjoint. The buffers that the two branches share must be locals that are written `once`.
    """


@dataclass(frozen=True)
class Fault:
    """Why a check failed.

    Attributes:
        describe: Gives the message from the values that the check recorded.
        fatal: Whether it is an error in the model, which stops the run, and not just a point
            to reject.
    """

    describe: Callable[..., str]
    position: Position | None = None
    fatal: bool = False


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """Unless the condition holds, record `values` and return minus infinity at once."""

    EXPRESSIONS = ("condition", "values")
    condition: Expr
    fault: Fault
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, eq=False)
class Call(Statement):
    """Call `routine(input, output)` on rows of two float buffers. It signals failure by NaN.

    Attributes:
        input_at: The leading subscripts of the input, whose last axis is the row.
        output_at: The same for the output. A call with an empty row is kept for its effect.
        adjoint: Takes the input, the output and the output's adjoint end to end, and gives the
            input's adjoint. None where there is no derivative.
    """

    EXPRESSIONS = ("input_at", "output_at")
    routine: Routine
    input: Buffer
    output: Buffer
    adjoint: Routine | None = None
    input_at: tuple[Expr, ...] = ()
    output_at: tuple[Expr, ...] = ()

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset([self.input]).union(*(part.reads for part in self.expressions))

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset([self.output])


def reads_of(body: Iterable[Statement]) -> frozenset[Buffer]:
    return frozenset().union(*(statement.reads for statement in body))


def writes_of(body: Iterable[Statement]) -> frozenset[Buffer]:
    return frozenset().union(*(statement.writes for statement in body))


def free_in(body: Iterable[Statement]) -> frozenset[Index]:
    return frozenset().union(*(statement.free for statement in body))


def declared_in(body: Iterable[Statement]) -> frozenset[Buffer]:
    """The buffers that this body declares at its own level."""
    return frozenset(statement.buffer for statement in body if isinstance(statement, Declare))


def every(body: Iterable[Statement]) -> Iterator[Statement]:
    """Each statement, then those nested in it."""
    for statement in body:
        yield statement
        for nested in statement.bodies:
            yield from every(nested)


def held(value: Expr, into: list[Statement], name: str = "held") -> Expr:
    """Append statements that keep a value in a scalar of its own, and give a load of that."""
    buffer = Buffer(name, (), value.type, once=True)
    buffer.span = value.span
    into += [Declare(buffer), Store(buffer, (), cast(value, buffer.type))]
    return cast(buffer[()], value.type)


def nest(indices: Sequence[Index], body: Iterable[Statement]) -> Body:
    """`body` inside a loop over the whole range of each index, the first outermost."""
    nested = tuple(body)
    for index in reversed(indices):
        nested = (For(index, const(0), const(index.size), nested),)
    return nested


def map_expressions(body: Iterable[Statement], function: Callable[[Expr], Expr]) -> Body:
    """Put every expression, however deeply nested, through `function`."""
    return tuple(s.mapped(function, lambda inner: map_expressions(inner, function)) for s in body)


def substitute_in(body: Iterable[Statement], values: Mapping[Index, Operand]) -> Body:
    return map_expressions(body, lambda expr: substitute(expr, values))


class Relocation:
    """Moves buffers into others, each behind some leading subscripts."""

    def __init__(self, places: Mapping[Buffer, tuple[Buffer, tuple[Expr, ...]]]) -> None:
        self.places = places
        self._done: dict[Expr, Expr] = {}

    def expression(self, expr: Expr) -> Expr:
        def moved(node: Expr) -> Expr | None:
            if node.op != "load" or node.attr not in self.places:
                return None
            buffer, leading = self.places[node.attr]
            return buffer[leading + node.args]

        return transform(expr, moved, lambda n: not n.reads.isdisjoint(self.places), self._done)

    def body(self, body: Iterable[Statement]) -> Body:
        """The statements, moved. Declaring a buffer's new home is left to the caller."""
        return tuple(moved for statement in body for moved in self._statement(statement))

    def _statement(self, statement: Statement) -> Body:
        statement = statement.mapped(self.expression, self.body)
        if isinstance(statement, (Declare, Store)) and statement.buffer in self.places:
            buffer, leading = self.places[statement.buffer]
            if isinstance(statement, Store):
                return (replace(statement, buffer=buffer, at=leading + statement.at),)
            axes = [Index(extent) for extent in statement.buffer.shape]
            clear = Store(buffer, (*leading, *axes), const(0))
            return nest(axes, [clear]) if statement.zero else ()
        if isinstance(statement, Call):
            source, before = self.places.get(statement.input, (statement.input, ()))
            output, leading = self.places.get(statement.output, (statement.output, ()))
            at = before + statement.input_at, leading + statement.output_at
            return (Call(statement.routine, source, output, statement.adjoint, *at),)
        return (statement,)


def listing(body: Iterable[Statement], indent: str = "") -> str:
    """The statements as text, for reading while debugging."""
    lines = []
    for statement in body:
        match statement:
            case Store(buffer, at, value, accumulate):
                head = f"{buffer}{list(at)} {'+=' if accumulate else '='} {value}"
            case Declare(buffer, zero):
                head = f"declare {buffer}{buffer.shape}{' = 0' if zero else ''}"
            case _:
                parts = [getattr(statement, "index", ""), *statement.expressions]
                head = " ".join([type(statement).__name__.lower(), *map(str, parts)])
        lines.append(f"{indent}{head}\n")
        lines.append(f"{indent}--\n".join(listing(b, indent + "  ") for b in statement.bodies if b))
    return "".join(lines)
