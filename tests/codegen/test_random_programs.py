"""Whatever the passes do to a program, its value and its gradient stay the interpreter's."""

import os

import numpy as np
import pytest
from support.compiled import memory
from support.programs import LinearWriter, LogWriter, Writer, interpret

from mixwell import codegen

COUNT = int(os.environ.get("MIXWELL_RANDOM_PROGRAMS", 50))
SEEDS = {Writer: COUNT, LinearWriter: COUNT // 2, LogWriter: COUNT // 8}


@pytest.mark.parametrize(("writer", "seed"), [(w, k) for w, n in SEEDS.items() for k in range(n)])
def test_value_and_gradient(writer, seed):
    program = writer(seed)
    offsets = codegen.offsets(program.inputs)
    x, direction = program.rng.normal(size=(2, sum(buffer.size for buffer in offsets)))

    def oracle(x):
        arrays = {b: x[start : start + b.size].reshape(b.shape) for b, start in offsets.items()}
        return interpret(program.body, arrays)

    with codegen.limited([8, 4, 2][seed % 3]):
        plain, differentiated = (
            codegen.Generated(program.body, a=program.inputs, gradient=wanted).bind(memory())
            for wanted in (False, True)
        )
    expected, gradient = oracle(x), np.zeros_like(x)
    differentiated(direction, gradient)  # It leaves rubbish in the scratch space.
    found = [plain(x), differentiated(x, gradient)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    slope = (plain(x + 1e-7 * direction) - plain(x - 1e-7 * direction)) / 2e-7
    np.testing.assert_allclose(
        gradient @ direction, slope, rtol=1e-5, atol=1e-6 * (1 + abs(expected))
    )
