"""Simulation-based calibration of each kind of plan (Talts and others 2018).

    python benchmarks/checks/calibration.py [--replicates 200] [--only labels chain ...]

Unknowns and data are drawn from the model, the data are fitted at default settings, and each true
value is ranked among thinned draws, with ties broken at random. The ranks must be uniform. So must
those of each element's product with the centred mean of the data, which a sampler that ignored
the data would fail. The chance of a false alarm is 0.001 for each plan.
"""

import argparse
import sys

import numpy as np
from scipy import stats
from scipy.special import expit

import mixwell as mw
from mixwell import dist

X = np.random.default_rng(0).normal(size=(12, 3))
GROUP = np.arange(12) % 4
DRAWS, THIN, BINS, FALSE_ALARM = 39, 10, 8, 1e-3


def smooth(y):
    b = mw.param("b", dist.Normal(0, 1), shape=3)
    mw.observe("y", dist.StudentT(5, X @ b, mw.param("scale", dist.LogNormal(0, 0.3))), y)


def conjugate(y):
    precision = mw.param("precision", dist.Gamma(3, rate=2))
    b = mw.param("b", dist.Normal(0, 1), shape=3)
    mw.observe("y", dist.Normal(X @ b, precision=precision), y)


def integrated_rates(y):
    shape = mw.param("shape", dist.LogNormal(1, 0.4))
    rate = mw.param("rate", dist.Gamma(shape, rate=mw.param("decay", dist.Gamma(4, rate=4))), 4)
    mw.observe("y", dist.Poisson(rate[GROUP] * np.exp(X[:, 0])), y)


def integrated_chances(y):
    a, b = mw.param("shapes", dist.LogNormal(1, 0.4), shape=2)
    mw.observe("y", dist.Binomial(5, mw.param("p", dist.Beta(a, b), shape=4)[GROUP]), y)


def integrated_effects(y):
    effect = mw.param("effect", dist.Normal(0, mw.param("spread", dist.HalfNormal(1))), shape=4)
    mw.observe("y", dist.Normal(effect[GROUP], mw.param("sd", dist.LogNormal(0, 0.3))), y)


def standardised_effects(y):
    effect = mw.param("effect", dist.Normal(0, mw.param("spread", dist.HalfNormal(1))), shape=4)
    mw.observe("y", dist.Binomial(5, logit=effect[GROUP]), y)


