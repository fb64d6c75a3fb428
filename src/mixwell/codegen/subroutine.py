"""Code that is compiled once and called, where writing it in place would need a tape per call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mixwell import ir
from mixwell.codegen.routine import Generated
from mixwell.codegen.tangents import WithTangents
from mixwell.ir import Buffer, Expr, Statement, Tensor
from mixwell.ir.arithmetic import flow
from mixwell.ir.builder import adjoint
from mixwell.ir.statements import Call, every

#: With more arguments than this that depend on unknowns, a tape is cheaper than tangents.
MOST_DIRECTIONS = 32


def subroutine(
    function: Callable[..., Tensor], arguments: Sequence[Tensor], serial: bool = False
) -> Tensor:
    """`function(*arguments)`, by a call. Its elements are NaN where one of its checks fails.

    `function` may write statements, and must read nothing but its arguments and data. The
    derivative comes from a second routine, which runs it again forwards and then backwards.
    The result has the largest shape that it can have.

    Args:
        serial: It has little use for vector lanes, which may carry its derivatives instead.
    """
    varying = [tensor for tensor in arguments if _varies(tensor)]
    moving = _moving(arguments)
    extents = [Tensor.of(e) for tensor in varying for e in tensor.shape if not isinstance(e, int)]
    steady = _Packet([tensor for tensor in varying if not _moves(tensor)] + extents)

    def received(tensor: Tensor) -> Tensor:
        if not _varies(tensor):
            return tensor
        shape = [e if isinstance(e, int) else steady.element(Tensor.of(e)) for e in tensor.shape]
        packet = moving if _moves(tensor) else steady
        return Tensor.build(shape, lambda *at: packet.element(tensor, *at))

    with ir.recording() as body:
        result = function(*map(received, arguments))
    room, inputs = _room(result), [moving.buffer, steady.buffer]
    output = Buffer("results", room)
    with ir.recording() as forward:
        ir.assign(output, Tensor(room, ir.const(math.nan)))
        ir.emit(*body)
        ir.assign(output, result)
    serial = serial and not any(isinstance(statement, Call) for statement in every(body))

    @ir.procedure
    def called() -> Tensor:
        outer = ir.local([1 + sum(buffer.size for buffer in inputs)], zero=True, once=True)
        moving.pack(outer, 0)
        steady.pack(outer, moving.buffer.size)
        if serial and moving.buffer.size and not needs_tape(arguments):
            results = _with_tangents(forward, inputs, output, outer)
        else:
            inner, weights = [*inputs, Buffer("spare", [1])], Buffer("weights", room)
            with ir.recording() as backward:
                ir.emit(*body)
                ir.add_to_result((result * ir.view(weights, result.shape)).sum())
            routine = Generated(forward, a=inner, b=[output])
            reverse = Generated(backward, a=[*inner, output, weights], gradient=inner)
            results = ir.call(routine, outer, output.size, reverse)
        return Tensor.build(room, lambda *at: results[ir.ravel(at, room)])

    return called()


def needs_tape(arguments: Sequence[Tensor]) -> bool:
    """Whether too many of their elements depend on unknowns for a subroutine to carry tangents."""
    return _moving(arguments).buffer.size > MOST_DIRECTIONS


def _moving(arguments: Sequence[Tensor]) -> _Packet:
    return _Packet([tensor for tensor in arguments if _varies(tensor) and _moves(tensor)])


def _with_tangents(
    forward: Sequence[Statement], inputs: Sequence[Buffer], output: Buffer, outer: Buffer
) -> Buffer:
    """Write a call that also finds the Jacobian, and the adjoint that multiplies by it."""
    count, size = inputs[0].size, output.size
    width = max(2 ** math.ceil(math.log2(count)), 2)
    jacobian = Buffer("jacobian", (*output.shape, width))
    tangents = {inputs[0]: Buffer.holding(np.eye(count, width)), output: jacobian}
    routine = WithTangents(forward, inputs, [jacobian, output], tangents)
    both, results = ir.local([size * (width + 1)], once=True), ir.local([size], once=True)
    with ir.when(True):
        ir.emit(Call(routine, outer, both))
        ir.assign(results, Tensor.build([size], lambda m: both[size * width + m]))
    with adjoint(), ir.loop(count) as d:

        def term(m: Expr) -> Expr:
            return ir.where_nonzero(flow(results[m]), both[width * m + d])

        ir.accumulate(outer, d, ir.sum_over(size, term))
    return results


class _Packet:
    """Tensors that are passed end to end in one buffer."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = {_identity(tensor): tensor for tensor in tensors}
        sizes = [math.prod(_room(tensor)) for tensor in self.tensors.values()]
        self.starts = dict(zip(self.tensors, np.cumsum([0, *sizes]).tolist()))
        self.buffer = Buffer("arguments", [sum(sizes)])

    def element(self, tensor: Tensor, *at: Expr) -> Expr:
        """One of a tensor's elements, as the routine reads it."""
        place = self.starts[_identity(tensor)] + ir.ravel(at, _room(tensor))
        value, span = ir.cast(self.buffer[place], tensor.type), tensor.body.span
        is_bounded = tensor.type is ir.INT and math.isfinite(sum(span))
        return ir.clip(value, *span) if is_bounded else value

    def pack(self, outer: Buffer, offset: int) -> None:
        for key, tensor in self.tensors.items():
            size = math.prod(_room(tensor))
            flat = Tensor.build(_room(tensor), tensor.at).reshape([size])
            with ir.loop(size) as k:
                ir.store(outer, offset + self.starts[key] + k, flat.at(k))


def _identity(tensor: Tensor) -> tuple[Expr, ...]:
    return (tensor.body, *tensor.axes)


def _varies(tensor: Tensor) -> bool:
    parts = (tensor.body, *map(ir.const, tensor.shape))
    return bool(tensor.free) or not all(map(ir.is_fixed, parts))


def _moves(tensor: Tensor) -> bool:
    return tensor.type is ir.FLOAT and not ir.is_fixed(tensor.body)


def _room(tensor: Tensor) -> list[int]:
    return [axis.size for axis in tensor.axes]
