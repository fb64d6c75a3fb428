"""A whole program, block by block, into a model."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mixwell import codegen, ir
from mixwell.errors import DataError, ModelError
from mixwell.frontends.stan import data as user_data
from mixwell.frontends.stan import declarations, factors, syntax
from mixwell.frontends.stan.context import Context
from mixwell.frontends.stan.declarations import Declared
from mixwell.frontends.stan.dependence import assigned
from mixwell.frontends.stan.expressions import placed
from mixwell.frontends.stan.parser import parse
from mixwell.frontends.stan.statements import Executor
from mixwell.frontends.stan.tokens import too_deep
from mixwell.frontends.stan.values import MATRIX, Tuple, Value, leaves, map_leaves
from mixwell.frontends.stan.variables import Variable
from mixwell.io import read_data
from mixwell.ir import Tensor
from mixwell.ir.expr import DTYPES
from mixwell.model import Model, Placement, Reported, Unknown

_PYTHON_FRAMES = 4000  # Enough for a program at the limit of nesting.


def build(path: str | Path, data: Any = None, seed: int = 0) -> Model:
    """The model of a Stan program with its data. `seed` fixes the draws of `transformed data`.

    Raises:
        ModelError: The program is not valid, or uses something that is not supported.
        DataError: The data do not fit their declarations.
    """
    program = parse(path)
    builder = _Builder(program, read_data(data), seed)
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_FRAMES))
    try:
        with builder.context.active():
            return builder.model()
    except RecursionError:
        raise too_deep(program.position) from None


def _named(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """Each member of a tuple under its own name, such as `pair.1`."""
    if not isinstance(tree, Tuple):
        yield name, tree
        return
    for number, member in enumerate(tree.members, 1):
        yield from _named(f"{name}.{number}", member)


class _Builder:
    def __init__(self, program: syntax.Program, data: Mapping[str, Any], seed: int) -> None:
        self.sections, self.data = program.sections, data
        self.context = Context(program.position)
        self.executor = Executor(self.context, program)
        self.unknowns: list[Unknown] = []
        self.reported: list[Reported] = []
        self.seeds = np.random.SeedSequence([seed, 1])  # Apart from the streams of the chains.

    def model(self) -> Model:
        context, executor = self.context, self.executor
        for node in self._declarations_of("data"):
            self._read(node)
        self._run_section("transformed data")
        for node in self._declarations_of("parameters"):
            with self._at(node):
                self._parameter(node)
        self._run_section("transformed parameters")
        context.section = "model"
        executor.run(syntax.Block(context.position, self.sections["model"]))
        found = [factors.of_term(term, self.unknowns, context.responses) for term in context.terms]
        checks = [factors.of_effect(effect) for effect in context.effects]
        unknowns, terms = factors.with_priors(self.unknowns, [*checks, *filter(None, found)])
        with context.writing() as generate:
            self._run_section("generated quantities")
        if not self.reported:
            raise ModelError(
                "the program has no parameters or generated quantities", context.position
            )
        scores = any(r.name == "log_lik" and r.role == "tracked" for r in self.reported)
        return Model(
            unknowns,
            terms,
            tuple(self.reported),
            tuple(generate),
            origin=1,
            data=self.data,
            log_likelihood="log_lik" if scores else None,
            loose_term=factors.loose_term(context.terms, found),
        )

    @contextmanager
    def _at(self, node: syntax.Node) -> Iterator[None]:
        self.context.position = node.position
        try:
            yield
        except ModelError as error:
            raise placed(error, node) from None

    def _declarations_of(self, section: str) -> Iterator[syntax.Declaration]:
        self.context.section = section
        for node in self.sections[section]:
            if isinstance(node, syntax.Block) and not node.statements:
                continue
            if not isinstance(node, syntax.Declaration) or node.value is not None:
                raise ModelError(f"the {section} block can only declare variables", node.position)
            yield node

    def _resolve(self, node: syntax.Declaration) -> declarations.Type:
        declared = declarations.resolve(self.executor, node.type, node.name)
        for leaf in leaves(declared):
            if not all(isinstance(extent, int) for extent in leaf.blank.shape):
                raise ModelError(f"the size of {node.name} must depend on data alone")
            if leaf.blank.is_integer and self.context.section.endswith("parameters"):
                raise ModelError(f"{node.name} cannot be an int in {self.context.section}")
        return declared

    def _check(self, node: syntax.Declaration, declared: declarations.Type) -> None:
        variables = leaves(self.executor.holder(node.name))
        for (name, leaf), variable in zip(_named(node.name, declared), variables):
            if leaf.bounds or leaf.constraint:
                leaf.check(name, variable.shared())

    def _read(self, node: syntax.Declaration) -> None:
        names = [n.name for n in self.sections["data"] if isinstance(n, syntax.Declaration)]
        with self._at(node):
            declared = self._resolve(node)
            value = user_data.read(self.data, node.name, declared, names, node.position)
            self.executor.bind(node.name, value, "data")
        try:
            self._check(node, declared)
            self._settle([], [])
        except ModelError as error:
            raise DataError(error.message, node.position) from None

    def _run_section(self, section: str) -> None:
        self.context.section = section
        is_once = section == "transformed data"
        declared = {}
        for node in self.sections[section]:
            with self._at(node), self._running_now(node) if is_once else self._at(node):
                if isinstance(node, syntax.Declaration):
                    declared[node] = self._resolve(node)
                    self.executor.declare(node, declared[node])
                else:
                    self.executor.run(node)
        for node, kind in declared.items():
            with self._at(node):
                self._check(node, kind)
                if is_once:
                    self._settle([], [])
                else:
                    self._report(node.name, "tracked")

    @contextmanager
    def _running_now(self, node: syntax.Statement) -> Iterator[None]:
        """Give the variables that a statement changes their numbers, as soon as it is built."""
        if any(
            isinstance(part, syntax.Call) and part.name.endswith("_rng") for part in node.walk()
        ):
            with self.context.writing() as body:
                yield
        else:
            body = []
            yield
        names = [node.name] if isinstance(node, syntax.Declaration) else assigned(node)
        self._settle(body, self.executor.scope.variables(names))

    def _settle(self, body: list[ir.Statement], variables: list[Variable]) -> None:
        """Run what is pending, and put numbers in place of these variables' expressions."""
        context = self.context
        lazy = [variable for variable in variables if variable.value.expr.op != "const"]
        arrays: dict[ir.Buffer, Any] = {}
        with ir.recording() as statements:
            ir.emit(*context.effects, *body)
            for variable in lazy if statements else ():
                buffer = ir.Buffer(variable.name, variable.value.shape, variable.value.tensor.type)  # type: ignore[arg-type]
                arrays[buffer] = np.empty(buffer.shape, DTYPES[buffer.type])
                ir.assign(buffer, variable.value.tensor)
        for term in context.terms:  # Each is a block that checks or prints.
            codegen.evaluate(factors.weight(term.plate, term.content, None).total)  # type: ignore[arg-type]
        context.terms.clear()
        context.effects.clear()
        if statements:
            codegen.run(statements, arrays, self.seeds.spawn(1)[0])
        results = (
            arrays.values() if statements else [codegen.evaluate(v.value.tensor) for v in lazy]
        )
        for variable, array in zip(lazy, results):
            variable.value = user_data.holding(variable.name, variable.value, array)

    def _parameter(self, node: syntax.Declaration) -> None:
        declared = self._resolve(node)
        if isinstance(declared, Tuple) and declared.depth:
            raise ModelError("an array of tuples is not supported as a parameter")
        values = iter([self._unknown(name, leaf) for name, leaf in _named(node.name, declared)])
        self.executor.bind(node.name, map_leaves(lambda _: next(values), declared), "parameters")
        self._report(node.name, "unknown")

    def _unknown(self, name: str, declared: Declared) -> Value:
        """Stan lays an unconstrained matrix out by columns, so its buffer is the transpose."""
        blank = declared.blank
        shape = tuple(axis.size for axis in blank.tensor.axes)
        if not math.prod(shape):
            return blank
        declared.check_possible(name)
        order = list(range(len(shape)))
        if blank.kind == MATRIX and declared.constraint is None:
            order[-2:] = order[:-3:-1]
        at = [ir.Index(extent) for extent in declared.batch]
        buffer = ir.Buffer(name, [shape[k] for k in order])
        plate = tuple(at[k] for k in order[: len(at)])
        placement = Placement.whole(name, at, shape[len(at) :])
        position = self.context.position
        self.unknowns.append(
            Unknown(placement, buffer, plate, declared.support(at), None, position)
        )
        return Value(blank.kind, Tensor.of(buffer).transpose(order))

    def _report(self, name: str, role: Any) -> None:
        for label, variable in _named(name, self.executor.holder(name)):
            tensor = variable.shared().tensor
            shape = tuple(axis.size for axis in tensor.axes)
            if math.prod(shape):
                generated = self.context.section == "generated quantities"
                self.reported.append(Reported(label, tensor, shape, role, generated=generated))
