"""Models in the styles that JAGS's users write, on simulated data, against the real JAGS.

    python benchmarks/checks/bugs_idioms.py [NAME ...] [--plans]

`error` is the largest distance between the two programs' means, in standard errors of both.
"""
# ruff: noqa: E501

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.special import expit

import mixwell as mw
from mixwell.io.r_dump import r_dump

sys.path.insert(0, str(Path(__file__).parents[1]))
import jags

MODELS = {}
JAGS_DRAWS_WHERE_SLOW = {"multistate": 1000}


def model(text, keep):
    """Register a function of a generator, which gives the data and the starts that JAGS needs."""

    def register(simulate):
        MODELS[simulate.__name__] = (f"model {{\n{text}\n}}\n", keep.split(), simulate)

    return register


@model(
    """for (i in 1:M) {
         z[i] ~ dbern(psi[i]); logit(psi[i]) <- b[1] + b[2] * x[i]
         for (j in 1:J) { y[i, j] ~ dbern(z[i] * p[i, j]); logit(p[i, j]) <- a + c * w[i, j] }
       }
       for (k in 1:2) { b[k] ~ dnorm(0, 0.4) }
       a ~ dnorm(0, 0.4); c ~ dnorm(0, 0.4); occupied <- sum(z[])""",
    "a b c occupied",
)
def occupancy(rng):
    x, w = rng.normal(size=200), rng.normal(size=(200, 4))
    z = rng.binomial(1, expit(0.3 + x))
    y = rng.binomial(1, z[:, None] * expit(-0.4 + w)).astype(float)
    y[rng.random(y.shape) < 0.1] = np.nan
    return {"M": 200, "J": 4, "x": x, "w": w, "y": y}, {"z": np.ones(200)}


@model(
    """for (i in 1:M) {
         z[i, 1] ~ dbern(psi)
         for (t in 2:T) { z[i, t] ~ dbern(z[i, t - 1] * phi[t - 1] + (1 - z[i, t - 1]) * gamma[t - 1]) }
         for (t in 1:T) { for (j in 1:3) { y[i, j, t] ~ dbern(m[i, j, t]); m[i, j, t] <- z[i, t] * p } }
       }
       for (t in 1:(T - 1)) { phi[t] ~ dunif(0, 1); gamma[t] ~ dunif(0, 1) }
       psi ~ dunif(0, 1); p ~ dunif(0, 1); share[1] <- psi
       for (t in 2:T) { share[t] <- share[t - 1] * phi[t - 1] + (1 - share[t - 1]) * gamma[t - 1] }""",
    "p phi gamma share",
)
def dynamic_occupancy(rng):
    z = np.zeros((100, 6), int)
    z[:, 0] = rng.binomial(1, 0.5, 100)
    for t in range(1, 6):
        z[:, t] = rng.binomial(1, np.where(z[:, t - 1], 0.8, 0.2))
    y = rng.binomial(1, 0.4 * z[:, None, :], (100, 3, 6))
    return {"M": 100, "T": 6, "y": y}, {"z": np.ones_like(z)}


@model(
    """for (i in 1:n) {
         z[i, f[i]] <- 1
         for (t in (f[i] + 1):T) {
           z[i, t] ~ dbern(alive[i, t]); alive[i, t] <- phi[i, t - 1] * z[i, t - 1]
           y[i, t] ~ dbern(seen[i, t]); seen[i, t] <- p * z[i, t]
         }
         for (t in f[i]:(T - 1)) { logit(phi[i, t]) <- mu + e[t] }
       }
       for (t in 1:(T - 1)) { e[t] ~ dnorm(0, pow(sigma, -2)) }
       mu ~ dnorm(0, 0.5); sigma ~ dunif(0, 3); p ~ dunif(0, 1)""",
    "mu sigma p",
)
def capture_recapture(rng):
    first, times = rng.integers(7, size=200), np.arange(8)
    death = first + rng.geometric(0.3, 200)
    y = rng.binomial(1, 0.5, (200, 8)) * (times > first[:, None]) * (times < death[:, None])
    last = np.maximum((y * times).max(axis=1), first)
    z = np.where((times > first[:, None]) & (times <= last[:, None]), 1, np.nan)
    return {"n": 200, "T": 8, "f": first + 1, "y": y, "z": z}, {}


