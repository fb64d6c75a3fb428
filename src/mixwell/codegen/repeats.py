"""Count a dear term once for each distinct value of the data that it reads.

The planner merges rows that are alike throughout. Here only one term of them need be, as
`lgamma(size + y[n])` is in a negative binomial regression.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mixwell import ir
from mixwell.ir import Buffer, Expr, Index, Tensor
from mixwell.ir.designs import Evaluate
from mixwell.ir.passes.terms import addition, adds_to_result, sum_of, terms_of
from mixwell.ir.statements import RESULT, Body, For, Statement, every, nest, writes_of
from mixwell.ir.tables import distinct_rows, row_keys

_FEWEST_ROWS, _MOST_ROWS = 32, 2**22
_LEAST_COST = 20  # Of one operation in the term.
_LARGEST_SHARE = 0.3  # Of the rows that may be distinct.


def count_repeats(body: Body, evaluate: Evaluate) -> Body:
    statements: list[Statement] = []
    for statement in body:
        if isinstance(statement, For) and RESULT in statement.writes:
            counter = _Counter(writes_of(every([statement])), evaluate)
            statements += [*counter.statements((statement,), ()), *counter.counted]
        else:
            statements.append(statement)
    return tuple(statements)


class _Counter:
    def __init__(self, changing: frozenset[Buffer], evaluate: Evaluate) -> None:
        self.changing, self.evaluate = changing, evaluate
        self.counted: list[Statement] = []

    def statements(self, body: Body, plate: tuple[Index, ...]) -> Body:
        kept: list[Statement] = []
        for old in body:
            if isinstance(old, For) and old.is_whole:
                inner = self.statements(old.body, (*plate, old.index))
                kept += [replace(old, body=inner)] * bool(inner)
            elif adds_to_result(old) and _FEWEST_ROWS <= _rows(plate) <= _MOST_ROWS:
                terms = terms_of(old.expressions[-1])
                rest = [
                    (scale, term) for scale, term in terms if not self._count(scale * term, plate)
                ]
                kept += [old] if len(rest) == len(terms) else addition(sum_of(rest))
            else:
                kept.append(old)
        return tuple(kept)

    def _count(self, term: Expr, plate: tuple[Index, ...]) -> bool:
        """Whether it is worth a shorter loop of its own, which it has then been given."""
        if term.cost < _LEAST_COST or not self.changing.isdisjoint(term.reads):
            return False
        keys = row_keys([term], plate)
        if not keys or not all(key.free <= set(plate) for key in keys):
            return False
        if all(index in keys for index in plate) or not _is_dear(term, plate):
            return False
        columns = [self.evaluate(Tensor.over(plate, key)).ravel() for key in keys]
        codes = distinct_rows(columns, _LARGEST_SHARE * _rows(plate))
        if codes is None:
            return False
        _, examples, counts = np.unique(codes, return_index=True, return_counts=True)
        cell = Index(len(counts))
        own = {key: Tensor.of(column[examples]).at(cell) for key, column in zip(keys, columns)}
        value = ir.transform(term, lambda _: None, lambda n: not n.free.isdisjoint(plate), own)
        self.counted += nest([cell], addition(Tensor.of(counts.astype(float)).at(cell) * value))
        return True


def _rows(plate: tuple[Index, ...]) -> int:
    return math.prod(index.size for index in plate)


def _is_dear(term: Expr, plate: tuple[Index, ...]) -> bool:
    def varies(node: Expr) -> bool:
        return not ir.is_fixed(node) and not node.free.isdisjoint(plate)

    operations = (ir.PRIMITIVES.get(node.op) for node in ir.walk([term], varies) if varies(node))
    return any(operation and operation.cost >= _LEAST_COST for operation in operations)
