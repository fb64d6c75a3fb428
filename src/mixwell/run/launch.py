"""Beginning a run, and going on with one."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixwell.errors import StorageError
from mixwell.results import Record
from mixwell.results.layout import Layout
from mixwell.run import pilots, stopping, stranded
from mixwell.run.job import Job
from mixwell.run.ledger import Ledger
from mixwell.run.pool import Pool
from mixwell.run.progress import Progress
from mixwell.run.runner import Outcome, Runner
from mixwell.run.settings import Settings, whole
from mixwell.run.starts import starting_values
from mixwell.run.state import State
from mixwell.run.threads import one_blas_thread


@dataclass(frozen=True)
class Means:
    """How a run is carried out. None of it changes the draws."""

    threads: int | None = None
    executor: Any = None
    store: str | os.PathLike[str] | None = None
    progress: bool | None = None


def begin(job: Job, settings: Settings, init: Any, means: Means) -> Outcome:
    """Run a job from its starts."""
    began, progress = time.perf_counter(), Progress(means.progress)
    with progress.watching(), contextlib.ExitStack() as held:
        quantities = job.program.quantities
        stopping.check_targets(settings, Layout(quantities))
        starts = starting_values(job, init, settings.chains)
        ledger = Ledger()
        if means.store is not None:
            from mixwell.run.store import Store

            ledger = Store.create(means.store, job.origin)
        held.callback(ledger.close)
        open_ended = settings.draws is None
        state = State(settings.draws or stopping.FIRST_CHECK, open_ended, may_restart=open_ended)
        if settings.warmup is None and not any(starts):
            state = replace(state, rescues_left=stranded.MOST_ROUNDS)
        if (settings.warmup is None or job.program.least_pilots > 1) and not any(starts):
            state = replace(state, pilots_left=pilots.MOST_ROUNDS)
        ledger.check(settings.chains, state.goal, sum(q.size for q in quantities) + 1)
        pool = _pool(job, settings, means, held)
        job.fingerprints  # noqa: B018 - Hashing the data is part of the time to compile.
        seconds = {"compile": time.perf_counter() - began}
        return _handed_over(
            Runner(job, settings, state, ledger, pool, progress, seconds).run(starts)
        )


def go_on(job: Job, record: Record | None, draws: int | None, means: Means) -> Outcome:
    """Continue the run in `means.store`, or else that of `record`.

    Args:
        draws: How many to add. None finishes an unfinished run as it was asked for, and takes a
            finished one on until it is reliable.
    """
    began, progress = time.perf_counter(), Progress(means.progress)
    with progress.watching(), contextlib.ExitStack() as held:
        ledger: Ledger | None = None
        if means.store is not None:
            from mixwell.run.store import Store, is_store

            # A fit that holds its draws outlives its folder.
            if record is None or is_stored(record) or is_store(means.store):
                ledger, stored = Store.reopen(means.store)
                held.callback(ledger.close)
                if record is not None and not _is_same_run(record, stored):
                    raise StorageError(f"{means.store} now holds another run than this fit's")
                record = stored
        assert record is not None
        settings, state = settings_of(record), State.of(record)
        check_model(job, record)
        _check_steps(job, record)
        ledger = ledger or Ledger.holding(record, state.statistics)
        if draws is not None:
            goal = record.draws.shape[1] + whole("draws", draws, 1)
            state = replace(state, goal=goal, open_ended=False, may_restart=False)
        elif state.finished:
            goal, spent = max(state.draws, stopping.FIRST_CHECK), stopping.spent(state)
            state = replace(
                state, goal=goal, open_ended=True, may_restart=False, checks=(), spent_before=spent
            )
        state = replace(state, finished=False, problems=(), notes=())
        pool = _pool(job, settings, means, held)
        seconds = dict(record.seconds)
        seconds["compile"] = seconds.get("compile", 0.0) + time.perf_counter() - began
        return _handed_over(Runner(job, settings, state, ledger, pool, progress, seconds).run())


def settings_of(record: Record) -> Settings:
    """What a run was asked for."""
    try:
        return Settings.checked(**record.sampler_settings["settings"])
    except (KeyError, TypeError):
        raise StorageError(
            "these draws were not saved with a sampler's state to go on from"
        ) from None


def check_model(job: Job, record: Record) -> None:
    """Refuse a model or data that are not those that made the record."""
    if job.model_fingerprint != record.fingerprints.get("model"):
        raise StorageError(
            "the model or its data are not those that this run was made with: give the original "
            "ones, or start a new run"
        )


def _check_steps(job: Job, record: Record) -> None:
    columns = [[(q.name, q.size) for q in side.quantities] for side in (job.program, record)]
    if job.fingerprints["steps"] != record.fingerprints.get("steps") or columns[0] != columns[1]:
        raise StorageError(
            "this run was made with other steps: give the same sampler= as then, and use the same "
            "version of mixwell"
        )


def _is_same_run(first: Record, second: Record) -> bool:
    same_starts = np.array_equal(
        np.asarray(first.starts), np.asarray(second.starts), equal_nan=True
    )
    return settings_of(first) == settings_of(second) and (same_starts or not first.draws.shape[1])


def is_stored(record: Record) -> bool:
    """Whether the draws are read from a store on demand."""
    return not isinstance(record.draws, np.ndarray)


def _pool(job: Job, settings: Settings, means: Means, held: contextlib.ExitStack) -> Pool:
    pool = Pool(job, settings, means.threads, means.executor)
    held.callback(pool.close)
    # Compiling may load a BLAS, so this comes after.
    held.enter_context(one_blas_thread())
    return pool


def _handed_over(outcome: Outcome) -> Outcome:
    """The outcome, independent of its store where it is small enough."""
    if not is_stored(outcome.record):
        return outcome
    from mixwell.run.store import loaded

    return replace(outcome, record=loaded(outcome.record))
