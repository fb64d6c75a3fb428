"""Figures that a change of variables takes from warm-up, and that each chain keeps in its state.

Any finite values give a valid change of variables. Good ones give a target that is nearly normal.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mixwell import codegen, ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.native.routine import Memory, Routine
from mixwell.planner.continuous.parabolas import (
    Array,
    Curve,
    Pair,
    Probe,
    differences,
    eigenpairs,
    parabola,
)
from mixwell.planner.state import State
from mixwell.planner.tables import sizes

_MOST_NEWTON_STEPS = 30
_LONGEST_NEWTON_STEP = 2.0
_SPARSELY = 8  # A whole Hessian is taken at one visit in this many.


class Tuning:
    """Hands out tuned figures while a plan is made, and fills them for each chain."""

    def __init__(self) -> None:
        self._buffers: dict[Buffer, None] = {}
        self._measured: dict[Buffer, Tensor] = {}
        self._means: dict[tuple[Expr, tuple[int, ...]], Buffer] = {}
        self._tables: dict[Buffer, Tensor] = {}
        self._kept: dict[Expr, Expr] = {}
        self._rounds = 1  # Of filling the tables, some of which may read others.
        self._curves: list[Curve] = []
        self._pairs: list[Pair] = []
        self._probes: list[Probe] = []
        self._spectra: list[tuple[Buffer, Buffer, Buffer]] = []

    @property
    def needed(self) -> bool:
        return bool(self._buffers)

    @property
    def has_means(self) -> bool:
        return bool(self._means)

    def is_steady(self, expr: Expr) -> bool:
        """Whether it depends only on data and on tuned figures."""
        return all(root in self._buffers for buffer in expr.reads for root in buffer.roots)

    def mean(self, expr: Expr) -> Expr:
        """An estimate of the posterior mean."""
        if self.is_steady(expr):
            return expr
        indices = ir.in_order(expr.free)
        tensor = Tensor.over(indices, ir.cast(expr, ir.FLOAT))
        key = (tensor.body, tuple(sizes(indices)))
        if key not in self._means:
            self._means[key] = buffer = self._new("mean", sizes(indices))
            self._measured[buffer] = tensor
        mean = self._means[key][tuple(indices)]
        return mean > 0.5 if expr.type is ir.BOOL else ir.cast(mean, expr.type)

    def keep(self, expr: Expr) -> Expr:
        """A steady expression, worked out only when the figures change."""
        if expr.op != "load" and expr not in self._kept:
            indices = ir.in_order(expr.free)
            buffer = self._new("table", sizes(indices))
            self._tables[buffer] = Tensor.over(indices, expr)
            self._kept[expr] = buffer[tuple(indices)]
        return self._kept.get(expr, expr)

    def at_means(self, expr: Expr) -> Expr:
        """Its value at the unknowns' means. Unlike its mean, that follows the other figures."""
        moving = [
            root for root in ir.in_order(ir.roots_of(expr.reads)) if root not in self._buffers
        ]
        means = {root: Tensor.of(root).rewritten(self.mean) for root in moving}
        self._rounds = 2
        return self.keep(ir.Substitution(means)(expr))

    def spectrum(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """The eigenvalues of a steady symmetric matrix, and its eigenvectors in columns."""
        if ir.is_fixed(matrix.body):
            values, vectors = eigenpairs(codegen.evaluate(matrix))
            return Tensor.of(values), Tensor.of(vectors)
        shape = sizes(matrix.axes)
        parts = self._new("matrix", shape), self._new("values", shape[:1]), self._new("axes", shape)
        self._tables[parts[0]] = matrix
        self._spectra.append(parts)
        # The state holds the difference from the identity, so that zeros too are a rotation.
        return Tensor.of(parts[1]), Tensor.of(parts[2]) + np.eye(shape[0])

    def curve(self, plate: Sequence[Index], density: Expr, predictor: Expr) -> tuple[Expr, Expr]:
        """The weight and the pull of a row's log density in one of its nodes."""
        shape, at, place = sizes(plate), tuple(plate), Buffer("predictor")
        curve = Curve(
            self._new("weight", shape),
            self._new("pull", shape),
            *(Buffer(name, shape) for name in Curve._fields[2:]),
        )
        cut = ir.transform(density, lambda node: None, None, {predictor: place[()]})
        slope = ir.derivative(cut, place[()])
        curvature = -ir.derivative(slope, place[()])
        if curvature.equals(0):  # Straight lines with kinks: Fisher's information instead.
            curvature = slope * slope
        moved = predictor + curve.shift[at]
        back: dict[Expr, Expr] = {place[()]: moved}
        for buffer, expr in zip(curve[3:], (place[()], slope, curvature)):
            self._measured[buffer] = Tensor.over(at, ir.transform(expr, lambda _: None, None, back))
        self._curves.append(curve)
        return curve.weight[at], curve.pull[at]

    def pair(
        self, plate: Sequence[Index], density: Expr, first: Expr, second: Expr
    ) -> list[tuple[Expr, Expr, Expr]] | None:
        """Two blends of two nodes, each with its weight and pull. None if they do not interact."""
        a, b = Buffer("first")[()], Buffer("second")[()]
        cut = ir.transform(density, lambda _: None, None, {first: a, second: b})
        cross = -ir.derivative(ir.derivative(cut, a), b)
        if cross.equals(0):
            return None
        found = [self.curve(plate, density, node) for node in (first, second)]
        lean, measured = self._new("lean", sizes(plate)), Buffer("cross", sizes(plate))
        self._pairs.append(Pair(self._curves[-2], self._curves[-1], measured, lean))
        cross = ir.transform(cross, lambda _: None, None, {a: first, b: second})
        self._measured[measured] = Tensor.over(plate, cross)
        return [(first + lean[tuple(plate)] * second, *found[0]), (second, *found[1])]

    def probe(
        self, point: Tensor, argument: Buffer, density: Expr, dense: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The weight and the pull of a density in each element of its argument.

        Args:
            point: The argument's value in a chain.
            dense: Take them along the eigenvectors of the Hessian instead, and give those too.
        """
        weight, pull = self._new("weight", argument.shape), self._new("pull", argument.shape)
        axes = self._new("axes", [argument.size] * 2) if dense else None
        measured = Buffer("point", argument.shape)
        self._probes.append(Probe(weight, pull, measured, argument, density, axes))
        self._measured[measured] = point
        return Tensor.of(weight), Tensor.of(pull), None if axes is None else Tensor.of(axes)

    def settle(self, state: State, from_state: Callable[[Expr], Expr]) -> None:
        """Give the figures their places, once all have been asked for.

        Args:
            from_state: Rewrites an expression in terms of what the state holds.
        """
        self._state, self._from_state = state, from_state
        for buffer in self._buffers:
            state.add(buffer)

    def guess(self, memory: Memory) -> None:
        """Fit each row's parabola near that row's own peak, and take the means from the state."""
        measure = _Measurer(self, memory)
        found = measure()
        self._store(memory, {buffer: found[buffer] for buffer in self._means.values()})
        self._store(memory, {pair.lean: np.zeros(pair.lean.shape) for pair in self._pairs})
        for curve in self._curves:
            measure.shifts[curve.shift] -= found[curve.point]
        for _ in range(_MOST_NEWTON_STEPS if self._curves else 0):
            found, moved = measure(), False
            for curve in self._curves:
                slope, curvature = found[curve.slope], np.maximum(found[curve.curvature], 1e-300)
                if (far := slope * slope > 1.01 * curvature).any():
                    step = np.clip(slope / curvature, -_LONGEST_NEWTON_STEP, _LONGEST_NEWTON_STEP)
                    measure.shifts[curve.shift] += np.where(far, step, 0.0)
                    moved = True
            if not moved:
                break
        for curve in self._curves:
            near = found[curve.slope] ** 2 <= 1.01 * found[curve.curvature]
            parts = (np.where(near, found[part], 0.0) for part in curve[3:])
            self._store(memory, parabola(curve, *parts))
        self._refresh(memory)

    def learn(self, memory: Memory, visits: Sequence[Callable[[], object]], rows: bool) -> None:
        """Average over some states, each of which a visit puts in the chain's memory.

        Args:
            rows: Whether to fit the parabolas afresh, or only the means.
        """
        measure = _Measurer(self, memory)
        probes = list(zip(self._probes, self._gradients)) if rows else []
        gradients = [routine.bind(memory) for _, routine in probes]
        sums = np.zeros_like(measure.output)
        probed: list[list[tuple[Array, Array]]] = [[] for _ in probes]
        signs = np.random.default_rng(0)
        for count, visit in enumerate(visits):
            visit()
            found = measure()
            sums += measure.output
            for (probe, _), gradient, results in zip(probes, gradients, probed):
                point = found[probe.point].ravel()
                if probe.axes is None:
                    directions = signs.choice([-1.0, 1.0], (1, point.size))
                    slope, changes = differences(gradient, point, directions)
                    results.append((slope, changes[0] * directions[0]))  # Hutchinson (1989).
                else:
                    directions = np.eye(point.size)[: 0 if count % _SPARSELY else None]
                    results.append(differences(gradient, point, directions))
        measure.output[:] = sums / len(visits)
        self._store(memory, {buffer: found[buffer] for buffer in self._means.values()})
        for pair in self._pairs if rows else ():
            self._store(memory, {pair.lean: pair.untangle(found)})
        for curve in self._curves if rows else ():
            self._store(memory, parabola(curve, *(found[part] for part in curve[3:])))
        for (probe, _), results in zip(probes, probed):
            point, slope = found[probe.point].ravel(), np.mean([r[0] for r in results], axis=0)
            curvature = np.mean([r[1] for r in results if r[1].size], axis=0)
            if probe.axes is not None:
                curvature, axes = eigenpairs((curvature + curvature.T) / 2)
                point, slope = point @ axes, slope @ axes
                self._store(memory, {probe.axes: axes})
            self._store(memory, parabola(probe, point, slope, curvature))
        self._refresh(memory)

    @property
    def routines(self) -> list[Routine]:
        return [self._measure, self._fill, *self._gradients] if self.needed else []

    def _new(self, name: str, shape: Sequence[int]) -> Buffer:
        self._buffers[buffer := Buffer(name, shape)] = None
        return buffer

    def _store(self, memory: Memory, values: dict[Buffer, Array]) -> None:
        for buffer, array in values.items():
            self._state.view(memory, buffer)[...] = np.where(
                np.isfinite(array), array, 0.0
            ).reshape(buffer.shape)

    def _refresh(self, memory: Memory) -> None:
        if self._tables:
            fill = self._fill.bind(memory)
            for _ in range(self._rounds):
                fill()
        for matrix, values, vectors in self._spectra:
            found, axes = eigenpairs(self._state.view(memory, matrix))
            self._store(memory, {values: found, vectors: axes - np.eye(len(axes))})

    @cached_property
    def _measure(self) -> Routine:
        measured = {b: tensor.rewritten(self._from_state) for b, tensor in self._measured.items()}
        with ir.recording() as body:
            for buffer, tensor in measured.items():
                ir.assign(buffer, tensor)
        return self._state.routine(
            body, a=[c.shift for c in self._curves], b=list(measured), seldom=True
        )

    @cached_property
    def _fill(self) -> Routine:
        with ir.recording() as body:
            for buffer, tensor in self._tables.items():
                ir.assign(buffer, tensor)
        return self._state.routine(body, seldom=True)

    @cached_property
    def _gradients(self) -> list[Routine]:
        routines: list[Routine] = []
        for probe in self._probes:
            with ir.recording() as body:
                ir.add_to_result(probe.density)
            routines.append(self._state.routine(body, a=[probe.argument], gradient=True))
        return routines


class _Measurer:
    """Evaluates all that is measured, at one chain's state. Each call overwrites the last."""

    def __init__(self, tuning: Tuning, memory: Memory) -> None:
        self._bound = tuning._measure.bind(memory)
        self._input, self.shifts = _laid_out([curve.shift for curve in tuning._curves])
        self.output, self._found = _laid_out(list(tuning._measured))

    def __call__(self) -> dict[Buffer, Array]:
        self._bound(self._input, self.output)
        return self._found


def _laid_out(buffers: Sequence[Buffer]) -> tuple[Array, dict[Buffer, Array]]:
    """One vector for some buffers, and the part of it for each."""
    flat = np.zeros(1 + sum(buffer.size for buffer in buffers))
    places = codegen.offsets(buffers).items()
    return flat, {b: flat[first : first + b.size].reshape(b.shape) for b, first in places}
