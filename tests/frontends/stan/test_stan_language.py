"""What the recorded densities cannot show: structure, draws, messages and the older syntax."""

import math

import numpy as np
import pytest
from scipy import stats
from support import stan

import mixwell as mw
from mixwell import ir
from mixwell.errors import ModelError
from mixwell.frontends.stan import build
from mixwell.frontends.stan.support import page
from mixwell.ir.graph import statements_behind

DATA = "data { int N; int J; vector[N] x; vector[N] y; array[N] int count; array[N] int group;"


def distributions_in(model):
    return [(f.name, f.distribution.name, f.size) for f in model.factors if f.distribution]


def test_the_older_syntax_means_the_same(program):
    old = """# A comment
    functions { real total(real[] x) { return sum(x); } }
    data { int N; real y[N]; }
    parameters { real mu; real<lower=0> sigma; }
    model {
      real z[N];
      for (n in 1:N) z[n] <- (y[n] - mu) / sigma;
      increment_log_prob(normal_log(y, mu, sigma) + normal_ccdf_log(0, mu, sigma));
      increment_log_prob(if_else(mu<-0.1, fabs(total(z)), multiply_log(2, sigma)));
    }"""
    y, normal = np.array(stan.DATA["y"]), stats.norm(-0.5, 2)
    expected = normal.logpdf(y).sum() + normal.logsf(0) + abs(np.sum(y + 0.5) / 2) + math.log(2)
    found = mw.compile(program(old), stan.DATA).log_density([-0.5, math.log(2)])
    assert found == pytest.approx(expected)


def test_loops_and_increments_stay_factors(program):
    source = f"""{DATA} array[J] int sizes; }}
    parameters {{ real mu; real<lower=0> tau; vector[J] theta; matrix[2, 3] Z; }}
    transformed parameters {{ real lprior = normal_lpdf(mu | 0, 1) - normal_lccdf(0 | 0, tau); }}
    model {{
      vector[N] eta = x;
      int start = 1;
      for (n in 1:N) eta[n] += theta[group[n]];
      for (j in 1:J) theta[j] ~ normal(mu, tau);
      for (n in 1:N) if (count[n] > 0) target += poisson_log_lpmf(count[n] | eta[n]);
      for (j in 1:J) {{
        segment(y, start, sizes[j]) ~ cauchy(theta[j], 1);
        start += sizes[j];
      }}
      to_vector(Z) ~ std_normal();
      target += lprior + exponential_lpdf(tau | 1);
    }}"""
    model = build(program(source), stan.DATA)
    assert sorted(distributions_in(model)) == [
        ("Z", "Normal", 6),
        ("count", "Poisson", 7),
        ("mu", "Normal", 1),
        ("tau", "Exponential", 1),
        ("theta", "Normal", 4),
        ("y", "Cauchy", 11),
    ]
    assert all(unknown.prior is not None for unknown in model.unknowns)
    assert not statements_behind(b for factor in model.factors for b in factor.total.reads)


@pytest.mark.parametrize(
    "statements",
    [
        "s ~ normal(0, 1);",  # Its support is wider than the declared one.
        "s ~ exponential(1); s ~ gamma(2, 1);",
        "s ~ exponential(s);",
        "v[1] ~ normal(0, 1);",
        "v[{1, 1}] ~ normal(0, 1);",
        "v ~ normal(reverse(v), 1);",
    ],
)
def test_only_a_whole_normalised_prior_is_called_one(program, statements):
    model = build(
        program(f"parameters {{ real<lower=0> s; vector[2] v; }} model {{ {statements} }}")
    )
    assert all(unknown.prior is None for unknown in model.unknowns)


def test_the_code_does_not_grow_with_the_data():
    def nodes(copies):
        data = {"N": 11 * copies, "y": np.tile(stan.DATA["y"], copies)}
        model = build(stan.FOLDER / "programs" / "time_series.stan", data)
        totals = [factor.total for factor in model.factors]
        behind = statements_behind(buffer for total in totals for buffer in total.reads)
        return len(list(ir.walk(totals))), len(behind)

    assert nodes(2) == nodes(2000)


