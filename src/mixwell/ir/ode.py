"""Adaptive solvers of ordinary differential equations, as statements.

Step sizes are detached, so differentiating the statements gives the sensitivities of the
solution by the same method, on the same steps. Where they are carried along as tangents, their
errors limit the steps too.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.ir.arithmetic import (
    bits,
    detach,
    from_bits,
    maximum,
    minimum,
    select,
    sqrt,
    square,
    tangent,
    to_int,
)
from mixwell.ir.buffer import Buffer
from mixwell.ir.builder import (
    accumulate,
    check,
    hold,
    local,
    loop,
    nested,
    otherwise,
    repeat,
    store,
    when,
)
from mixwell.ir.elementary import clip
from mixwell.ir.expr import INT, PRIMITIVES, Expr, Operand, const
from mixwell.ir.linalg import identity, inverse
from mixwell.ir.numerical import jacobian
from mixwell.ir.statements import Fault, every
from mixwell.ir.tensor import Tensor, assign, copied, view
from mixwell.ir.traverse import Reduction, walk

#: Writes any statements that it needs, and gives dy/dt at a time and a state.
Slope = Callable[[Expr, Tensor], Tensor]

_MOST_EXPLICIT, _MOST_IMPLICIT = 60_000, 10_000  # Steps in one solution, which size its tape.
_MOST_SPELLED = 24  # Up to this many states, each gets statements of its own.
_SMALL_SLOPE = 400  # Up to this many nodes, the slope is written out for each stage.
_TOO_MANY = Fault(lambda: "the ODE solver took too many steps")

# Dormand and Prince (1980), table 2. The last row holds the weights of the fifth-order solution.
_STAGES = [
    [],
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
_NODES = [0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1]
_ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
# The quartic term of the interpolant (Shampine, 1986, "Some practical Runge-Kutta formulas").
_QUARTIC = [
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
]
_LAST = len(_STAGES) - 1
_FIRST_FORCED_STEP = 0.1  # As in Stan, so that an early dose is found as surely.
# A system is stiff once this many steps were as long as its fastest time scale, with many to go.
_STIFF_STEPS, _MANY_STEPS = 15, 300
_COLUMNS = 6
_TIGHTENING, _TIGHTEST, _MORE_STEPS = (30, 1000), 1e-10, 4
# The implicit method's sensitivities have a lower order, so they are held to no less than this,
# and only while there are steps to spare.
_STIFF_SLACK, _SPARE = 1e-6, 0.2


class Limits(NamedTuple):
    """The tolerances of each state, and the most steps between one wanted time and the next."""

    relative: Expr
    absolute: Expr
    most_steps: Expr

    def tightened(self) -> Limits:
        """Tolerances that make up for sensitivities which have no say in the steps."""
        relative, absolute = (
            minimum(tolerance, maximum(tolerance / factor, _TIGHTEST))
            for tolerance, factor in zip(self, _TIGHTENING)
        )
        return Limits(relative, absolute, self.most_steps * _MORE_STEPS)


def solve(slope: Slope, initial: Tensor, start: Expr, times: Tensor, limits: Limits) -> Tensor:
    """Write the statements that find the state at each of `times`, which must not decrease.

    Dormand and Prince's method steps over the times, and interpolates. A slope that reads the time
    may change with no warning, so the steps then stop at each of them. If the system proves stiff,
    an implicit method finishes. Too many steps reject the point.
    """
    solver = _Solver(slope, initial, start, times, limits)
    solver.explicit()
    solver.implicit()
    return view(solver.path, (times.shape[0], solver.size))


class _Solver:
    def __init__(
        self, slope: Slope, initial: Tensor, start: Expr, times: Tensor, limits: Limits
    ) -> None:
        self.slope, self.times, self.limits = slope, times.stored(), limits
        self.size, self.count = initial.shape[0], times.shape[0]
        self.path, self.state = local((self.count, self.size)), local([self.size])
        self.now, self.proposed = local(), local()
        self.reached, self.taken = local((), INT, zero=True), local((), INT, zero=True)
        self.end = hold(detach(times.at(self.count - 1)))
        self._put(self.state, initial)
        store(self.now, (), start)
        with nested() as trial:
            result = slope(self.now[()], self._row(self.state))
        expressions = [result.body, *(e for s in every(trial) for e in s.expressions)]
        self.is_small = sum(1 for _ in walk(expressions)) <= _SMALL_SLOPE
        self.is_forced = any(self.now in expr.reads for expr in expressions)
        step = (self.end - detach(start)) / (10.0 * self.count)
        store(self.proposed, (), minimum(step, _FIRST_FORCED_STEP) if self.is_forced else step)

    @property
    def _is_spelled(self) -> bool:
        return isinstance(self.size, int) and self.size <= _MOST_SPELLED

    def _put(self, buffer: Buffer, vector: Tensor, *leading: Operand) -> None:
        if not self._is_spelled:
            assign(buffer, vector, leading)
            return
        for i in range(vector.axes[0].size):
            store(buffer, (*leading, i), vector.at(i))

    def _held(self, vector: Tensor) -> Tensor:
        buffer = local([self.size], once=True)
        self._put(buffer, vector)
        return self._row(buffer)

    def _row(self, buffer: Buffer, *leading: Operand) -> Tensor:
        return Tensor.build([self.size], lambda i: buffer[(*leading, i)])

    def _combined(self, weights: Sequence[Operand], rows: Buffer) -> Tensor:
        return Tensor.build(
            [self.size], lambda i: sum(w * rows[k, i] for k, w in enumerate(weights))
        )

    def _total(self, vector: Tensor, kind: Reduction = "add") -> Expr:
        if not self._is_spelled:
            return vector.reduce(kind).body
        parts = [vector.at(i) for i in range(vector.axes[0].size)]
        return functools.reduce(PRIMITIVES[kind], parts)

    def _excess(self, error: Tensor, old: Tensor, new: Tensor, slack: Operand = 0.0) -> Expr:
        """The largest error as a share of its tolerance, which is infinite for NaN.

        Args:
            slack: What is added to both tolerances for the sensitivities.
        """
        relative, absolute, _ = self.limits

        def share(e: Expr, a: Expr, b: Expr) -> Expr:
            ratio = detach(abs(e) * (1 / (absolute + relative * _larger(a, b))))
            return select(ratio < math.inf, ratio, math.inf)

        def squared_share(e: Expr, a: Expr, b: Expr) -> Expr:
            size = _larger(tangent(a), tangent(b))
            return square(tangent(e) / (absolute + slack + (relative + slack) * size))

        error, squares = self._held(error), local(zero=True)
        shares = Tensor.map(squared_share, error, old, new)
        if self._is_spelled:
            accumulate(squares, (), self._total(shares))
        else:
            with loop(self.size) as i:
                accumulate(squares, (), shares.at(i))
        worst = hold(self._total(Tensor.map(share, error, old, new), "maximum"))
        # No step is short enough for a sensitivity that is not finite.
        moved = hold(select(squares[()] < math.inf, sqrt(squares[()]), 0.0))
        return hold(select(moved > worst, moved, worst))

    def _count_step(self, allowed: Expr) -> None:
        now = detach(self.now[()])
        allowed &= (self.taken[()] < self.limits.most_steps) & (now + self.proposed[()] > now)
        check(allowed, _TOO_MANY)
        accumulate(self.taken, (), 1)

    def _record(self, vector: Tensor) -> None:
        self._put(self.path, vector, self.reached[()])
        accumulate(self.reached, (), 1)
        store(self.taken, (), 0)

    def explicit(self) -> None:
        """Each pass either takes a step, or records a time that the last step has covered."""
        reached, now, y = self.reached[()], self.now[()], self._row(self.state)
        first, curve = local([self.size]), local((5, self.size), zero=True)
        began, pace, covered = local(), local(), local()
        stiff = local((), INT, zero=True)
        # A slope that switches on at the start counts as on.
        just_after = now + detach(abs(now) * sys.float_info.epsilon + 1e-150)
        self._put(first, self.slope(hold(just_after), self._held(y)))
        self._put(curve, y, 0)
        self._put(curve, self._row(first), 1)
        for buffer, value in ((began, now), (pace, 1.0), (covered, detach(now))):
            store(buffer, (), value)
        is_due = self.times.at(reached) <= covered[()]
        goes_on = is_due | (stiff[()] < _STIFF_STEPS)
        most = max(_MOST_EXPLICIT, 4 * self.times.axes[0].size)
        with repeat((reached < self.count) & goes_on, most + 2) as passes:
            check(passes < most, _TOO_MANY)
            with when(is_due):
                s = hold((self.times.at(reached) - began[()]) * pace[()])
                c = [self._row(curve, k) for k in range(5)]
                self._record(c[0] + s * (c[1] + (1 - s) * (c[2] + s * (c[3] + (1 - s) * c[4]))))
            with otherwise():
                self._count_step(const(True))
                goal = hold(detach(self.times.at(reached))) if self.is_forced else self.end
                arrives = hold(detach(now) + 1.01 * self.proposed[()] >= goal)
                step = hold(select(arrives, goal - detach(now), self.proposed[()]))
                slopes, points = self._stages(first, step)
                new, last = self._row(points, _LAST), self._row(slopes, _LAST)
                worst = self._excess(step * self._combined(_ERROR, slopes), y, new)
                self._resize(step, worst, 5, arrives)
                with when(worst <= 1):
                    later = detach(now) + step
                    store(covered, (), select(arrives & (goal > later), goal, later))
                    with when(is_due):
                        change = self._held(new - y)
                        bend = self._held(step * self._row(first) - change)
                        rest = change - step * last - bend, step * self._combined(_QUARTIC, slopes)
                        for k, coefficient in enumerate((y, change, bend, *rest)):
                            self._put(curve, coefficient, k)
                        store(began, (), now)
                        store(pace, (), 1 / step)
                    accumulate(stiff, (), self._looks_stiff(slopes, points, step))
                    self._put(self.state, new)
                    self._put(first, last)
                    store(self.now, (), now + step)

    def _stages(self, first: Buffer, step: Expr) -> tuple[Buffer, Buffer]:
        """The slopes of one step, and the states at which they were taken."""
        shape, y, is_small = (len(_STAGES), self.size), self._row(self.state), self.is_small
        slopes, points = local(shape, zero=not is_small, once=is_small), local(shape, once=True)
        self._put(slopes, self._row(first), 0)

        def take(stage: Operand, weights: Sequence[Operand], node: Operand) -> None:
            self._put(points, y + step * self._combined(weights, slopes), stage)
            time = hold(self.now[()] + node * step)
            self._put(slopes, self.slope(time, self._held(self._row(points, stage))), stage)

        if is_small:
            for number in range(1, len(_STAGES)):
                take(number, _STAGES[number], _NODES[number])
        else:
            table = Tensor.of(np.array([row + [0] * (_LAST - len(row)) for row in _STAGES]))
            with loop(len(_STAGES), 1) as at:
                take(at, [table.at(at, k) for k in range(_LAST)], Tensor.of(_NODES).at(at))
        return slopes, points

    def _looks_stiff(self, slopes: Buffer, points: Buffer, step: Expr) -> Expr:
        """The last two stages are at one time, and so show the fastest rate."""
        rise, run = (self._row(b, _LAST) - self._row(b, _LAST - 1) for b in (slopes, points))
        is_long = step * step * self._total(rise * rise) > self._total(run * run)
        return is_long & (self.end - self.now[()] > _MANY_STEPS * step)

    def _resize(self, step: Expr, worst: Expr, order: int, arrives: Expr) -> None:
        # A double's bits are nearly its logarithm, which gives worst^(-1 / order) to within 7%.
        one = float(np.float64(1).view(np.int64))
        ideal = 0.85 * from_bits(to_int(one * (1 + 1 / order) - bits(worst) * (1 / order)))
        resized = detach(step) * clip(ideal, 0.2, 5.0)
        was_cut = arrives & (worst <= 1) & (self.proposed[()] > resized)
        store(self.proposed, (), select(was_cut, self.proposed[()], resized))

    def implicit(self) -> None:
        """Finish by steps that stop at each wanted time."""
        reached, state = self.reached[()], self._row(self.state)
        most = max(_MOST_IMPLICIT, 2 * self.times.axes[0].size)
        with repeat(reached < self.count, most + 1) as passes:
            self._count_step(passes < most)
            t, y, goal = hold(self.now[()]), self._held(state), hold(self.times.at(reached))
            arrives = hold(t + 1.01 * self.proposed[()] >= goal)
            step = hold(select(arrives, goal - t, self.proposed[()]))
            changes = self._extrapolated(t, y, step)
            best = self._held(self._combined(_extrapolating(1), changes))
            new = self._held(y + best)
            error = best - self._combined(_extrapolating(2), changes)
            can_spare = (passes < _SPARE * most) & (
                self.taken[()] < _SPARE * self.limits.most_steps
            )
            worst = self._excess(error, y, new, hold(select(can_spare, _STIFF_SLACK, math.inf)))
            self._resize(step, worst, _COLUMNS, arrives)
            with when(worst <= 1):
                self._put(self.state, new)
                store(self.now, (), t + step)
                with when(arrives):
                    self._record(new)

    def _extrapolated(self, t: Expr, y: Tensor, step: Expr) -> Buffer:
        """Changes by the linearly implicit Euler method (Hairer and Wanner, 1996, IV.9)."""
        # An error in the Jacobian costs the method stability at worst, and never its order.
        slopes = jacobian(lambda near: self._held(self.slope(t, near)), y)
        changes = local((_COLUMNS, self.size), once=True)
        with loop(_COLUMNS) as column:
            substep = hold(step / (column + 1))
            damping = copied(inverse(identity(self.size) - detach(substep) * slopes))
            change = local([self.size], zero=True)
            with loop(column + 1) as k:
                near = self._held(y + self._row(change))
                pull = self._held(self.slope(hold(t + (k + 1) * substep), near))
                self._put(change, self._row(change) + substep * (damping @ pull))
            self._put(changes, self._row(change), column)
        return changes


def _larger(a: Expr, b: Expr) -> Expr:
    return select(abs(a) > abs(b), abs(a), abs(b))


def _extrapolating(first: int) -> list[float]:
    """The weights that take results of `first`, ..., `_COLUMNS` substeps to a step of zero."""
    counts = range(first, _COLUMNS + 1)
    return [0.0] * (first - 1) + [math.prod(j / (j - k) for k in counts if k != j) for j in counts]
