"""`mixwell jags`: running a JAGS script."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mixwell
from mixwell.cli.output import Format, Status, say, show, show_summary
from mixwell.cli.running import Order, Progress, Threads
from mixwell.errors import MixwellWarning

if TYPE_CHECKING:
    import numpy as np

    from mixwell.frontends.bugs.session import Monitor, Output, Run
    from mixwell.results import Fit

#: After a shorter burn-in than this, the sampler chooses its own length of warm-up.
_LEAST_WARMUP = 1000


def jags(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A script of JAGS commands.")],
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Fixes the draws.")] = None,
    threads: Threads = None,
    array_order: Order = None,
    progress: Progress = None,
) -> None:
    """Run a JAGS script, and write the CODA files that it asks for."""
    from mixwell.frontends.bugs.session import Output, Session

    session = Session(order=array_order and array_order.value)
    status = Status.RELIABLE
    for task in session.follow(script):
        if isinstance(task, Output):
            _write_at_once(task, session.data)
            continue
        run, fit = sample_run(task, seed=seed, threads=threads, progress=progress)
        if fit is None:
            continue
        show_summary(fit, Format.table)
        say(f"{fit.description}\n{fit.verdict}")
        if fit.record.interrupted:
            raise typer.Exit(Status.INTERRUPTED)
        for output in run.outputs:
            _write(output, run, fit)
        status = status if fit.converged else Status.NOT_RELIABLE
    raise typer.Exit(status)


def sample_run(run: Run, seed: int | None = None, **options: Any) -> tuple[Run, Fit | None]:
    """Sample at a script's lengths. As in JAGS, a monitor or a start of no node is a warning.

    Returns:
        The run without such monitors, and its fit, which is None if nothing is recorded.
    """
    from mixwell.frontends.bugs.session import without_monitors
    from mixwell.run.job import Job
    from mixwell.run.settings import checked_seed

    seed = checked_seed(run.seed if seed is None else seed)
    job = Job(run.model, run.data, language="bugs", seed=seed)
    model = job.model
    monitors = [*run.monitors, *(monitor for output in run.outputs for monitor in output.monitors)]
    shapes = {reported.name: reported.shape for reported in model.reported}
    names = list(dict.fromkeys(monitor.name for monitor in monitors if monitor.name in shapes))
    run = without_monitors(run, {monitor.name for monitor in monitors}.difference(shapes))
    for monitor in monitors:
        if monitor.name in shapes:
            monitor.elements(shapes[monitor.name])
    if any(output.command.name == "parameters to" for output in run.outputs):
        names = list(dict.fromkeys([*names, *(unknown.name for unknown in model.unknowns)]))
    if not (recorded := run.recorded()):
        for output in run.outputs:
            if output.command.name == "samplers to":
                _save(output.path, _samplers(job.program.plan))
        return run, None
    given = {name for start in run.starts for name in start if not name.startswith(".RNG.")}
    if unused := sorted(given.difference(shapes)):
        warnings.warn(f"these initial values are not used: {', '.join(unused)}", MixwellWarning, 1)
    job = replace(job, keep=tuple(names))
    vars(job)["model"] = model
    burn_in = recorded.start - 1
    return run, mixwell.sample(
        job,
        chains=len(run.starts),
        draws=len(recorded),
        thin=recorded.step,
        warmup=burn_in if burn_in >= _LEAST_WARMUP else None,
        init=[{k: v for k, v in start.items() if k in shapes} for start in run.starts],
        seed=seed,
        **options,
    )


def monitored(monitor: Monitor, last: int, run: Run, fit: Fit) -> Iterator[tuple[str, np.ndarray]]:
    """Each element's name and its `(chain, draw)` values, up to iteration `last`."""
    import numpy as np

    from mixwell.io import as_numbers
    from mixwell.quantity import element_name

    recorded, wanted = run.recorded(), monitor.iterations(last)
    if not wanted:
        return
    draws = fit[monitor.name][:, (np.asarray(wanted) - recorded.start) // recorded.step]
    shape, flat = draws.shape[2:], draws.reshape(*draws.shape[:2], -1)
    quantity = fit.layout[monitor.name]
    held = set(range(flat.shape[2]) if quantity.elements is None else quantity.elements)
    observed = np.full(flat.shape[2], np.nan)
    if quantity.role == "missing" and monitor.name in run.data:
        observed = as_numbers(monitor.name, run.data[monitor.name]).ravel()
    for element in monitor.elements(shape):
        at = np.unravel_index(element, shape) if flat.shape[2] > 1 else ()
        name = element_name(monitor.name, at, 1)
        if element in held:
            yield name, flat[..., element]
        elif not np.isnan(observed[element]):
            yield name, np.full(flat.shape[:2], observed[element])


def _write(output: Output, run: Run, fit: Fit) -> None:
    from mixwell.io.r_dump import r_dump
    from mixwell.results.files.coda import write_series

    if output.command.name == "samplers to":
        _save(output.path, _samplers(fit.record.plan))
    if output.command.name == "parameters to":
        chain = int(output.command.options.get("chain", 1)) - 1
        draw = run.recorded().index(max(output.iteration, 1))
        names = [quantity.name for quantity in fit.layout.kept if quantity.role != "tracked"]
        _save(output.path, r_dump({name: fit[name][chain, draw] for name in names}))
    traces, tables = [], []
    for monitor in output.monitors:
        for name, values in monitored(monitor, output.iteration, run, fit):
            if monitor.kind == "trace":
                traces.append((name, monitor.iterations(output.iteration), values))
            else:
                tables.append(
                    (name, values.mean(1) if monitor.kind == "mean" else values.var(1, ddof=1))
                )
    if traces:
        write_series(traces, output.path, fit, overwrite=True)
    for chain in range(len(run.starts) if tables else 0):
        lines = (f"{name} {values[chain]}\n" for name, values in tables)
        _save(Path(f"{output.path}table{chain + 1}.txt"), "".join(lines))


def _write_at_once(output: Output, data: dict[str, Any]) -> None:
    from mixwell.io import as_numbers
    from mixwell.io.r_dump import r_dump

    if output.command.name == "data to":
        _save(output.path, r_dump({name: as_numbers(name, value) for name, value in data.items()}))
    elif output.command.name == "pwd":
        show(str(output.path.resolve()))
    else:
        show("\n".join(sorted(path.name for path in output.path.iterdir())))


def _samplers(plan: Any) -> str:
    return "".join(
        f"{k}\t{row.method}\t{name}\n" for k, row in enumerate(plan, 1) for name in row.names
    )


def _save(path: Path, text: str) -> None:
    from mixwell.results.files.atomic import staged

    with staged(path, overwrite=True) as draft:
        draft.write_text(text, "utf-8")
