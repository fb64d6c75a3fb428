"""`mw.sample`, `mw.explain` and `mw.compile`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mixwell.api.source import as_fit
from mixwell.errors import SettingError
from mixwell.io import DataSource
from mixwell.results import Fit, Plan
from mixwell.run.job import Job
from mixwell.run.launch import Means, begin
from mixwell.run.settings import BUDGET, CHAINS, Settings

if TYPE_CHECKING:
    from mixwell.model.density import CompiledDensity


def sample(
    model: Any,
    data: DataSource = None,
    *,
    sampler: Any = None,
    chains: int = CHAINS,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    seed: int | None = None,
    init: Any = None,
    keep: str | Sequence[str] | None = None,
    threads: int | None = None,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    keep_warmup: bool = False,
    ess: float | None = None,
    multi_ess: float | None = None,
    mcse: float | Mapping[str, float] | None = None,
    budget: float = BUDGET,
) -> Fit:
    """Draw from a model's posterior until the answer is reliable, or for `draws` draws a chain.

    Ctrl-C returns the draws so far, marked as interrupted. So does an error in the model's own
    code once there are draws, with a warning and the error as the fit's first problem.

    Args:
        model: A model function, a `mw.Density`, or the path of a BUGS/JAGS file (`.bug`, `.bugs`,
            `.jags`, `.txt`), a Stan program (`.stan`) or a Python file (`file.py`,
            `file.py:function`).
        data: A mapping, a data frame, a file's path, or a list of these, which are merged.
        sampler: A step such as `mw.RandomWalk()`, or a list of them. Unknowns that no step names
            are left to the planner.
        chains: How many chains to run.
        draws: How many draws to keep for each chain. None checks at 1000, then at doubled or
            quadrupled lengths, until the fit is reliable or `budget` is spent.
        warmup: How many scans to tune on and discard. None lets the sampler decide.
        thin: Keep one scan in this many.
        seed: Fixes the draws on one machine, whatever `threads`, `executor` or `store`. None picks
            one, which is `fit.seed`.
        init: Starting values by name, used exactly: a mapping, a data frame or a file's path for
            all chains, a list with one for each, or a function of no arguments that is called for
            each. Other unknowns start at dispersed points.
        keep: The names to keep. The default is every unknown and tracked quantity.
        threads: How many may run at once, by default one for each core. Each takes a chain, and
            any left over share the chains' loops over large data.
        executor: A `concurrent.futures` executor or a Dask client to run the chains on.
        store: A new folder to stream draws and checkpoints to. See `mw.resume`.
        progress: Whether to show progress. The default does so in a terminal or a notebook.
        keep_warmup: Keep the draws of warm-up too, as `fit.warmup`.
        ess: Go on until every quantity has this bulk and tail ESS, where that is over the usual.
        multi_ess: Go on until the kept quantities have this multivariate ESS.
        mcse: Go on until every mean has at most this Monte Carlo standard error, or a mapping
            that gives one for each of some names.
        budget: How many counted operations the run may spend on going on. The default is about a
            minute of one core, and a run may always reach 4000 draws a chain.

    Raises:
        MixwellError: The model, the data or an argument is at fault, or no chain could start.
    """
    settings = Settings.checked(
        chains=chains,
        draws=draws,
        warmup=warmup,
        thin=thin,
        seed=seed,
        keep_warmup=keep_warmup,
        ess=ess,
        multi_ess=multi_ess,
        mcse=mcse,
        budget=budget,
    )
    job = Job.of(model, data, sampler, keep).seeded(settings.seed)
    means = Means(threads, executor, store, progress)
    return as_fit(begin(job, settings, init, means), job, means)


def explain(
    model: Any,
    data: DataSource = None,
    *,
    sampler: Any = None,
    keep: str | Sequence[str] | None = None,
) -> Plan:
    """Return which sampler `mw.sample` would give each unknown, and why, without sampling."""
    return Plan(Job.of(model, data, sampler, keep).program.plan)


def compile(model: Any, data: DataSource = None) -> CompiledDensity:
    """Return the model's density as written, on the unconstrained scale with its Jacobian."""
    from mixwell.model.density import CompiledDensity
    from mixwell.planner.continuous import collapse

    job = Job.of(model, data)
    if job.is_density:
        raise SettingError("a mw.Density is a log density already; there is nothing to compile")
    return CompiledDensity(job.model, collapse)
