"""Blocked products and factors, and their adjoints, which are written by hand."""

import numpy as np
import pytest
from scipy import stats
from support.compiled import assert_matches, compiled, finite_differences

from mixwell import distributions as dist
from mixwell import ir
from mixwell.ir import Tensor, decompositions, linalg
from mixwell.ir.symmetry import is_symmetric


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize(("rows", "inner", "columns"), [(23, 9, 17), (41, 13, 5)])
def test_product_of_two_matrices(rows, inner, columns):
    weights = normal(rows, columns)
    assert_matches(
        lambda a, b: ((a.apply(ir.exp) @ b).apply(ir.square) * weights).sum(),
        lambda a, b: ((np.exp(a) @ b) ** 2 * weights).sum(),
        (rows, inner),
        (inner, columns),
    )


def test_a_batch_of_products_with_data():
    data = normal(37, 11)
    assert_matches(
        lambda b: (Tensor.of(data) @ b).apply(ir.softplus).sum(),
        lambda b: np.logaddexp(0, data @ b).sum(),
        (2, 11, 6),
    )


def test_an_unused_row_of_a_product_may_be_nan():
    used, a, b = np.arange(16)[:, None] > 0, normal(16, 16), normal(16, 15)
    a[0] = np.nan
    function = compiled(
        lambda a, b: Tensor.map(ir.select, used, a @ b, 0.0).sum(), a.shape, b.shape
    )
    value, slope = function(np.r_[a.ravel(), b.ravel()])
    assert value == pytest.approx((a[1:] @ b).sum())
    np.testing.assert_allclose(slope[a.size :], np.repeat(a[1:].sum(0), 15))


@pytest.mark.parametrize("shape", [(2, 9, 9), (12, 12), (50, 50)])
def test_cholesky_reads_the_lower_triangle(shape):
    weights, ridge = normal(*shape), 30 * np.eye(shape[-1])
    assert_matches(
        lambda a: (linalg.batched(linalg.cholesky, (a + ridge, 2)) * weights).sum(),
        lambda a: (np.linalg.cholesky(a + ridge) * weights).sum(),
        shape,
    )


def test_a_factor_that_fails_in_a_branch_not_taken_adds_nothing():
    def build(x):
        return ir.select(x.body > 0, linalg.cholesky(x * np.eye(9)).sum(), 2 * x.body)

    np.testing.assert_allclose(np.hstack(compiled(build, ())([-1.0])), [-2, 2])


@pytest.mark.parametrize("size", [1, 2, 14])
def test_eigendecomposition(size):
    weights = normal(size, size)

    def ours(a):
        vectors, values = decompositions.eigh(a + a.T)
        return (vectors * vectors * values * weights).sum()

    def expected(a):
        values, vectors = np.linalg.eigh(a + a.T)
        return (vectors**2 * values * weights).sum()

    assert_matches(ours, expected, (size, size))


def test_eigenvalues_that_nearly_coincide_leave_the_gradient_right():
    x, y = np.linspace(0, 1, 20), normal(20)
    distances, ridge = np.subtract.outer(x, x) ** 2, 1e-5 * np.eye(20)

    def quadratic(rate):
        vectors, values = decompositions.eigh((-rate * distances).apply(ir.exp) + ridge)
        return ((vectors.T @ y).apply(ir.square) / (values + 0.1)).sum()

    kernel = np.exp(-0.7 * distances)
    solved = np.linalg.solve(kernel + ridge + 0.1 * np.eye(20), y)
    expected = [solved @ y, solved @ (distances * kernel) @ solved]
    np.testing.assert_allclose(np.hstack(compiled(quadratic, ())([0.7])), expected, rtol=1e-9)


def test_small_eigenvalues_of_rows_on_many_scales_keep_their_digits():
    correlation = 0.5 + 0.5 * np.eye(9)
    scales = np.exp(np.random.default_rng(0).permutation(np.linspace(-10, 10, 9)))

    def log_determinant(a):
        return decompositions.eigh(a)[1].apply(ir.log).sum()

    value, _ = compiled(log_determinant, (9, 9))(correlation * np.outer(scales, scales))
    assert value == pytest.approx(np.linalg.slogdet(correlation)[1], abs=1e-11)


