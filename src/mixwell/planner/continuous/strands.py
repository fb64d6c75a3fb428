"""Effects whose elements are independent given the rest, standardised one element at a time.

With precision `p` and centre `b / p` given all that comes earlier, an element is
`b / p + noise / √p`. Later effects that are nested in it are first eliminated from `p` and `b`,
so these are its marginal's. Other later effects enter as frozen estimates.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.planner.continuous.effects import Effect
from mixwell.planner.continuous.grouping import ONE, Grouping, by_rows
from mixwell.planner.continuous.predictors import Predictor, linearised
from mixwell.planner.continuous.reading import roots_in
from mixwell.planner.continuous.tuning import Tuning
from mixwell.planner.tables import Integers

_LONGEST_CHAIN = 8


@dataclass(frozen=True, eq=False)
class Strand:
    """A vector of standard variables that one stage standardises."""

    effect: Effect
    buffer: Buffer
    kind: Literal["diagonal", "dense", "banded"]

    @cached_property
    def index(self) -> Index:
        return Index(self.buffer.size)


@dataclass(frozen=True)
class Stage:
    """Some strands as an affine function of noise, given the unknowns and the strands before.

    Attributes:
        value: Gives the strands, end to end, from their noise, or their centre from None.
        noise: The inverse, as a function of the strands' buffers.
        exact: Whether the noise is exactly a standard normal, if that of later stages is.
    """

    strands: tuple[Strand, ...]
    value: Callable[[Tensor | None], Tensor]
    noise: Tensor
    log_jacobian: Expr
    exact: bool


class Rows:
    """The predictors of all the strands, and sums over their rows."""

    def __init__(self, predictors: Sequence[Predictor], tuning: Tuning) -> None:
        self.predictors, self.tuning = predictors, tuning
        self._groupings: dict[tuple[tuple[Index, ...], Expr | None], Grouping] = {}

    def of(self, *strands: Strand) -> list[Predictor]:
        """The predictors that speak for any of these strands."""
        return [p for p in self.predictors if any(s.buffer in p.effects for s in strands)]

    def is_simple(self, strand: Strand) -> bool:
        """Whether each row reads one of its elements."""
        single = all(len(p.loads(strand.buffer)) == 1 for p in self.of(strand))
        return strand.kind == "diagonal" and single

    def grouping(self, plate: tuple[Index, ...], codes: Integers, group: Index) -> Grouping:
        return Grouping(plate, codes, group, self.tuning.is_steady, self.tuning.keep)

    def whole(self, plate: tuple[Index, ...]) -> Grouping:
        return Grouping.whole(plate, is_steady=self.tuning.is_steady, keep=self.tuning.keep)

    def by_element(self, predictor: Predictor, load: Expr, strand: Strand) -> Grouping:
        """The rows by the element that a load reads."""
        key = (predictor.plate, load)
        if key not in self._groupings:
            codes = np.clip(by_rows(load.args[0], predictor.plate), 0, strand.buffer.size - 1)
            self._groupings[key] = self.grouping(predictor.plate, codes, strand.index)
        return self._groupings[key]

    def line(
        self,
        predictor: Predictor,
        active: Sequence[Expr],
        remaining: Sequence[Strand],
        element: Index | None = None,
        finest: Grouping | None = None,
    ) -> tuple[dict[Expr, Expr], Expr, Expr, bool]:
        """The slopes, the weight, the pull where the loads are zero, and whether all is exact.

        Args:
            finest: Freeze a weight that moves differently in the rows of one of these groups,
                since every sum would have to visit them all.
        """
        unknown = [strand.buffer for strand in remaining]
        line = linearised(predictor.value, active, unknown, self.tuning.mean, element)
        weight, pull = predictor.weight_and_pull
        exact = line.exact and predictor.exact
        varies = finest is not None and any(term.fine is not ONE for term in finest.terms(weight))
        if varies or not roots_in(weight).isdisjoint(unknown):
            weight, exact = self.tuning.mean(weight), False
        return line.slopes, weight, pull - weight * line.offset, exact


def held(expr: Expr, strand: Strand, name: str) -> Expr:
    """An expression over a strand's elements, computed once for each."""
    return Tensor.over([strand.index], expr).stored(name).at(strand.index)


