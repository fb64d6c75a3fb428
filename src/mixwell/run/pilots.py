"""Comparing where the chains have landed, early in warm-up, to keep them out of minor modes.

A mixture or a differential equation has local modes with next to no mass, and a chain that falls
into one never leaves. The start of each chain's warm-up serves as a pilot run for all of them.
Modes whose mass is anywhere near the best one's are not passed over, so that the chains still
disagree where there is something to disagree about. Once enough starts have been tried, a
chain that is still in a minor mode begins its own warm-up from where a better one has landed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from mixwell.kernels.chain import Landing

#: How often chains are started again in one run.
MOST_ROUNDS = 40
#: Once two starts have disagreed, two are tried for each coordinate, up to this many.
_ENOUGH_DISAGREEING = 16
_NEGLIGIBLE = 8.0  # In log mass, beyond the error of the estimates.
_MOST_WIDTH = 5.0  # The log density that a mode can make up for by its width in one coordinate.

NOTE = (
    "Some starts led to where the posterior has next to no mass, such as a minor mode. Those "
    "chains began their warm-up again elsewhere."
)


def outclassed(current: Sequence[Landing], earlier: Sequence[Landing]) -> list[int]:
    """The chains that some pilot, current or earlier, far exceeds in both density and mass."""
    return [
        chain
        for chain, own in enumerate(current)
        if any(_exceeds(other, own) for other in (*current, *earlier))
    ]


def to_start_again(
    current: Sequence[Landing], earlier: Sequence[Landing], least: int
) -> dict[int, int | None]:
    """Each chain that is to start again, with the pilot to start at, or None for a fresh start.

    Pilots are counted through `earlier` and then `current`.

    Args:
        least: The fewest pilots that may be trusted to have seen the best mode.
    """
    pilots, lost = [*earlier, *current], outclassed(current, earlier)
    sound = sorted(set(range(len(pilots))).difference(outclassed(pilots, ())))
    if len(sound) < len(pilots):
        is_rare = len(sound) == 1  # Then a still rarer mode may be better.
        least = max(least, min(2 * pilots[0].size, _ENOUGH_DISAGREEING) * (1 + is_rare))
    if (wanted := least - len(pilots)) > 0:
        others = [chain for chain in range(len(current)) if chain not in lost]
        return dict.fromkeys([*lost, *others][:wanted])
    return dict(zip(lost, itertools.cycle(sound)))


def _exceeds(high: Landing, low: Landing) -> bool:
    if not (high.size and low.size):
        return False
    error, gap = 3 * math.sqrt(low.size), high.height - low.height
    # A component that has lost its data can drift without end, and so seem to be of any mass.
    is_beyond_width = gap > _MOST_WIDTH * (10 + low.size)
    return gap > error and (is_beyond_width or high.mass - low.mass > _NEGLIGIBLE + error)
