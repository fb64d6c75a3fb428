"""One regression with group effects, in each language, that grows in four ways.

`rows` and `effects` are sizes of its data. `variables` adds coefficients, each with a name and a
line of its own. `lines` adds steps to the calculation of its mean, and no unknowns.
"""

import numpy as np

import mixwell as mw
from mixwell import dist

#: The usual size in each way.
SIZES = {"rows": 3000, "effects": 300, "variables": 10, "lines": 5}


def data_for(rows=100, effects=5, variables=1, lines=0):
    rng = np.random.default_rng(1)
    rows = max(rows, 5 * effects, 5 * variables)
    group, x = np.arange(rows) % effects, rng.normal(size=(rows, variables))
    y = rng.normal(rng.normal(size=effects)[group] + x[:, 0])
    return {"N": rows, "J": effects, "K": variables, "group": group + 1, "x": x, "y": y}


def python_text(variables, lines):
    body = [
        'spread = mw.param("spread", dist.HalfNormal(2))',
        'tau = mw.param("tau", dist.Gamma(2, rate=1))',
        'mean = mw.param("a", dist.Normal(0, spread), shape=J)[group - 1]',
        *(
            f'mean = mean + mw.param("b{k}", dist.Normal(0, 2)) * x[:, {k}]'
            for k in range(variables)
        ),
        *["mean = mean + 0.01 * np.sin(mean)"] * lines,
        'mw.observe("y", dist.Normal(mean, precision=tau), y)',
    ]
    imports = "import numpy as np\nimport mixwell as mw\nfrom mixwell import dist\n"
    return imports + "\n    ".join(["def model(J, group, x, y):", *body])


def bugs_text(variables, lines):
    terms = " + ".join(f"b{k} * x[i, {k + 1}]" for k in range(variables))
    body = [
        "spread ~ dnorm(0, 0.25) T(0,)",
        "tau ~ dgamma(2, 1)",
        "for (j in 1:J) { a[j] ~ dnorm(0, 1 / spread^2) }",
        *(f"b{k} ~ dnorm(0, 0.25)" for k in range(variables)),
        f"for (i in 1:N) {{ m0[i] <- a[group[i]] + {terms}",
        *(f"m{k + 1}[i] <- m{k}[i] + 0.01 * sin(m{k}[i])" for k in range(lines)),
        f"y[i] ~ dnorm(m{lines}[i], tau) }}",
    ]
    return "\n".join(["model {", *body, "}"])


def stan_text(variables, lines):
    body = [
        "data { int N, J, K; array[N] int group; matrix[N, K] x; vector[N] y; }",
        "parameters { real<lower=0> spread, tau; vector[J] a;",
        *(f"real b{k};" for k in range(variables)),
        "} model { spread ~ normal(0, 2); tau ~ gamma(2, 1); a ~ normal(0, spread);",
        "vector[N] m = a[group];",
        *(f"b{k} ~ normal(0, 2); m += b{k} * x[:, {k + 1}];" for k in range(variables)),
        *["m += 0.01 * sin(m);"] * lines,
        "y ~ normal(m, inv_sqrt(tau)); }",
    ]
    return "\n".join(body)


def write_model(path, variables=1, lines=0, **_):
    """Write the model in the language of the path's ending, and return the path."""
    text = {".py": python_text, ".bug": bugs_text, ".stan": stan_text}[path.suffix]
    path.write_text(text(variables, lines) + "\n")
    return path


def python_model(variables=1, lines=0, **_):
    names = {}
    exec(python_text(variables, lines), names)
    return names["model"]


def hand_built(kind):
    """Steps for `tau` and the effects, written in one of three ways."""

    def rate(s):
        return 1 + np.sum((s.y - s.a[s.group - 1] - s.b0 * s.x[:, 0]) ** 2) / 2

    return {
        "Gibbs": [
            mw.Gibbs("tau", lambda s: dist.Gamma(2 + len(s.y) / 2, rate=rate(s))),
            mw.Gibbs("a"),
        ],
        "Metropolis": [
            mw.Metropolis("tau", lambda s: dist.LogNormal(np.log(s.tau), 0.2)),
            mw.Each(mw.RandomWalk("a")),
        ],
        "Python update": [
            mw.Update("tau", lambda s, rng: rng.gamma(2 + len(s.y) / 2, 1 / rate(s))),
            mw.Gibbs("a"),
        ],
    }[kind]
