"""Changes of variables for hierarchical effects, against the density as it was written."""

import numpy as np
import pytest
from scipy import integrate, stats
from support.hierarchies import PREDICTORS, hierarchy

import mixwell as mw
from mixwell import dist
from mixwell.frontends import python, stan
from mixwell.native.routine import Memory
from mixwell.planner.continuous import plan_continuous
from mixwell.planner.state import State

INEXACT = {"log_normal", "heavy_tailed", "paired", "saturated", "positive_series", "constrained"}
INEXACT |= {"twins"}
SCHOOLS = {
    "y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
}


class Planned:
    """The planned target beside the ordinary one, in one chain that has been prepared."""

    def __init__(self, function, data, build=python.build):
        model = build(function, data)
        state = State(unknown.buffer for unknown in model.unknowns)
        self.plan = plan_continuous(model.unknowns, model.factors, state)
        self.target, self.plain = self.plan.steps[0].target, self.plan.target
        self.memory = memory = Memory.seeded(state.size, np.random.SeedSequence(0))
        self.rng = np.random.default_rng(0)
        self.plain.push.bind(memory)(self.point(self.plain))
        self.plan.prepare(memory)
        self.push, self.pull = self.target.push.bind(memory), self.plain.pull.bind(memory)
        self.gradient = self.target.gradient.bind(memory)
        self.written = self.plain.log_density.bind(memory)

    def point(self, target):
        return self.rng.normal(0, 0.5, target.size)

    def ordinary(self, x):
        self.push(x)
        self.pull(None, out := np.empty(self.plain.size))
        return out

    def density(self, x):
        return self.gradient(x, np.empty_like(x))


def differences(function, x):
    steps = 1e-5 * np.eye(len(x))
    return np.array([(function(x + step) - function(x - step)) / 2e-5 for step in steps])


@pytest.mark.parametrize("name", PREDICTORS)
def test_the_jacobian_is_the_numerical_one_whatever_the_tuning(name):
    planned = Planned(*hierarchy(name, "binomial"))
    target, state = planned.target, planned.memory.state
    assert target.size == planned.plain.size and target is not planned.plain
    assert_jacobian(planned)
    target.retune(planned.memory, np.array([planned.point(target) for _ in range(12)]))
    assert_jacobian(planned)
    state[:] = 0.0
    assert_jacobian(planned, tolerance=1e-4)


def assert_jacobian(planned, tolerance=1e-6):
    target = planned.target
    x = planned.point(target)
    log_jacobian = np.linalg.slogdet(differences(planned.ordinary, x))[1]
    expected = planned.written(planned.ordinary(x)) + log_jacobian
    gradient = np.empty_like(x)
    assert planned.gradient(x, gradient) == pytest.approx(expected, abs=tolerance)
    np.testing.assert_allclose(gradient, differences(planned.density, x), atol=1e-5, rtol=1e-6)
    planned.push(x)
    target.pull.bind(planned.memory)(None, back := np.empty_like(x))
    np.testing.assert_allclose(back, x, atol=1e-8)


@pytest.mark.parametrize("name", [name for name in PREDICTORS if name not in INEXACT])
def test_integrated_effects_leave_the_marginal_and_are_redrawn_from_the_conditional(name):
    planned = Planned(*hierarchy(name, "normal"))
    assert_integrated(planned, alone=name not in ("crossed", "reverting", "spatial"))


def assert_integrated(planned, alone=True):
    gone = planned.plain.size - planned.target.size
    assert gone >= 8 and any(row.method == "integrated out" for row in planned.plan.rows)
    slope = planned.plain.gradient.bind(planned.memory)
    x = planned.point(planned.target)
    draws = np.array([planned.ordinary(x) for _ in range(2000)])
    moving = draws.std(axis=0) > 1e-9
    assert moving.sum() == gone

    def conditional_gradient(values):
        point = draws[0].copy()
        point[moving] = values
        slope(point, gradient := np.empty_like(point))
        return gradient[moving]

    precision = -differences(conditional_gradient, draws[0, moving])
    centre = draws[0, moving] + np.linalg.solve(precision, conditional_gradient(draws[0, moving]))
    noise = (draws[:, moving] - centre) @ np.linalg.cholesky(precision)
    assert np.abs(noise.mean(axis=0)).max() < 5 / np.sqrt(len(draws))
    assert np.abs(np.cov(noise.T) - np.eye(gone)).max() < 5 * np.sqrt(2 / len(draws))
    planned.gradient(x, gradient := np.empty_like(x))
    np.testing.assert_allclose(gradient, differences(planned.density, x), atol=1e-5, rtol=1e-6)
    if alone:  # Or else other stages bring a Jacobian of their own.
        peak = draws[0].copy()
        peak[moving] = centre
        marginal = planned.written(peak) - 0.5 * np.linalg.slogdet(precision)[1]
        assert planned.density(x) == pytest.approx(marginal, abs=1e-5)


