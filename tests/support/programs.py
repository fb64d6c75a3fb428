"""Random imperative programs, and a plain interpreter that is their oracle."""

import numpy as np

from mixwell import ir
from mixwell.ir.statements import Declare, For, If, Store, While

SIZES = [2, 3, 4, 5, 9, 17, 70]


class Writer:
    """Writes a program that mutates arrays, in loops and branches, and adds to the result."""

    def __init__(self, seed, sizes=SIZES):
        self.rng = np.random.default_rng(seed)
        self.sizes = [int(n) for n in self.rng.choice(sizes, 2)]
        self.inputs = [ir.Buffer("x", shape) for shape in ((), self.sizes[:1], [3, 2])]
        self.arrays = [*self.inputs, ir.Buffer.holding(self.rng.normal(size=self.sizes))]
        self.locals, self.indices = [], []
        with ir.recording() as self.body:
            for _ in range(3):
                self.declare()
            self.statements(0, 5, 1)
            for buffer in self.locals:
                weights = self.rng.normal(size=buffer.shape)
                ir.add_to_result((ir.Tensor.of(buffer) * weights).sum())

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def declare(self):
        shape = self.pick([(), (), self.sizes[:1], self.sizes[1:], self.sizes, [3]])
        if len(self.indices) and np.prod(shape) > 20:
            shape = ()
        self.locals.append(ir.local(shape, zero=True))

    def subscript(self, extent):
        fitting = [index for index in self.indices if index.size <= extent]
        roll = self.rng.random()
        if fitting and roll < 0.6:
            index = self.pick(fitting)
            return index + int(self.rng.integers(min(extent - index.size, 2) + 1))
        if fitting and roll < 0.7:
            return self.pick([ir.maximum(self.pick(fitting) - 1, 0), extent - 1 - fitting[-1]])
        if self.indices and roll < 0.85:
            index = self.pick(self.indices)
            return ir.Buffer.holding(self.rng.integers(extent, size=index.size))[index]
        return int(self.rng.integers(extent))

    def value(self, depth=3):
        if depth == 0 or self.rng.random() < 0.15:
            buffer = self.pick(self.arrays + self.locals)
            return buffer[[self.subscript(extent) for extent in buffer.shape]]

        def inner():
            return self.value(depth - 1)

        def total(kind):
            self.indices.append(index := ir.Index(self.pick([3, min(self.sizes)])))
            body = inner()
            self.indices.pop()
            return ir.reduce(kind, index, body) / index.size

        forms = [
            lambda: 0.6 * inner() + 0.4 * inner(),
            lambda: 0.5 * inner() - 0.3,
            lambda: ir.expit(inner()) * inner(),
            lambda: inner() / (1.0 + ir.square(inner())),
            lambda: ir.log(1.5 + ir.square(inner())),
            lambda: ir.softplus(inner()) - 0.7,
            lambda: ir.select(self.condition(), inner(), inner()),
            lambda: total("add"),
            lambda: total(self.pick(["add", "maximum"])),
        ]
        return self.pick(forms)()

    def condition(self):
        if self.indices and self.rng.random() < 0.5:
            return self.pick(self.indices) > int(self.rng.integers(3))
        return self.value(0) > float(self.rng.normal(0, 0.3))

    def statements(self, depth, count, passes):
        known = len(self.locals)
        for _ in range(count):
            roll, size = self.rng.random(), self.pick(self.sizes) - int(self.rng.integers(2))
            if roll < 0.5 - 0.15 * depth and depth < 3 and passes * size < 400:
                self.loop(depth, size, passes)
            elif roll < 0.55 and depth < 3 and roll > 0.42:
                with ir.when(self.condition()):
                    self.statements(depth + 1, 1, passes)
                if self.rng.random() < 0.5:
                    with ir.otherwise():
                        self.statements(depth + 1, 1, passes)
            elif roll < 0.62 and depth:
                self.declare()
            elif roll < 0.72:
                ir.add_to_result(0.1 * self.value())
            else:
                buffer = self.pick(self.locals[-3:])
                self.write(buffer, [self.subscript(extent) for extent in buffer.shape], passes)
        if depth:
            del self.locals[known:]

    def write(self, buffer, at, passes):
        write = self.pick([ir.store, ir.accumulate])
        write(buffer, at, self.value() * (1 if write is ir.store else 1 / passes))

    def loop(self, depth, size, passes):
        roll, stop, start = self.rng.random(), size, 0
        if self.indices and roll < 0.3:
            bound = ir.minimum(self.pick(self.indices), size)
            stop, start = (bound, 0) if roll < 0.15 else (size, bound)
        if roll > 0.9:
            counter = ir.local((), ir.INT, zero=True)
            opened = ir.repeat(counter[()] < size - 1, limit=size)
        else:
            opened = ir.loop(stop, start, backwards=self.rng.random() < 0.2)
        with opened as index:
            self.indices.append(index)
            self.statements(depth + 1, int(self.rng.integers(1, 4)), passes * size)
            self.indices.pop()
            if roll > 0.9:
                ir.accumulate(counter, (), 1)


