"""All that surrounds sampling, timed as users call it, at a usual size and at ten times that.

    python benchmarks/interfaces.py [--only WORD ...] [--cpu]

It prints a Markdown table. A growth well over 10 is a fault. A call is timed at its best of up to
three, after a small one has loaded its libraries, and with no machine code kept from earlier calls.
Commands run as new processes. A peer does the same job at the larger size.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import arviz
import jags
import matplotlib
import numpy as np
import pandas as pd
import rdata
from matplotlib import pyplot
from sized_models import SIZES, data_for, hand_built, python_model, write_model

import mixwell as mw
from mixwell.codegen.machine import assemble
from mixwell.io.r_dump import r_dump
from mixwell.quantity import Quantity
from mixwell.results import Record

LANGUAGES = {"Python": ".py", "BUGS": ".bug", "Stan": ".stan"}
FORMATS = {"netcdf": ".nc", "zarr": ".zarr", "csv": ".csv", "cmdstan": "", "coda": ""}
COMMAND = [sys.executable, "-m", "mixwell"]
REPEATS, ENOUGH_SECONDS = 3, 0.3
NAMES = (f"file{number}" for number in itertools.count())
clock = time.perf_counter


def processor_seconds():
    return time.process_time() + sum(os.times()[2:4])


def seconds(call):
    """The least time of some calls. A call that returns a float has timed itself."""
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        assemble.cache_clear()
        began = clock()
        result = call()
        times.append(result if isinstance(result, float) else clock() - began)
    return min(times)


def command(*arguments):
    def call():
        done = subprocess.run(arguments, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr

    return call


def files(suffix, **size):
    """The paths of a model and its data."""
    stem = next(NAMES)
    fields = {name: np.asarray(value).tolist() for name, value in data_for(**size).items()}
    Path(f"{stem}.json").write_text(json.dumps(fields))
    return write_model(Path(stem + suffix), **size), f"{stem}.json"


@cache
def fitted(draws=1000, variables=0, **size):
    if variables:  # Made-up draws, to spare the compiling.
        rows = np.random.default_rng(1).normal(size=(4, draws, variables))
        return mw.Fit(Record(rows, [Quantity(f"b{k}") for k in range(variables)]))
    return mw.sample(python_model(**size), data_for(**size), seed=1, draws=draws)


def afresh(fit):
    """The same fit, with no summary or verdict worked out yet."""
    return mw.Fit(fit.record, fit.source)


def in_arviz(fit):
    tree = fit.to_datatree()
    return arviz.from_datatree(tree) if arviz.__version__ < "1" else tree


def starting():
    """Each case is a title, a unit, a usual size, a function from a size to a call, and a peer."""
    for title, code in ("Python with NumPy", "import numpy"), ("Import", "from mixwell import *"):
        yield title, None, None, lambda code=code: command(sys.executable, "-c", code)

    def sample(suffix, *options, **size):
        model, data = files(suffix, **size)
        return command(*COMMAND, "sample", model, "--data", data, "--seed", "1", *options)

    for language, suffix in LANGUAGES.items():
        yield f"`mixwell sample`, {language}", "rows", 1000, partial(sample, suffix)
    saving = partial(sample, ".py", "--output", "out.nc", "--overwrite")
    yield "`mixwell sample --output`", "rows", 1000, saving
    yield (
        "`mixwell summary`",
        "effects",
        30,
        lambda **size: command(*COMMAND, "summary", saved(size)),
    )
    yield "Ctrl-C with `--output`", "effects", 30, interrupted


def interrupted(**size):
    model, data = files(".py", **size)

    def call():
        options = ["--draws", "100000", "--thin", "20", "--progress", "-o", f"{next(NAMES)}.nc"]
        with subprocess.Popen(
            [*COMMAND, "sample", model, "--data", data, *options],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.default_int_handler),
        ) as process:
            process.stderr.readline()
            time.sleep(1)
            began = time.perf_counter()
            process.send_signal(signal.SIGINT)
            process.communicate()
        assert process.returncode == 130
        return time.perf_counter() - began

    return call


def front_ends():
    def first_draw(suffix, **size):
        return partial(mw.sample, *files(suffix, **size), chains=1, warmup=0, draws=1, seed=1)

    def in_jags(**size):
        lines = jags.setup(Path(), files(".bug", **size)[0], r_dump(data_for(**size)), chains=1)
        return partial(jags.run, Path(), [*lines, "update 1"])

    for (language, suffix), unit in itertools.product(LANGUAGES.items(), SIZES):
        peer = [("JAGS", in_jags)] * (language == "BUGS" and bool(shutil.which("jags")))
        yield f"To a first draw, {language}", unit, SIZES[unit], partial(first_draw, suffix), *peer


def sampling():
    @cache
    def phases(**size):
        assemble.cache_clear()
        model, data, began = python_model(**size), data_for(**size), time.perf_counter()
        fit = mw.sample(model, data, seed=1)
        whole, verdict = time.perf_counter() - began, seconds(lambda: afresh(fit).verdict)
        return {
            "in all": whole,
            "planning and compiling": fit.seconds["compile"],
            "warm-up and sampling": fit.seconds["warmup"] + fit.seconds["sampling"],
            "mode search and the rest": whole - sum(fit.seconds.values()) - verdict,
            "verdict": verdict,
        }

    def part(name, **size):
        return lambda: phases(**size)[name]

    for unit, usual in ("rows", 100), ("effects", 20):
        for name in phases():
            yield f"Default `mw.sample`: {name}", unit, usual, partial(part, name)

    def by_hand(kind, **size):
        model, data = python_model(**size), data_for(**size)
        return partial(mw.sample, model, data, sampler=hand_built(kind), draws=1000, seed=1)

    for kind in "Gibbs", "Metropolis", "Python update":
        yield f"Hand-built scan: {kind}", "effects", 20, partial(by_hand, kind)

    def density(dimensions):
        target = mw.Density(lambda x: -0.5 * x @ x, np.zeros(dimensions))
        return partial(mw.sample, target, draws=1000, seed=1)

    def refits(fits):
        datasets = [data_for(rows=50 + number) for number in range(fits)]
        return partial(mw.sample_many, python_model(), datasets, seed=1)

    def long_run(is_stored, draws):
        run = partial(mw.sample, python_model(effects=30), data_for(effects=30), seed=1)
        return lambda: run(draws=draws, store=next(NAMES) if is_stored else None)

    yield "A plain density", "dimensions", 2, density
    yield "`mw.sample_many`", "fits", 5, refits
    yield "`store=`", "draws", 10_000, partial(long_run, True), ("none", partial(long_run, False))


def reading():
    def table(rows):
        rng = np.random.default_rng(1)
        numbers = {"x": rng.normal(size=rows), "y": rng.normal(size=rows).round(2)}
        return pd.DataFrame(numbers | {"group": rng.integers(50, size=rows)})

    def with_labels(frame):
        return frame.assign(site="site " + frame["group"].astype(str))

    semicolons = {"sep": ";", "decimal": ","}
    kinds = {
        "CSV": (".csv", lambda f, path: with_labels(f).to_csv(path, index=False), pd.read_csv),
        "CSV with decimal commas": (
            ".csv",
            lambda f, path: with_labels(f).to_csv(path, index=False, **semicolons),
            partial(pd.read_csv, **semicolons),
        ),
        "xlsx": (".xlsx", lambda f, path: f.to_excel(path, index=False), pd.read_excel),
        "JSON": (".json", lambda f, p: p.write_text(json.dumps(f.to_dict("list"))), pd.read_json),
        "R dump": (".R", lambda f, path: path.write_text(r_dump(dict(f.items()))), None),
        "rds": (".rds", lambda f, path: rdata.write_rds(path, f), None),
    }

    @cache
    def written(kind, rows):
        path = Path(next(NAMES) + kinds[kind][0])
        kinds[kind][1](table(rows), path)
        return path

    def read(reader, kind, rows):
        return partial(reader, written(kind, rows))

    for kind, (_, _, reader) in kinds.items():
        peer, usual = [("pandas", partial(read, reader, kind))], 1000 if kind == "xlsx" else 10_000
        yield f"Read {kind}", "rows", usual, partial(read, mw.read_data, kind), *peer * bool(reader)


def saved(size, format="netcdf"):
    return fitted(**size).save(next(NAMES) + FORMATS[format], format=format)


def drawn(figure):
    figure.savefig(f"{next(NAMES)}.png")
    pyplot.close("all")


def results():
    def ours(action):
        def prepare(**size):
            fit = fitted(**size)
            return lambda: action(afresh(fit))

        return prepare

    def theirs(action):
        return "ArviZ", lambda **size: partial(action, in_arviz(fitted(**size)))

    def save(format):
        return ours(lambda fit: fit.save(next(NAMES) + FORMATS[format], format=format))

    def load(format, **size):
        return partial(mw.load, saved(size, format))

    def compare(fit):
        return mw.compare({"one": fit, "other": afresh(fit)})

    wide, long, named, rows = ("effects", 30), ("draws", 1000), ("variables", 40), ("rows", 200)
    for size in wide, long, named:
        yield "Summary", *size, ours(mw.Fit.summary), theirs(arviz.summary)
    yield "Predict", *rows, ours(mw.Fit.predict)
    yield "Predict for new data", *rows, ours(lambda fit: fit.predict(data_for(rows=150)))
    yield "Log likelihood", *rows, ours(mw.Fit.log_likelihood)
    yield "Compare two fits", "rows", 50, ours(compare)
    yield "To xarray", *named, ours(mw.Fit.to_datatree)
    for format in FORMATS:
        for size in (wide, long, named) if format in ("netcdf", "zarr") else (("effects", 10),):
            peer = [theirs(lambda data: data.to_netcdf(next(NAMES)))] * (format == "netcdf")
            yield f"Save as {format}", *size, save(format), *peer
            yield f"Load {format}", *size, partial(load, format)
    for size in wide, long:
        yield "Trace plot", *size, ours(lambda fit: drawn(fit.plot.trace()))
    yield "Report", *wide, ours(lambda fit: fit.report(f"{next(NAMES)}.html"))


def written_time(taken):
    return f"{taken:.2f} s" if taken >= 0.1 else f"{1000 * taken:.{int(taken < 0.01)}f} ms"


def row(title, unit, usual, prepare, peer=None):
    if unit is None:
        return f"| {title} | | {written_time(seconds(prepare()))} | | | |"
    if not title.startswith(("`mixwell", "Ctrl-C", "Report")):
        prepare(**{unit: max(usual // 10, 2)})()
    small, large = (seconds(prepare(**{unit: size})) for size in (usual, 10 * usual))
    other = f"{peer[0]}: {written_time(seconds(peer[1](**{unit: 10 * usual})))}" if peer else ""
    times = f"{written_time(small)} | {written_time(large)} | {large / small:.1f}×"
    return f"| {title} | {usual:,} {unit} | {times} | {other} |"


def main():
    global clock
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the rows' titles")
    parser.add_argument("--cpu", action="store_true", help="count the processor's time, if busy")
    options = parser.parse_args()
    clock = processor_seconds if options.cpu else clock
    warnings.simplefilter("ignore")
    matplotlib.use("agg")
    print("| What | Usual size | Time | At ten times | Growth | Peer, at ten times |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for case in itertools.chain(sampling(), starting(), front_ends(), reading(), results()):
            if any(word in case[0] for word in options.only):
                print(row(*case), flush=True)


if __name__ == "__main__":
    main()
