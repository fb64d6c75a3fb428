"""The benchmark posteriors in NumPyro, with a whole chain of NUTS compiled as one function."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

numpyro.enable_x64()


def flat(name, support=constraints.real, shape=()):
    return sample(name, dist.ImproperUniform(support, (), shape))


def normal(y, **_):
    mu, tau = sample("mu", dist.Normal(0, 10)), sample("tau", dist.Gamma(2, 1))
    sample("y", dist.Normal(mu, tau**-0.5), obs=y)


def eight_schools(J, y, sigma, **_):
    z = sample("z", dist.Normal().expand([J]))
    theta = sample("mu", dist.Normal(0, 5)) + sample("tau", dist.HalfCauchy(5)) * z
    sample("y", dist.Normal(deterministic("theta", theta), sigma), obs=y)


def garch(y, sigma1, **_):
    mu, alpha0 = flat("mu"), flat("alpha0", constraints.positive)
    alpha1 = sample("alpha1", dist.Beta(1, 2))
    beta1 = deterministic("beta1", sample("share", dist.Uniform()) * (1 - alpha1))
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variances = jax.lax.scan(lambda v, shock: (shock + beta1 * v, v), sigma1**2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def diamonds(K, X, Y, **_):
    b = sample("b", dist.Normal().expand([K - 1]))
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + (X[:, 1:] - X[:, 1:].mean(0)) @ b
    sample(
        "Y",
        dist.Normal(mean, sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))),
        obs=Y,
    )


def hmm_example(y, **_):
    rows = [sample(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")]
    mu = flat("mu", constraints.positive_ordered_vector, (2,))

    def step(predicted, emission):
        joint = predicted * emission
        return (joint / joint.sum()) @ jnp.stack(rows), joint.sum()

    _, totals = jax.lax.scan(step, jnp.full(2, 0.5), jnp.exp(-0.5 * (y[:, None] - mu) ** 2))
    factor("y", jnp.log(totals).sum() - 0.5 * ((mu - np.array([3, 10])) ** 2).sum())


def low_dim_gauss_mix(y, **_):
    mu = flat("mu", constraints.ordered_vector, (2,))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(y) for k in range(2))
    terms = jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second)
    factor("y", terms.sum() + dist.Normal(0, 2).log_prob(mu).sum())


def wells_data(switched, arsenic, educ, **data):
    X = np.column_stack([data["dist"] / 100, arsenic, educ / 4])
    sample("y", dist.Bernoulli(logits=flat("alpha") + X @ flat("beta", shape=(3,))), obs=switched)


def gp_pois_regr(N, x, k, **_):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    cov = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(N)
    f = deterministic("f", jnp.linalg.cholesky(cov) @ sample("z", dist.Normal().expand([N])))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def radon_all(J, county_idx, log_uppm, floor_measure, log_radon, **_):
    raw = sample("alpha_raw", dist.Normal().expand([J]))
    alpha = sample("mu_alpha", dist.Normal(0, 10)) + sample("sigma_alpha", dist.HalfNormal()) * raw
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    mean = (
        deterministic("alpha", alpha)[county_idx - 1] + beta[0] * log_uppm + beta[1] * floor_measure
    )
    sample("y", dist.Normal(mean, sample("sigma_y", dist.HalfNormal())), obs=log_radon)


def irt_2pl(I, J, y, **_):
    scales = [sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")]
    theta = sample("theta", dist.Normal(0, scales[0]).expand([J]))
    a = sample("a", dist.LogNormal(0, scales[1]).expand([I]))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), scales[2]).expand([I]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def many_rows(K, X, y, **_):
    beta = sample("beta", dist.Normal(0, 5).expand([K]))
    sample("y", dist.Bernoulli(logits=sample("alpha", dist.Normal(0, 5)) + X @ beta), obs=y)


def many_effects(J, group, x, y, **_):
    z = sample("z", dist.Normal().expand([J]))
    effect = sample("mu", dist.Normal(0, 5)) + sample("sigma", dist.HalfNormal(2)) * z
    log_rate = deterministic("effect", effect)[group - 1] + sample("beta", dist.Normal(0, 5)) * x
    factor("y", (y * log_rate - jnp.exp(log_rate)).sum())


def prepare(name, data, variant, draws, chains):
    """Compiles, and returns a function from a seed to draws, seconds and leapfrog steps."""
    model, warmup = globals()[name], 1000
    if data.get("N", 0) >= 100_000:
        # On one core, JAX 0.12's fused kernels for long arrays use more memory at every step.
        os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
    made = initialize_model(jax.random.key(0), model, model_kwargs=data)
    begin, advance = hmc(made.potential_fn, algo="NUTS")

    def chain(key, start):
        state = begin(start, warmup, dense_mass=variant == "dense", rng_key=key)

        def step(state, _):
            state = advance(state)
            return state, (state.z, state.num_steps)

        points, steps = jax.lax.scan(step, state, length=warmup + draws)[1]
        kept = jax.tree.map(lambda values: values[warmup:], points)
        return jax.vmap(made.postprocess_fn)(kept), steps.sum()

    compiled = jax.jit(chain).lower(jax.random.key(0), made.param_info.z).compile()

    def run(seed):
        rng = np.random.default_rng(seed)
        keys = [jax.random.key(chains * seed + k) for k in range(chains)]
        starts = [
            jax.tree.map(lambda z: rng.uniform(-2, 2, z.shape), made.param_info.z) for _ in keys
        ]
        started = time.perf_counter()
        found, steps = zip(*jax.block_until_ready(list(map(compiled, keys, starts))))
        seconds = time.perf_counter() - started
        return (
            {key: np.stack([c[key] for c in found]) for key in found[0]},
            seconds,
            int(sum(steps)),
        )

    return run
