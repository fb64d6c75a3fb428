"""Where a run stands between two legs: all that it needs, beside its draws, to go on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell.errors import StorageError
from mixwell.kernels import steps
from mixwell.native.frame import Vector
from mixwell.program import PlanRow
from mixwell.results import Record
from mixwell.run.worker import Checkpoint, Leg

_ARRAYS = ("checkpoints", "warm_states", "starts", "warmup_draws")


def spending(legs: Sequence[Leg]) -> tuple[float, int, int]:
    """The work, gradients and evaluations that the chains of these legs have used so far."""
    reports = [report for leg in legs for report in leg.reports]
    return (
        sum(leg.work for leg in legs),
        sum(report.gradients for report in reports),
        sum(report.evaluations for report in reports),
    )


@dataclass(frozen=True)
class State:
    """A run at one moment. It is replaced whole, so that Ctrl-C never finds it half changed.

    Attributes:
        goal: How many draws a chain to have at the end, or at the next check.
        open_ended: Whether to check the draws at the goal, and go on until they are reliable.
        may_restart: Whether divergences may start the kept draws afresh.
        pilots_left: How often chains that land in a minor mode may yet be started again.
        pilots: The landings of those that were.
        pilot_states: Their states, for as long as a chain may go back to one.
        rescues_left: How often chains that are stranded after warm-up may yet be started again.
        rescues: What was found when chains were started again.
        abandoned: The work, gradients and evaluations of the warm-ups that were given up then.
        draws: How many a chain had kept at the checkpoints.
        checks: The length and the smallest ESS at each check so far.
        restarts: What each restart found and changed.
        work: The operations that the chains have spent.
        judged: How many numbers the checks have looked at.
        spent_before: The part of `spent` that does not count against the present budget.
        problems: What was held against the draws when the run finished.
        statistics: The names of the columns of sampler statistics.
        methods: Each step's unknowns, and what the first chain's warm-up chose for it.
        gradients: How many all chains have used, warm-up included.
        evaluations: The same for log densities without a gradient.
        warmup_scans: How long each chain's warm-up was.
        warm_states: Each chain's state when warm-up ended.
    """

    goal: int
    open_ended: bool
    may_restart: bool
    pilots_left: int = 0
    pilots: Sequence[Sequence[Any]] = ()
    pilot_states: Sequence[Sequence[float]] = ()
    rescues_left: int = 0
    rescues: Sequence[str] = ()
    abandoned: Sequence[float] = (0, 0, 0)
    warm: bool = False
    finished: bool = False
    draws: int = 0
    checks: Sequence[Sequence[float]] = ()
    restarts: Sequence[str] = ()
    work: float = 0.0
    judged: float = 0.0
    spent_before: float = 0.0
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()
    statistics: Sequence[str] = ()
    acceptance: Mapping[str, float] = field(default_factory=dict)
    random_walks: Sequence[str] = ()
    methods: Sequence[tuple[Sequence[str], str]] = ()
    gradients: int = 0
    evaluations: int = 0
    warmup_scans: Sequence[int] = ()
    checkpoints: Sequence[Checkpoint] = ()
    warm_states: Vector | None = None
    starts: Vector | None = None
    warmup_draws: Vector | None = None

    @property
    def states(self) -> Vector:
        """Each chain's state at its checkpoint."""
        return np.array([checkpoint["state"] for checkpoint in self.checkpoints])

    def after(self, legs: Sequence[Leg], **changes: Any) -> State:
        """The state once every chain has finished a leg."""
        by_step = list(zip(*(leg.reports for leg in legs)))
        acceptance: dict[str, float] = {}
        random_walks = []
        for reports in by_step:
            label = first = reports[0].label
            while label in acceptance:
                label = f"{first} #{len(acceptance) + 1}"
            acceptance[label] = sum(report.acceptance for report in reports) / len(reports)
            if reports[0].kind in (steps.RandomWalk, steps.ElementWalk):
                random_walks.append(label)
        work, gradients, evaluations = np.add(self.abandoned, spending(legs)).tolist()
        state = replace(
            self,
            checkpoints=[leg.checkpoint or {} for leg in legs],
            warm=all(leg.warm for leg in legs),
            work=work,
            statistics=legs[0].statistics,
            acceptance=acceptance,
            random_walks=random_walks,
            methods=[(report.names, report.description) for report in legs[0].reports],
            gradients=int(gradients),
            evaluations=int(evaluations),
            warmup_scans=[leg.warmup_scans for leg in legs],
            **changes,
        )
        return replace(state, warm_states=state.states) if state.warm and not self.warm else state

    def after_restart(self, legs: Sequence[Leg], chains: Sequence[int], **changes: Any) -> State:
        """The state once some chains have given up their warm-up, and started again."""
        starts = np.array(self.starts)
        starts[chains] = [legs[chain].rows[0] for chain in chains]
        warmup_draws = self.warmup_draws
        if warmup_draws is not None:
            warmup_draws = warmup_draws[:, : max(leg.warmup_scans for leg in legs)].copy()
            warmup_draws[chains] = np.nan
        abandoned = np.subtract((self.work, self.gradients, self.evaluations), spending(legs))
        state = replace(self, abandoned=abandoned.tolist())
        return state.after(legs, starts=starts, warmup_draws=warmup_draws, **changes)

    def warmup_draws_with(self, legs: Sequence[Leg]) -> Vector:
        """The draws of warm-up with those of one more leg. Shorter chains end in NaN."""
        ends = [leg.warmup_scans for leg in legs]
        rows = np.full((len(legs), max(ends), legs[0].rows.shape[1]), np.nan)
        if self.warmup_draws is not None:
            rows[:, : self.warmup_draws.shape[1]] = self.warmup_draws
        for own, leg, end in zip(rows, legs, ends):
            own[end - len(leg.rows) : end] = leg.rows
        return rows

    def with_choices(self, plan: Sequence[PlanRow]) -> list[PlanRow]:
        """The plan, with what warm-up chose for each step."""
        chosen: dict[tuple[str, ...], list[str]] = {}
        for names, text in self.methods if self.warm else ():
            chosen.setdefault(tuple(names), []).append(text)
        rows = []
        for row in plan:  # Steps of the same unknowns come in the order of their rows.
            texts = chosen.get(row.names, [row.method])
            method = texts.pop(0) if len(texts) > 1 else texts[0]
            reason = f"{row.reason.rstrip('.')}. The first chain used {method}."
            rows.append(
                row if method.lower() in row.method.lower() else replace(row, reason=reason)
            )
        return rows

    def as_json(self) -> dict[str, Any]:
        """The part that is no array, and that a record does not hold elsewhere."""
        left_out = (*_ARRAYS, "acceptance", "random_walks")
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}

    def as_arrays(self) -> dict[str, NDArray[Any]]:
        """The checkpoints, under flat names."""
        arrays = {
            f"chain{index}_{name}": array
            for index, checkpoint in enumerate(self.checkpoints)
            for name, array in checkpoint.items()
        }
        return arrays if self.warm_states is None else {**arrays, "warm_states": self.warm_states}

    @classmethod
    def of(cls, record: Record) -> State:
        """The state that a record was made in."""
        checkpoints: list[dict[str, Any]] = [{} for _ in range(record.draws.shape[0])]
        try:
            for key, array in record.sampler_arrays.items():
                chain, _, name = key.partition("_")
                if chain.startswith("chain"):
                    checkpoints[int(chain.removeprefix("chain"))][name] = np.asarray(array)
            return cls(
                **record.sampler_settings["state"],
                acceptance=record.acceptance,
                random_walks=record.random_walks,
                checkpoints=checkpoints,
                warm_states=record.sampler_arrays.get("warm_states"),
                starts=record.starts,
                warmup_draws=record.warmup_draws,
            )
        except (LookupError, TypeError, ValueError):
            raise StorageError(
                "this fit holds draws, but no state of the sampler that this version of mixwell "
                "can go on from"
            ) from None
