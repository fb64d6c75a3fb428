"""Runs one system on one posterior, in a process of its own, as a JSON file asks."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

sys.path[0] = str(Path(__file__).parents[1])


def load(path):
    """A data file's numbers as Python's, and its lists as arrays."""
    fields = dict(np.load(path)) if path.endswith(".npz") else json.loads(Path(path).read_text())
    return {key: np.asarray(v) if np.ndim(v) else np.asarray(v).item() for key, v in fields.items()}


def with_mixwell(model, data, variant, draws, chains):
    import mixwell as mw

    sampler = mw.NUTS() if variant == "nuts" else None

    def run(seed):
        fit = mw.sample(
            model, data, sampler=sampler, draws=draws, chains=chains, seed=seed, threads=1
        )
        gradients = int(np.sum(fit.record.sampler_settings["state"]["gradients"]))
        return fit, fit.seconds["warmup"] + fit.seconds["sampling"], gradients

    return run


def prepare(task):
    system, variant, name, draws = (task[key] for key in ("system", "variant", "name", "draws"))
    data, chains = load(task["data"]), task["chains"]
    if system == "mixwell" and variant != "stan":
        import models

        return with_mixwell(getattr(models, name), data, variant, draws, chains)
    if system == "mixwell":
        return with_mixwell(task["program"], data, variant, draws, chains)
    if system in ("stanli", "cmdstan"):
        from peers import in_stan

        return getattr(in_stan, f"with_{system}")(task["program"], data, variant, draws, chains)
    if system == "jags":
        from peers import in_jags

        program = Path(__file__).parent / "bugs" / f"{name}.bug"
        return in_jags.prepare(program, data, variant, draws, chains, task["variables"])
    module = __import__(f"peers.in_{system}", fromlist=["prepare"])
    return module.prepare(name, data, variant, draws, chains)


def peak_megabytes():
    import resource

    # The resource module's figure for this process would include that of the one that started it.
    own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


def main():
    task = json.loads(Path(sys.argv[1]).read_text())
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    run = prepare(task)
    for seed in task["seeds"]:
        found, seconds, gradients = run(seed)
        figures = {"seconds": seconds, "gradients": gradients, "whole": time.time() - task["began"]}
        figures["megabytes"] = peak_megabytes()
        stem = Path(sys.argv[1]).with_name(f"seed{seed}")
        np.savez(stem, **{name: found[name] for name in task["variables"] if name in found})
        stem.with_suffix(".json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
