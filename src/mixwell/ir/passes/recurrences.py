"""Have a recurrence carry its values on the scale on which a pass is cheapest.

A variance is carried in place of the standard deviation that is squared again, a logarithm in
place of an exponential, and probabilities in place of the logarithms that a forward algorithm
sums. Whatever else reads the values converts them back, mostly in a vector loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from mixwell.ir.arithmetic import sqrt, square
from mixwell.ir.buffer import Buffer
from mixwell.ir.elementary import exp, is_log_sum, log
from mixwell.ir.expr import FLOAT, Expr, Index
from mixwell.ir.passes.log_space import out_of_log_space
from mixwell.ir.passes.prune import prune
from mixwell.ir.special.signs import is_never_negative
from mixwell.ir.statements import (
    Body,
    Call,
    Declare,
    For,
    Statement,
    Store,
    While,
    WithAdjoint,
    every,
    map_expressions,
    nest,
    writes_of,
)
from mixwell.ir.traverse import substitute, transform, walk

_FEWEST_PASSES = 8
#: Functions that are never negative, each with its inverse.
_SCALES: dict[str, tuple[Callable[..., Expr], Callable[..., Expr]]] = {
    "sqrt": (sqrt, square),
    "exp": (exp, log),
}


def rescale_recurrences(body: Body) -> Body:
    candidates = [store for store in _recurring(body) if store.value.op in _SCALES]
    for buffer, op in dict.fromkeys((store.buffer, store.value.op) for store in candidates):
        body = _carrying_argument(body, buffer, op)
    body = _forwarded_in_recurrences(body, carried=False)
    if any(_sums_logarithms(store.value) for store in _recurring(body)):
        plain = _forwarded_in_recurrences(body, carried=True)
        sums = [store.buffer for store in _recurring(plain) if _sums_logarithms(store.value)]
        for cycle in dict.fromkeys(_cycle(plain, buffer) for buffer in sums):
            if _are_local(plain, cycle) and (linear := out_of_log_space(plain, cycle)):
                body = plain = linear
    return body


def _is_recurrence(statement: Statement) -> bool:
    """Whether it is a long loop whose passes may read what earlier ones wrote."""
    is_long = isinstance(statement, (For, While)) and statement.index.size >= _FEWEST_PASSES
    return is_long and bool(statement.reads & statement.writes)


def _recurring(body: Body) -> Iterator[Store]:
    for statement in body:
        if _is_recurrence(statement):
            yield from (s for s in every([statement]) if isinstance(s, Store))
        else:
            for nested in statement.bodies:
                yield from _recurring(nested)


def _sums_logarithms(value: Expr) -> bool:
    return any(map(is_log_sum, walk([value], lambda node: node.op != "load")))


def _cycle(body: Body, buffer: Buffer) -> frozenset[Buffer]:
    """The buffers that both feed this one and are fed by it."""
    sources: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
    sinks: defaultdict[Buffer, set[Buffer]] = defaultdict(set)
    for store in every(body):
        if isinstance(store, Store) and store.buffer.type is FLOAT:
            sources[store.buffer] |= store.value.reads
            for source in store.value.reads:
                sinks[source].add(store.buffer)

    def reached(edges: Mapping[Buffer, set[Buffer]]) -> set[Buffer]:
        found, pending = set(), list(edges[buffer])
        while pending:
            if (other := pending.pop()) not in found:
                found.add(other)
                pending += edges[other]
        return found

    return frozenset(reached(sources) & reached(sinks))


def _are_local(body: Body, buffers: frozenset[Buffer]) -> bool:
    """Whether there are any, and nothing but these statements' loads and stores sees them."""
    statements = list(every(body))
    declared = {s.buffer for s in statements if isinstance(s, Declare)}
    passed = {
        b for s in statements if isinstance(s, Call | WithAdjoint) for b in s.reads | s.writes
    }
    return bool(buffers) and buffers <= declared - passed


