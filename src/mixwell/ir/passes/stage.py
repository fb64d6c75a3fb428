"""Compute each value as seldom as it changes, and write reductions as loops.

What depends only on data becomes a table, filled once. What a loop does not change moves out of
it, as a scalar or as a table over the subscripts that it does depend on. This comes before
differentiation, so that the chain rule too is applied outside the loop.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from mixwell.ir import designs, products
from mixwell.ir.arithmetic import affine, select
from mixwell.ir.available import Available
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.elementary import power_by_logarithm
from mixwell.ir.expr import BOOL, FLOAT, INT, PRIMITIVES, Expr, Index, cast
from mixwell.ir.passes.activity import active_buffers
from mixwell.ir.statements import (
    RESULT,
    Body,
    Declare,
    For,
    Statement,
    Store,
    While,
    declared_in,
    held,
    map_expressions,
    nest,
    reads_of,
    writes_of,
)
from mixwell.ir.tables import fit
from mixwell.ir.tensor import Tensor
from mixwell.ir.traverse import identity_of, rebuild, substitute, transform, walk

_SMALL_TABLE = 2**20  # A table may have this many elements, or as many as the data that it reads.
_WORTH_MOVING = {FLOAT: 1, BOOL: 4, INT: 10}  # The least cost, out of a loop into a scalar.
_WORTH_A_TABLE = 6
_WORTH_SHARING = 16


def stage(body: Body, evaluate: designs.Evaluate) -> Body:
    inputs = [b for b in reads_of(body) - declared_in(body) if b.roots and b.type is FLOAT]
    active = active_buffers(body, inputs)
    done: dict[Expr, Expr] = {}

    def is_active(node: Expr) -> bool:
        return not active.isdisjoint(node.reads)

    def reciprocal(node: Expr) -> Expr | None:
        # Only where a continuous unknown enters, so that whole numbers still divide exactly.
        return node.args[0] * (1 / node.args[1]) if node.op == "div" else None

    stager = _Stager(evaluate)
    stager.statements(map_expressions(body, lambda e: transform(e, reciprocal, is_active, done)))
    return tuple(stager.scopes[0].body)


def tabulated(expr: Expr, indices: Sequence[Index]) -> Expr | None:
    """A load of the fixed table of `expr` over its free indices, in this order, unless too big."""
    largest = max([_SMALL_TABLE, *(buffer.size for buffer in expr.reads)])
    if not 0 < math.prod(index.size for index in indices) <= largest:
        return None
    return Tensor.over(indices, expr).stored("table", always=True).at(*indices)


def _is_plain(node: Expr) -> bool:
    """Whether a fixed expression is no dearer than a load from a table of it."""
    if node.op == "not_equal" and node.args[1].equals(0):
        return _is_plain(node.args[0])
    if node.op == "load":
        return all(isinstance(term, Index) for part in node.args for term in affine(part)[0])
    return not node.reads and node.cost < 10 and all(n.op != "reduce" for n in walk([node]))


@dataclass
class _Scope:
    index: Index | None = None
    whole: bool = False  # Whether the loop runs over all or nearly all of its index's range.
    serial: bool = False  # Whether a pass may read what an earlier one wrote.
    writes: frozenset[Buffer] = frozenset()
    body: list[Statement] = field(default_factory=list)

    def changes(self, node: Expr) -> bool:
        return self.index in node.free or not self.writes.isdisjoint(node.reads)


class _Stager:
    def __init__(self, evaluate: designs.Evaluate) -> None:
        self.evaluate = evaluate
        self.designs: dict[Expr, designs.Design | None] = {}
        self.scopes = [_Scope()]
        self.known: Available[Expr] = Available()
        # For what some table reads, the greatest cost of an element of such a table.
        self.tabled: dict[frozenset[Buffer], float] = {}
        self.lookups: dict[tuple[Expr, Index], frozenset[tuple[Expr, int]] | None] = {}

    def statements(self, body: Body) -> None:
        for statement in body:
            if isinstance(statement, While):
                self._while(statement)
                continue
            staged = statement.mapped(self._whole_expression)
            if isinstance(statement, For):
                self.known.forget(statement.writes)
                whole = staged.expressions[0].op == staged.expressions[1].op == "const"
                scope = _Scope(statement.index, whole, bool(statement.reads & statement.writes))
                staged = staged.with_bodies([self._nested(statement.body, scope)])
            elif statement.bodies:
                staged = staged.with_bodies([self._nested(b, _Scope()) for b in statement.bodies])
            elif isinstance(statement, Store) and self._is_worth_sharing(statement):
                kept = self._hold(statement.value, staged.expressions[-1])
                staged = replace(statement, at=tuple(staged.expressions[:-1]), value=kept)
            self.scopes[-1].body.append(staged)
            self.known.forget(statement.writes)

    def _is_worth_sharing(self, store: Store) -> bool:
        """Outside loops, later statements often build on a value: they should not redo it."""
        value = store.value
        costly = value.cost >= _WORTH_SHARING and value.op not in ("random", "reduce")
        return len(self.scopes) == 1 and costly and store.buffer is not RESULT

    def _while(self, loop: While) -> None:
        if any(node.op == "reduce" for node in walk([loop.condition])):
            flag = Buffer("again", (), INT)
            test = Store(flag, (), cast(loop.condition, INT))
            simple = While(loop.index, cast(flag[()], BOOL), (*loop.body, test))
            self.statements((Declare(flag), test, simple))
            return
        self.known.forget(loop.writes)
        body = self._nested(loop.body, _Scope(loop.index))
        self.scopes[-1].body.append(loop.with_bodies([body]))

    def _nested(self, body: Body, scope: _Scope) -> Body:
        scope.writes = writes_of(body)
        self.scopes.append(scope)
        with self.known.scope():
            self.statements(body)
        self.scopes.pop()
        return tuple(scope.body)

    @contextmanager
    def _outside(self, depth: int) -> Iterator[None]:
        """Write, for a while, just ahead of the scope at this depth."""
        scopes, self.scopes = self.scopes, self.scopes[:depth]
        with self.known.outside(depth):
            yield
        self.scopes = scopes

    def _whole_expression(self, expr: Expr) -> Expr:
        # Inner reductions come first, so that a long chain of them needs no deep recursion.
        bound = {scope.index for scope in self.scopes}
        known = self.known.values
        if expr.cost > 1000:
            for node in walk([expr], lambda node: node not in known and not is_fixed(node)):
                if node.op == "reduce" and node.free <= bound:
                    self._expression(node)
        return self._expression(expr)

    def _expression(self, expr: Expr) -> Expr:
        moves: dict[Expr, Callable[[], Expr] | None] = {}

        def stays(node: Expr) -> bool:
            moves[node] = self._move(node)
            return moves[node] is None

        results: dict[Expr, Expr] = {}
        for node in walk([expr], stays):
            move = moves[node]
            results[node] = move() if move else rebuild(node, [results[a] for a in node.args])
        return results[expr]

    def _move(self, node: Expr) -> Callable[[], Expr] | None:
        """How to get a node from somewhere else, or None if it is best computed in place."""
        if node.op in ("const", "index", "random"):
            return None
        if node.op == "flow":  # It names an element, whose value is of no use in its place.
            return lambda: node
        if (value := self.known.values.get(node)) is not None:
            return lambda: value
        if is_fixed(node):
            indices = [s.index for s in self.scopes if s.index is not None and s.index in node.free]
            if _is_plain(node):
                return lambda: node
            if (table := tabulated(node, indices)) is not None:
                return lambda: table
        loops = [depth for depth, scope in enumerate(self.scopes) if scope.index is not None]
        home = max((d for d, scope in enumerate(self.scopes) if scope.changes(node)), default=0)
        escapes = [depth for depth in loops if depth > home]
        if escapes and (node.cost >= _WORTH_MOVING[node.type] or node.op == "reduce"):
            return lambda: self._hoist(node, escapes[0])
        if node.op == "reduce" and (move := self._move_to_product(node, loops)) is not None:
            return move
        if loops and node.cost >= _WORTH_A_TABLE and node.type is FLOAT:
            move = self._move_to_table(node, loops)
            if move is not None:
                return move
        if loops and (other := self._with_steady_parts(node, loops[-1])) is not None:
            return lambda: self._expression(other)
        return (lambda: self._reduction(node)) if node.op == "reduce" else None

    def _with_steady_parts(self, node: Expr, depth: int) -> Expr | None:
        """Another form of a dear operation, most of which can leave the loop at this depth."""
        if node.op not in PRIMITIVES or PRIMITIVES[node.op].cost < _WORTH_A_TABLE:
            return None

        def is_steady(part: Expr) -> bool:
            return not any(scope.changes(part) for scope in self.scopes[depth:])

        if node.op == "power" and (is_fixed(node.args[0]) or is_steady(node.args[0])):
            is_whole = all(arg.op == "to_float" for arg in node.args)  # And so may be exact.
            return None if is_whole else power_by_logarithm(*node.args)
        # log(t < change ? early : late)
        match [arg for arg in node.args if not is_steady(arg)]:
            case [choice] if choice.op == "select" and all(map(is_steady, choice.args[1:])):
                cases = ([b if a is choice else a for a in node.args] for b in choice.args[1:])
                return select(choice.args[0], *(rebuild(node, args) for args in cases))
        return None

    def _move_to_product(self, node: Expr, loops: list[int]) -> Callable[[], Expr] | None:
        """An element of a product with a matrix: the whole product, ahead of its loops."""
        depths = [depth for depth in loops if self.scopes[depth].index in node.free][-2:]
        scopes = [self.scopes[depth] for depth in depths]
        keys = [
            s.index
            for s in scopes
            if s.whole and s.writes.isdisjoint(node.reads) and s.index is not None
        ]
        if len(keys) == 2 and products.is_worth_blocking(node, *keys):
            tensor = Tensor.over(keys, node)
            fill = functools.partial(products.filling, product=tensor)
            return lambda: self._table(tensor, depths[0], fill).at(*keys)
        if not keys or keys[-1] is not scopes[-1].index or designs.row_index(node) is not keys[-1]:
            return None
        whole = Tensor.over(keys[-1:], node).body
        if whole not in self.designs:
            self.designs[whole] = designs.Design.of(node, keys[-1], self.evaluate)
        if (design := self.designs[whole]) is None:
            return None
        return lambda: self._table(design.distinct, depths[-1], design.filling).at(
            self._expression(fit(design.place, keys[-1:]))
        )

    def _move_to_table(self, node: Expr, loops: list[int]) -> Callable[[], Expr] | None:
        own = [s.index for s in self.scopes if s.index is not None and s.index in node.free]
        # Looking for a node among the tables rebuilds all of it, so most are ruled out first.
        may_be_tabled = _WORTH_SHARING <= node.cost <= 2 * self.tabled.get(node.reads, 0)
        for keys in (own, own[1:] + own[:1]) if may_be_tabled else ():
            tensor = Tensor.over(keys, node)
            if keys and tensor.body in self.known.values:
                return lambda: Tensor(tensor.shape, self.known.values[tensor.body]).at(*keys)
        # log(sd[k]) inside loops over i and k: a table over k, ahead of the loop over i.
        for depth in loops:
            outer = self.scopes[depth]
            inner = [s for s in self.scopes[depth + 1 :] if s.changes(node)]
            keys = [scope.index for scope in inner if scope.index is not None and scope.whole]
            if len(keys) < len(inner):
                continue
            # What a recurrence does not carry: a table too, which a vector loop can fill.
            if outer.serial and outer.whole and outer.index in node.free and outer.index.size >= 8:
                keys.append(outer.index)
                inner.append(outer)
            elif outer.changes(node) or not keys:
                continue
            if all(scope.writes.isdisjoint(node.reads) for scope in inner) and (
                math.prod(key.size for key in keys) <= _SMALL_TABLE
            ):
                return lambda: self._table(Tensor.over(keys, node), depth).at(*keys)
        # log(sd[group[i]]): a table over the groups.
        depth = loops[-1]
        loop = self.scopes[depth]
        assert loop.index is not None
        if any(scope.changes(node) for scope in self.scopes[depth + 1 :]):
            return None
        lookups = self._lookups(node, loop)
        if lookups is None or len(lookups) != 1:
            return None
        [(key, extent)] = lookups
        if 2 * extent > loop.index.size or key.op == "index":
            return None
        index = Index(extent)
        body = transform(node, lambda part: None, loop.changes, {key: index})
        return lambda: self._table(Tensor.over([index], body), depth).at(self._expression(key))

    def _lookups(self, expr: Expr, loop: _Scope) -> frozenset[tuple[Expr, int]] | None:
        """The subscripts, with their extents, if only through those does the loop change it."""
        index = loop.index
        assert index is not None

        def is_open(node: Expr) -> bool:
            return (node, index) not in self.lookups and node.op != "load" and loop.changes(node)

        for node in walk([expr], is_open):
            if (node, index) in self.lookups:
                continue
            found: frozenset[tuple[Expr, int]] | None = None
            if not loop.changes(node):
                found = frozenset()
            elif node.op == "load" and node.attr not in loop.writes:
                pairs = zip(node.args, node.attr.shape)
                found = frozenset(pair for pair in pairs if loop.changes(pair[0]))
            elif node.op not in ("load", "index", "reduce"):
                parts = [self.lookups[arg, index] for arg in node.args]
                found = None if None in parts else frozenset().union(*filter(None, parts))
            self.lookups[node, index] = found
        return self.lookups[expr, index]

    def _table(
        self, tensor: Tensor, depth: int, filling: Callable[[Buffer], Body] | None = None
    ) -> Tensor:
        """The tensor, stored ahead of the scope at this depth unless it is there already."""
        if tensor.body not in self.known.values:
            indices = tuple(Index(extent) for extent in tensor.shape)
            table = Buffer("hoisted", [index.size for index in indices], once=True)
            fill = nest(indices, [Store(table, indices, tensor.at(*indices))])
            if filling is not None:
                fill = filling(table)
                for scope in self.scopes[:depth]:  # What reads its locals must stay inside.
                    scope.writes |= writes_of(fill)
            with self._outside(depth):
                self.statements((Declare(table), *fill))
                self.known.put(tensor.body, Tensor.of(table).body)
            reads = tensor.body.reads
            self.tabled[reads] = max(self.tabled.get(reads, 0), tensor.body.cost)
        return Tensor(tensor.shape, self.known.values[tensor.body])

    def _hoist(self, node: Expr, depth: int) -> Expr:
        with self._outside(depth):
            value = self._expression(node)
            return value if node.op == "reduce" else self._hold(node, value)

    def _hold(self, node: Expr, value: Expr) -> Expr:
        self.known.put(node, held(cast(value, node.type), self.scopes[-1].body))
        return self.known.values[node]

    def _reduction(self, node: Expr) -> Expr:
        if node in self.known.values:
            return self.known.values[node]
        (kind, bound), (term, start, stop) = node.attr, node.args
        index = Index(bound.size)
        term = substitute(term, {bound: index})
        total = Buffer("total", (), node.type, once=kind == "add")
        if kind == "add":
            first: Body = (Declare(total, zero=True),)
            step = Store(total, (), term, accumulate=True)
        else:
            first = (Declare(total), Store(total, (), identity_of(kind, term)))
            step = Store(total, (), PRIMITIVES[kind](total[()], term))
            if kind == "maximum" and term.op == "detach":  # A mere shift need not pass NaN on.
                step = Store(total, (), select(term > total[()], term, total[()]))
        self.statements((*first, For(index, start, stop, (step,))))
        self.known.put(node, total[()])
        return total[()]
