from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.densities import assert_moments, assert_same_run

import mixwell as mw
from mixwell import dist
from mixwell.quantity import Quantity
from mixwell.run import pilots, runner, stranded


def two_wells(depth):
    """Narrow modes at -1.5 and 0.5."""
    x = mw.param("x", dist.Flat())
    mw.factor("wells", np.logaddexp(-2e4 * (x - 0.5) ** 2, -2e4 * (x + 1.5) ** 2 - depth))


def wells(depth=100.0, **options):
    return mw.sample(two_wells, {"depth": depth}, **{"draws": 300, **options})


def is_rescued(fit):
    return any("minor mode" in note for note in fit.notes)


@pytest.fixture(scope="module", params=["on landing", "after warm-up"])
def rescued(request):
    """A run that needed a rescue, with only one of the two checks at work."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stranded if request.param == "on landing" else pilots, "MOST_ROUNDS", 0)
        patch.setattr(pilots, "_ENOUGH_DISAGREEING", 0)
        fits = (wells(seed=seed, keep_warmup=True) for seed in range(40))
        yield next(fit for fit in fits if is_rescued(fit))


def test_a_stranded_chain_warms_up_again_and_the_others_are_untouched(rescued, monkeypatch):
    assert_moments(rescued["x"], 0.5, 0.005)
    monkeypatch.setattr(stranded, "MOST_ROUNDS", 0)
    monkeypatch.setattr(pilots, "MOST_ROUNDS", 0)
    plain = wells(seed=rescued.seed)
    lost = plain["x"].mean(axis=1) < 0
    assert lost.any() and not plain.converged
    np.testing.assert_array_equal(rescued["x"][~lost], plain["x"][~lost])
    np.testing.assert_array_equal(rescued.starts["x"] != plain.starts["x"], lost)
    work = [fit.record.sampler_settings["state"]["work"] for fit in (rescued, plain)]
    assert work[0] > work[1]
    assert all(chain[~np.isnan(chain)][-1] > 0 for chain in rescued.warmup["x"])


def test_the_seed_fixes_the_draws_on_an_executor_and_across_a_stop(rescued, tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as executor:
        assert_same_run(wells(seed=rescued.seed, executor=executor), rescued)
    warm_up = runner.Runner._warm_up

    def stop_after_the_rescue(self):
        if self.state.rescues:
            raise KeyboardInterrupt
        warm_up(self)

    with monkeypatch.context() as patch:
        patch.setattr(runner.Runner, "_warm_up", stop_after_the_rescue)
        assert wells(seed=rescued.seed, store=tmp_path).interrupted
    resumed = mw.resume(tmp_path, two_wells, {"depth": 100.0})
    assert_same_run(resumed, rescued)
    assert is_rescued(resumed)


def test_modes_of_real_mass_and_given_starts_are_left_alone(rescued):
    given = wells(seed=1, init=[{"x": x} for x in (0.5, 0.5, 0.5, -1.5)])
    for fit in wells(1.0, seed=rescued.seed), given:
        assert not is_rescued(fit) and not fit.converged


@pytest.mark.parametrize(
    ("heights", "spreads", "expected"),
    [
        ([0, 0, -150, 0], [1, 1, 1, 1], [2]),
        ([0, -150, -150, 0], [1, 1, 1, 1], [1, 2]),
        ([0, 0, -150, 0], [1, 1, 20, 1], []),  # As wide as it is low: e^-150 20^50 is about 1.
        ([150, 0, 0, 0], [1, 1, 1, 1], []),
        ([0, -150], [1, 1], []),
        ([0, 0, np.nan, 0], [1, 1, 1, 1], []),
    ],
)
def test_only_a_mode_of_no_mass_is_given_up(heights, spreads, expected):
    noise = np.random.default_rng(1).normal(size=(len(heights), 100, 50))
    log_densities = np.array(heights)[:, None] - 0.5 * (noise**2).sum(axis=2)
    rows = noise * np.array(spreads)[:, None, None]
    assert list(stranded.depths(rows, log_densities, [Quantity("x", (50,))])) == expected
