"""Keep in registers the array elements that one pass of a recurrence hands to the next.

Otherwise each pass of `x[t] = f(x[t - 1])` waits for a store to come back from memory.
"""

from __future__ import annotations

from dataclasses import replace

from mixwell import ir
from mixwell.codegen.lanes import VectorFor, accesses
from mixwell.codegen.scans import as_scan
from mixwell.ir import Buffer, Expr
from mixwell.ir.statements import Body, Call, Declare, For, If, Statement, Store, declared_in

_MOST_ELEMENTS = 32  # Of one buffer, in one pass.

Element = tuple[Expr, ...]


def carry_in_registers(body: Body, lanes: int) -> Body:
    statements: list[Statement] = []
    for statement in body:
        if isinstance(statement, VectorFor) or not statement.bodies:
            statements.append(statement)
        elif isinstance(statement, For) and all(map(_is_plain, statement.body)):
            before, loop, after = _promoted(statement)
            statements += [*before, *as_scan(loop, lanes), *after]
        else:
            statements.append(statement.mapped(body=lambda inner: carry_in_registers(inner, lanes)))
    return tuple(statements)


def _is_plain(statement: Statement) -> bool:
    """Whether it nests nothing, or is a branch that only stores to scalars."""
    nested = (inner for body in statement.bodies for inner in body)
    return all(isinstance(statement, If) and isinstance(s, Store) and not s.at for s in nested)


def _promoted(loop: For) -> tuple[Body, For, Body]:
    """The loop, and the statements that go before and after it."""
    loads, stores = accesses(loop.body)
    registers: dict[Buffer, dict[Element, Buffer]] = {}
    for buffer in ir.in_order(set(stores) - declared_in(loop.body)):
        elements = [load.args for load in loads[buffer]] + [store.at for store in stores[buffer]]
        calls = any(buffer in s.reads | s.writes for s in loop.body if isinstance(s, Call))
        if (
            buffer.shape
            and not calls
            and _are_distinct(list(dict.fromkeys(elements)), buffer, loop)
        ):
            registers[buffer] = {at: Buffer("carried", (), buffer.type) for at in elements}
    if not registers:
        return (), loop, ()
    step = -1 if loop.backwards else 1
    first = {loop.index: loop.stop - 1 if loop.backwards else loop.start}
    beyond = {loop.index: loop.start - 1 if loop.backwards else loop.stop}
    is_entered = loop.start.op == loop.stop.op == "const" and loop.start.attr < loop.stop.attr
    before: list[Statement] = []
    entry: list[Statement] = []
    exit: list[Statement] = []
    after: list[Statement] = []
    handed: list[tuple[Buffer, Buffer]] = []
    for buffer, held in registers.items():
        written = dict.fromkeys(store.at for store in stores[buffer])
        put_off = set()  # What the next pass would store again.
        for at, register in held.items():
            register.span = buffer.span
            following = _moved(at, {loop.index: loop.index + step})
            before.append(Declare(register))
            if following not in held:
                entry.append(Store(register, (), buffer[at]))
                continue
            before.append(Store(register, (), buffer[_moved(at, first)]))
            handed += [(register, held[following])] * (following != at)
            if is_entered and at in written and following in written:
                put_off.add(following)
                after.append(Store(buffer, _moved(at, beyond), register[()]))
        exit += [Store(buffer, at, held[at][()]) for at in written if at not in put_off]
    # Every register is read before any is written, since one may feed another.
    copies = [Buffer("handed", (), source.type) for _, source in handed]
    exit += map(Declare, copies)
    exit += [Store(copy, (), source[()]) for copy, (_, source) in zip(copies, handed)]
    exit += [Store(register, (), copy[()]) for copy, (register, _) in zip(copies, handed)]
    body = (*entry, *_through(loop.body, registers), *exit)
    return tuple(before), replace(loop, body=body), tuple(after)


def _moved(at: Element, index: dict[ir.Index, Expr]) -> Element:
    return tuple(ir.substitute(part, index) for part in at)


def _are_distinct(elements: list[Element], buffer: Buffer, loop: For) -> bool:
    """Whether the subscripts are in range, and differ from each other only by constants."""
    if len(elements) > _MOST_ELEMENTS:
        return False
    for at in elements:
        for part, other, extent in zip(at, elements[0], buffer.shape):
            low, high = _span(part, loop)
            if (part - other).op != "const" or part.reads or low < 0 or high >= extent:
                return False
    return True


def _span(part: Expr, loop: For) -> tuple[float, float]:
    """A subscript's bounds, given where the loop starts."""
    start = max(int(loop.start.span[0]), 0) if loop.start.op == "const" else 0
    return ir.substitute(part, {loop.index: ir.Index(loop.index.size - start) + start}).span


def _through(body: Body, registers: dict[Buffer, dict[Element, Buffer]]) -> list[Statement]:
    """The statements, with the registers in place of the elements."""
    done: dict[Expr, Expr] = {}

    def held(node: Expr) -> Expr | None:
        is_held = node.op == "load" and node.attr in registers
        return registers[node.attr][node.args][()] if is_held else None

    def rewritten(expr: Expr) -> Expr:
        return ir.transform(expr, held, lambda node: not node.reads.isdisjoint(registers), done)

    statements: list[Statement] = []
    for statement in ir.map_expressions(body, rewritten):
        if isinstance(statement, Store) and statement.buffer in registers:
            register = registers[statement.buffer][statement.at]
            statement = replace(statement, buffer=register, at=())
        statements.append(statement)
    return statements
