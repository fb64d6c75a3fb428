"""Densities with walls or jumps, against closed forms and quadrature."""

import numpy as np
import pytest
from scipy import stats

import mixwell as mw
from mixwell import dist
from mixwell.planner.continuous import jumps

X = np.linspace(1900, 1960, 31)
Y = (X > 1931) + np.random.default_rng(0).normal(0, 0.6, len(X))


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 5 * mw.diagnostics.mcse(draws)


def threshold(mean):
    def model(x, y):
        cut, rise = mw.param("cut", dist.Normal(1930, 20)), mw.param("rise", dist.Normal(0, 1))
        mw.observe("y", dist.Normal(mean(x, cut, rise), 0.6), y)

    return model


def sliced(mean):
    plan = mw.explain(threshold(mean), {"x": X, "y": Y})
    return [name for row in plan if row.method == "slice sampling" for name in row.names]


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, cut, rise: np.where(x > cut, rise, 0),
        lambda x, cut, rise: rise * (cut - x <= 0),
        lambda x, cut, rise: rise * np.floor((x - cut) / 50),
        lambda x, cut, rise: rise * np.sign(x - cut),
        lambda x, cut, rise: mw.scan(lambda c, t: (0.5 * c + rise * (t > cut),) * 2, 0.0, x)[1],
    ],
)
def test_only_the_unknown_in_which_the_density_jumps_is_sliced(mean):
    assert sliced(mean) == ["cut"]


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, cut, rise: np.where(x > cut, rise * (x - cut), 0),
        lambda x, cut, rise: (x < cut) * rise * x + (x >= cut) * rise * cut,
        lambda x, cut, rise: rise * np.abs(x - cut) + np.maximum(x, cut),
    ],
)
def test_a_kink_is_no_jump(mean):
    assert sliced(mean) == []


def test_the_comparisons_inside_a_decomposition_are_not_tried(tmp_path, monkeypatch):
    (program := tmp_path / "spectrum.stan").write_text("""
        parameters { real<lower=0> reach; }
        transformed parameters {
          vector<lower=0>[4] spread = eigenvalues_sym(
            gp_exp_quad_cov({0.0, 1.0, 2.0, 4.0}, 1.0, reach) + identity_matrix(4));
        }
        model { reach ~ exponential(1); target += -sum(log(spread)); }
    """)
    tried = []
    monkeypatch.setattr(jumps, "_jumps", lambda _factor, switch, *_: tried.append(switch))
    assert [row.method for row in mw.explain(program)] == ["gradient sampler"]
    assert not tried


def test_a_threshold_agrees_with_quadrature():
    fit = mw.sample(threshold(lambda x, c, r: np.where(x > c, r, 0)), {"x": X, "y": Y}, seed=1)
    cut, rise = np.meshgrid(np.linspace(1850.01, 2010.01, 3201), np.linspace(-3, 4, 141))
    log_density = stats.norm.logpdf(cut, 1930, 20) + stats.norm.logpdf(rise)
    for x, y in zip(X, Y):
        log_density += stats.norm.logpdf(y, rise * (x > cut), 0.6)
    weights = np.exp(log_density - log_density.max())
    assert fit.converged
    assert_mean(fit["cut"], np.average(cut, weights=weights))
    assert_mean(fit["rise"], np.average(rise, weights=weights))


def test_the_largest_observation_bounds_a_uniforms_end():
    def model(y, group):
        end = mw.param("end", dist.Gamma(1, rate=1e-9), shape=3)
        mw.observe("y", dist.Uniform(0, end[group]), y)

    y, group = np.random.default_rng(0).uniform(0, 50, 30), np.arange(30) % 3
    fit = mw.sample(model, {"y": y, "group": group}, seed=1)
    assert fit.converged and not fit.stats["diverging"].any()
    for k in range(3):  # Pareto, with shape nine.
        assert_mean(fit["end"][..., k], y[group == k].max() * 9 / 8)


def test_a_weight_of_minus_infinity_becomes_a_bound():
    def model():
        x = mw.param("x", dist.Normal(0, 1))
        mw.factor("wall", np.where(2 * x < 3, -np.inf, 0))

    fit = mw.sample(model, seed=1)
    assert fit.converged and not fit.stats["diverging"].any()
    assert_mean(fit["x"], stats.truncnorm.mean(1.5, np.inf))


def test_each_element_is_bounded_by_the_one_before():
    def model():
        def step(previous, _):
            value = mw.param("x", dist.Uniform(previous, 1))
            return value, value

        _, x = mw.scan(step, 0.0, length=5)
        mw.factor("pin", 1e-12 * x.sum())

    fit = mw.sample(model, seed=1)
    assert fit.converged and not fit.stats["diverging"].any()
    for k in range(5):
        assert_mean(fit["x"][..., k], 1 - 0.5 ** (k + 1))


def test_a_predictor_in_large_units_does_not_trap_the_start():
    def model(dose, y):
        a, b = mw.param("a", dist.Normal(0, 10)), mw.param("b", dist.Normal(0, 10))
        mw.observe("y", dist.Poisson(log_rate=a + b * dose), y)

    dose = np.linspace(-400, 900, 18)
    y = np.random.default_rng(0).poisson(np.exp(3 + 0.001 * dose))
    for seed in range(3):
        assert mw.sample(model, {"dose": dose, "y": y}, seed=seed).converged
