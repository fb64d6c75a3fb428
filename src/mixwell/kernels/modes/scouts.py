"""Short runs of the sampler itself, from places where the chains have not been.

A scout that comes back among the draws has found nothing. One that stays away is in another mode,
or in a trap among discrete unknowns. The log of that region's mass is its mean log density plus its
entropy, which is estimated in the same way for a scout that sets out from a draw.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixwell.kernels import steps
from mixwell.kernels.chain import Chain
from mixwell.kernels.modes.surroundings import LEAST_SHARE, LEAST_WORK, Surroundings
from mixwell.native.frame import Integers, Vector
from mixwell.native.routine import STOP
from mixwell.program import Program

_SCANS_PER_DRAW, _MOST_SCOUTS, _MOST_TRIALS = 0.06, 32, 3
_LEG, _MOST_LEGS = 4, 10  # Scans between two looks at a scout.
_WARM_UP, _RECORDED = 80, 80  # Scans of a trial.
_MOST_SCRAMBLES, _BATCH = 2048, 64
_VISITS = 1000


class _Mass(NamedTuple):
    log: float
    error: float


class Scouts:
    def __init__(self, around: Surroundings) -> None:
        self.around, self.setup, self.memory = around, around.setup, around.memory
        scan, target = self.setup.scan, self.setup.target
        self.scan, self._base = scan, self.memory.state.copy()
        # Scouts are placed by hand and write no rows, so they need no start and no record.
        program = Program(
            self.setup.state_size,
            scan.steps if scan else [steps.Gradient(target)],
            (),
            lambda *_: None,
            scan.joint if scan else target.pull,
            scan.joint if scan else None,
        )
        self._chain = Chain(program, self.memory, _WARM_UP)
        self._fresh = self._chain.snapshot()
        self._stats = np.empty((_WARM_UP, len(self._chain.statistics)))
        self._density = (scan.joint if scan else target.gradient or target.log_density).bind(
            self.memory
        )
        seen = around.some_rows(_VISITS)
        (self._low, self._high), late = _extent(seen, self.setup.columns), len(seen[0]) // 2
        # A new draw is beyond the old ones in some columns by chance: no more than late ones are.
        low, high = _extent(seen[:, :late], self.setup.columns)
        later = seen[:, late :: max(late // 16, 1)][:, :, self.setup.columns]
        self._by_chance = 0.5 + 3 * ((later < low) | (later > high)).sum(axis=2).mean()
        self._scans, self._work, self._scrambles = 0, 0.0, 0

    def dispersed(self) -> list[str]:
        """What scouts find that set out with the continuous or the discrete unknowns far away."""
        around, count = self.around, len(self.setup.slots)
        assert self.scan is not None
        lowest = min(map(self._joint, around.values[::4])) - 10 - 2 * min(count, 25)
        budget, ends = _SCANS_PER_DRAW * math.prod(around.rows.shape[:2]), []
        for values in self._starts():
            if math.isfinite(self._joint(values)) and (end := self._settled(values)) is not None:
                ends.append((self._joint(end), end))
            if self._scans > budget and self._work > LEAST_WORK:
                break
        ends.sort(key=lambda pair: -pair[0])
        return self._tried([end for height, end in ends if height > lowest])

    def _starts(self) -> Iterator[Vector]:
        around = self.around
        assert self.scan is not None
        yield from sorted(around.mirror_images(), key=self._joint)[-1:]
        starts = around.starts(_MOST_SCOUTS, self.setup.reach) if around.size else None
        for k in range(_MOST_SCOUTS):
            values = around.values[k % len(around.values)]
            if starts is not None and k % 4 != 3:
                self.memory.state[self.setup.slots] = values
                values = around.unknowns(around.place(starts[k - k // 4]))
            if len(self.scan.discrete) and (starts is None or k % 2):
                values = self._scrambled(values)
            yield values

    def sent_to(self, points: Sequence[Vector]) -> list[str]:
        """What scouts find at these values of the unknowns."""
        return self._tried([end for end in map(self._settled, points) if end is not None])

    def _joint(self, values: Vector) -> float:
        self.memory.state[self.setup.slots] = values
        height = self._density()
        return height if not self.memory.forgive() and height < math.inf else -math.inf

    def _scrambled(self, values: Vector) -> Vector:
        """With random discrete unknowns that are possible, if a few tries find any."""
        assert self.scan is not None
        rng, whole, (low, high) = self.around.rng, self.scan.discrete, self.scan.bounds
        room = 8 + np.abs(self._high[whole])
        low = np.where(np.isfinite(low), low, self._low[whole] - room)
        high = np.where(np.isfinite(high), high, self._high[whole] + room)
        most = min(_MOST_SCRAMBLES, LEAST_WORK / (self.scan.joint.work + 20 * len(whole)))
        # Those that have moved are of one kind, and those that have stayed low or high of others.
        kinds = np.where(self._low[whole] < self._high[whole], 0, 1 + (self._low[whole] > low))
        tried = values.copy()
        for count in (1, *[_BATCH] * 4):
            if count > 1 and self._scrambles + count > most:
                break
            # The powers make each kind of element nearly all low in some tries, and high in others.
            shares = (
                rng.random((count, len(whole))) ** np.exp(rng.normal(0, 2, (count, 3)))[:, kinds]
            )
            for row in np.minimum(low + np.floor(shares * (high - low + 1)), high):
                tried[whole] = row
                self._scrambles += 1
                if math.isfinite(self._joint(tried)):
                    return tried
        return values

    def _set_out(self, values: Vector) -> None:
        self.memory.state[:] = self._base
        self.memory.state[self.setup.slots] = values
        self._chain.restore(self._fresh)

    def _advance(self, scans: int) -> Vector | None:
        """The unknowns after so many scans, or None if the scout failed or was stopped."""
        chain = self._chain
        self._scans += scans
        left = scans - chain.warm_up(min(scans, _WARM_UP), None, self._stats)
        if left and chain.warm:
            chain.sample(np.empty((1, 0)), self._stats, thin=left)
        failed = self.memory.forgive() or self.memory.status[STOP]
        return None if failed else self.memory.state[self.setup.slots]

    def _is_away(self, values: Vector) -> np.ndarray:
        return (values < self._low) | (values > self._high)

    def _settled(self, start: Vector, patient: bool = False) -> Vector | None:
        """Where a scout's density stops changing, unless it comes back among the draws.

        Args:
            patient: It goes on to the end of its warm-up in any case.
        """
        self._set_out(start)
        away, heights = np.ones(len(start), bool), []
        for _ in range(_WARM_UP // _LEG if patient else _MOST_LEGS):
            values = self._advance(_LEG)
            if values is None:
                break
            now = self._is_away(values)
            if not (away & now).any() and now.sum() < self._by_chance:
                values = None
                break
            away &= now
            heights.append(self._stats[_LEG - 1, 0])
            is_level = len(heights) > 3 and np.ptp(heights[-3:]) < 2 + 2 * math.sqrt(len(values))
            if is_level and not patient:
                break
        self._work += self._chain.work
        return values

    def _tried(self, ends: Sequence[Vector]) -> list[str]:
        """Weigh the regions of a few scouts, briefly and then, if one matters, at length."""
        margin, unlike = (self._high - self._low) / 4, dict[bytes, Vector]()
        for end in ends:  # Those that are well beyond the draws in the same ways count as one.
            sides = np.concatenate([end < self._low - margin, end > self._high + margin])
            unlike.setdefault(sides.tobytes(), end)
        for end in list(unlike.values())[:_MOST_TRIALS]:
            if self._settled(end, patient=True) is None:
                continue
            for thin in 1, max(self.around.rows.shape[1] // (2 * _RECORDED), 2):
                if (draws := self._recorded(thin)) is None:
                    return []
                shares = self._is_away(draws).mean(axis=0)
                is_apart = shares.max() > 0.5 or shares.sum() > self._by_chance
                if not is_apart or not self._matters(draws):
                    break
            else:
                last = self.memory.state[self.setup.slots]
                return [self.around.missed(last, "may hold a real share")]
        return []

    def _recorded(self, thin: int) -> Vector | None:
        draws = np.empty((_RECORDED, len(self.setup.slots)))
        for row in draws:
            if (values := self._advance(thin)) is None:
                return None
            row[:] = values
        return draws

    def _matters(self, draws: Vector) -> bool:
        """Whether the least share that matters cannot be ruled out. The scout can then go on."""
        there, home = self._mass(draws), self._home
        return there.log - home.log + 2 * math.hypot(there.error, home.error) > math.log(
            LEAST_SHARE
        )

    @cached_property
    def _home(self) -> _Mass:
        state, snapshot = self.memory.state.copy(), self._chain.snapshot()
        self._set_out(self.around.values[-1])
        self._advance(_WARM_UP)
        draws = self._recorded(1)
        mass = _Mass(math.nan, math.nan) if draws is None else self._mass(draws)
        self.memory.state[:] = state
        self._chain.restore(snapshot)
        return mass

    def _mass(self, draws: Vector) -> _Mass:
        """The log mass of the region of some draws, up to a constant. The last is left in place."""
        if self.scan is not None:
            heights = np.array(list(map(self._joint, draws)))
            entropy, noise = (
                _entropy(draws, self.scan.discrete),
                draws.std(axis=0).astype(bool).sum(),
            )
        else:
            # Both terms are exact for independent normals, however few the draws.
            slopes = np.empty_like(x := self.around.pulled(draws))
            heights = np.array(list(map(self._density, x, slopes)))
            variances = x.std(axis=0) / slopes.std(axis=0)
            peak = x.mean(axis=0) + variances * slopes.mean(axis=0)
            heights -= 0.5 * ((x - peak) * slopes).sum(axis=1)
            entropy, noise = 0.5 * np.log(variances).sum(), 0.1 * x.shape[1]
        effective = len(draws) / 4
        return _Mass(heights.mean() + entropy, math.sqrt((heights.var() + noise / 2) / effective))


def _extent(rows: Vector, columns: Integers) -> tuple[Vector, Vector]:
    return rows.min(axis=(0, 1))[columns], rows.max(axis=(0, 1))[columns]


def _entropy(draws: Vector, discrete: Integers) -> float:
    """The sum of the columns' entropies: by counts, or else by spacings (Vasicek 1976)."""
    ordered, count = np.sort(draws, axis=0), len(draws)
    whole, span = ordered[:, discrete].T, int(math.sqrt(count))
    firsts = np.flatnonzero(np.diff(whole, prepend=-math.inf))
    shares = np.diff(firsts, append=whole.size) / count
    real = np.delete(ordered, discrete, axis=1)
    gaps = (real[span:] - real[:-span]) * count / span
    return float(np.log(np.where(gaps > 0, gaps, 1.0)).sum() / len(gaps) - shares @ np.log(shares))
