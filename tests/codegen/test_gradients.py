"""Whole computations, compiled at each width, against NumPy and its finite differences."""

import numpy as np
import pytest
from scipy import special
from support.compiled import assert_matches, compiled

from mixwell import codegen, ir
from mixwell.ir import Tensor, linalg


@pytest.fixture(autouse=True, params=[8, 4, 2])
def lanes(request):
    with codegen.limited(request.param):
        yield request.param


@pytest.mark.parametrize("rows", [0, 1, 3, 8, 13, 64, 301])
def test_logistic_regression(rows):
    rng = np.random.default_rng(rows)
    X, sign = rng.normal(size=(rows, 11)), rng.choice([-1.0, 1.0], rows)
    assert_matches(
        lambda a, b: -((Tensor.of(X) @ b + a) * sign).apply(ir.softplus).sum(),
        lambda a, b: -np.logaddexp(0, (X @ b + a) * sign).sum(),
        (),
        (11,),
    )


@pytest.mark.parametrize("groups", [2, 3, 7, 90])
def test_gathers_and_tables_over_groups(groups):
    rng = np.random.default_rng(groups)
    g, y = rng.integers(groups, size=203), rng.normal(size=203)

    def build(m, s):
        def row(i):
            k = Tensor.of(g).at(i)
            sd = ir.softplus(s.at(k))
            return -0.5 * ((Tensor.of(y).at(i) - m.at(k)) / sd) ** 2 - ir.log(sd)

        return ir.sum_over(len(y), row)

    def reference(m, s):
        sd = np.logaddexp(0, s[g])
        return np.sum(-0.5 * ((y - m[g]) / sd) ** 2 - np.log(sd))

    assert_matches(build, reference, (groups,), (groups,))


@pytest.mark.parametrize("components", [2, 3, 12])
def test_mixture(components):
    y = np.random.default_rng(1).normal(size=150)
    assert_matches(
        lambda m, w: ir.sum_over(
            150,
            lambda i: ir.log_sum_exp(
                components, lambda k: -ir.softplus(w.at(k)) - (Tensor.of(y).at(i) - m.at(k)) ** 2
            ),
        ),
        lambda m, w: special.logsumexp(-np.logaddexp(0, w) - (y[:, None] - m) ** 2, axis=1).sum(),
        (components,),
        (components,),
    )


def test_layers_of_matrix_products():
    X = np.random.default_rng(2).normal(size=(37, 5))
    assert_matches(
        lambda u, v: (((Tensor.of(X) @ u).apply(ir.expit) @ v) ** 2).sum(),
        lambda u, v: ((special.expit(X @ u) @ v) ** 2).sum(),
        (5, 9),
        (9, 3),
    )


@pytest.mark.parametrize("size", [1, 2, 3, 5, 11])
def test_linear_algebra(size):
    def build(a, b):
        factor = linalg.cholesky(a @ a.T + linalg.identity(size))
        general = a + 0.5 * linalg.identity(size)
        return (
            (linalg.solve_cholesky(factor, b) * b).sum()
            + linalg.log_determinant_cholesky(factor)
            + 1e-3 * linalg.solve(general, b).sum()
            + linalg.signed_log_determinant(general)[1]
            + linalg.cumulative_sum(b).reduce("maximum").body
            + b.reduce("mul").body
        )

    def reference(a, b):
        spd, general = a @ a.T + np.eye(size), a + 0.5 * np.eye(size)
        return (
            np.linalg.solve(spd, b) @ b
            + np.linalg.slogdet(spd)[1]
            + 1e-3 * np.linalg.solve(general, b).sum()
            + np.linalg.slogdet(general)[1]
            + np.cumsum(b).max()
            + b.prod()
        )

    assert_matches(build, reference, (size, size), (size,), tolerance=1e-5)


