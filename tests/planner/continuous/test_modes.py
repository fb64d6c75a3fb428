"""The search for modes that no chain visited."""

import numpy as np
import pytest

import mixwell as mw
from mixwell import dist


def two_humps(weight, means, sds):
    def model():
        x = mw.param("x", dist.Flat())
        mw.factor(
            "humps", dist.Mixture([weight, 1 - weight], dist.Normal(means, sds)).log_density(x)
        )

    return model


@pytest.mark.parametrize("seed", range(3))
def test_the_main_mode_is_found_and_placed(seed):
    fit = mw.sample(two_humps(0.3, [0, 20], 1), seed=seed, init={"x": 0.0})
    [problem] = fit.problems
    assert not fit.converged and "x = 20 " in problem
    assert any(f"about {share}%" in problem for share in range(66, 74))


def test_a_plain_density_is_searched_too():
    def log_density(x):
        if x[0] < -15:
            raise ValueError("no chain comes here, so this must not end the search")
        return np.logaddexp(*(-0.5 * np.sum((x - centre) ** 2) for centre in (0, [20, 3])))

    fit = mw.sample(mw.Density(log_density, [0.0, 0.0]), seed=1, draws=1000)
    assert any("another mode" in problem and "x[0] = 20" in problem for problem in fit.problems)


@pytest.mark.parametrize(
    "model", [two_humps(0.9999, [0, 20], 1), two_humps(0.5, [0, 3.5], 1)], ids=["slight", "visited"]
)
def test_a_slight_or_a_visited_mode_is_no_concern(model):
    assert mw.sample(model, seed=1, init={"x": 0.0}).converged


def mixture(y):
    mu = mw.param("mu", dist.Normal(0, 3), shape=2)
    weight = mw.param("weight", dist.Beta(2, 2))
    mw.observe("y", dist.Mixture([weight, 1 - weight], dist.Normal(mu, 0.5)), y)


@pytest.mark.parametrize("second", [[-1.0, 1.5], [1.5, -1.0]], ids=["together", "apart"])
def test_a_relabelling_is_named(second):
    rng = np.random.default_rng(0)
    y = rng.normal(np.where(rng.random(120) < 0.3, -1, 1.5), 0.5)
    init = [{"mu": [-1.0, 1.5]}, {"mu": second}]
    fit = mw.sample(mixture, {"y": y}, chains=2, draws=1000, init=init, seed=1)
    assert any("relabelling" in problem and "mu[0], mu[1]" in problem for problem in fit.problems)
    assert not any("another mode" in problem for problem in fit.problems)


def test_a_sign_flip_is_found_among_many_coordinates():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(size=(320, 1)) * [0.9, 0.6, -0.7]))

    def factor_model(centre):
        loadings = mw.param("loadings", dist.Normal(np.array([centre, 0, 0]), 0.5))
        scores = mw.param("scores", dist.Normal(0, 1), shape=(320, 1))
        mw.observe("y", dist.Poisson(log_rate=scores * loadings), y)

    def missed(centre):
        init = {"loadings": [0.9, 0.6, -0.7], "scores": np.log(y[:, :1] + 0.5)}
        fit = mw.sample(factor_model, {"centre": centre}, init=init, draws=400, seed=1)
        return any("another mode" in problem for problem in fit.problems)

    # A prior centred on c makes the mirror image exp(-7 c) times as likely.
    assert missed(0.0) and not missed(3.0)


@pytest.mark.parametrize(("centre", "is_missed"), [(0.0, True), (3.0, False)])
def test_a_mode_is_found_with_a_discrete_unknown_in_the_scan(centre, is_missed):
    def model():
        z = mw.param("z", dist.Bernoulli(0.5), shape=5)
        mw.factor("alike", 0.5 * (z == np.roll(z, 1)))
        x = mw.param("x", dist.Normal(centre, 1))
        mw.observe("y", dist.Normal(x**2 + 0.2 * z, 0.5), np.full(5, 9.0))

    fit = mw.sample(model, init={"x": 3.0}, seed=1)
    assert fit.converged != is_missed
    assert all("another mode" in problem and "x = -" in problem for problem in fit.problems)


