"""Valid starts are found unaided, given ones are used exactly, and impossible ones are named."""

import numpy as np
import pytest
from scipy.special import ndtr
from support.planned import bugs_file, run

import mixwell as mw
from mixwell import dist, planner
from mixwell.examples import mixture
from mixwell.frontends.python import build
from mixwell.native.routine import Memory

rng = np.random.default_rng(0)
COUNTS = rng.poisson(rng.gamma(1, 3000, 200))


def large_counts():
    n = mw.param(
        "n", dist.NegativeBinomial(mean=mw.param("m", dist.Exponential(rate=1)), size=2), 200
    )
    mw.observe("y", dist.Binomial(n, 0.5), COUNTS)


def far_bound():
    mw.observe("y", dist.Uniform(0, mw.param("high", dist.Gamma(0.001, rate=0.001))), [3e6, 5e6])


def narrow_window():
    centre = mw.param("centre", dist.Normal(0, 1e4), shape=20)
    mw.observe("y", dist.Uniform(centre - 0.01, centre + 0.01), COUNTS[:20])


def large_scale():
    m, s = mw.param("m", dist.Normal(6e4, 1e4)), mw.param("s", dist.Gamma(16, rate=0.002))
    mw.observe("y", dist.Binomial(2, 0.5 * ndtr((np.array([55e3, 80e3]) - m) / s) * 2), [0, 1])


def nested_counts():
    n = mw.param("n", dist.Geometric(0.1), shape=30)
    k = mw.param("k", dist.Binomial(n, 0.5))
    mw.observe("y", dist.Binomial(k, 0.5), COUNTS[:30])


def bounded_cells():
    x = mw.param("x", dist.Multinomial(100, [0.9, 0.05, 0.05]))
    mw.observe("y", dist.Binomial(x, 0.5), [0, 45, 50])


def detections():
    z, w = (
        mw.param("z", dist.Bernoulli(0.1), shape=40),
        mw.param("w", dist.Bernoulli(0.1), shape=30),
    )
    mw.observe(
        "y", dist.Bernoulli(0.5 * z[:, None] * w), COUNTS[:40, None] % 7 == np.arange(30) % 9
    )


def exact_total():
    z = mw.param("z", dist.Poisson(1), shape=5)
    mw.observe("total", dist.PointMass(z.sum()), 1234)


def increasing():
    x = mw.param("x", dist.Normal(0, 1), shape=12)
    mw.factor("order", np.where(x[1:] > x[:-1], 0.0, -np.inf))


HARD = [
    large_counts,
    far_bound,
    narrow_window,
    large_scale,
    nested_counts,
    bounded_cells,
    detections,
    exact_total,
    increasing,
]


@pytest.mark.parametrize("model", HARD)
def test_a_valid_start_is_found(model):
    program = planner.plan(build(model, {}))
    for seed in range(3):
        memory = Memory.seeded(program.state_size, np.random.SeedSequence(seed))
        program.start(memory, {})  # It raises unless the density is finite.
        assert np.abs(memory.state).max() < 1e12


def test_vague_priors_give_sane_starts(tmp_path):
    text = "m ~ dnorm(0, 1e-6)\nt ~ dgamma(0.001, 0.001)\nfor (i in 1:3) { y[i] ~ dt(m, t, 4) }"
    starts = run(bugs_file(tmp_path, text), {"y": [1, 2, 4]}, draws=10).record.starts
    assert np.abs(starts).max() < 10 and len(np.unique(starts)) == starts.size


@pytest.mark.parametrize("observed", [False, True])
def test_given_values_are_used_exactly_and_completed(observed):
    def model():
        x = mw.param("x", dist.Truncated(dist.Normal(10, 1), low=0), shape=2)
        k = mw.param("k", dist.Binomial(9, 0.5))
        if observed:
            mw.observe("y", dist.Uniform(x[0], x[1] + k), 300.0)

    starts = run(model, init={"x": [200.0, np.nan], "k": 7}, draws=10, warmup=10).record.starts
    assert (starts[:, 0] == 200).all() and (starts[:, 2] == 7).all()
    assert (starts[:, 1] > (290 if observed else 0)).all()


def test_an_impossible_model_names_its_term():
    def model():
        n = mw.param("n", dist.Binomial(5000, 0.5), shape=3)
        mw.observe("y", dist.Binomial(n.sum(), 0.5), [1, 20000])

    with pytest.raises(mw.MixwellError, match=r"no valid start.*(y\[1\] is 20000|n\[\d\] is)"):
        run(model)


def test_an_impossible_summed_out_model_names_the_observation():
    def model():
        z = mw.param("z", dist.Bernoulli(mw.param("p", dist.Beta(1, 1))), shape=3)
        mw.observe("y", dist.Binomial(2 * z, 0.5), [0, 2, 3])

    with pytest.raises(mw.MixwellError, match=r"no valid start.*y\[2\] is 3"):
        run(model)


def test_impossible_given_values_are_named():
    def model():
        mw.observe("y", dist.Uniform(0, mw.param("high", dist.Exponential(rate=1))), [1.0, 5.0])

    with pytest.raises(mw.MixwellError, match=r"given values.*y\[1\] is 5"):
        run(model, init={"high": 2.0})


def test_no_chain_of_a_mixture_starts_in_a_mode_without_mass():
    heights = run(mixture.model, mixture.simulate(), chains=12, draws=20).record.stats["lp"]
    assert np.ptp(heights.mean(axis=1)) < 10


def test_the_chains_of_a_mixture_as_written_all_find_the_best_mode():
    y = mixture.simulate()["y"]

    def model():
        mean = mw.param("mean", dist.Ordered(dist.Normal(0, 5)), shape=3)
        sd = mw.param("sd", dist.LogNormal(0, 0.5), shape=3)
        mw.observe("y", dist.Mixture([0.3, 0.4, 0.3], dist.Normal(mean, sd)), y)

    means = run(model, {}, chains=8, draws=50)["mean"].mean(axis=1)
    assert np.abs(means - [-4, 0, 4]).max() < 1
