"""Lazy arrays: a shape, and one expression for the element at any subscripts."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixwell.errors import ModelError
from mixwell.ir import builder
from mixwell.ir.arithmetic import select
from mixwell.ir.buffer import Buffer
from mixwell.ir.expr import INT, Expr, Index, Operand, Type, cast, const, in_order
from mixwell.ir.traverse import Reduction, reduce, substitute, sum_over

Extent: TypeAlias = "int | Expr"
TensorLike: TypeAlias = "Tensor | Expr | float | NDArray[Any] | Sequence[Any]"

_CHEAP = 2  # A body that costs no more than this is recomputed rather than stored.
_definitions: weakref.WeakValueDictionary[tuple[int, ...], Buffer] = weakref.WeakValueDictionary()
_axes: weakref.WeakValueDictionary[tuple[int, int], Index] = weakref.WeakValueDictionary()


def _axis(from_end: int, size: int) -> Index:
    """All tensors share their axes, so equal tensors have one body and broadcasting is free."""
    index = _axes.get((from_end, size))
    if index is None:
        index = _axes[from_end, size] = Index(size)
    return index


def _extent(value: Operand) -> Extent:
    node = cast(value, INT)
    return int(node.attr) if node.op == "const" else node


def _elementwise(function: Callable[..., Expr], reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, *others: TensorLike) -> Tensor:
        return Tensor.map(function, *others, self) if reflected else self.apply(function, *others)

    return method


class Tensor:
    """An array that is computed only where its elements are used, so operations fuse.

    Its body may use free indices besides its own axes, such as a plate's or a loop's. An extent
    may be an integer expression with a finite upper bound. Arithmetic broadcasts as in NumPy.
    """

    __slots__ = ("axes", "body", "shape")
    __array_ufunc__ = None

    def __init__(self, shape: Sequence[Operand], body: Expr) -> None:
        """Use `build` or `of`: this takes a body that is already in terms of the shared axes."""
        self.shape = tuple(e if type(e) is int else _extent(e) for e in shape)
        self.axes = tuple(
            _axis(len(self.shape) - k, e if isinstance(e, int) else Index(e).size)
            for k, e in enumerate(self.shape)
        )
        self.body = body

    @classmethod
    def build(cls, shape: Sequence[Operand], element: Callable[..., Operand]) -> Tensor:
        """The tensor whose element at `i, j, ...` is `element(i, j, ...)`."""
        indices = [Index(extent) for extent in shape]
        return cls.over(indices, element(*indices), shape)

    @classmethod
    def over(
        cls, indices: Sequence[Index], body: Operand, shape: Sequence[Operand] | None = None
    ) -> Tensor:
        """The tensor that `body` makes as `indices` run over their ranges, or over `shape`."""
        tensor = cls([i.size for i in indices] if shape is None else shape, const(body))
        at = [0 if axis.size == 1 else axis for axis in tensor.axes]
        tensor.body = substitute(tensor.body, dict(zip(indices, at)))
        return tensor

    @classmethod
    def of(cls, value: TensorLike | Buffer) -> Tensor:
        """A tensor for a buffer, an expression, a number, or an array of numbers."""
        if isinstance(value, Tensor):
            return value
        if isinstance(value, (Expr, int, float, np.number, np.bool_)):
            return cls((), const(value))
        if isinstance(value, Buffer):
            buffer = value
            return cls.build(buffer.shape, lambda *at: buffer[at])
        array = np.asarray(value)
        if array.size and (not any(array.strides) or (array == array.flat[0]).all()):
            return cls(array.shape, const(array.flat[0].item()))
        tensor = cls.of(Buffer.holding(array))
        return tensor.astype(Type.BOOL) if array.dtype.kind == "b" else tensor

    @classmethod
    def map(cls, function: Callable[..., Operand], *operands: TensorLike) -> Tensor:
        """Broadcast a function of scalars. It must not make tensors itself: for that, `build`."""
        tensors = [cls.of(operand) for operand in operands]
        shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
        return cls(shape, const(function(*(tensor.broadcast_to(shape).body for tensor in tensors))))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return self.body.type

    @property
    def size(self) -> Extent:
        return _extent(math.prod(self.shape))  # type: ignore[arg-type]

    @property
    def free(self) -> frozenset[Index]:
        """The indices that it depends on besides its axes."""
        extents = [const(extent).free for extent in self.shape]
        return self.body.free.difference(self.axes).union(*extents)

    def at(self, *subscripts: Operand) -> Expr:
        """One element."""
        if len(subscripts) != self.ndim:
            raise IndexError(f"{len(subscripts)} subscripts for shape {self.shape}")
        return substitute(self.body, dict(zip(self.axes, subscripts)))

    def __getitem__(self, key: Operand | tuple[Operand, ...]) -> Tensor:
        """What is left after fixing the leading subscripts."""
        leading = key if isinstance(key, tuple) else (key,)
        body = substitute(self.body, dict(zip(self.axes, leading)))
        return Tensor(self.shape[len(leading) :], body)

    def rewritten(self, function: Callable[[Expr], Expr]) -> Tensor:
        """Put the body and the extents through a rewrite, such as a substitution."""
        shape = [e if isinstance(e, int) else function(e) for e in self.shape]
        return Tensor(self.shape, function(self.body)).broadcast_to(shape)

    def apply(self, function: Callable[..., Operand], *others: TensorLike) -> Tensor:
        return Tensor.map(function, self, *others)

    def astype(self, type: Type) -> Tensor:
        return Tensor(self.shape, cast(self.body, type))

    def broadcast_to(self, shape: Sequence[Operand]) -> Tensor:
        result = Tensor(shape, self.body)
        result.body = substitute(self.body, dict(zip(self.axes[::-1], result.axes[::-1])))
        return result

    def stored(self, name: str = "derived", *, always: bool = False) -> Tensor:
        """The same values, computed once into a buffer unless they are as cheap as a load."""
        body = self.body
        own = [axis for axis in self.axes if axis in body.free]
        if not always and (body.cost <= _CHEAP or not own):
            return self
        if builder.is_in_flux(body.reads, self.free):
            return _copied(self)
        indices = [*in_order(body.free.difference(own)), *own]
        key = (id(body), *map(id, indices))
        buffer = _definitions.get(key)
        if buffer is None:
            buffer = _definitions[key] = Buffer.defined(indices, body, name)
        return Tensor(self.shape, cast(buffer[tuple(indices)], body.type))

    def transpose(self, order: Sequence[int] | None = None) -> Tensor:
        axes = range(self.ndim)[::-1] if order is None else order
        return Tensor.over([self.axes[k] for k in axes], self.body, [self.shape[k] for k in axes])

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def reshape(self, shape: Sequence[Operand]) -> Tensor:
        """The same elements in C order."""

        def element(*at: Expr) -> Expr:
            return self.at(*unravel(ravel(at, shape), self.shape))

        return self if tuple(shape) == self.shape else Tensor.build(shape, element)

    def reduce(self, kind: Reduction, axes: Sequence[int] | None = None) -> Tensor:
        """Combine along these axes, or along all."""
        gone = sorted(range(self.ndim) if axes is None else (k % self.ndim for k in axes))
        fresh = {self.axes[k]: Index(self.shape[k]) for k in gone}
        body = substitute(self.body, fresh)
        for k in reversed(gone):
            body = reduce(kind, fresh[self.axes[k]], body, self.shape[k])
        kept = [k for k in range(self.ndim) if k not in gone]
        return Tensor.over([self.axes[k] for k in kept], body, [self.shape[k] for k in kept])

    def sum(self) -> Expr:
        return self.reduce("add").body

    def __matmul__(self, other: TensorLike) -> Tensor:
        """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""
        a, b = self, Tensor.of(other)
        inner = b.shape[-min(b.ndim, 2)] if b.ndim else None
        if not a.ndim or inner is None or _differ(a.shape[-1], inner):
            raise ModelError(f"shapes {a.shape} and {b.shape} do not fit in a matrix product")
        rows, columns = a.shape[-2:-1], b.shape[1:][-1:]
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = (a.stored() if columns else a).broadcast_to(batch + a.shape[-2:])
        b = (b.stored() if rows else b).broadcast_to(batch + b.shape[-2:])

        def element(*at: Expr) -> Expr:
            left, right = at[: len(batch) + len(rows)], at[len(batch) + len(rows) :]
            return sum_over(inner, lambda k: a.at(*left, k) * b.at(*at[: len(batch)], k, *right))

        return Tensor.build(batch + rows + columns, element)

    __add__, __radd__ = _elementwise(operator.add), _elementwise(operator.add, True)
    __sub__, __rsub__ = _elementwise(operator.sub), _elementwise(operator.sub, True)
    __mul__, __rmul__ = _elementwise(operator.mul), _elementwise(operator.mul, True)
    __truediv__ = _elementwise(operator.truediv)
    __rtruediv__ = _elementwise(operator.truediv, True)
    __pow__, __neg__ = _elementwise(operator.pow), _elementwise(operator.neg)

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.body})"


