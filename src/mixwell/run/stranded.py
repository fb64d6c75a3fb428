"""Finding chains that warm-up has left in a mode of no weight.

A low density alone proves nothing, for a low, wide mode can hold most of the posterior. The log of
a mode's mass is its mean log density plus its entropy, so a chain counts as stranded only if its
spread cannot make up for its depth. The rule looks at the density, and never at the estimates.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from mixwell.native.frame import Vector
from mixwell.quantity import Quantity
from mixwell.results.layout import Layout
from mixwell.results.verdict import name_chains

#: How often stranded chains are started again in one run.
MOST_ROUNDS = 3
_TRIAL_DRAWS = (16, 100)
_TRIAL_NUMBERS = 2**21
#: The standard deviation of a whole number that is spread evenly over its unit interval.
_UNIT_SPREAD = 12**-0.5


def is_suspect(log_densities: Vector, quantities: Sequence[Quantity]) -> bool:
    """Whether one draw from each chain gives reason for a trial."""
    return bool(log_densities.max() - log_densities.min() > _margin(quantities))


def trial_length(width: int) -> int:
    """How many draws a chain the trial takes."""
    fewest, most = _TRIAL_DRAWS
    return max(fewest, min(_TRIAL_NUMBERS // max(width, 1), most))


def depths(rows: Vector, log_densities: Vector, quantities: Sequence[Quantity]) -> dict[int, float]:
    """The stranded chains of a trial, each with how far its log density is below the others'.

    The others are the higher half of the chains, and at least two: one chain on a spike of the
    density must not displace the rest.
    """
    chains, layout = len(rows), Layout(quantities)
    heights = log_densities.mean(axis=1)
    order = np.argsort(-heights)
    high, low = np.split(order, [max(2, (chains + 1) // 2)])
    sampled = layout.per_column(q.role != "tracked" for q in quantities)
    discrete = layout.per_column(q.discrete for q in quantities)[sampled]
    found = {}
    with np.errstate(all="ignore"):
        spreads = np.log(rows[:, :, sampled].std(axis=1) + _UNIT_SPREAD * discrete)
        for chain in sorted(low.tolist()):
            # Whether the density is that of an unknown or of its log, this allows for the scale.
            unlike = np.where(spreads[high] == spreads[chain], 0, spreads[high] - spreads[chain])
            gaps = log_densities[high].min(axis=1) - log_densities[chain].max()
            if (gaps > _margin(quantities) + np.abs(unlike).sum(axis=1)).all():
                found[chain] = float(heights[high].mean() - heights[chain])
    return found


def note(found: Mapping[int, float]) -> str:
    """What to tell of the chains that `depths` found."""
    return (
        f"Warm-up left {name_chains(list(found))} in a minor mode, whose log density is "
        f"{min(found.values()):,.0f} below the other chains'. That warm-up was discarded, and made "
        "again from a fresh start."
    )


def _margin(quantities: Sequence[Quantity]) -> float:
    """Far more than the log density varies by within one mode."""
    return 20 + 5 * math.sqrt(sum(q.size for q in quantities if q.role != "tracked"))
