"""The planner's nine examples beside JAGS and PyMC, in effective draws per processor second.

    python benchmarks/planner.py [--jags] [--pymc PYTHON] [--only mixture ...] [--output FILE]
    python benchmarks/planner.py --record tests/planner/examples.json

Each system runs four chains on one core after its default warm-up, which is timed; compiling is
not. The ESS is the smallest bulk or tail ESS over the unknowns, discrete ones included. A peer gets
valid starts by hand, and runs longer until its R-hat is under 1.05 or it takes 2 s; its last run
counts in any case. JAGS runs with and without its `glm` module, and the better counts.
`--record` writes the tests' reference from long runs of JAGS.
"""

import argparse
import importlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import jags
import numpy as np

import mixwell as mw
from mixwell import diagnostics
from mixwell.io.r_dump import r_dump

TWINS = Path(__file__).parent / "planner_twins"
EXAMPLES = sorted(path.stem for path in TWINS.glob("*.bug"))
CHAINS, DRAWS, RHAT_LIMIT, MOST_LENGTHENINGS = 4, 1000, 1.05, 3
LONG_ENOUGH, MOST_PEER_SECONDS = 2, 900
STARTS = {
    "occupancy": lambda data: {"occupied": np.ones(len(data["seen"]), int)},
    "n_mixture": lambda data: {"abundance": data["counts"].max(axis=1) + 1},
    "mixture": lambda data: {"unordered": np.array([-4.0, 0.0, 4.0])},
    "hidden_markov": lambda data: {"unordered": np.array([-1.0, 1.0])},
    "volatility": lambda data: {"log_variance": np.log(data["returns"] ** 2 + 0.1), "shock": 0.5},
}


def example(name):
    module = importlib.import_module(f"mixwell.examples.{name}")
    return module.model, module.simulate()


def quality(arrays):
    """The smallest ESS and the largest R-hat over the columns that move."""
    draws = np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=2, dtype=float)
    draws = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    real = draws[..., (draws != np.round(draws)).any(axis=(0, 1))]
    sizes = np.r_[diagnostics.ess(draws), diagnostics.ess(real, "tail")]
    return float(np.nanmin(sizes)), float(np.nanmax(diagnostics.rhat(real)))


def run_mixwell(name, seed):
    wall, busy = time.perf_counter(), time.process_time()
    fit = mw.sample(*example(name), seed=seed, threads=1, progress=False)
    share = min((time.process_time() - busy) / (time.perf_counter() - wall), 1)
    speed = quality([fit.record.draws])[0] / (fit.seconds["warmup"] + fit.seconds["sampling"])
    return speed / share if fit.converged else 0.0, [q.name for q in fit.record.quantities]


def run_jags(name, names, draws, glm=False, thin=1):
    """Each monitored element's draws, and the seconds."""
    data = example(name)[1]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        starts = r_dump(STARTS.get(name, lambda _: {})(data))
        setup = jags.setup(folder, f"{TWINS / name}.bug", r_dump(data), CHAINS, starts, glm=glm)
        sampling = jags.sampling(names, draws, thin=thin)
        series = jags.draws(folder, setup + sampling)
        return series, max(jags.seconds(folder, setup, sampling)[1], 0.01) if thin == 1 else None


def run_pymc(name, draws, python):
    data = example(name)[1]
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "data.npz"), **data)
        np.savez(Path(scratch, "starts.npz"), **STARTS.get(name, lambda _: {})(data))
        command = [python, TWINS / "in_pymc.py", name, str(draws), scratch]
        subprocess.run(command, check=True, capture_output=True, timeout=MOST_PEER_SECONDS)
        arrays = dict(np.load(Path(scratch, "draws.npz")))
    return arrays, float(arrays.pop("seconds"))


def peer_speed(run):
    """Zero if the peer runs out of time."""
    for lengthenings in range(MOST_LENGTHENINGS + 1):
        try:
            arrays, seconds = run(DRAWS * 4**lengthenings)
        except subprocess.TimeoutExpired:
            break
        ess, rhat = quality(arrays.values())
        if rhat < RHAT_LIMIT or seconds > LONG_ENOUGH or lengthenings == MOST_LENGTHENINGS:
            return ess / seconds
    return 0.0


def measure(name, options):
    runs = [run_mixwell(name, seed) for seed in range(options.seeds)]
    result, names = {"mixwell": float(np.median([speed for speed, _ in runs]))}, runs[0][1]
    if options.jags:
        result["jags"] = max(
            peer_speed(lambda draws, glm=glm: run_jags(name, names, draws, glm))
            for glm in (False, True)
        )
    if options.pymc:
        result["pymc"] = peer_speed(lambda draws: run_pymc(name, draws, options.pymc))
    return result


def reference(name):
    """The data, and the mean, its error and the sd of up to ten elements of each quantity."""
    model, data = example(name)
    fit = mw.sample(model, data, draws=10, seed=0, progress=False)
    chosen = {}
    for label in fit.summary().index:
        chosen.setdefault(label.split("[")[0], []).append(label)
    series = run_jags(name, list(chosen), 5000, thin=6)[0]
    moments = {}
    for label in (label for labels in chosen.values() for label in labels[:10]):
        base, _, subscripts = label.rstrip("]").partition("[")
        at = ",".join(str(int(k) + 1) for k in subscripts.split(",") if k)
        draws = series[f"{base}[{at}]" if at else base]
        figures = draws.mean(), np.nan_to_num(diagnostics.mcse(draws)), draws.std()
        moments[label] = [float(f"{figure:.6g}") for figure in figures]
    return {
        "data": {key: np.round(value, 6).tolist() for key, value in data.items()},
        "moments": moments,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=EXAMPLES, choices=EXAMPLES)
    parser.add_argument("--seeds", type=int, default=5, help="mixwell's figure is their median")
    parser.add_argument("--jags", action="store_true")
    parser.add_argument("--pymc", metavar="PYTHON", help="an interpreter with PyMC and nutpie")
    parser.add_argument("--output", type=Path, help="write the figures as JSON")
    parser.add_argument("--record", type=Path, help="write the tests' reference instead")
    options = parser.parse_args()
    if options.record:
        lines = [f'"{name}": {json.dumps(reference(name))}' for name in options.only]
        options.record.write_text("{\n" + ",\n".join(lines).replace("NaN", "null") + "\n}\n")
        return
    results, ratios = {}, []
    for name in options.only:
        result = results[name] = measure(name, options)
        line = f"{name:15}" + "".join(f" {key} {speed:9,.0f}" for key, speed in result.items())
        if best := max([0, *(speed for key, speed in result.items() if key != "mixwell")]):
            ratios.append(result["mixwell"] / best)
            line += f"  {ratios[-1]:6.1f} x"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.1f} x, least {min(ratios):.1f} x")
    if options.output:
        options.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
