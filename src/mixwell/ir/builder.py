"""Writing statements in ordinary Python, and packing them into blocks of the dataflow graph.

Inside `with recording() as body`, the functions here append to `body`. A load is read where a
statement uses it, not where Python made it: `hold` a value that must survive a later store.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mixwell.ir.arithmetic import maximum
from mixwell.ir.buffer import Block, Buffer, roots_of
from mixwell.ir.expr import (
    BOOL,
    FLOAT,
    INT,
    Expr,
    Index,
    Operand,
    Type,
    cast,
    const,
    in_order,
    intern,
    serials,
)
from mixwell.ir.statements import (
    RESULT,
    STREAM,
    Across,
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
    free_in,
    nest,
    reads_of,
    writes_of,
)

if TYPE_CHECKING:
    from mixwell.native.routine import Routine


@dataclass(frozen=True)
class _Scope:
    body: list[Statement]
    loops: frozenset[Index]  # The indices of the loops being written around this point.
    mutable: set[Buffer]  # What this recording has declared or stored to so far.
    plates: frozenset[Index] = frozenset()  # Those of the loops that blocks may be batched over.


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _current() -> _Scope:
    scope = _scope.get()
    if scope is None:
        raise RuntimeError("statements can be written only inside `recording()`")
    return scope


@contextmanager
def _entered(scope: _Scope | None) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def recording(mutable: Iterable[Buffer] = ()) -> Iterator[list[Statement]]:
    """Collect statements, apart from any recording around this one.

    Args:
        mutable: Buffers from outside that the statements will store to. Whatever depends on them
            is then computed in place, and not once ahead of the statements.
    """
    scope = _Scope([], frozenset(), set(mutable))
    with _entered(scope):
        yield scope.body


@contextmanager
def nested(*indices: Index, plate: bool = False) -> Iterator[list[Statement]]:
    """Collect statements that the caller will put in the current recording, in these loops.

    Args:
        plate: Keep what depends on these indices, but on nothing stored, in the graph.
    """
    outer = _scope.get() or _Scope([], frozenset(), set())
    plates = outer.plates.union(indices) if plate else outer.plates
    scope = _Scope([], outer.loops.union(indices), outer.mutable, plates)
    with _entered(scope):
        yield scope.body


def batching(indices: Iterable[Index]) -> AbstractContextManager[list[Statement]]:
    """Collect statements for `enclose`, which will loop over any of these indices that are free.

    What is enclosed inside them must then not loop over those indices again.
    """
    scope = _scope.get()
    return nested(*(i for i in indices if scope is None or i not in scope.loops), plate=True)


def emit(*statements: Statement) -> None:
    scope = _current()
    scope.body.extend(statements)
    scope.mutable.update(writes_of(statements))


def local(
    shape: Sequence[Operand] = (),
    type: Type = FLOAT,
    *,
    zero: bool = False,
    once: bool = False,
    name: str = "local",
) -> Buffer:
    """Declare a buffer, as large as any value of `shape` needs. See `Buffer` for `once`."""
    buffer = Buffer(name, [Index(extent).size for extent in shape], type, once=once)
    emit(Declare(buffer, zero))
    return buffer


def store(buffer: Buffer, at: Operand | Sequence[Operand], value: Operand) -> None:
    emit(Store(buffer, buffer.subscripts(at), cast(value, buffer.type)))


def accumulate(buffer: Buffer, at: Operand | Sequence[Operand], value: Operand) -> None:
    if not const(value).equals(0):
        emit(Store(buffer, buffer.subscripts(at), cast(value, buffer.type), accumulate=True))


def add_to_result(value: Operand) -> None:
    accumulate(RESULT, (), value)


def hold(value: Operand) -> Expr:
    """The value as it is at this point, whatever is stored later."""
    value = const(value)
    if not value.reads and value.op != "random":
        return value
    buffer = local((), value.type, once=True)
    store(buffer, (), value)
    buffer.span = value.span
    return cast(buffer[()], value.type)


def random(name: str, *parameters: Operand) -> Expr:
    """A fresh draw, as a float, from one of the generators in `mixwell.native.random`."""
    attr = (name, next(serials))
    args = tuple(cast(parameter, FLOAT) for parameter in parameters)
    return hold(intern("random", FLOAT, args, attr, attr, cost=20))


def check(condition: Operand, fault: Fault, *values: Operand) -> None:
    if not const(condition).equals(True):
        emit(Check(cast(condition, BOOL), fault, tuple(cast(value, FLOAT) for value in values)))


def call(routine: Routine, input: Buffer, size: int, adjoint: Routine | None = None) -> Buffer:
    """Call a routine on a local vector, and give the local vector of `size` that it fills."""
    output = local([size], once=True)
    emit(Call(routine, input, output, adjoint))
    return output


@contextmanager
def loop(stop: Operand, start: Operand = 0, *, backwards: bool = False) -> Iterator[Expr]:
    """`for i in range(start, stop)`, or the same values from the last to the first."""
    first, end = cast(start, INT), cast(stop, INT)
    shift = const(0)
    if first.span[0] < 0:  # An index is never negative.
        shift = hold(first)
        first, end = const(0), maximum(end - shift, 0)
    index = Index(end)
    with nested(index) as body:
        yield index + shift
    if body:
        emit(For(index, first, end, tuple(body), backwards))


@contextmanager
def across(stop: Operand, start: Operand = 0) -> Iterator[Expr]:
    """A `loop` that is meant for vector lanes. Its `start` must not be negative."""
    index = Index(stop)
    with nested(index) as body:
        yield index
    emit(Across(index, cast(start, INT), cast(stop, INT), tuple(body)))


@contextmanager
def loops(indices: Sequence[Index]) -> Iterator[None]:
    """Loops over the whole range of indices that exist already, such as a factor's plate."""
    with nested(*indices) as body:
        yield
    if body:
        emit(*nest(indices, body))


