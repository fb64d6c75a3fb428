"""Discrete unknowns that stay in the scan are right against enumeration and quadrature."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp
from support.enumerated import errors, exact_means
from support.planned import methods, run

import mixwell as mw
from mixwell import dist, planner
from mixwell.frontends.python import build
from mixwell.planner.discrete import indicators, sweeps

rng = np.random.default_rng(3)
X = rng.normal(size=(12, 3)) + 0.5 * rng.normal(size=(12, 1))
Y = X @ [0.8, 0.0, -0.4] + rng.normal(size=12)


def ring():
    z = mw.param("z", dist.Categorical([1, 2, 3]), shape=5)
    mw.factor("alike", 0.8 * (z == np.roll(z, 1)))
    mw.observe("y", dist.Normal(z, 1), Y[:5])


def crossed():
    rows = mw.param("z", dist.Bernoulli(0.3), shape=4)
    columns = mw.param("w", dist.Bernoulli(0.6), shape=3)
    mw.observe("y", dist.Normal(rows[:, None] - 2 * columns * rows[:, None], 1.5), Y.reshape(4, 3))


def predictor():
    z = mw.param("z", dist.Binomial(2, 0.4), shape=3)
    mw.observe("y", dist.Poisson(log_rate=0.3 * (X @ z)), (Y > 0) * 2)


def total():
    z = mw.param("z", dist.Bernoulli(0.5), shape=6)
    mw.observe("y", dist.Binomial(z.sum(), 0.8), [3, 2])
    mw.observe("x", dist.Normal(z, 1), Y[:6])


def recurrence():
    z = mw.param("z", dist.Bernoulli(0.4), shape=6)
    _, level = mw.scan(lambda x, shock: (0.5 * x + shock, 0.5 * x + shock), 0.0, z)
    mw.observe("y", dist.Normal(level, 0.7), Y[:6])


def unbounded():
    z = mw.param("z", dist.NegativeBinomial(mean=5, size=3), shape=2)
    mw.observe("y", dist.Binomial(z, 0.6), [9, 0])


def sources():
    z = mw.param("z", dist.Bernoulli(0.3), shape=8)
    mw.observe("y", dist.Poisson(np.array([0.1, 0.2, 0.3, 0.7, 0.15, 0.35, 0.45, 0.05]) @ z), 0)
    mw.track("none", z.sum() == 0)


def exactly_one():
    z = mw.param("z", dist.Bernoulli([0.6, 0.3, 0.2]))
    mw.observe("y", dist.Normal(z.sum(), 0.01), 1.0)


def sure_cause():
    z = mw.param("z", dist.Bernoulli(0.3), shape=8)
    escapes = np.log1p(-z * np.r_[1.0, np.full(7, 0.2)]).sum()
    mw.observe("y", dist.Bernoulli(0.9 - 0.8 * np.exp(escapes)), 0)


@pytest.mark.parametrize(
    "model",
    [ring, crossed, predictor, total, recurrence, unbounded, sources, sure_cause, exactly_one],
)
def test_sweeps_match_enumeration(model):
    fit = run(model, draws=3000)
    expected = "integer slice" if model is unbounded else "Gibbs by enumeration"
    assert methods(fit.plan)["z"] == expected and fit.converged
    for name, mean in exact_means(build(model, {}), {"z": range(80)}).items():
        assert errors(fit[name], mean).max() < 5


@pytest.mark.parametrize("n", [6, 60])
def test_a_latent_multinomial_moves_between_cells(n):
    def model():
        x = mw.param("x", dist.Multinomial(n, [0.2, 0.3, 0.5]))
        mw.observe("y", dist.Normal(x[0] - x[1], 1 + n / 20), 2.5)

    cases = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    weights = stats.multinomial.pmf(cases, n, [0.2, 0.3, 0.5])
    weights *= stats.norm.pdf(2.5, cases[:, 0] - cases[:, 1], 1 + n / 20)
    fit = run(model, draws=3000)
    assert fit.converged
    for power in (1, 2):
        assert errors(fit["x"] ** power, np.average(cases**power, 0, weights)).max() < 5


def apart():
    z = mw.param("z", dist.Bernoulli(0.5), shape=2)
    x = mw.param("x", dist.Uniform(z, 1 + 30 * z))
    mw.observe("y", dist.Normal(x, 20), [0.0, 25.0])


def test_a_label_crosses_between_supports_that_do_not_overlap():
    y = np.array([0.0, 25.0])
    masses = [np.diff(stats.norm.cdf([[a], [b]], y, 20), axis=0)[0] for a, b in [(0, 1), (1, 31)]]
    chance = masses[1] / (30 * masses[0] + masses[1])
    means = [stats.truncnorm.mean((a - y) / 20, (b - y) / 20, y, 20) for a, b in [(0, 1), (1, 31)]]
    fit = run(apart, draws=2000)
    assert fit.converged and errors(fit["z"], chance).max() < 5
    assert errors(fit["x"], (1 - chance) * means[0] + chance * means[1]).max() < 5


def test_a_label_that_a_support_holds_still_is_reported(monkeypatch):
    monkeypatch.setattr(sweeps, "_carry", lambda *_: None)
    assert any("never moved" in problem for problem in run(apart, draws=500).problems)


def selection(form, slab, groups=(0, 1, 2)):
    groups, count = list(groups), max(groups) + 1

    def model():
        z = mw.param("z", dist.Bernoulli(0.4), shape=count)[groups]
        if form == "product":
            beta = z * mw.param("b", dist.Normal(0, slab), shape=3)
        elif form == "vector":
            beta = z * mw.param("b", dist.MultivariateNormal(np.zeros(3), cov=slab**2 * np.eye(3)))
        elif form == "scalars":
            beta = z * np.stack([mw.param(name, dist.Normal(0, slab)) for name in "abc"])
        else:
            beta = mw.param("b", dist.Normal(0, np.where(z == 1, slab, 1e-3)))
        mw.observe("y", dist.Normal(X @ mw.track("beta", beta), 1), Y)

    cases = np.array(list(itertools.product([0, 1], repeat=count)))
    logs, means = [], []
    for z in cases:
        variances = np.where(z[groups], slab, 1e-3 * (form == "scale")) ** 2
        cov = np.eye(12) + X * variances @ X.T
        logs.append(stats.multivariate_normal.logpdf(Y, cov=cov) + math.log(0.4 / 0.6) * z.sum())
        means.append(variances * (X.T @ np.linalg.solve(cov, Y)))
    chances = np.exp(logs - logsumexp(logs))
    return model, chances @ cases, chances @ means


@pytest.mark.parametrize("form", ["product", "scale"])
@pytest.mark.parametrize("slab", [1.0, 30.0])
def test_spike_and_slab_is_right_and_mixes_however_wide_the_slab(form, slab):
    model, included, beta = selection(form, slab)
    fit = run(model, draws=2000)
    assert methods(fit.plan)["z"] == "spike and slab"
    assert max(errors(fit["z"], included).max(), errors(fit["beta"], beta).max()) < 5
    assert mw.diagnostics.ess(fit["z"]).min() > 2000


@pytest.mark.parametrize(
    ("form", "groups"),
    [("product", (0, 1, 0)), ("scale", (0, 1, 1)), ("scalars", (0, 0, 0)), ("vector", (0, 1, 2))],
)
def test_an_indicator_moves_with_its_whole_group(form, groups):
    model, included, beta = selection(form, 1.5, groups)
    fit = run(model, draws=2000)
    assert methods(fit.plan)["z"] == "spike and slab" and fit.converged
    assert max(errors(fit["z"], included).max(), errors(fit["beta"], beta).max()) < 5


def test_a_narrow_spike_is_found_under_a_prior_that_is_not_normal():
    def model():
        z = mw.param("z", dist.Bernoulli(0.5))
        b = mw.param("b", dist.Laplace(0, np.where(z == 1, 2, 1e-3)))
        mw.observe("y", dist.Normal(b, 1), 1.0)

    grid = np.linspace(-20, 20, 4001)
    weights = stats.laplace.pdf(grid, 0, 2) * stats.norm.pdf(1 - grid) * 0.01
    evidence, fit = weights.sum() + stats.norm.pdf(1), run(model, draws=2000)
    assert fit.converged and errors(fit["z"], weights.sum() / evidence) < 5
    assert errors(fit["b"] ** 2, weights @ grid**2 / evidence) < 5


def test_an_indicator_switches_on_coefficients_with_wide_uniform_priors():
    y = np.array([3.75, -2.5, 1.25])

    def model():
        z = mw.param("z", dist.Bernoulli(0.5))
        mw.observe("y", dist.Normal(z * mw.param("b", dist.Uniform(-30, 30), shape=3), 1), y)

    fit = run(model, draws=2000)
    assert fit.converged and errors(fit["z"], 1 / (1 + 60**3 * stats.norm.pdf(y).prod())) < 5


def test_states_of_sites_with_standard_effects_are_still_summed_out():
    def model():
        z = mw.param("z", dist.Bernoulli(0.5), shape=3)
        effect = mw.param("sd", dist.HalfNormal(1)) * mw.param("e", dist.Normal(0, 1), shape=3)
        mw.observe("y", dist.Binomial(4, z * expit(effect)), [0, 2, 0])

    assert methods(mw.explain(model))["z"] == "summed out"


def test_spike_and_slab_is_wrong_without_its_hastings_ratio(monkeypatch):
    monkeypatch.setattr(indicators, "_log_kernel", lambda x, centre, scale: 0.0 * x)
    model, included, _ = selection("product", 30.0)
    assert errors(run(model, draws=2000)["z"], included).max() > 5


@pytest.mark.parametrize("slab", [2.0, 100.0])
@pytest.mark.parametrize("family", ["logistic", "Poisson"])
def test_spike_and_slab_under_other_likelihoods(family, slab):
    x, y = np.tile(X[:, 0], 2), np.tile(Y > 0, 2) * 1

    def model():
        effect = mw.param("z", dist.Bernoulli(0.5)) * mw.param("b", dist.Normal(0, slab))
        eta = mw.track("effect", effect) * x
        mw.observe(
            "y", dist.Poisson(log_rate=eta) if family == "Poisson" else dist.Bernoulli(logit=eta), y
        )

    grid = np.linspace(-15, 15, 3001)
    eta = grid[:, None] * x
    terms = stats.poisson.pmf(y, np.exp(eta)) if family == "Poisson" else expit((2 * y - 1) * eta)
    weights = terms.prod(axis=1) * stats.norm.pdf(grid, 0, slab) * 0.01
    evidence = weights.sum() + terms[1500].prod()
    fit = run(model, draws=2000)
    assert errors(fit["z"], weights.sum() / evidence) < 5
    assert errors(fit["effect"], weights @ grid / evidence) < 5
    assert min(fit.acceptance.values()) > 0.7


@pytest.mark.parametrize("kind", ["ring", "predictor"])
def test_a_sweep_costs_in_proportion_to_the_model(kind):
    def work(size):
        def model():
            z = mw.param("z", dist.Bernoulli(0.5), shape=size)
            if kind == "ring":
                mw.factor("alike", 0.8 * (z == np.roll(z, 1)))
            else:
                mw.observe("y", dist.Normal(rng.normal(size=(12, size)) @ z, 1), Y)

        step = planner.plan(build(model, {})).steps[0]
        return step.routine.work

    assert work(1000) < 12 * work(100)
