"""Exact properties of the integrator, under every form of map."""

import numpy as np
import pytest
from support import targets
from support.targets import normal_target, program, started

from mixwell.kernels import steps
from mixwell.kernels.contract import call
from mixwell.kernels.hamiltonian import (
    DENSITY,
    GRADIENT,
    LEVEL,
    MOMENTUM,
    POSITION,
    UNWARPED,
    Hamiltonian,
    coefficients,
    integrate,
    part,
    renew,
)
from mixwell.kernels.metric import DENSE, DIAGONAL, LOW_RANK
from mixwell.native.frame import LANES
from mixwell.native.jit import entry

SIZE = 11


@entry
def follow(system: Hamiltonian, step: float, count: int) -> float:
    point, width = system.current, system.width
    position, gradient = part(point, POSITION, width), part(point, GRADIENT, width)
    point[DENSITY] = call(system.target.density, position, gradient)
    renew(system)
    energy = -point[LEVEL]
    for i in range(width):
        energy += part(point, MOMENTUM, width)[i] ** 2 / 2
    kick, drift = coefficients(system, step)
    after = energy
    for _ in range(count):
        after = integrate(system, point, kick, drift)
    return after - energy


class Flow:
    def __init__(self, target, form=DIAGONAL, warped=False, split=True):
        rng = np.random.default_rng(1)
        self.chain = started(program([steps.Gradient(target)], SIZE), 1)[0]
        self.system = system = self.chain._kernels[0][0].system
        system.update(split=split, lure=np.inf)
        metric, warp = system.metric, system.warp
        metric.update(form=form, rank={DIAGONAL: 0, LOW_RANK: 2, DENSE: SIZE}[form])
        metric.scale[:SIZE] = rng.uniform(0.5, 1, SIZE)
        matrix = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
        matrix += (form == DENSE) * 0.1 * rng.normal(size=matrix.shape)
        metric.columns.reshape(SIZE, -1)[:, :SIZE] = matrix
        metric.rows.reshape(SIZE, -1)[:, :SIZE] = matrix.T
        metric.stretches[:2] = 2, 0.3
        warp.active = warped
        warp.skew[:SIZE], warp.centre[:SIZE] = rng.uniform(-0.8, 0.8, (2, SIZE))
        warp.tail[:SIZE] = rng.uniform(-0.3, 0.6, SIZE).clip(0)
        warp.lean[:SIZE] = warp.tail[:SIZE] * rng.uniform(-2, 2, SIZE).clip(-1, 1)
        self.vectors = system.current[LANES:].reshape(-1, system.width)[:, :SIZE]

    def __call__(self, state, step, count):
        self.vectors[[POSITION, MOMENTUM]] = state
        self.error = follow(self.system, step, count)
        return self.vectors[[POSITION, MOMENTUM]]


START = np.random.default_rng(2).normal(size=(2, SIZE)) / 2


@pytest.fixture(
    params=[
        (form, warped, split)
        for form in (DIAGONAL, LOW_RANK, DENSE)
        for warped, split in ((False, False), (False, True), (True, True))
    ],
    ids=str,
)
def flow(request):
    return Flow(targets.target(targets.log_gammas, SIZE, [2] * SIZE), *request.param)


def test_it_is_reversible(flow):
    flip = [[1], [-1]]
    assert np.allclose(flow(flow(START, 0.2, 7) * flip, 0.2, 7) * flip, START, atol=1e-10)


@pytest.mark.parametrize("size", [1e-12, 1.0, 30.0, 1e5])
def test_the_warp_is_undone_exactly_however_far_out(size):
    flow = Flow(targets.target(targets.flat, SIZE), warped=True)
    flow(START * [[size], [0]], 1e-300, 1)
    assert np.allclose(flow.vectors[POSITION], size * START[0], rtol=1e-9, atol=1e-14)


def test_it_keeps_volume(flow):
    def derivative(count):
        def image(state):
            flow(state, 0.2, count)
            return flow.vectors[[UNWARPED if flow.system.warp.active else POSITION, MOMENTUM]]

        nudges = 1e-6 * np.eye(2 * SIZE).reshape(-1, 2, SIZE)
        return np.array([(image(START + h) - image(START - h)).ravel() / 2e-6 for h in nudges])

    assert np.linalg.det(derivative(5)) == pytest.approx(np.linalg.det(derivative(0)), rel=1e-6)


def test_its_energy_error_is_of_second_order(flow):
    errors = []
    for count in 100, 200:
        flow(START, 1 / count, count)
        errors.append(flow.error)
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("step", [0.3, np.pi / 2, 1.9])
def test_the_split_step_is_exact_for_a_normal_with_any_mean(step):
    scale = Flow(targets.target(targets.flat, SIZE)).system.metric.scale[:SIZE]
    flow = Flow(normal_target(np.full(SIZE, 3.0), np.diag(scale**2)))
    end = flow(START, step, 1)
    assert abs(flow.error) < 1e-10
    turned = np.cos(step) * (START[0] - 3) / scale + np.sin(step) * START[1]
    assert np.allclose((end[0] - 3) / scale, turned, atol=0.02)
