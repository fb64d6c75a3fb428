"""The forward algorithm with no logarithm in its serial part, which only multiplies and adds.

Each step is rescaled by a power of two, taken from the bits of its total.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mixwell import codegen, ir
from mixwell.errors import MixwellError
from mixwell.ir import Expr, Index, Tensor
from mixwell.ir.arithmetic import bits, from_bits, shift_left, shift_right
from mixwell.ir.elementary import BIAS, FRACTION_BITS
from mixwell.ir.graph import statements_behind
from mixwell.ir.statements import Call
from mixwell.planner.discrete.trellis import MOST_WRITTEN_OUT, Trellis
from mixwell.planner.discrete.values import as_product, choose, or_impossible
from mixwell.planner.tables import sizes, table

_LONGEST_SAFE = 64  # A product of so few plain probabilities stays within the range of floats.


class Scaled(Trellis):
    """The weights themselves, of which those over about 700 nats behind the best become zero."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.shift = ir.const(0.0)
        self.written_out = self.values.count <= MOST_WRITTEN_OUT
        self._staying = self._weights(self.singles, 1)
        self.moving = self._weights(self.pairs, 2)

    def may_lose_paths(self) -> bool:
        """Whether a path that falls that far behind could matter: if some move is impossible.

        Otherwise any state can be reached afresh from the best one. The moves are tried at one
        point, where each unknown is a small probability.
        """
        if self.shift.equals(0) and self.time.size <= _LONGEST_SAFE:
            return False
        move = self.moving(Index(self.values.count), Index(self.values.count))
        if any(isinstance(statement, Call) for statement in statements_behind(move.reads)):
            return True
        rng = np.random.default_rng(0)
        point = {
            root: rng.uniform(0.05, 0.1, root.shape)
            if root.type is ir.FLOAT
            else np.ones(root.shape)
            for root in ir.in_order(ir.roots_of(move.reads))
        }
        try:
            return not (
                codegen.evaluate(Tensor.over(ir.in_order(move.free), move), point) > 0
            ).all()
        except MixwellError:  # One of the model's own checks refuses the point.
            return True

    def staying(self, state: Expr) -> Expr:
        """A cell with no element has one state of weight 1, and so changes nothing."""
        first = ir.to_float(ir.equal(state, 0))
        return ir.select(table(self.present, self.grid), self._staying(state), first)

    def _weights(self, terms: Sequence[Callable[..., Expr]], arity: int) -> Callable[..., Expr]:
        """For some states, the exponential of the terms' sum, less a shift against overflow."""
        count = self.values.count
        indices = [] if self.written_out else [Index(count) for _ in range(arity)]
        constants = itertools.product(map(ir.const, range(count)), repeat=arity)
        cases: list[tuple[Expr, ...]] = list(constants) if self.written_out else [tuple(indices)]
        weights, rests = [ir.const(1.0)] * len(cases), [ir.const(0.0)] * len(cases)
        for term in terms:
            logs = [term(*case) for case in cases]
            products = [
                product for log in logs if (product := as_product(log, logits=True)) is not None
            ]
            if len(products) == len(logs):
                weights = list(map(operator.mul, weights, products))
            else:
                rests = list(map(operator.add, rests, logs))
        if not all(rest.equals(0) for rest in rests):
            # What is ruled out must not set the shift.
            rests = [ir.select(w > 0.0, rest, -math.inf) for w, rest in zip(weights, rests)]
            weights = list(map(operator.mul, weights, self._shifted(rests, indices)))

        def at(*states: Expr) -> Expr:
            chosen = ir.substitute(weights[0], dict(zip(indices, states)))
            for case, weight in zip(cases[1:], weights[1:]):
                matches = reduce(operator.and_, map(ir.equal, states, case))
                chosen = ir.select(matches, weight, chosen)
            return chosen

        return at

    def _shifted(self, logs: Sequence[Expr], states: Sequence[Index]) -> list[Expr]:
        """Tables of exponentials, the largest of which is 1 in each cell."""
        logs = [self._tabled(or_impossible(log)) for log in logs]
        peak = ir.detach(reduce(ir.maximum, logs))
        for index in states:
            fresh = Index(index.size)
            peak = ir.reduce("maximum", fresh, ir.substitute(peak, {index: fresh}))
        peak = self._tabled(ir.select(ir.is_finite(peak), peak, 0.0))
        self.shift += ir.select(table(self.present, self.grid), peak, 0.0)
        shares = (ir.select(ir.equal(log, -math.inf), 0.0, ir.exp(log - peak)) for log in logs)
        return list(map(self._tabled, shares))

    def _total(self, term: Callable[[Expr], Expr]) -> Expr:
        if not self.written_out:
            return ir.sum_over(self.values.count, term)
        return sum((term(ir.const(k)) for k in range(self.values.count)), ir.const(0.0))

    def _for_each_state(self, write: Callable[[Expr], None]) -> None:
        if self.written_out:
            for k in range(self.values.count):
                write(ir.const(k))
        else:
            with ir.loop(self.values.count) as state:
                write(state)

    def _forwards(self) -> tuple[Expr, Callable[[Expr, Expr], Expr]]:
        count, time, lanes = self.values.count, self.time, self.lanes
        with ir.nested() as body:
            filtered = ir.local([time.size + 1, count, *sizes(lanes)], once=True, name="filtered")
            doublings = ir.local(sizes(lanes), ir.INT, zero=True, name="doublings")
            with ir.loops([state := Index(count), *lanes]):
                ir.store(filtered, (0, state, *lanes), ir.equal(state, 0))
            with ir.loops([time, *lanes]):
                total = self._total(lambda k: filtered[(time, k, *lanes)])
                exponent = ir.hold(shift_right(bits(abs(total)), FRACTION_BITS))
                ir.accumulate(doublings, lanes, exponent - BIAS)
                scale = ir.hold(from_bits(shift_left(2 * BIAS - exponent, FRACTION_BITS)))

                def advance(k: Expr) -> None:
                    arriving = self._total(
                        lambda j: filtered[(time, j, *lanes)] * self.moving(j, k)
                    )
                    ir.store(filtered, (time + 1, k, *lanes), arriving * (self.staying(k) * scale))

                self._for_each_state(advance)
        moved = ir.enclose(body, [filtered, doublings])

        def at(t: ir.Operand, state: Expr) -> Expr:
            return moved(filtered[(t + 1, state, *lanes)])

        log_total = ir.log(self._total(lambda k: at(time.size - 1, k)))
        log_total += math.log(2) * moved(doublings[lanes]) + ir.sum_plate([time], self.shift)
        return log_total, at

    def _choose(self, filtered: Callable[[Expr], Expr], t: Expr, following: Expr) -> Expr:
        weights = ir.local([self.values.count], once=True)

        def weigh(k: Expr) -> None:
            ir.store(weights, k, filtered(k) * self._onward(self.moving(k, following), t, 1.0))

        self._for_each_state(weigh)
        return choose(self.values.count, weights.__getitem__)
