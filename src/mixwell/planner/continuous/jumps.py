"""The unknowns in which the density jumps, so that a gradient misleads.

Comparisons and roundings only make a jump possible: a kink is written the same way. So each is
tried. The unknown is moved to where the outcome changes, and the factor is compared on both sides.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixwell import codegen, ir
from mixwell.errors import MixwellError
from mixwell.ir import Buffer, Expr, Tensor
from mixwell.ir.graph import is_live, statements_behind, upstream
from mixwell.ir.statements import Call, Check, WithAdjoint, every
from mixwell.model import Factor, Unknown, across
from mixwell.planner.continuous.bounds import bounds_from
from mixwell.planner.dependence import expressions_of

Point = dict[Buffer, NDArray[Any]]

_ROUNDINGS = {"floor": 0.0, "ceil": 0.0, "trunc": 0.0, "to_int": 0.0, "rint": 0.5}
_MOST_SWITCHES = 16  # For each factor.
_TRIES = 3
_SECANT_STEPS = 8
_STEP = 1e-8


def jumping(unknowns: Sequence[Unknown], factors: Sequence[Factor]) -> set[Buffer]:
    """The buffers of those unknowns in which some factor was seen to jump."""
    buffers = frozenset(unknown.buffer for unknown in unknowns)
    found: set[Buffer] = set()
    for factor in factors:
        if _is_wall(factor, unknowns):
            found |= factor.roots & buffers
        rng = np.random.default_rng(0)
        for switch in list(_switches(factor, buffers))[:_MOST_SWITCHES]:
            for buffer in ir.in_order((ir.roots_of(switch.reads) & buffers) - found):
                with np.errstate(all="ignore"):
                    if any(_jumps(factor, switch, buffer, rng) for _ in range(_TRIES)):
                        found.add(buffer)
    return found


def _is_wall(factor: Factor, unknowns: Sequence[Unknown]) -> bool:
    """Whether it is a bare constraint, and not one that becomes an unknown's bound."""
    weight = factor.value.body
    if factor.distribution is not None or weight.op != "select":
        return False
    if {branch.attr for branch in weight.args[1:] if branch.op == "const"} != {0, -math.inf}:
        return False
    alone = len(factor.roots) == 1 and any(u.buffer in factor.roots for u in unknowns)
    return not (alone and bounds_from(unknowns, [factor])[0])


def _switches(factor: Factor, buffers: frozenset[Buffer]) -> Iterator[Expr]:
    """The comparisons and roundings of the unknowns, apart from those that only rule points out."""
    expressions = expressions_of(factor)
    reads = frozenset().union(*(expr.reads for expr in expressions))
    statements = statements_behind(reads)
    if any(isinstance(statement, Call) for statement in statements):
        return  # Trying it would run the user's function, or a solver, at arbitrary points.
    sources = (buffer.source for buffer in upstream(reads, is_live))
    expressions += [source.body for source in sources if isinstance(source, ir.Definition)]
    # An algorithm that has a derivative of its own is smooth, whatever it compares on the way.
    inner = {id(s) for s in every([s for s in statements if isinstance(s, WithAdjoint)])}
    written = (s for s in statements if not isinstance(s, Check) and id(s) not in inner)
    expressions += [e for s in written for e in s.expressions]
    pending, seen = expressions[::-1], set()
    while pending:
        node = pending.pop()
        if node in seen or buffers.isdisjoint(roots := ir.roots_of(node.reads)):
            continue
        seen.add(node)
        ends = any(arg.op == "const" and math.isinf(arg.attr) for arg in node.args)
        pending += node.args[ends and node.op == "select" :]
        switches = node.op in ("less", "less_equal", *_ROUNDINGS) and node.args[0].type is ir.FLOAT
        if switches and not ends and roots <= factor.roots and not all(map(_is_count, node.args)):
            yield node


def _is_count(expr: Expr) -> bool:
    """Whether it moves only by whole steps, so that no crossing can be found by its slope."""
    return _is_count(expr.args[0]) if expr.op == "reduce" else expr.op in ("const", "to_float")


def _jumps(factor: Factor, switch: Expr, buffer: Buffer, rng: np.random.Generator) -> bool:
    point: Point = {
        root: rng.uniform(0.2, 0.8, root.shape) if root.type is ir.FLOAT else np.ones(root.shape)
        for root in ir.in_order(factor.roots)
    }
    origin, direction = point[buffer], rng.uniform(0.5, 1.0, buffer.shape)
    row = {index: int(rng.integers(index.size)) for index in ir.in_order(switch.free) if index.size}
    gap = switch.args[0] if switch.op in _ROUNDINGS else switch.args[0] - switch.args[1]

    def at(distance: float, values: Iterable[Tensor | Expr]) -> NDArray[np.float64]:
        moved = point | {buffer: origin + distance * direction}
        return np.concatenate([codegen.evaluate(v, moved).ravel() for v in values], dtype=float)

    try:
        gap = ir.substitute(gap, row)
        a, b, [before] = 0.0, 0.1, at(0.0, [gap])
        level = np.floor(abs(before) + 1) + _ROUNDINGS[switch.op] if switch.op in _ROUNDINGS else 0
        for _ in range(_SECANT_STEPS):
            [after] = at(b, [gap])
            if not abs(after - level) > 1e-12 * (1 + abs(b)) or after == before:
                break
            a, b, before = b, b - (after - level) * (b - a) / (after - before), after
        if not abs(after - level) < 1e-9 * (1 + abs(b)):
            return False
        tensors = [across(factor.plate, t) for t in factor.tensors() if t.body.reads]
        left, right, beyond = (at(b + k * _STEP * (1 + abs(b)), tensors) for k in (-1, 1, 3))
    except MixwellError:  # One of the model's own checks refuses the point.
        return False
    change = np.abs(right - left)
    smooth = 100 * np.abs(beyond - right) + 1e-5 * (1 + abs(b) + np.abs(right))
    return bool((np.isfinite(change) & (change > smooth)).any())
