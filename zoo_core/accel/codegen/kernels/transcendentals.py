"""exp, log, tanh and erf of float32 vectors, inline and within a few units of the last place."""

import math
from collections.abc import Callable, Sequence

from zoo_core.accel.codegen.assembly import Function, Vector, splat

_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_LN2_HIGH = 355 / 512  # So few bits that a multiple of it is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS = 0x3F3504F3
# A least-squares fit of atanh(erf(x)) / x, in powers of x squared, on [0, 4].
_ERF = (1.1283793, 0.102768435, -0.000189716376, -0.000622095061, 8.86534667e-05, -5.85407986e-06, 1.53417697e-07)


def exp(f: Function, x: Vector) -> Vector:
    power, rest = _reduce(f, _at_most(f, _at_least(f, x, -104), 89))
    # Scaling twice reaches the subnormal numbers and infinity.
    half = f.binary("ashr", power, 1)
    scaled = f.binary("fmul", f.binary("fadd", rest, 1), _two_to(f, half))
    return f.binary("fmul", scaled, _two_to(f, f.binary("sub", power, half)))


def tanh(f: Function, x: Vector) -> Vector:
    size = _at_most(f, f.intrinsic("fabs", x), 10)
    power, rest = _reduce(f, f.binary("fadd", size, size))
    scale = _two_to(f, power)
    growth = f.multiply_add(scale, rest, f.binary("fsub", scale, 1))
    return f.intrinsic("copysign", f.binary("fdiv", growth, f.binary("fadd", growth, 2)), x)


def log(f: Function, x: Vector) -> Vector:
    subnormal = f.binary("fcmp olt", x, 2.0**-126)
    bits = f.convert("bitcast", f.select(subnormal, f.binary("fmul", x, 2.0**23), x), "i32")
    power = f.binary("ashr", f.binary("sub", bits, _SQRT_HALF_BITS), 23)
    fraction = f.convert("bitcast", f.binary("sub", bits, f.binary("shl", power, 23)), "float")
    exponent = f.convert("sitofp", f.select(subnormal, f.binary("sub", power, 23), power), "float")
    ratio = f.binary("fdiv", f.binary("fsub", fraction, 1), f.binary("fadd", fraction, 1))
    series = _polynomial(f, f.binary("fmul", ratio, ratio), [2 / n for n in (1, 3, 5, 7, 9)])
    result = f.multiply_add(exponent, _LN2_HIGH, f.multiply_add(exponent, _LN2_LOW, f.binary("fmul", series, ratio)))
    result = f.select(f.binary("fcmp oeq", x, math.inf), math.inf, result)
    result = f.select(f.binary("fcmp oeq", x, 0), -math.inf, result)
    return f.select(f.binary("fcmp ult", x, 0), math.nan, result)


def erf(f: Function, x: Vector) -> Vector:
    x = _at_most(f, _at_least(f, x, -4), 4)
    return tanh(f, f.binary("fmul", x, _polynomial(f, f.binary("fmul", x, x), _ERF)))


INLINE: dict[str, Callable[[Function, Vector], Vector]] = {"Exp": exp, "Log": log, "Tanh": tanh, "Erf": erf}


def _reduce(f: Function, x: Vector) -> tuple[Vector, Vector]:
    """An integer `power` and a small `rest` with exp(x) = 2^power * (1 + rest)."""
    shifted = f.multiply_add(x, 1 / math.log(2), _ROUNDER)
    whole = f.binary("fsub", shifted, _ROUNDER)
    small = f.multiply_add(whole, -_LN2_LOW, f.multiply_add(whole, -_LN2_HIGH, x))
    series = _polynomial(f, small, [1 / math.factorial(n) for n in range(2, 8)])
    rounder = f.convert("bitcast", splat(_ROUNDER, "float", x.lanes), "i32")
    power = f.binary("sub", f.convert("bitcast", shifted, "i32"), rounder)
    return power, f.multiply_add(f.binary("fmul", small, small), series, small)


def _two_to(f: Function, power: Vector) -> Vector:
    return f.convert("bitcast", f.binary("shl", f.binary("add", power, 127), 23), "float")


def _polynomial(f: Function, x: Vector, coefficients: Sequence[float]) -> Vector:
    result = splat(coefficients[-1], x.kind, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = f.multiply_add(result, x, coefficient)
    return result


# Both let NaN through.
def _at_most(f: Function, x: Vector, limit: float) -> Vector:
    return f.select(f.binary("fcmp ogt", x, limit), limit, x)


def _at_least(f: Function, x: Vector, limit: float) -> Vector:
    return f.select(f.binary("fcmp olt", x, limit), limit, x)
