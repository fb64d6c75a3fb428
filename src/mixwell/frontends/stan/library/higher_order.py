"""Functions that take one of the program's own: sums over slices, and equation solvers."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mixwell import ir
from mixwell.codegen.subroutine import needs_tape, subroutine
from mixwell.distributions.supports import every
from mixwell.errors import ModelError
from mixwell.frontends.stan.context import common_extent, current, require, resized
from mixwell.frontends.stan.library.registry import Topic
from mixwell.frontends.stan.values import (
    VECTOR,
    Anything,
    Closure,
    Value,
    as_scalar,
    as_value,
    leaves,
    map_leaves,
    real,
    scalar,
)
from mixwell.ir import Expr, Tensor, numerical, ode

topic = Topic("Functions of functions")


@topic("reduce_sum, reduce_sum_static", "function array int any*")
def _reduce_sum(function: Closure, items: Anything, _grain: Expr, *shared: Anything) -> Expr:
    """One slice is the whole: the compiler vectorises it, and the planner sees its terms."""
    count = ir.const(next(leaves(items)).shape[0])
    if count.equals(0):
        return ir.const(0.0)
    with current().inside(None, count > 0):
        total = as_scalar(function.call(items, scalar(1), scalar(count), *shared), "a partial sum")
    return ir.select(count > 0, total, 0.0)


@topic("map_rect", "function vector array[]vector array[,]real array[,]real")
def _map_rect(function: Closure, shared: Value, *per_job: Value) -> Value:
    jobs = per_job[0].shape[0]
    for other in per_job[1:]:
        common_extent(
            jobs, other.shape[0], "map_rect has {} jobs in one argument and {} in another"
        )
    with current().across([jobs]) as (job,):
        parts = (Value(value.kind, value.tensor[job]) for value in per_job)
        result = as_value(function.call(shared, *parts), "the result of a job")
    if result.type_name != VECTOR or not isinstance(result.shape[0], int):
        raise ModelError("map_rect is supported for jobs that all return a vector of one size")
    rows = Tensor.build((jobs, *result.shape), lambda j, k: ir.substitute(result.at(k), {job: j}))
    return Value(VECTOR, rows.reshape([rows.size]))


def _apart(
    solver: Callable[..., Tensor], arguments: Sequence[Anything], failure: str, serial: bool = True
) -> Tensor:
    """`solver(*arguments)` as a `subroutine`. Where it fails the point is rejected."""
    context = current()

    def function(*tensors: Tensor) -> Tensor:
        received = iter(tensors)
        values = [map_leaves(lambda v: Value(v.kind, next(received)), given) for given in arguments]
        with context.apart():
            return solver(*values)

    serial = serial and context.section != "generated quantities"
    result = subroutine(function, _tensors(arguments), serial)
    if math.prod(axis.size for axis in result.axes):
        require(~ir.is_nan(result.at(*[0] * result.ndim)), lambda: failure, fatal=False)
    return result


def _tensors(arguments: Sequence[Anything]) -> list[Tensor]:
    return [leaf.tensor for given in arguments for leaf in leaves(given)]


def _like(state: Value, function: Closure, result: Anything) -> Tensor:
    """What a function returned, which must have the type and size of the state."""
    value = as_value(result, f"the result of {function.name}")
    if value.promoted().type_name != state.promoted().type_name:
        raise ModelError(f"{function.name} must return {state.type_name}, not {value.type_name}")
    common_extent(
        value.shape[0], state.shape[0], f"{function.name} returns {{}} values for {{}} states"
    )
    return resized(value, state.shape).tensor


def _solve_ode(
    function: Closure,
    initial: Value,
    start: Expr,
    times: Value,
    controls: Sequence[Expr],
    extras: Sequence[Anything],
) -> Value:
    count = times.shape[0]
    rising = Tensor.build(
        [count], lambda k: times.at(k) >= ir.select(k > 0, times.at(k - 1), start)
    )
    require(
        every(rising),
        lambda: "an ODE's times must not decrease, or lie before the start",
        fatal=False,
    )
    require(
        (ir.const(count) > 0) & (ir.const(initial.shape[0]) > 0),
        lambda: "an ODE needs a state and a time",
    )

    def solver(y0: Value, t0: Value, ts: Value, *rest: Any) -> Tensor:
        def slope(t: Expr, y: Tensor) -> Tensor:
            return _like(y0, function, function.call(real(t), y0.holding(y), *rest[3:]))

        limits = ode.Limits(*(control.expr for control in rest[:3]))
        if needs_tape(_tensors(arguments)):
            limits = limits.tightened()
        return ode.solve(slope, y0.tensor, t0.expr, ts.tensor, limits)

    arguments = [initial.promoted(), real(start), times.promoted(), *map(real, controls), *extras]
    path = _apart(solver, arguments, f"the ODE of {function.name} could not be solved")
    return Value.build(initial.kind, (count, *initial.shape), path.at)


def _enter_ode(name: str, defaults: tuple[float, float, float], has_old_form: bool) -> None:
    usual = tuple(map(ir.const, defaults))
    solve: Callable[..., Value] = _solve_ode
    new = "function vector real array[]real"
    topic.add(f"ode_{name}", f"{new} any*", lambda *a: solve(*a[:4], usual, a[4:]))
    topic.add(
        f"ode_{name}_tol", f"{new} real real int any*", lambda *a: solve(*a[:4], a[4:7], a[7:])
    )
    if has_old_form:
        names = f"integrate_ode_{name}" + ", integrate_ode" * (name == "rk45")
        old = "function array[]real real array[]real array[]real array[]real array[]int"
        topic.add(names, old, lambda *a: solve(*a[:4], usual, a[4:]))
        topic.add(names, f"{old} real real real", lambda *a: solve(*a[:4], a[7:], a[4:7]))


# The defaults are Stan's: the relative and absolute tolerances, and the most steps.
_enter_ode("rk45", (1e-6, 1e-6, 1e6), has_old_form=True)
_enter_ode("ckrk", (1e-6, 1e-6, 1e6), has_old_form=False)
_enter_ode("adams", (1e-10, 1e-10, 1e8), has_old_form=True)
_enter_ode("bdf", (1e-10, 1e-10, 1e8), has_old_form=True)


def _solve(
    function: Closure, guess: Value, controls: Sequence[Expr], extras: Sequence[Anything]
) -> Value:
    """`controls` ends with the tolerance of the function's value, and the most steps."""

    def solver(start: Value, tolerance: Value, most_steps: Value, *rest: Anything) -> Tensor:
        def residual(x: Tensor) -> Tensor:
            return _like(start, function, function.call(start.holding(x), *rest))

        return numerical.root(residual, start.tensor, tolerance.expr, most_steps.expr)

    require(ir.const(guess.shape[0]) > 0, lambda: "a system of equations needs an unknown")
    arguments = [guess, *map(real, controls[-2:]), *extras]
    found = _apart(solver, arguments, f"no root of {function.name} was found")
    return Value.build(VECTOR, guess.shape, found.at)


