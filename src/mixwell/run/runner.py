"""The loop that takes all chains forward together, a short leg at a time."""

from __future__ import annotations

import contextlib
import math
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mixwell.errors import MixwellError, MixwellWarning, SamplingError
from mixwell.kernels.chain import Landing
from mixwell.native.frame import Vector
from mixwell.results import Record, Verdict
from mixwell.run import pilots, stopping, stranded
from mixwell.run.job import Job
from mixwell.run.ledger import Ledger, Statistics, TooLargeError
from mixwell.run.pool import Pool
from mixwell.run.progress import Progress
from mixwell.run.settings import Settings
from mixwell.run.state import State
from mixwell.run.threads import stoppable, uninterrupted
from mixwell.run.worker import GROWTH, Leg, Order

#: The most numbers of a stored run that the planner is shown.
_SAMPLE_SIZE = 2**23


@dataclass(frozen=True)
class Outcome:
    """A run's record, its verdict if that is known already, and what cut it short."""

    record: Record
    verdict: Verdict | None
    error: MixwellError | None


class Runner:
    """Takes a run from a state to its end, or to Ctrl-C or an error.

    The clock sets the length of a leg, on which the draws do not depend.
    """

    def __init__(
        self,
        job: Job,
        settings: Settings,
        state: State,
        ledger: Ledger,
        pool: Pool,
        progress: Progress,
        seconds: Mapping[str, float],
    ) -> None:
        self.job = job
        self.settings = settings
        self.state = state
        self.ledger = ledger
        self.pool = pool
        self.progress = progress
        self.seconds = {"compile": 0.0, "warmup": 0.0, "sampling": 0.0, **seconds}
        self.width = sum(quantity.size for quantity in job.program.quantities)
        self.fingerprints = job.fingerprints
        self.verdict: Verdict | None = None
        # How many scans the next leg can be given, judging by the last.
        self._pace = 1.0

    def run(self, starts: Sequence[Mapping[str, Any]] = ()) -> Outcome:
        """Start the chains from `starts` unless they have checkpoints, and finish the run.

        Raises:
            MixwellError: A chain failed before there was a draw to keep.
            KeyboardInterrupt: The run was interrupted before the chains had started.
        """
        error = None
        if not self.state.checkpoints:
            with self._timing("warmup"):
                legs = self._advance([Order("start", init=start) for start in starts])
                self.state = self.state.after(legs, starts=np.concatenate([l.rows for l in legs]))
        self._reserve(self.state.goal)
        try:
            self.ledger.rewind(self.state.draws)
            while not self.state.finished:
                self._step()
        except KeyboardInterrupt:
            self.verdict = None
        except SamplingError as failure:
            if not self.ledger.length:
                raise
            error, self.verdict = failure, None
        # The run is over, so one more Ctrl-C could only lose its draws.
        with contextlib.suppress(KeyboardInterrupt), uninterrupted():
            self.pool.close()
            record = self._commit(error)
        if error:
            warnings.warn(record.problems[0], MixwellWarning, stacklevel=4)
        return Outcome(record, self._final_verdict(), error)

    def _step(self) -> None:
        state = self.state
        if not state.warm or state.draws < state.goal:
            with self._timing("sampling" if state.warm else "warmup"):
                if self.ledger.due():
                    self._commit()
                (self._sample if state.warm else self._warm_up)()
        elif state.open_ended:
            self._check()
        else:
            self._finish(state)

    def _warm_up(self) -> None:
        state = self.state
        least = min(state.warmup_scans)
        if self.settings.warmup and not state.restarts:
            self.progress.show("scans of warm-up", least, self.settings.warmup)
        else:
            self.progress.show(f"Warming up: {least:,} scans a chain")
        order = Order("warm_up", self.pool.warm_up_seconds, halts=state.pilots_left > 0)
        legs = self._advance([order] * self.settings.chains)
        kept = state.warmup_draws_with(legs) if self.settings.keep_warmup else None
        state = state.after(legs, warmup_draws=kept)
        landings = [leg.landing for leg in legs if leg.landing]
        if order.halts and len(landings) == len(legs):
            state = self._compare(state, landings)
        self.state = stopping.after_warm_up(state) if state.warm else state

    def _compare(self, state: State, landings: Sequence[Landing]) -> State:
        """Start again the chains that have landed in minor modes, or some as further pilots."""
        earlier = [Landing(*pilot) for pilot in state.pilots]
        again = pilots.to_start_again(landings, earlier, self.job.program.least_pilots)
        if not again:
            return replace(state, pilots_left=0, pilot_states=())
        places = [*state.pilot_states, *(own["state"].tolist() for own in state.checkpoints)]
        return self._start_again(
            state,
            {chain: None if at is None else places[at] for chain, at in again.items()},
            pilots_left=state.pilots_left - 1,
            pilots=[*earlier, *(landings[chain] for chain in again)],
            pilot_states=[*state.pilot_states, *(places[len(earlier) + chain] for chain in again)],
            rescues=[pilots.NOTE] if pilots.outclassed(landings, earlier) else state.rescues,
        )

    def _start_again(self, state: State, again: Mapping[int, Any], **changes: Any) -> State:
        """Start some chains from given states, or afresh. The others stay where they halted."""
        orders = [
            Order("start", state=again[chain]) if chain in again else Order("warm_up", halts=True)
            for chain in range(self.settings.chains)
        ]
        legs = self._advance(orders, state=state)
        self._pace = 1.0
        return state.after_restart(legs, list(again), **changes)

    def _sample(self) -> None:
        state = self.state
        least = stopping.FIRST_CHECK if state.open_ended else 0
        self.progress.show("draws a chain", state.draws, max(state.goal, least))
        wanted = max(1, int(self._pace / self.settings.thin))
        # A leg that is a little long is better than a scrap of one after it.
        left = state.goal - state.draws
        out = self.ledger.room(left if left <= 1.5 * wanted else wanted)
        draws = out[0].shape[1]
        legs = self._advance([Order("sample", draws=draws)] * self.settings.chains, out)
        if state.rescues_left and self._rescue(out[1][:, 0]):
            return
        state = state.after(legs, draws=state.draws + draws, rescues_left=0)
        with uninterrupted():
            self.ledger.keep(draws)
            self.state = state

    def _rescue(self, first_statistics: Vector) -> bool:
        """Start again any chains that warm-up has stranded. The trial leaves no other trace."""
        state, quantities = self.state, self.job.program.quantities
        column, chains = state.statistics.index("lp"), range(self.settings.chains)
        if not stranded.is_suspect(first_statistics[:, column], quantities):
            return False
        trial = self._advance(
            [Order("sample", draws=stranded.trial_length(self.width))] * len(chains)
        )
        rows, stats = np.array([leg.rows for leg in trial]), np.array([leg.stats for leg in trial])
        depths = stranded.depths(rows, stats[..., column], quantities)
        if depths:
            notes, left = [*state.rescues, stranded.note(depths)], state.rescues_left - 1
            again = dict.fromkeys(depths)
            self.state = self._start_again(state, again, rescues=notes, rescues_left=left)
        return bool(depths)

    def _advance(
        self,
        orders: list[Order],
        out: tuple[Vector, Vector] | None = None,
        state: State | None = None,
    ) -> list[Leg]:
        state, began = state or self.state, time.perf_counter()
        legs = self.pool.advance(orders, state.checkpoints or [None] * len(orders), out)
        for leg in legs:
            if leg.error is not None:
                if out is not None:
                    self.ledger.keep(min(len(leg.rows) for leg in legs))
                raise _as_raised(leg.error)
        if scans := sum(leg.scans for leg in legs) / len(legs):
            busy = min(time.perf_counter() - began, sum(leg.seconds for leg in legs))
            self._pace = scans * min(self.pool.leg_seconds / max(busy, 1e-6), GROWTH**2)
            ahead = (state.goal - state.draws) * self.settings.thin - (scans if out else 0)
            self.pool.consider_processes(legs, ahead if state.warm else 2 * ahead)
        return legs

    def _check(self) -> None:
        state = self.state
        self.progress.show("draws a chain; checking them", state.draws, state.goal)
        record = self._record(replace(state, finished=True))
        if stopping.is_early(state, record):
            self.state = replace(state, goal=stopping.FIRST_CHECK)
            return
        if stopping.should_restart(state, record) and self._restart(record):
            return
        state, self.verdict = stopping.decide(state, record, self.settings)
        if not state.finished:
            try:
                self._reserve(state.goal)
            except TooLargeError as error:
                problem = f"Sampling stopped at {state.draws:,} draws a chain: {error}"
                state = replace(state, goal=state.draws, finished=True, problems=[problem])
        if state.finished:
            self._finish(state)
        else:
            self.state, self.verdict = state, None

    def _restart(self, record: Record) -> bool:
        state = self.state
        legs = self._advance([Order("retry")] * self.settings.chains)
        changes = "; ".join(dict.fromkeys(leg.change for leg in legs if leg.change))
        if not changes:
            return False
        note = (
            f"After {record.stats['diverging'].sum():,} divergences in {state.draws:,} draws a "
            f"chain, those draws were discarded and sampling began afresh: {changes}."
        )
        state = state.after(
            legs, draws=0, goal=stopping.FIRST_CHECK, checks=(), restarts=[*state.restarts, note]
        )
        with uninterrupted():
            self.ledger.restart()
            self.state = state
        return True

    def _finish(self, state: State) -> None:
        """Hear what the model's side has to say of the draws."""
        program, problems, notes = self.job.program, list(state.problems), list(state.notes)
        if program.audit is not None and state.warm_states is not None:
            found, remarks = program.audit(state.warm_states, state.states)
            problems += found
            notes += remarks
        if program.concerns is not None:
            rows = self.ledger.arrays()[0]
            if not isinstance(rows, np.ndarray):
                rows = rows[:, :: -(-math.prod(rows.shape) // _SAMPLE_SIZE) or 1]
            problems += stoppable(partial(program.concerns, rows))
        self.state = replace(state, finished=True, problems=problems, notes=notes)

    def _final_verdict(self) -> Verdict | None:
        """The verdict of the last check, with what was said after it."""
        if self.verdict is None:
            return None
        problems = (*self.verdict.problems, *self.state.problems)
        return replace(
            self.verdict, problems=problems, notes=(*self.verdict.notes, *self.state.notes)
        )

    def _reserve(self, draws: int) -> None:
        self.ledger.reserve(self.settings.chains, draws, (self.width, len(self.state.statistics)))

    def _commit(self, error: MixwellError | None = None) -> Record:
        with uninterrupted():
            record = self._record(self.state, error)
            self.ledger.commit(record)
        return record

    def _record(self, state: State, error: MixwellError | None = None) -> Record:
        rows, stats = self.ledger.arrays()
        problems = list(state.problems)
        if error is not None:
            problems.insert(0, f"Sampling stopped after {rows.shape[1]:,} draws a chain. {error}")
        job = self.job
        return Record(
            draws=rows,
            quantities=job.program.quantities,
            stats=Statistics(stats, state.statistics),
            plan=state.with_choices(job.program.plan),
            acceptance=state.acceptance,
            random_walks=state.random_walks,
            seconds=dict(self.seconds),
            seed=self.settings.seed,
            thin=self.settings.thin,
            interrupted=not (state.finished or error),
            problems=problems,
            notes=[*state.rescues, *state.restarts, *state.notes],
            starts=state.starts,
            warmup_draws=state.warmup_draws,
            warmup_length=max(state.warmup_scans),
            fingerprints=self.fingerprints,
            sampler_settings={
                "settings": asdict(self.settings),
                "state": state.as_json(),
                "keep": job.keep,
            },
            sampler_arrays=state.as_arrays(),
        )

    @contextlib.contextmanager
    def _timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[phase] += time.perf_counter() - began


def _as_raised(error: BaseException) -> BaseException:
    """What to raise for something that stopped a chain."""
    if isinstance(error, SamplingError | KeyboardInterrupt):
        return error
    if isinstance(error, MixwellError):
        failure = SamplingError(error.message, error.position)
    else:
        failure = SamplingError(f"a Python function raised {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
