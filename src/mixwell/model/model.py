"""What every front end builds: unknowns, and factors over rectangular plates."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from mixwell import codegen, ir
from mixwell.distributions import Distribution, Univariate
from mixwell.distributions.supports import Support
from mixwell.errors import Position
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.quantity import subscripted

Rewrite = Callable[[Expr], Expr]


@dataclass(frozen=True, eq=False)
class Placement:
    """Where some values sit in one of the user's arrays.

    Attributes:
        shape: The whole array's shape.
        positions: For one element of the plate, each value's position in the array, in C order.
    """

    name: str
    shape: tuple[int, ...]
    positions: Tensor

    @classmethod
    def whole(cls, name: str, plate: Sequence[Index], event: Sequence[int] = ()) -> Placement:
        """For values that are the whole array: the plate's axes, then the event's."""
        shape = (*(index.size for index in plate), *event)
        return cls(name, shape, Tensor.build(event, lambda *at: ir.ravel((*plate, *at), shape)))

    def flat(self, plate: Sequence[Index]) -> NDArray[np.int64]:
        """The positions, with the plate's axes and then the event's."""
        return codegen.evaluate(across(plate, self.positions))

    def label(self, plate: Sequence[Index], at: Sequence[int], origin: int) -> str:
        """The name of the plate's element `at`, such as `y[3]`, or `y[3,:]` for a vector."""
        positions = codegen.evaluate(self.positions.rewritten(fixing(plate, at)))
        if not self.shape or not positions.size:
            return self.name
        subscripts = np.unravel_index(positions.ravel(), self.shape)
        parts = [str(k[0] + origin) if (k == k[0]).all() else ":" for k in subscripts]
        return self.name if set(parts) == {":"} else subscripted(self.name, parts)

    def rewritten(self, function: Rewrite) -> Placement:
        return replace(self, positions=self.positions.rewritten(function))


def across(plate: Sequence[Index], element: Tensor | Expr) -> Tensor:
    """One tensor for all the plate's elements: the plate's axes, then the element's own."""
    tensor = Tensor.of(element)
    own = [Index(extent) for extent in tensor.shape]
    return Tensor.over([*plate, *own], tensor.at(*own))


def fixing(plate: Sequence[Index], at: Sequence[ir.Operand]) -> Rewrite:
    """The rewrite that puts these values in place of a plate's indices."""
    return lambda expr: ir.substitute(expr, dict(zip(plate, at)))


@dataclass(frozen=True, eq=False)
class Factor:
    """One term of the log density for each element of a plate.

    Attributes:
        plate: Indices, each over its whole range. All else here is for one element of them.
        distribution: None for a bare log weight, which `value` then is.
        value: What the distribution is of: data, an unknown, or any expression.
        observed: Whether it is part of the likelihood, which prediction replaces.
        between: For censored data, the inclusive bounds that stand in for `value`.
    """

    placement: Placement
    plate: tuple[Index, ...]
    distribution: Distribution | None
    value: Tensor
    observed: bool = False
    between: tuple[Expr, Expr] | None = None
    position: Position | None = None

    @property
    def name(self) -> str:
        return self.placement.name

    @property
    def size(self) -> int:
        return math.prod(index.size for index in self.plate)

    @cached_property
    def log_density(self) -> Expr:
        """One element's term."""
        if self.distribution is None:
            return ir.cast(self.value.sum(), ir.FLOAT)
        if self.between is None:
            return self.distribution.log_pdf(self.value)
        assert isinstance(self.distribution, Univariate)
        mass = self.distribution.log_between(*self.between)
        return ir.select(self.distribution.valid(), mass, -math.inf)

    @cached_property
    def total(self) -> Expr:
        """The sum over the plate."""
        return ir.sum_plate(self.plate, self.log_density) if self.size else ir.const(0.0)

    def tensors(self) -> Iterator[Tensor]:
        """The distribution's parameters, then the value or its bounds."""
        if self.distribution is not None:
            yield from self.distribution.tensors()
        yield from [self.value] if self.between is None else map(Tensor.of, self.between)

    @cached_property
    def roots(self) -> frozenset[Buffer]:
        """The buffers of the unknowns that it depends on."""
        parts = [ir.const(e) for tensor in self.tensors() for e in (tensor.body, *tensor.shape)]
        return ir.roots_of(buffer for part in parts for buffer in part.reads)

    def rewritten(self, function: Rewrite) -> Self:
        between = self.between and (function(self.between[0]), function(self.between[1]))
        return replace(
            self,
            placement=self.placement.rewritten(function),
            distribution=self.distribution and self.distribution.rewritten(function),
            value=self.value.rewritten(function),
            between=between,
        )

    def restricted(self, rows: NDArray[np.bool_]) -> Self:
        """Only the elements where `rows`, which has the plate's shape, is true."""
        if rows.all():
            return self
        row = Index(int(rows.sum()))
        tables = [Tensor.of(table).at(row) for table in np.argwhere(rows).T]
        return replace(self.rewritten(fixing(self.plate, tables)), plate=(row,))


