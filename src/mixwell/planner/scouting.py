"""The search for other modes where the scan has discrete or slice steps, and no one gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mixwell.kernels.modes import NEAR_REACH, ModeSearch, Scan
from mixwell.model.externals import externals_of
from mixwell.model.ranges import ranges_of
from mixwell.planner.draft import Draft
from mixwell.planner.starts import Starter


def scouting(draft: Draft, starter: Starter) -> Callable[..., ModeSearch] | None:
    """Makes a search that runs the scan itself from dispersed points, unless it is noisy."""
    functions = [external.user for external in externals_of(draft.model, draft.factors)]
    if starter.joint is None or not draft.sampled or any(f.noisy for f in functions):
        return None
    sizes = [unknown.buffer.size for unknown in draft.sampled]
    discrete = np.flatnonzero(np.repeat([unknown.discrete for unknown in draft.sampled], sizes))
    ranges = ranges_of(draft.model.unknowns)
    ends = [ranges.get(unknown.buffer, (0, math.inf)) for unknown in draft.sampled]
    bounds = np.repeat(np.array(ends, float), sizes, axis=0)[discrete].T
    scan = Scan(draft.steps, starter.joint, discrete, bounds)
    return partial(ModeSearch, starter.target, prepare=starter.prepare, reach=NEAR_REACH, scan=scan)
