"""Transforms: onto the support, back again, with the right Jacobian, in Stan's order."""

import numpy as np
import pytest
from support.compiled import compiled, finite_differences

import mixwell as mw
from mixwell import codegen, ir
from mixwell import distributions as dist
from mixwell.distributions import supports as s
from mixwell.distributions.transforms import transform_for
from mixwell.errors import ModelError
from mixwell.ir import Tensor


def whole(x):
    return x.ravel()


def lower(x, offset=0):
    return x[np.tril_indices(x.shape[0], offset, x.shape[1])]


def below(x):
    return lower(x, -1)


# A support, a shape, Stan's type, and the elements that the density is with respect to.
CASES = {
    "real": (s.REAL, (), "real", whole),
    "lower": (s.Interval(1.5), (), "real<lower=1.5>", whole),
    "upper": (s.Interval(high=-2), (), "real<upper=-2>", whole),
    "both": (s.Interval(-1, 3), (), "real<lower=-1, upper=3>", whole),
    "affine": (s.Affine(1, 2.5), (), "real<offset=1, multiplier=2.5>", whole),
    "vector": (s.Vector(0, 2), (3,), "vector<lower=0, upper=2>[3]", whole),
    "ordered": (s.Increasing(), (4,), "ordered[4]", whole),
    "positive-ordered": (s.Increasing(0), (4,), "positive_ordered[4]", whole),
    "ordered-below": (s.Increasing(high=2), (4,), None, whole),
    "ordered-between": (s.Increasing(-1, 2), (4,), None, whole),
    "simplex": (s.Simplex(), (5,), "simplex[5]", lambda x: x[1:]),
    "one-share": (s.Simplex(), (1,), None, lambda x: x[1:]),
    "rows": (s.RowStochastic(), (2, 4), None, lambda x: x[:, 1:].ravel()),
    "columns": (s.ColumnStochastic(), (3, 4), None, lambda x: x[1:].ravel()),
    "unit": (s.UnitVector(), (3,), "unit_vector[3]", None),
    "zero-sum": (s.SumToZero(), (4,), "sum_to_zero_vector[4]", None),
    "zero-sums": (s.SumToZeroMatrix(), (3, 4), "sum_to_zero_matrix[3, 4]", None),
    "covariance": (s.PositiveDefinite(), (4, 4), "cov_matrix[4]", lower),
    "correlation": (s.Correlation(), (4, 4), "corr_matrix[4]", below),
    "one-correlation": (s.Correlation(), (1, 1), None, below),
    "factor": (s.CholeskyFactor(), (3, 3), "cholesky_factor_cov[3]", lower),
    "tall-factor": (s.CholeskyFactor(), (5, 3), "cholesky_factor_cov[5, 3]", lower),
    "correlation-factor": (s.CholeskyCorrelation(), (4, 4), "cholesky_factor_corr[4]", below),
    "long-correlation-factor": (
        s.CholeskyCorrelation(),
        (10, 10),
        "cholesky_factor_corr[10]",
        below,
    ),
}


def over_plate(transform, points):
    """Values, log Jacobians, membership and inverses for many points, as the model layer asks."""
    free, row = ir.Buffer("free", points.shape), ir.Index(len(points))
    value, slope = transform.constrain(Tensor.of(free)[row])
    results = value, slope, transform.support.accepts(value), transform.unconstrain(value)

    def evaluated(result):
        own = [ir.Index(extent) for extent in result.shape]
        return codegen.evaluate(Tensor.over([row, *own], result.at(*own)), {free: points})

    return [evaluated(Tensor.of(result)) for result in results]


@pytest.mark.parametrize("name", CASES)
def test_inverse_and_jacobian(name):
    support, shape, _, coordinates = CASES[name]
    transform = transform_for(support, shape)
    point = np.random.default_rng(1).normal(size=transform.size)
    steps = 1e-6 * np.eye(transform.size)
    points = np.r_[[point], point + steps, point - steps]
    points = points.reshape(len(points), *transform.free_shape)
    values, slopes, inside, back = over_plate(transform, points)
    assert inside.all()
    far = over_plate(transform, np.random.default_rng(2).normal(size=(4, *points.shape[1:])))[0]
    assert (support.fixed_elements(shape) == (np.ptp(far, axis=0) == 0)).all()
    expected = points / np.linalg.norm(points, axis=1)[:, None] if name == "unit" else points
    np.testing.assert_allclose(back, expected, atol=1e-11)
    if coordinates is not None and transform.size:
        ahead, behind = np.split(np.array([coordinates(np.asarray(v)) for v in values[1:]]), 2)
        volume = np.linalg.slogdet((ahead - behind) / 2e-6)[1]
        np.testing.assert_allclose(slopes[0], volume, atol=1e-6)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case[2]])