@contextmanager
def repeat(condition: Operand, limit: int = 10**9) -> Iterator[Expr]:
    """`while condition`, giving the count of passes so far. Reaching `limit` is fatal."""
    index = Index(limit)
    with nested(index) as body:
        yield index
    emit(While(index, cast(condition, BOOL), tuple(body)))


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    with nested() as body:
        yield
    emit(If(cast(condition, BOOL), tuple(body)))


@contextmanager
def otherwise() -> Iterator[None]:
    """The other branch of the `when` that has just ended."""
    branch = _current().body.pop()
    assert isinstance(branch, If)
    with nested() as body:
        yield
    emit(replace(branch, otherwise=tuple(body)))


@contextmanager
def adjoint() -> Iterator[None]:
    """The adjoint of the `when(True)` that has just ended. See `WithAdjoint`."""
    with otherwise():
        yield
    branch = _current().body.pop()
    assert isinstance(branch, If)
    emit(WithAdjoint(branch.condition, branch.then, branch.otherwise))


def is_in_flux(reads: Iterable[Buffer], free: Iterable[Index] = ()) -> bool:
    """Whether something with these inputs must be computed at this point of a recording."""
    scope = _scope.get()
    if scope is None:
        return False
    looped = scope.loops - scope.plates
    return not (scope.mutable.isdisjoint(roots_of(reads)) and looped.isdisjoint(free))


def enclose(
    body: Sequence[Statement],
    results: Iterable[Buffer],
    indices: Iterable[Index] = (),
    in_place: bool = False,
) -> Callable[[Expr], Expr]:
    """Make self-contained statements into the source of the locals that they leave behind.

    They become a block of the graph, unless they depend on the recording in progress, and then go
    into it. They run once for each value of any index that no loop binds.

    Args:
        results: The buffers that will be read afterwards.
        indices: Further indices to run over, for statements that draw or print.
        in_place: Put them in the recording, whatever they depend on.

    Returns:
        What to put each expression through, so that it reads the results in their new places.
    """
    declared = declared_in(body)
    inputs, free = reads_of(body) - declared, free_in(body).union(indices)
    outside = writes_of(body) - declared
    in_place = in_place or bool(outside) or is_in_flux(inputs, free)
    batch = tuple(in_order(free - _current().loops if in_place else free))
    leading = [index.size for index in batch]
    outputs = {
        old: Buffer(old.name, [*leading, *old.shape], old.type, once=old.once)
        for old in in_order(declared.intersection(results))
    }
    for old, new in outputs.items():
        new.span = old.span if new.size else new.span
    relocation = Relocation({old: (new, batch) for old, new in outputs.items()})
    moved = relocation.body(body)
    if in_place:
        assert outside <= {STREAM}, "enclosed statements may store only to their own locals"
        emit(*map(Declare, outputs.values()), *nest(batch, moved))
    else:
        make_block(batch, moved, tuple(outputs.values()))
    return relocation.expression


def make_block(
    indices: Sequence[Index], body: Sequence[Statement], outputs: Sequence[Buffer]
) -> Block:
    """Make `body` the source of `outputs`, which it writes but does not declare."""
    inputs = tuple(in_order(reads_of(body) - declared_in(body) - set(outputs)))
    block = Block(tuple(indices), tuple(body), tuple(outputs), inputs)
    for output in outputs:
        output.source, output.roots = block, roots_of(inputs)
    return block
