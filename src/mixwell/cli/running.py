"""The commands that run a model."""

from __future__ import annotations

import contextlib
import gc
import math
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import mixwell
from mixwell.cli.output import (
    Format,
    FormatOption,
    OverwriteOption,
    Status,
    conclude,
    say,
    show,
    show_summary,
)
from mixwell.errors import SettingError, StorageError
from mixwell.run.settings import BUDGET, CHAINS

if TYPE_CHECKING:
    from mixwell.results import Fit
    from mixwell.run.job import Job

#: How long to wait for a scheduler to answer.
_CONNECT_SECONDS = 10
#: How many numbers can be summarised in the moment that a user waits after Ctrl-C.
_PROMPT_NUMBERS = 10**6


class ArrayOrder(StrEnum):
    """How the arrays of an R or WinBUGS file are filled."""

    row = "row"
    column = "column"


def _count(help: str, least: int = 1) -> Any:
    return typer.Option(min=least, metavar="N", help=help)


def _decimal_mark(value: str | None) -> str | None:
    if value not in (None, ".", ","):
        raise typer.BadParameter("it must be '.' or ','")
    return value


_MODELS = "A .bug, .bugs, .jags, .txt or .stan file, file.py, or file.py:function."
Model = Annotated[str, typer.Argument(metavar="MODEL", help=_MODELS)]
Data = Annotated[
    list[Path] | None, typer.Option("--data", "-d", metavar="FILE", help="Data; may be repeated.")
]
Keep = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Keep only these names.")]
Order = Annotated[
    ArrayOrder | None, typer.Option(help="Fill arrays as WinBUGS does (row) or as R does (column).")
]
Decimal = Annotated[
    str | None, typer.Option(metavar="MARK", callback=_decimal_mark, help="A table's decimal mark.")
]
Threads = Annotated[int | None, _count("Threads at once. [default: the number of cores]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the chains on this Dask scheduler.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Save the fit as .nc, .zarr or .csv."),
]
OutputFormat = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="netcdf, zarr, csv, cmdstan or coda, whatever FILE ends in."),
]
Progress = Annotated[
    bool | None, typer.Option("--progress/--no-progress", help="[default: only in a terminal]")
]


def sample(
    model: Model,
    data: Data = None,
    init: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Starts: one file, or one a chain.")
    ] = None,
    keep: Keep = None,
    seed: Annotated[int | None, _count("Fixes the draws.", 0)] = None,
    chains: Annotated[int | None, _count(f"[default: {CHAINS}, or one for each --init]")] = None,
    draws: Annotated[int | None, _count("Draws a chain. [default: until reliable]")] = None,
    warmup: Annotated[int | None, _count("Scans of warm-up. [default: as needed]", 0)] = None,
    thin: Annotated[int, _count("Keep one scan in N.")] = 1,
    ess: Annotated[float | None, _count("Go on until every ESS is N.")] = None,
    multi_ess: Annotated[float | None, _count("Go on until the multivariate ESS is N.")] = None,
    mcse: Annotated[
        float | None, typer.Option(metavar="X", help="Go on until each mean's error is at most X.")
    ] = None,
    budget: Annotated[float, _count("Operations to spend on going on.")] = BUDGET,
    keep_warmup: Annotated[bool, typer.Option("--keep-warmup", help="Save warm-up too.")] = False,
    threads: Threads = None,
    scheduler: Scheduler = None,
    output: Output = None,
    output_format: OutputFormat = None,
    overwrite: OverwriteOption = False,
    store: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Stream draws and checkpoints here.")
    ] = None,
    format: FormatOption = Format.table,
    array_order: Order = None,
    decimal: Decimal = None,
    progress: Progress = None,
) -> None:
    """Sample a model, and print the summary and the verdict."""
    _check_output(output, output_format, overwrite)
    job = _job(model, data, keep, array_order, decimal)
    with _cluster(scheduler) as executor:
        fit = mixwell.sample(
            job,
            chains=chains or (len(init) if init and len(init) > 1 else CHAINS),
            draws=draws,
            warmup=warmup,
            thin=thin,
            seed=seed,
            init=init or None,
            threads=threads,
            executor=executor,
            store=store,
            progress=progress,
            keep_warmup=keep_warmup,
            ess=ess,
            multi_ess=multi_ess,
            mcse=mcse,
            budget=budget,
        )
    _deliver(fit, format, output, output_format, overwrite)