def _carrying_argument(body: Body, buffer: Buffer, op: str) -> Body:
    """Store `x` in place of `op(x)`, if the recurrence then has no use for `op` at all."""
    function, inverse = _SCALES[op]
    cycle = _cycle(body, buffer)
    stores = [s for s in every(body) if isinstance(s, Store) and s.buffer in cycle]
    if not _are_local(body, cycle) or any(s.accumulate for s in stores if s.buffer is buffer):
        return body
    own = [store.value for store in stores if store.buffer is buffer]
    # A square root would have made a negative number NaN, and so all that follows it.
    signed = [value for value in own if value.op != op or op == "sqrt"]
    values = [value.args[0] if value.op == op else value for value in signed]
    if not all(is_never_negative(value, _stored_values(body, buffer)) for value in values):
        return body
    inner = Buffer(buffer.name, buffer.shape, once=buffer.once)

    def is_root(node: Expr) -> bool:
        return node.op == "sqrt" and node.args[0].op == "load" and node.args[0].attr is inner

    def converted(node: Expr) -> Expr | None:
        if node.op == "load" and node.attr is buffer:
            return function(inner[node.args])
        if node.op == "mul" and node.args[0] is node.args[1]:
            base = node.args[0]
            if base.op == "div" and is_root(base.args[1]):
                return square(base.args[0]) / base.args[1].args[0]
            return base.args[0] if is_root(base) else None
        if node.op == "mul" and is_root(root := node.args[1]) and node.args[0].op == "mul":
            factor, other = node.args[0].args
            return factor * root.args[0] if other is root else None
        return None

    done: dict[Expr, Expr] = {}

    def rewritten(expr: Expr) -> Expr:
        return transform(expr, converted, lambda node: buffer in node.reads, done)

    def moved(statements: Body) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, Declare) and statement.buffer is buffer:
                yield Declare(inner)
                axes = tuple(map(Index, buffer.shape))
                yield from nest(axes, [Store(inner, axes, inverse(0.0))] * statement.zero)
            elif isinstance(statement, Store) and statement.buffer is buffer:
                value = statement.value
                value = value.args[0] if value.op == op else inverse(value)
                yield replace(statement, buffer=inner, value=value).mapped(rewritten)
            else:
                yield statement.mapped(rewritten, moved)

    carried = [rewritten(store.value) for store in stores]
    if any(
        n.op == op and n.args[0].op == "load" and n.args[0].attr is inner for n in walk(carried)
    ):
        return body
    return tuple(moved(body))


def _stored_values(body: Body, settled: Buffer) -> Callable[[Buffer], list[Expr] | None]:
    """Gives all that is stored or added to a local. One buffer's values need no looking at."""
    values: dict[Buffer, list[Expr]] = {}
    for statement in every(body):
        if isinstance(statement, Declare):
            values.setdefault(statement.buffer, [])
        elif isinstance(statement, Store) and statement.buffer in values:
            values[statement.buffer].append(statement.value)
        elif isinstance(statement, Call):
            values.pop(statement.output, None)
    return (values | {settled: []}).get


def _forwarded_in_recurrences(body: Body, carried: bool) -> Body:
    """Read what was just put in a scalar or a vector straight from its expression.

    Args:
        carried: Also where that depends on the pass before. Others can then leave the loop.
    """

    def forward(body: Body, changing: frozenset[Buffer]) -> Iterator[Statement]:
        known: dict[Buffer, tuple[tuple[Index, ...], Expr]] = {}

        def written_out(node: Expr) -> Expr | None:
            if node.op != "load" or node.attr not in known:
                return None
            indices, value = known[node.attr]
            return substitute(value, dict(zip(indices, node.args)))

        def rewritten(expr: Expr) -> Expr:
            return transform(expr, written_out, lambda node: not node.reads.isdisjoint(known))

        for old in body:
            written = old.writes
            stale = [b for b, (_, v) in known.items() if b in written or v.reads & written]
            for buffer in stale if old.bodies else ():
                del known[buffer]
            [new] = map_expressions([old], rewritten) if old.reads & known.keys() else [old]
            new = new.with_bodies([tuple(forward(b, changing)) for b in new.bodies])
            for buffer in stale:
                known.pop(buffer, None)
            if (filling := _filling(new)) and changing.isdisjoint(filling[0].value.reads):
                known[filling[0].buffer] = filling[1], filling[0].value
            yield new

    def visit(statement: Statement) -> Statement:
        if not _is_recurrence(statement):
            return statement.with_bodies([tuple(map(visit, b)) for b in statement.bodies])
        if any(isinstance(inner, WithAdjoint) for inner in every([statement])):
            return statement
        changing = frozenset() if carried else writes_of(every([statement]))
        return statement.with_bodies([tuple(forward(b, changing)) for b in statement.bodies])

    return prune(tuple(map(visit, body))) if any(_recurring(body)) else body


def _filling(statement: Statement) -> tuple[Store, tuple[Index, ...]] | None:
    """The store by which a statement fills a whole buffer with plain values, and its indices."""
    store, indices = statement, tuple[Index, ...]()
    if isinstance(statement, For) and statement.body and statement.start.equals(0):
        store, indices = statement.body[-1], (statement.index,)
        if not statement.stop.equals(statement.index.size):
            return None
    if not isinstance(store, Store) or store.accumulate or store.at != indices:
        return None
    value, changed = store.value, writes_of(every([statement]))
    is_whole = store.buffer.shape == tuple(index.size for index in indices)
    is_plain = value.op != "random" and all(node.op != "reduce" for node in walk([value]))
    is_plain = is_plain and not _sums_logarithms(value) and value.type is FLOAT
    return (store, indices) if is_whole and is_plain and changed.isdisjoint(value.reads) else None
