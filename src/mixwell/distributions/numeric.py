"""Running a distribution's IR on numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.distributions.parameters import as_tensor
from mixwell.distributions.supports import every
from mixwell.errors import ModelError
from mixwell.ir import Expr, Tensor
from mixwell.quantity import element_name

if TYPE_CHECKING:
    from mixwell.distributions.base import Distribution

#: A front end appends the function that makes its own kind of array from a tensor.
wrappers: list[Callable[[Tensor], Any]] = []


def is_known(tensor: Tensor) -> bool:
    """Whether it can be worked out now."""
    return ir.is_fixed(tensor.body) and not tensor.free


def numbers(tensor: Tensor) -> Any:
    """An array, or a NumPy scalar. What depends on unknowns stays lazy."""
    if not is_known(tensor):
        return wrappers[-1](tensor) if wrappers else tensor
    if tensor.body.op == "const" and not tensor.ndim:
        return np.asarray(tensor.body.attr)[()]
    from mixwell import codegen

    return np.asarray(codegen.evaluate(tensor, {}))[()]


def check(distribution: Distribution, first_index: int) -> None:
    for rule in distribution.rules():
        if rule.holds.body.equals(True) or not is_known(rule.holds):
            continue
        broken = np.argwhere(np.logical_not(numbers(rule.holds)))
        if len(broken):
            at = tuple(map(int, broken[0]))
            place = element_name(rule.parameter, at, first_index)
            value = np.array2string(np.asarray(numbers(rule.value[at])), threshold=25)
            raise ModelError(
                f"{rule.owner}'s {place} is {' '.join(value.split())}, but must be {rule.wording}"
            )


def log_density(distribution: Distribution, x: Any) -> Any:
    def element(one: Distribution, value: Tensor) -> Expr:
        if not ir.is_fixed(value.body) or value.type < ir.FLOAT:
            return one.log_pdf(value)
        finite = every(value.apply(ir.is_finite))
        numeric = every(value.apply(lambda v: ~ir.is_nan(v)))
        return ir.select(finite, one.log_pdf(value), ir.select(numeric, -math.inf, math.nan))

    distribution.check()
    values = as_tensor(x)
    return numbers(distribution.fitted_to(values.shape).mapped(element, values))


def draw(
    distribution: Distribution, rng: np.random.Generator, size: int | Sequence[int] | None
) -> NDArray[Any]:
    from mixwell import codegen

    if not all(map(is_known, distribution.tensors())):
        raise ModelError("draw needs parameters that are numbers: in a model, use mw.param")
    distribution.check()
    batch = distribution.batch_shape
    shape = batch if size is None else tuple(map(int, np.atleast_1d(size)))
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        raise ModelError(f"size is {size}, but cannot be negative")
    if ir.broadcast_shapes(batch, shape) != shape:
        raise ModelError(f"parameters of shape {batch} do not broadcast to size {shape}")
    values = np.empty([ir.const(extent).attr for extent in shape + distribution.event_shape])
    output = ir.Buffer("draws", values.shape)
    indices = [ir.Index(extent) for extent in shape]
    with ir.recording([output]) as body, ir.loops(indices):
        ir.assign(output, distribution.at(*indices).random(), indices)
    codegen.run(
        body, {output: values}, np.random.SeedSequence(rng.integers(2**63, size=4).tolist())
    )
    if np.isnan(values).any() or (distribution.discrete and (np.abs(values) >= 2**63).any()):
        raise ModelError(f"{distribution} has no probability, or values too large to hold")
    return (values.astype(np.int64) if distribution.discrete else values)[()]
