"""The multivariate normal and Student t."""

from __future__ import annotations

from typing import Any

from mixwell import ir
from mixwell.distributions.base import Distribution, same_shape
from mixwell.distributions.categories import draws
from mixwell.distributions.location import student_stretch
from mixwell.distributions.parameters import Parameter, as_tensor
from mixwell.distributions.supports import (
    POSITIVE,
    CholeskyFactor,
    Correlation,
    PositiveDefinite,
    Vector,
)
from mixwell.errors import ModelError
from mixwell.ir import Expr, Extent, Tensor, linalg, special

_BLOCKED = 9  # The least size at which the whole inverse factor is quicker than its triangle.


def common_size(distribution: Distribution) -> Extent:
    """The extent that every axis of one element's vectors and matrices must have."""
    extents = [
        extent
        for name, tensor in distribution.given.items()
        for extent in tensor.shape[tensor.ndim - distribution.PARAMETERS[name].support.ndim :]
    ]
    if not same_shape(extents, extents[:1] * len(extents)):
        raise ModelError("the matrix must be square, with a row for each element of a vector")
    return extents[0]


class Elliptical(Distribution):
    """`loc + chol @ z`, where the density of z depends only on its length."""

    support = Vector()
    loc = Parameter(Vector())
    chol = Parameter(CholeskyFactor())
    precision = Parameter(PositiveDefinite(), lambda chol: linalg.inverse_from_cholesky(chol))

    @property
    def event_shape(self) -> tuple[Extent, ...]:
        return (common_size(self),)

    def _log_determinant(self) -> Expr:
        if "precision" in self.given:
            return -linalg.log_determinant_cholesky(linalg.cholesky(self.precision))
        return linalg.log_determinant_cholesky(self.chol)

    def _distance(self, x: Tensor) -> Expr:
        """The squared Mahalanobis distance."""
        residual = x - self.loc
        if "precision" in self.given:
            residual = residual.stored()
            return (residual * (self.precision @ residual)).sum()
        chol, size = self.chol, self.event_shape[0]
        rows = ir.const(1)
        for index in ir.in_order(residual.free - chol.free):
            rows *= min(index.size, 2**20)
        if not (rows >= size).equals(True):
            return linalg.solve_triangular(chol, residual).apply(ir.square).sum()
        # Many rows share the factor: invert it once, and each row is then a plain sum.
        inverse = linalg.solve_triangular(chol, linalg.identity(size))
        residual = residual.stored()

        def whitened(i: Expr) -> Expr:
            # A whole row, zeros and all, makes this a product of matrices, which is blocked.
            stop = size if isinstance(size, int) and size >= _BLOCKED else i + 1
            return ir.sum_over(stop, lambda k: inverse.at(i, k) * residual.at(k))

        return ir.sum_over(size, lambda i: ir.square(whitened(i)))

    def _noise(self) -> Tensor:
        z = draws(self.event_shape, lambda k: ir.random("normal"))
        if "precision" in self.given:
            return linalg.solve_triangular(linalg.cholesky(self.precision).T, z, lower=False)
        return self.chol @ z


def _vector(value: Any, name: str, *matrices: Any) -> Any:
    """A single number stands for a vector of the matrix's size."""
    tensor = as_tensor(value, name)
    shapes = [as_tensor(matrix).shape for matrix in matrices if matrix is not None]
    return tensor.broadcast_to(shapes[0][-1:]) if shapes and not tensor.ndim else tensor


def _from_precision(precision: Tensor) -> Tensor:
    return linalg.inverse_from_cholesky(linalg.cholesky(precision))


def _scaled_factor(sd: Tensor, corr: Tensor) -> Tensor:
    return (linalg.cholesky(corr).T * sd).T.stored()


class MultivariateNormal(Elliptical):
    """The normal, by one of `cov`, its inverse, its lower Cholesky factor, and `sd` with `corr`."""

    mean = Parameter(Vector())
    loc = Parameter(Vector(), lambda mean: mean)
    cov = Parameter(PositiveDefinite(), lambda chol: linalg.from_cholesky(chol), _from_precision)
    chol = Parameter(CholeskyFactor(), lambda cov: linalg.cholesky(cov), _scaled_factor)
    sd = Parameter(Vector(0.0, strict=True), lambda cov: linalg.diagonal(cov).apply(ir.sqrt))
    corr = Parameter(Correlation(), lambda cov, sd: (cov / sd).T / sd)

    def __init__(
        self,
        mean: Any = 0.0,
        *,
        cov: Any = None,
        precision: Any = None,
        chol: Any = None,
        sd: Any = None,
        corr: Any = None,
    ) -> None:
        mean = _vector(mean, "mean", cov, precision, chol, corr)
        sd = None if sd is None else _vector(sd, "sd", corr)
        super().__init__(mean=mean, cov=cov, precision=precision, chol=chol, sd=sd, corr=corr)

    def _formula(self, x: Tensor) -> Expr:
        constant = special.LOG_ROOT_2PI * self.event_shape[0]
        return -0.5 * self._distance(x) - 0.5 * self._log_determinant() - constant

    def _draw(self) -> Tensor:
        return self.mean + self._noise()


class MultivariateStudentT(Elliptical):
    """Student's t, by one of the `scale` matrix, its inverse, and its lower Cholesky factor."""

    df = Parameter(POSITIVE)
    scale = Parameter(PositiveDefinite(), lambda chol: linalg.from_cholesky(chol), _from_precision)
    chol = Parameter(CholeskyFactor(), lambda scale: linalg.cholesky(scale))

    def __init__(
        self,
        df: Any,
        loc: Any = 0.0,
        scale: Any = None,
        *,
        precision: Any = None,
        chol: Any = None,
    ) -> None:
        loc = _vector(loc, "loc", scale, precision, chol)
        super().__init__(df=df, loc=loc, scale=scale, precision=precision, chol=chol)

    def _formula(self, x: Tensor) -> Expr:
        df, half = self.df.body, 0.5 * self.event_shape[0]
        constant = special.log_rising(0.5 * df, half) - half * (ir.log(df) + special.LOG_PI)
        fit = (0.5 * df + half) * ir.log1p(self._distance(x) / df)
        return constant - fit - 0.5 * self._log_determinant()

    def _draw(self) -> Tensor:
        return self.loc + self._noise() * student_stretch(self.df.body)
