"""What a model function calls to declare its unknowns, its dimensions and its outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixwell import ir
from mixwell.distributions import Distribution
from mixwell.errors import DataError, ModelError
from mixwell.frontends.python.array import Traced, is_traced, tensor_of
from mixwell.frontends.python.data import Data
from mixwell.frontends.python.indexing import shape_of
from mixwell.frontends.python.mistakes import element_of
from mixwell.frontends.python.trace import Output, Term, Trace, current, user_position
from mixwell.io.numerals import in_terms_of, labels_of
from mixwell.ir import Buffer, Index, Tensor
from mixwell.model import Factor, Placement

Dims = str | Sequence[str | None] | Mapping[str, Sequence[Any]] | None

_MOST_ELEMENTS = 10**9


def param(
    name: str,
    distribution: Distribution,
    shape: int | Sequence[int] | None = None,
    dims: Dims = None,
) -> Any:
    """Declare an unknown, continuous or discrete, and return its value.

    Args:
        shape: Its shape, which the distribution's parameters broadcast to. If that does not end
            with the axes of one value, such as a Dirichlet's, they are added.
        dims: A name for each axis, or a mapping from the names to their labels. A name whose
            length is known already, as from `levels`, can stand in for `shape`.
    """
    trace = current("param")
    trace.claim(name)
    names = dimension_names(trace, dims)
    event = event_shape_of(name, distribution)
    named = [trace.sizes.get(dim or "") for dim in names]
    leading = named[: len(named) - len(event)]
    if shape is None and named and len(named) >= len(event) and None not in leading:
        shape = [*leading, *event] if None in named else named  # type: ignore[assignment]
    batch = extents_of(name, distribution.batch_shape if shape is None else shape)
    if shape is not None:
        distribution = distribution.fitted_to(batch)
        event = event_shape_of(name, distribution)
        if event and batch[-len(event) :] == event:
            batch = batch[: -len(event)]
    if not broadcasts(distribution.batch_shape, batch):
        raise ModelError(
            f"{name} has shape {batch}, but the parameters of its {distribution.name} make a batch "
            f"of shape {distribution.batch_shape}"
        )
    plate = (*trace.plate, *map(Index, batch))
    type = ir.INT if distribution.discrete else ir.FLOAT
    buffer = Buffer(name, [*(index.size for index in plate), *event], type)
    prior = plated(trace, name, distribution, plate, Tensor.of(buffer)[plate])
    value = Tensor.of(buffer)[trace.plate]
    axes = bind_dimensions(trace, name, names, batch + event)
    trace.entries += [
        Term(prior, defines=buffer),
        Output(name, trace.plate, value, "unknown", axes),
    ]
    return Traced(value)


def track(name: str, value: Any, dims: Dims = None) -> Any:
    """Keep a derived quantity with the draws, and return it."""
    trace = current("track")
    trace.claim(name)
    tensor = tensor_of(value)
    axes = bind_dimensions(trace, name, dimension_names(trace, dims), shape_of(tensor))
    trace.entries.append(Output(name, trace.plate, tensor, "tracked", axes))
    return value


def factor(name: str, log_weight: Any) -> None:
    """Add a term, or the sum of an array of terms, to the log density."""
    trace = current("factor")
    trace.claim(name)
    weights = tensor_of(log_weight)
    own = tuple(map(Index, weights.shape))
    plate = (*trace.plate, *own)
    term = Factor(Placement.whole(name, plate), plate, None, weights[own], position=user_position())
    trace.entries.append(Term(term))


def levels(name: str, labels: Any) -> Any:
    """Integer codes, from 0, for group labels. It declares the dimension `name`.

    The groups are in sorted order, or in a pandas categorical's own. A second call with the same
    name shares the coding, and puts its further groups last.
    """
    trace = current("levels")
    values = np.asarray(labels)
    gaps = np.asarray(labels.isna()) if hasattr(labels, "isna") else values != values
    gaps = gaps | np.equal(values, None) if values.dtype == object else gaps  # type: ignore[call-overload]
    if gaps.any():
        raise DataError(f"{element_of(labels, gaps, name)} has no label")
    known = trace.levels.get(name, trace.labels.get(name, ()))
    listed = in_terms_of(known, _listed(labels_of(labels).ravel()), name)
    try:
        categories = list(getattr(getattr(labels, "dtype", None), "categories", ()))
        order = float if values.dtype.kind in "if" else None  # Numerals keep their numbers' order.
        found = in_terms_of(known, categories, name) or sorted(sorted(set(listed)), key=order)
    except TypeError:
        raise DataError(f"the labels of {name} mix text and numbers") from None
    groups = tuple(dict.fromkeys([*known, *found]))
    if known and (added := groups[len(known) :]):
        _check_added(name, known, added)
    trace.labels[name] = trace.levels[name] = groups
    if _is_bound(trace, name) and trace.sizes[name] != len(groups):
        raise DataError(
            f"{name} is in use with length {trace.sizes[name]}, but has {len(groups)} labels, the "
            f"last being {groups[-1]!r}. Call mw.levels before declaring anything along {name}"
        )
    trace.sizes[name] = len(groups)
    position = {label: code for code, label in enumerate(groups)}
    codes = np.fromiter(map(position.__getitem__, listed), np.int64, len(listed))
    return Data.of(codes.reshape(values.shape), name)


def _listed(labels: Any) -> list[Any]:
    """As Python values. Dates in nanoseconds would turn into integers."""
    kind = labels.dtype.kind
    return (
        labels.astype(f"{kind}8[us]") if kind in "mM" and "ns" in labels.dtype.str else labels
    ).tolist()


def _is_bound(trace: Trace, dim: str) -> bool:
    return any(dim in dims for dims in trace.dims.values())


def _check_added(name: str, known: Sequence[Any], added: Sequence[Any]) -> None:
    """Labels of another type or letter case, as "3" is beside 3, would pass for new groups."""
    spellings = {str(label).strip().casefold(): label for label in known}
    kinds = {isinstance(label, str) for label in known}
    for label in added:
        if isinstance(label, str) not in kinds:
            raise DataError(
                f"{name} has labels such as {known[0]!r}, but is now given {label!r}; give all as "
                "text, or all as numbers"
            )
        twin = spellings.get(str(label).strip().casefold())
        if twin is not None and len(spellings) == len(known):  # Else case matters, as in genotypes.
            raise DataError(
                f"{name} has the label {twin!r}, but is now given {label!r}; write them alike, or "
                "give a new group another name"
            )


def fixed(name: str, value: Any) -> Any:
    """A figure of the training data, such as a mean to centre by, which predictions use again."""
    trace = current("fixed")
    if is_traced(value):
        raise ModelError(f"{name} depends on unknowns, and so cannot be fixed")
    figure = np.array(value)
    first = trace.figures.setdefault(name, figure)
    if not np.array_equal(first, figure, equal_nan=first.dtype.kind == figure.dtype.kind == "f"):
        raise ModelError(f"'{name}' is fixed twice, at different values; give each its own name")
    kept = trace.fixed.setdefault(name, figure)
    return Data.of(kept, name) if kept.ndim else kept[()]


def event_shape_of(name: str, distribution: Distribution) -> tuple[int, ...]:
    if not isinstance(distribution, Distribution):
        raise ModelError(f"{name} needs a distribution from mw.dist, not {distribution!r:.60}")
    return extents_of(name, distribution.event_shape)


def extents_of(name: str, shape: Any) -> tuple[int, ...]:
    extents = np.atleast_1d(np.asarray(shape, float))
    if extents.ndim > 1 or not ((extents >= 0) & (extents == np.floor(extents))).all():
        raise ModelError(f"the shape of {name} must be whole numbers, not {shape!r:.60}")
    if extents.prod() > _MOST_ELEMENTS:
        raise ModelError(f"{name} has shape {shape}; the limit is {_MOST_ELEMENTS:,} elements")
    return tuple(map(int, extents))


def broadcasts(shape: Sequence[Any], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(m in (1, n) for m, n in zip(shape[::-1], to[::-1]))


def dimension_names(trace: Trace, dims: Dims) -> tuple[str | None, ...]:
    for dim, given in dims.items() if isinstance(dims, Mapping) else ():
        if not np.ndim(given):
            raise ModelError(f"the dimension {dim} needs a list of labels, not {given!r:.60}")
        labels = tuple(_listed(np.asarray(given)))
        if trace.labels.setdefault(dim, labels) != labels:
            raise ModelError(f"the dimension {dim} has other labels already")
        if trace.sizes.setdefault(dim, len(labels)) != len(labels):
            raise ModelError(f"{dim} has length {trace.sizes[dim]}, but {len(labels)} labels")
    return () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)


def bind_dimensions(
    trace: Trace, name: str, dims: tuple[str | None, ...], shape: tuple[int, ...]
) -> tuple[str | None, ...]:
    """A name or None for every axis, those of the scans in progress included."""
    whole = (*(index.size for index in trace.plate), *shape)
    if len(dims) > len(whole):
        raise ModelError(
            f"{name} has shape {shape}, but dims={dims}; give its shape too, or declare the "
            "dimension first with mw.levels"
        )
    skipped = 0 if len(dims) > len(shape) else len(trace.plate)
    axes = ((None,) * skipped + dims + (None,) * len(whole))[: len(whole)]
    for dim, extent in zip(axes, whole):
        if dim is not None and trace.sizes.setdefault(dim, extent) != extent:
            raise ModelError(f"{dim} has length {trace.sizes[dim]}, but in {name} it has {extent}")
    trace.dims[name] = axes if dims else ()
    return trace.dims[name]


def plated(
    trace: Trace, name: str, distribution: Distribution, plate: tuple[Index, ...], value: Tensor
) -> Factor:
    placement = Placement.whole(name, plate, shape_of(value))
    element = distribution.at(*plate[len(trace.plate) :])
    return Factor(placement, plate, element, value, position=user_position())
