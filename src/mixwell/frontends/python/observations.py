"""Declaring data: whole, with entries missing or ignored, or censored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell import codegen, ir
from mixwell import distributions as dist
from mixwell.distributions import Distribution, Univariate
from mixwell.errors import DataError, ModelError
from mixwell.frontends.python.array import Traced, is_traced, tensor_of
from mixwell.frontends.python.data import Data
from mixwell.frontends.python.declarations import (
    Dims,
    bind_dimensions,
    broadcasts,
    dimension_names,
    event_shape_of,
    plated,
)
from mixwell.frontends.python.indexing import shape_of
from mixwell.frontends.python.mistakes import element_of, refuse_made_gaps
from mixwell.frontends.python.trace import Output, Term, Trace, current
from mixwell.io import as_numbers
from mixwell.ir import Buffer, Index, Tensor
from mixwell.model import Factor, Placement, across
from mixwell.model.parts import overlaid
from mixwell.quantity import element_name


@dataclass(frozen=True)
class Between:
    """Censored observations. See `between`."""

    low: Any
    high: Any


def between(low: Any = None, high: Any = None) -> Between:
    """Observations that are known only to lie between two bounds, for `observe`.

    The bounds are inclusive. None, NaN or an infinity leaves that side open, and where the two
    are equal the observation is exact.
    """
    return Between(low, high)


def observe(
    name: str, distribution: Distribution, values: Any, dims: Dims = None, where: Any = None
) -> Any:
    """Declare data, and return them with any missing entries filled by unknowns.

    Args:
        values: Numbers, in which NaN or a mask marks what is missing; or `between(low, high)`.
        dims: As for `param`.
        where: A mask over the batch. Entries outside it are ignored.
    """
    trace = current("observe")
    trace.claim(name)
    event_shape_of(name, distribution)
    if isinstance(values, Between):
        return _observe_censored(trace, name, distribution, values, dims, where)
    data = _numbers(trace, name, values)
    shape = data.shape[len(trace.plate) :]
    distribution = distribution.fitted_to(shape)
    event = event_shape_of(name, distribution)
    plate, used = _rows(trace, name, distribution, shape, where)
    axes = bind_dimensions(trace, name, dimension_names(trace, dims), shape)
    gaps = np.isnan(data) & used.reshape(used.shape + (1,) * len(event))
    if gaps.any() and not np.ma.isMaskedArray(values):
        refuse_made_gaps(trace, name, np.isnan(data))
    own = tuple(range(len(plate), data.ndim))
    unseen = gaps.all(axis=own) & used
    known = Tensor.of(_as_observed(data, distribution))
    observed = replace(plated(trace, name, distribution, plate, known[plate]), observed=True)
    if not gaps.any():
        trace.entries.append(Term(observed, used))
        return Traced(known[trace.plate]) if trace.plate else Data.of(_in_own_type(data, values))
    completed = _with_unknowns(trace, known, unseen, replace(observed, observed=False))
    scattered = gaps & ~unseen.reshape(unseen.shape + (1,) * len(event))
    if scattered.any():
        if not isinstance(distribution, (dist.MultivariateNormal, dist.MultivariateStudentT)):
            place = element_name(name, np.argwhere(scattered)[0], 0)
            raise DataError(f"{place} is missing, but a {distribution.name} needs whole values")
        elements = tuple(map(Index, data.shape))
        flat = Factor(Placement.whole(name, elements), elements, dist.Flat(), Tensor.of(0.0))
        completed = _with_unknowns(trace, completed, scattered, flat)
    final = replace(observed, value=completed[plate]) if scattered.any() else observed
    trace.entries.append(Term(final, used & ~unseen))
    trace.entries.append(Output(name, trace.plate, completed[trace.plate], "missing", axes, gaps))
    return Traced(completed[trace.plate])


def _in_own_type(data: NDArray[np.float64], given: Any) -> NDArray[Any]:
    """The values in their own type, so that observed integers can still index."""
    plain = np.asarray(given)
    return plain if plain.dtype.kind in "biuf" and not np.ma.is_masked(given) else data


def _numbers(trace: Trace, name: str, values: Any) -> NDArray[np.float64]:
    """Data as an array, with a leading axis for each scan in progress."""
    if values is None:
        raise DataError(f"the values of {name} are None; use NaN for what is missing")
    tensor = tensor_of(values) if is_traced(values) else None
    if tensor is not None and not ir.is_fixed(tensor.body):
        raise ModelError(
            f"the values of {name} depend on unknowns, but must be data. Move the unknowns into "
            f'the distribution, or write mw.factor("{name}", distribution.log_density(values))'
        )
    if tensor is not None:
        return np.asarray(codegen.evaluate(across(trace.plate, tensor)), float)
    array = np.asarray(as_numbers(name, values))
    return np.broadcast_to(array, [*(index.size for index in trace.plate), *array.shape])


def _as_observed(data: NDArray[np.float64], distribution: Distribution) -> NDArray[Any]:
    """Counts as integers. Any that are not whole stay as they are, to be refused by name."""
    if not distribution.discrete:
        return data
    filled = np.nan_to_num(data, posinf=0.5, neginf=0.5)
    return filled.astype(np.int64) if (filled == np.floor(filled)).all() else data


def _rows(
    trace: Trace, name: str, distribution: Distribution, shape: tuple[int, ...], where: Any
) -> tuple[tuple[Index, ...], NDArray[np.bool_]]:
    """The plate of some observations, and which of its elements count."""
    event = distribution.event_shape
    batch = shape[: max(len(shape) - len(event), 0)]
    if shape[len(batch) :] != event or not broadcasts(distribution.batch_shape, batch):
        expected = (*distribution.batch_shape, *event)
        column = shape[1:] == (1,) or expected[1:] in ((1,), expected[:1])
        hint = ". Flatten a column with .ravel()" if column else ""
        raise DataError(
            f"the values of {name} have shape {shape}, but its {distribution.name} gives shape "
            f"{expected}{hint}"
        )
    plate = (*trace.plate, *map(Index, batch))
    mask = _numbers(trace, f"the mask of {name}", True if where is None else where)
    if (wrong := (mask != 0) & (mask != 1)).any():
        raise DataError(
            f"{element_of(where, wrong, 'where')} is {mask[wrong][0]:g}, but where= takes true or "
            "false. To weight observations, use mw.factor with the distribution's log_density"
        )
    own = mask.shape[len(trace.plate) :]
    if not broadcasts(own, batch):
        raise DataError(f"{name} has a batch of shape {batch}, but where= has shape {own}")
    return plate, _spread(trace, mask, batch) > 0


def _spread(trace: Trace, numbers: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Broadcast the axes that follow those of the scans in progress."""
    leading, own = numbers.shape[: len(trace.plate)], numbers.shape[len(trace.plate) :]
    padded = numbers.reshape(leading + (1,) * (len(shape) - len(own)) + own)
    return np.broadcast_to(padded, leading + shape)


