"""LLVM for the primitives that are instructions, and for calls a lane at a time.

The only liberties taken with floats are to fuse a multiplication with an addition, and to ignore
the sign of a running total that is zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mixwell.codegen.lanes import LAST_LANE, SHIFTED
from mixwell.codegen.writer import Value, Writer, literal, spell
from mixwell.ir import BOOL, FLOAT, INT

Instruction = Callable[..., Value]


def _binary(real: str, integer: str = "", result: bool = False) -> Instruction:
    def write(out: Writer, a: Value, b: Value) -> Value:
        return out.binary(real if a.type is FLOAT else integer, a, b, BOOL if result else None)

    return write


def _intrinsic(real: str, integer: str = "") -> Instruction:
    return lambda out, *args: out.intrinsic(real if args[0].type is FLOAT else integer, *args)


def _absolute(out: Writer, a: Value) -> Value:
    if a.type is FLOAT:
        return out.intrinsic("fabs", a)
    return out.intrinsic("smax", a, out.binary("sub", literal(0, INT), a))


def _floor_divide(out: Writer, a: Value, b: Value) -> Value:
    zero, one = literal(0, INT), literal(1, INT)
    # Division by 0, and of the least integer by -1, would trap.
    negating = out.binary("icmp eq", b, literal(-1, INT), BOOL)
    trapping = out.binary("or", negating, out.binary("icmp eq", b, zero, BOOL))
    divisor = out.select(trapping, one, b)
    quotient = out.binary("sdiv", a, divisor)
    remainder = out.binary("sub", a, out.binary("mul", quotient, divisor))
    inexact = out.binary("icmp ne", remainder, zero, BOOL)
    opposite = out.binary("icmp slt", out.binary("xor", remainder, divisor), zero, BOOL)
    floored = out.binary("sub", quotient, out.to_int(out.binary("and", inexact, opposite)))
    return out.select(negating, out.binary("sub", zero, a), floored)


def _shifted(distance: int) -> Instruction:
    def write(out: Writer, x: Value, fill: Value) -> Value:
        lanes = [
            k - distance if k >= distance else 2 * x.width + k - distance for k in range(x.width)
        ]
        return out.shuffle(x, out.widened(fill, x.width), lanes)

    return write


def _on_avx512(name: str, *immediates: str) -> Instruction:
    def write(out: Writer, *operands: Value) -> Value:
        args = out.aligned(operands)
        x = args[0]
        if x.width > 8:
            halves = range(x.width // 2), range(x.width // 2, x.width)
            low, high = (write(out, *(out.shuffle(a, a, half) for a in args)) for half in halves)
            return out.shuffle(low, high, range(x.width))
        rounding = ["i32 4"] if x.width == 8 else []
        function = f"llvm.x86.avx512.mask.{name}.pd.{64 * x.width}"
        text = out.call(x.spelled, function, *args, *immediates, x, "i8 -1", *rounding)
        return Value(text, FLOAT, x.width)

    return write


#: For vectors, in place of these primitives' expansions.
AVX512_INSTRUCTIONS: dict[str, Instruction] = {
    "scale": _on_avx512("scalef"),
    "exponent_of": _on_avx512("getexp"),
    "mantissa_of": _on_avx512("getmant", "i32 12"),  # NaN below zero, and 1 at either zero.
}


INSTRUCTIONS: dict[str, Instruction] = {
    "add": _binary("fadd contract", "add"),
    "sub": _binary("fsub contract", "sub"),
    "mul": _binary("fmul contract", "mul"),
    "div": _binary("fdiv"),
    "floordiv": _floor_divide,
    "neg": lambda out, a: out.value(f"fneg {a}", FLOAT, a.width),
    "abs": _absolute,
    "sqrt": _intrinsic("sqrt"),
    "fma": _intrinsic("fmuladd"),
    "copysign": _intrinsic("copysign"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "trunc": _intrinsic("trunc"),
    "rint": _intrinsic("rint"),
    "maximum": _intrinsic("maximum", "smax"),
    "minimum": _intrinsic("minimum", "smin"),
    "less": _binary("fcmp olt", "icmp slt", result=True),
    "less_equal": _binary("fcmp ole", "icmp sle", result=True),
    "equal": _binary("fcmp oeq", "icmp eq", result=True),
    "and": _binary("", "and"),
    "or": _binary("", "or"),
    "not": lambda out, a: out.binary("xor", a, literal(True, BOOL)),
    "select": Writer.select,
    "to_float": lambda out, a: out.convert("uitofp" if a.type is BOOL else "sitofp", a, FLOAT),
    "to_int": Writer.to_int,
    "bits": lambda out, a: out.convert("bitcast", a, INT),
    "from_bits": lambda out, a: out.convert("bitcast", a, FLOAT),
    "bit_and": _binary("", "and"),
    "bit_or": _binary("", "or"),
    "shift_left": _binary("", "shl"),
    "shift_right": _binary("", "lshr"),
    **{primitive.name: _shifted(2**k) for k, primitive in enumerate(SHIFTED)},
    LAST_LANE.name: lambda out, x: out.shuffle(x, x, [x.width - 1] * x.width),
}


def call_by_lane(
    out: Writer,
    function: str,
    args: Sequence[Value],
    width: int,
    mask: Value | None,
    leading: Sequence[str] = (),
) -> Value:
    """Call a C function of doubles in each lane that the mask leaves on."""
    if width == 1:
        return Value(out.call("double", function, *leading, *args), FLOAT)
    vector = spell(FLOAT, width)
    results = out.allocate(vector)
    out.line(f"store {vector} zeroinitializer, ptr {results}")

    def goes_on(lane: Value) -> Value:
        return out.binary("icmp slt", lane, literal(width, INT), BOOL)

    with out.loop(literal(0, INT), 1, goes_on) as lane:

        def call() -> None:
            scalars = [out.lane(arg, lane.text) for arg in args]
            result = out.call("double", function, *leading, *scalars)
            place = out.assign(f"getelementptr double, ptr {results}, {lane}")
            out.line(f"store double {result}, ptr {place}")

        if mask is None:
            call()
        else:
            out.branch(out.lane(mask, lane.text), call)
    return out.value(f"load {vector}, ptr {results}", FLOAT, width)
