"""Compares log densities and gradients with Stan's, over the programs of posteriordb.

    python benchmarks/checks/stan_densities.py POSTERIORDB [PROGRAM...] [--cache FOLDER]

Stan's values come from the `stanli` package. `~` drops constants in Stan, so what is compared is
the difference of the log density between points. Programs with an ODE get tight tolerances.
Stan's gradient through eigenvectors loses digits where eigenvalues nearly coincide, so for programs
that use them it is taken from differences of Stan's density.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from posteriordb_programs import programs

POINTS = 4
TOLERANCE = 1e-8
ODE_TOLERANCE = 1e-6


def tightened(source, tolerance=1e-12):
    """The program with both tolerances of each old-style ODE call set to this."""

    def rewrite(call):
        arguments = re.findall(r"(?:[^,()]|\([^()]*\))+", call[2])[:7]
        return f"{call[1]}({','.join(arguments)}, {tolerance}, {tolerance}, 100000);"

    return re.sub(r"(integrate_ode_\w+)\(([^;]*)\);", rewrite, source)


def differenced(model, point, step=2e-3):
    """The gradient by central differences of sixth order."""

    def slope(shift):
        rises = (
            model.log_prob_grad(point + k * shift)[0] - model.log_prob_grad(point - k * shift)[0]
            for k in (1, 2, 3)
        )
        return np.dot([45, -9, 1], [*rises]) / (60 * step)

    return np.array([slope(shift) for shift in step * np.eye(len(point))])


def stan_values(source, data):
    """Points at which Stan's density is finite, with the density and its gradient there.

    A point is passed over if Stan's own gradient there still moves with its ODE tolerances.
    """
    import stanli

    model, rougher = (
        stanli.Model(stan_code=s, data=data) for s in (source, tightened(source, 1e-11))
    )
    rng = np.random.default_rng(1)
    found = {"points": [], "values": [], "gradients": []}
    for attempt in range(400):
        point = rng.uniform(-1, 1, model.n_unconstrained) * (1 + attempt // 100)
        try:
            value, gradient = model.log_prob_grad(point)
            is_settled = np.allclose(rougher.log_prob_grad(point)[1], gradient, ODE_TOLERANCE)
        except RuntimeError:
            continue
        if np.isfinite(value) and np.isfinite(gradient).all() and is_settled:
            if "eigenvectors_sym" in source:
                gradient = differenced(model, point)
            for column, item in zip(found.values(), (point, value, gradient)):
                column.append(np.asarray(item).tolist())
            if len(found["points"]) == POINTS:
                return found
    raise RuntimeError("Stan finds no point with a finite density")


def disagreement(density, stan):
    """The largest relative errors of the density's differences and of its gradient."""
    values, gradients = zip(*(density.log_density_gradient(np.array(x)) for x in stan["points"]))
    alone = [density.log_density(np.array(x)) for x in stan["points"]]
    expected = np.array(stan["values"]) - stan["values"][0]
    errors = [np.abs(np.array(ours) - ours[0] - expected) for ours in (values, alone)]
    value_error = np.max(errors) / max(1, np.abs(expected).max())
    scale = np.maximum(1, np.abs(stan["gradients"]).max(axis=1, keepdims=True, initial=0))
    return value_error, np.max(np.abs(np.array(gradients) - stan["gradients"]) / scale, initial=0)


def check(posterior, cache):
    """Whether the program agrees with Stan, and a line that says how well."""
    import mixwell as mw

    written = posterior.program.read_text(encoding="utf-8")
    source, data = tightened(written), posterior.data()
    path, record = cache / posterior.program.name, cache / f"{posterior.name}.json"
    path.write_text(source, encoding="utf-8")
    if not record.exists():
        record.write_text(json.dumps(stan_values(source, data)))
    started = time.process_time()
    try:
        errors = disagreement(mw.compile(path, data), json.loads(record.read_text()))
    except mw.MixwellError as error:
        return False, f"refused: {error}"
    agrees = all(error < (TOLERANCE if source == written else ODE_TOLERANCE) for error in errors)
    seconds = time.process_time() - started
    return agrees, f"density {errors[0]:.1e}  gradient {errors[1]:.1e}  {seconds:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("posteriordb", type=Path)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--cache", type=Path, help="keeps Stan's values between runs")
    options = parser.parse_args()
    chosen, agreed = programs(options.posteriordb, options.programs), 0
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        for posterior in chosen:
            agrees, words = check(posterior, cache)
            agreed += agrees
            print(f"{'ok  ' if agrees else 'FAIL'} {posterior.model:48} {words}", flush=True)
    print(f"{agreed} of {len(chosen)} programs agree with Stan")
    return agreed < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
