"""Predictions against closed forms, and the ways in which new data can go wrong."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixwell as mw
from mixwell import dist

RNG = np.random.default_rng(0)
TOWNS = np.array(list("bdf") * 10)
X = RNG.normal(5, 1, 30)
Y = (TOWNS == "b") * 4.0 - (TOWNS == "f") * 4.0 + X + RNG.normal(size=30)
TRAINING = {"town": TOWNS, "x": X, "y": Y}


def assert_moments(draws, mean, sd):
    assert np.all(abs(draws.mean((0, 1)) - mean) < 5 * mw.diagnostics.mcse(draws))
    squares = (draws - mean) ** 2
    assert np.all(abs(squares.mean((0, 1)) - np.square(sd)) < 5 * mw.diagnostics.mcse(squares))


def location(y):
    m = mw.param("m", dist.Normal(-10, 10))
    mw.observe("y", dist.Normal(m, 1), y)


def towns(town, x, y):
    group = mw.levels("town", town)
    spread = mw.param("spread", dist.HalfNormal(5))
    centre = mw.param("centre", dist.Normal(0, 10))
    a = mw.param("a", dist.Normal(centre, spread), dims="town")
    b = mw.param("b", dist.Normal(0, 10))
    mean = mw.track("mean", a[group] + b * (x - mw.fixed("x mean", x.mean())))
    mw.track("residual", y - mean)
    mw.observe("response", dist.Normal(mean, 1), y)


@pytest.fixture(scope="module")
def located():
    return mw.sample(location, {"y": [2.5, 3.5, 3, 3]}, seed=1)


@pytest.fixture(scope="module")
def fit():
    return mw.sample(towns, TRAINING, seed=1)


def test_new_values_need_no_dummy_response_and_use_the_posterior(located):
    predicted = located.predict(size=7, seed=2)["y"]
    assert predicted.shape == (*located["m"].shape, 7)
    assert_moments(predicted, 2.96758, 1.11776)
    assert located.predict(seed=2)["y"].shape[2:] == (4,)
    np.testing.assert_array_equal(predicted, located.predict(size=7, seed=2)["y"])


def test_predictive_density_and_loo_match_the_conjugate_ones(located):
    y = np.array([2.5, 3.5, 3, 3])
    found = located.log_predictive_density({"y": [1.0, np.nan, 4.0]})["y"]
    np.testing.assert_allclose(
        found, stats.norm.logpdf([1, np.nan, 4], 2.96758, 1.11776), atol=0.06
    )
    means = (y.sum() - y - 0.1) / 3.01
    exact = stats.norm.logpdf(y, means, np.sqrt(1 + 1 / 3.01)).sum()
    table = mw.compare({"a": located, "b": located})
    assert abs(table.filter(like="elpd").iloc[0, 0] - exact) < 0.08


def test_a_subset_of_the_training_rows_gets_its_fitted_predictions(fit):
    rows = [2, 5, 10]
    predicted = fit.predict(pd.DataFrame({"Town": TOWNS[rows], "x": X[rows]}))
    np.testing.assert_allclose(predicted["mean"], fit["mean"][..., rows])
    assert set(predicted) == {"response", "mean"}  # The residual needs the absent response.
    assert "residual" in fit.predict({key: values[rows] for key, values in TRAINING.items()})


def test_a_new_group_comes_from_the_fitted_population(fit):
    mean = fit.predict({"town": ["c", "f", "c"], "x": [X.mean()] * 3}, seed=3)["mean"]
    np.testing.assert_allclose(mean[..., 1], fit["a"][..., 2])
    np.testing.assert_array_equal(mean[..., 0], mean[..., 2])
    assert_moments((mean[..., 0] - fit["centre"]) / fit["spread"], 0, 1)


def recentred(town, x, y):
    mw.observe("y", dist.Normal(mw.param("b", dist.Normal(0, 5)) * (x - x.mean()), 1), y)


def recoded(town, x, y):
    codes = np.unique(town, return_inverse=True)[1]
    mw.observe("y", dist.Normal(mw.param("a", dist.Normal(0, 5), shape=4)[codes], 1), y)


@pytest.mark.parametrize(
    ("model", "new"), [(recentred, ["b", "d"]), (recoded, ["d", "f"]), (recoded, list("bcdf"))]
)
def test_a_model_that_recentres_or_recodes_is_refused(model, new):
    fit = mw.sample(model, TRAINING, draws=20, seed=1)
    with pytest.raises(mw.ModelError, match=r"mw\.fixed.*mw\.levels"):
        fit.predict({"town": new, "x": X[: len(new)]})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1.0, 2.0]}, "no town"),
        ({"town": ["b"], "x": [1.0, 2.0]}, "differ in length"),
        ({"town": ["b"], "x": [np.nan]}, r"x\[0\] is missing"),
        ({"z": [1.0]}, "none of the model's fields"),
    ],
)
def test_incomplete_new_data_are_refused(fit, data, message):
    with pytest.raises(mw.DataError, match=message):
        fit.predict(data)


def test_scoring_needs_the_response(fit):
    with pytest.raises(mw.DataError, match="no y"):
        fit.log_likelihood({"town": ["b"], "x": [1.0]})


def test_effects_of_single_rows_are_never_silently_redrawn():
    def schools(sigma, y):
        theta = mw.param("theta", dist.Normal(mw.param("mu", dist.Normal(0, 5)), 2), shape=len(y))
        mw.observe("y", dist.Normal(mw.track("effect", theta), sigma), y)

    fit = mw.sample(schools, {"sigma": [1.0, 2.0, 3.0], "y": [9.0, 0.0, -3.0]}, seed=1)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(fit.predict()["effect"], fit["theta"])
        longer = fit.predict({"sigma": [1.0, 2.0, 3.0, 1.0]}, seed=1)["effect"]
    np.testing.assert_array_equal(longer[..., :3], fit["theta"])
    with pytest.warns(mw.MixwellWarning, match="theta"):
        others = fit.predict({"sigma": [5.0, 5.0, 5.0]}, seed=1)["effect"]
    assert_moments(np.dstack([others, longer[..., 3]]) - fit["mu"][..., None], 0, 2)


def autoregression(y):
    rho = mw.param("rho", dist.Uniform(0.79, 0.81))
    mw.scan(lambda last, y_t: (mw.observe("y", dist.Normal(rho * last, 1), y_t), None), 0.0, y)


def test_a_series_is_forecast_step_by_step():
    y = np.array([0.5, 2.0, 5.0])
    fit = mw.sample(autoregression, {"y": y}, seed=1)
    ahead = fit.predict({"y": np.append(y, [np.nan] * 2)}, seed=1)["y"][..., 3:]
    assert_moments(ahead, [4.0, 3.2], [1, 1.64**0.5])
    assert_moments(fit.predict(size=2, seed=1)["y"], 0, [1, 1.64**0.5])
    assert_moments(mw.predict_prior(autoregression, {"y": y}, seed=1)["y"][..., 1], 0, 1.64**0.5)


def test_labels_of_single_observations_are_summed_out_of_the_likelihood():
    def mixture(y):
        mu = mw.param("mu", dist.Normal([-2, 2], 0.5))
        z = mw.param("z", dist.Categorical([0.3, 0.7]), shape=len(y))
        mw.observe("y", dist.Normal(mu[z], 1), y)

    y = np.array([-1.0, 0.2, 3.0])
    fit = mw.sample(mixture, {"y": y}, draws=50, seed=1)
    expected = stats.norm.pdf(y[:, None], fit["mu"][..., None, :]) @ [0.3, 0.7]
    np.testing.assert_allclose(fit.log_likelihood()["y"], np.log(expected))


def test_the_likelihood_of_vectors_and_of_censored_values():
    def model(v, low, high):
        m = mw.param("m", dist.Normal(0, 1))
        mw.observe("v", dist.MultivariateNormal(m * np.ones(2), cov=np.eye(2)), v)
        mw.observe("t", dist.Normal(m, 1), mw.between(low, high))

    v = np.array([[0.0, 1.0], [np.nan, np.nan], [2.0, 1.0]])
    fit = mw.sample(model, {"v": v, "low": [1, 2.0], "high": [1, np.inf]}, draws=20, seed=1)
    found, m = fit.log_likelihood(), fit["m"]
    np.testing.assert_allclose(found["v"], stats.norm.logpdf(v, m[..., None, None]).sum(-1))
    np.testing.assert_allclose(
        found["t"], np.dstack([stats.norm.logpdf(1, m), stats.norm.logsf(2, m)])
    )
    np.testing.assert_array_equal(fit.observed["v"], v)


def test_the_prior_predictive():
    drawn = mw.predict_prior(location, {"y": [0.0, 0.0]}, draws=4000, seed=1)
    assert_moments(drawn["m"], -10, 10)
    assert_moments(drawn["y"] - drawn["m"][..., None], 0, 1)
    with pytest.raises(mw.ModelError, match="no proper distribution"):
        mw.predict_prior(lambda: mw.param("flat", dist.Flat()))


BUGS = """model {
  b ~ dnorm(0, 0.01)
  s ~ dnorm(0, 1) T(0,)
  for (i in 1:N) { y[i] ~ dnorm(b * x[i], 1 / s^2) }
}"""
STAN = """data { int N; vector[N] x; vector[N] y; }
parameters { real b; real<lower=0> s; }
model { b ~ normal(0, 10); s ~ normal(0, 1); y ~ normal(b * x, s); }"""


@pytest.mark.parametrize(("name", "text"), [("m.bug", BUGS), ("m.stan", STAN)])
def test_other_languages(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    data = {"N": 30, "x": X, "y": Y}
    fit = mw.sample(path, data, seed=1)
    b, s = fit["b"][..., None], fit["s"][..., None]
    assert_moments((fit.predict({"x": [1.0, -4.0]}, seed=1)["y"] - b * [1, -4]) / s, 0, 1)
    np.testing.assert_allclose(fit.log_likelihood()["y"], stats.norm.logpdf(Y, b * X, s))
    assert_moments(
        mw.predict_prior(path, data, seed=1)["s"], (2 / np.pi) ** 0.5, (1 - 2 / np.pi) ** 0.5
    )


@pytest.mark.parametrize("length", [2, 30])
def test_rows_may_run_along_a_later_axis(length):
    def model(x, y, fix):
        b = mw.param("b", dist.Normal(0, 5), shape=(3, 1))
        centre = mw.fixed("centre", x.mean()) if fix else x.mean()
        mw.observe("y", dist.Normal(mw.track("mean", b * (x - centre)), 1), y)

    fits = [
        mw.sample(model, {"x": X, "y": np.stack([Y] * 3), "fix": fix}, draws=20, seed=1)
        for fix in (False, True)
    ]
    new = {"x": X[:length] + 1}
    with pytest.raises(mw.ModelError, match=r"mw\.fixed"):
        fits[0].predict(new)
    np.testing.assert_allclose(fits[1].predict(new)["mean"], fits[1]["b"] * (new["x"] - X.mean()))


@pytest.mark.parametrize("fix", [False, True])
def test_a_new_group_needs_its_predictor_centred_as_in_training(fix):
    def model(u, group, y):
        centred = u - (mw.fixed("centre", u.mean()) if fix else u.mean())
        a = mw.param("a", dist.Normal(centred, 1e-3))
        mw.observe("y", dist.Normal(mw.track("mean", a[group]), 5), y)

    fit = mw.sample(model, {"u": [1.0, 2, 3], "group": np.arange(30) % 3, "y": Y}, draws=20, seed=1)
    new = {"u": [1.0, 2, 3, 10], "group": [3]}
    if fix:
        np.testing.assert_allclose(fit.predict(new)["mean"], 8, atol=0.01)
    else:
        with pytest.raises(mw.ModelError, match=r"mw\.fixed"):
            fit.predict(new)


def test_a_covariate_with_a_distribution_is_not_predicted_where_it_is_given(tmp_path):
    path = tmp_path / "model.bug"
    path.write_text("""model {
      for (i in 1:N) { x[i] ~ dnorm(centre, 1); y[i] ~ dnorm(slope * x[i], 100) }
      centre ~ dnorm(0, 1); slope ~ dnorm(0, 0.01)
    }""")
    x = np.linspace(-1, 1, 12)
    data = {"N": 12, "x": np.where(np.arange(12) == 3, np.nan, x), "y": 2 * x}
    fit = mw.sample(path, data, seed=1, draws=200)
    new = fit.predict({"x": [1.0, -2.0]}, seed=1)
    assert list(new) == ["y"] and np.allclose(new["y"].mean(axis=(0, 1)), [2, -4], atol=0.05)
    assert {*fit.predict(seed=1)} == {"x", "y"}