_ROOT_DEFAULTS = (ir.const(1e-6), ir.const(1000))
_OLD_SYSTEM = "function vector vector array[]real array[]int"
topic.add(
    "solve_newton, solve_powell",
    "function vector any*",
    lambda f, x, *rest: _solve(f, x, _ROOT_DEFAULTS, rest),
)
topic.add(
    "solve_newton_tol, solve_powell_tol",
    "function vector real real int any*",
    lambda f, x, *rest: _solve(f, x, rest[:3], rest[3:]),
)
topic.add(
    "algebra_solver, algebra_solver_newton",
    _OLD_SYSTEM,
    lambda f, x, *rest: _solve(f, x, _ROOT_DEFAULTS, rest),
)
topic.add(
    "algebra_solver, algebra_solver_newton",
    f"{_OLD_SYSTEM} real real real",
    lambda f, x, *rest: _solve(f, x, rest[3:], rest[:3]),
)


@topic("integrate_1d", "function real real array[]real array[]real array[]int real")
@topic("integrate_1d", "function real real array[]real array[]real array[]int")
def _integrate(function: Closure, low: Expr, high: Expr, *rest: Any) -> Expr:
    tolerance = rest[3] if len(rest) > 3 else math.sqrt(sys.float_info.epsilon)

    def solver(a: Value, b: Value, relative: Value, *extras: Anything) -> Tensor:
        def integrand(x: Expr, gap: Expr) -> Expr:
            return as_scalar(function.call(real(x), real(gap), *extras), "an integrand")

        return Tensor.of(numerical.integral(integrand, a.expr, b.expr, relative.expr))

    require(
        low <= high,
        lambda a, b: f"cannot integrate from {a:g} down to {b:g}",
        low,
        high,
        fatal=False,
    )
    arguments = [real(low), real(high), real(tolerance), *rest[:3]]
    failure = f"the integral of {function.name} did not converge"
    return _apart(solver, arguments, failure, serial=False).body
