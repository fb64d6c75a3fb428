"""Run a recurrence of sums and log-sum-exps, such as a forward algorithm, with no logarithm.

Each logarithm is held as that of `fraction * 2**exponent`. Every element has an exponent of its
own, in a float, so nothing underflows however far one path falls behind another. The exponentials
that are left are of what the recurrence does not carry, and staging moves those to vector loops.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.ir.arithmetic import (
    bit_and,
    bits,
    fma,
    from_bits,
    rint,
    select,
    shift_right,
    to_float,
)
from mixwell.ir.buffer import Buffer, is_fixed
from mixwell.ir.elementary import (
    BIAS,
    FRACTION_BITS,
    exp,
    is_log_sum,
    log,
    log_sum_exp_parts,
    power_of_two,
)
from mixwell.ir.expr import Expr, Index, Primitive, const, in_order
from mixwell.ir.special.signs import LOG_2
from mixwell.ir.statements import (
    Body,
    Declare,
    For,
    If,
    Statement,
    Store,
    declared_in,
    every,
    held,
    nest,
)
from mixwell.ir.traverse import substitute, transform, walk

_NOTHING = -1e290  # The exponent of zero. It is finite, so that it can be subtracted from itself.
_LEAST = -1e280  # Any exponent below this came from that one.
_ROAMING = 2.0**100  # How far a fraction may get from 1 before its exponent takes over.
_MOST_FACTORS = 4  # Two products of so many fractions are still within the range of each other.
_MOST_TERMS = 64
_STORES_PER_TERM = 2  # So many stores cost what one term of a log-sum-exp saves.

#: Terms, each with its sign.
_Sum = list[tuple[int, Expr]]


class _Scaled(NamedTuple):
    fraction: Expr
    exponent: Expr

    def times(self, other: _Scaled) -> _Scaled:
        return _Scaled(self.fraction * other.fraction, self.exponent + other.exponent)

    def inverse(self) -> _Scaled:
        return _Scaled(select(self.exponent > _LEAST, 1 / self.fraction, math.nan), -self.exponent)

    def logarithm(self) -> Expr:
        return log(self.fraction) + select(self.exponent > _LEAST, LOG_2 * self.exponent, -math.inf)


def _fraction(x: Expr, exponent: Expr) -> Expr:
    rest = fma(exponent, -LOG_2, x)  # Only rounding, or minus infinity, takes it far from zero.
    rest = select(rest < -1.0, -1.0, rest)
    return exp(select(rest > 1.0, 1.0, rest))


#: exp(x) over two to the power of an exponent that leaves it near 1.
_exp_fraction = Primitive(
    "exp_fraction",
    lambda x, exponent: np.exp(np.clip(x - LOG_2 * exponent, -1, 1)),
    partials=lambda r, x, exponent: (r, 0),
    expand=_fraction,
    cost=25,
)


def _exponential(x: Expr) -> _Scaled:
    if x.op == "select" and is_fixed(x.args[0]) and x.args[2].op == "const":  # A first row.
        return _chosen(x.args[0], *map(_exponential, x.args[1:]))
    exponent = select(x > _LEAST, rint(x * (1 / LOG_2)), _NOTHING)
    return _Scaled(_exp_fraction(x, exponent), exponent)


def _chosen(condition: Expr, first: _Scaled, second: _Scaled) -> _Scaled:
    return _Scaled(*(select(condition, *pair) for pair in zip(first, second)))


def out_of_log_space(body: Body, cycle: frozenset[Buffer]) -> Body | None:
    """The statements with these buffers scaled, unless a store to one does not suit that."""
    converter = _Converter(cycle)
    try:
        converted = tuple(converter.statements(body, 1))
    except _NotLinearError:
        return None
    return converted if converter.saving > 0 else None


class _NotLinearError(Exception):
    """A logarithm is used other than in a short sum, a log-sum-exp or a choice."""


class _Converter:
    def __init__(self, cycle: frozenset[Buffer]) -> None:
        self.cycle = cycle
        self.parts = {
            b: [Buffer(f"{b.name}_{part}", b.shape, once=b.once) for part in _Scaled._fields]
            for b in in_order(cycle)
        }
        self.passes = 1  # How often the statement in hand runs.
        self.saving = 0

    def statements(self, body: Body, passes: int) -> Iterator[Statement]:
        last = {b: s for s in body for b in s.writes & self.cycle & declared_in(body)}
        for position, statement in enumerate(body, 1):
            self.passes = passes
            if self.cycle.isdisjoint(statement.reads | statement.writes) and not statement.bodies:
                yield statement
            elif isinstance(statement, Declare):
                fraction, exponent = self.parts[statement.buffer]
                yield from (Declare(fraction), Declare(exponent, statement.zero))
                axes = tuple(map(Index, fraction.shape))
                yield from nest(axes, [Store(fraction, axes, const(1.0))]) if statement.zero else ()
            elif isinstance(statement, Store):
                yield from self._store(statement)
            else:
                inner = passes * (statement.index.size if isinstance(statement, For) else 1)
                bodies = [tuple(self.statements(nested, inner)) for nested in statement.bodies]
                yield statement.mapped(self._as_written).with_bodies(bodies)
            for buffer in in_order(b for b, writer in last.items() if writer is statement):
                if buffer.size > 1 and _count_of_reads(buffer, body[position:]) > buffer.size:
                    axes = tuple(map(Index, buffer.shape))
                    yield Declare(buffer)
                    yield from nest(axes, [Store(buffer, axes, self._as_written(buffer[axes]))])
                    self.cycle -= {buffer}

    def _is_carried(self, node: Expr) -> bool:
        return not self.cycle.isdisjoint(node.reads)

    def _load(self, node: Expr) -> _Scaled:
        at = tuple(map(self._as_written, node.args))
        return _Scaled(*(part[at] for part in self.parts[node.attr]))

    def _as_written(self, expr: Expr, done: dict[Expr, Expr] | None = None) -> Expr:
        def logarithm(node: Expr) -> Expr | None:
            is_scaled = node.op == "load" and node.attr in self.cycle
            return self._load(node).logarithm() if is_scaled else None

        return transform(expr, logarithm, self._is_carried, done)

    def _store(self, store: Store) -> list[Statement]:
        into: list[Statement] = []
        if store.buffer not in self.cycle:
            done: dict[Expr, Expr] = {}
            for node in walk([store.value], lambda n: n.op != "reduce" and not is_log_sum(n)):
                if is_log_sum(node) and self._is_carried(node):
                    done[node] = self._logarithm(node, into)
            return [*into, store.mapped(lambda expr: self._as_written(expr, done))]
        value = store.buffer[store.at] + store.value if store.accumulate else store.value
        scaled = self._product(_terms(value), into)
        if self._is_carried(value) and value.op != "load":
            scaled = _kept_in_range(scaled, into)
            self.saving -= self.passes
        # Both parts are worked out before either is stored, as each may read the other.
        at = tuple(held(self._as_written(e), into) if self._is_carried(e) else e for e in store.at)
        fraction, exponent = self.parts[store.buffer]
        last = held(scaled.exponent, into) if fraction in scaled.exponent.reads else scaled.exponent
        return [*into, Store(fraction, at, scaled.fraction), Store(exponent, at, last)]

    def _logarithm(self, node: Expr, into: list[Statement]) -> Expr:
        own: list[Statement] = []
        try:
            value = self._product([(1, node)], own).logarithm()
        except _NotLinearError:
            return self._as_written(node)
        into += own
        return value

    def _product(self, terms: _Sum, into: list[Statement]) -> _Scaled:
        """The exponential of a sum. Terms that vary along the same loops share one."""
        if self._factors(terms) > _MOST_FACTORS:
            raise _NotLinearError
        steady: dict[frozenset[Index], Expr] = {}
        for sign, term in sorted(terms, key=lambda pair: -len(pair[1].free)):
            if not self._is_carried(term):
                key = next((key for key in steady if term.free <= key), term.free)
                steady[key] = steady.get(key, 0.0) + sign * term
        product = _Scaled(const(1.0), const(0.0))
        for total in steady.values():
            product = product.times(_exponential(total))
        for sign, term in terms:
            if self._is_carried(term):
                factor = self._carried(term, into)
                product = product.times(factor if sign > 0 else factor.inverse())
        return product

    def _factors(self, terms: _Sum) -> int:
        """The most stored fractions that are multiplied together in the exponential of a sum."""

        def count(node: Expr) -> int:
            parts = log_sum_exp_parts(node)
            choices = node.args[-2:] if node.op in ("select", "logaddexp") else ()
            sums = map(_terms, [parts[1]] if parts else choices)
            return max(map(self._factors, sums), default=1)

        return sum(count(term) for _, term in terms if self._is_carried(term))

    def _carried(self, node: Expr, into: list[Statement]) -> _Scaled:
        if node.op == "load" and node.attr in self.cycle:
            return self._load(node)
        if node.op == "select":
            first, second = (self._product(_terms(arg), into) for arg in node.args[1:])
            return _chosen(self._as_written(node.args[0]), first, second)
        if node.op == "logaddexp":
            left, right = map(_terms, node.args)
            common = [term for term in left if left.count(term) == right.count(term)]
            sides = [[term for term in side if term not in common] for side in (left, right)]
            total = self._pair([self._product(side, into) for side in sides], into)
        elif (parts := log_sum_exp_parts(node)) is not None:
            index, term, stop = parts
            common = [pair for pair in _terms(term) if index not in pair[1].free]
            own = [pair for pair in _terms(term) if index in pair[1].free]
            total = self._series(index, own, self._as_written(stop), into)
        else:
            raise _NotLinearError
        return total.times(self._product(common, into))

    def _pair(self, sides: Sequence[_Scaled], into: list[Statement]) -> _Scaled:
        self.saving += len(sides) * _STORES_PER_TERM * self.passes
        first, second = (side.exponent for side in sides)
        peak = held(select(first > second, first, second), into, "peak")
        left, right = (_share(side, peak, into) for side in sides)
        return _Scaled(left + right, peak)

    def _series(self, index: Index, terms: _Sum, stop: Expr, into: list[Statement]) -> _Scaled:
        self.saving += index.size * _STORES_PER_TERM * self.passes
        peak, total = Buffer("peak"), Buffer("total", once=True)
        into += [Declare(peak), Store(peak, (), const(_NOTHING)), Declare(total, zero=True)]
        for is_first in (True, False):
            own, body = Index(index.size), list[Statement]()
            term = self._product([(s, substitute(t, {index: own})) for s, t in terms], body)
            if is_first:
                larger = select(term.exponent > peak[()], term.exponent, peak[()])
                body.append(Store(peak, (), larger))
            else:
                body.append(Store(total, (), _share(term, peak[()], body), accumulate=True))
            into.append(For(own, const(0), stop, tuple(body)))
        return _Scaled(total[()], peak[()])


def _count_of_reads(buffer: Buffer, body: Body) -> int:
    nodes = walk((e for s in every(body) for e in s.expressions), lambda n: buffer in n.reads)
    loads = (node for node in nodes if node.op == "load" and node.attr is buffer)
    return sum(math.prod(index.size for index in load.free) for load in loads)


def _terms(expr: Expr) -> _Sum:
    terms: _Sum = []
    pending = [(1, expr)]
    while pending and len(terms) < _MOST_TERMS:
        sign, node = pending.pop()
        if node.op in ("add", "sub", "neg") and not is_log_sum(node):
            pending.append((sign if node.op == "add" else -sign, node.args[-1]))
            pending += [(sign, first) for first in node.args[:-1]]
        else:
            terms.append((sign, node))
    return terms + pending


def _share(term: _Scaled, peak: Expr, into: list[Statement]) -> Expr:
    """A term's fraction under an exponent that is at least its own."""
    gap = term.exponent - peak
    return term.fraction * held(power_of_two(select(gap > -BIAS, gap, -BIAS)), into, "share")


def _kept_in_range(value: _Scaled, into: list[Statement]) -> _Scaled:
    """This is seldom needed, and as a branch it keeps the next exponent from waiting for it."""
    fraction = held(value.fraction, into, "fraction")
    factor, exponent = Buffer("factor", once=True), Buffer("exponent", once=True)
    biased = bit_and(shift_right(bits(fraction), FRACTION_BITS), 2 * BIAS + 1)
    rescaling = (
        Store(factor, (), from_bits((2 * BIAS - biased) * 2**FRACTION_BITS)),
        Store(exponent, (), to_float(biased - BIAS), accumulate=True),
    )
    into += [Declare(factor), Store(factor, (), const(1.0))]
    into += [Declare(exponent), Store(exponent, (), value.exponent)]
    into.append(If((fraction > _ROAMING) | (fraction < 1 / _ROAMING), rescaling))
    return _Scaled(fraction * factor[()], exponent[()])
