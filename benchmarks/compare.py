"""Effective draws per second, beside the best peer on each posterior. It runs on Linux.

    python benchmarks/compare.py DATA --peers PYTHON --posteriordb FOLDER --results FOLDER

DATA has the ten posteriors' data and reference values. PYTHON is that of an environment with the
peers. Their figures are kept in the results folder and used again; mixwell's are measured afresh.
docs/benchmarks.md gives the method.
"""

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import models
import numpy as np
from peers.measure import SEEDS, Case, best_peer, measure, speed

import mixwell as mw

sys.path.insert(0, str(Path(__file__).parent / "checks"))
from posteriordb_programs import posteriors

PROGRAMS = Path(__file__).parent / "peers" / "stan"
STANLI = [("stanli", m + fast) for fast in (", fast_math", "") for m in ("dense", "diag")]
# The likely winners come first, so that the others can be cut short.
PEERS = [
    *STANLI[:2],
    ("numpyro", "diag"),
    ("numpyro", "dense"),
    *STANLI[2:],
    ("nutpie", "diag"),
    ("nutpie", "low_rank"),
    ("cmdstan", "dense"),
    ("cmdstan", "diag"),
    ("jags", "plain"),
    ("jags", "glm"),
]
# A dense metric is hopeless on some posteriors, so the diagonal one sets the others' allowance.
HELD_OUT_PEERS = [STANLI[1], STANLI[0], *STANLI[2:]]
# On the large models, stanli's gradients cost twice NumPyro's, for the same algorithm.
LARGE_PEERS = [("nutpie", "diag"), ("numpyro", "diag")]

# The posteriors that samplers were tuned on, which the held-out draw leaves out.
TUNED_ON = Path(__file__).with_name("tuned_on.txt")
HELD_OUT = 20


def by_variable(labels, means, errors):
    """The means and errors of each variable, in C order, from those of elements like `a[2,1]`."""
    rows = {}
    for label, *pair in zip(labels, means, errors):
        name, _, subscripts = label.rstrip("]").partition("[")
        rows.setdefault(name, []).append(([int(k) for k in subscripts.split(",") if k], pair))
    return {name: np.transpose([pair for _, pair in sorted(found)]) for name, found in rows.items()}


def the_ten(folder):
    for name in models.MODELS:
        table = json.loads((folder / f"{name}.reference.json").read_text())
        reference = by_variable(table["names"], table["mean"], table["mcse_mean"])
        data, program = folder / f"{name}.json", PROGRAMS / f"{name}.stan"
        yield Case(name, data, program, list(reference), reference)


def held_out(root, scratch, seed):
    """Posteriors in an order that the seed fixes, one for each program."""
    used = set(TUNED_ON.read_text().split())
    pool = [posterior for posterior in posteriors(root) if posterior.model not in used]
    for k in np.random.default_rng(seed).permutation(len(pool)):
        posterior = pool[k]
        if posterior.model in used or posterior.data_name == "mnist":
            continue
        used.add(posterior.model)
        (data := scratch / f"{posterior.name}.data.json").write_text(json.dumps(posterior.data()))
        variables = list(mw.compile(posterior.program, data).names)
        reference = None
        if draws := posterior.reference_draws():
            means, errors = zip(*((d.mean(), mw.diagnostics.mcse(d)) for d in draws.values()))
            reference = by_variable(draws, means, errors)
        yield Case(posterior.name, data, posterior.program, variables, reference)


def large(scratch):
    for name, (simulate, variables) in models.LARGE.items():
        np.savez(data := scratch / f"{name}.npz", **simulate())
        yield Case(name, data, PROGRAMS / f"{name}.stan", variables, chains=1)


def compare(case, peers, ours, options, patience):
    path = options.results / f"{case.name}.json"
    result = json.loads(path.read_text()) if path.exists() else None
    result = result or best_peer(case, peers, options.peers, options.cap, patience)
    path.write_text(json.dumps(result))
    if not speed(result["runs"]):
        cause = "chains agreed" if result["runs"] else f"run finished within {patience:g} s"
        print(f"{case.name}: left out, since no peer's {cause}")
        return None
    if case.reference is None:
        agreed = min(result["runs"], key=lambda run: run["r_hat"])
        case = replace(case, reference=agreed["means"])
    for label, (variant, lanes) in {} if options.only_peers else ours.items():
        result[label] = runs = measure(
            case, "mixwell", variant, result["draws"], SEEDS, None, 300, lanes
        )
        ratio = speed(runs, everything=True) / speed(result["runs"])
        worst = max((run["error"] for run in runs), default=np.nan)
        print(f"{case.name} ({label}): {ratio:.1f} times {result['peer']}, worst error {worst:.1f}")
    if "avx2" in ours and not options.only_peers:
        result["whole"] = measure(case, "mixwell", "python", 1000, SEEDS[:1], None, 300)
    path.write_text(json.dumps(result))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--posteriordb", type=Path, help="for the held-out posteriors")
    parser.add_argument("--sets", nargs="+", default=["ten", "held-out", "large"])
    parser.add_argument("--only", default="", help="a pattern that the posteriors' names must have")
    parser.add_argument("--only-peers", action="store_true")
    parser.add_argument("--seed", type=int, default=2027, help="of the held-out draw")
    parser.add_argument("--cap", type=float, default=25, help="seconds for one run of a peer")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    python, stan = {"python": ("python", None)}, {"stan": ("stan", None)}
    drawn = held_out(options.posteriordb, options.results, options.seed)
    # Each set's cases, peers and versions for mixwell, and how many caps the first peer gets.
    sets = {
        "ten": (the_ten(options.data), PEERS, python | stan | {"avx2": ("python", 4)}, 1),
        "held-out": (drawn, HELD_OUT_PEERS, stan, 12),
        "large": (large(options.results), LARGE_PEERS, python | stan, 40),
    }
    for name in options.sets:
        cases, peers, ours, patience = sets[name]
        found = {}
        for case in (case for case in cases if re.search(options.only, case.name)):
            if result := compare(case, peers, ours, options, patience * options.cap):
                found[case.name] = result
            if len(found) == HELD_OUT:
                break
        (options.results / f"{name}.set.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