class LogWriter(Writer):
    """Its values are mostly sums and log-sum-exps, as in a forward algorithm."""

    def __init__(self, seed):
        super().__init__(seed, sizes=(3, 9, 10, 17))

    def value(self, depth=2):
        def leaf():
            buffer = self.pick(self.arrays + 3 * self.locals[-3:])
            return buffer[[self.subscript(extent) for extent in buffer.shape]]

        def steady():
            buffer = self.pick(self.arrays)
            return buffer[[self.subscript(extent) for extent in buffer.shape]]

        def term(k):
            self.indices.append(k)
            body = self.value(depth - 1) + steady()
            self.indices.pop()
            return body

        if depth == 0:
            return leaf()
        forms = [
            lambda: ir.logaddexp(self.value(depth - 1) + steady(), leaf() - 1.0),
            lambda: ir.log_sum_exp(3, term) - 1.0,
            lambda: ir.select(self.condition(), self.value(depth - 1), steady()),
            lambda: leaf() - ir.logaddexp(self.value(depth - 1), steady()),
        ]
        return self.pick(forms)()

    def statements(self, depth, count, passes):
        super().statements(depth, count, passes)
        if not depth:
            with ir.loop(max(*self.sizes, 9) - 1) as index:
                self.indices.append(index)
                for buffer in self.locals[-2:]:
                    ir.store(buffer, [self.subscript(n) for n in buffer.shape], self.value())
                self.indices.pop()

    def write(self, buffer, at, passes):
        ir.store(buffer, at, self.value())


class LinearWriter(Writer):
    """Writes one long loop of linear stores, at a few places near its index."""

    def __init__(self, seed):
        super().__init__(seed, sizes=(41, 48))

    def declare(self):
        self.locals.append(ir.local(self.pick([(), (max(self.sizes),)]), zero=True))

    def element(self, buffer):
        near = self.indices[0] + int(self.rng.integers(3))
        return [near if extent > 3 else 0 for extent in buffer.shape]

    def statements(self, depth, count, passes):
        for buffer in self.locals:
            ir.assign(buffer, ir.Tensor.of(self.rng.normal(size=buffer.shape)) * self.inputs[0][()])
        with ir.loop(min(self.sizes) - 2, backwards=self.rng.random() < 0.5) as index:
            self.indices = [index]
            for _ in range(self.rng.integers(1, 4)):
                target, given, factor = self.pick(self.locals), *map(self.pick, [self.inputs] * 2)
                source = self.pick([target, *self.locals])
                value = 0.3 * factor[self.element(factor)] * source[self.element(source)]
                write = self.pick([ir.store, ir.store, ir.accumulate])
                write(target, self.element(target), value + given[self.element(given)])


def interpret(body, arrays):
    """Run statements one scalar at a time, and return what they add to the result."""
    memory = {**arrays, ir.RESULT: np.zeros(())}

    def value(node, at):
        if node.op == "const":
            return node.attr
        if node.op == "index":
            return at[node]
        if node.op == "reduce":
            kind, index = node.attr
            span = range(value(node.args[1], at), value(node.args[2], at))
            terms = [value(node.args[0], {**at, index: k}) for k in span]
            return ir.PRIMITIVES[kind].evaluate.reduce(terms)
        args = tuple(value(arg, at) for arg in node.args)
        if node.op == "load":
            return memory.get(node.attr, node.attr.data)[args]
        return ir.PRIMITIVES[node.op].evaluate(*args)

    def run(statements, at):
        for s in statements:
            if isinstance(s, Declare):
                memory[s.buffer] = np.zeros(
                    s.buffer.shape, int if s.buffer.type is ir.INT else float
                )
            elif isinstance(s, Store):
                place = tuple(value(part, at) for part in s.at)
                memory[s.buffer][place] = (
                    value(s.value, at) + s.accumulate * memory[s.buffer][place]
                )
            elif isinstance(s, For):
                span = range(value(s.start, at), value(s.stop, at))
                for k in reversed(span) if s.backwards else span:
                    run(s.body, {**at, s.index: k})
            elif isinstance(s, If):
                run(s.then if value(s.condition, at) else s.otherwise, at)
            elif isinstance(s, While):
                k = 0
                while value(s.condition, at):
                    run(s.body, {**at, s.index: k})
                    k += 1

    run(body, {})
    return float(memory[ir.RESULT])
