"""What the planner hands to the runner: steps over compiled routines, and nothing of the model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mixwell.native.routine import Memory, Routine
from mixwell.quantity import Quantity

Audit = Callable[[NDArray[np.float64], NDArray[np.float64]], tuple[Sequence[str], Sequence[str]]]


@dataclass(frozen=True)
class Target:
    """Some unknowns seen as one unconstrained vector `x`, given the rest of the chain's state.

    An impossible point has log density minus infinity or NaN. Routines compile when first bound.

    Attributes:
        log_density: `(x, _)` returns the log density with its Jacobian.
        gradient: `(x, g)` returns the same and fills `g`. None where there is no gradient.
        push: `(x, _)` writes the unknowns into the state, on their natural scale.
        pull: `(_, x)` fills `x` from the state.
        retune: Called between stages of warm-up with the chain's memory and its recent `x`, a row
            each. It may change how `x` maps to the state, and then returns True: the caller pushes
            before, pulls after, and forgets what it had learnt about the scale of `x`.
        leading: If not zero, the coordinates after this many are expected to be nearly independent
            of each other and of these.
        parts: How many coordinates each unknown has, in order, where that is known.
    """

    names: tuple[str, ...]
    size: int
    log_density: Routine
    gradient: Routine | None
    push: Routine
    pull: Routine
    retune: Callable[[Memory, NDArray[np.float64]], bool] | None = None
    leading: int = 0
    parts: tuple[int, ...] = ()


class Step(Protocol):
    """One transition of a scan. `mixwell.kernels` has the kinds."""


@dataclass(frozen=True)
class PlanRow:
    """Who samples what, and why, in words."""

    names: tuple[str, ...]
    method: str
    reason: str


@dataclass(frozen=True)
class Program:
    """A whole sampler.

    Attributes:
        state_size: The length of `Memory.state`.
        steps: One scan.
        start: Fills a chain's state with a valid, dispersed point, using the given values exactly,
            or raises an error that says which term is impossible. It returns the point's row if
            `record` might not write the given values.
        record: `(_, row)` writes the quantities, drawing those that no step samples.
        log_density: `(_, _)` returns the joint log density of the state. It is not needed when one
            step's target is the whole posterior, and is None there.
        concerns: Given the rows of draws, `(chain, draw, column)`, returns what the planner holds
            against them, such as a mode that no chain visited. Its second argument is the
            `Memory.status` by which it may be stopped.
        audit: Given the chains' states, a row each, when warm-up ended and when the run did,
            returns problems and notes, such as a count of undefined densities.
        portable: False if it calls Python code whose results depend on more than its arguments and
            the chain's generator. Its chains are then not moved to other processes unasked.
        routines: What the Python functions here bind, so that it is compiled along with the steps.
        least_pilots: How many starts to try, at the least, in search of the best mode.
    """

    state_size: int
    steps: Sequence[Step]
    quantities: tuple[Quantity, ...]
    start: Callable[[Memory, Mapping[str, Any]], NDArray[np.float64] | None]
    record: Routine
    log_density: Routine | None
    plan: tuple[PlanRow, ...] = ()
    concerns: Callable[[NDArray[np.float64], NDArray[np.int64]], Sequence[str]] | None = None
    audit: Audit | None = None
    portable: bool = True
    routines: Sequence[Routine] = ()
    least_pilots: int = 1