def test_agreement_with_stan(name):
    stanli = pytest.importorskip("stanli")
    support, shape, declaration, _ = CASES[name]
    transform, rng = transform_for(support, shape), np.random.default_rng(2)
    weights = rng.normal(size=shape)
    kind = ["real", "vector", "matrix"][len(shape)] + (str(list(shape)) if shape else "")
    term = "sum(w .* x)" if shape else "w * x"
    code = f"data {{ {kind} w; }} parameters {{ {declaration} x; }} model {{ target += {term}; }}"

    def ours(free):
        value, slope = transform.constrain(free)
        return (value * weights).sum() + slope

    point = rng.normal(size=transform.size)
    expected = stanli.Model(stan_code=code, data={"w": weights.tolist()}).log_prob_grad(point)
    value, slope = compiled(ours, transform.free_shape)(point)
    np.testing.assert_allclose([value, *slope], [expected[0], *expected[1]], rtol=1e-10, atol=1e-12)


def test_stochastic_matrices_are_simplexes_from_a_matrix_filled_by_columns():
    free = np.random.default_rng(0).normal(size=(2, 3))
    shares = over_plate(transform_for(s.Simplex(), (4,)), free)[0]
    rows = over_plate(transform_for(s.RowStochastic(), (2, 4)), free.T.reshape(1, -1))[0]
    columns = over_plate(transform_for(s.ColumnStochastic(), (4, 2)), free.reshape(1, -1))[0]
    np.testing.assert_allclose([rows[0], columns[0].T], [shares, shares])


def test_bounds_that_are_infinite_in_places_and_depend_on_an_unknown():
    low, high = np.array([-np.inf, 0, -np.inf, 0]), np.array([np.inf, np.inf, 2, 2])

    def total(shift, free):
        def element(k):
            bounds = (Tensor.of(ends).at(k) + shift.body for ends in (low, high))
            value, slope = transform_for(s.Interval(*bounds)).constrain(free[k])
            return value.body * (k + 1) + slope

        return ir.sum_over(4, element)

    def expected(x):
        shift, u, p = x[0], x[1:], 1 / (1 + np.exp(-x[4]))
        values = [u[0], shift + np.exp(u[1]), 2 + shift - np.exp(u[2]), shift + 2 * p]
        return np.dot(values, [1, 2, 3, 4]) + u[1] + u[2] + np.log(2 * p * (1 - p))

    x = np.array([0.3, -1.0, 0.5, 0.2, 1.5])
    value, slope = compiled(total, (), (4,))(x)
    np.testing.assert_allclose([value, *slope], [expected(x), *finite_differences(expected, x)])


def on_free_scale(distribution):
    """As a model does it: the density is built first, and the transform is put in afterwards."""
    transform = transform_for(distribution.support, distribution.event_shape)
    unknown = ir.Buffer("x", distribution.event_shape)
    density = distribution.log_pdf(Tensor.of(unknown))

    def total(free):
        value, slope = transform.constrain(free)
        return ir.Substitution({unknown: value})(density) + slope

    return compiled(total, transform.free_shape)


@pytest.mark.parametrize("u", [-2000.0, -50.0, 50.0, 2000.0])
def test_a_pole_at_a_boundary_that_the_value_rounds_to(u):
    value, slope = on_free_scale(dist.Beta(0.15, 0.5))([u])
    rate = 0.15 if u < 0 else -0.5
    np.testing.assert_allclose([value, *slope], [rate * u - 2.0754, rate], atol=0.1)


def test_tiny_shapes_far_out():
    value, slope = on_free_scale(dist.Gamma(0.001, rate=0.001))([-3000.0])
    np.testing.assert_allclose([value, *slope], [-3 - 6.9141, 0.001], atol=1e-3)
    function, x = on_free_scale(dist.Dirichlet([0.001, 0.002, 0.001])), np.array([3000.0, -900.0])
    expected = finite_differences(lambda x: function(x)[0], x, 1.0)
    assert np.isfinite(function(x)[0])
    np.testing.assert_allclose(function(x)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("family", [dist.LKJ, dist.LKJCholesky])
def test_a_large_correlation_matrix_is_possible_from_any_start(family):
    function = on_free_scale(family(20, 2.0))
    for point in np.random.default_rng(3).uniform(-2, 2, (10, 190)):
        value, slope = function(point)
        assert np.isfinite([value, *slope]).all()


@pytest.mark.parametrize("family", [dist.LKJ, dist.LKJCholesky])
def test_elements_that_the_support_fixes_are_no_sign_of_a_stuck_chain(family):
    def model():
        mw.observe("y", dist.Normal(mw.param("x", family(3, 2.0), shape=2)[1, 2, 0], 1), 0.3)

    assert mw.sample(model, seed=1, progress=False).converged


def test_whole_numbers_have_no_transform():
    with pytest.raises(ModelError, match="whole number"):
        transform_for(s.COUNT)
