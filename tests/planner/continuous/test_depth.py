"""The work of planning and compiling follows the length of a model's calculation."""

import numpy as np

import mixwell as mw
from mixwell import dist
from mixwell.ir import expr


def chain(steps, group, y):
    spread = mw.param("spread", dist.HalfNormal(2))
    mean = mw.param("a", dist.Normal(0, spread), shape=5)[group]
    mean = mean + mw.param("b", dist.Normal(0, 1)) * np.arange(len(y))
    for _ in range(steps):
        mean = mean + 0.01 * np.sin(mean)
    mw.observe("y", dist.Normal(mean, mw.param("sd", dist.HalfNormal(2))), y)


def test_three_times_the_steps_build_about_three_times_the_nodes(monkeypatch):
    built, node = [], expr.Primitive.node
    monkeypatch.setattr(expr.Primitive, "node", lambda *args: built.append(1) or node(*args))
    data = {"group": np.arange(50) % 5, "y": np.random.default_rng(1).normal(size=50)}
    counts = []
    for steps in 4, 12:
        built.clear()
        mw.sample(chain, {**data, "steps": steps}, chains=1, warmup=0, draws=1, seed=1)
        counts.append(len(built))
    assert counts[1] < 3.6 * counts[0]