@model(
    """for (i in 1:n) {
         for (t in f[i]:(T - 1)) {
           ps[1, i, t, 1] <- s[1] * (1 - m[1]); ps[1, i, t, 2] <- s[1] * m[1]; ps[1, i, t, 3] <- 1 - s[1]
           ps[2, i, t, 1] <- s[2] * m[2]; ps[2, i, t, 2] <- s[2] * (1 - m[2]); ps[2, i, t, 3] <- 1 - s[2]
           ps[3, i, t, 1] <- 0; ps[3, i, t, 2] <- 0; ps[3, i, t, 3] <- 1
           po[1, i, t, 1] <- p[1]; po[1, i, t, 2] <- 0; po[1, i, t, 3] <- 1 - p[1]
           po[2, i, t, 1] <- 0; po[2, i, t, 2] <- p[2]; po[2, i, t, 3] <- 1 - p[2]
           po[3, i, t, 1] <- 0; po[3, i, t, 2] <- 0; po[3, i, t, 3] <- 1
         }
         z[i, f[i]] <- y[i, f[i]]
         for (t in (f[i] + 1):T) {
           z[i, t] ~ dcat(ps[z[i, t - 1], i, t - 1, ]); y[i, t] ~ dcat(po[z[i, t], i, t - 1, ])
         }
       }
       for (k in 1:2) { s[k] ~ dunif(0, 1); m[k] ~ dunif(0, 1); p[k] ~ dunif(0, 1) }""",
    "s m p",
)
def multistate(rng):
    moves = np.cumsum([[0.56, 0.24, 0.2], [0.35, 0.35, 0.3], [0, 0, 1]], axis=1)
    first, z = rng.integers(5, size=150), np.zeros((150, 6), int)
    for t in range(6):
        step = (rng.random((150, 1)) > moves[z[:, t - 1]]).sum(axis=1)
        z[:, t] = np.where(t <= first, rng.integers(2, size=150), step)
    later = np.arange(6) > first[:, None]
    y = np.where(later & (rng.random(z.shape) > 0.6), 2, z) + 1
    return {"n": 150, "T": 6, "f": first + 1, "y": y}, {"z": np.where(later, z + 1, np.nan)}


@model(
    """for (t in 1:(T - 1)) {
         m[t, 1:T] ~ dmulti(pr[t, ], r[t]); phi[t] ~ dbeta(4, 2); pr[t, t] <- phi[t] * p
         for (j in (t + 1):(T - 1)) { pr[t, j] <- prod(phi[t:j]) * pow(1 - p, j - t) * p }
         for (j in 1:(t - 1)) { pr[t, j] <- 0 }
         pr[t, T] <- 1 - sum(pr[t, 1:(T - 1)])
       }
       p ~ dunif(0, 1)""",
    "phi p",
)
def m_array(rng):
    gap = np.arange(7) - np.arange(7)[:, None]
    chances = np.where(gap >= 0, 0.7 ** (gap + 1) * 0.5 ** (gap + 1.0), 0)
    m = rng.multinomial(80, np.c_[chances, 1 - chances.sum(axis=1)])
    return {"T": 8, "m": m, "r": [80] * 7}, {}


@model(
    """for (i in 1:M) {
         z[i] ~ dbern(omega); e[i] ~ dnorm(mu, 1); logit(p[i]) <- e[i]; y[i] ~ dbin(z[i] * p[i], 6)
       }
       omega ~ dunif(0, 1); mu ~ dnorm(0, 0.5); N <- sum(z)""",
    "omega mu N",
)
def augmented_population(rng):
    y = np.r_[rng.binomial(6, expit(rng.normal(-0.8, 1, 80))), np.zeros(80)]
    return {"M": 160, "y": y}, {"z": np.ones(160)}


@model(
    """for (i in 1:M) {
         N[i] ~ dpois(lambda[i]); log(lambda[i]) <- a + b * x[i]
         for (j in 1:3) {
           y[i, j] ~ dbin(p, N[i]); again[i, j] ~ dbin(p, N[i])
           gap[i, j] <- pow(y[i, j] - p * N[i], 2) - pow(again[i, j] - p * N[i], 2)
         }
       }
       a ~ dnorm(0, 0.5); b ~ dnorm(0, 0.5); p ~ dbeta(1, 1)
       total <- sum(N[]); p.value <- step(sum(gap[, ]))""",
    "a b p total p.value",
)
def n_mixture(rng):
    x = rng.normal(size=80)
    y = rng.binomial(rng.poisson(np.exp(1.2 + 0.5 * x))[:, None], 0.6, (80, 3))
    return {"M": 80, "x": x, "y": y}, {"N": y.max(axis=1) + 1}