def levelling(prior, depth):
    def model():
        x = mw.param("x", prior)
        mw.param("other", dist.Normal(0, 1))
        mw.factor("floor", np.logaddexp(-0.5 * x**2, -depth))

    return model


@pytest.mark.parametrize(
    ("prior", "depth", "words"),
    [
        (dist.Flat(), 12, "improper"),
        (dist.Flat(), 40, "improper"),
        (dist.Normal(0, 1e9), 18, "flat tail"),  # It holds 94% of the mass.
        (dist.Normal(0, 1e3), 18, None),  # And here 0.002%.
    ],
)
def test_a_tail_that_levels_off(prior, depth, words):
    fit = mw.sample(levelling(prior, depth), init={"x": 0.0}, seed=1, draws=1000)
    assert fit.converged if words is None else any(words in p for p in fit.problems)


def test_a_scale_whose_logarithm_has_a_flat_prior_is_improper():
    def model():
        tau = mw.param("tau", dist.HalfNormal(10))
        mw.factor("jeffreys", -np.log(tau))
        mw.observe("y", dist.Normal(0, np.sqrt(1 + tau**2)), np.tile([-2.0, 2.0], 12))

    assert any("improper" in p and "tau" in p for p in mw.sample(model, seed=1).problems)


def test_a_second_root_is_found_above_many_effects():
    rng, group = np.random.default_rng(0), np.arange(1600) // 4
    x = rng.normal(size=1600)
    y = rng.logistic(rng.normal(size=400)[group] + x) > 0

    def model():
        b = mw.param("b", dist.Normal(2, 2))  # The posterior is symmetric about 2.
        effect = mw.param("effect", dist.Normal(0, mw.param("sd", dist.HalfNormal(1))), shape=400)
        mw.observe("y", dist.Bernoulli(logit=(b - 2) ** 2 * x + effect[group]), y)

    fit = mw.sample(model, init={"b": 1.0}, draws=300, seed=1)
    assert any("another mode" in problem and "b = " in problem for problem in fit.problems)


@pytest.mark.parametrize(
    ("prior", "is_proper"),
    [(dist.Flat(), False), (dist.Flat(0), False), (dist.LogNormal(0, 3), True)],
    ids=["flat", "positive", "proper"],
)
def test_a_flat_ridge_at_a_slant(prior, is_proper):
    dose = np.arange(1.0, 13.0)
    y = 10 * dose / (8 + dose) + 0.15 * np.resize([1, -1], 12)

    def saturating():  # As both grow it becomes a straight line, which is not much worse.
        top, half = mw.param("top", prior), mw.param("half", prior)
        mw.observe("y", dist.Normal(top * dose / (half + dose), 0.28), y)

    fit = mw.sample(saturating, init={"top": 10.0, "half": 8.0}, seed=1, draws=1000)
    assert any("improper" in p or "flat tail" in p for p in fit.problems) != is_proper


def test_a_flat_tail_is_seen_with_a_discrete_unknown_in_the_scan():
    def model():
        z = mw.param("z", dist.Bernoulli(0.5), shape=5)
        mw.factor("alike", 0.5 * (z == np.roll(z, 1)))
        x = mw.param("x", dist.Flat())
        mw.factor("floor", np.logaddexp(-0.5 * (x - 0.2 * z.sum()) ** 2, -20))

    assert any("improper" in p for p in mw.sample(model, seed=1).problems)


@pytest.mark.parametrize(("weight", "is_missed"), [(0.5, True), (0.001, False)])
def test_a_spike_too_narrow_to_meet(weight, is_missed):
    def model():  # With even weights the spike holds 60% of the posterior.
        b = mw.param("b", dist.Mixture([weight, 1 - weight], dist.Normal(0, np.array([1e-7, 2]))))
        mw.observe("y", dist.Normal(b + mw.param("a", dist.Normal(0, 0.6)), 0.8), 1.0)

    problems = mw.sample(model, seed=1).problems
    assert ["spike at b = 0" in problem for problem in problems] == [True] * is_missed
