"""Small hierarchical models of every kind that the planner standardises."""

import numpy as np

import mixwell as mw
from mixwell import dist

ROWS, GROUPS = 48, 12
_rng = np.random.default_rng(0)
X = _rng.normal(size=ROWS)
GROUP = _rng.integers(0, GROUPS - 1, ROWS)  # The last group has no rows.
OTHER = _rng.integers(0, 7, ROWS)
PARENT = np.arange(GROUPS) % 3
DESIGN = _rng.normal(size=(ROWS, 8))
TIMES = np.linspace(0, 4, 9)


def _scale(name):
    return mw.param(name, dist.LogNormal(-0.5, 0.7))


def _mean(name="mu"):
    return mw.param(name, dist.Normal(0, 1))


def centred(group):
    u = mw.param("u", dist.Normal(_mean(), _scale("s")), shape=GROUPS)
    return u[group] + _mean("b") * X


def non_centred(group):
    z = mw.param("u", dist.Normal(0, 1), shape=GROUPS)
    return (_mean() + _scale("s") * z)[group] + _mean("b") * X


def by_precision(group):
    tau = mw.param("s", dist.Gamma(3, rate=2))
    return _mean() + mw.param("u", dist.Normal(0, precision=tau), shape=GROUPS)[group]


def nested(group):
    v = mw.param("v", dist.Normal(_mean(), _scale("t")), shape=3)
    return mw.param("u", dist.Normal(v[PARENT], _scale("s")), shape=GROUPS)[group]


def crossed(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=GROUPS)
    v = mw.param("v", dist.Normal(0, _scale("t")), shape=7)
    return _mean() + u[group] + v[OTHER]


def slopes(group):
    sd = mw.param("s", dist.LogNormal(-0.5, 0.5), shape=2)
    corr = mw.param("corr", dist.LKJ(2, 2))
    u = mw.param("u", dist.MultivariateNormal([0, 0], sd=sd, corr=corr), shape=(GROUPS, 2))
    return u[group, 0] + u[group, 1] * X


def log_normal(group):
    u = mw.param("u", dist.LogNormal(0, 0.4 * _scale("s")), shape=GROUPS)
    return u[group] * (X - _mean())


def heavy_tailed(group):
    return mw.param("u", dist.StudentT(8, _mean(), _scale("s")), shape=GROUPS)[group]


def paired(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=GROUPS)
    return u[group] - u[OTHER]


def ridge(group):
    return _mean() + DESIGN @ mw.param("u", dist.Normal(0, 0.4 * _scale("s")), shape=8)


def _kernel():
    gaps = (TIMES[:, None] - TIMES) / _scale("length")
    return _scale("s") ** 2 * np.exp(-(gaps**2)) + 1e-4 * np.eye(len(TIMES))


def process(group):
    return mw.param("u", dist.MultivariateNormal(0, cov=_kernel()))[group % len(TIMES)]


def factored_process(group):
    z = mw.param("u", dist.Normal(0, 1), shape=len(TIMES))
    return (np.linalg.cholesky(_kernel()) @ z)[group % len(TIMES)]


def series(group):
    s, phi = _scale("s"), mw.param("phi", dist.Uniform(0, 0.9))

    def step(previous, _):
        value = mw.param("u", dist.Normal(phi * previous, s))
        return value, value

    return mw.scan(step, 0.0, length=GROUPS)[1][group]


def filtered(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=GROUPS)
    return mw.scan(lambda level, push: (0.3 * level + push,) * 2, 0.0, u)[1][group]


def saturated(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=GROUPS)
    return mw.scan(lambda level, push: (0.3 * np.tanh(level) + push,) * 2, 0.0, u)[1][group]


def summed_steps(group):
    return _scale("s") * np.cumsum(mw.param("u", dist.Normal(0, 1), shape=GROUPS))[group]


def _tied(name, residuals, sd):
    mw.observe(name, dist.Normal(residuals, sd), np.zeros(residuals.shape))


def level_and_slope(group):
    u = mw.param("u", dist.Normal(0, 2), shape=GROUPS)
    v = mw.param("v", dist.Normal(0, 1), shape=GROUPS - 1)
    _tied("steps", u[1:] - u[:-1] - v, _scale("s"))
    _tied("bends", v[1:] - v[:-1], _scale("t"))
    return u[group]


def seasons(group):
    u = mw.param("u", dist.Normal(0, 2), shape=2 * GROUPS)
    _tied("cycles", u[np.arange(17)[:, None] + np.arange(8)].sum(axis=1), _scale("s"))
    return u[2 * group]


def reverting(group):
    mean, phi = _mean(), mw.param("phi", dist.Normal(0.5, 0.2))
    u = mw.param("u", dist.Normal(0, 2), shape=GROUPS)
    _tied("steps", u[1:] - mean - _mean("b") * X[1:GROUPS] - phi * (u[:-1] - mean), _scale("s"))
    return u[group]