def test_pointwise_likelihood_has_all_that_an_observation_adds(program):
    source = f"""{DATA} }}
    parameters {{ real<lower=0, upper=1> p; real m; }}
    model {{
      m ~ normal(0, 1);
      for (n in 1:N) {{
        if (count[n] == 0) target += log_mix(p, 0, poisson_lpmf(count[n] | 2));
        else target += bernoulli_lpmf(0 | p) + poisson_lpmf(count[n] | 2);
        if (x[n] > 0) y[n] ~ normal(m, 1); else target += normal_lccdf(y[n] | m, 1);
      }}
    }}"""
    fit = mw.sample(program(source), stan.DATA, seed=1, draws=20, chains=1)
    found, p, m = fit.log_likelihood(), fit["p"][..., None], fit["m"][..., None]
    count, x, y = (np.array(stan.DATA[name]) for name in ("count", "x", "y"))
    inflated = p * (count == 0) + (1 - p) * stats.poisson.pmf(count, 2)
    np.testing.assert_allclose(found["count"], np.log(inflated))
    np.testing.assert_allclose(
        found["y"], np.where(x > 0, stats.norm.logpdf(y - m), stats.norm.logsf(y - m))
    )


def test_a_log_lik_of_the_programs_own_is_the_pointwise_likelihood():
    fit = mw.sample(
        stan.FOLDER / "programs" / "zero_inflated.stan",
        stan.DATA,
        seed=1,
        draws=5,
        warmup=5,
        chains=1,
    )
    np.testing.assert_allclose(fit.log_likelihood()["log_lik"], fit["log_lik"])


def test_generated_quantities_have_the_right_moments(program):
    source = """
    functions {
      real positive_rng(real m) { real x = -1; while (x < 0) x = normal_rng(m, 1); return x; }
      vector inside_rng() {
        while (1) {
          vector[2] u = to_vector(uniform_rng({-1, -1}, 1));
          if (dot_self(u) < 1) return u;
        }
      }
    }
    transformed data { array[2] real once; for (i in 1:2) once[i] = normal_rng(0, 1); }
    generated quantities {
      array[3] real each;
      real walk = 0;
      for (i in 1:3) { each[i] = gamma_rng(i, 2); walk += std_normal_rng(); }
      real half = positive_rng(0);
      real radius = dot_self(inside_rng());
      array[2] int counts = poisson_log_rng([0, log(3)]);
      int label = categorical_rng([0.2, 0.3, 0.5]');
      array[2] int shares = multinomial_rng([0.25, 0.75]', 8);
      array[2] vector[2] pairs = multi_normal_rng({[0, 1]', [2, 3]'}, [[1, 0.5], [0.5, 4]]);
      matrix[2, 2] R = lkj_corr_rng(2, 1);
      matrix[2, 2] moves = [[0.9, 0.1], [0.5, 0.5]];
      matrix[2, 2] H = hmm_hidden_state_prob(log([[1, 1], [1, 3]]), moves, [0.5, 0.5]');
      array[2] int path = hmm_latent_rng(log([[1, 1], [1, 3]]), moves, [0.5, 0.5]');
      real gap = once[1] - once[2];
    }"""
    fit = mw.sample(program(source), seed=1, draws=1000)
    smoothed = np.array([[1.2, 1.4], [2.0, 1.8]]) / 3.2
    expected = {
        "each": [0.5, 1, 1.5],
        "half": math.sqrt(2 / math.pi),
        "radius": 0.5,
        "counts": [1, 3],
        "label": 2.3,
        "shares": [2, 6],
        "pairs": [[0, 1], [2, 3]],
        "R": np.eye(2),
        "H": smoothed,
        "path": 1 + smoothed[1],
    }
    for name, mean in expected.items():
        error = 5 * fit[name].std((0, 1)) / math.sqrt(4000) + 1e-12
        assert (abs(fit[name].mean((0, 1)) - mean) < error).all(), name
    assert fit["walk"].var() == pytest.approx(3, abs=5 * 3 * math.sqrt(2 / 4000))
    assert np.ptp(fit["gap"]) == 0 != fit["gap"][0, 0]


