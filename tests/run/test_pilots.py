import numpy as np
import pytest
from support.densities import assert_same_run

import mixwell as mw
from mixwell import dist
from mixwell.kernels.chain import Landing
from mixwell.run import pilots


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ((-50, -50), [1]),
        ((-50, -5), []),  # Low, but wide.
        ((-200, 500), [1]),  # It has run away.
        ((50, 0), []),  # A spike displaces no other chain.
        ((50, 50), [0]),
        ((np.nan, np.nan), []),
    ],
)
def test_a_pilot_is_outclassed_only_in_both_density_and_mass(other, expected):
    assert pilots.outclassed([Landing(0, 0, 4), Landing(*other, 4)], []) == expected


@pytest.mark.parametrize(
    ("current", "earlier", "least", "expected"),
    [
        ([0, 0, 0, 0], [], 1, {}),
        ([0, 1, 0, 0], [], 6, {0: None, 1: None}),
        ([0], [], 4, {0: None}),
        ([0, -99, -99, 1], [-99, -99], 1, {1: None, 2: None}),
        ([0, -99, -99, 1], [-99] * 4, 1, {1: 4, 2: 7}),  # Each sound mode keeps its chains.
        ([0, -99], [-99] * 6, 1, {0: None, 1: None}),  # The best has been seen only once.
        ([-99], [-99] * 20 + [0], 1, {0: 20}),
    ],
)
def test_chains_join_the_best_only_after_enough_fresh_starts(current, earlier, least, expected):
    landings = ([Landing(height, height, 4) for height in part] for part in (current, earlier))
    assert pilots.to_start_again(*landings, least) == expected


def four_normals(y):
    mu = mw.param("mu", dist.Ordered(dist.Normal(np.zeros(4), 10)))
    sd = mw.param("sd", dist.LogNormal(0, 1), shape=4)
    mw.observe("y", dist.Mixture(np.full(4, 0.25), dist.Normal(mu, sd)), y)


@pytest.mark.parametrize("chains", [1, 4])
def test_a_mixtures_chains_halt_to_be_compared_whatever_the_length_of_a_leg(chains, monkeypatch):
    means = np.array([-9.0, -4, 3, 12])
    data = {"y": np.random.default_rng(1).normal(np.repeat(means, 300))}
    fit = mw.sample(four_normals, data, chains=chains, draws=100, seed=1, threads=1)
    assert np.abs(fit["mu"].mean(axis=1) - means).max() < 0.3
    assert len(fit.record.sampler_settings["state"]["pilots"]) >= 3
    monkeypatch.setattr("mixwell.run.threads.Threads.leg_seconds", 1e-4)
    assert_same_run(mw.sample(four_normals, data, chains=chains, draws=100, seed=1), fit)
