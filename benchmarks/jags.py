"""JAGS's own program, run on scripts in a folder. This needs only NumPy."""

import resource
import subprocess
import time

import numpy as np


def timed(command, folder, check=True):
    """The seconds that a command takes on the clock, and on the processor."""

    def now():
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    began = now()
    subprocess.run(command, cwd=folder, capture_output=True, check=check)
    return now() - began


def run(folder, commands):
    """Run a script's lines, and return what `timed` does."""
    (folder / "run.cmd").write_text("\n".join([*commands, ""]))
    return timed(["jags", "run.cmd"], folder)


def setup(folder, model, data, chains, starts="", seed=0, glm=False):
    """The lines that compile a model's file and start seeded chains, from texts of R dumps."""
    (folder / "data.R").write_text(data)
    lines = ["load glm"] * glm + [f'model in "{model}"', 'data in "data.R"']
    lines.append(f"compile, nchains({chains})")
    for chain in range(1, chains + 1):
        generator = f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {chains * seed + chain}\n'
        (folder / f"start{chain}.R").write_text(starts + generator)
        lines.append(f'parameters in "start{chain}.R", chain({chain})')
    return [*lines, "initialize"]


def sampling(names, draws, warm_up=1000, thin=1):
    """The lines that warm up, and then keep `draws` of some variables."""
    monitors = (f"monitor {name}, thin({thin})" for name in names)
    return [f"update {warm_up}", *monitors, f"update {draws * thin}"]


def draws(folder, commands):
    """Each monitored element's `(chain, draw)` values after these lines."""
    run(folder, [*commands, "coda *"])
    return read_coda(folder)


def seconds(folder, first, then, repeats=1):
    """What the lines `then` add to the time of `first`, on the clock and on the processor."""
    whole, start = ([run(folder, lines) for _ in range(repeats)] for lines in (first + then, first))
    return np.min(whole, axis=0) - np.min(start, axis=0)


def read_coda(folder):
    chains = [np.loadtxt(path)[:, 1] for path in sorted(folder.glob("CODAchain*.txt"))]
    lines = map(str.split, (folder / "CODAindex.txt").read_text().splitlines())
    return {name: np.array([c[int(a) - 1 : int(b)] for c in chains]) for name, a, b in lines}