def test_reject_and_constraints_reject_the_point(program):
    source = """parameters { real a; }
    transformed parameters { real<lower=-1> b = a; }
    model { if (a > 1) reject("too large"); if (a > 0.5) { int k = 0; while (k < 2) k += 1; } }"""
    density = mw.compile(program(source))
    assert [density.log_density([a]) for a in (-2, 0, 0.7, 2)] == [-math.inf, 0, 0, -math.inf]


def test_an_invalid_parameter_is_not_hidden_in_a_mixture(program):
    source = "parameters { real s; } model { target += log_sum_exp(0, normal_lpdf(1 | 0, s)); }"
    assert mw.compile(program(source)).log_density([-1]) == -math.inf


def test_fatal_error_stops_with_its_message(program):
    source = 'parameters { real a; } model { if (a > 1) fatal_error("a is ", a); }'
    with pytest.raises(ModelError, match=r"line 1.*a is 2\.5"):
        mw.compile(program(source)).log_density([2.5])


def test_a_failure_in_generated_quantities_leaves_them_nan_and_is_reported(program):
    source = """parameters { real a; } transformed parameters { real b = 2 * a; }
    model { a ~ normal(2, 1); }
    generated quantities { int n = 1; real<lower=0> x = a; }"""
    fit = mw.sample(program(source), seed=1)
    failed = fit["a"] < 0
    assert failed.any() and np.array_equal(fit["b"], 2 * fit["a"])
    assert np.array_equal(fit["x"], np.where(failed, np.nan, fit["a"]), equal_nan=True)
    assert np.array_equal(np.isnan(fit["n"]), failed)
    assert any("line 3" in p and "must be at least 0" in p for p in fit.problems)


def test_print_writes_each_time_it_is_reached(program, capsys):
    source = """transformed data { print("once %s {0} ", {1, 2}, (1.5, [[1], [2]])); }
    parameters { vector[2] v; }
    model { for (i in 1:3) if (i < 3) print(i, ": ", v[1:i]); }"""
    density = mw.compile(program(source))
    assert capsys.readouterr().err == "once %s {0} [1,2](1.5,[[1],[2]])\n"
    density.log_density_gradient([0.5, 2])
    assert capsys.readouterr().err == "1: [0.5]\n2: [0.5,2]\n"


def test_data_files_and_tuples_are_read(program, tmp_path):
    source = """data { matrix[2, 3] X; vector[1] one; array[0] int none;
      array[2] tuple(real, int) t; }
    generated quantities { real found = X[1, 2] + 10 * one[1] + 100 * t[2].1 + 1000 * t[1].2; }"""
    (tmp_path / "x.data.R").write_text(
        "X <- structure(c(1, 2, 3, 4, 5, 6), .Dim = c(2, 3))\none <- 4"
    )
    (tmp_path / "t.json").write_text('{"t": [{"1": 0, "2": 6}, {"1": 5, "2": 0}]}')
    model = build(program(source), [tmp_path / "x.data.R", tmp_path / "t.json"])
    assert model.reported[0].value.body.equals(6543)


def test_a_truncated_distribution_of_the_programs_own(program):
    source = """functions {
      real wait_lpdf(real y, real r) { return log(r) - r * y; }
      real wait_lcdf(real y, real r) { return log1m_exp(-r * y); }
    }
    parameters { real r; } model { 2.0 ~ wait(r) T[1, 4]; }"""
    expected = stats.truncexpon(b=1.5, loc=1, scale=2).logpdf(2)
    assert mw.compile(program(source)).log_density([0.5]) == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["rk45", "bdf"])
def test_an_ode_for_each_subject_and_one_that_blows_up(program, solver):
    source = f"""functions {{ vector growth(real t, vector y, real r) {{ return r * square(y); }} }}
    parameters {{ vector[3] r; }}
    model {{ for (j in 1:3)
      target += ode_{solver}_tol(growth, [1]', 0, {{j, 4}}, 1e-10, 1e-10, 1000, r[j])[1, 1]; }}"""
    density, r, t = mw.compile(program(source)), np.array([-30, 0.1, -2]), np.arange(1, 4)
    value, gradient = density.log_density_gradient(r)
    assert value == pytest.approx(np.sum(1 / (1 - r * t)), rel=1e-7)
    np.testing.assert_allclose(gradient, t / (1 - r * t) ** 2, rtol=1e-6)
    assert density.log_density([1, 0, 0]) == -math.inf