def test_a_factorisation_for_each_row():
    def spd(a, k):
        return a[k] @ a[k].T + linalg.identity(3)

    assert_matches(
        lambda a: ir.sum_over(10, lambda k: linalg.cholesky(spd(a, k)).sum()),
        lambda a: np.linalg.cholesky(a @ a.swapaxes(1, 2) + np.eye(3)).sum(),
        (10, 3, 3),
    )


def test_recurrence_that_overwrites_its_state():
    y = np.random.default_rng(3).normal(size=50)

    @ir.procedure
    def build(p):
        total, variance = ir.local(zero=True), ir.local()
        ir.store(variance, (), 1.0)
        with ir.loop(50) as t:
            error = Tensor.of(y).at(t) - p.at(0)
            ir.accumulate(total, (), -ir.log(variance[()]) - error**2 / variance[()])
            with ir.when(error > 0):
                ir.store(variance, (), 0.1 + ir.expit(p.at(1)) * variance[()] + error**2)
            with ir.otherwise():
                ir.store(variance, (), ir.sqrt(variance[()]))
        return total[()]

    def reference(p):
        total, variance = 0, 1
        for error in y - p[0]:
            total -= np.log(variance) + error**2 / variance
            variance = (
                0.1 + special.expit(p[1]) * variance + error**2 if error > 0 else variance**0.5
            )
        return total

    assert_matches(build, reference, (2,))


def test_while_loop_whose_length_depends_on_the_input():
    @ir.procedure
    def root(square):
        guess = ir.local()
        ir.store(guess, (), square)
        with ir.repeat(abs(guess[()] ** 2 - square) > 1e-13):
            ir.store(guess, (), 0.5 * (guess[()] + square / guess[()]))
        return guess[()]

    assert_matches(
        lambda x: ir.sum_over(5, lambda i: root(ir.exp(x.at(i)))),
        lambda x: np.exp(x / 2).sum(),
        (5,),
    )


def test_ragged_segments_walked_with_a_counter():
    lengths = np.array([3, 0, 11, 1, 25])

    @ir.procedure
    def build(x):
        total, position = ir.local(zero=True), ir.local((), ir.INT, zero=True)
        with ir.loop(5) as g:
            n = Tensor.of(lengths).at(g)
            part = ir.sum_over(n, lambda k: x.at(position[()] + k))
            ir.accumulate(total, (), part**2)
            ir.accumulate(position, (), n)
        return total[()]

    parts = np.cumsum(lengths)[:-1]
    assert_matches(build, lambda x: sum(p.sum() ** 2 for p in np.split(x, parts)), (40,))


def test_a_branch_not_taken_leaves_no_nan_in_the_gradient():
    def build(x):
        root = x.apply(ir.sqrt).stored()
        chosen = Tensor.map(lambda v, r: ir.select(v > 0, r * ir.log(v), v * v), x, root)
        return chosen.sum() + ir.select(x.at(0) > 0, root.at(0), 0.0)

    x = np.array([-1.0, 4.0, 0.0, -3.0] * 5)
    slope = compiled(build, x.shape)(x)[1]
    np.testing.assert_allclose(slope, [-2, 0.5 + np.log(4) / 4, 0, -6] * 5)


@pytest.mark.parametrize("odd", [0.0, 1e-320, 1e-300, 1e308, np.inf, -1.0, np.nan])
def test_a_long_sum_of_logarithms_keeps_its_special_values(odd):
    x = np.exp(np.random.default_rng(4).uniform(-600, 600, 500))
    x[77] = odd
    value = compiled(lambda x: x.apply(ir.log).sum(), x.shape, gradient=False)(x)[0]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value, np.log(x).sum(), rtol=1e-12)


def test_a_long_chain_of_scalars_needs_no_deep_recursion():
    def build(x):
        value = x.at(0)
        for _ in range(1500):
            value = 0.5 * value + x.at(1)
        return value

    value, slope = compiled(build, (2,))([1.0, 2.0])
    np.testing.assert_allclose([value, *slope], [4, 0, 2], atol=1e-12)


