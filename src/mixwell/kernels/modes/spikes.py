"""A spike at zero that is too narrow for a chain or a climb to meet, as in a mixture prior.

Some draws are carried into it, and weighed against a normal for where they were. That estimates its
mass as a multiple of the mass that the chains explored (Gelfand and Dey 1994).
"""

from __future__ import annotations

import math

import numpy as np

from mixwell.kernels.modes.surroundings import LEAST_SHARE, Surroundings, amount
from mixwell.native.frame import Vector

_MOST_ELEMENTS, _CARRIED, _VISITS = 32, 32, 1000
_WIDEST, _HALVINGS = 0.01, 60  # In standard deviations. A chain notices a wider one.


def narrow_spikes(around: Surroundings) -> list[str]:
    """The problem of a spike that holds a real share of the mass, if there is one."""
    parts = sorted(around.setup.signed, key=lambda part: part.stop - part.start)
    elements = [k for part in parts for k in range(part.start, part.stop)[:_MOST_ELEMENTS]]
    x, last = np.empty(around.size), around.values[-1]

    def height(values: Vector, k: int, value: float) -> float:
        around.memory.state[around.setup.slots] = values
        around.memory.state[around.setup.slots[k]] = value
        around.pull(None, x)
        return around.height(x)

    for k in elements[:_MOST_ELEMENTS]:
        spread, top = around.values[:, k].std(), height(last, k, 0.0)
        width = math.copysign(_WIDEST * spread, around.values[:, k].mean())
        if not top - height(last, k, width) > 1:
            continue
        widths = width * 0.5 ** np.arange(_HALVINGS)
        width = next((w for w in widths if top - height(last, k, w) < 1), 0.0)
        draws = around.values[:: -(-len(around.values) // _CARRIED)]
        gains = [height(row, k, width / 2) - height(row, k, row[k]) for row in draws]
        scores = (draws[:, k] - draws[:, k].mean()) / spread
        # The width is about a standard deviation of the spike, so the normals' constants cancel.
        odds = np.exp(gains - scores**2 / 2).mean() * abs(width) / spread
        share = 1 / (1 + 1 / odds)
        seen = np.abs(around.some_rows(_VISITS)[..., around.setup.columns[k]]) < abs(width)
        if share >= LEAST_SHARE and seen.mean() < 0.1 * share:
            return [
                f"The chains missed a narrow spike at {around.setup.label(k)} = 0, which holds "
                f"{amount(share)} of the posterior. Write it with a discrete "
                "indicator, which is then moved along with its coefficient, or widen the spike."
            ]
    return []