def test_the_page_of_what_is_supported_is_current():
    written = (stan.FOLDER.parents[2] / "docs" / "stan-support.md").read_text(encoding="utf-8")
    assert written == f"{page()}\n"


def test_very_unequal_groups_are_not_padded(program):
    source = """data { int J; array[J] int sizes; vector[sum(sizes)] y; }
    parameters { real a; }
    model {
      int start = 1;
      for (j in 1:J) {
        vector[sizes[j]] part = exp(a * segment(y, start, sizes[j]));
        segment(y, start, sizes[j]) ~ normal(part, 1);
        target += log_sum_exp(part);
        start += sizes[j];
      }
    }"""
    sizes = np.r_[200_000, np.ones(100_000, int)]
    y = np.random.default_rng(1).normal(size=sizes.sum())
    found = mw.compile(program(source), {"J": len(sizes), "sizes": sizes, "y": y}).log_density([0])
    assert found == pytest.approx(stats.norm.logpdf(y, 1).sum() + len(sizes) + math.log(200_000))


def test_many_single_assignments(program):
    steps = "".join(f"x[{i}] = x[{i - 1}] / 2 + j * a;" for i in range(2, 31))
    loop = f"for (j in 1:2) {{ vector[30] x; x[1] = 0; {steps} target += sum(x); }}"
    density = mw.compile(program(f"parameters {{ real a; }} model {{ {loop} }}"))
    assert density.log_density([1]) == pytest.approx(3 * np.sum(2 - 2 * 0.5 ** np.arange(30)))


def test_a_parameter_with_no_freedom(program):
    source = "parameters { real a; simplex[1] whole; } model { a ~ normal(0, 1); }"
    fit = mw.sample(program(source), seed=1)
    assert fit.converged
    assert (fit["whole"] == 1).all()


@pytest.mark.parametrize(
    ("statement", "is_censored"),
    [
        ("target += normal_lpdf(y | m, 1) - normal_lccdf(-9 | rep_vector(m, N), 9);", False),
        ("target += normal_lpdf(y | m, 1) - N * normal_lccdf(-9 | m, 9);", False),
        ("for (n in 1:N) { y[n] ~ normal(m, 1); target += -normal_lccdf(-9 | m, 9); }", False),
        ("for (n in 1:N) { y[n] ~ normal(m, 1); target += -normal_lccdf(low[n] | m, 9); }", False),
        ("target += normal_lpdf(y[:4] | m, 1); target += normal_lccdf(y[5:] | m, 1);", True),
    ],
)
def test_tails_belong_to_their_observations(program, statement, is_censored):
    source = f"""{DATA} }} transformed data {{ vector[N] low = x - x - 9; }}
    parameters {{ real m; }} model {{ m ~ normal(0, 1); {statement} }}"""
    fit = mw.sample(program(source), stan.DATA, seed=1, draws=5, warmup=5, chains=1)
    y, m = np.array(stan.DATA["y"]), fit["m"][..., None]
    expected = stats.norm.logpdf(y - m)
    if is_censored:
        expected[..., 4:] = stats.norm.logsf(y - m)[..., 4:]
    else:
        expected -= stats.norm.logsf(-9, m, 9)
    assert list(fit.log_likelihood()) == ["y"]
    np.testing.assert_allclose(fit.log_likelihood()["y"], expected)


@pytest.mark.parametrize(
    "likelihood",
    [
        "y ~ normal(m, 1); target += -N * normal_lccdf(-9 | m, 1);",
        "for (n in 1:N) if (x[n] > 0) 1 ~ bernoulli(p); "
        "else { 0 ~ bernoulli(p); y[n] ~ normal(m, 1); }",
    ],
)
def test_a_likelihood_in_several_statements_is_not_taken_in_part(program, likelihood):
    source = f"""{DATA} }}
    parameters {{ real<lower=0, upper=1> p; real m; }}
    model {{ m ~ normal(0, 1); {likelihood} }}"""
    fit = mw.sample(program(source), stan.DATA, seed=1, draws=20, chains=1)
    with pytest.raises(mw.ModelError, match="log_lik"):
        fit.log_likelihood()
    with pytest.raises(mw.ModelError, match="generated quantities"):
        fit.predict()