def explain(
    model: Model,
    data: Data = None,
    keep: Keep = None,
    array_order: Order = None,
    decimal: Decimal = None,
) -> None:
    """Say which sampler each unknown would get, and why."""
    show(str(mixwell.explain(_job(model, data, keep, array_order, decimal))))


def resume(
    store: Annotated[Path, typer.Argument(metavar="DIR", help="What was given as --store.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="The model, if it has moved.")
    ] = None,
    data: Data = None,
    draws: Annotated[int | None, _count("Add N draws a chain. [default: finish the run]")] = None,
    threads: Threads = None,
    scheduler: Scheduler = None,
    output: Output = None,
    output_format: OutputFormat = None,
    overwrite: OverwriteOption = False,
    format: FormatOption = Format.table,
    progress: Progress = None,
) -> None:
    """Finish a stored run, exactly as if it had never stopped. This reads its model file again."""
    _check_output(output, output_format, overwrite)
    with _cluster(scheduler) as executor:
        fit = mixwell.resume(
            store,
            model,
            data or None,
            draws=draws,
            threads=threads,
            executor=executor,
            progress=progress,
        )
    _deliver(fit, format, output, output_format, overwrite)


def _job(
    model: str,
    data: list[Path] | None,
    keep: list[str] | None,
    order: ArrayOrder | None,
    decimal: str | None,
) -> Job:
    with _permanent():
        import mixwell.api.sampling
        import mixwell.planner  # noqa: F401
        from mixwell.run.job import Job

    return Job.of(model, data, None, keep or None, order=order and order.value, decimal=decimal)


@contextlib.contextmanager
def _permanent() -> Iterator[None]:
    """Spare all that exists by the end from Python's searches for garbage, to the last at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _check_output(output: Path | None, format: str | None, overwrite: bool) -> None:
    if output is not None:
        from mixwell.results.files import check_target

        check_target(output, format=format, overwrite=overwrite)


def _deliver(
    fit: Fit, format: Format, output: Path | None, output_format: str | None, overwrite: bool
) -> NoReturn:
    from mixwell.run.launch import is_stored

    status = None
    if not fit.record.sampler_settings["state"]["finished"]:
        status = Status.INTERRUPTED if fit.interrupted else Status.ERROR
    if output is not None and fit.draws:
        try:
            fit.save(output, format=output_format, overwrite=overwrite)
        except StorageError as error:
            say(f"error: {error}")
            status = Status.ERROR
    if fit.interrupted and math.prod(fit.rows.shape) > _PROMPT_NUMBERS:
        say(f"The run was interrupted after {fit.draws:,} draws a chain.")
        if is_stored(fit.record):
            say("They are in the store: `mixwell summary` reads it, and `mixwell resume` goes on.")
            raise typer.Exit(status or Status.INTERRUPTED)
        from mixwell.results import Draws

        step = min(-(-math.prod(fit.rows.shape) // _PROMPT_NUMBERS), -(-fit.draws // 100))
        say(f"To be quick, this summary is of one draw in {step:,}. No verdict was made.")
        show_summary(Draws(fit.rows[:, ::step], fit.record.quantities), format)
        raise typer.Exit(status or Status.INTERRUPTED)
    if fit.draws:
        show_summary(fit, format)
    conclude(fit, status)


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise SettingError("--scheduler needs Dask: pip install 'mixwell[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            say(f"The scheduler has no workers yet. Start some with: dask worker {address}")
        yield client
