import numpy as np
import pytest
from scipy import stats
from support import normal_model as model
from support.invariance import is_invariant, mover
from support.normal_model import ELEMENTS, GIBBS_TAU, START, block, scan_of
from support.targets import Data, Written, finish, program, run, started, target

from mixwell.diagnostics import ess, mcse
from mixwell.kernels import steps
from mixwell.native.frame import Vector
from mixwell.native.jit import entry

BOTH, MU, TAU = block("mu", "tau"), block("mu"), block("tau")
SCANS = {
    "default": [steps.Gradient(BOTH)],
    "nuts": [steps.NUTS(BOTH)],
    "fixed nuts": [steps.NUTS(BOTH, step_size=0.5, max_depth=4)],
    "hmc": [steps.HMC(BOTH)],
    "fixed hmc": [steps.HMC(BOTH, step_size=0.3, n_steps=3)],
    "walk": [steps.RandomWalk(BOTH)],
    "fixed walk": [steps.RandomWalk(BOTH, cov=np.array([[0.5, 0.1], [0.1, 0.7]]))],
    "slice": [steps.Slice(BOTH)],
    "narrow slice": [steps.Slice(BOTH, width=0.01)],
    "gradient-free": [steps.GradientFree(BOTH)],
    "element slice": [steps.ElementSlice(ELEMENTS)],
    "element walk": [steps.ElementWalk(ELEMENTS)],
    "mixed": [GIBBS_TAU, steps.Gradient(MU)],
    "overlapping": [steps.GradientFree(BOTH), steps.NUTS(TAU), steps.RandomWalk(MU, scale=1)],
    "nested": [
        steps.RandomScan([steps.Scan([GIBBS_TAU, steps.Slice(MU)]), steps.Gradient(BOTH)], [3, 1]),
        steps.Direct(("tau",), Written(model.hastings_tau, values=[1])),
    ],
}


def passes(members, tamper=None):
    chain, memory = started(scan_of(*members), 1, START)
    chain.warm_up(10**9)
    if tamper:
        tamper(chain._kernels[0][0])
    return is_invariant(model.draw, mover(chain, memory), model.features)


@pytest.mark.parametrize("name", SCANS)
def test_the_posterior_is_invariant(name):
    assert passes(SCANS[name])


@pytest.fixture(scope="module")
def exact():
    return model.moments()


@pytest.mark.parametrize("name", SCANS)
def test_draws_match_quadrature(name, exact):
    draws = run(scan_of(*SCANS[name]), 20_000, start=START)[0][..., :2]
    functions = np.concatenate([draws, draws**2], axis=-1)
    assert ess(draws).min() > 1000
    assert np.all(np.abs(functions.mean(axis=(0, 1)) - exact) < 5 * mcse(functions))


@pytest.mark.parametrize("kind", [steps.Gradient, steps.RandomWalk, steps.Slice])
def test_the_harness_fails_without_the_jacobian(kind):
    assert not passes([kind(block("mu", "tau", jacobian=False))])


def test_the_harness_fails_without_the_hastings_ratio():
    def flatten(kernel):
        kernel.walker.mixture.inverses[:] = 0

    assert not passes([steps.Direct(("tau",), Written(model.hastings_tau, values=[0]))])
    assert not passes(SCANS["gradient-free"], flatten)


MASSES = np.array([[4.0, 1, 2], [1, 6, 0.5], [3, 0.5, 2]]) / 20


@entry
def table_density(pair: Vector, _: Vector, data: Data) -> float:
    data.state[data.first + int(pair[0])] = pair[1]
    return data.values[int(3 * data.state[0] + data.state[1]) + 4]


@entry
def table_read(pair: Vector, out: Vector, data: Data) -> float:
    out[0], out[1], out[2] = data.state[data.first + int(pair[0])], data.values[0], data.values[1]
    return 0.0


@entry
def table_write(pair: Vector, _: Vector, data: Data) -> float:
    data.state[data.first + int(pair[0])] = pair[1]
    return 0.0


