"""Where a statement runs: the loops and conditions around it, and what it leaves behind.

A program is run once, on symbols. A loop or a branch is *lazy* if it only widens and masks the
values made inside it. Otherwise it is *written* as statements, in a *region* that becomes a block
of the model. Either kind may lie inside the other.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mixwell import codegen, ir
from mixwell.errors import ModelError, Position
from mixwell.frontends.stan.values import Value
from mixwell.ir import Expr, Extent, Index, Operand, Tensor
from mixwell.ir.statements import STREAM, Call, Check, If, every, nest, writes_of

if TYPE_CHECKING:
    from mixwell.frontends.stan.target import Density, Score, Term

LARGEST_GRID = 2**26
"""The most points over which a fact about data is worked out, or a ragged loop is padded."""

MAX_ELEMENTS = 2**28
"""The most elements that a value may have, unless it is data, and the most points of a plate."""

_LEAST_GUESS, _LARGEST_GUESS = 1000, 2**22  # Of the room for a value of unbounded size.
_ADVICE = "declare it as large as it can be, and use a part of it"

_active: ContextVar[Context] = ContextVar("context")


def current() -> Context:
    """The context of the program that is being built."""
    return _active.get()


def volume(indices: Iterable[Index]) -> int:
    return math.prod(index.size for index in indices)


def _all(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(ir.logical_and, conditions, ir.const(True))


@dataclass(frozen=True)
class Frame:
    """A loop, or without an index a branch, whose body runs where `condition` holds."""

    index: Index | None
    condition: Expr
    written: bool = False


@dataclass
class Context:
    """The state of a build, apart from the variables.

    Attributes:
        terms: The terms of the log density.
        effects: Checks and prints, as statements.
        densities: For each log density that was used as a number, the distribution behind it.
        tails: Likewise for each log tail probability of this statement, and if it is the upper.
        scores: For each log probability of data, those data.
        responses: The arrays of data that have been given a distribution.
        longest: The largest constant extent so far.
        total: Inside a region, what it has added to the log density.
    """

    position: Position
    section: str = "functions"
    frames: list[Frame] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    effects: list[ir.Statement] = field(default_factory=list)
    densities: dict[Expr, Density] = field(default_factory=dict)
    tails: dict[Expr, tuple[Density, bool]] = field(default_factory=dict)
    scores: dict[Expr, Score] = field(default_factory=dict)
    responses: set[ir.Buffer] = field(default_factory=set)
    longest: int = 0
    total: ir.Buffer | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextmanager
    def inside(
        self, index: Index | None, condition: Operand, written: bool = False
    ) -> Iterator[None]:
        self.frames.append(Frame(index, ir.const(condition), written))
        try:
            yield
        finally:
            self.frames.pop()

    @contextmanager
    def across(self, shape: Sequence[Operand]) -> Iterator[list[Index]]:
        """Lazy loops over every subscript of a shape."""
        indices = [Index(extent) for extent in shape]
        with ExitStack() as stack:
            for index, extent in zip(indices, shape):
                stack.enter_context(self.inside(index, index < extent))
            yield indices

    @property
    def in_region(self) -> bool:
        return any(frame.written for frame in self.frames)

    @property
    def lazy(self) -> list[Frame]:
        """The frames inside the innermost written one."""
        written = [k for k, frame in enumerate(self.frames) if frame.written]
        return self.frames[written[-1] + 1 :] if written else self.frames

    @property
    def plate(self) -> list[Index]:
        return [frame.index for frame in self.lazy if frame.index is not None]

    @property
    def mask(self) -> Expr:
        return _all(frame.condition for frame in self.lazy)

    @property
    def is_too_ragged(self) -> bool:
        """Whether the plate has padding that a table of its real points could not leave out."""
        is_padded = any(f.index is not None and not f.condition.equals(True) for f in self.lazy)
        return is_padded and (volume(self.plate) > LARGEST_GRID or not ir.is_fixed(self.mask))

    def summed(self, value: Operand) -> Expr:
        """The sum of a value over the points of the lazy frames."""
        total = ir.cast(value, ir.FLOAT)
        for frame in reversed(self.lazy):
            if frame.index is None:
                total = ir.select(frame.condition, total, 0.0)
            elif frame.condition.op == "less":
                total = ir.reduce("add", frame.index, total, frame.condition.args[1])
            else:
                total = ir.reduce("add", frame.index, ir.select(frame.condition, total, 0.0))
        return total

    @contextmanager
    def writing(self) -> Iterator[list[ir.Statement]]:
        """Collect the statements for one point of the lazy frames."""
        plate = self.plate
        with ExitStack() as stack:
            if not self.in_region:
                stack.enter_context(ir.recording())
            stack.enter_context(self.inside(None, True, written=True))
            yield stack.enter_context(ir.nested(*plate))

    @contextmanager
    def apart(self) -> Iterator[None]:
        """For the statements of a routine of their own, which no frame here surrounds."""
        frames, self.frames = self.frames, [Frame(None, ir.const(True), True)]
        try:
            yield
        finally:
            self.frames = frames

    @contextmanager
    def effect(self) -> Iterator[None]:
        """Statements that run at each point of the lazy frames, for what they print."""
        with self.writing() as body:
            yield
        self._keep(nest(self.plate, [If(self.mask, tuple(body))]))

    def _keep(self, statements: Sequence[ir.Statement]) -> None:
        if self.in_region:
            ir.emit(*statements)
        else:
            self.effects += statements

    def enclose(
        self, body: Sequence[ir.Statement], results: Iterable[ir.Buffer]
    ) -> Callable[[Expr], Expr]:
        """`ir.enclose`, for statements from `writing`."""
        is_pure = STREAM not in writes_of(body) and not any(
            isinstance(s, Call) for s in every(body)
        )
        return ir.enclose(body, results, () if is_pure else self.plate, self.in_region)

    def drawn(self, draw: Callable[[], Tensor]) -> Tensor:
        """A tensor of random draws, made afresh at each point of the frames."""
        with self.writing() as body:
            tensor = draw()
        return tensor.rewritten(self.enclose(body, tensor.body.reads))

    def require(
        self, condition: Operand, describe: Callable[..., str], *values: Operand, fatal: bool = True
    ) -> None:
        """Insist on a condition: now if the data settle it, and otherwise in the generated code.

        Args:
            describe: Gives the message from `values`.
            fatal: Whether a failure stops the run. Otherwise it rejects the point, or leaves the
                draw's generated quantities as NaN.
        """
        condition = ir.cast(condition, ir.BOOL)
        numbers = [ir.const(value) for value in values]
        if condition.equals(True) or self._is_settled(condition, describe, numbers):
            return
        fault = ir.Fault(describe, self.position, fatal)
        recorded = tuple(ir.cast(number, ir.FLOAT) for number in numbers)
        checks = nest(self.plate, [Check(~self.mask | condition, fault, recorded)])
        if self.plate:  # Counting the failures is vectorised, which a loop that can leave is not.
            checks = (If(self.summed(~condition) > 0, checks),)
        self._keep(checks)

    def _is_settled(
        self, condition: Expr, describe: Callable[..., str], values: list[Expr]
    ) -> bool:
        if not ir.is_fixed(condition):
            return False
        failed = self._reachable & ~condition
        exact = all(ir.is_fixed(frame.condition) for frame in self.frames)
        known = [value if ir.is_fixed(value) else ir.const(math.nan) for value in values]
        indices = ir.in_order(failed.free.union(*(value.free for value in known)))
        if volume(indices) > LARGEST_GRID:
            return False
        failures = codegen.evaluate(Tensor.over(indices, failed))
        if not failures.any():
            return True
        if not exact or not all(map(ir.is_fixed, values)):
            return False
        point = dict(zip(indices, map(int, np.unravel_index(failures.argmax(), failures.shape))))
        numbers = [float(codegen.evaluate(ir.substitute(value, point))) for value in known]
        raise ModelError(describe(*numbers), self.position)

    @property
    def _reachable(self) -> Expr:
        """What the data alone say of whether this point is reached."""
        return _all(frame.condition for frame in self.frames if ir.is_fixed(frame.condition))

    def bounded(self, count: Expr) -> Expr:
        """A count, with the least upper bound that the data allow where it is reached."""
        count = ir.maximum(known(count), 0)
        if count.op == "const" or not ir.is_fixed(count):
            return count
        reached = self._reachable
        indices = ir.in_order(count.free | reached.free)
        if volume(indices) > LARGEST_GRID:
            return count
        where = codegen.evaluate(Tensor.over(indices, reached))
        counts = codegen.evaluate(Tensor.over(indices, count))[where]
        largest = int(counts.max(initial=0))
        return ir.const(largest) if (counts == largest).all() else ir.minimum(count, largest)

    def shape(self, sizes: Sequence[Operand], name: str) -> list[Expr]:
        """The extents of a new value, checked and bounded.

        One that the data do not bound gets room for twice the longest so far, and is checked.
        """
        extents = []
        for size in map(ir.const, sizes):
            self.require(size >= 0, lambda n: f"{name} cannot have the negative size {n:.0f}", size)
            extents.append(self.bounded(size))
        unbounded = [
            k
            for k, extent in enumerate(extents)
            if extent.span[1] > MAX_ELEMENTS and extent.op != "const"
        ]
        rest = math.prod(max(e.span[1], 1) for k, e in enumerate(extents) if k not in unbounded)
        if rest > MAX_ELEMENTS and self.section != "data":
            raise ModelError(f"{name} would have more than {MAX_ELEMENTS:,} elements")
        for k in unbounded:
            affordable = int((_LARGEST_GUESS / rest) ** (1 / len(unbounded)))
            room = max(min(max(2 * self.longest, _LEAST_GUESS), affordable), 1)
            self.require(
                extents[k] <= room,
                lambda n, most: f"{name} has size {n:.0f}, but room for {most:.0f}; {_ADVICE}",
                extents[k],
                room,
            )
            extents[k] = ir.minimum(extents[k], room)
        self.longest = max([self.longest, *(e.attr for e in extents if e.op == "const")])
        return extents


def known(expr: Expr) -> Expr:
    """A constant in place of an expression that reads only data."""
    if expr.op == "const" or expr.free or not ir.is_fixed(expr):
        return expr
    return ir.const(codegen.evaluate(expr).item())


def require(
    condition: Operand, describe: Callable[..., str], *values: Operand, fatal: bool = True
) -> None:
    current().require(condition, describe, *values, fatal=fatal)


def common_extent(a: Extent, b: Extent, wording: str) -> Extent:
    """The one size of two that must be equal. `wording` has a `{}` for each."""
    require(ir.equal(a, b), lambda m, n: wording.format(int(m), int(n)), a, b)
    return b if isinstance(b, int) and not isinstance(a, int) else a


def resized(value: Value, shape: Sequence[Extent]) -> Value:
    """A value under a shape that has been checked to equal its own."""
    return value if value.shape == tuple(shape) else Value.build(value.kind, shape, value.at)


def same_size(values: Sequence[Value], subject: str) -> list[Value]:
    """The values, all of one shape apart from scalars."""
    shapes = [value.shape for value in values if value.shape]
    shape = shapes[0] if shapes else ()
    for other in shapes[1:]:
        wording = f"{subject} differ in size: {{}} and {{}}"
        shape = tuple(common_extent(a, b, wording) for a, b in zip(shape, other))
    return [resized(value, shape) if value.shape else value for value in values]
