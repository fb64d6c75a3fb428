"""BUGS models, run by JAGS's own program."""

import tempfile
from pathlib import Path

import jags
import numpy as np


def by_variable(columns):
    """Columns named like `b[1]` as `(chain, draw, element)` arrays, by variable."""
    grouped = {}
    for name, values in columns.items():
        grouped.setdefault(name.partition("[")[0], []).append(values)
    return {name: np.stack(parts, axis=-1) for name, parts in grouped.items()}


def r_dump(data):
    def text(value):
        numbers = f"c({', '.join(map(repr, np.ravel(value, 'F').tolist()))})"
        return f"structure({numbers}, .Dim = c{np.shape(value)})" if np.ndim(value) > 1 else numbers

    return "".join(f"{name} <- {text(value)}\n" for name, value in data.items())


def prepare(program, data, variant, draws, chains, names):
    """Its seconds are a run's with no output, less those of one that only compiles."""
    dump = r_dump(data)

    def run(seed):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            setup = jags.setup(folder, program, dump, chains, seed=seed, glm=variant == "glm")
            sampling = jags.sampling(names, draws)
            seconds = jags.seconds(folder, setup, sampling)[0]
            return by_variable(jags.draws(folder, setup + sampling)), seconds, None

    return run
