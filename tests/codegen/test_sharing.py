"""Loops in blocks give what whole loops give, with the same bits on any number of threads."""

import contextlib
import os
import time

import numpy as np
import pytest
from support.compiled import memory
from support.programs import Writer

from mixwell import codegen, ir
from mixwell.codegen import sharing
from mixwell.codegen.crew import Crew
from mixwell.ir.statements import Check

ROWS = 4003


@pytest.fixture(autouse=True)
def small_loops_are_shared(monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_COST", 500)
    monkeypatch.setattr(sharing, "_TOTALS_SHARE", 0.1)


@contextlib.contextmanager
def helped(chain, helpers):
    crew = Crew([chain], helpers)
    crew.start()
    try:
        yield
    finally:
        crew.close(20)


def compare(body, inputs, x, repeats=50):
    """Hold the routine in blocks to the whole one, and return whether it had any."""
    chain, (expected, alone, together) = memory(), np.full((3, len(x)), np.nan)
    whole = codegen.Generated(body, a=inputs, gradient=True).bind(memory())
    shared = codegen.Generated(body, a=inputs, state={}, gradient=True).bind(chain)
    shared(x[::-1].copy(), alone)  # It leaves rubbish in the common buffers.
    value = shared(x, alone)
    np.testing.assert_allclose(value, whole(x, expected), rtol=1e-11, atol=1e-9)
    np.testing.assert_allclose(alone, expected, rtol=1e-9, atol=1e-9)
    with helped(chain, 3):
        for _ in range(repeats):
            shared(-x, together)
            assert shared(x, together) == value and np.array_equal(together, alone)
    return chain.shares_work


def grouped(groups, in_order):
    def build(x, rng):
        group = rng.integers(groups, size=ROWS)
        group = ir.Tensor.of(np.sort(group) if in_order else group)
        y = ir.Tensor.of(rng.normal(size=ROWS))
        return ir.sum_over(ROWS, lambda i: ir.softplus(x.at(group.at(i)) * y.at(i)))

    return groups, build


def regression(x, rng):
    return (ir.Tensor.of(rng.normal(size=(ROWS, 12))) @ x).apply(ir.softplus).sum()


def stored_rows(x, rng):
    rows = (x * rng.normal(size=ROWS)).apply(ir.exp).stored(always=True)
    return ir.log(rows.sum()) + (rows * rows).sum()


def within_a_recurrence(x, rng):
    y, level = ir.Tensor.of(rng.normal(size=(20, ROWS))), ir.local((), zero=True)
    with ir.loop(20) as t:
        mean = ir.sum_over(ROWS, lambda i: ir.softplus(y.at(t, i) * x.at(t) - level[()])) / ROWS
        ir.store(level, (), mean)
    return level[()]


@pytest.mark.parametrize(
    ("size", "build"),
    [
        (12, regression),
        grouped(3, False),
        grouped(70, False),
        grouped(2000, True),
        (ROWS, stored_rows),
        (20, within_a_recurrence),
    ],
)
def test_blocks_add_up_to_the_loop(size, build):
    rng, x = np.random.default_rng(0), ir.Buffer("x", [size])
    with ir.recording() as body:
        ir.add_to_result(build(ir.Tensor.of(x), rng))
    assert compare(body, [x], rng.normal(size=size))


def test_a_recurrence_stays_whole():
    x = ir.Buffer("x", [ROWS])
    with ir.recording() as body:
        level = ir.local((), zero=True)
        with ir.loop(ROWS) as t:
            ir.store(level, (), ir.softplus(0.5 * level[()] - x[t]))
        ir.add_to_result(level[()])
    compare(body, [x], np.random.default_rng(0).normal(size=ROWS))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXWELL_RANDOM_PROGRAMS", 5))))
def test_random_programs(seed, monkeypatch):
    limits = {"LEAST_COST": 10, "_FEWEST_PASSES": 2, "_LARGEST_COPIED": 3, "_TOTALS_SHARE": 100}
    for name, value in limits.items():
        monkeypatch.setattr(sharing, name, value)
    program = Writer(seed)
    x = program.rng.normal(size=sum(buffer.size for buffer in program.inputs))
    with codegen.limited([8, 4, 2][seed % 3]):
        compare(program.body, program.inputs, x, repeats=3)


def checked():
    x, chain = ir.Buffer("x", [ROWS]), memory()
    with ir.recording() as body, ir.loop(ROWS) as i:
        ir.emit(Check(x[i] > 0, ir.Fault(lambda row: f"row {row:.0f}"), (ir.to_float(i),)))
        ir.add_to_result(ir.log(x[i]))
    return codegen.Generated(body, a=[x], state={}).bind(chain), chain


def test_a_check_that_fails_in_a_block_fails_the_routine():
    (bound, chain), x = checked(), np.ones(ROWS)
    assert chain.shares_work
    with helped(chain, 2):
        for row in (0, 2000, ROWS - 1):
            x[row] = -1
            assert bound(x) == -np.inf and f"row {row}" in str(bound.fault())
            x[row] = 1
            assert bound(x) == 0 and bound.fault() is None


def test_idle_helpers_sleep_and_a_chain_outlasts_them():
    (bound, chain), x = checked(), np.ones(ROWS)
    crew = Crew([chain], 2)
    crew.start()
    for _ in range(3):
        assert bound(x) == 0
        for _ in range(2000):
            if asleep := all(seat[0] for seat in crew._seats):
                break
            time.sleep(0.01)
        assert asleep
    crew.close(20)
    assert not any(thread.is_alive() for thread in crew._threads)
    assert bound(x) == 0
