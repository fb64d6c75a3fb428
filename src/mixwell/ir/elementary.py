"""The exponential, the logarithm and their kin, with branch-free forms for vector loops."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mixwell.ir.arithmetic import (
    bit_and,
    bit_or,
    bits,
    detach,
    equal,
    floor,
    fma,
    from_bits,
    is_finite,
    maximum,
    minimum,
    polynomial,
    rint,
    select,
    shift_left,
    shift_right,
    sqrt,
    where_nonzero,
)
from mixwell.ir.expr import FLOAT, PRIMITIVES, Expr, Index, Operand, Primitive, cast, const
from mixwell.ir.traverse import reduce, substitute, unfold

# log 2 in two parts. The first has 32 bits, so that its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# A Chebyshev fit of (exp(r) - 1 - r) / r² on |r| <= log(2)/2.
_EXP = (
    0.5,
    0.1666666666666667,
    0.04166666666666667,
    0.008333333333326136,
    0.0013888888888883748,
    0.00019841269874820627,
    2.4801587325547743e-05,
    2.7557255400206422e-06,
    2.75572736431103e-07,
    2.5105217004720745e-08,
    2.0914686968086876e-09,
)
# A Chebyshev fit of (2 atanh(s)/s - 2) / s² as a function of s², on |s| <= (√2 - 1)/(√2 + 1).
_LOG = (
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
)
# The same, on 0 <= s <= 1/3.
_LOG_TO_2 = (
    0.6666666666666666,
    0.40000000000014596,
    0.2857142856710506,
    0.22222222717801782,
    0.18181789417326447,
    0.15385570592912243,
    0.13314135550881162,
    0.12001155182857778,
    0.08800317650868773,
    0.16164938169471338,
)

FRACTION_BITS, BIAS = 52, 1023
_FRACTION_MASK = 2**FRACTION_BITS - 1
_SMALLEST_NORMAL = 2.0**-1022
_HUGE = 1e150  # Stands for an infinite logarithm, but times zero is zero.


def power_of_two(k: Expr) -> Expr:
    """For a whole number from -1022 to 1023. At -1023 it is zero."""
    # Adding 2^52 leaves a whole number in the low bits.
    return from_bits(shift_left(bits(k + (2.0**FRACTION_BITS + BIAS)), FRACTION_BITS))


def _scale(x: Expr, k: Expr) -> Expr:
    half = floor(0.5 * k)  # In two steps, so that results overflow and underflow gradually.
    return x * power_of_two(half) * power_of_two(k - half)


def _split(x: Expr, lowest: float) -> tuple[Expr, Expr]:
    """A positive finite number as `m * 2**k`, with `lowest <= m < 2 * lowest`: gives `(m, k)`."""
    tiny = x < _SMALLEST_NORMAL
    x = select(tiny, x * 2.0**54, x)
    origin = bits(lowest)
    shifted = bits(x) + (bits(1.0) - origin)
    fraction = from_bits(bit_and(shifted, _FRACTION_MASK) + origin)
    biased = from_bits(bit_or(shift_right(shifted, FRACTION_BITS), bits(2.0**FRACTION_BITS)))
    offset = 2.0**FRACTION_BITS + BIAS
    return fraction, biased - select(tiny, offset + 54, offset)


def _as_log_does(x: Expr, value: Expr) -> Expr:
    """The value where x is positive and finite, and elsewhere its logarithm."""
    return select(
        x > 0.0, select(x < math.inf, value, x), select(equal(x, 0.0), -math.inf, math.nan)
    )


def _reduced_exp(x: Expr) -> tuple[Expr, Expr]:
    """`(q, k)` with exp(x) = (1 + q) 2^k."""
    is_negative = x.op == "neg" and x.args[0].op == "abs"
    x = select(x < -750.0, -750.0, x)
    x = x if is_negative else select(x > 710.0, 710.0, x)
    k = rint(x * (1 / math.log(2)))
    r = fma(k, -_LOG_2_LOW, fma(k, -_LOG_2_HIGH, x))
    return fma(r * r, polynomial(r, _EXP), r), k


def _exp(x: Expr) -> Expr:
    q, k = _reduced_exp(x)
    return scale(1.0 + q, k)


def _expm1(x: Expr) -> Expr:
    q, k = _reduced_exp(x)
    power = scale(1.0, k)
    return select(x > 40.0, _exp(x), fma(power, q, power - 1.0))


def _log(x: Expr, correction: Operand = 0.0) -> Expr:
    m, k = _split(x, math.sqrt(0.5))
    f = m - 1.0
    s = f / (2.0 + f)
    # log(1 + f) = 2 atanh(s), and 2s = f - sf.
    small = fma(s, fma(s * s, polynomial(s * s, _LOG), -f), fma(k, _LOG_2_LOW, correction))
    return _as_log_does(x, fma(k, _LOG_2_HIGH, f + small))


def _log1p(x: Expr) -> Expr:
    rounded = 1.0 + x
    return _log(rounded, (x - (rounded - 1.0)) / rounded)


def _log1p_to_1(f: Expr) -> Expr:
    s = f / (2.0 + f)
    return f + s * fma(s * s, polynomial(s * s, _LOG_TO_2), -f)


def _simpler_log(x: Expr) -> Expr | None:
    """Take logarithms of what a transform made without forming it, as it may have rounded off."""
    x = unfold(x)
    if x.op == "exp":
        return x.args[0]
    if x.op == "expit":
        return -softplus(-x.args[0])
    if x.op == "ndtr":
        return PRIMITIVES["log_ndtr"](x.args[0])
    if x.op == "sqrt":
        return 0.5 * log(x.args[0])
    if x.op == "div" and x.args[0].equals(1):
        return -log(x.args[1])
    if x.op in ("mul", "div") and any(unfold(arg).op == "exp" for arg in x.args):
        first, second = map(log, x.args)
        return first + second if x.op == "mul" else first - second
    if x.op == "sub" and x.args[0].equals(1):
        return log1p(-x.args[1])
    return None


def _simpler_log1p(x: Expr) -> Expr | None:
    if (plain := -unfold(x.args[0]) if x.op == "neg" else unfold(x)).op == "expm1":
        return plain.args[0]
    if unfold(x).op == "exp":
        return softplus(unfold(x).args[0])
    if x.op == "neg" and unfold(x.args[0]).op == "expit":
        return -softplus(unfold(x.args[0]).args[0])
    if x.op == "neg" and unfold(x.args[0]).op == "ndtr":
        return PRIMITIVES["log_ndtr"](-unfold(x.args[0]).args[0])
    return None


def _simpler_power(x: Expr, y: Expr) -> Operand | None:
    if y.op != "const":
        return (
            exp(y * log(x)) if x.op == "const" and 0 < x.attr < math.inf and x.attr != 1 else None
        )
    if y.attr < 0 and (positive := _simpler_power(x, -y)) is not None:
        return 1 / const(positive)
    if y.attr == 0.5:
        return sqrt(x)
    if y.attr in (0, 1):
        return x if y.attr else 1.0
    if y.attr in range(2, 17):
        half = x ** (y.attr // 2)
        return half * half * x if y.attr % 2 else half * half
    return None


def _power(x: Expr, y: Expr) -> Expr:
    size = exp(select(equal(y, 0.0) | equal(abs(x), 1.0), 0.0, y * log(abs(x))))
    return _signed(size, x, y)


def _signed(size: Expr, x: Expr, y: Expr) -> Expr:
    """The power, from that of |x|."""
    parity = select(equal(floor(0.5 * y), 0.5 * y), 1.0, select(equal(floor(y), y), -1.0, math.nan))
    return size if abs(x) is x else size * select(x < 0.0, parity, 1.0)


def power_by_logarithm(x: Expr, y: Expr) -> Expr:
    """`x ** y` for a finite y, in a form whose logarithm can leave a loop that only y varies in."""
    size = log(abs(x))
    size = select(size < -_HUGE, -_HUGE, select(size > _HUGE, _HUGE, size))
    return _signed(exp(y * size), x, y)


def _power_partials(result: Expr, x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """A base of zero or infinity passes no slope on: data made it so, as a dose of zero does."""
    fixed = (equal(x, 0.0) & ~equal(y, 1.0)) | equal(x, math.inf)
    slope = select(equal(x, 0.0), 1.0, y * result / x)
    return select(fixed, 0.0, slope), select(is_finite(result), where_nonzero(result, log(x)), 0.0)


def _decay(x: Expr) -> Expr:
    """exp(-|x|), which `softplus` and `expit` of both x and -x share."""
    return exp(-abs(x))


def _gap(a: Expr, b: Expr) -> Expr:
    return select(equal(a, b), 0.0, a - b)  # Equal infinities have no gap.


#: x times two to the power of a whole number.
scale = Primitive("scale", lambda x, k: x * np.exp2(k), expand=_scale)
#: log(x) is log(mantissa_of(x)) + log(2) exponent_of(x), and a mantissa is NaN or from 1 to 2.
mantissa_of = Primitive(
    "mantissa_of",
    lambda x: np.where((x > 0) & (x < math.inf), 2 * np.frexp(x)[0], 1.0),
    expand=lambda x: _split(x, 1.0)[0],
    cost=12,
)
exponent_of = Primitive(
    "exponent_of",
    lambda x: np.where((x > 0) & (x < math.inf), np.frexp(x)[1] - 1, np.log(x)),
    expand=lambda x: _as_log_does(x, _split(x, 1.0)[1]),
    cost=12,
)
exp = Primitive("exp", np.exp, partials=lambda r, x: (r,), expand=_exp, library="exp", cost=20)
expm1 = Primitive(
    "expm1", np.expm1, partials=lambda r, x: (exp(x),), expand=_expm1, library="expm1", cost=25
)
log = Primitive(
    "log", np.log, "real", lambda r, x: (1 / x,), _simpler_log, expand=_log, library="log", cost=30
)
log1p = Primitive(
    "log1p",
    np.log1p,
    partials=lambda r, x: (1 / (1.0 + x),),
    simplify=_simpler_log1p,
    expand=_log1p,
    library="log1p",
    cost=35,
)
#: log(1 + x) for 0 <= x <= 1, which needs no range reduction.
log1p_to_1 = Primitive("log1p_to_1", np.log1p, expand=_log1p_to_1, library="log1p", cost=20)
power = Primitive(
    "power",
    np.power,
    partials=_power_partials,
    simplify=_simpler_power,
    expand=_power,
    library="pow",
    cost=60,
)
#: log(1 + exp(x)).
softplus = Primitive(
    "softplus",
    lambda x: np.logaddexp(0.0, x),
    partials=lambda r, x: (expit(x),),
    expand=lambda x: select(x > 0.0, x, 0.0) + log1p_to_1(_decay(x)),
    cost=55,
)
#: 1 / (1 + exp(-x)).
expit: Primitive = Primitive(
    "expit",
    lambda x: np.exp(-np.logaddexp(0.0, -x)),
    partials=lambda r, x: (r * expit(-x),),
    expand=lambda x: select(x > 0.0, 1.0, _decay(x)) * (1 / (1.0 + _decay(x))),
    cost=30,
)
logaddexp = Primitive(
    "logaddexp",
    np.logaddexp,
    partials=lambda r, a, b: (
        select(a > -math.inf, expit(_gap(a, b)), 0.0),
        select(b > -math.inf, expit(-_gap(a, b)), 0.0),
    ),
    simplify=lambda a, b: b if a.equals(-math.inf) else a if b.equals(-math.inf) else None,
    expand=lambda a, b: select(a > b, a, b) + log1p_to_1(_decay(_gap(a, b))),
    cost=60,
)


def logit(p: Operand) -> Expr:
    return log(p) - log1p(-const(p))


def log1mexp(x: Operand) -> Expr:
    """log(1 - exp(x)) for x <= 0, switching forms at -log 2 (Mächler, 2012)."""
    x = const(x)
    return select(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


def xlogy(x: Operand, y: Operand) -> Expr:
    """x log y, which is zero where x is."""
    return select(equal(x, 0) & equal(y, 0), 0.0, const(x) * log(y))


def log_sum_exp(stop: Operand, term: Callable[[Expr], Operand]) -> Expr:
    """log Σ exp(term(k)) for `k < stop`. A term of minus infinity adds nothing to the gradient."""
    index = Index(stop)
    body = cast(term(index), FLOAT)
    if const(stop).equals(1):
        return substitute(body, {index: 0})
    if const(stop).equals(2):
        return logaddexp(substitute(body, {index: 0}), substitute(body, {index: 1}))
    peak = reduce("maximum", index, detach(body), stop)
    peak = select(is_finite(peak), peak, 0.0)
    other = Index(stop)
    weight = _weight(substitute(body, {index: other}), peak)
    return peak + log(reduce("add", other, weight, stop))


def log_sum_exp_parts(node: Expr) -> tuple[Index, Expr, Expr] | None:
    """The index, the term and the stop, if this is what `log_sum_exp` makes of over two terms."""
    if node.op != "add" or node.args[1].op != "log":
        return None
    peak, total = node.args[0], node.args[1].args[0]
    if total.op != "reduce" or total.attr[0] != "add" or not total.args[1].equals(0):
        return None
    weight, _, stop = total.args
    if weight.op != "select" or weight.args[0].op != "equal":
        return None
    term = weight.args[0].args[0]
    return (total.attr[1], term, stop) if weight is _weight(term, peak) else None


def is_log_sum(node: Expr) -> bool:
    return node.op == "logaddexp" or log_sum_exp_parts(node) is not None


def _weight(term: Expr, peak: Expr) -> Expr:
    return select(equal(term, -math.inf), 0.0, exp(term - peak))


def clip(x: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)
