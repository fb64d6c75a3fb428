"""How hierarchical models scale with their groups, and what centred radon costs.

    python benchmarks/effects.py [--groups 1000 10000 100000] [--posteriors FOLDER]

Each group has ten rows. Ten times the groups should cost about ten times as much for each gradient,
and the same to compile. The smallest of many estimates of ESS falls with their number by chance
alone, so the median is shown too.
"""

import argparse
from pathlib import Path

import models
import numpy as np

import mixwell as mw
from mixwell import dist


def grouped(group, x, y, count, binary):
    mean, slope = mw.param("mean", dist.Normal(0, 5)), mw.param("slope", dist.Normal(0, 5))
    spread = mw.param("spread", dist.HalfNormal(1))
    predictor = mw.param("effect", dist.Normal(mean, spread), shape=count)[group] + slope * x
    if binary:
        mw.observe("y", dist.Bernoulli(logit=predictor), y)
    else:
        mw.observe("y", dist.Normal(predictor, mw.param("sd", dist.HalfNormal(2))), y)


def simulate(count, binary):
    rng = np.random.default_rng(0)
    group, x = rng.integers(count, size=10 * count), rng.normal(size=10 * count)
    y = rng.normal(size=count)[group] + 0.5 * x + rng.logistic(size=10 * count)
    return {
        "group": group,
        "x": x,
        "y": (y > 0) * 1 if binary else y,
        "count": count,
        "binary": binary,
    }


def report(label, model, data, **options):
    fit = mw.sample(model, data, seed=1, threads=1, progress=False, **options)
    gradients = np.sum(fit.record.sampler_settings["state"]["gradients"])
    ess = fit.summary()[["ess_bulk", "ess_tail"]].min(axis=1)
    running = fit.seconds["warmup"] + fit.seconds["sampling"]
    print(
        f"{label:24} compile {fit.seconds['compile']:5.2f} s  {1e6 * running / gradients:9.1f} µs "
        f"a gradient  {gradients / ess.min():6.1f} gradients per effective draw, and "
        f"{gradients / ess.median():.1f} for the median unknown",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--posteriors", type=Path, help="the folder with radon_all.json")
    options = parser.parse_args()
    if options.posteriors:
        data = models.data(options.posteriors, "radon_all")
        report("radon_all, centred", models.radon_all_centred, data, draws=1000)
    for binary in (False, True):
        for count in options.groups:
            label = f"{'binary' if binary else 'normal'}, {count:,} groups"
            report(label, grouped, simulate(count, binary), chains=2, draws=250)


if __name__ == "__main__":
    main()
