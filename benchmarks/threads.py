"""How much faster more threads are than one, across chains and within one, by the wall clock.

    python benchmarks/threads.py [--threads 2] [--repeats 3]

It needs an idle machine. The draws must be the same with any number of threads.
"""

import argparse
import statistics
import time

import models
import numpy as np

import mixwell as mw


def timed(model, data, **options):
    """The seconds of warm-up and sampling, the processor's seconds in all, and the draws."""
    began = time.process_time()
    fit = mw.sample(model, data, seed=1, progress=False, **options)
    return fit.seconds["warmup"] + fit.seconds["sampling"], time.process_time() - began, fit["beta"]


def report(label, model, data, options, **settings):
    mw.sample(model, data, seed=1, progress=False, chains=1, draws=1, warmup=0)  # It compiles.
    counts = [1, options.threads] * options.repeats
    runs = [timed(model, data, threads=count, **settings) for count in counts]
    if not all(np.array_equal(run[2], runs[0][2]) for run in runs):
        raise SystemExit(f"{label}: the draws depend on the number of threads")
    (one, several), (least, used) = (
        [statistics.median(run[part] for run in runs[first::2]) for first in (0, 1)]
        for part in (0, 1)
    )
    print(
        f"{label:44} {one:6.2f} s, then {several:6.2f} s: {one / several:.2f} times as fast, "
        f"for {used / least:.2f} times the processor time",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    few, chains = models.simulate_many_rows(3000, 5), 2 * options.threads
    report(
        f"{chains} chains, 3,000 rows by 5",
        models.many_rows,
        few,
        options,
        chains=chains,
        draws=50_000,
    )
    for rows, draws in ((50_000, 5000), (200_000, 1000), (1_000_000, 200)):
        data, label = models.simulate_many_rows(rows), f"one chain, {rows:,} rows by 20"
        report(label, models.many_rows, data, options, chains=1, draws=draws)
    for groups, rows in ((300, 300_000), (100_000, 300_000)):
        data = models.simulate_many_effects(groups, rows)
        label = f"one chain, {groups:,} effects, {rows:,} rows"
        report(label, models.many_effects, data, options, chains=1, draws=300)


if __name__ == "__main__":
    main()
