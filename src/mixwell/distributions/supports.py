"""Sets of values, as data: where a distribution lives, and what its parameters may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from mixwell import ir
from mixwell.ir import Expr, Operand, Tensor, linalg
from mixwell.ir.special import is_nonnegative, is_positive
from mixwell.ir.symmetry import is_symmetric

#: How far a sum or a symmetry that should be exact may be off. It is Stan's figure.
TOLERANCE = 1e-8


def every(truths: Tensor) -> Expr:
    """Whether all elements are true."""
    if truths.body.equals(True) or not truths.ndim:
        return truths.body
    return ir.equal(truths.apply(lambda truth: ir.select(truth, 0.0, 1.0)).sum(), 0.0)


def _near(a: Operand, b: Operand) -> Expr:
    return abs(ir.const(a) - b) <= TOLERANCE


@dataclass(frozen=True, eq=False)
class Support:
    """A set of values with `ndim` axes. Its bounds are expressions for one element of a batch."""

    ndim: ClassVar[int] = 0
    discrete: ClassVar[bool] = False
    wording: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type == "Expr":
                object.__setattr__(self, field.name, ir.const(getattr(self, field.name)))

    def contains(self, value: Tensor) -> Expr:
        """Whether the value is in the set. To be cheap, it may let infinity and NaN through."""
        raise NotImplementedError

    def accepts(self, value: Tensor) -> Expr:
        """The complete test, for data: `contains`, and every element is finite."""
        finite = ir.const(True) if value.type < ir.FLOAT else every(value.apply(ir.is_finite))
        return self.contains(value) & finite

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        """Which elements are the same in every value of this shape, such as a diagonal of ones."""
        return np.zeros(shape, bool)

    def rewritten(self, function: Callable[[Expr], Expr]) -> Self:
        """Put the bounds through a rewrite."""
        bounds = {f.name: getattr(self, f.name) for f in fields(self) if f.type == "Expr"}
        return replace(self, **{name: function(bound) for name, bound in bounds.items()})

    def __str__(self) -> str:
        """What completes the sentence "It must be"."""
        return self.wording


def _bound_text(bound: Expr, name: str) -> str:
    return f"{bound.attr:.15g}" if bound.op == "const" else f"its {name} bound"


@dataclass(frozen=True, eq=False, init=False)
class Bounded(Support):
    """A set whose numbers lie between two bounds, either of which may be infinite.

    Attributes:
        strict: Whether the bounds themselves are left out.
    """

    low: Expr
    high: Expr
    strict: bool

    def __init__(
        self, low: Operand = -math.inf, high: Operand = math.inf, strict: bool = False
    ) -> None:
        self.__dict__.update(low=ir.const(low), high=ir.const(high), strict=strict)

    def within(self, x: Expr) -> Expr:
        """Whether one number is between the bounds."""
        if self.low.equals(0):
            above = is_positive(x) if self.strict else is_nonnegative(x)
        elif self.low.equals(-math.inf):
            above = ir.const(True)
        else:
            above = x > self.low if self.strict else x >= self.low
        if self.high.equals(math.inf):
            return above
        if self.high.equals(1):
            return above & (is_positive if self.strict else is_nonnegative)(1 - x)
        return above & (x < self.high if self.strict else x <= self.high)

    def __str__(self) -> str:
        limits = []
        if not self.low.equals(-math.inf):
            word = "above" if self.strict else "at least"
            limits.append(f"{word} {_bound_text(self.low, 'lower')}")
        if not self.high.equals(math.inf):
            word = "below" if self.strict else "at most"
            limits.append(f"{word} {_bound_text(self.high, 'upper')}")
        return ", ".join([self.wording, " and ".join(limits)]) if limits else self.wording


class Interval(Bounded):
    """Real numbers."""

    wording = "a finite number"

    def contains(self, value: Tensor) -> Expr:
        return every(value.apply(self.within))


class Extended(Interval):
    """Real numbers and the infinities, as for a bound or a logit."""

    wording = "a number"

    def accepts(self, value: Tensor) -> Expr:
        return self.contains(value) & every(value.apply(lambda x: ~ir.is_nan(x)))


class Integers(Bounded):
    """Whole numbers. Both bounds are included."""

    discrete = True
    wording = "a whole number"

    def contains(self, value: Tensor) -> Expr:
        def test(x: Expr) -> Expr:
            whole = ir.equal(ir.floor(x), x) if x.type is ir.FLOAT else True
            return self.within(x) & whole

        return every(value.apply(test))


@dataclass(frozen=True, eq=False)
class Affine(Support):
    """All real numbers, sampled as `offset + multiplier * u`."""

    wording = Interval.wording
    offset: Expr
    multiplier: Expr

    def contains(self, value: Tensor) -> Expr:
        return ir.const(True)


class Vector(Bounded):
    """Vectors of real numbers that share their bounds."""

    ndim = 1
    wording = "a vector of finite numbers"

    def contains(self, value: Tensor) -> Expr:
        return every(value.apply(self.within))


class ExtendedVector(Vector):
    """Vectors whose elements may be infinite."""

    wording = "a vector of numbers"
    accepts = Extended.accepts


class Matrix(Vector):
    """Matrices of real numbers that share their bounds."""

    ndim = 2
    wording = "a matrix of finite numbers"


class Increasing(Vector):
    """Vectors in increasing order. Neighbours may have rounded to the same number."""

    wording = "a vector in increasing order"

    def contains(self, value: Tensor) -> Expr:
        steps = ir.maximum(ir.const(value.shape[0]) - 1, 0)
        rises = Tensor.build([steps], lambda k: value.at(k) <= value.at(k + 1))
        return super().contains(value) & every(rises)


class Weights(Support):
    """Vectors that become probabilities when divided by their sum."""

    ndim = 1
    wording = "a vector with no negative element and a positive sum"

    def contains(self, value: Tensor) -> Expr:
        return every(value.apply(is_nonnegative)) & (value.sum() > 0)


class Simplex(Support):
    ndim = 1
    wording = "a vector with no negative element that sums to 1"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.full(shape, shape[0] == 1)

    def contains(self, value: Tensor) -> Expr:
        return every(value.apply(is_nonnegative)) & _near(value.sum(), 1.0)


@dataclass(frozen=True, eq=False)
class Counts(Support):
    """Vectors of counts with a given total."""

    ndim = 1
    discrete = True
    wording = "a vector of counts that sums to n"
    total: Expr

    def contains(self, value: Tensor) -> Expr:
        return COUNT.contains(value) & ir.equal(value.sum(), self.total)


class Subset(Counts):
    """Vectors of zeros and ones with a given total."""

    wording = "a vector of zeros and ones that sums to n"

    def contains(self, value: Tensor) -> Expr:
        return super().contains(value) & UNIT.contains(value)


class UnitVector(Support):
    ndim = 1
    wording = "a vector of length 1"

    def contains(self, value: Tensor) -> Expr:
        return _near(value.apply(ir.square).sum(), 1.0)


class SumToZero(Support):
    ndim = 1
    wording = "a vector that sums to 0"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.full(shape, shape[0] == 1)

    def contains(self, value: Tensor) -> Expr:
        return _near(value.sum(), 0.0)


class SumToZeroMatrix(Support):
    ndim = 2
    wording = "a matrix whose rows and columns each sum to 0"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.full(shape, 1 in shape)

    def contains(self, value: Tensor) -> Expr:
        rows, columns = (value.reduce("add", [axis]).apply(_near, 0.0) for axis in (1, 0))
        return every(rows) & every(columns)


class RowStochastic(Support):
    ndim = 2
    wording = "a matrix with no negative element whose rows each sum to 1"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.full(shape, shape[1] == 1)

    def contains(self, value: Tensor) -> Expr:
        return every(linalg.batched(Simplex().contains, (value, 1)))


class ColumnStochastic(Support):
    ndim = 2
    wording = "a matrix with no negative element whose columns each sum to 1"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.full(shape, shape[0] == 1)

    def contains(self, value: Tensor) -> Expr:
        return RowStochastic().contains(value.T)


class PositiveDefinite(Support):
    ndim = 2
    wording = "a symmetric, positive definite matrix"

    def contains(self, value: Tensor) -> Expr:
        def symmetric(i: Expr, j: Expr) -> Expr:
            gap = value.at(i, j) - value.at(j, i)
            return gap * gap <= TOLERANCE**2 * ir.maximum(value.at(i, i) * value.at(j, j), 1.0)

        pivots = linalg.diagonal(linalg.cholesky(value))
        mirrored = is_symmetric(value) or every(Tensor.build(value.shape, symmetric))
        return mirrored & every(pivots.apply(is_positive))


class Correlation(PositiveDefinite):
    wording = "a symmetric, positive definite matrix with ones on its diagonal"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.eye(shape[0], dtype=bool)

    def contains(self, value: Tensor) -> Expr:
        return super().contains(value) & every(linalg.diagonal(value).apply(_near, 1.0))


class CholeskyFactor(Support):
    """Lower triangular matrices with a positive diagonal, and at least as many rows as columns."""

    ndim = 2
    wording = "a lower triangular matrix with a positive diagonal"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        return np.triu(np.ones(shape, bool), 1)

    def contains(self, value: Tensor) -> Expr:
        lower = Tensor.build(value.shape, lambda i, j: (j <= i) | ir.equal(value.at(i, j), 0))
        pivots = Tensor.build(value.shape[1:], lambda i: is_positive(value.at(i, i)))
        return every(lower) & every(pivots)


class CholeskyCorrelation(CholeskyFactor):
    wording = "a lower triangular matrix with a positive diagonal and rows of length 1"

    def fixed_elements(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        fixed = super().fixed_elements(shape)
        fixed[:1] = True
        return fixed

    def contains(self, value: Tensor) -> Expr:
        return super().contains(value) & every(linalg.batched(UnitVector().contains, (value, 1)))


REAL = Interval()
EXTENDED = Extended()
POSITIVE = Interval(0.0, strict=True)
NONNEGATIVE = Interval(0.0)
UNIT = Interval(0.0, 1.0)
OPEN_UNIT = Interval(0.0, 1.0, strict=True)
COUNT = Integers(0)
