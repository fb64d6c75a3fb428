"""Factors as weighted squares of predictors, which are affine in the effects or made so.

A row's log density is taken as `pull * η - weight * η² / 2` in its predictor η. That is exact for
a normal row. For any other, the weight and the pull are estimates, as in the working response of
iteratively reweighted least squares (Nelder and Wedderburn, 1972).
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import permutations

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index
from mixwell.ir.derivative import is_smooth
from mixwell.model import Factor
from mixwell.planner.continuous.grouping import opened
from mixwell.planner.continuous.least_squares import as_normal
from mixwell.planner.continuous.reading import exposed, is_hidden, loads_of, roots_in
from mixwell.planner.continuous.tuning import Tuning

Cuts = dict[Buffer, list[Expr] | None]

_FEWEST_TWINS = 17  # Fewer effects gain more from plain columns, which can be joined.


@dataclass(eq=False)
class Predictor:
    """What some effects' rows depend on them through.

    Attributes:
        estimate: Gives the weight and the pull.
        effects: The buffers for which it speaks.
        exact: Whether the log density really is that parabola.
    """

    plate: tuple[Index, ...]
    value: Expr
    estimate: Callable[[], tuple[Expr, Expr]]
    effects: list[Buffer] = field(default_factory=list)
    exact: bool = False

    @cached_property
    def weight_and_pull(self) -> tuple[Expr, Expr]:
        return self.estimate()

    def loads(self, buffer: Buffer) -> list[Expr]:
        return list(loads_of(buffer, self.value)) if buffer in self.effects else []

    def is_local(self, loads: Iterable[Expr]) -> bool:
        """Whether each of these reads one element in each row, and is not under a sum."""
        return all(load.free <= set(self.plate) for load in loads)


def predictors_of(
    factor: Factor,
    effects: Sequence[Buffer],
    tuning: Tuning,
) -> tuple[list[Predictor], list[Buffer]]:
    """A factor's predictors, and the effects for which it has none."""
    plate, rest = factor.plate, [buffer for buffer in effects if buffer in factor.roots]
    predictors, hidden = [], []
    normal = as_normal(factor)
    if normal is not None and (
        type(factor.distribution) is type(normal[1]) or ir.is_fixed(normal[0])
    ):
        residual = exposed(normal[1].mean.body - normal[0], plate, rest)
        weight = opened(ir.cast(normal[1].precision.body, ir.FLOAT), plate)
        served = [b for b in rest if b not in roots_in(weight) and not is_hidden(b, residual)]
        exactly = partial(_given, weight, ir.const(0.0))
        predictors.append(Predictor(plate, residual, exactly, served, exact=True))
        rest = [buffer for buffer in rest if buffer not in served]
    if rest:
        density = exposed(factor.log_density, plate, rest)
        hidden = [buffer for buffer in rest if is_hidden(buffer, density)]
        cuts = _cuts(density, [buffer for buffer in rest if buffer not in hidden], plate)
        cuts = _raised(cuts, density, plate)
        hidden += [buffer for buffer, nodes in cuts.items() if nodes is None]
        tops = list(dict.fromkeys(node for nodes in cuts.values() for node in nodes or ()))
        seen = [buffer for buffer, nodes in cuts.items() if nodes]
        pair = tuning.pair(plate, density, *tops) if _are_twins(tops, seen) else None
        for value, weight, pull in pair or ():
            served = [buffer for buffer in seen if buffer in value.reads]
            predictors.append(Predictor(plate, value, partial(_given, weight, pull), served))
        for node in () if pair else tops:
            served = [buffer for buffer, nodes in cuts.items() if node in (nodes or ())]
            parabola_of = partial(_parabola, plate, density, node, effects, tuning)
            predictors.append(Predictor(plate, node, parabola_of, served))
    return [predictor for predictor in predictors if predictor.effects], hidden


def _given(weight: Expr, pull: Expr) -> tuple[Expr, Expr]:
    return weight, pull


def _are_twins(nodes: Sequence[Expr], effects: Sequence[Buffer]) -> bool:
    """Whether they are two separate predictors that read the effects of the same one group."""
    loads = [load for node in nodes for b in effects for load in loads_of(b, node) if load.free]
    if len(nodes) != 2 or len({load.args for load in loads}) != 1:
        return False
    a, b = nodes
    is_apart = a not in set(ir.walk([b])) and b not in set(ir.walk([a]))
    return is_apart and loads[0].attr.size >= _FEWEST_TWINS