def crossed_effects(y):
    spread = mw.param("spread", dist.HalfNormal(0.7), shape=2)
    u = mw.param("u", dist.Normal(mw.param("mean", dist.Normal(1, 0.5)), spread[0]), shape=4)
    v = mw.param("v", dist.LogNormal(0, 0.5 * spread[1]), shape=3)
    mw.observe("y", dist.Poisson(np.exp(u[GROUP]) * v[np.arange(12) // 4]), y)


def few_effects(y):
    spread = mw.param("spread", dist.HalfNormal(0.7), shape=2)
    u, v = (mw.param(name, dist.Normal(0, spread[k]), shape=4 - k) for k, name in enumerate("uv"))
    b = mw.param("b", dist.Normal(0, 1), shape=2)
    mw.observe(
        "y", dist.Binomial(9, logit=b[0] + b[1] * X[:, 0] + u[GROUP] + v[np.arange(12) // 4]), y
    )


def innovations(y):
    mean, shock = mw.param("mean", dist.Normal(1, 0.5)), mw.param("shock", dist.HalfNormal(0.4))
    pull, z = mw.param("pull", dist.Uniform(0, 1)), mw.param("z", dist.Normal(0, 1), shape=12)

    def step(previous, z):
        level = previous + pull * (mean - previous) + shock * z
        return level, level

    mw.observe("y", dist.Poisson(log_rate=mw.scan(step, 1.0, z)[1]), y)


def process(y):
    gaps = (X[:4, :1] - X[:4, 0]) / mw.param("length", dist.LogNormal(0, 0.3))
    f = mw.param("f", dist.MultivariateNormal(0, cov=np.exp(-(gaps**2)) + 0.01 * np.eye(4)))
    mw.observe("y", dist.Poisson(log_rate=1 + f[GROUP]), y)


def block(y):
    b = mw.param("b", dist.Normal(0, mw.param("spread", dist.HalfNormal(0.5))), shape=9)
    mw.observe("y", dist.Binomial(5, logit=np.hstack([X, X**2, np.sin(3 * X)]) @ b), y)


def wall(y):
    mw.observe("y", dist.Uniform(0, mw.param("end", dist.LogNormal(0, 1), shape=4)[GROUP]), y)


def series(y):
    shock = mw.param("shock", dist.HalfNormal(0.4))

    def step(previous, count):
        level = mw.param("level", dist.Normal(0.8 * previous, shock))
        mw.observe("y", dist.Poisson(log_rate=1 + level), count)
        return level, None

    mw.scan(step, 0.0, y)


def jump(y):
    edge = mw.param("edge", dist.Uniform(-2, 2))
    mw.observe(
        "y", dist.Normal(np.where(X[:, 0] < edge, 0, mw.param("b", dist.Normal(1, 1))), 1), y
    )


def forward(y):
    mean = mw.param("mean", dist.Normal(0, 1))
    mw.param("future", dist.Poisson(log_rate=mw.param("next", dist.Normal(mean, 0.5))))
    mw.observe("y", dist.Normal(mean, 2), y)


def labels(y):
    z = mw.param("z", dist.Categorical(mw.param("weights", dist.Dirichlet(np.ones(3)))), shape=12)
    mw.observe("y", dist.Normal(z * mw.param("gap", dist.LogNormal(0.5, 0.3)), 1), y)


def change_point(y):
    rate, k = (
        mw.param("rate", dist.Gamma(4, rate=1), shape=2),
        mw.param("k", dist.DiscreteUniform(1, 11)),
    )
    mw.observe("y", dist.Poisson(np.where(np.arange(12) < k, rate[0], rate[1])), y)


def chain(y):
    stay, gap = mw.param("stay", dist.Beta(3, 1)), mw.param("gap", dist.LogNormal(0.5, 0.3))

    def step(previous, value):
        z = mw.param("z", dist.Bernoulli(np.where(previous == 1, stay, 1 - stay)))
        mw.observe("y", dist.Normal(gap * z, 1), value)
        return z, None

    mw.scan(step, 0, y)


def counts(y):
    n = mw.param("n", dist.Poisson(mw.param("rate", dist.Gamma(4, rate=0.5))), shape=4)
    mw.observe("y", dist.Binomial(n[GROUP], mw.param("p", dist.Beta(4, 4))), y)


def spike_and_slab(y):
    z = mw.param("z", dist.Bernoulli(mw.param("share", dist.Beta(2, 2))), shape=3)
    mw.observe("y", dist.Binomial(3, expit(X @ (z * mw.param("b", dist.Normal(0, 1), shape=3)))), y)


def enumeration(y):
    z = mw.param("z", dist.Bernoulli(0.4), shape=3)
    mw.observe("y", dist.Normal(0.7 * X @ z, mw.param("sd", dist.LogNormal(0, 0.3))), y)


def constraint(y):
    z = mw.param("z", dist.Bernoulli(0.5), shape=9)
    mw.observe("y", dist.Normal(np.array([3, 3, 3, 3, 3, 5, 5, 5, 5]) @ z, 0.01), y)


def positive_slab(y):
    z = mw.param("z", dist.Bernoulli(0.5), shape=2)[[0, 0, 1, 1]]
    b = mw.param("b", dist.HalfNormal(np.where(z == 1, 2, 1e-3)))
    mw.observe("y", dist.Normal(b[GROUP], 1), y)


def integer_slice(y):
    n = mw.param(
        "n", dist.NegativeBinomial(mean=mw.param("mean", dist.Gamma(8, rate=1)), size=4), 4
    )
    mw.observe("y", dist.Poisson(0.5 * n[GROUP]), y)


def cells(y):
    x = mw.param("x", dist.Multinomial(20, mw.param("p", dist.Dirichlet(np.full(4, 5.0)))))
    mw.observe("y", dist.Normal(x[GROUP], 3), y)


MODELS = {
    model.__name__: model
    for model in (
        *(
            smooth,
            conjugate,
            integrated_rates,
            integrated_chances,
            integrated_effects,
            standardised_effects,
            crossed_effects,
            few_effects,
            innovations,
            process,
            block,
            wall,
            series,
            jump,
            forward,
            labels,
        ),
        *(change_point, chain, counts, spike_and_slab, enumeration, integer_slice, cells),
        *(constraint, positive_slab),
    )
}


def calibrate(model, replicates):
    """The least p-value, corrected for their number, and the plan's methods."""
    rng, ranks = np.random.default_rng(0), []
    prior = mw.predict_prior(model, {"y": np.zeros(12)}, draws=replicates, seed=0)
    typical = prior["y"].mean()
    for k, y in enumerate(prior["y"][0]):
        fit = mw.sample(model, {"y": y}, chains=1, draws=DRAWS, thin=THIN, seed=k, progress=False)
        names = [quantity.name for quantity in fit.record.quantities]
        truth = np.concatenate([np.ravel(prior[name][0, k]) for name in names])
        draws = fit.record.draws[0]
        rank = (draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1)
        ranks.append([*rank, *(rank if y.mean() > typical else DRAWS - rank)])
    bins = np.array(ranks).T * BINS // (DRAWS + 1)
    values = [stats.chisquare(np.bincount(row, minlength=BINS)).pvalue for row in bins]
    return min(min(values) * len(values), 1.0), dict.fromkeys(row.method for row in fit.plan)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--only", nargs="+", default=list(MODELS), choices=list(MODELS))
    options, failed = parser.parse_args(), False
    for name in options.only:
        value, methods = calibrate(MODELS[name], options.replicates)
        failed |= value < FALSE_ALARM
        verdict = "FAIL" if value < FALSE_ALARM else "ok"
        print(f"{verdict:4} {name:21} p = {value:.3f}  {', '.join(methods)}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
