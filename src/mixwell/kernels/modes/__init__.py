"""A search, after the run, for mass that the chains did not visit: other modes, and flat tails."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixwell.kernels import steps
from mixwell.kernels.modes.peaks import Peaks
from mixwell.kernels.modes.scouts import Scouts
from mixwell.kernels.modes.spikes import narrow_spikes
from mixwell.kernels.modes.surroundings import NEAR_REACH, REACH, Scan, Setup, Surroundings
from mixwell.kernels.modes.tails import flat_tails
from mixwell.native.frame import Integers, Vector

__all__ = ["NEAR_REACH", "REACH", "ModeSearch", "Scan"]

_FEWEST_DRAWS = 100


class ModeSearch(Setup):
    """A `Program.concerns`."""

    def __call__(self, rows: Vector, status: Integers) -> Sequence[str]:
        has_room = self.target.size or (self.scan and len(self.scan.discrete))
        if rows.shape[1] < _FEWEST_DRAWS or not has_room:
            return []
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Users' functions are called far from home.
            try:
                around = Surroundings(self, rows, status)
                if self.scan is None:
                    return flat_tails(around) or Peaks(around).concerns() or narrow_spikes(around)
                for step in self.scan.steps:
                    if isinstance(step, steps.Gradient):
                        given = Surroundings(replace(self, target=step.target), rows, status)
                        if found := flat_tails(given):
                            return found
                return Scouts(around).dispersed()
            except np.linalg.LinAlgError:  # The chains are stuck, which the verdict says itself.
                return []