@model(
    """n[1] ~ dnorm(5, 0.1)
       for (t in 1:(T - 1)) { r[t] ~ dnorm(trend, pow(sd[1], -2)); n[t + 1] <- n[t] + r[t] }
       for (t in 1:T) { y[t] ~ dnorm(n[t], pow(sd[2], -2)) }
       trend ~ dnorm(0, 1); sd[1] ~ dunif(0, 2); sd[2] ~ dunif(0, 2); last <- exp(n[T])""",
    "trend sd last",
)
def state_space(rng):
    y = 5 + np.cumsum(rng.normal(0.02, 0.1, 40)) + rng.normal(0, 0.15, 40)
    return {"T": 43, "y": np.r_[y, [np.nan] * 3]}, {}


@model(
    """N[1] ~ dpois(40); young[1] <- 0
       for (t in 2:T) {
         young[t] ~ dpois(f * N[t - 1]); old[t] ~ dbin(s, N[t - 1]); N[t] <- young[t] + old[t]
       }
       for (t in 1:T) { y[t] ~ dnorm(N[t], 0.1) }
       f ~ dgamma(4, 10); s ~ dbeta(30, 20); last <- N[T]""",
    "f s last",
)
def integrated_population(rng):
    y = 40 + np.cumsum(rng.normal(0.5, 4, 15))
    return {"T": 15, "y": y}, {}


@model(
    """for (i in 1:n) {
         y[i] ~ dcat(pr[i, 1:5]); pr[i, 1] <- pnorm(cut[1], mu[g[i]], 1 / sigma^2)
         for (k in 2:4) {
           pr[i, k] <- max(0, pnorm(cut[k], mu[g[i]], 1 / sigma^2) - pnorm(cut[k - 1], mu[g[i]], 1 / sigma^2))
         }
         pr[i, 5] <- 1 - pnorm(cut[4], mu[g[i]], 1 / sigma^2)
       }
       for (j in 1:2) { mu[j] ~ dnorm(3, 0.04) }
       for (k in 2:3) { cut[k] ~ dnorm(k + 0.5, 0.25) }
       sigma ~ dunif(0.005, 50)""",
    "mu sigma cut",
)
def ordinal_ratings(rng):
    g = rng.integers(2, size=120)
    y = np.digitize(rng.normal(2.6 + 0.7 * g, 1.3), [1.5, 2.4, 3.6, 4.5]) + 1
    return {"n": 120, "g": g + 1, "y": y, "cut": [1.5, np.nan, np.nan, 4.5]}, {}


@model(
    """for (i in 1:ns) {
         w[i, 1] <- 0; delta[i, 1] <- 0; mu[i] ~ dnorm(0, 0.01)
         for (k in 1:na[i]) { r[i, k] ~ dbin(p[i, k], 150); logit(p[i, k]) <- mu[i] + delta[i, k] }
         for (k in 2:na[i]) {
           delta[i, k] ~ dnorm(d[t[i, k]] - d[t[i, 1]] + sw[i, k], tau * 2 * (k - 1) / k)
           w[i, k] <- delta[i, k] - d[t[i, k]] + d[t[i, 1]]; sw[i, k] <- sum(w[i, 1:(k - 1)]) / (k - 1)
         }
       }
       d[1] <- 0; for (k in 2:4) { d[k] ~ dnorm(0, 0.01) }
       sd ~ dunif(0, 5); tau <- pow(sd, -2); place <- rank(d[])
       for (k in 1:4) { best[k] <- equals(place[k], 1) }""",
    "d sd best",
)
def network_meta_analysis(rng):
    t = np.array([np.sort(rng.choice(4, 3, replace=False)) for _ in range(24)])
    r = rng.binomial(
        150, expit(rng.normal(-1, 0.5, (24, 1)) - 0.2 * t + rng.normal(0, 0.3, t.shape))
    )
    arms = rng.choice([2, 2, 3], 24)
    used = np.where(np.arange(3) < arms[:, None], 1, np.nan)
    return {"ns": 24, "na": arms, "t": (t + 1) * used, "r": r * used}, {}