def _parabola(
    plate: Sequence[Index],
    density: Expr,
    node: Expr,
    effects: Sequence[Buffer],
    tuning: Tuning,
) -> tuple[Expr, Expr]:
    """The weight and the pull: those of a square that was written by hand, or else estimates."""
    place = Buffer("predictor")
    slope = ir.derivative(ir.transform(density, lambda _: None, None, {node: place[()]}), place[()])
    weight = -ir.derivative(slope, place[()])
    pull = ir.Substitution({place: ir.Tensor.of(0.0)})(slope)
    if weight.equals(0) or place in weight.reads or not roots_in(weight, pull).isdisjoint(effects):
        return tuning.curve(plate, density, node)
    return ir.maximum(weight, 0.0), pull


def _cuts(density: Expr, effects: Sequence[Buffer], plate: Sequence[Index]) -> Cuts:
    """For each effect, the nodes through which all its derivatives flow."""

    def is_open(node: Expr) -> bool:
        return (is_smooth(node) or node.op == "reduce") and not node.reads.isdisjoint(effects)

    order = list(ir.walk([density], is_open))
    rank = {node: k for k, node in enumerate(order)}
    dominator: dict[Expr, Expr] = {}
    enclosed: set[Expr] = set()
    for node in filter(is_open, reversed(order)):
        for arg in node.args:
            a, b = node, dominator.get(arg, node)
            while a is not b:
                a, b = (dominator[a], b) if rank[a] < rank[b] else (a, dominator[b])
            dominator[arg] = a
            if node.op == "reduce" or node in enclosed:
                enclosed.add(arg)

    def chain(node: Expr) -> list[Expr]:
        nodes = [node]
        while nodes[-1] in dominator:
            nodes.append(dominator[nodes[-1]])
        return nodes

    loads = [node for node in order if node.op == "load" and node.attr in effects]
    highest = {}
    for load in loads:
        affine = _affine_in(load, order)
        highest[load] = [node for node in chain(load) if node in affine][-1]
    tops = {load: [n for n in chain(load) if n in highest.values()][-1] for load in loads}
    cuts: Cuts = {}
    for buffer in effects:
        nodes = [top for load, top in tops.items() if load.attr is buffer]
        usable = nodes and all(node not in enclosed and node.free <= set(plate) for node in nodes)
        cuts[buffer] = nodes if usable else None
    return cuts


def _raised(cuts: Cuts, density: Expr, plate: Sequence[Index]) -> Cuts:
    """Where one of two nodes is a term of the other, take the whole of its other use instead.

    Correlated effects are like that, since the first one is part of the second one's mean.
    """
    tops = list(dict.fromkeys(node for nodes in cuts.values() for node in nodes or ()))
    for inner, outer in permutations(tops if len(tops) == 2 else (), 2):
        if outer in _affine_in(inner, ir.walk([outer])):
            place = Buffer("outer")
            rest = ir.transform(density, lambda _: None, None, {outer: place[()]})
            found = _cuts(rest, [buffer for buffer in cuts if buffer in inner.reads], plate)
            nodes = list(dict.fromkeys(n for nodes in found.values() for n in nodes or [rest]))
            if len(nodes) == 1 and place not in nodes[0].reads:
                both = nodes[0], outer
                return {b: old and [n for n in both if b in n.reads] for b, old in cuts.items()}
    return cuts


def _affine_in(load: Expr, order: Iterable[Expr]) -> set[Expr]:
    affine, dependent = {load}, {load}
    for node in order:
        carrying = [arg in dependent for arg in node.args]
        if any(carrying):
            dependent.add(node)
            if _is_linear(node, carrying) and all(a in affine for a in node.args if a in dependent):
                affine.add(node)
    return affine


def _is_linear(node: Expr, carrying: Sequence[bool]) -> bool:
    """Whether an operation is affine in those of its arguments that are marked."""
    if node.op == "reduce":
        return node.attr[0] == "add" and not any(carrying[1:])
    if node.op in ("mul", "div", "select"):
        return not {"mul": all(carrying), "div": carrying[1], "select": carrying[0]}[node.op]
    return node.op in ("add", "sub", "neg")


