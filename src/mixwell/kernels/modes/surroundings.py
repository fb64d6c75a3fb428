"""Where the chains have been, and points to set out from in search of what they missed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from mixwell.native.frame import Integers, Vector
from mixwell.native.routine import Memory, Routine
from mixwell.program import Step, Target

#: What the chains missed matters if it holds this share of the posterior.
LEAST_SHARE = 0.02
#: How many posterior standard deviations away the furthest climbs begin.
REACH = 1000.0
#: The same for code that may be slow, or fail, far from where it is meant to run.
NEAR_REACH = 100.0
#: A small model's search may cost this many operations.
LEAST_WORK = 3e6
_LARGEST_DENSE = 40
_BOX, _PLAIN_BOXES = 2.0, 8
_MOST_NEGATED = 8


@dataclass(frozen=True)
class Scan:
    """The steps of a sampler whose posterior is not that of one smooth target.

    Attributes:
        joint: The log density of the state.
        discrete: Which of the unknowns' elements are whole numbers.
        bounds: The least values of those, and then the greatest. They may be infinite.
    """

    steps: Sequence[Step]
    joint: Routine
    discrete: Integers
    bounds: Vector


@dataclass(frozen=True)
class Setup:
    """What there is to search.

    Attributes:
        target: The whole posterior or, with `scan`, only the coordinates of its continuous part.
        columns: The columns of a row of draws that hold the sampled unknowns.
        slots: Where each of those is in the state.
        label: Names the element in each of those columns, by its place among them.
        prepare: Fills the rest of a state whose unknowns are there.
        hints: Rows of those unknowns that the user thinks likely, to climb from as well.
        signed: For each unknown that may take either sign, its places among those columns.
    """

    target: Target
    state_size: int
    columns: Integers
    slots: Integers
    label: Callable[[int], str]
    prepare: Callable[[Memory], None] = lambda memory: None
    reach: float = REACH
    hints: Vector | None = None
    scan: Scan | None = None
    signed: Sequence[slice] = ()


class Surroundings:
    """The draws in the target's coordinates `x`, and in standard ones: `x = centre + y @ axes`.

    Attributes:
        values: The unknowns in some of the draws.
        places: Their `x`.
        leading: How many coordinates come before any standardised effects.
    """

    def __init__(self, setup: Setup, rows: Vector, status: Integers) -> None:
        self.setup, self.rows, self.size = setup, rows, setup.target.size
        self.leading = setup.target.leading or self.size
        self.rng = np.random.default_rng(0)
        self.memory = memory = Memory.seeded(setup.state_size, np.random.SeedSequence(0))
        memory.status = status
        memory.state[setup.slots] = rows[0, -1, setup.columns]
        setup.prepare(memory)
        dense = 1 < self.size <= _LARGEST_DENSE
        self.values = self.spaced(max(64, 8 * self.size * dense))
        if not self.size:
            return
        self.push, self.pull = setup.target.push.bind(memory), setup.target.pull.bind(memory)
        self.places = x = self.pulled(self.values)
        self.centre = x.mean(axis=0)
        axes = np.linalg.cholesky(np.cov(x.T)).T if dense else x.std(axis=0)
        self.axes = np.asarray(axes, np.float64)
        if not (self.axes if self.axes.ndim == 1 else self.axes.diagonal()).min() > 0:
            raise np.linalg.LinAlgError

    @cached_property
    def _density(self) -> Callable[[Vector], float]:
        target = self.setup.target
        routine = (target.gradient or target.log_density).bind(self.memory)
        return partial(routine, b=np.empty(self.size))

    def height(self, x: Vector) -> float:
        """The target's log density, or minus infinity if that fails or is not finite."""
        value = self._density(x)
        return value if not self.memory.forgive() and value < math.inf else -math.inf

    def some_rows(self, count: int) -> Vector:
        """About this many draws, as a view."""
        chains, draws = self.rows.shape[:2]
        return self.rows[:, :: max(chains * draws // count, 1)]

    def spaced(self, count: int) -> Vector:
        """The unknowns in about this many draws, in the chains' order."""
        return self.some_rows(count)[:, :, self.setup.columns].reshape(-1, len(self.setup.columns))

    def pulled(self, values: Vector, are_draws: bool = True) -> Vector:
        """The `x` of those rows of unknowns that have one, as most draws must."""
        x = np.empty((len(values), self.size))
        for row, out in zip(values, x):
            self.memory.state[self.setup.slots] = row
            self.pull(None, out)
        x = x[np.isfinite(x).all(axis=1)]
        if are_draws and 2 * len(x) <= len(values):
            raise np.linalg.LinAlgError
        return x

    def standard(self, x: Vector) -> Vector:
        if self.axes.ndim == 1:
            return (x - self.centre) / self.axes
        return np.linalg.solve(self.axes.T, (x - self.centre).T).T

    def place(self, y: Vector) -> Vector:
        return self.centre + (y * self.axes if self.axes.ndim == 1 else y @ self.axes)

    def unknowns(self, x: Vector) -> Vector:
        """Put a point into the state, and give the unknowns there."""
        self.push(x)
        return self.memory.state[self.setup.slots]

    def _axis_shares(self) -> Vector:
        """How much attention each leading coordinate gets: each unknown has an equal share."""
        parts = np.array(self.setup.target.parts or [self.size])
        shares = np.repeat(1 / np.maximum(parts, 1), parts)[: self.leading]
        return np.asarray(shares / shares.sum())

    def main_axes(self, count: int) -> list[int]:
        """Some leading coordinates, those of the smallest unknowns first."""
        return [int(axis) for axis in np.argsort(-self._axis_shares(), kind="stable")[:count]]

    def mirror_images(self) -> Iterator[Vector]:
        """A draw with all its unknowns negated, or one or two of those that are clear of zero."""
        clear = np.abs(self.values.mean(axis=0)) > 2 * self.values.std(axis=0)
        parts = [part for part in self.setup.signed if clear[part].any()][:_MOST_NEGATED]
        everything = [self.setup.signed] if len(self.setup.signed) > min(len(parts), 2) else []
        for chosen in (*everything, *zip(parts), *combinations(parts, 2)) if parts else ():
            image = self.values[-1].copy()
            for part in chosen:
                image[part] *= -1
            yield image

    def starts(self, count: int, reach: float) -> Vector:
        """In turn: anywhere in the box that chains start in, along one axis, and along all."""
        rng, leading, starts = self.rng, self.leading, np.zeros((count, self.size))
        directions = rng.normal(size=(count, leading))
        axes = rng.choice(leading, (count, 1), p=self._axis_shares())
        directions[1::3] *= np.arange(leading) == axes[1::3]
        # Powers of the golden ratio spread any number of distances evenly, on a scale of logs.
        shares = (np.arange(count) * (math.sqrt(5) - 1) / 2 % 1)[:, None] ** 1.5
        distances = 4 * (reach / 4) ** shares
        starts[:, :leading] = directions * distances / np.abs(directions).max(1, keepdims=True)
        box = np.tile(self.centre, (len(starts[::3]), 1))
        box[:, :leading] = rng.uniform(-_BOX, _BOX, (len(box), leading))
        # A standardised effect's own box lies around the draws, so some use that of its values.
        for x in box[1 : 2 * _PLAIN_BOXES : 2] if self.setup.target.retune else ():
            values = self.unknowns(x)
            for part in self.setup.signed:
                values[part] = rng.uniform(-_BOX, _BOX, len(values[part]))
            self.memory.state[self.setup.slots] = values
            self.pull(None, x)
        starts[::3] = self.standard(box)
        return starts

    def where(self, values: Vector) -> str:
        """The elements in which these values of the unknowns are furthest from the draws."""
        spreads, means = self.values.std(axis=0), self.values.mean(axis=0)
        if self.setup.scan is not None:
            spreads[self.setup.scan.discrete] += 0.1
        gaps = np.nan_to_num(np.abs(values - means) / spreads, posinf=0.0)
        return ", ".join(
            f"{self.setup.label(k)} = {values[k]:.6g} (the draws are near {means[k]:.6g})"
            for k in np.argsort(-gaps)[:3]
            if gaps[k] > 0.2 * gaps.max()
        )

    def missed(self, values: Vector, holding: str) -> str:
        """The problem of a mode at these values."""
        return (
            f"The chains missed another mode, which {holding} of the posterior: "
            f"{self.where(values)}. Start some chains there with init=, and summarise each mode on "
            "its own, or rule it out with the priors."
        )


def amount(share: float) -> str:
    return "nearly all" if share > 0.99 else f"about {share:.0%}"
