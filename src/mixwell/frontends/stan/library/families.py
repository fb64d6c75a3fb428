"""Stan's distributions, each as the one of `mixwell.distributions` that it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mixwell import distributions as dist
from mixwell import ir
from mixwell.distributions import Distribution
from mixwell.distributions.supports import Simplex
from mixwell.frontends.stan.context import common_extent, current, require
from mixwell.frontends.stan.library.operators import product
from mixwell.frontends.stan.values import MATRIX, ROW, VECTOR, Value
from mixwell.ir import Operand, Tensor, linalg
from mixwell.ir.elementary import is_log_sum


@dataclass(frozen=True)
class Family:
    """One distribution.

    Attributes:
        signature: The kind of its value, then of each argument, from `probability.KINDS`.
        make: Takes the arguments as tensors.
        implied: An int argument that only the `_rng` function is given: its place among the
            others, and how it follows from a value.
    """

    signature: str
    make: Callable[..., Distribution]
    implied: tuple[int, Callable[[Tensor], Operand]] | None = None


def _real(count: int, make: Callable[..., Distribution]) -> Family:
    return Family("reals" + " reals" * count, make)


def _logits(p: Tensor) -> Tensor | None:
    """What these are the softmax of, if they are one."""
    body = ir.unfold(p.body)
    if body.op != "exp" or body.args[0].op != "sub":
        return None
    logits, total = body.args[0].args
    is_softmax = p.axes[-1] not in total.free and is_log_sum(total)
    return Tensor(p.shape, logits) if is_softmax else None


def _categorical(p: Tensor) -> dist.Categorical:
    if (logits := _logits(p)) is not None:
        return dist.Categorical(logit=logits, first=1)
    return dist.Categorical(_simplex(p), first=1)


def _simplex(p: Tensor) -> Tensor:
    """Stan refuses weights that do not sum to 1. A softmax needs no test."""
    if _logits(p) is None:
        require(
            Simplex().contains(p), lambda: f"the probabilities must be {Simplex()}", fatal=False
        )
    return p


def _linear(x: Tensor, coefficients: Tensor, intercept: Tensor | None = None) -> Tensor:
    """The predictor of a generalised linear model, whose `x` may be one row for all."""
    rows = Value(MATRIX if x.ndim == 2 else ROW, x)
    predictor = product(
        rows, Value(MATRIX if coefficients.ndim == 2 else VECTOR, coefficients)
    ).tensor
    if intercept is None:
        return predictor
    if intercept.ndim and predictor.ndim:
        wording = "the predictor has size {}, but the intercept has size {}"
        common_extent(predictor.shape[-1], intercept.shape[0], wording)
        intercept = Tensor.build(predictor.shape[-1:], intercept.at)
    return intercept + predictor


def _columns_share(kernel: Tensor, weights: Tensor, is_factor: bool) -> Distribution:
    """Rows of a matrix that are Gaussian processes with one kernel, each at its own precision."""
    factor = kernel if is_factor else linalg.cholesky(kernel)
    scaled = Tensor.build(
        weights.shape + factor.shape, lambda k, i, j: factor.at(i, j) / ir.sqrt(weights.at(k))
    )
    return dist.MultivariateNormal(0.0, chol=scaled)


def _extent(size: Tensor) -> ir.Extent:
    (extent,) = current().shape([size.body], "a correlation matrix")
    return extent.attr if extent.op == "const" else extent


_TOTAL = (1, Tensor.sum)
_SIZE = (0, lambda matrix: matrix.shape[0])
_GLM = "predictors reals vector"

FAMILIES = {
    "normal": _real(2, dist.Normal),
    "std_normal": _real(0, lambda: dist.Normal(0.0, 1.0)),
    "student_t": _real(3, dist.StudentT),
    "cauchy": _real(2, dist.Cauchy),
    "double_exponential": _real(2, dist.Laplace),
    "logistic": _real(2, dist.Logistic),
    "gumbel": _real(2, dist.Gumbel),
    "skew_normal": _real(3, dist.SkewNormal),
    "exp_mod_normal": _real(3, dist.ExpModNormal),
    "skew_double_exponential": _real(3, dist.AsymmetricLaplace),
    "lognormal": _real(2, dist.LogNormal),
    "chi_square": _real(1, dist.ChiSquare),
    "inv_chi_square": _real(1, dist.InverseChiSquare),
    "scaled_inv_chi_square": _real(2, dist.ScaledInverseChiSquare),
    "exponential": _real(1, lambda rate: dist.Exponential(rate=rate)),
    "gamma": _real(2, lambda shape, rate: dist.Gamma(shape, rate=rate)),
    "inv_gamma": _real(2, dist.InverseGamma),
    "weibull": _real(2, lambda shape, scale: dist.Weibull(shape, scale=scale)),
    "frechet": _real(2, lambda shape, scale: dist.Frechet(shape, scale=scale)),
    "rayleigh": _real(1, dist.Rayleigh),
    "loglogistic": _real(2, lambda scale, shape: dist.LogLogistic(shape, scale=scale)),
    "pareto": _real(2, lambda least, shape: dist.Pareto(shape, least)),
    "pareto_type_2": _real(3, lambda loc, scale, shape: dist.Lomax(shape, scale, loc)),
    "wiener": _real(4, dist.Wiener),
    "beta": _real(2, dist.Beta),
    "beta_proportion": _real(2, lambda mean, kappa: dist.Beta(mean=mean, concentration=kappa)),
    "uniform": _real(2, dist.Uniform),
    "von_mises": _real(2, lambda loc, kappa: dist.VonMises(loc, kappa, periodic=True)),
    "bernoulli": Family("ints reals", dist.Bernoulli),
    "bernoulli_logit": Family("ints reals", lambda logit: dist.Bernoulli(logit=logit)),
    "binomial": Family("ints ints reals", dist.Binomial),
    "binomial_logit": Family("ints ints reals", lambda n, logit: dist.Binomial(n, logit=logit)),
    "beta_binomial": Family("ints ints reals reals", dist.BetaBinomial),
    "hypergeometric": Family("ints ints ints ints", lambda n, a, b: dist.Hypergeometric(a, b, n)),
    "discrete_range": Family("ints ints ints", dist.DiscreteUniform),
    "poisson": Family("ints reals", dist.Poisson),
    "poisson_log": Family("ints reals", lambda eta: dist.Poisson(log_rate=eta)),
    "neg_binomial": Family(
        "ints reals reals", lambda a, b: dist.NegativeBinomial(size=a, mean=a / b)
    ),
    "neg_binomial_2": Family(
        "ints reals reals", lambda mu, phi: dist.NegativeBinomial(size=phi, mean=mu)
    ),
    "neg_binomial_2_log": Family(
        "ints reals reals", lambda eta, phi: dist.NegativeBinomial(size=phi, log_mean=eta)
    ),
    "beta_neg_binomial": Family("ints reals reals reals", dist.BetaNegativeBinomial),
    "categorical": Family("ints vector", _categorical),
    "categorical_logit": Family(
        "ints vector", lambda logit: dist.Categorical(logit=logit, first=1)
    ),
    "ordered_logistic": Family(
        "ints reals vectors", lambda eta, c: dist.OrderedLogistic(eta, c, first=1)
    ),
    "ordered_probit": Family(
        "ints reals vectors", lambda eta, c: dist.OrderedProbit(eta, c, first=1)
    ),
    "multinomial": Family("counts vector", lambda p, n: dist.Multinomial(n, _simplex(p)), _TOTAL),
    "multinomial_logit": Family(
        "counts vector", lambda logit, n: dist.Multinomial(n, logit=logit), _TOTAL
    ),
    "dirichlet_multinomial": Family(
        "counts vector", lambda a, n: dist.DirichletMultinomial(n, a), _TOTAL
    ),
    "dirichlet": Family("vectors vectors", dist.Dirichlet),
    "multi_normal": Family(
        "vectors vectors matrix", lambda m, s: dist.MultivariateNormal(m, cov=s)
    ),
    "multi_normal_prec": Family(
        "vectors vectors matrix", lambda m, p: dist.MultivariateNormal(m, precision=p)
    ),
    "multi_normal_cholesky": Family(
        "vectors vectors matrix", lambda m, l: dist.MultivariateNormal(m, chol=l)
    ),
    "multi_student_t": Family("vectors real vectors matrix", dist.MultivariateStudentT),
    "multi_student_t_cholesky": Family(
        "vectors real vectors matrix", lambda df, m, l: dist.MultivariateStudentT(df, m, chol=l)
    ),
    "multi_gp": Family("rows matrix several", lambda k, w: _columns_share(k, w, is_factor=False)),
    "multi_gp_cholesky": Family(
        "rows matrix several", lambda l, w: _columns_share(l, w, is_factor=True)
    ),
    "wishart": Family("matrix real matrix", lambda df, s: dist.Wishart(df, scale=s)),
    "inv_wishart": Family("matrix real matrix", lambda df, s: dist.InverseWishart(df, scale=s)),
    "wishart_cholesky": Family(
        "matrix real matrix", lambda df, l: dist.WishartCholesky(df, chol=l)
    ),
    "inv_wishart_cholesky": Family(
        "matrix real matrix", lambda df, l: dist.InverseWishartCholesky(df, chol=l)
    ),
    "lkj_corr": Family("matrix real", lambda n, eta: dist.LKJ(_extent(n), eta), _SIZE),
    "lkj_corr_cholesky": Family(
        "matrix real", lambda n, eta: dist.LKJCholesky(_extent(n), eta), _SIZE
    ),
    "normal_id_glm": Family(
        f"reals {_GLM} reals", lambda x, a, b, sd: dist.Normal(_linear(x, b, a), sd)
    ),
    "bernoulli_logit_glm": Family(
        f"ints {_GLM}", lambda x, a, b: dist.Bernoulli(logit=_linear(x, b, a))
    ),
    "binomial_logit_glm": Family(
        f"ints ints {_GLM}", lambda n, x, a, b: dist.Binomial(n, logit=_linear(x, b, a))
    ),
    "poisson_log_glm": Family(
        f"ints {_GLM}", lambda x, a, b: dist.Poisson(log_rate=_linear(x, b, a))
    ),
    "neg_binomial_2_log_glm": Family(
        f"ints {_GLM} reals",
        lambda x, a, b, phi: dist.NegativeBinomial(size=phi, log_mean=_linear(x, b, a)),
    ),
    "ordered_logistic_glm": Family(
        "ints predictors vector vector",
        lambda x, b, c: dist.OrderedLogistic(_linear(x, b), c, first=1),
    ),
    "categorical_logit_glm": Family(
        "ints predictors vector matrix",
        lambda x, a, b: dist.Categorical(logit=_linear(x, b, a), first=1),
    ),
}