@dataclass
class Line:
    """`offset + Σ slope * load`.

    Attributes:
        exact: Whether it equals the expression that it was made from.
    """

    offset: Expr
    slopes: dict[Expr, Expr] = field(default_factory=dict)
    exact: bool = True


def linearised(
    expr: Expr,
    active: Collection[Expr],
    unknown: Collection[Buffer],
    mean: Callable[[Expr], Expr],
    element: Index | None = None,
) -> Line:
    """An expression as a line in some loads, with no other use of the `unknown` buffers.

    Args:
        mean: Gives the frozen estimate of an expression.
        element: The subscript under which a sum over a buffer's elements gives its slopes.
    """
    carrying = set(active)
    for node in ir.walk([expr], lambda node: not node.reads.isdisjoint(unknown)):
        if any(arg in carrying for arg in node.args):
            carrying.add(node)
    lines: dict[Expr, Line] = {}
    exact = True

    def frozen(node: Expr) -> Expr:
        nonlocal exact
        exact = False
        return mean(node)

    def line(node: Expr) -> Line:
        if node not in lines:
            lines[node] = Line(node if roots_in(node).isdisjoint(unknown) else frozen(node))
        return lines[node]

    def is_open(node: Expr) -> bool:
        summed = node.op == "reduce" and _is_linear(node, [a in carrying for a in node.args])
        if node in carrying:
            return summed or is_smooth(node)
        # A frozen effect's location stays live, or a ridge between two locations would be cut.
        return node.op in ("add", "sub", "neg") and not node.reads.isdisjoint(unknown)

    for node in ir.walk([expr], is_open):
        if node in active:
            lines[node] = Line(ir.const(0.0), {node: ir.const(1.0)})
        elif is_open(node) and node.op == "reduce":
            lines[node] = _summed(node, line(node.args[0]), element)
        elif is_open(node) and _is_linear(node, [arg in carrying for arg in node.args]):
            lines[node] = _applied(node, [line(arg) for arg in node.args])
        elif is_open(node):
            tangent = lines[node] = Line(frozen(node))
            partials = ir.PRIMITIVES[node.op].partials(node, *node.args)  # type: ignore[misc]
            for arg, rate in zip(node.args, map(ir.const, partials)):
                if arg.type is ir.FLOAT and not ir.is_fixed(arg) and not rate.equals(0):
                    slope = frozen(rate)
                    tangent.offset += slope * (line(arg).offset - frozen(arg))
                    for load, inner in line(arg).slopes.items():
                        tangent.slopes[load] = tangent.slopes.get(load, 0.0) + slope * inner
    found = line(expr)
    return Line(found.offset, found.slopes, exact)


def _applied(node: Expr, parts: Sequence[Line]) -> Line:
    """An operation that is affine in the parts that have slopes."""
    operation = ir.PRIMITIVES[node.op]
    scaling = node.op in ("mul", "div")
    slopes = {}
    for load in dict.fromkeys(load for part in parts for load in part.slopes):
        args = [p.offset if scaling and not p.slopes else p.slopes.get(load, 0.0) for p in parts]
        if node.op == "select":
            args[0] = parts[0].offset
        slopes[load] = operation(*args)
    return Line(operation(*(part.offset for part in parts)), slopes)


def _summed(node: Expr, term: Line, element: Index | None) -> Line:
    index, (_, start, stop) = node.attr[1], node.args
    total = Line(ir.reduce("add", index, term.offset, stop, start))
    for load, slope in term.slopes.items():
        if index in load.free:
            assert element is not None
            [address] = load.args
            if index in (address - index).free:
                slope = ir.select(ir.equal(address, element), slope, 0.0)
                slope = ir.reduce("add", index, slope, stop, start)
            else:
                k = element - (address - index)
                slope = ir.select((start <= k) & (k < stop), ir.substitute(slope, {index: k}), 0.0)
            load = load.attr[element]
        else:
            slope = ir.reduce("add", index, slope, stop, start)
        total.slopes[load] = total.slopes.get(load, 0.0) + slope
    return total