def _differ(a: Extent, b: Extent) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def broadcast_shapes(*shapes: Sequence[Extent]) -> tuple[Extent, ...]:
    """NumPy's rule. An extent that is known only at run time is taken to match."""
    result: list[Extent] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for k, extent in enumerate(shape, len(result) - len(shape)):
            if result[k] == 1:
                result[k] = extent
            elif extent != 1 and _differ(extent, result[k]):
                listed = " and ".join(str(tuple(shape)) for shape in shapes if shape)
                raise ModelError(f"shapes {listed} cannot be broadcast together")
    return tuple(result)


def ravel(subscripts: Sequence[Operand], shape: Sequence[Operand]) -> Expr:
    """An element's position in C order."""
    position = const(0)
    for subscript, extent in zip(subscripts, shape):
        position = position * extent + subscript
    return position


def unravel(position: Operand, shape: Sequence[Operand]) -> tuple[Expr, ...]:
    """The subscripts of the element at a position in C order."""
    rest, subscripts = const(position), []
    for extent in shape[:0:-1]:
        subscripts.append(rest % extent)
        rest //= extent
    return (rest, *subscripts[::-1]) if shape else ()


def unravel_all(positions: ArrayLike, shape: Sequence[int]) -> tuple[NDArray[np.int64], ...]:
    """The same for an array of positions.

    `np.unravel_index` of NumPy 2.4 is wrong past 8,192 positions whose last axis has length 1.
    """
    flat = np.unravel_index(np.ravel(positions), shape) if len(shape) else ()
    return tuple(along.reshape(np.shape(positions)) for along in flat)


