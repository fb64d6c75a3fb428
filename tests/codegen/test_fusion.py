"""Merging loops changes no value, and leaves few passes over the arrays."""

import os

import numpy as np
import pytest
from support.compiled import compiled, memory
from support.programs import Writer

from mixwell import codegen, ir
from mixwell.codegen import fusion
from mixwell.ir.statements import Check, Declare, For


class Sweeps(Writer):
    """Writes whole loops over vectors of one length, which mostly keep to their own element."""

    def declare(self):
        self.sizes[1] = self.sizes[0]
        self.locals.append(ir.local(self.sizes[:1] if self.rng.random() < 0.8 else (), zero=True))

    def subscript(self, extent):
        own = self.indices and self.indices[0].size == extent and self.rng.random() < 0.9
        return self.indices[0] if own else super().subscript(extent)

    def statements(self, depth, count, passes):
        for _ in range(count):
            if self.rng.random() < 0.2:
                super().statements(3, 1, 1)
            with ir.loop(self.sizes[0]) as index:
                self.indices.append(index)
                super().statements(3, int(self.rng.integers(1, 3)), 1)
                self.indices.pop()

    def value(self, depth=1):
        return super().value(depth)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXWELL_RANDOM_PROGRAMS", 12))))
def test_random_programs(seed, monkeypatch):
    program, results = Sweeps(seed), []
    x = program.rng.normal(size=sum(buffer.size for buffer in program.inputs))
    for long in (2, 1000):
        monkeypatch.setattr(fusion, "LONG", long)
        bound = codegen.Generated(program.body, a=program.inputs, gradient=True).bind(memory())
        bound(-x, slope := np.full_like(x, np.nan))
        results.append([bound(x, slope), *slope])
    np.testing.assert_allclose(*results, rtol=1e-10, atol=1e-10)


def test_a_chain_of_arrays_and_its_adjoint_take_one_loop_and_no_array():
    def build(x):
        first = x.apply(ir.exp).stored(always=True)
        second = (first * first + x).stored(always=True)
        return (second * second * first).sum() + second.sum()

    function, x = compiled(build, [2000]), np.linspace(-1, 1, 2000)
    statements = function.routine.statements
    assert sum(isinstance(s, For) for s in statements) == 1
    assert all(s.buffer.size == 1 for s in statements if isinstance(s, Declare))
    first, second = np.exp(x), np.exp(2 * x) + x
    slope = (2 * second * first + 1) * (2 * first**2 + 1) + second**2 * first
    np.testing.assert_allclose(function(x)[1], slope)


def test_no_write_crosses_a_check():
    x, first, second = (ir.Buffer(name, [2000]) for name in ("x", "first", "second"))
    with ir.recording() as body:
        ir.assign(first, ir.Tensor.of(x))
        ir.emit(Check(x[0] > 0, ir.Fault(lambda: "negative")))
        ir.assign(second, ir.Tensor.of(x))
    out = np.zeros(4000)
    codegen.Generated(body, a=[x], b=[first, second]).bind(memory())(-np.ones(2000), out)
    assert (out[:2000] == -1).all() and not out[2000:].any()
