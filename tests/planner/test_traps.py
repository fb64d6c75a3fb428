"""Constraints among discrete unknowns, and slabs with bounds, against exact answers."""

import numpy as np
import pytest
from scipy import stats
from support.enumerated import errors, exact_means
from support.planned import methods, run

import mixwell as mw
from mixwell import dist
from mixwell.frontends.python import build
from mixwell.planner.discrete import sweeps

WEIGHTS = np.array([3, 3, 3, 3, 3, 5, 5, 5, 5])
THREES = {"z": (WEIGHTS == 3) * 1}


def exact_total():
    z = mw.param("z", dist.Bernoulli(0.5), shape=9)
    mw.factor("total", np.where(WEIGHTS @ z == 15, 0, -np.inf))


def sharp_total():
    z = mw.param("z", dist.Bernoulli(0.5), shape=9)
    mw.observe("y", dist.Normal(WEIGHTS @ z, 0.01), 15.0)


def counts():
    z = mw.param("z", dist.Poisson(4), shape=2)
    w = mw.param("w", dist.Binomial(3, 0.5), shape=2)
    mw.observe("y", dist.Normal(3 * z[0] + 4 * z[1] + 12 * w.sum(), 0.01), 48.0)


@pytest.mark.parametrize(
    ("model", "init"),
    [(exact_total, THREES), (sharp_total, THREES), (counts, {"z": [0, 12], "w": [0, 0]})],
)
def test_chains_leave_the_trap_of_a_weighted_total(model, init):
    fit = run(model, init=init)
    assert fit.converged
    for name, mean in exact_means(build(model, {}), {"z": range(17)}).items():
        assert errors(fit[name], mean).max() < 5


def test_a_latent_multinomial_leaves_it_too():
    def model():
        x = mw.param("x", dist.Multinomial(8, [0.3, 0.4, 0.3]))
        mw.observe("y", dist.Normal(x[1] + 2 * x[2], 0.01), 8.0)

    cases = np.array([(k, 8 - 2 * k, k) for k in range(5)])
    fit = run(model, init={"x": [0, 8, 0]})
    expected = np.average(cases, 0, stats.multinomial.pmf(cases, 8, [0.3, 0.4, 0.3]))
    assert fit.converged and errors(fit["x"], expected).max() < 5


@pytest.mark.parametrize("model", [exact_total, sharp_total])
def test_a_trap_that_the_moves_cannot_leave_is_reported(model, monkeypatch):
    monkeypatch.setattr(sweeps, "draw_blocks", lambda *_: None)
    [problem] = run(model, init=THREES, draws=500).problems
    assert "another mode" in problem and "z[" in problem


SLABS = {
    "half-normal": (dist.HalfNormal, lambda s: stats.halfnorm(scale=s)),
    "log-normal": (lambda s: dist.LogNormal(np.log(s), 0.7), lambda s: stats.lognorm(0.7, scale=s)),
    "gamma": (lambda s: dist.Gamma(2, scale=s), lambda s: stats.gamma(2, scale=s)),
}


@pytest.mark.parametrize(
    ("family", "form", "slab"),
    [("half-normal", "scale", 2.0), ("log-normal", "scale", 1.0), ("gamma", "product", 1.0)],
)
def test_groups_with_positive_slabs(family, form, slab):
    (law, twin), groups = SLABS[family], np.array([0, 0, 0, 1, 1])
    y = np.array([1.9, 0.4, 1.2, 0.3, 1.6])

    def model():
        z = mw.param("z", dist.Bernoulli(0.5), shape=2)[groups]
        if form == "scale":
            effect = mw.param("b", law(np.where(z == 1, slab, 1e-4)))
        else:
            effect = z * mw.param("b", law(slab), shape=5)
        mw.observe("y", dist.Normal(mw.track("effect", effect), 1), y)

    grid = np.arange(0.0005, 20, 0.001)
    weights = twin(slab).pdf(grid) * stats.norm.pdf(y[:, None] - grid) * 0.001
    odds = np.exp(np.bincount(groups, np.log(weights.sum(axis=1) / stats.norm.pdf(y))))
    chances = odds / (1 + odds)
    fit = run(model, draws=2000)
    assert methods(fit.plan)["z"] == "spike and slab" and fit.converged
    assert errors(fit["z"], chances).max() < 5
    means = chances[groups] * (weights @ grid) / weights.sum(axis=1)
    assert errors(fit["effect"], means, 1e-4).max() < 5


def totalling(weights, total):
    def model():
        z = mw.param("z", dist.Bernoulli(0.5), shape=len(weights))
        mw.factor("total", np.where(weights @ z == total, 0, -np.inf))

    return model


def test_solutions_too_far_apart_for_a_block_are_reported():
    # Seven elevens have 77,520 arrangements, and eleven sevens have 167,960.
    fit = run(totalling(np.repeat([7, 11], 20), 77), init={"z": (np.arange(40) < 11) * 1})
    assert any("another mode" in problem for problem in fit.problems)


def test_a_start_is_found_under_a_weighted_total():
    weights = np.repeat([2, 3], 30)
    assert (run(totalling(weights, 45), draws=1).starts["z"] @ weights == 45).all()


def test_a_group_leaves_the_far_tail_of_its_spike():
    def model():
        z = mw.param("z", dist.Bernoulli(0.5))
        b = mw.param("b", dist.LogNormal(np.where(z == 1, 0, -16), 2), shape=3)
        mw.observe("y", dist.Normal(b, 0.05), [0.3, 0.2, 0.3])

    # The spike is over 30 nats worse, whether b stays by the data or goes to zero.
    assert run(model, init={"z": 0, "b": [0.3, 0.2, 0.3]}, draws=100)["z"].all()
