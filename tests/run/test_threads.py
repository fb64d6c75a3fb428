"""Threads within a chain change nothing but the time."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mixwell as mw
from mixwell import dist
from mixwell.codegen import crew, sharing
from mixwell.run.threads import Threads

OPTIONS = {"seed": 1, "chains": 2, "draws": 200}


def logistic(x, y):
    slope = mw.param("slope", dist.Normal(0, 5), shape=3)
    mw.observe("y", dist.Bernoulli(logit=x @ slope), y)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    return {"x": x, "y": (rng.logistic(size=3000) < x @ [1, 0, -1]) * 1}


@pytest.fixture
def crews(monkeypatch):
    """The crews that have been started."""
    started, start = [], crew.Crew.start
    monkeypatch.setattr(crew.Crew, "start", lambda self: (started.append(self), start(self)))
    return started


def test_a_small_model_gets_no_helpers(data, crews):
    mw.sample(logistic, data, threads=5, **OPTIONS)
    assert not crews


def test_the_seed_fixes_the_draws_whatever_the_threads(data, crews, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_COST", 2000)
    alone = mw.sample(logistic, data, threads=1, **OPTIONS)
    assert not crews
    with ThreadPoolExecutor(2) as executor:
        fits = [mw.sample(logistic, data, executor=executor, **OPTIONS)]
    fits += [mw.sample(logistic, data, threads=count, **OPTIONS) for count in (3, 7)]
    assert [len(each._threads) for each in crews] == [1, 5]
    assert not any(thread.is_alive() for each in crews for thread in each._threads)
    for fit in fits:
        assert np.array_equal(fit["slope"], alone["slope"])


def test_ctrl_c_ends_the_helpers_and_the_run_can_be_finished(data, crews, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_COST", 2000)
    alone = mw.sample(logistic, data, threads=1, **OPTIONS)
    advance, timers = Threads.advance, []

    def interrupted(self, orders, *rest):
        if orders[0].action == "sample" and not timers:
            timers.append(threading.Timer(0.005, _thread.interrupt_main))
            timers[0].start()
            orders = [type(orders[0])("sample", draws=10**6)] * len(orders)
            return advance(self, orders, rest[0])
        return advance(self, orders, *rest)

    monkeypatch.setattr(Threads, "advance", interrupted)
    fit = mw.sample(logistic, data, threads=4, **OPTIONS)
    assert fit.interrupted and not any(thread.is_alive() for thread in crews[0]._threads)
    assert np.array_equal(fit.extend()["slope"], alone["slope"])
