"""Teaches Numba about frames, pointers and lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_origin

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from mixwell.native import frame
from mixwell.native.frame import LANES

DOUBLE, WORD, LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
BLOCK = ir.VectorType(DOUBLE, LANES)


class FrameType(types.Type):
    """The address of a frame."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        super().__init__(f"{kind.__module__}.{kind.__qualname__}")


class BlockType(types.Type):
    """`LANES` numbers in registers."""


block = BlockType("block")
register_model(FrameType)(models.OpaqueModel)


@register_model(BlockType)
class BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, BLOCK)


def numba_type(hint: Any) -> Any:
    """What an annotation means to Numba."""
    if get_origin(hint) is Annotated:
        return numba_type(hint.__origin__)
    if isinstance(hint, type) and issubclass(hint, frame.Frame):
        return FrameType(hint)
    return {
        int: types.int64,
        bool: types.boolean,
        float: types.float64,
        type(None): types.none,
        frame.Address: types.int64,
        frame.Vector: types.CPointer(types.float64),
        frame.Integers: types.CPointer(types.int64),
        frame.Stream: types.CPointer(types.uint64),
    }[hint]


@infer_getattr
class FrameFields(AttributeTemplate):
    key = FrameType

    def generic_resolve(self, owner: FrameType, name: str) -> Any:  # type: ignore[override]
        field = frame.fields(owner.kind).get(name)
        return None if field is None else numba_type(field[1])


def _field(context: Any, builder: Any, owner: FrameType, value: Any, name: str) -> tuple[Any, Any]:
    """The address and the type of a field."""
    index, hint = frame.fields(owner.kind)[name]
    kind = numba_type(hint)
    word = builder.gep(builder.bitcast(value, WORD.as_pointer()), [WORD(index)], inbounds=True)
    stored = WORD if kind == types.boolean else context.get_value_type(kind)
    return builder.bitcast(word, stored.as_pointer()), kind


@lower_getattr_generic(FrameType)
def _read(context: Any, builder: Any, owner: FrameType, value: Any, name: str) -> Any:
    place, kind = _field(context, builder, owner, value, name)
    word = builder.load(place)
    return builder.icmp_signed("!=", word, WORD(0)) if kind == types.boolean else word


@lower_setattr_generic(FrameType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    place, kind = _field(context, builder, signature.args[0], arguments[0], name)
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    builder.store(builder.zext(value, WORD) if kind == types.boolean else value, place)


def _primitive(function: Any, result: Any, *patterns: Any) -> Callable[[Any], Any]:
    """Define `function` on arguments that match `patterns`, by what it emits.

    A `result` of None stands for the type of the first argument.
    """

    def infer(*kinds: Any) -> Any:
        if len(kinds) == len(patterns) and all(map(isinstance, kinds, patterns)):
            return kinds[0] if result is None else result
        return None

    typers: dict[int, Any] = {1: lambda a: infer(a), 2: lambda a, b: infer(a, b)}
    typer = typers.get(len(patterns), lambda a, b, c, d: infer(a, b, c, d))

    def define(emit: Any) -> Any:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, *patterns)(lambda _, builder, __, values: emit(builder, *values))
        return emit

    return define


@_primitive(frame.shifted, None, types.CPointer, types.Integer)
def _shifted(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@_primitive(frame.lanes, types.CPointer(block), types.CPointer)
def _lanes(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, BLOCK.as_pointer())


def _shuffle(builder: Any, value: Any, order: Iterable[int]) -> Any:
    mask = [LANE(lane) for lane in order]
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(LANE, len(mask)), mask))


@_primitive(frame.spread, block, types.Float)
def _spread(builder: Any, value: Any) -> Any:
    if value.type == BLOCK:
        return value
    return _shuffle(builder, builder.insert_element(BLOCK(None), value, LANE(0)), [0] * LANES)


def _define_reduction(function: Any, instruction: str) -> None:
    @_primitive(function, types.float64, BlockType)
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            low = _shuffle(builder, value, range(half))
            high = _shuffle(builder, value, range(half, 2 * half))
            value = getattr(builder, instruction)(low, high)
        return builder.extract_element(value, LANE(0))


def _define_arithmetic(function: Any, instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(_spread(builder, left), _spread(builder, right))

    for patterns in (BlockType, BlockType), (types.Float, BlockType), (BlockType, types.Float):
        _primitive(function, block, *patterns)(emit)


_define_reduction(frame.total, "fadd")
_define_reduction(frame.product, "fmul")
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, "i" + _name), _instruction)


@_primitive(np.sqrt, block, BlockType)
def _square_root(builder: Any, value: Any) -> Any:
    kind = ir.FunctionType(BLOCK, [BLOCK])
    root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
    return builder.call(root, [value])


@_primitive(
    frame.invoke, types.float64, types.Integer, types.CPointer, types.CPointer, types.Integer
)
def _invoke(builder: Any, address: Any, a: Any, b: Any, owner: Any) -> Any:
    kind = ir.FunctionType(DOUBLE, [a.type, b.type, a.type])
    arguments = [a, b, builder.inttoptr(owner, a.type)]
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