def _with_unknowns(
    trace: Trace,
    known: Tensor,
    rows: NDArray[np.bool_],
    prior: Factor,
    optional: bool = False,
) -> Tensor:
    """`known`, with a new unknown under `prior` in place of these rows of the plate."""
    if not rows.any():
        return known
    assert prior.distribution is not None
    type = ir.INT if prior.distribution.discrete else ir.FLOAT
    buffer = Buffer(prior.name, [int(rows.sum()), *shape_of(prior.value)], type)
    trace.entries.append(Term(prior, rows, buffer, optional))
    return overlaid(known, rows, buffer)


def _observe_censored(
    trace: Trace, name: str, distribution: Distribution, values: Between, dims: Dims, where: Any
) -> Any:
    if not isinstance(distribution, Univariate):
        raise ModelError(
            f"{name} cannot be censored: a {distribution.name}'s value is not a number"
        )
    sides = [np.nan if side is None else side for side in (values.low, values.high)]
    shape = np.broadcast_shapes(*map(np.shape, sides))
    low, high = (_spread(trace, _numbers(trace, name, side), shape) for side in sides)
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    plate, used = _rows(trace, name, distribution, shape, where)
    bind_dimensions(trace, name, dimension_names(trace, dims), shape)
    if len(crossed := np.argwhere(used & (low > high))):
        at = tuple(crossed[0])
        raise DataError(f"{name}{list(map(int, at))} is to lie between {low[at]} and {high[at]}")
    exact = low == high
    known = Tensor.of(_as_observed(np.where(exact, low, 0.0), distribution))
    observed = replace(plated(trace, name, distribution, plate, known[plate]), observed=True)
    trace.entries.append(Term(observed, used & exact))
    bounds = Tensor.of(low).at(*plate), Tensor.of(high).at(*plate)
    # Apart, each kind of censoring needs only one tail.
    for left_open in (False, True):
        for right_open in (False, True):
            rows = used & ~exact & (np.isinf(low) == left_open) & (np.isinf(high) == right_open)
            lower = ir.const(-np.inf) if left_open else bounds[0]
            upper = ir.const(np.inf) if right_open else bounds[1]
            trace.entries.append(Term(replace(observed, between=(lower, upper)), rows))
    latent = dist.Truncated(
        distribution.at(*plate[len(trace.plate) :]), low=bounds[0], high=bounds[1]
    )
    prior = replace(observed, distribution=latent, observed=False)
    return Traced(_with_unknowns(trace, known, used & ~exact, prior, True)[trace.plate])