def test_a_short_loop_that_reads_its_own_sums():
    factor = np.array([[1.0, 0, 0], [0.6, 0.8, 0], [-0.2, 0.3, 0.9]])
    assert_matches(
        lambda a: linalg.inverse_from_cholesky(a * factor).sum(),
        lambda a: np.linalg.inv(a * a * factor @ factor.T).sum(),
        (),
        tolerance=1e-5,
    )


def test_each_pass_of_a_short_loop_draws_afresh():
    draws, values = ir.Buffer("draws", [3]), np.zeros(3)
    with ir.recording([draws]) as body, ir.loop(3) as k, ir.repeat(ir.equal(draws[k], 0)):
        ir.store(draws, k, ir.random("normal"))
    with ir.recording([draws]) as more, ir.loop(3) as k:
        ir.store(draws, k, ir.random("normal"))
    for statements in (body, more):
        codegen.run(statements, {draws: values})
        assert len(set(values)) == 3


def test_data_picked_by_a_rounded_unknown():
    table = Tensor.of(np.array([3.0, 5.0, 7.0]))
    value, slope = compiled(lambda x: x.at(0) * table.at(ir.to_int(x.at(0))), (1,))([1.5])
    assert (value, *slope) == (7.5, 5.0)


@pytest.mark.parametrize("length", [32, 35, 70])
@pytest.mark.parametrize("backwards", [False, True])
def test_linear_recurrences_in_scalars_and_in_arrays(length, backwards):
    @ir.procedure
    def build(a, b):
        series, level, total = (
            ir.local([length + 1], zero=True),
            ir.local(zero=True),
            ir.local(zero=True),
        )
        with ir.loop(length, backwards=backwards) as t:
            ir.store(level, (), 0.3 * a.at(0) * level[()] + b.at(t))
            ir.accumulate(total, (), level[()] * b.at(t))
        with ir.loop(length) as t:
            ir.store(series, t + 1, 0.3 * b.at(t) * series[t] - a.at(1))
        return total[()] + level[()] + (Tensor.of(series) ** 2).sum()

    def reference(a, b):
        series, level, total = [0], 0, 0
        for value in b[::-1] if backwards else b:
            level = 0.3 * a[0] * level + value
            total += level * value
        for value in b:
            series.append(0.3 * value * series[-1] - a[1])
        return total + level + np.sum(np.square(series))

    assert_matches(build, reference, (2,), (length,))


def test_powers_of_a_base_that_a_loop_leaves_alone():
    doses, orders = np.linspace(0, 4, 21), np.arange(21.0) % 5

    def build(a, b):
        return (Tensor.of(doses) ** b.apply(ir.exp) + (-a.apply(ir.exp)) ** Tensor.of(orders)).sum()

    assert_matches(build, lambda a, b: (doses ** np.exp(b) + (-np.exp(a)) ** orders).sum(), (), ())
    zero = compiled(lambda a: (a ** Tensor.of(orders)).sum(), ())
    assert zero(0.0)[0] == np.sum(orders == 0)


def test_one_logarithm_of_a_long_product():
    x = np.exp(np.random.default_rng(0).uniform(-745, 709, 40_000))
    logs = compiled(lambda x: x.apply(ir.log).sum(), x.shape, gradient=False)
    odds = compiled(lambda x: x.apply(ir.softplus).sum(), x.shape, gradient=False)
    assert logs(x)[0] == pytest.approx(np.log(x).sum(), rel=1e-11)
    assert odds(0 * x)[0] == pytest.approx(len(x) * np.log(2), rel=1e-13)
    for odd, expected in [(0.0, -np.inf), (-0.0, -np.inf), (np.inf, np.inf), (-1.5, np.nan)]:
        np.testing.assert_equal(logs(np.where(x == x[77], odd, x))[0], expected)
    for function in (logs, odds):
        assert np.isnan(function(np.where(x == x[77], np.nan, x))[0])
