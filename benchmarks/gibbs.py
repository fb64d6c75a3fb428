"""Gibbs sampling of a normal's mean and precision over a million draws, beside JAGS.

    python benchmarks/gibbs.py [--draws N] [--repeats N]

Speed is the smaller bulk ESS of the two unknowns, per second of warm-up and sampling on one thread,
at the best of the repeats. Compiling is left out on both sides, as is writing the draws to a file.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import jags
import numpy as np
from classic_bugs import least_ess
from models import normal

import mixwell as mw
from mixwell import dist
from mixwell.io.r_dump import r_dump

Y = np.random.default_rng(1).normal(1.5, 0.8, 12)
BURN_IN = 1000
BUGS = """model {
  mu ~ dnorm(0, 0.01)
  tau ~ dgamma(2, 1)
  for (i in 1:length(y)) { y[i] ~ dnorm(mu, tau) }
}
"""


def mu_given(s):
    precision = 0.01 + len(s.y) * s.tau
    return dist.Normal(s.tau * s.y.sum() / precision, precision=precision)


def tau_given(s):
    return dist.Gamma(2 + len(s.y) / 2, rate=1 + np.sum((s.y - s.mu) ** 2) / 2)


SAMPLERS = {
    "written by hand": [mw.Gibbs("mu", mu_given), mw.Gibbs("tau", tau_given)],
    "default": None,
}


def mixwell_speed(sampler, draws, seed):
    fit = mw.sample(
        normal, {"y": Y}, sampler=sampler, chains=1, draws=draws, warmup=BURN_IN, seed=seed
    )
    ess = least_ess({name: fit[name] for name in ("mu", "tau")})
    return ess / (fit.seconds["warmup"] + fit.seconds["sampling"])


def jags_speed(draws, repeats):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(BUGS)
        setup = jags.setup(folder, "model.bug", r_dump({"y": Y}), chains=1)
        sampling = jags.sampling(["mu", "tau"], draws, BURN_IN)
        ess = least_ess(jags.draws(folder, setup + sampling))
        return ess / jags.seconds(folder, setup, sampling, repeats)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    jags = jags_speed(options.draws, options.repeats) if shutil.which("jags") else np.nan
    print(f"{'JAGS':16} {jags:12,.0f} effective draws a second")
    for name, sampler in SAMPLERS.items():
        speed = max(mixwell_speed(sampler, options.draws, seed) for seed in range(options.repeats))
        print(f"{name:16} {speed:12,.0f} effective draws a second, {speed / jags:.1f} times JAGS's")


if __name__ == "__main__":
    main()