@model(
    """for (i in 1:n) { y[i] ~ dnorm(mu[z[i]], tau[z[i]]); z[i] ~ dcat(w[]) }
       for (k in 1:2) { raw[k] ~ dnorm(0, 0.05); tau[k] ~ dgamma(2, 2) }
       mu <- sort(raw); w ~ ddirch(c(1, 1))""",
    "mu tau w",
)
def sorted_mixture(rng):
    return {"n": 150, "y": rng.normal(4 * rng.binomial(1, 0.35, 150) - 2)}, {"raw": [-1, 1]}


@model(
    """for (i in 1:n) {
         y[i] ~ dnegbin(r / (r + z[i] * exp(inprod(X[i, ], b)) + 1.0E-10), r); z[i] ~ dbern(psi)
       }
       b[1:3] ~ dmnorm(rep(0, 3), P); r ~ dgamma(2, 0.5); psi ~ dunif(0, 1)""",
    "b r psi",
)
def zero_inflated_counts(rng):
    X = np.c_[np.ones(200), rng.normal(size=(200, 2))]
    y = rng.binomial(1, 0.7, 200) * rng.negative_binomial(3, 3 / (3 + np.exp(X @ [1.5, 0.4, 0])))
    return {"n": 200, "X": X, "y": y, "P": np.eye(3) / 10}, {"z": np.ones(200)}


@model(
    """for (i in 1:n) { latent[i] ~ dnorm(b * x[i], 1); y[i] ~ dinterval(latent[i], cut) }
       for (k in 1:2) { raw[k] ~ dnorm(0, 0.1) }
       cut <- sort(raw); b ~ dnorm(0, 0.1)""",
    "b cut",
)
def latent_probit(rng):
    x = rng.normal(size=60)
    y = np.digitize(rng.normal(x), [-0.5, 0.7])
    return {"n": 60, "x": x, "y": y}, {"raw": [-0.5, 0.5], "latent": y - 1}


@model(
    """for (i in 1:n) { y[i] ~ dnorm(a + X[i, ] %*% (on * b), tau) }
       for (k in 1:6) { on[k] ~ dbern(0.5); b[k] ~ dnorm(0, 1) }
       a ~ dnorm(0, 0.1); tau ~ dscaled.gamma(2, 2)""",
    "on a tau",
)
def variable_selection(rng):
    X = rng.normal(size=(60, 6))
    return {"n": 60, "X": X, "y": rng.normal(X @ [1, 0.3, 0, 0, 0.2, 0])}, {}


def run_jags(folder, starts, keep, draws):
    """Each element's draws, and the processor's seconds."""
    data = (folder / "data.R").read_text()
    setup = jags.setup(folder, "model.bug", data, 2, r_dump(starts), glm=True)
    seconds = jags.run(folder, [*setup, *jags.sampling(keep, draws, draws // 5), "coda *"])[1]
    return mw.load(folder / "CODAindex.txt").summary(), seconds


def compare(name, folder, plans, draws):
    text, keep, simulate = MODELS[name]
    data, starts = simulate(np.random.default_rng(1))
    (folder / "model.bug").write_text(text)
    (folder / "data.R").write_text(r_dump(data))
    wall, busy = time.perf_counter(), time.process_time()
    fit = mw.sample(folder / "model.bug", folder / "data.R", keep=keep, seed=1, threads=1)
    share = min((time.process_time() - busy) / (time.perf_counter() - wall), 1)
    seconds = (fit.seconds["warmup"] + fit.seconds["sampling"]) * share
    ours, (theirs, jags_seconds) = fit.summary(), run_jags(folder, starts, keep, draws)
    errors = abs(ours["mean"] - theirs["mean"]) / np.hypot(ours["mcse_mean"], theirs["mcse_mean"])
    ratio = ours["ess_bulk"].min() / seconds / (theirs["ess_bulk"].min() / jags_seconds)
    print(
        f"{name:22} error {errors.max():4.1f} {'reliable  ' if fit.converged else 'UNRELIABLE'} "
        f"{seconds:5.2f} s (compile {fit.seconds['compile'] * share:.1f}) {ratio:7.1f} x JAGS",
        flush=True,
    )
    if plans:
        print(f"{fit.plan}\n{fit.verdict}\n")
    return fit.converged and errors.max() <= 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--plans", action="store_true", help="print each plan and verdict")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    passed = []
    for name in options.names:
        draws = JAGS_DRAWS_WHERE_SLOW.get(name, 10_000)
        with tempfile.TemporaryDirectory() as folder:
            passed.append(compare(name, Path(folder), options.plans, draws))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