def constrained(group):
    u = mw.param("u", dist.Normal(0, 2), shape=GROUPS)
    _tied("steps", u[1:] - u[:-1], _scale("s"))
    mw.observe("total", dist.Normal(u.sum(), 0.1), 0.5)
    return _mean() + u[group]


def spatial(group):
    u, s = mw.param("u", dist.Flat(), shape=54), _scale("s")
    first, second = np.r_[:53, :36], np.r_[1:54, 18:54]
    mw.factor("neighbours", -0.5 * ((u[first] - u[second]) ** 2).sum() / s**2 - 53 * np.log(s))
    mw.observe("total", dist.Normal(u.sum(), 0.5), 0.0)
    v = mw.param("v", dist.Normal(0, _scale("t")), shape=54)
    return _mean() + (u + v)[:ROWS]


def twins(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=18)
    v = mw.param("v", dist.Normal(0.6 * u, _scale("t")), shape=18)
    return np.logaddexp(u + _mean(), 0.5 - v)[np.arange(ROWS) % 18]


def many_and_few(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=ROWS - 8)
    v = mw.param("v", dist.Normal(_mean(), _scale("t")), shape=7)
    b = mw.param("b", dist.Normal(0, 2), shape=8)
    return u[np.arange(ROWS) % 40] + X * v[OTHER] + 0.3 * DESIGN @ b


def switched(group):
    u = mw.param("u", dist.Normal(_mean(), _scale("s")), shape=GROUPS)
    return np.where(X > 0, u[group] * X, _mean("b"))


def table(group):
    scales = mw.param("s", dist.LogNormal(-0.5, 0.5), shape=7)
    return mw.param("u", dist.Normal(0, scales), shape=(GROUPS, 7))[group, OTHER]


def three_levels(group):
    top = mw.param("w", dist.Normal(0, _scale("r")))
    v = mw.param("v", dist.Normal(top, _scale("t")), shape=3)
    slope = mw.param("b", dist.Normal(0, _scale("q")), shape=GROUPS)
    return (
        mw.param("u", dist.Normal(v[PARENT], _scale("s")), shape=GROUPS)[group] + slope[group] * X
    )


def second_reading(group):
    u = mw.param("u", dist.Normal(_mean(), _scale("s")), shape=GROUPS)
    mw.observe("reading", dist.Normal(2 * u[::-2], TIMES[1:7]), TIMES[:6])
    return u[group]


def summing_to_zero(group):
    u = mw.param("u", dist.Normal(0, _scale("s")), shape=GROUPS)
    return _mean() + (u - u.mean())[group]


def part_of_a_block(group):
    u = mw.param("u", dist.Normal(0, 0.4 * _scale("s")), shape=GROUPS)
    return DESIGN @ u[3:11] + u[0]


def smooth_trends(group):
    u = mw.param("u", dist.Normal(0, 2), shape=(GROUPS, 2))
    bends = u[2:] - 2 * u[1:-1] + u[:-2]
    mw.observe("bends", dist.Normal(bends, _scale("s")), np.zeros((GROUPS - 2, 2)))
    return u[group, OTHER % 2]


def positive_series(group):
    s = _scale("s")

    def step(previous, _):
        value = mw.param("u", dist.LogNormal(np.log(0.5 + 0.5 * previous), 0.3 * s))
        return value, value

    return mw.scan(step, 1.0, length=GROUPS)[1][group]


PREDICTORS = {
    function.__name__: function
    for function in (
        centred,
        non_centred,
        by_precision,
        nested,
        crossed,
        slopes,
        log_normal,
        heavy_tailed,
        paired,
        ridge,
        process,
        factored_process,
        series,
        filtered,
        saturated,
        summed_steps,
        level_and_slope,
        seasons,
        reverting,
        constrained,
        many_and_few,
        spatial,
        twins,
        switched,
        table,
        three_levels,
        second_reading,
        summing_to_zero,
        part_of_a_block,
        smooth_trends,
        positive_series,
    )
}
LIKELIHOODS = {
    "normal": lambda predictor: dist.Normal(predictor, _scale("noise")),
    "binomial": lambda predictor: dist.Binomial(4, logit=predictor),
}


def hierarchy(predictor, likelihood):
    """A model function and its data."""

    def model(y, group):
        mw.observe("y", LIKELIHOODS[likelihood](PREDICTORS[predictor](group)), y)

    signal = np.sin(GROUP) + 0.5 * X
    rng = np.random.default_rng(1)
    y = rng.normal(signal) if likelihood == "normal" else rng.binomial(4, 1 / (1 + np.exp(-signal)))
    return model, {"y": y, "group": GROUP}