@dataclass(frozen=True, eq=False)
class Unknown:
    """An array to be sampled, all of whose elements have one kind of support.

    Attributes:
        buffer: A root with the plate's axes and then the event's; of integers if it is discrete.
        support: For one element of the plate. Its bounds may depend on unknowns.
        prior: The one factor, over this same plate and with `value` as its value, that defines
            it over exactly its support. None where the language makes no such promise.
    """

    placement: Placement
    buffer: Buffer
    plate: tuple[Index, ...]
    support: Support
    prior: Factor | None = None
    position: Position | None = None

    @property
    def name(self) -> str:
        """The user's name for it. Several unknowns may be parts of one array."""
        return self.placement.name

    @property
    def discrete(self) -> bool:
        return self.buffer.type is ir.INT

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.buffer.shape[len(self.plate) :]

    @property
    def value(self) -> Tensor:
        """The plate's element."""
        return Tensor.of(self.buffer)[self.plate]

    def membership(self) -> Factor:
        """A weight of minus infinity for each element that is outside the support."""
        weight = ir.select(self.support.accepts(self.value), 0.0, -math.inf)
        return Factor(self.placement, self.plate, None, Tensor.of(weight))


@dataclass(frozen=True, eq=False)
class Reported:
    """An array that a fit can hold. See `Quantity` for the attributes that it shares.

    Attributes:
        value: The whole array or, with `elements`, a vector of just those.
        by_default: False for one that is kept only when `keep` names it.
        generated: It comes after `Model.generate`, and is NaN in a draw for which that fails.
    """

    name: str
    value: Tensor
    shape: tuple[int, ...]
    role: Literal["unknown", "missing", "tracked"] = "tracked"
    dims: tuple[str | None, ...] = ()
    elements: tuple[int, ...] | None = None
    by_default: bool = True
    constants: tuple[int, ...] = ()
    generated: bool = False


@dataclass(frozen=True, eq=False)
class Model:
    """A joint density, bound to its data.

    Attributes:
        unknowns: In the order of the unconstrained vector.
        factors: Every term of the log density, the unknowns' priors among them.
        generate: Statements that run once for each kept draw, and may draw random numbers. The
            reported values may read the locals that they declare.
        origin: The number by which the model's language calls the first element.
        labels: The labels along each named dimension that has them.
        dims: The names of the axes of each observed or reported array that has them.
        levels: The groups that the model coded itself, which predictions must code alike.
        fixed: Figures of the data that predictions must use again.
        data: The fields that the model was built from, for messages.
        log_likelihood: The reported array in which the model gives its own pointwise log
            likelihood, if it does.
        loose_term: Where the model adds to the likelihood without saying of which observation.
    """

    unknowns: tuple[Unknown, ...]
    factors: tuple[Factor, ...]
    reported: tuple[Reported, ...]
    generate: ir.Body = ()
    origin: int = 0
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    dims: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    levels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    log_likelihood: str | None = None
    loose_term: Position | None = None

    def rewritten(self, function: Rewrite) -> Model:
        """Put every expression through a rewrite, such as an `ir.Substitution`."""
        factors = {factor: factor.rewritten(function) for factor in self.factors}
        unknowns = [
            replace(u, support=u.support.rewritten(function), prior=u.prior and factors[u.prior])
            for u in self.unknowns
        ]
        return replace(
            self,
            unknowns=tuple(unknowns),
            factors=tuple(factors.values()),
            reported=tuple(replace(r, value=r.value.rewritten(function)) for r in self.reported),
            generate=ir.map_expressions(self.generate, function),
        )

    def fingerprint(self) -> str:
        """A hash that changes with the density, the data or the reported quantities."""
        from mixwell.model.fingerprint import fingerprint

        return fingerprint(self)


def log_density_of(factors: Sequence[Factor]) -> Expr:
    return sum((factor.total for factor in factors), ir.const(0.0))
