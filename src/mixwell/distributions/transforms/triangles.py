"""Transforms onto Cholesky factors, and the matrices that they make."""

from __future__ import annotations

from mixwell import ir
from mixwell.distributions.transforms.base import Constrained, Transform
from mixwell.ir import Expr, Extent, Tensor, linalg, special
from mixwell.ir.special import LOG_2

_LONG_ROWS = 10  # From here on, running sums along the rows beat summing afresh for each element.


class Triangular(Transform):
    """A map that fills a lower triangle, whose element at `i, j` is at `_place(i, j)`."""

    STRICT = False  # Whether the diagonal is left out.

    @property
    def size(self) -> Extent:
        rows, columns = self.shape
        return columns * (columns + 1 - 2 * self.STRICT) // 2 + (rows - columns) * columns

    def _place(self, i: Expr, j: Expr) -> Expr:
        side = ir.minimum(i, self.shape[1])
        return side * (side + 1 - 2 * self.STRICT) // 2 + (i - side) * self.shape[1] + j

    def _spread(self, free: Tensor) -> Tensor:
        """The numbers in their places, with rubbish in the others."""
        if free.shape[0] == 0:
            return Tensor.of(0.0).broadcast_to(self.shape)
        places = Tensor.build(self.shape, self._place).stored()
        return Tensor.build(self.shape, lambda i, j: free.at(places.at(i, j)))

    @ir.procedure
    def _gathered(self, matrix: Tensor) -> Tensor:
        free = ir.local(self.free_shape, once=True)
        with (
            ir.loop(self.shape[0]) as i,
            ir.loop(ir.minimum(i + 1 - self.STRICT, self.shape[1])) as j,
        ):
            ir.store(free, self._place(i, j), matrix.at(i, j))
        return ir.view(free, self.free_shape)


class Factor(Triangular):
    """A Cholesky factor, row by row, with the logarithms of its diagonal."""

    def constrain(self, free: Tensor) -> Constrained:
        u = self._spread(free)

        def element(i: Expr, j: Expr) -> Expr:
            return ir.select(j < i, u.at(i, j), ir.select(j > i, 0.0, ir.exp(u.at(i, i))))

        slope = ir.sum_over(self.shape[1], lambda i: u.at(i, i))
        return Tensor.build(self.shape, element).stored(), slope

    def unconstrain(self, value: Tensor) -> Tensor:
        def element(i: Expr, j: Expr) -> Expr:
            return ir.select(j < i, value.at(i, j), ir.log(value.at(i, j)))

        return self._gathered(Tensor.build(self.shape, element))


class Covariance(Factor):
    def constrain(self, free: Tensor) -> Constrained:
        factor, size = super().constrain(free)[0], self.shape[0]
        slope = ir.sum_over(size, lambda i: (size + 1 - i) * ir.log(factor.at(i, i)))
        return linalg.from_cholesky(factor), slope + size * LOG_2

    def unconstrain(self, value: Tensor) -> Tensor:
        return super().unconstrain(linalg.cholesky(value))


def _log_rest(u: Tensor) -> Tensor:
    """log(1 - tanh(u)²)."""
    return u.apply(lambda u: 2.0 * (LOG_2 + u - ir.softplus(2.0 * u))).stored()


def correlation_factor(u: Tensor) -> Tensor:
    """The Cholesky factor whose partial correlations are tanh(u), below the diagonal."""
    rest = _log_rest(u)
    used = Tensor.build(u.shape, lambda i, j: ir.sum_over(j, lambda k: rest.at(i, k)))
    if u.axes[0].size >= _LONG_ROWS:
        shifted = Tensor.build(u.shape, lambda i, j: ir.select(j > 0, rest.at(i, j - 1), 0.0))
        used = linalg.batched(linalg.cumulative_sum, (shifted, 1))

    def element(i: Expr, j: Expr) -> Expr:
        length = ir.exp(0.5 * used.at(i, j))
        return ir.select(j > i, 0.0, ir.select(j < i, special.tanh(u.at(i, j)), 1.0) * length)

    return Tensor.build(u.shape, element).stored()


class CorrelationFactor(Triangular):
    """The factor of a correlation matrix, from its partial correlations, row by row."""

    STRICT = True

    def _later(self, i: Expr, j: Expr) -> Expr:
        """How many elements of the result shrink with the partial correlation at `i, j`."""
        return i - 1 - j

    def constrain(self, free: Tensor) -> Constrained:
        u = self._spread(free)
        rest = _log_rest(u)

        def row(i: Expr) -> Expr:
            return ir.sum_over(i, lambda j: (1.0 + 0.5 * self._later(i, j)) * rest.at(i, j))

        return correlation_factor(u), ir.sum_over(self.shape[0], row)

    def unconstrain(self, value: Tensor) -> Tensor:
        def element(i: Expr, j: Expr) -> Expr:
            rest = ir.sum_over(i + 1, lambda k: ir.square(value.at(i, k)), j + 1)
            return special.asinh(value.at(i, j) / ir.sqrt(rest))

        return self._gathered(Tensor.build(self.shape, element))


class CorrelationMatrix(CorrelationFactor):
    """A correlation matrix, from its partial correlations, column by column."""

    def _place(self, i: Expr, j: Expr) -> Expr:
        return j * (2 * self.shape[0] - 1 - j) // 2 + i - j - 1

    def _later(self, i: Expr, j: Expr) -> Expr:
        return self.shape[0] - 2 - j

    def constrain(self, free: Tensor) -> Constrained:
        factor, slope = super().constrain(free)
        return linalg.from_cholesky(factor, unit=True), slope

    def unconstrain(self, value: Tensor) -> Tensor:
        return super().unconstrain(linalg.cholesky(value))
