"""Loops over rows keep their values when they are joined, parted or laid on a grid."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp
from support.compiled import assert_matches, compiled

from mixwell import ir
from mixwell.codegen.lanes import Lanes, VectorFor, accesses
from mixwell.ir import Tensor, linalg
from mixwell.ir.statements import For, every, reads_of

PERSONS, ITEMS = 40, 6


def gathered(routine):
    """The arrays that a long vector loop reads a lane at a time."""
    loops = [s for s in every(routine.statements) if isinstance(s, VectorFor)]
    return [
        buffer
        for loop in loops
        for buffer, loads in accesses(loop.body)[0].items()
        if any(Lanes.of(loop).access(buffer, load.args) == "scattered" for load in loads)
    ]


def design(kind):
    rng = np.random.default_rng(0)
    rows = rng.permutation(PERSONS * ITEMS)
    rows = {"complete": rows, "gaps": rows[25:], "repeats": np.r_[rows, rows[:9]]}[kind]
    return rows // ITEMS, rows % ITEMS, rng.normal(size=len(rows))


@pytest.mark.parametrize("kind", ["complete", "gaps", "repeats"])
def test_long_format_with_ragged_running_sums(kind):
    person, item, x = design(kind)
    counts = np.array([3, 4, 3, 5, 4, 3])
    starts = np.cumsum(counts) - counts

    def build(ability, steps):
        def term(n):
            j, i = Tensor.of(person).at(n), Tensor.of(item).at(n)
            count, start = Tensor.of(counts).at(i), Tensor.of(starts).at(i)
            gaps = Tensor.build([count], lambda k: ability.at(j) - steps.at(start + k))
            sums = linalg.cumulative_sum(gaps)
            return Tensor.of(x).at(n) * ir.log_sum_exp(count, sums.at)

        return ir.sum_over(len(x), term)

    def reference(ability, steps):
        parts = np.split(steps, starts[1:])
        return x @ [logsumexp(np.cumsum(ability[j] - parts[i])) for j, i in zip(person, item)]

    shapes = (PERSONS,), (counts.sum(),)
    if kind != "repeats":
        assert not gathered(compiled(build, *shapes).routine)
    function, point = compiled(build, *shapes), np.cos(np.arange(PERSONS + counts.sum()))
    value, slope = function(point)
    values = [reference(*np.split(point * (1 + h), [PERSONS])) for h in (0, 1e-6, -1e-6)]
    assert value == pytest.approx(values[0], rel=1e-12)
    assert slope @ point == pytest.approx((values[1] - values[2]) / 2e-6, rel=1e-6)


def test_groups_of_like_size_need_no_gather():
    person, _, x = design("gaps")

    def build(effects):
        chosen = Tensor.build([len(x)], lambda n: effects.at(Tensor.of(person).at(n)))
        return (chosen * x).apply(ir.softplus).sum()

    assert_matches(build, lambda effects: np.logaddexp(0, effects[person] * x).sum(), (PERSONS,))
    assert not gathered(compiled(build, (PERSONS,)).routine)


@ir.procedure
def smoothed(y, weight, is_carried_over):
    """Both locals are declared outside the loop over series, as older programs do."""
    level, total = ir.local(zero=True), ir.local(zero=True)
    with ir.loop(y.shape[0]) as series:
        with ir.when(~ir.const(is_carried_over) | (series % 3 > 0)):
            ir.store(level, (), 0.0)
        if not is_carried_over:
            ir.store(level, (), 0.0)
        with ir.loop(y.shape[1]) as t:
            ir.accumulate(total, (), ir.log1p(ir.square(y.at(series, t) - level[()])))
            ir.store(level, (), weight * level[()] + y.at(series, t))
    return total[()]


@pytest.mark.parametrize(("shape", "is_carried_over"), [((24, 9), 0), ((24, 9), 1), ((1, 50), 0)])
def test_terms_of_a_recurrence_run_in_lanes(shape, is_carried_over):
    y = np.random.default_rng(0).normal(size=shape)

    def build(weight):
        return smoothed(Tensor.of(y), weight.body, bool(is_carried_over))

    def reference(weight):
        level = total = 0.0
        for series, values in enumerate(y):
            level *= is_carried_over and series % 3 == 0
            for value in values:
                total += np.log1p((value - level) ** 2)
                level = weight * level + value
        return total

    assert_matches(build, reference, ())
    serial = every(s for s in compiled(build, ()).routine.statements if type(s) is For)
    operations = {node.op for statement in serial for node in ir.walk(statement.expressions)}
    assert ("log1p" in operations) == is_carried_over


def test_a_dear_term_is_taken_once_for_each_distinct_row():
    rng = np.random.default_rng(0)
    counts, x = rng.integers(4, size=(30, 7)), rng.normal(size=(30, 7))

    def build(a):
        k = Tensor.of(counts)
        return ((a * a + k).apply(ir.log) * 2.0 + (a * x + k).apply(ir.expit)).sum()

    assert_matches(build, lambda a: (2 * np.log(a * a + counts) + expit(a * x + counts)).sum(), ())
    longer = (s for s in every(compiled(build, ()).routine.statements) if isinstance(s, For))
    inside = every(loop for loop in longer if loop.index.size > 4)
    operations = {node.op for statement in inside for node in ir.walk(statement.expressions)}
    assert "expit" in operations
    assert operations.isdisjoint(["log", "mantissa_of"])


def test_a_function_of_a_choice_between_two_unknowns():
    def build(a, b):
        return ir.sum_over(20, lambda t: t * ir.log(ir.select(t < 7, a.body, ir.square(b.body))))

    value, slope = compiled(build, (), ())([2.0, -3.0])
    np.testing.assert_allclose([value, *slope], [21 * np.log(2) + 169 * np.log(9), 10.5, -338 / 3])


def test_a_convolution_down_a_column_of_data_needs_no_table_of_every_lag():
    delays = np.random.default_rng(0).normal(size=(70, 2))

    def build(x):
        def seen(t, m):
            return ir.sum_over(t + 1, lambda u: x.at(u) * Tensor.of(delays).at(t - u, m))

        return Tensor.build(delays.shape, seen).apply(ir.square).sum()

    def reference(x):
        return sum(np.square(np.convolve(x, column)[:70]).sum() for column in delays.T)

    assert_matches(build, reference, (70,))
    assert max(b.size for b in reads_of(compiled(build, (70,)).routine.statements)) <= delays.size