def in_stan(folder, model):
    path = folder / "model.stan"
    path.write_text(
        f"""data {{ vector[16] y; }}
        parameters {{ real<lower=0> s; real<lower=0, upper=1> r; vector[16] z; vector[16] w; }}
        model {{ vector[16] h; s ~ exponential(1); {model} y ~ normal(h, 0.5); }}"""
    )
    return Planned(path, {"y": np.sin(np.arange(16.0))}, stan.build)


UNIT = "z ~ std_normal(); w ~ uniform(-9, 9);"
SPELLINGS = {
    "in place": f"{UNIT} h = s * z; h[1] /= sqrt(1 - r^2); for (t in 2:16) h[t] += r * h[t-1];",
    "lagged": f"{UNIT} h[1] = r; h[2] = 0; for (t in 3:16) h[t] = h[t-1] - r*h[t-2] + s*z[t-2];",
    "window": "w ~ uniform(-9, 9); h = z; for (t in 9:16) z[t] ~ normal(-sum(z[(t-8):(t-1)]), s);",
    "side by side": """h = z + y .* w;
        for (j in 1:16) [z[j], w[j]]' ~ multi_normal([1, 0]', [[s^2, r * s], [r * s, 1]]);""",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_series_and_correlated_effects_as_stan_programs_write_them(tmp_path, name):
    assert_integrated(in_stan(tmp_path, SPELLINGS[name]))


@pytest.mark.parametrize("step", ["h[t-1] + fmax(s - 1, 0) * z[t]", "h[t-1] + s * (z[t] + z[t-1])"])
def test_a_recurrence_that_cannot_be_solved_for_each_innovation_is_left(tmp_path, step):
    planned = in_stan(tmp_path, f"{UNIT} h[1] = 0; for (t in 2:16) h[t] = {step};")
    assert planned.target is planned.plain


def test_a_field_of_squares_written_by_hand_is_recognised():
    plan = mw.explain(*hierarchy("spatial", "binomial"))
    assert [row.names for row in plan if row.reason.startswith("a spatial field")] == [("u",)]


def test_two_predictors_of_one_group_are_untangled():
    def model(y):
        u, v = (mw.param(name, dist.Normal(0, mw.param(f"s{name}", prior)), 20) for name in "uv")
        mw.factor("both", -50 * (np.sinh(u / 20) * 20 + np.sinh(v / 20) * 20 - y) ** 2)

    prior = dist.LogNormal(0, 0.1)
    planned = Planned(model, {"y": np.zeros(20)})
    planned.plain.push.bind(planned.memory)(np.zeros(42))
    assert planned.target.retune(planned.memory, np.outer([0.4, -0.4] * 6, np.arange(42) > 1))
    assert_jacobian(planned)

    def gradient(noise):
        planned.gradient(np.r_[0.0, 0.0, noise], slope := np.empty(42))
        return slope[2:]

    np.testing.assert_allclose(-differences(gradient, np.zeros(40)), np.eye(40), atol=0.1)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_product_of_two_large_regressions_leaves_the_larger_as_written(is_scaled):
    x = np.random.default_rng(0).normal(size=(2, 1000, 35))

    def model(y):
        sd = mw.param("sd", dist.HalfNormal(1)) if is_scaled else 1.0
        a, b = mw.param("a", dist.Normal(0, sd), 25), mw.param("b", dist.Normal(0, sd), 35)
        mw.observe("y", dist.Normal((x[0, :, :25] @ a) * (1 + x[1] @ b), 1), y)

    [row] = [row for row in mw.explain(model, {"y": np.ones(1000)}) if "b" in row.names]
    assert row.reason == "continuous, with a smooth density"


def test_few_crossed_effects_with_vague_means_reach_both_ends_of_their_scale():
    a, b = np.divmod(np.arange(24), 6)
    y = np.sin(a) + 0.5 * np.cos(3 * b) + 0.4 * np.sin(7.0 * np.arange(24))

    def model(y):
        s, t = (mw.param(name, dist.HalfCauchy(5)) for name in "st")
        u = mw.param("u", dist.Normal(mw.param("m", dist.Normal(0, 10)), s), shape=4)
        v = mw.param("v", dist.Normal(mw.param("n", dist.Normal(0, 10)), t), shape=6)
        mw.observe("y", dist.Normal(u[a] + v[b], 0.4), y)

    grid = np.exp(np.linspace(-7, 6, 66))
    s, t = np.meshgrid(grid, grid, indexing="ij")
    parts = np.multiply.outer(s**2, a[:, None] == a) + np.multiply.outer(t**2, b[:, None] == b)
    cov = parts + 200 + 0.16 * np.eye(24)
    misfit = np.linalg.slogdet(cov)[1] + np.linalg.solve(cov, y[:, None])[..., 0] @ y
    mass = np.exp(-misfit / 2) * s * t / (25 + s**2) / (25 + t**2)
    fit = mw.sample(model, {"y": y}, seed=1)
    assert fit.converged
    for draws, values in ((fit["s"], s), (fit["t"], t)):
        for power in (1, 2):
            found, expected = (
                np.log(draws) ** power,
                np.average(np.log(values) ** power, None, mass),
            )
            assert abs(found.mean() - expected) < 5 * mw.diagnostics.mcse(found)


def look_alike(kind):
    def model(y):
        s = mw.param("s", dist.HalfNormal(1))
        prior = dist.StudentT(4, 0, s) if kind == "heavy" else dist.Normal(0, s)
        u = mw.param("u", prior, shape=len(y))
        if kind == "weighted":
            mw.factor("extra", -np.abs(u).sum())
        child = {
            "variance": dist.Normal(u, np.exp(u)),
            "curved": dist.Normal(u * u, 1),
            "truncated": dist.Truncated(dist.Normal(u, 1), low=0),
        }.get(kind, dist.Normal(u, 1))
        mw.observe("y", child, mw.between(y, y + 1) if kind == "censored" else y)

    return model


@pytest.mark.parametrize(
    "kind", ["variance", "curved", "truncated", "censored", "heavy", "weighted"]
)
def test_what_only_looks_normal_is_not_integrated_out(kind):
    plan = mw.explain(look_alike(kind), {"y": np.arange(1.0, 9)})
    assert {row.method for row in plan} == {"gradient sampler"}


def schools(y, sigma):
    mu = mw.param("mu", dist.Normal(0, 5))
    tau = mw.param("tau", dist.HalfCauchy(5))
    theta = mw.param("theta", dist.Normal(mu, tau), shape=len(y))
    mw.observe("y", dist.Normal(theta, sigma), y)


def test_centred_eight_schools_reaches_the_neck_without_diverging():
    def marginal(tau):
        cov = np.diag(SCHOOLS["sigma"] ** 2 + tau**2) + 25
        return stats.multivariate_normal.pdf(SCHOOLS["y"], cov=cov) * stats.cauchy.pdf(tau, 0, 5)

    grid = np.linspace(0, 80, 1601)
    mass = integrate.cumulative_trapezoid([marginal(tau) for tau in grid], grid, initial=0)
    quantile = np.interp(0.05, mass / mass[-1], grid)
    assert quantile == pytest.approx(0.245, abs=0.003)
    for seed in range(3):
        fit = mw.sample(schools, SCHOOLS, seed=seed)
        below = (fit["tau"] < quantile).astype(float)
        assert fit.converged and not fit.stats["diverging"].any()
        assert abs(below.mean() - 0.05) < 5 * mw.diagnostics.mcse(below)


def test_neals_funnel():
    def funnel():
        v = mw.param("v", dist.Normal(0, 3))
        x = mw.param("x", dist.Normal(0, np.exp(v / 2)), shape=9)
        mw.factor("pin", 1e-12 * np.sin(x).sum())  # Or all would be drawn forward.

    fit = mw.sample(funnel, seed=1)
    assert fit.converged
    for standard in (fit["v"] / 3, fit["x"][..., 0] / np.exp(fit["v"] / 2)):
        for values, expected in ((standard, 0), (standard**2, 1)):
            assert abs(values.mean() - expected) < 5 * mw.diagnostics.mcse(values)