def elements(density, values, bounds, first=0, size=1, integer=True):
    parts = (density, values), (table_read, bounds), (table_write, ())
    return steps.Elements(("k",), size, *(Written(*p[:1], 0, p[1], first) for p in parts), integer)


def flows(members):
    """How often the chain goes from each of the nine states to each."""
    chain = started(program(members, 2), 2, [0, 0])[0]
    states = ((finish(chain, 2, 400_000)[0] + 1) @ [3, 1]).astype(int)
    return np.bincount(9 * states[:-1] + states[1:], minlength=81).reshape(9, 9)


def balance(counts):
    """The p-value of Bowker's test that flows are the same both ways."""
    there, back = counts[np.triu_indices(9, 1)], counts.T[np.triu_indices(9, 1)]
    used = there + back > 0
    return stats.chi2.sf(np.sum((there - back)[used] ** 2 / (there + back)[used]), used.sum())


@pytest.mark.parametrize("kind", [steps.ElementSlice, steps.ElementWalk])
def test_whole_numbers_keep_detailed_balance_and_their_scans_the_distribution(kind):
    each = [kind(elements(table_density, np.log(MASSES), [-1, 1], first)) for first in (0, 1)]
    in_order, at_random = flows(each), flows([steps.RandomScan(each)])
    assert balance(at_random) > 1e-4
    assert balance(in_order) < 1e-10
    for counts in in_order, at_random:
        assert np.allclose(counts.sum(axis=1) / counts.sum(), MASSES.ravel(), atol=0.008)


@entry
def power(pair: Vector, _: Vector, data: Data) -> float:
    x, values = pair[1], data.values
    return values[0] * np.log(abs(x - 1)) + values[1] * np.log(abs(3 - x)) + values[2] * x


@pytest.mark.parametrize("kind", [steps.ElementSlice, steps.ElementWalk])
@pytest.mark.parametrize(
    ("values", "bounds", "integer", "twin"),
    [
        ([-0.5, 2, 0], [1, 3], False, stats.beta(0.5, 3, 1, 2)),
        ([0, 0, 1], [-np.inf, 3], False, stats.weibull_max(1, 3)),
        ([0, 0, -1e-4], [4, np.inf], True, stats.geom(-np.expm1(-1e-4), 3)),
    ],
)
def test_bounded_elements_follow_their_distribution(kind, values, bounds, integer, twin):
    step = kind(elements(power, values, bounds, integer=integer))
    draws = run(program([step], 1), 50_000, 1, start=[5 if integer else 2])[0][0, ::50, 0]
    assert stats.kstest(draws, twin.cdf).pvalue > 1e-3


@entry
def funnel(x: Vector, g: Vector, data: Data) -> float:
    precision = np.exp(-x[0])
    g[0], g[1] = -x[0] / 9 - 0.5 + precision * x[1] ** 2 / 2, -precision * x[1]
    return -(x[0] ** 2) / 18 - x[0] / 2 - precision * x[1] ** 2 / 2


@pytest.mark.parametrize("use_nuts", [False, True])
def test_steps_far_too_long_for_a_funnel_still_keep_it_invariant(use_nuts):
    """Most trajectories are rejected or diverge, so this is a test of the retries."""

    def draw(rng, count):
        height = 3 * rng.normal(size=count)
        return np.column_stack([height, np.exp(height / 2) * rng.normal(size=count)])

    def features(rows):
        return rows[:, 0], rows[:, 1] ** 2 * np.exp(-rows[:, 0])

    chain, memory = started(program([steps.Gradient(target(funnel, 2))], 2), 1, warmup=0)
    finish(chain, 2, 1)
    kernel = chain._kernels[0][0]
    kernel.tuning.update(use_nuts=use_nuts, step=0.9, length=3.0)
    kernel.system.metric.scale[:2] = 2.0, 1.0
    kernel.system.warp.active, kernel.system.warp.skew[:2] = True, [0.3, -0.2]
    kernel.system.warp.tail[:2], kernel.system.warp.lean[:2] = [0.1, 0.5], [0.1, -0.2]
    assert is_invariant(draw, mover(chain, memory, 20), features, replicates=20_000)
