"""Timing one system on one posterior, and finding the best of several."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mixwell import diagnostics

SEEDS = (1, 2, 3)
HIGHEST_R_HAT = 1.05
SHORTEST_RUN = 0.2  # Seconds. A peer that is quicker gets ten or a hundred times the draws.
FINALISTS = 2
SCRATCH = tempfile.TemporaryDirectory()
COMPILING = {"cmdstan": 30, "nutpie": 15, "numpyro": 6}  # Seconds allowed besides the cap.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Case:
    """A posterior: its files, the variables that count, and reference means if it has any."""

    name: str
    data: Path
    program: Path
    variables: list
    reference: dict | None = None
    chains: int = 4


def score(path, reference):
    """The smallest ESS, the largest R-hat, and the largest error of a mean in standard errors.

    Without a reference, the means and their errors come too, to serve as one for other runs.
    """
    sizes, r_hats, errors, means = [], [1.0], [0.0], {}
    for name, draws in np.load(path).items():
        draws = draws.reshape(*draws.shape[:2], -1)
        moving = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
        if not moving.size:
            continue
        sizes += [np.min(diagnostics.ess(moving, method)) for method in ("bulk", "tail")]
        if len(draws) > 1:
            r_hats.append(np.max(diagnostics.rhat(moving)))
        found = draws.mean((0, 1)), diagnostics.mcse(draws)
        if reference is None:
            means[name] = np.array(found).tolist()
        elif name in reference:
            mean, error = reference[name]
            errors.append(np.nanmax(abs(found[0] - mean) / np.hypot(found[1], error)))
    return {
        "ess": float(np.nan_to_num(np.min(sizes))),
        "r_hat": float(np.nan_to_num(np.max(r_hats), nan=99)),
        "error": float(max(errors)),
        "means": means,
    }


def measure(case, system, variant, draws, seeds, python, cap, lanes=None):
    """The figures of each seed that finished within `cap` seconds a seed."""
    with tempfile.TemporaryDirectory() as folder:
        task = {"system": system, "variant": variant, "draws": draws, "seeds": list(seeds)}
        task |= {"name": case.name, "variables": case.variables, "began": time.time()}
        task |= {"data": str(case.data), "program": str(case.program), "chains": case.chains}
        (path := Path(folder, "task.json")).write_text(json.dumps(task))
        settings = os.environ | ONE_THREAD | ({"MIXWELL_LANES": str(lanes)} if lanes else {})
        settings["BENCHMARK_SCRATCH"] = SCRATCH.name
        worker = Path(__file__).with_name("worker.py")
        command = [sys.executable if system == "mixwell" else python, worker, path]
        with open(Path(folder, "log"), "w+") as log:
            process = subprocess.Popen(
                command, env=settings, stdout=log, stderr=log, start_new_session=True
            )
            try:
                if process.wait(cap * len(seeds) + COMPILING.get(system, 0)):
                    log.seek(0)
                    ending = f"status {process.returncode}: {log.read()[-600:]}"
                    print(f"{case.name} failed in {system} ({variant}) with {ending}")
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return [
            json.loads(result.read_text()) | score(result.with_suffix(".npz"), case.reference)
            for result in sorted(Path(folder).glob("seed*.json"))
        ]


def speed(runs, everything=False):
    """The median ESS per second, of the runs whose chains agree unless `everything` counts."""
    speeds = [
        run["ess"] / run["seconds"] for run in runs if everything or run["r_hat"] < HIGHEST_R_HAT
    ]
    return statistics.median(speeds) if speeds else 0.0


def _allowance(trials, cap, patience):
    """The seconds that the next peer gets: `patience` if it is the first.

    Any other gets `cap`, or half as long again as the first to finish took if that is more. It is
    stopped sooner once it could not be best, even with two effective draws a draw.
    """
    finished = [run["seconds"] for runs in trials.values() for run in runs]
    if not finished:
        return cap if trials else patience
    best = max(map(speed, trials.values()))
    return min(max(cap, 1.5 * finished[0]), 3 + 8000 / best if best else float("inf"))


def best_peer(case, peers, python, cap, patience):
    """Try each peer once, then the quickest few on every seed, at a length that can be timed.

    A peer that needed more than `cap` seconds keeps the figure of its one seed.
    """
    trials = {}
    for system, variant in peers:
        seconds = _allowance(trials, cap, patience)
        trials[system, variant] = runs = measure(
            case, system, variant, 1000, SEEDS[:1], python, seconds
        )
        print(f"  {case.name}: {system} ({variant}) {speed(runs):,.1f}" + " (no run)" * (not runs))
    ranked = sorted((peer for peer in trials if trials[peer]), key=lambda p: -speed(trials[p]))
    if not ranked:
        return {"draws": 1000, "trials": {}, "peer": None, "runs": []}
    seconds = trials[ranked[0]][0]["seconds"]
    draws = 1000 * (1 if seconds >= SHORTEST_RUN else 10 if seconds >= SHORTEST_RUN / 10 else 100)
    # One seed can be unlucky, so a quick peer whose chains disagreed gets the others too.
    unlucky = [p for p in ranked if not speed(trials[p]) and trials[p][0]["seconds"] < 2 * seconds]
    finals = {}
    for peer in dict.fromkeys(ranked[:FINALISTS] + unlucky[:1]):
        finals[peer] = done = trials[peer] if draws == 1000 else []
        if trials[peer][0]["seconds"] < cap:
            finals[peer] = done + measure(case, *peer, draws, SEEDS[len(done) :], python, 2 * cap)
    best = max(finals, key=lambda peer: speed(finals[peer]))
    named = {f"{system} ({variant})": runs for (system, variant), runs in trials.items()}
    return {"draws": draws, "trials": named, "peer": "{} ({})".format(*best), "runs": finals[best]}