def design(kind):
    rng = np.random.default_rng(3)
    dense, rare = rng.normal(size=(101, 29)), rng.random((101, 29)) < 0.02
    return {
        "tall": dense,
        "wide": dense.T,
        "sparse": dense * rare,
        "partly sparse": dense * (rare | (np.arange(29) % 3 == 1)),
        "repeated": dense[rng.integers(7, size=101)],
        "zero": 0 * dense,
    }[kind]


@pytest.mark.parametrize("kind", ["tall", "wide", "sparse", "partly sparse", "repeated", "zero"])
def test_product_of_data_and_a_vector(kind):
    data = design(kind)
    scales, weights = normal(data.shape[1]), normal(len(data))

    def ours(b):
        product = Tensor.of(data) @ (-b.apply(ir.exp) * scales)
        return (product + (product * weights).apply(ir.softplus)).sum()

    def expected(b):
        product = data @ (-np.exp(b) * scales)
        return (product + np.logaddexp(0, product * weights)).sum()

    assert_matches(ours, expected, (data.shape[1],))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("shape", [(8, 2), (13, 15)])
def test_triangular_solve(lower, shape):
    triangle, weights, ridge = np.tril if lower else np.triu, normal(*shape), 9 * np.eye(shape[0])
    assert_matches(
        lambda a, b: (linalg.solve_triangular(a + ridge, b, lower) * weights).sum(),
        lambda a, b: (np.linalg.solve(triangle(a + ridge), b) * weights).sum(),
        ridge.shape,
        shape,
    )


@pytest.mark.parametrize("rows", [1, 25])
def test_a_gaussian_process_and_its_failure(rows):
    x, y = np.linspace(0, 10, 21), normal(rows, 21)
    kernel, noise = np.exp(-(np.subtract.outer(x, x) ** 2)), np.eye(len(x))

    def ours(a):
        process = dist.MultivariateNormal(cov=a[0] * kernel + a[1] * noise)
        return ir.sum_over(rows, lambda row: process.log_pdf(Tensor.of(y)[row]))

    def expected(a):
        return stats.multivariate_normal(cov=a[0] * kernel + a[1] * noise).logpdf(y).sum()

    function, point = compiled(ours, (2,)), np.array([1.5, 0.3])
    assert not function([1.5, -0.3])[0] > -np.inf
    found = np.hstack(function(point))
    np.testing.assert_allclose(found, [expected(point), *finite_differences(expected, point)], 1e-6)


def test_the_work_of_a_batch_of_exponentials_grows_with_its_size():
    def work(count):
        times = Tensor.of(np.linspace(0, 1, count))

        def build(a):
            return ir.sum_over(count, lambda t: decompositions.matrix_exp(times.at(t) * a).at(1, 0))

        return compiled(build, (2, 2)).routine.work

    assert work(160) < 12 * work(16)


def test_symmetry_is_claimed_only_where_it_holds():
    x, scale = Tensor.of(normal(9)), Tensor.of(ir.Buffer("scale", [9]))
    gaps = Tensor.build((9, 9), lambda i, j: x.at(i) - x.at(j))
    outer = Tensor.build((9, 9), lambda i, j: scale.at(i) * scale.at(j))
    kernel = (outer * (-gaps * gaps * scale.at(0)).apply(ir.exp)).stored()
    rows, data = Tensor.of(ir.Buffer("rows", (9, 3))), normal(9, 9)
    ridge = Tensor.build((9, 9), lambda i, j: ir.select(ir.equal(i, j), scale.at(i), 0.0))
    lower = Tensor.build((9, 9), lambda i, j: ir.select(j < i, 1.0, 0.0))
    assert is_symmetric(outer * gaps.apply(ir.square).apply(ir.exp).stored() + ridge)
    assert is_symmetric(rows @ rows.T + gaps.apply(abs) * (data + data.T))
    lopsided = [
        gaps,
        outer * scale,
        kernel * data,
        ridge + lower,
        Tensor.of(ir.Buffer("a", (9, 9))),
    ]
    assert not any(map(is_symmetric, lopsided))
