"""Sufficient statistics and merged rows keep the density, and lose the rows."""

import numpy as np
import pytest
from scipy.special import expit

import mixwell as mw
from mixwell import codegen, dist, ir
from mixwell.frontends import python
from mixwell.model.model import log_density_of
from mixwell.planner.continuous import collapse

ROWS = 400
rng = np.random.default_rng(0)
DATA = {
    "X": rng.normal(size=(ROWS, 7)),
    "x": rng.normal(size=ROWS),
    "dose": rng.integers(0, 4, ROWS) / 2,
    "g": rng.integers(0, 9, ROWS),  # The last of ten groups is empty.
    "h": rng.integers(0, 3, ROWS),
    "w": rng.uniform(0.5, 2, ROWS),
    "y": rng.gamma(3, size=ROWS),
    "k": rng.integers(0, 2, ROWS),
}
DATA["g"][DATA["g"] == 8] = 7
DATA["g"][0] = 8  # A group with fewer rows than coefficients.

LIKELIHOODS = {
    "mean": lambda p, d: dist.Normal(p.b[0], p.s[0]),
    "regression": lambda p, d: dist.Normal(p.a[0] + d.X @ p.b, p.s[0]),
    "collinear": lambda p, d: dist.Normal(p.b[0] * d.x + p.b[1] * (2 * d.x) + 3, p.s[0]),
    "offset": lambda p, d: dist.Normal(d.w - p.b[0] * d.x, 2),
    "known errors": lambda p, d: dist.Normal(p.a[d.g], d.w),
    "weights": lambda p, d: dist.Normal(d.X @ p.b, precision=d.w * p.s[0]),
    "groups": lambda p, d: dist.Normal(p.a[d.g] + d.X @ p.b, p.s[0]),
    "slopes": lambda p, d: dist.Normal(p.a[d.g] + np.exp(p.a[d.g]) * d.x + p.b[0] * d.w, p.s[0]),
    "crossed": lambda p, d: dist.Normal(p.a[d.g] + p.b[d.h], p.s[0]),
    "group scales": lambda p, d: dist.Normal(p.b[0] * d.x + p.b[1], p.s[d.g]),
    "curve": lambda p, d: dist.Normal(np.exp(p.b[0] * d.dose), p.s[0]),
    "log-normal": lambda p, d: dist.LogNormal(p.a[d.g] + p.b[0] * d.x, p.s[0]),
    "gamma": lambda p, d: dist.Gamma(p.s[0], rate=p.s[d.g]),
    "exposure": lambda p, d: dist.Exponential(rate=p.s[d.h] * d.w),
    "bernoulli": lambda p, d: dist.Bernoulli(expit(p.a[d.g] + p.b[0] * d.dose)),
    "poisson": lambda p, d: dist.Poisson(p.s[d.g]),
}


class Fields(dict):
    __getattr__ = dict.__getitem__


def built(likelihood, data):
    def model(X, x, dose, g, h, w, y, k):
        unknowns = Fields(
            a=mw.param("a", dist.Flat(), shape=10),
            b=mw.param("b", dist.Flat(), shape=7),
            s=mw.param("s", dist.Flat(low=0), shape=10),
        )
        child = likelihood(unknowns, Fields(X=X, x=x, dose=dose, g=g, h=h, w=w))
        mw.observe("y", child, k if child.discrete else y)

    model = python.build(model, data)
    return model, [factor for factor in model.factors if factor.name == "y"]


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_total_is_unchanged(name):
    model, factors = built(LIKELIHOODS[name], DATA)
    cheap = collapse(factors)
    assert sum(factor.size for factor in cheap) < ROWS / 4
    points = np.random.default_rng(1)
    for _ in range(3):
        point = {u.buffer: points.uniform(0.2, 2, u.buffer.shape) for u in model.unknowns}
        expected = codegen.evaluate(log_density_of(factors), point)
        assert codegen.evaluate(log_density_of(cheap), point) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("grouped", [False, True])
def test_data_near_a_billion_keep_their_digits(grouped):
    data = DATA | {"y": DATA["y"] + 1e9}
    model, factors = built(
        lambda p, d: dist.Normal(p.a[d.g if grouped else 0] + p.b[0] * d.x, p.s[0]), data
    )
    a, b, s = (unknown.buffer for unknown in model.unknowns)
    point = {a: 1e9 + 3, b: 0.1, s: 1.7}
    expected = codegen.evaluate(log_density_of(factors), point)
    found = codegen.evaluate(log_density_of(collapse(factors)), point)
    assert found == pytest.approx(expected, abs=1e-4)


def test_distinct_rows_stay_as_they_are():
    _, factors = built(lambda p, d: dist.Bernoulli(logit=d.X @ p.b), DATA)
    assert collapse(factors) == factors


def test_rows_among_very_many_groups_are_sorted():
    rng = np.random.default_rng(3)
    group, y = rng.integers(40_000, size=60_000), rng.normal(size=60_000)

    def spread_thin():
        effect = mw.param("effect", dist.Normal(0, 1), shape=40_000)
        mw.observe("y", dist.Cauchy(effect[group], 1), y)

    model = python.build(spread_thin, {})
    [rows] = collapse(factor for factor in model.factors if factor.observed)
    point = {model.unknowns[0].buffer: rng.normal(size=40_000)}
    found = codegen.evaluate(ir.Tensor.over(rows.plate, rows.log_density), point)
    expected = -np.log(np.pi * (1 + (y - point[model.unknowns[0].buffer][group]) ** 2))
    np.testing.assert_allclose(found, expected[np.argsort(group, kind="stable")])


def test_rows_in_runs_by_group_keep_the_total():
    many = np.random.default_rng(2)
    data = {
        name: many.permutation(np.resize(values, (5000, *values.shape[1:])))
        for name, values in DATA.items()
    }
    data["x"] = many.normal(size=5000)
    model, factors = built(lambda p, d: dist.Bernoulli(logit=p.a[d.g] + p.b[d.h] * d.x), data)
    runs = collapse(factors)
    assert [len(factor.plate) for factor in runs] == [2, 1]
    point = {u.buffer: many.normal(size=u.buffer.shape) for u in model.unknowns}
    expected = codegen.evaluate(log_density_of(factors), point)
    assert codegen.evaluate(log_density_of(runs), point) == pytest.approx(expected, rel=1e-12)
