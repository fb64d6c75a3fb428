"""Fits a proposal distribution to a pilot run of a sampler that has no gradients.

There are three kinds of candidate: the draws' own moments; a mixture fitted to them by EM; and a
skewed normal regressed on the log density at every point tried, rejected ones included, which
learns a covariance from far fewer evaluations than its draws could.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from mixwell.kernels.warp import MOST_SKEW, REACH, bent, unbent
from mixwell.native.frame import Vector

FREEDOMS = (4.0, 8.0, 16.0, 40.0, 1000.0)
#: One fit widens no direction by more than this factor.
TRUST = 8.0
#: A mixture is fitted to the density raised to one minus this.
FLATTENING = 0.5


@dataclass(frozen=True)
class Proposal:
    """A mixture of t distributions of `y`, which the warp maps to `x`.

    Attributes:
        factors: For each component, an `F` whose `FᵀF` is its scale matrix.
    """

    weights: Vector
    means: Vector
    factors: Vector
    freedoms: Vector
    centre: Vector
    reach: Vector
    skew: Vector

    @classmethod
    def single(cls, mean: Vector, factor: Vector) -> Proposal:
        """One nearly normal component, with no warp."""
        ones, freedoms = np.ones(len(mean)), np.array(FREEDOMS[-1:])
        return cls(np.ones(1), mean[None], factor[None], freedoms, 0 * ones, ones, 0 * ones)

    def unwarp(self, x: Vector) -> tuple[Vector, Vector]:
        """Each row's `y`, and the log Jacobian of `x` by `y` there."""
        u = unbent((x - self.centre) / self.reach, self.skew)
        return self.centre + self.reach * u, np.log(bent(u, self.skew, 0.0, 0.0)[1]).sum(axis=-1)

    @property
    def constants(self) -> Vector:
        """For each component, the logarithm of its weight times its normalising constant."""
        half = self.means.shape[1] / 2
        gammas = [math.lgamma(v / 2 + half) - math.lgamma(v / 2) for v in self.freedoms]
        volumes = np.linalg.slogdet(self.factors)[1] + half * np.log(np.pi * self.freedoms)
        return np.log(self.weights) + gammas - volumes

    def log_components(self, y: Vector) -> Vector:
        """The weighted log density of each component, as `(component, row)`."""
        standard = (y - self.means[:, None]) @ np.linalg.inv(self.factors)
        freedoms, distances = self.freedoms[:, None], np.einsum("knd,knd->kn", standard, standard)
        return self.constants[:, None] - (freedoms + y.shape[1]) / 2 * np.log1p(
            distances / freedoms
        )

    def log_weights(self, x: Vector, log_densities: Vector) -> Vector:
        """The log importance weights of some draws."""
        y, jacobian = self.unwarp(x)
        return log_densities + jacobian - np.logaddexp.reduce(self.log_components(y))

    def pooled(self) -> tuple[Vector, Vector]:
        """The mean and a factor of the covariance of the whole, taking each component as normal."""
        mean = self.weights @ self.means
        if len(self.weights) == 1:
            return mean, self.factors[0]
        rows = np.concatenate([self.factors, (self.means - mean)[:, None]], axis=1)
        return mean, np.linalg.qr(np.vstack(rows * np.sqrt(self.weights)[:, None, None])).R

    def defended(self, misfit: float) -> Proposal:
        """With a light, wide component, so that no tail holds the chain (Hesterberg 1995)."""
        mean, factor = self.pooled()
        share = 0.04 + 0.16 * min(misfit, 1.0)
        return replace(
            self,
            weights=np.append((1 - share) * self.weights, share),
            means=np.vstack([self.means, mean]),
            factors=np.concatenate([self.factors, 1.3 * factor[None]]),
            freedoms=np.append(self.freedoms, 3.0),
        )


def with_freedom(proposal: Proposal, freedom: float) -> Proposal:
    """The same, with these degrees of freedom in every component."""
    return replace(proposal, freedoms=np.full(len(proposal.weights), freedom))


def loss(proposal: Proposal, x: Vector, log_densities: Vector, settled: bool) -> float:
    """How badly a proposal fits some draws, up to a constant.

    The variance of the log weights shows a wrong shape, wherever the draws lie. Their mean shows
    mass wasted elsewhere, but only once the draws are `settled` into following the target.
    """
    weights = proposal.log_weights(x, log_densities - log_densities.max())
    value = float(weights.var() + settled * weights.mean())
    return value if math.isfinite(value) else math.inf


def with_best_freedom(proposal: Proposal, x: Vector, log_densities: Vector) -> Proposal:
    """The same, with the tails under which the mean weight is least: too light ones cost most."""
    options = [with_freedom(proposal, freedom) for freedom in FREEDOMS]
    return min(
        options, key=lambda option: np.logaddexp.reduce(option.log_weights(x, log_densities))
    )


def shrunk(ratios: Vector, noise: float) -> Vector:
    """Ratios of variances, drawn towards 1 by the share of their spread that `noise` explains.

    That is the rule of Ledoit and Wolf (2004). What is only noise changes nothing, so that errors
    do not pile up from one fit to the next.
    """
    ratios = np.maximum(ratios, 1e-12)
    spread = np.mean((ratios / ratios.mean() - 1) ** 2)
    trusted = float(np.clip(1 - noise / (spread + 1e-300), 0, 1 / (1 + noise)))
    # A short run may show a direction too narrow, but one that it shows far wider is so.
    kept = np.maximum(trusted * ratios + 1 - trusted, ratios / (1 + math.sqrt(noise)) ** 2)
    return np.asarray(kept)