class Nest:
    """The parabola in the first of some strands and in later ones, each nested in the one before.

    Attributes:
        size: The number of their elements.
        exact: Whether it is their very log density.
    """

    def __init__(self, strands: Sequence[Strand], rows: Rows) -> None:
        self.chain, self._parents = nested(strands, rows) if strands else ([], [])
        self.size = sum(strand.buffer.size for strand in self.chain)
        self.exact = all(strand.effect.normal for strand in self.chain)
        self._rows = rows
        # Entry [a][b], for b <= a, couples each element of strand a with its ancestor in strand b.
        self.precision = [[ir.const(0.0)] * (a + 1) for a in range(len(self.chain))]
        self.shift = [ir.const(0.0)] * len(self.chain)
        self._border = [ir.const(0.0)] * len(self.chain)

    def add(
        self, predictor: Predictor, remaining: Sequence[Strand], column: Expr | None = None
    ) -> tuple[Expr, Expr]:
        """Take in a predictor's rows, and give their weight and their pull at zero.

        Args:
            remaining: The strands that are not yet known.
            column: The slope of something else, whose coupling with these strands is wanted.
        """
        chain, rows = self.chain, self._rows
        loads = {load: a for a, s in enumerate(chain) for load in predictor.loads(s.buffer)}
        together = len(set(loads.values())) == len(loads)
        for active in [list(loads)] if together else [[load] for load in loads]:
            groupings = {
                load: rows.by_element(predictor, load, chain[loads[load]]) for load in active
            }
            finest = groupings[active[-1]] if active else None
            slopes, weight, pull, is_exact = rows.line(predictor, active, remaining, None, finest)
            self.exact &= is_exact
            for load, slope in slopes.items():
                a, total = loads[load], groupings[load].total
                self.shift[a] += total(slope * pull)
                if column is not None:
                    self._border[a] += total(weight * (slope * column))
                for other, b in loads.items():
                    if b <= a and other in slopes:
                        self.precision[a][b] += total(weight * (slope * slopes[other]))
        return weight, pull

    def eliminated(self, kept: int) -> list[tuple[Strand, Expr, Expr, Expr]]:
        """Integrate out all but the first `kept` strands, from the last backwards.

        Returns:
            Each of those, with its elements' variance, centre and coupling with the column.
        """
        found = []
        for a in reversed(range(kept, len(self.chain))):
            strand = self.chain[a]
            variance = held(1 / self.total(a), strand, "variance")
            couplings = [held(entry, strand, "coupling") for entry in self.precision[a][:a]]
            centre = held(self.shift[a] * variance, strand, "centre")
            border = held(self._border[a], strand, "border")
            for b, coupling in enumerate(couplings):
                above = self._parents[a][b], self.chain[b].index
                lift = self._rows.grouping((strand.index,), *above).summed
                self.shift[b] -= lift(coupling * centre)
                if not border.equals(0):
                    self._border[b] -= lift(coupling * border * variance)
                for c in range(b + 1):
                    self.precision[b][c] -= lift(coupling * couplings[c] * variance)
            found.append((strand, variance, centre, border))
        return found

    def total(self, a: int) -> Expr:
        """The precision of each element of a strand, with its prior's."""
        found = self.precision[a][a]
        if self.chain[a].effect.spatial:  # Its prior is among the rows.
            return ir.select(found > 0.0, found, 1.0)
        return 1.0 + ir.maximum(found, 0.0)


def diagonal_stage(remaining: Sequence[Strand], rows: Rows) -> Stage:
    """The stage for the first of the strands that remain."""
    own, nest = remaining[0], Nest(remaining, rows)
    for predictor in rows.of(*nest.chain):
        if any(predictor.loads(strand.buffer) for strand in nest.chain):
            nest.add(predictor, remaining)
    nest.eliminated(1)
    total = held(nest.total(0), own, "precision")
    scales = Tensor.over([own.index], 1 / ir.sqrt(total))
    shifts = Tensor.over([own.index], nest.shift[0])
    centres = shifts * (1 / Tensor.over([own.index], total))
    return Stage(
        (own,),
        lambda noise: centres if noise is None else (shifts * scales + noise) * scales,
        Tensor.of(own.buffer) / scales - shifts * scales,
        -0.5 * ir.sum_plate([own.index], ir.log(total)),
        nest.exact,
    )


def nested(remaining: Sequence[Strand], rows: Rows) -> tuple[list[Strand], list[list[Integers]]]:
    """The first strand and some later ones, each nested in the one before.

    Returns:
        Those, and for each the element of every earlier one that each of its elements is in.
    """

    def pairs(inner: Strand, outer: Strand) -> list[list[Integers]]:
        return [
            [rows.by_element(p, p.loads(s.buffer)[0], s).codes for s in (inner, outer)]
            for p in rows.of(inner)
            if p.loads(outer.buffer)
        ]

    chain: list[Strand] = [remaining[0]]
    parents: list[list[Integers]] = [[]]
    for strand in filter(rows.is_simple, remaining[1:]) if chain[0].kind == "diagonal" else ():
        shared = pairs(strand, chain[-1])
        is_single = all(len(p.loads(chain[0].buffer)) <= 1 for p in rows.of(strand))
        if not (shared and is_single) or len(chain) == _LONGEST_CHAIN:
            continue
        parent = np.full(strand.buffer.size, -1)
        for inner, outer in shared:
            parent[inner] = outer
        above = [*(np.where(parent < 0, -1, up[parent]) for up in parents[-1]), parent]
        if all(
            (up[inner] == outer).all()
            for earlier, up in zip(chain, above)
            for inner, outer in pairs(strand, earlier)
        ):
            chain.append(strand)
            parents.append(above)
    return chain, parents


def chosen(parts: Sequence[Expr], which: Expr) -> Expr:
    """`parts[which]`."""
    value = parts[0]
    for k, part in enumerate(parts[1:], 1):
        value = ir.select(ir.equal(which, k), part, value)
    return value
