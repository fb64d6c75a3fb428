"""The primitives that are single instructions, with their derivatives and simplifications."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mixwell.ir.expr import (
    BOOL,
    FLOAT,
    INT,
    UNBOUNDED,
    Expr,
    Operand,
    Primitive,
    Span,
    cast,
    const,
)


def affine(expr: Expr) -> tuple[dict[Expr, int], int]:
    """An integer expression as coefficients of its other parts, and a constant."""
    return _combined((expr, 1))


def _combined(*parts: tuple[Expr, int]) -> tuple[dict[Expr, int], int]:
    terms: dict[Expr, int] = {}
    offset = 0
    pending = list(reversed(parts))
    while pending:
        node, scale = pending.pop()
        if node.op == "const":
            offset += scale * node.attr
        elif node.op == "add":
            pending += [(node.args[1], scale), (node.args[0], scale)]
        elif node.op == "mul" and node.args[0].op == "const":
            pending.append((node.args[1], scale * node.args[0].attr))
        else:
            terms[node] = terms.get(node, 0) + scale
    return {term: scale for term, scale in terms.items() if scale}, offset


def _linear(*parts: tuple[Expr, int]) -> Expr:
    """A sum of multiples of integers in normal form, so that `(i + 1) - 1` is `i`."""
    terms, offset = _combined(*parts)
    pieces = [
        term if scale == 1 else mul.node(INT, _wrapped(scale), term)
        for term, scale in terms.items()
    ]
    if offset or not pieces:
        pieces.append(_wrapped(offset))
    total = pieces[0]
    for piece in pieces[1:]:
        total = add.node(INT, total, piece)
    return total


def _wrapped(value: int) -> Expr:
    return const((value + 2**63) % 2**64 - 2**63)


def _add(a: Expr, b: Expr) -> Expr | None:
    if a.type is INT:
        return _linear((a, 1), (b, 1))
    if a.equals(0) or b.equals(0):
        return b if a.equals(0) else a
    if b.op == "neg":
        return a - b.args[0]
    if a.op == "neg":
        return b - a.args[0]
    return 2.0 * a if a is b else None


def _sub(a: Expr, b: Expr) -> Expr | None:
    if a.type is INT:
        return _linear((a, 1), (b, -1))
    if a.equals(0) or b.equals(0):
        return a if b.equals(0) else -b
    return a + b.args[0] if b.op == "neg" else None


def _mul(a: Expr, b: Expr) -> Expr | None:
    if b.op == "const":
        return b * a
    if a.op == "const":
        if a.type is INT:
            return _linear((b, a.attr))
        if a.attr in (0, 1, -1):
            return a if a.attr == 0 else b if a.attr == 1 else -b
        if b.op == "mul" and b.args[0].op == "const" and abs(math.frexp(a.attr)[0]) == 0.5:
            return (a * b.args[0]) * b.args[1]  # Exact: the factor is a power of two.
        return -a * b.args[0] if b.op == "neg" else None
    if a.op == "neg" or b.op == "neg":
        return -(a.args[0] * b) if a.op == "neg" else -(a * b.args[0])
    return None


def _div(a: Expr, b: Expr) -> Expr | None:
    if b.op == "const" and abs(math.frexp(b.attr)[0]) == 0.5 and abs(b.attr) > 1e-300:
        return a * (1 / b.attr)
    if a.op == "neg":
        return -(a.args[0] / b)
    if a.equals(1) and b.op == "div" and b.args[0].equals(1):
        return b.args[1]
    return None


def _quotient_partials(result: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return 1 / b, -result * (result if a.equals(1) else 1 / b)


def _neg(a: Expr) -> Expr | None:
    if a.type is INT:
        return _linear((a, -1))
    if a.op == "mul" and a.args[0].op == "const":
        return -a.args[0] * a.args[1]
    return a.args[0] if a.op == "neg" else None


def _abs(a: Expr) -> Expr | None:
    if a.span[0] >= 0 or a.op in ("abs", "exp", "expit", "sqrt"):
        return a
    return abs(a.args[0]) if a.op == "neg" else None


def _product_span(a: Span, b: Span) -> Span:
    corners = [x * y for x in a for y in b]
    return (min(corners), max(corners)) if all(map(math.isfinite, corners)) else UNBOUNDED


def _sum_span(a: Span, b: Span) -> Span:
    ends = (a[0] + b[0], a[1] + b[1])
    return ends if all(map(math.isfinite, ends)) else UNBOUNDED  # Unbounded sums can wrap round.


def _quotient_span(a: Span, b: Span) -> Span:
    if b[0] < 1 or not all(map(math.isfinite, (*a, *b))):
        return UNBOUNDED
    corners = [x // y for x in a for y in b]
    return min(corners), max(corners)


def _floordiv(a: Expr, b: Expr) -> Operand | None:
    if a.type is FLOAT:
        return floor(a / b)
    if b.op != "const" or b.attr < 1:
        return None
    # (b*q + r) // b is q, where 0 <= r < b.
    terms, offset = affine(a)
    whole = [(term, scale // b.attr) for term, scale in terms.items() if scale % b.attr == 0]
    quotient = _linear(*whole, (const(offset // b.attr), 1))
    low, high = (a - b * quotient).span
    return quotient if low >= 0 and high < b.attr else None


def _mod(a: Expr, b: Expr) -> Expr | None:
    quotient = a // b
    return None if quotient.op == "floordiv" else a - b * quotient


def _ordering(strict: bool) -> Callable[[Expr, Expr], Operand | None]:
    def rule(a: Expr, b: Expr) -> Operand | None:
        if a.type is FLOAT:
            return None
        low, high = (a - b).span
        low, high = max(low, a.span[0] - b.span[1]), min(high, a.span[1] - b.span[0])
        return True if high + strict <= 0 else False if low + strict > 0 else None

    return rule


def _equal(a: Expr, b: Expr) -> Operand | None:
    if a.type is FLOAT:
        return None
    if a.op == "to_int" and a.args[0].type is BOOL and (b.equals(0) or b.equals(1)):
        return a.args[0] if b.attr else ~a.args[0]
    low, high = (a - b).span
    return True if low == high == 0 else False if low > 0 or high < 0 else None


def _junction(absorbing: bool) -> Callable[[Expr, Expr], Operand | None]:
    def rule(a: Expr, b: Expr) -> Operand | None:
        if a.op == "const" or b.op == "const":
            known, other = (a, b) if a.op == "const" else (b, a)
            return absorbing if known.attr is absorbing else other
        return a if a is b else absorbing if a is ~b else None

    return rule


def _select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.op == "const":
        return a if condition.attr else b
    if condition.op == "not":
        return select(condition.args[0], b, a)
    if a.op == "select" and a.args[0] is condition:
        return select(condition, a.args[1], b)
    if b.op == "select" and b.args[0] is condition:
        return select(condition, a, b.args[2])
    return a if a is b else None


def _extreme(larger: bool) -> Callable[[Expr, Expr], Expr | None]:
    def rule(a: Expr, b: Expr) -> Expr | None:
        neutral = -math.inf if larger else math.inf
        if a is b or b.equals(neutral) or a.equals(neutral):
            return b if a.equals(neutral) else a
        if a.type is INT and (a >= b).equals(True):
            return a if larger else b
        if a.type is INT and (a <= b).equals(True):
            return b if larger else a
        return None

    return rule


def _safely(function: Callable[..., Any]) -> Callable[..., Any]:
    """Division by zero gives what division by one does, as in generated code."""
    return lambda a, b: function(a, np.where(b == 0, 1, b) if np.result_type(b).kind == "i" else b)


def _rounding(name: str, function: Callable[..., Any]) -> Primitive:
    return Primitive(name, function, simplify=lambda a: a if a.op == "to_float" else None)


add = Primitive("add", np.add, "number", lambda r, a, b: (1, 1), _add, _sum_span)
sub = Primitive("sub", np.subtract, "number", lambda r, a, b: (1, -1), _sub)
mul = Primitive("mul", np.multiply, "number", lambda r, a, b: (b, a), _mul, _product_span)
div = Primitive("div", np.divide, "real", _quotient_partials, _div, cost=6)
neg = Primitive("neg", np.negative, "number", lambda r, a: (-1,), _neg)
absolute = Primitive("abs", np.abs, "number", lambda r, a: (sign(a),), _abs)
floordiv = Primitive(
    "floordiv", _safely(np.floor_divide), "number", None, _floordiv, _quotient_span, cost=20
)
mod = Primitive(
    "mod",
    _safely(np.mod),
    "number",
    simplify=_mod,
    span=lambda a, b: (0, b[1] - 1) if b[0] >= 1 else UNBOUNDED,
    expand=lambda a, b: a - select(equal(b, 0), 1, b) * (a // b),
    cost=20,
)
#: Its slope at zero is taken as zero, as where a distance is zero whatever scales it.
sqrt = Primitive(
    "sqrt", np.sqrt, partials=lambda r, a: (select(equal(r, 0.0), 0.0, 0.5 * (1 / r)),), cost=10
)
fma = Primitive("fma", lambda a, b, c: a * b + c, partials=lambda r, a, b, c: (b, a, 1))
copysign = Primitive("copysign", np.copysign, partials=lambda r, a, b: (sign(a) * sign(r), 0))
floor = _rounding("floor", np.floor)
ceil = _rounding("ceil", np.ceil)
trunc = _rounding("trunc", np.trunc)
rint = _rounding("rint", np.rint)
maximum = Primitive(
    "maximum",
    np.maximum,
    "number",
    lambda r, a, b: (select(a > b, 1.0, 0.0), select(a > b, 0.0, 1.0)),
    _extreme(larger=True),
    lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    cost=2,
)
minimum = Primitive(
    "minimum",
    np.minimum,
    "number",
    lambda r, a, b: (select(a < b, 1.0, 0.0), select(a < b, 0.0, 1.0)),
    _extreme(larger=False),
    lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    cost=2,
)

less = Primitive("less", np.less, "compare", simplify=_ordering(strict=True))
less_equal = Primitive("less_equal", np.less_equal, "compare", simplify=_ordering(strict=False))
equal: Primitive = Primitive("equal", np.equal, "compare", simplify=_equal)
not_equal = Primitive("not_equal", np.not_equal, "compare", simplify=lambda a, b: ~equal(a, b))
logical_and = Primitive("and", np.logical_and, "logic", simplify=_junction(absorbing=False))
logical_or = Primitive("or", np.logical_or, "logic", simplify=_junction(absorbing=True))
logical_not = Primitive(
    "not", np.logical_not, "logic", simplify=lambda a: a.args[0] if a.op == "not" else None
)
select: Primitive = Primitive(
    "select",
    np.where,
    "select",
    lambda r, c, a, b: (0, select(c, 1.0, 0.0), select(c, 0.0, 1.0)),
    _select,
    lambda c, a, b: (min(a[0], b[0]), max(a[1], b[1])),
)

to_float = Primitive(
    "to_float",
    lambda a: np.asarray(a, np.float64),
    "to_float",
    simplify=lambda a: a if a.type is FLOAT else None,
)
to_int = Primitive(
    "to_int",
    lambda a: np.asarray(a).astype(np.int64),
    "to_int",
    simplify=lambda a: a if a.type is INT else a.args[0] if a.op == "to_float" else None,
    span=lambda a: a,
)
#: The same value, which derivatives treat as a constant.
detach = Primitive("detach", lambda a: a, expand=lambda a: a, cost=0)

#: The adjoint of an element, inside a `WithAdjoint`. Differentiation replaces it.
flow = Primitive("flow", np.zeros_like, cost=0)

#: The derivative along one direction, in a value that is added to a scalar. `WithTangents` adds
#: that value for each of its directions. In any other routine this is zero.
tangent = Primitive("tangent", np.zeros_like, expand=lambda _: const(0.0), cost=0)

# The bits of a double, for the elementary functions.
bits = Primitive("bits", lambda a: np.asarray(a).view(np.int64), "to_int")
from_bits = Primitive("from_bits", lambda a: np.asarray(a).view(np.float64), "to_float")
bit_and = Primitive("bit_and", np.bitwise_and, "integer")
bit_or = Primitive("bit_or", np.bitwise_or, "integer")
shift_left = Primitive("shift_left", np.left_shift, "integer")
#: Shifts zeros in from the left.
shift_right = Primitive(
    "shift_right",
    lambda a, n: (np.asarray(a).view(np.uint64) >> np.uint64(n)).astype(np.int64),
    "integer",
)


def sign(x: Operand) -> Expr:
    value = const(x)
    return select(value > 0, 1, select(value < 0, -1, select(is_nan(value), value, 0)))


def square(x: Operand) -> Expr:
    return const(x) * x


def is_nan(x: Operand) -> Expr:
    return not_equal(x, x)


def is_finite(x: Operand) -> Expr:
    return abs(cast(x, FLOAT)) < math.inf


def where_nonzero(factor: Operand, value: Operand) -> Expr:
    """`factor * value`, which is zero where `factor` is, even if `value` is not finite."""
    return select(equal(factor, 0), 0.0, const(factor) * value)


def polynomial(x: Expr, coefficients: tuple[float, ...]) -> Expr:
    """Σ coefficients[k] x^k, as two interleaved Horner chains, which halves the latency."""

    def horner(part: tuple[float, ...]) -> Expr:
        total = const(part[-1])
        for coefficient in part[-2::-1]:
            total = fma(total, x * x, coefficient)
        return total

    return fma(horner(coefficients[1::2]), x, horner(coefficients[::2]))
