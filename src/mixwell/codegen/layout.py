"""Turn local arrays so that the axis most worth running in lanes is the contiguous one."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from mixwell import ir
from mixwell.codegen.cost import passes
from mixwell.codegen.lanes import is_parallel, squared
from mixwell.ir import Buffer, Expr, Index
from mixwell.ir.statements import Body, Call, Declare, For, Statement, Store, every

_SMALLEST = 64  # A smaller array is not worth planning twice for.


def turned(body: Body, lanes: int) -> Body | None:
    """The statements with some arrays' axes reordered, or None if all are best as they are."""
    statements = list(every(body))
    movable = {s.buffer for s in statements if isinstance(s, Declare) and len(s.buffer.shape) > 1}
    movable = {buffer for buffer in movable if buffer.size >= _SMALLEST}
    movable -= {b for s in statements if isinstance(s, Call) for b in (s.input, s.output)}
    votes: defaultdict[Buffer, Counter[int]] = defaultdict(Counter)

    def count(statements: Body, times: float, fill: dict[Index, float]) -> None:
        for statement in statements:
            if movable.isdisjoint(statement.reads | statement.writes) and not statement.bodies:
                continue
            for buffer, at in _elements(statement):
                for axis, part in enumerate(at if buffer in movable else ()):
                    along = [fill.get(i, 0) for i in part.free if _steps_by_one(part, i)]
                    votes[buffer][axis] += round(times * max(along, default=0))
            inner, repeats = fill, 1.0
            if isinstance(statement, For):
                repeats = passes(statement)
                if repeats > 2 and is_parallel(squared(statement)):
                    inner = {**fill, statement.index: repeats / (-(-repeats // lanes) * lanes)}
            for nested in statement.bodies:
                count(nested, times * repeats, inner)

    count(body if movable else (), 1, {})
    moves: dict[Buffer, tuple[Buffer, int]] = {}
    for buffer, counts in votes.items():
        [(axis, best)] = counts.most_common(1)
        if best > 1.2 * counts[len(buffer.shape) - 1]:
            other = Buffer(buffer.name, _moved(buffer.shape, axis), buffer.type, once=buffer.once)
            other.span = buffer.span
            moves[buffer] = other, axis
    return _applied(body, moves, {}) if moves else None


def _steps_by_one(subscript: Expr, index: Index) -> bool:
    return index not in (subscript - index).free or index not in (subscript + index).free


def _elements(statement: Statement) -> list[tuple[Buffer, tuple[Expr, ...]]]:
    nodes = ir.walk(statement.expressions, lambda node: bool(node.reads))
    loads = [(node.attr, node.args) for node in nodes if node.op == "load"]
    return [*loads, (statement.buffer, statement.at)] if isinstance(statement, Store) else loads


def _moved(parts: tuple, axis: int) -> tuple:
    return (*parts[:axis], *parts[axis + 1 :], parts[axis])


def _applied(body: Body, moves: dict[Buffer, tuple[Buffer, int]], done: dict[Expr, Expr]) -> Body:
    def load(node: Expr) -> Expr | None:
        if node.op != "load" or node.attr not in moves:
            return None
        buffer, axis = moves[node.attr]
        return buffer[_moved(node.args, axis)]

    def rewritten(expr: Expr) -> Expr:
        return ir.transform(expr, load, lambda node: not node.reads.isdisjoint(moves), done)

    statements = []
    for statement in body:
        statement = statement.mapped(rewritten, lambda nested: _applied(nested, moves, done))
        if isinstance(statement, Declare) and statement.buffer in moves:
            statement = replace(statement, buffer=moves[statement.buffer][0])
        elif isinstance(statement, Store) and statement.buffer in moves:
            buffer, axis = moves[statement.buffer]
            statement = replace(statement, buffer=buffer, at=_moved(statement.at, axis))
        statements.append(statement)
    return tuple(statements)
