"""Tests of sign that see through transforms, and the products with logarithms that use them.

`exp(u)` is positive even where it has rounded to zero. These tests fold to true for such values,
also when the transform is substituted later, and then the guards that they control disappear.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from mixwell.ir.arithmetic import equal, select
from mixwell.ir.buffer import Buffer
from mixwell.ir.elementary import log, log1p
from mixwell.ir.expr import Expr, Operand, Primitive, const
from mixwell.ir.traverse import unfold

_DEEPEST = 6


def _surely_positive(x: Expr, depth: int = _DEEPEST) -> bool:
    x = unfold(x)
    if x.op == "const":
        return bool(x.attr > 0)
    if x.op in ("exp", "expit", "softplus", "ndtr") or x.span[0] > 0:
        return True
    if x.op == "sub" and x.args[0].equals(1):
        return unfold(x.args[1]).op in ("expit", "ndtr")
    closed = x.op in ("add", "mul", "div", "sqrt", "to_float")
    return closed and depth > 0 and all(_surely_positive(arg, depth - 1) for arg in x.args)


def is_never_negative(x: Expr, stored: Callable[[Buffer], list[Expr] | None]) -> bool:
    """Whether its form shows that. It may be NaN.

    Args:
        stored: Gives all the values that are stored or added to a buffer, if they are known.
    """
    seen, pending = set(), [x]
    while pending:
        node = pending.pop()
        is_square = node.op == "mul" and node.args[0] is node.args[1]
        if node in seen or is_square or node.op in ("abs", "sqrt") or node.span[0] >= 0:
            continue
        seen.add(node)
        if _surely_positive(node) or (node.op == "const" and not node.attr < 0):
            continue
        if node.op == "load" and (values := stored(node.attr)) is not None:
            pending += values
        elif node.op == "load" and node.attr.data is not None and not (node.attr.data < 0).any():
            continue
        elif node.op == "mul" and node.args[0].op == "mul" and node.args[1] is node.args[0].args[1]:
            pending.append(node.args[0].args[0])
        elif node.op in ("add", "mul", "div", "to_float", "select", "maximum", "minimum"):
            pending += node.args
        elif node.op == "reduce":
            pending.append(node.args[0] if node.attr[0] != "maximum" else const(-1))
        else:
            return False
    return True


def _integer(x: Expr) -> Expr | None:
    x = x.args[0] if x.op == "to_float" else x
    return x if x.type.name != "FLOAT" else None


def _simpler_positive(x: Expr) -> Operand | None:
    if x.op == "sqrt":
        return is_positive(x.args[0])
    whole = _integer(x)
    return True if _surely_positive(x) else None if whole is None else whole > 0


def _simpler_nonnegative(x: Expr) -> Operand | None:
    whole = _integer(x)
    return True if _surely_positive(x) else None if whole is None else whole >= 0


is_positive: Primitive = Primitive(
    "is_positive", lambda x: x > 0, "compare", simplify=_simpler_positive, expand=lambda x: x > 0
)
is_nonnegative = Primitive(
    "is_nonnegative",
    lambda x: x >= 0,
    "compare",
    simplify=_simpler_nonnegative,
    expand=lambda x: x >= 0,
)


def _guarded(factor: Operand, argument: Operand, logarithm: Expr) -> Expr:
    factor = const(factor)
    return select(equal(factor, 0) & ~is_positive(argument), 0.0, factor * logarithm)


def times_log(factor: Operand, x: Operand) -> Expr:
    """`factor * log(x)`, which is zero where both are."""
    return _guarded(factor, x, log(x))


def log_power(exponent: Expr, logarithm: Expr) -> Expr:
    """Their product, with no guard in a loop: the exponent may be zero only as a constant."""
    return const(0.0) if exponent.equals(0) else exponent * logarithm


def times_log1m(factor: Operand, x: Operand) -> Expr:
    """`factor * log(1 - x)`, which is zero where the factor is zero and x is one."""
    return _guarded(factor, 1.0 - const(x), log1p(-const(x)))


LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
