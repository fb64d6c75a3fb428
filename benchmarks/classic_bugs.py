"""JAGS's classic-bugs scripts: are the answers right, and how fast are they beside JAGS?

    python benchmarks/classic_bugs.py EXAMPLES REFERENCE.json [--jags] [--whole] [--only rats ...]

Each script runs unchanged, at its own lengths and on one thread. `error` is the largest distance of
a monitored mean from the reference, in standard errors of both. Speed is the smallest bulk ESS of
the monitored elements, per processor second of warm-up and sampling. JAGS has its `glm` module
where the reference says that it helps. `--whole` also times both commands from start to end.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import jags
import numpy as np

from mixwell import diagnostics
from mixwell.cli.jags import monitored, sample_run
from mixwell.errors import MixwellError
from mixwell.frontends.bugs.session import Session
from mixwell.io import read_data
from mixwell.io.r_dump import r_dump

MOST_STANDARD_ERRORS = 5


def least_ess(series):
    sizes = [float(diagnostics.ess(values)) for values in series.values() if np.ptp(values) > 0]
    return np.nanmin(sizes)


def worst_error(series, reference):
    """The largest error of a mean in standard errors, its place, and the largest of an sd."""
    errors, ratios = {}, {}
    for name, mean, sd, mcse in zip(*(reference[k] for k in ("names", "mean", "sd", "mcse_mean"))):
        values = series[name]
        own = np.nan_to_num(diagnostics.mcse(values))
        spread = max(np.hypot(own, mcse or 0), 1e-6 * abs(mean), 1e-12)
        errors[name] = abs(values.mean() - mean) / spread
        ratios[name] = abs(values.std() / sd - 1) if sd else 0
    return max(errors.values()), max(errors, key=errors.get), max(ratios.values())


def run_mixwell(script, reference, seed):
    (run,) = Session().follow(script)
    wall, busy = time.perf_counter(), time.process_time()
    run, fit = sample_run(run, seed=seed, threads=1, progress=False)
    share = min((time.process_time() - busy) / (time.perf_counter() - wall), 1)
    series = dict(item for m in run.monitors for item in monitored(m, run.iterations, run, fit))
    error, where, sd_error = worst_error(series, reference)
    seconds = (fit.seconds["warmup"] + fit.seconds["sampling"]) * share
    return {
        "error": error,
        "where": where,
        "sd_error": sd_error,
        "reliable": fit.converged,
        "ess": least_ess(series),
        "scans": run.iterations * len(run.starts),
        "seconds": seconds,
        "compile": fit.seconds["compile"] * share,
        "speed": least_ess(series) / seconds,
        "plan": str(fit.plan),
        "verdict": str(fit.verdict),
    }


def jags_lines(script, glm, drop=()):
    text = re.sub(r"(?s)/\*.*?\*/", "", script.read_text())
    text = re.sub(rf"(?m)^\s*({'|'.join(['load glm', *drop])})\b.*", "", text)
    return ["load glm"] * glm + [text]


def drop_derived_starts(folder, reference):
    """JAGS refuses an initial value for a derived node, which one example gives."""
    model = (folder / reference["model"]).read_text()
    for name in reference["inits"]:
        starts = read_data(folder / name)
        kept = {k: v for k, v in starts.items() if not re.search(rf"(?m)^\s*{k}\s*<-", model)}
        (folder / name).write_text(r_dump(kept))


def run_jags(script, folder, reference):
    drop_derived_starts(folder, reference)
    glm = reference["glm"]
    whole = jags.run(folder, jags_lines(script, glm))[0]
    ess = least_ess(jags.read_coda(folder))
    setup = jags.run(folder, jags_lines(script, glm, ["update", "coda"]))[1]
    seconds = jags.run(folder, jags_lines(script, glm, ["coda"]))[1] - setup
    return {"jags": ess / max(seconds, 0.001), "jags_whole": whole}


def measure(script, reference, options):
    result = run_mixwell(script, reference, options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(script.parent, Path(scratch, "example")))
        if options.whole:
            command = [sys.executable, "-c", "from mixwell.cli import main; main()", "jags"]
            result["whole"] = jags.timed([*command, script.name], folder, check=False)[0]
        if options.jags:
            result |= run_jags(script, folder, reference)
    return result


def describe(result, reference):
    peer = result.get("jags", reference["min_ess_per_s"])
    text = (
        f"{'ok   ' if result['error'] <= MOST_STANDARD_ERRORS else 'WRONG'} "
        f"error {result['error']:4.1f} sd {result['sd_error']:4.0%} "
        f"{'reliable  ' if result['reliable'] else 'UNRELIABLE'} "
        f"ESS {result['ess']:6.0f} of {result['scans']:6} in {result['seconds']:6.3f} s "
        f"(compile {result['compile']:4.1f}) {result['speed'] / peer:6.1f} x JAGS"
    )
    if "whole" in result:
        text += f", command {result['whole']:.1f} s against {result.get('jags_whole', np.nan):.1f}"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("examples", type=Path, help="the classic-bugs folder")
    parser.add_argument("reference", type=Path, help="reference.json")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the scripts' names")
    parser.add_argument("--jags", action="store_true", help="measure JAGS, not its recorded speed")
    parser.add_argument("--whole", action="store_true", help="time the whole commands")
    parser.add_argument("--plans", action="store_true", help="print each plan and verdict")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    references = json.loads(options.reference.read_text())
    chosen = [key for key in references if any(part in key for part in options.only)]
    right, ratios = 0, []
    for key in chosen:
        reference = references[key]
        try:
            result = measure(options.examples / f"{key}.cmd", reference, options)
        except MixwellError as error:
            print(f"{key:20} FAILED {error}", flush=True)
            continue
        print(f"{key:20} {describe(result, reference)}", flush=True)
        if options.plans:
            print(f"{result['plan']}\n{result['verdict']}\nworst: {result['where']}\n")
        right += result["error"] <= MOST_STANDARD_ERRORS
        ratios.append(result["speed"] / result.get("jags", reference["min_ess_per_s"]))
    print(
        f"{right} of {len(chosen)} right; {np.exp(np.mean(np.log(ratios))):.1f} times JAGS's speed "
        f"(geometric mean), slower on {sum(ratio < 1 for ratio in ratios)}"
    )
    return int(right < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
