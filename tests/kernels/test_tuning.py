import dataclasses

import numpy as np
import pytest
from support import targets
from support.targets import finish, normal_target, program, run, started

from mixwell.diagnostics import ess, mcse
from mixwell.kernels import steps
from mixwell.kernels.adaptation.proposals import moments
from mixwell.native.callback import Callback


def covariance(size, condition, seed=0):
    rng = np.random.default_rng(seed)
    axes, scales = np.linalg.qr(rng.normal(size=(size, size)))[0], np.exp(3 * rng.normal(size=size))
    return scales[:, None] * (axes * np.geomspace(1, condition, size)) @ axes.T * scales


def cost(draws, chains):
    effective = min(ess(draws).min(), ess(draws, method="tail").min())
    return sum(chain.gradients + chain.evaluations for chain in chains) / effective


def assert_moments(draws, mean, variance):
    functions = np.concatenate([draws, (draws - mean) ** 2], axis=-1)
    errors = functions.mean(axis=(0, 1)) - np.r_[mean, variance]
    assert np.all(np.abs(errors) < 5 * mcse(functions))


@pytest.mark.parametrize(("size", "most"), [(1, 2), (4, 2.5), (20, 3)])
def test_a_normal_is_learnt_exactly_and_then_takes_one_gradient_a_draw(size, most):
    mean, cov = 30.0 * np.arange(size), covariance(size, 1e4)
    draws, chains = run(program([steps.Gradient(normal_target(mean, cov))], size))
    assert_moments(draws, mean, np.diag(cov))
    assert all(chain.reports()[0].acceptance > 0.99 for chain in chains)
    assert cost(draws, chains) < most


def test_a_few_strong_directions_among_many_get_a_low_rank_metric():
    size = 450
    wide = np.random.default_rng(1).normal(size=(size, 2)) / 2
    target = normal_target(np.zeros(size), np.eye(size) + wide @ wide.T)
    chain = started(program([steps.Gradient(target)], size), 1)[0]
    statistics = finish(chain, size, 50)[1]
    assert "rank-" in chain.reports()[0].description
    assert statistics["n_steps"].mean() < 16


def test_many_correlations_are_learnt_from_fewer_draws_than_there_are_coordinates():
    size = 200
    target = normal_target(np.zeros(size), covariance(size, 1e3))
    chain = started(program([steps.Gradient(target)], size), 1)[0]
    chain.warm_up(size)
    assert chain.warm and "dense" in chain.reports()[0].description
    assert finish(chain, size, 50)[1]["n_steps"].mean() < 2


def test_an_exponential_tail_mixes_about_as_well_as_a_normal_one():
    target = targets.target(targets.log_gammas, 4, [0.5] * 4)
    draws = run(program([steps.Gradient(target)], 4), 4000)[0]
    assert ess(draws, method="tail").min() > 0.5 * 4 * 4000


@pytest.mark.parametrize("shape", [0.5, 3.0])
def test_skewed_targets_are_right(shape):
    from scipy.special import digamma, polygamma

    target = targets.target(targets.log_gammas, 5, [shape] * 5)
    draws = run(program([steps.Gradient(target)], 5), 10_000)[0]
    assert_moments(draws, np.full(5, digamma(shape)), np.full(5, polygamma(1, shape)))


@pytest.mark.parametrize(("size", "aim"), [(1, 0.44), (50, 0.234)])
def test_the_tuned_walk_reaches_the_best_acceptance_rate(size, aim):
    target = normal_target(np.zeros(size), 9 * np.eye(size))
    for chain in run(program([steps.RandomWalk(target)], size), 5000)[1]:
        assert chain.reports()[0].acceptance == pytest.approx(aim, abs=0.05)


def test_without_gradients_a_badly_scaled_normal_takes_few_evaluations():
    mean, cov = np.arange(8.0), covariance(8, 1000)
    draws, chains = run(program([steps.GradientFree(normal_target(mean, cov))], 8), 2000)
    assert_moments(draws, mean, np.diag(cov))
    assert cost(draws, chains) < 6


def test_a_pilot_too_short_for_its_dimension_does_not_spoil_a_right_covariance():
    draws = np.random.default_rng(1).normal(size=(30, 100))
    factor = np.eye(100)
    for _ in range(10):
        factor = moments(draws, factor, effective=25).factors[0]
    assert np.linalg.cond(factor) < 2


def test_a_far_start_on_a_badly_scaled_target_arrives_in_few_draws():
    target = normal_target(np.full(3, 1e6), np.diag([1e-6, 1.0, 1e6]))
    draws, chains = run(program([steps.Gradient(target)], 3), 200)
    assert_moments(draws, np.full(3, 1e6), [1e-6, 1.0, 1e6])
    assert all(chain.warmup_scans < 300 for chain in chains)


def test_a_wall_does_not_shrink_the_step_to_nothing():
    def half_normal(x, g, _):
        g[:] = -x
        return -x @ x / 2 if x[0] > 0 else -np.inf

    target = dataclasses.replace(normal_target([0], [[1]]), gradient=Callback(half_normal, 1, 1))
    draws, chains = run(program([steps.Gradient(target)], 1), 500, start=[1])
    assert_moments(draws, [(2 / np.pi) ** 0.5], [1 - 2 / np.pi])
    assert sum(chain.gradients for chain in chains) < 800_000


def test_a_noisy_density_is_sampled_exactly():
    def estimate(x, _, memory):
        noise = 0.5 + 0.8 * (x[0] > 0)  # Re-evaluating would favour the quiet side.
        return -x @ x / 2 + noise * memory.generator.normal() - noise**2 / 2

    target = normal_target(np.zeros(2), np.eye(2))
    target = dataclasses.replace(target, log_density=Callback(estimate, 2))
    draws = run(program([steps.GradientFree(target, noisy=True)], 2), 8000)[0]
    assert ess(draws).min() > 1500
    assert_moments(draws, np.zeros(2), np.ones(2))


@pytest.mark.parametrize(
    "kind", [steps.Gradient, steps.GradientFree, steps.RandomWalk, steps.Slice]
)
def test_warm_up_ends_on_an_improper_target(kind):
    chain = started(program([kind(targets.target(targets.flat, 2))], 2), 1)[0]
    chain.warm_up(20_000)
    assert chain.warm
    assert np.all(np.isfinite(finish(chain, 2, 100)[0]))
    assert chain.gradients < 10_000


def test_an_enormous_scale_is_no_improper_target():
    draws = run(program([steps.Gradient(normal_target([0, 0], np.diag([1e100, 1])))], 2))[0]
    assert_moments(draws / [1e50, 1], np.zeros(2), np.ones(2))
