"""Innovations that a linear recurrence turns into a series, as a function of that series.

`level[t] = level[t - 1] + sd * z[t]` ties each level to all the innovations before it. Solved for
`z[t]`, it ties each innovation to two levels, and the precision is banded.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.ir.graph import is_live, upstream
from mixwell.ir.statements import Declare, For, Store, declared_in, writes_of
from mixwell.model import Factor
from mixwell.planner.continuous.grouping import by_rows
from mixwell.planner.continuous.predictors import linearised
from mixwell.planner.continuous.reading import exposed, is_hidden, loads_of, where_nonzero
from mixwell.planner.tables import specialising

#: A slope made of these is zero either everywhere or almost nowhere.
_ANALYTIC = ("load", "add", "sub", "neg", "mul", "div", "sqrt", "exp", "power", "select")


@dataclass(frozen=True)
class Recurrence:
    """A change of variables from some innovations to the series that they make.

    Attributes:
        standard: The series, with each value at the place of its own innovation. An innovation
            that makes none stands for itself.
        innovations: As a function of `standard`.
        inverse: `standard` as a function of the innovations.
        replaced: The output of the loop, as a function of `standard`.
    """

    standard: Buffer
    innovations: Tensor
    inverse: Tensor
    log_jacobian: Expr
    replaced: dict[Buffer, Tensor]


def recurrence_of(buffer: Buffer, factors: Sequence[Factor]) -> Recurrence | None:
    """The change of variables, if the first loop that reads this vector is a linear recurrence."""
    reads = frozenset().union(*(factor.log_density.reads for factor in factors))
    behind = upstream(reads, lambda other: is_live(other) and buffer in other.roots)
    outputs = [other for other in behind if isinstance(other.source, ir.Block)]
    if not outputs or len(buffer.shape) != 1 or len(outputs[0].shape) != 1:
        return None
    series, earlier, t = outputs[0], Buffer("earlier", outputs[0].shape), Index(outputs[0].size)
    try:
        step = _Unwinding(series, earlier).steps().at(t)
    except _OpaqueError:
        return None
    step = specialising([t])(exposed(step, [t], [buffer, earlier]))
    own, past = list(loads_of(buffer, step)), list(loads_of(earlier, step))
    if is_hidden(buffer, step) or not all(load.free <= {t} for load in [*own, *past]):
        return None
    whole = linearised(step, [*own, *past], [buffer, earlier], lambda node: node)
    if not whole.exact:
        return None
    used = {load: by_rows(where_nonzero(slope), [t]) for load, slope in whole.slopes.items()}
    own = [load for load in own if load in used]
    lags = {int(lag) for load in own for lag in by_rows(t - load.args[0], [t])[used[load]]}
    driven = np.flatnonzero(sum(used[load].astype(int) for load in own))
    if len(lags) != 1 or driven[-1] - driven[0] != len(driven) - 1 or driven[-1] != t.size - 1:
        return None
    lag, first = lags.pop(), int(driven[0])
    slope = sum((whole.slopes[load] for load in own), ir.const(0.0))
    looks_back = any(used[load][:first].any() for load in past if load in used)
    if looks_back or first < lag or t.size - lag > buffer.size or not _is_analytic(slope):
        return None

    standard, k = Buffer(buffer.name, buffer.shape), Index(buffer.size)
    values = Tensor.over([t], ir.select(t >= first, standard[ir.maximum(t - lag, 0)], whole.offset))
    rest = ir.Substitution({earlier: values})(linearised(step, own, [buffer], lambda n: n).offset)
    is_driving = (k + lag >= first) & (k + lag < t.size)
    at = {t: ir.clip(k + lag, 0, t.size - 1)}
    rest, slope = ir.substitute(rest, at), ir.substitute(slope, at)
    return Recurrence(
        standard,
        Tensor.over([k], ir.select(is_driving, (standard[k] - rest) / slope, standard[k])),
        Tensor.over([k], ir.select(is_driving, series[at[t]], buffer[k])),
        -ir.sum_plate([k], ir.select(is_driving, ir.log(abs(slope)), 0.0)),
        {series: values},
    )


def _is_analytic(expr: Expr) -> bool:
    expr = ir.inline(expr, ir.roots_of(expr.reads))
    nodes = [
        node for node in ir.walk([expr], lambda n: not ir.is_fixed(n)) if not ir.is_fixed(node)
    ]
    simple = all(node.op in _ANALYTIC and node.type is ir.FLOAT for node in nodes)
    return simple and not any(is_live(buffer) for buffer in expr.reads)


class _OpaqueError(Exception):
    """The statements are not those of one plain recurrence."""


class _Unwinding:
    """Runs a block on symbols, to give each element of its output in terms of the earlier ones."""

    def __init__(self, series: Buffer, earlier: Buffer) -> None:
        self._series, self._earlier = series, earlier
        self._values = {series: Tensor(series.shape, ir.const(0.0))}
        self._looked_back = False

    def steps(self) -> Tensor:
        block = self._series.source
        assert isinstance(block, ir.Block)
        if block.indices or len(block.outputs) > 1 or self._series.type is not ir.FLOAT:
            raise _OpaqueError
        self._run(block.body)
        return self._values[self._series]

    def _run(self, body: Iterable[ir.Statement]) -> None:
        for statement in body:
            if self._looked_back and self._series in statement.writes:
                raise _OpaqueError
            if isinstance(statement, Declare) and not statement.buffer.shape:
                self._values[statement.buffer] = Tensor.of(ir.cast(0, statement.buffer.type))
            elif isinstance(statement, Store) and not statement.at:
                self._values[statement.buffer] = Tensor.of(self._stored(statement))
            elif isinstance(statement, For) and not statement.backwards:
                self._loop(statement)
            else:
                raise _OpaqueError

    def _loop(self, loop: For) -> None:
        series, t, values = self._series, loop.index, self._values
        stores = [s for s in loop.body if isinstance(s, Store) and s.buffer is series]
        carried = ir.in_order(writes_of(loop.body) - declared_in(loop.body) - {series})
        if len(stores) != 1 or len(carried) > 1 or any(s.bodies for s in loop.body):
            raise _OpaqueError
        [store], before = stores, Buffer("before")[()]
        offset, place = store.at[0] - t, loop.body.index(store)
        is_plain = all(part.op == "const" for part in (offset, loop.start, loop.stop))
        if not is_plain or any(series in s.reads for s in loop.body[place + 1 :]):
            raise _OpaqueError
        starts = [values[carry].body for carry in carried]
        values.update(dict.fromkeys(carried, Tensor.of(before)))
        old, looked_back = values[series], False
        for statement in loop.body:
            for load in (load for e in statement.expressions for load in loads_of(series, e)):
                gap = load.args[0] - store.at[0]
                looked_back |= gap.span[1] < 0
                if gap.span[0] < 0 <= gap.span[1]:
                    raise _OpaqueError
            if statement is store:
                value = self._stored(store, store.at[0])
            elif isinstance(statement, Store) and not statement.at:
                values[statement.buffer] = Tensor.of(self._stored(statement, store.at[0]))
            else:
                self._run([statement])

        for carry, start in zip(carried, starts):  # It must be the series, before or after a step.
            after, previous = values.pop(carry).body, self._earlier[store.at[0] - 1]
            if value is before:
                previous = _put(ir.substitute(after, {t: t - 1}), before, previous)
            elif value is not after:
                raise _OpaqueError
            value = _put(value, before, ir.select(t > loop.start, previous, start))
        k = Index(series.size)
        inside = (k - offset >= loop.start) & (k - offset < loop.stop)
        value = ir.substitute(value, {t: k - offset})
        values[series] = Tensor.over([k], ir.select(inside, value, old.at(k)))
        for buffer in declared_in(loop.body):
            del values[buffer]
        self._looked_back = looked_back or bool(carried)

    def _stored(self, store: Store, front: Expr | None = None) -> Expr:
        """What a store leaves. The series is final short of its `front`."""
        block = self._series.source
        assert isinstance(block, ir.Block)

        def read(node: Expr) -> Expr | None:
            if node.op != "load" or node.attr in block.inputs:
                return None
            if node.attr not in self._values:
                raise _OpaqueError
            if (
                node.attr is self._series
                and front is not None
                and (node.args[0] - front).span[1] < 0
            ):
                return self._earlier[node.args]
            return self._values[node.attr].at(*node.args)

        value = store.buffer[store.at] + store.value if store.accumulate else store.value
        return ir.transform(value, read)


def _put(expr: Expr, old: Expr, new: Expr) -> Expr:
    return ir.transform(expr, lambda _: None, None, {old: new})
