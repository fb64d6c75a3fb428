"""Recurrences keep their values when they are carried on another scale, and get cheaper."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp
from support.compiled import assert_matches, compiled

from mixwell import codegen, ir
from mixwell.codegen.lanes import VectorFor
from mixwell.codegen.scans import Scan
from mixwell.ir.statements import For, every

T = 41
Y = np.random.default_rng(0).normal(size=T)


def serial_operations(routine):
    """The operations in the long loops that run a pass at a time."""
    loops = (s for s in routine.statements if type(s) is For and s.index.size > 8)
    scalar = (s for s in every(loops) if not isinstance(s, VectorFor))
    return {node.op for statement in scalar for node in ir.walk(statement.expressions)}


@ir.procedure
def forward(moves, emissions):
    times, states = emissions.shape
    alpha, arriving = ir.local(emissions.shape), ir.local([states])
    ir.assign(alpha, emissions[0], [0])
    with ir.loop(times - 1) as t, ir.loop(states) as k:
        with ir.loop(states) as j:
            ir.store(arriving, j, alpha[t, j] + moves.at(j, k) + emissions.at(t + 1, k))
        ir.store(alpha, (t + 1, k), ir.log_sum_exp(states, arriving.__getitem__))
    return ir.view(alpha, emissions.shape)


def plain_forward(moves, emissions):
    alpha = emissions.copy()
    for t in range(1, len(alpha)):
        alpha[t] += logsumexp(alpha[t - 1][:, None] + moves, axis=0)
    return alpha


@pytest.mark.parametrize("states", [2, 3, 6])
def test_a_forward_algorithm_has_no_logarithm_in_its_serial_part(states):
    def build(moves, means):
        y = ir.Tensor.of(Y[:, None])
        return forward(moves, (y - means).apply(ir.square) * -0.5)[T - 1].sum()

    def reference(moves, means):
        return plain_forward(moves, -0.5 * (Y[:, None] - means) ** 2)[-1].sum()

    shapes = (states, states), (states,)
    assert_matches(build, reference, *shapes)
    operations = serial_operations(compiled(build, *shapes).routine)
    assert "mul" in operations
    assert operations.isdisjoint(["exp", "log", "logaddexp", "exp_fraction"])


@pytest.mark.parametrize("scale", [1.0, 3e3, 1e12, 1e40])
@pytest.mark.parametrize("states", [2, 3])
def test_a_path_that_falls_far_behind_is_kept(states, scale):
    """No state can be left, and the one that wins in the end is the worst until half way."""
    moves = ir.Tensor.of(np.where(np.eye(states), 0.0, -np.inf))
    emissions = np.zeros((T, states))
    emissions[: T // 2, 0], emissions[T // 2 :, 1:] = -scale, -2 * scale

    def build(x):
        return ir.log_sum_exp(states, forward(moves, x)[T - 1].at)

    value, slope = compiled(build, (T, states))(emissions)
    assert value == pytest.approx(logsumexp(emissions.sum(axis=0)), rel=1e-14)
    np.testing.assert_allclose(slope.reshape(T, states)[:, 0], 1, rtol=1e-8)


@pytest.mark.parametrize("count", [3, 12])
def test_a_product_of_many_carried_values_does_not_overflow(count):
    @ir.procedure
    def build(x):
        parts, total = ir.local([count], zero=True), ir.local(zero=True)
        with ir.loop(300):
            with ir.loop(count) as k:
                grown = ir.logaddexp(parts[k], parts[k] + x.at(0))
                ir.store(parts, k, ir.logaddexp(grown, total[()] - 1e6))
            ir.store(total, (), ir.logaddexp(sum(parts[k] for k in range(count)), 0.0))
        return total[()]

    assert_matches(build, lambda x: count * 300 * np.logaddexp(0, x[0]), (1,))


def test_a_long_series_does_not_overflow():
    moves, emissions = np.full((3, 3), 0.3), np.full((3000, 3), 0.3)
    function = compiled(lambda x: forward(ir.Tensor.of(moves), x).at(2999, 0), emissions.shape)
    value, slope = function(emissions)
    assert value == pytest.approx(0.3 + 2999 * (0.6 + np.log(3)), rel=1e-13)
    np.testing.assert_allclose(slope[:-3], 1 / 3)


@pytest.mark.parametrize("odd", [-np.inf, np.nan])
def test_an_impossible_or_undefined_step_reaches_the_end(odd):
    emissions = np.zeros((T, 2))
    emissions[7] = odd
    function = compiled(lambda x: forward(ir.Tensor.of(np.eye(2)), x).at(T - 1, 0), (T, 2))
    np.testing.assert_equal(function(emissions)[0], odd)


@ir.procedure
def series(first, step):
    values = ir.local([T])
    ir.store(values, 0, first)
    with ir.loop(T - 1) as t:
        ir.store(values, t + 1, step(values[t], ir.Tensor.of(Y).at(t)))
    return ir.view(values, [T])


STEPS = {
    "sqrt": lambda m, a, b: lambda s, y: m.sqrt(m.exp(a) * m.square(y) + m.exp(-b * b) * s * s),
    "exp": lambda m, a, b: lambda s, y: m.exp(a * y + 0.1 * b * m.log(s)),
}


@pytest.mark.parametrize("op", STEPS)
def test_what_is_undone_in_the_next_pass_is_not_done(op):
    def build(a, b):
        return series(ir.exp(b.body), STEPS[op](ir, a.body, b.body)).sum()

    def reference(a, b):
        values = [np.exp(b)]
        for y in Y[:-1]:
            values.append(STEPS[op](np, a, b)(values[-1], y))
        return sum(values)

    assert_matches(build, reference, (), ())
    assert serial_operations(compiled(build, (), ()).routine).isdisjoint(["sqrt", "exp", "log"])


@pytest.mark.parametrize("lanes", [2, 8])
def test_a_linear_recurrence_runs_in_lanes_both_ways(lanes):
    def build(a):
        return series(a.body, lambda x, y: ir.expit(a.body * y) * x + y).apply(ir.square).sum()

    def reference(a):
        values = [a]
        for y in Y[:-1]:
            values.append(values[-1] / (1 + np.exp(-a * y)) + y)
        return np.square(values).sum()

    with codegen.limited(lanes):
        assert_matches(build, reference, ())
        assert sum(isinstance(s, Scan) for s in compiled(build, ()).routine.statements) == 2


def test_a_negative_variance_spoils_all_that_follows():
    def build(a):
        return series(ir.const(1.0), lambda s, y: ir.sqrt(a.body * y + 0.5 * s * s + 1)).at(T - 1)

    assert np.isfinite(compiled(build, ())(0.1)[0])
    assert np.isnan(compiled(build, ())(np.sign(Y[-2]) * 5.0)[0])


@pytest.mark.parametrize("lanes", [2, 8])
def test_a_convolution_in_time(lanes):
    @ir.procedure
    def renewed(weights):
        values = ir.local([T])
        ir.store(values, 0, 1.0)
        with ir.loop(T - 1) as t:
            load = ir.sum_over(ir.minimum(t + 1, 30), lambda s: values[t - s] * weights.at(s))
            ir.store(values, t + 1, 0.1 * load + 1)
        return ir.view(values, [T]).sum()

    def reference(weights):
        values = [1.0]
        for _ in range(T - 1):
            values.append(0.1 * sum(v * w for v, w in zip(values[::-1], weights)) + 1)
        return sum(values)

    with codegen.limited(lanes):
        assert_matches(renewed, reference, (30,))


def test_only_the_first_passes_of_a_moving_average_test_its_lags():
    @ir.procedure
    def misfit(weights):
        errors = ir.local([T])
        with ir.loop(T) as t:
            lagged = ir.sum_over(ir.minimum(t, 3), lambda k: weights.at(k) * errors[t - 1 - k])
            ir.store(errors, t, ir.Tensor.of(Y).at(t) - 0.3 * lagged)
        return ir.view(errors, [T]).apply(ir.square).sum()

    def reference(weights):
        return np.square(lfilter([1], [1, *(0.3 * weights)], Y)).sum()

    assert_matches(misfit, reference, (3,))
    loops = [s for s in compiled(misfit, (3,)).routine.statements if type(s) is For]
    assert [any(s.bodies for s in loop.body) for loop in loops if loop.index.size > 8] == [
        False
    ] * 2