def assign(buffer: Buffer, value: TensorLike, leading: Sequence[Operand] = ()) -> None:
    """Write statements that store a tensor, which must not read `buffer` at other elements."""
    tensor = Tensor.of(value)

    def fill(*at: Expr) -> None:
        if len(at) == tensor.ndim:
            builder.store(buffer, (*leading, *at), tensor.at(*at))
        else:
            with builder.loop(tensor.shape[len(at)]) as index:
                fill(*at, index)

    fill()


def view(buffer: Buffer, shape: Sequence[Operand]) -> Tensor:
    """The leading part of a buffer that `local(shape)` made."""
    return Tensor.build(shape, lambda *at: buffer[at])


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def procedure(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Let a function that writes statements be called anywhere, like any other on tensors.

    It may store only to its own locals, and returns a tensor, an expression or a tuple of them.
    See `builder.enclose` for where its statements go. Calls with equal arguments share a block.
    """

    calls: weakref.WeakValueDictionary[Hashable, _Call] = weakref.WeakValueDictionary()

    @functools.wraps(function)
    def enclosed(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        key = _key([*args, *kwargs, *kwargs.values()])
        if key is not None and (earlier := calls.get(key)) is not None:
            return earlier.result
        tensors = (Tensor.of(a) for a in (*args, *kwargs.values()) if isinstance(a, (Tensor, Expr)))
        with builder.batching(frozenset().union(*(tensor.free for tensor in tensors))) as body:
            result: Any = function(*args, **kwargs)
        parts = result if isinstance(result, tuple) else (result,)
        moved = builder.enclose(body, _reads(parts))
        parts = tuple(
            p.rewritten(moved) if isinstance(p, Tensor) else moved(const(p)) for p in parts
        )
        result = parts if isinstance(result, tuple) else parts[0]
        outputs = [buffer for buffer in _reads(parts) if buffer.source is not None]
        if key is not None and outputs and not builder.is_in_flux(_reads(parts)):
            calls[key] = call = _Call((args, kwargs), result)
            in_order(outputs)[-1].kept.append(call)
        return result

    return enclosed


@dataclass(eq=False)
class _Call:
    """A procedure's result, which later calls share for as long as it is in use."""

    arguments: Any
    result: Any


def _reads(values: Sequence[Tensor | Operand]) -> frozenset[Buffer]:
    tensors = [Tensor.of(value) for value in values]
    return frozenset().union(*(const(e).reads for t in tensors for e in (t.body, *t.shape)))


def _key(arguments: Sequence[Any]) -> Hashable | None:
    """What tells one call from another, unless its arguments may change or cannot be compared."""
    key: list[Hashable] = []
    for argument in arguments:
        if isinstance(argument, (Tensor, Expr)):
            tensor = Tensor.of(argument)
            if builder.is_in_flux(_reads([tensor]), tensor.free):
                return None
            key.append((id(tensor.body), *(e if type(e) is int else -id(e) for e in tensor.shape)))
        elif isinstance(argument, (int, float, str)):
            key.append(repr(argument))
        else:
            return None
    return tuple(key)


def copied(tensor: Tensor) -> Tensor:
    """The values as they are at this point of a recording."""
    buffer = builder.local(tensor.shape, tensor.type, once=True)
    assign(buffer, tensor)
    return view(buffer, tensor.shape).astype(tensor.type)


_copied = procedure(copied)


def concatenate(parts: Sequence[TensorLike]) -> Tensor:
    """Join along the first axis."""
    tensors = [Tensor.of(part) for part in parts]
    return _joined(tensors) if len(tensors) > _MOST_SELECTED else _selected(tensors)


def stack(parts: Sequence[TensorLike]) -> Tensor:
    """Join along a new first axis."""
    tensors = [Tensor.of(part) for part in parts]
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return concatenate([tensor.broadcast_to((1, *shape)) for tensor in tensors])


_MOST_SELECTED = 8  # Up to this many parts are chosen between, which keeps the result lazy.


def _selected(tensors: Sequence[Tensor]) -> Tensor:
    starts = [const(0)]
    for tensor in tensors:
        starts.append(starts[-1] + tensor.shape[0])

    def element(first: Expr, *rest: Expr) -> Expr:
        value = tensors[-1].at(first - starts[-2], *rest)
        for k in reversed(range(len(tensors) - 1)):
            value = select(first < starts[k + 1], tensors[k].at(first - starts[k], *rest), value)
        return value

    return Tensor.build((starts[-1], *tensors[0].shape[1:]), element)


@procedure
def _joined(tensors: Sequence[Tensor]) -> Tensor:
    shape = (sum((tensor.shape[0] for tensor in tensors), const(0)), *tensors[0].shape[1:])
    buffer = builder.local(shape, max(tensor.type for tensor in tensors), once=True)
    start = const(0)
    for tensor in tensors:
        if tensor.shape[0] == 1:
            assign(buffer, tensor[0], [start])
        else:
            with builder.loop(tensor.shape[0]) as row:
                assign(buffer, tensor[row], [start + row])
        start += tensor.shape[0]
    return view(buffer, shape)