def moments(x: Vector, factor: Vector, effective: float) -> Proposal:
    """The draws' mean and covariance. With few `effective` draws, it stays near `factor`'s."""
    mean, size, effective = x.mean(axis=0), x.shape[1], max(effective, 1.0)
    if effective < 4 * size:
        factor = factor * np.sqrt(shrunk(x.var(axis=0) / np.sum(factor**2, axis=0), 2 / effective))
    standard = np.linalg.solve(factor.T, (x - mean).T)
    variances, axes = np.linalg.eigh(standard @ standard.T / len(x))
    variances = shrunk(variances, size / effective)
    return Proposal.single(mean, (axes * np.sqrt(variances)).T @ factor)


def regression(x: Vector, values: Vector, about: Proposal, may_skew: bool) -> Proposal | None:
    """A normal, under a warp, whose log density fits `values` by weighted least squares.

    `about` gives the coordinates to work in. The skews are found by Gauss-Newton steps.
    """
    size = x.shape[1]
    upper = np.triu_indices(size)
    unknowns = 1 + size + len(upper[0])
    usable = np.isfinite(values)
    if usable.sum() < 1.2 * unknowns + 2:
        return None
    x, values = x[usable], values[usable]
    drop = np.maximum(np.quantile(values, 0.8) - values, 0)
    typical = max(2 + math.sqrt(2 * size), float(np.quantile(drop, 1.1 * unknowns / len(x))))
    weights = 1 / (1 + (drop / typical) ** 4)
    centre = np.average(x, axis=0, weights=weights)
    reach = REACH * np.sqrt(np.average((x - centre) ** 2, axis=0, weights=weights))
    factor = about.pooled()[1]
    inverse = np.linalg.inv(factor)
    skew, slopes, curvature = np.zeros(size), np.zeros(size), np.zeros((size, size))
    rounds = 4 if may_skew and len(x) > 1.5 * (unknowns + size) else 1
    for turn in range(rounds):
        u = unbent((x - centre) / reach, skew)
        _, rate, change = bent(u, skew, 0.0, 0.0)
        z = (reach * u) @ inverse
        columns = [np.ones((len(z), 1)), z, z[:, upper[0]] * z[:, upper[1]]]
        if 0 < turn < rounds - 1:
            root = np.sqrt(1 + u * u)
            pulls = reach * ((slopes - z @ curvature) @ inverse.T)
            columns.append((pulls - change) * (1 - root) / rate - u / (root * rate))
        design = np.hstack(columns) * weights[:, None]
        response = (values - values.max() + np.log(rate).sum(axis=1)) * weights
        gram = design.T @ design
        gram[np.diag_indices_from(gram)] *= 1 + 1e-10
        fitted = np.linalg.solve(gram, design.T @ response)
        slopes, curvature = fitted[1 : 1 + size], np.zeros((size, size))
        curvature[upper] = -fitted[1 + size : unknowns]
        curvature += curvature.T
        if len(fitted) > unknowns:
            skew = np.clip(skew + fitted[unknowns:], -MOST_SKEW, MOST_SKEW)
    precisions, axes = np.linalg.eigh(curvature)
    precisions = np.where(precisions > 0, np.maximum(precisions, TRUST**-2), 0.25)
    mean = centre + (axes @ (slopes @ axes / precisions)) @ factor
    normal = Proposal.single(mean, (axes / np.sqrt(precisions)).T @ factor)
    return replace(normal, centre=centre, reach=reach, skew=skew)


def split(x: Vector, log_densities: Vector, start: Proposal) -> Proposal:
    """Twice as many components, fitted by EM from halves of those of `start`.

    Draws of low density count for more, so that components go out to the ends of curved arms,
    where a chain would otherwise stick.
    """
    emphasis = np.exp(np.minimum(FLATTENING * (log_densities.max() - log_densities), 4.0))
    emphasis /= emphasis.mean()
    y = start.unwarp(x)[0]
    size = y.shape[1]
    mean, factor = start.pooled()
    z = np.linalg.solve(factor.T, (y - mean).T).T
    halves = []
    for share in emphasis * _shares(start, y):
        offsets = z - share @ z / share.sum()
        # The axis of most skew, along which a second mode or a curved arm is likeliest to lie.
        axis = (share * np.sum(offsets**2, axis=1)) @ offsets
        axis = axis @ (offsets.T * share) @ offsets
        halves += [share * (offsets @ axis > 0), share * (offsets @ axis <= 0)]
    shares = np.array(halves) + 1e-9
    for _ in range(15):
        counts = shares.sum(axis=1)
        means = shares @ z / counts[:, None]
        offsets = z - means[:, None]
        scatters = (offsets * shares[:, :, None]).transpose(0, 2, 1) @ offsets
        pooled = scatters.sum(axis=0) / len(z) + 1e-8 * np.eye(size)
        scales = (scatters + 2 * size * pooled) / (counts + 2 * size)[:, None, None]
        mixture = replace(
            start,
            weights=(counts + 1) / (counts + 1).sum(),
            means=mean + means @ factor,
            factors=np.linalg.cholesky(scales).transpose(0, 2, 1) @ factor,
            freedoms=np.full(len(counts), FREEDOMS[-1]),
        )
        shares = emphasis * _shares(mixture, y)
    # The outer components must reach on along arms that the pilot has not seen to their ends.
    return with_freedom(mixture, 1.0 + size)


def _shares(mixture: Proposal, y: Vector) -> Vector:
    logs = mixture.log_components(y)
    return np.exp(logs - np.logaddexp.reduce(logs)) + 1e-9
