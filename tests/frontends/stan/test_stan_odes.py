"""Solutions of ODEs and their gradients, against closed forms."""

import numpy as np
import pytest
from scipy.linalg import expm
from support.compiled import finite_differences

import mixwell as mw
from mixwell.codegen import subroutine
from mixwell.ir import ode

CHAIN = """functions {{ vector drain(real t, vector y, vector k) {{
  vector[rows(y)] d = -k .* y;
  for (i in 2:rows(y)) d[i] += k[i - 1] * y[i - 1];
  return d;
}} }}
data {{ int T; array[T] real ts; vector[3] speed; }}
parameters {{ vector[3] k; real dose; }}
model {{
  array[T] vector[3] y = ode_{solver}_tol(drain, [dose, 0, 1]', 0, ts, 1e-9, 1e-9, 999, k .* speed);
  for (t in 1:T) target += sin(t) * y[t, 3] + y[t, 2];
}}"""


def assert_chain_is_solved(program, solver, speed):
    times, point = np.r_[0, np.linspace(0.01, 6, 60), 6], np.array([1.3, 0.4, 0.8, 2.0])

    def expected(x):
        rates = x[:3] * speed
        system = np.diag(rates[:2], -1) - np.diag(rates)
        path = expm(times[:, None, None] * system) @ [x[3], 0, 1]
        return np.sum(np.sin(1 + np.arange(len(times))) * path[:, 2] + path[:, 1])

    data = {"T": len(times), "ts": times, "speed": speed}
    density = mw.compile(program(CHAIN.format(solver=solver)), data)
    value, gradient = density.log_density_gradient(point)
    assert value == pytest.approx(expected(point), rel=1e-8)
    np.testing.assert_allclose(gradient, finite_differences(expected, point, 1e-4), 1e-6, 1e-6)


@pytest.mark.parametrize(("solver", "fastest"), [("rk45", 1), ("bdf", 1e6)])
def test_many_times_of_a_chain(program, solver, fastest):
    assert_chain_is_solved(program, solver, np.array([fastest, 1.0, 1.0]))


def test_a_system_too_large_to_spell_out_or_to_carry_tangents(program, monkeypatch):
    monkeypatch.setattr(subroutine, "MOST_DIRECTIONS", 0)
    monkeypatch.setattr(ode, "_MOST_SPELLED", 0)
    monkeypatch.setattr(ode, "_SMALL_SLOPE", 0)
    assert_chain_is_solved(program, "rk45", np.ones(3))


def test_a_dose_after_a_long_rest_is_not_stepped_over(program):
    source = """functions { vector drip(real t, vector y, real rate) {
      return [(t > 49.5 && t < 50.5 ? rate : 0)]'; } }
    parameters { real rate; }
    model { target += ode_rk45(drip, [0]', 0, {1, 50, 1000}, rate)[3, 1]; }"""
    value, gradient = mw.compile(program(source)).log_density_gradient([3.0])
    np.testing.assert_allclose([value, *gradient], [3, 1], rtol=1e-3)


def test_a_dose_during_a_slow_decay_is_not_stepped_over(program):
    source = """functions { vector drip(real t, vector y, real rate) {
      return -0.01 * y + (t > 40 && t < 41 ? rate : 0); } }
    parameters { real rate; }
    model { target += ode_rk45(drip, [1]', 0, linspaced_array(100, 1, 100), rate)[100, 1]; }"""
    value, gradient = mw.compile(program(source)).log_density_gradient([3.0])
    left = 100 * (np.exp(-0.59) - np.exp(-0.6))
    np.testing.assert_allclose([value, *gradient], [np.exp(-1) + 3 * left, left], rtol=1e-3)


@pytest.mark.parametrize("most_spelled", [0, 2])
def test_sensitivities_at_an_equilibrium(program, monkeypatch, most_spelled):
    monkeypatch.setattr(ode, "_MOST_SPELLED", most_spelled)
    source = """functions { vector swing(real t, vector y) { return [y[2], 9 * (1 - y[1])]'; } }
    parameters { real push; }
    model { target += ode_rk45(swing, [1 + push, 0]', 0, {20})[1, 1]; }"""
    density = mw.compile(program(source))
    for push in 0, 1e-9:
        assert density.log_density_gradient([push])[1] == pytest.approx(np.cos(60), rel=1e-4)


@pytest.mark.parametrize(("most_directions", "error"), [(32, 1e-4), (0, 1e-2)])
def test_growth_from_below_the_tolerance(program, monkeypatch, most_directions, error):
    monkeypatch.setattr(subroutine, "MOST_DIRECTIONS", most_directions)
    source = """functions { vector spread(real t, vector y) { return y .* (1 - y); } }
    parameters { real seed; }
    model { target += logit(ode_rk45(spread, [seed]', 0, {14})[1, 1]); }"""
    value = mw.compile(program(source)).log_density([1e-6])
    assert value == pytest.approx(14 + np.log(1e-6), abs=error)


def test_stiff_sensitivities_never_use_up_the_steps(program, monkeypatch):
    monkeypatch.setattr(ode, "_STIFF_SLACK", 0.0)
    source = """functions { vector follow(real t, vector y, real w) {
      return 1e5 * (cos(w * t) - y); } }
    parameters { real w; }
    model { target += ode_bdf(follow, [0]', 0, {10}, w)[1, 1]; }"""
    value, gradient = mw.compile(program(source)).log_density_gradient([1.0])
    np.testing.assert_allclose([value, *gradient], [np.cos(10), -10 * np.sin(10)], rtol=1e-4)
