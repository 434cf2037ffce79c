"""Elementwise arithmetic, comparisons and logic."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from zoo_core.accel.ir.graph import BOOL, FLOAT, INT, Value
from zoo_core.accel.ir.operators.table import RULES, Out, promoting, rule


def log1p(x: Value) -> Value:
    """Accurate near zero, where `1 + x` drops digits: the second term puts them back."""
    shifted = x + 1
    lost = x.map("Min", 1).map("Max", -0.5)
    return shifted.map("Log") + (lost - ((lost + 1) - 1)) / (lost + 1)


def expm1(x: Value) -> Value:
    series = x * (x * (x * (x * (x / 120 + 1 / 24) + 1 / 6) + 0.5) + 1)
    return (x.map("Abs") < (0.1 if x.dtype == FLOAT else 0.003)).where(series, x.map("Exp") - 1)


def clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else x.map("Max", min)
    return x if max is None else x.map("Min", max)


def _logaddexp(x: Value, y: Value) -> Value:
    gap = x.map("Equal", y).where(x.like(0), -(x - y).map("Abs"))  # Equal infinities would give NaN.
    return x.map("Max", y) + log1p(gap.map("Exp"))


def sign(x: Value) -> Value:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _falls_short(x: Value, y: Any) -> Value:
    """Whether a quotient that was rounded towards zero lies above the one rounded down."""
    rest = x.map("Rem", y)
    return ~rest.map("Equal", 0) * (rest < 0).map("Xor", x.like(y) < 0)


def _remainder(x: Value, y: Any) -> Value:
    return _falls_short(x, y).where(x.map("Rem", y) + y, x.map("Rem", y))


def _divide(x: Value, y: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode != "floor":
        return (x / y).map("Trunc") if rounding_mode else x / y
    if x.dtype.kind != "f":
        return x / y - _falls_short(x, y)
    quotient = ((x - x.map("Rem", y)) / y - _falls_short(x, y)).map("Round")
    return x.like(y).map("Equal", 0).where(x / y, quotient)


def _lerp(x: Value, end: Any, weight: Any) -> Value:
    """From the nearer end, so that a weight of 1 gives `end` exactly."""
    gap, weight = x.like(end) - x, x.like(weight)
    return (weight.map("Abs") < 0.5).where(x + gap * weight, x.like(end) - gap * (1 - weight))


def _xlogy(x: Value, y: Any) -> Value:
    return (x.map("Equal", 0) * ~x.like(y).map("IsNaN")).where(x.like(0), x * x.like(y).map("Log"))


def _nan_to_num(x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Value:
    largest = float(np.finfo(x.dtype).max)
    x = x.map("IsNaN").where(x.like(nan or 0), x)
    x = (x > largest).where(x.like(largest if posinf is None else posinf), x)
    return (x < -largest).where(x.like(-largest if neginf is None else neginf), x)


def _scaled(x: Value, y: Any, alpha: float) -> Value:
    return x.like(y) * alpha


def _plain(op: str) -> Callable[[Value], Value]:
    """It takes no options, so a form such as `round(decimals=2)` is left to PyTorch."""
    return lambda x: x.map(op)


for _name in ("Abs", "Exp", "Log", "Sqrt", "Trunc", "Floor", "Ceil", "Round", "Erf"):
    promoting(**{_name.lower(): _plain(_name)})
for _name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Tanh"):
    promoting(**{_name.lower(): _plain(_name)})

promoting(
    add=lambda x, y, alpha=1: x + _scaled(x, y, alpha),
    sub=lambda x, y, alpha=1: x - _scaled(x, y, alpha),
    rsub=lambda x, y, alpha=1: x.like(y) - x * alpha,
    mul=lambda x, y: x * y,
    div=_divide,
    floor_divide=partial(_divide, rounding_mode="floor"),
    remainder=_remainder,
    neg=lambda x: -x,
    sign=sign,
    sgn=sign,
    reciprocal=lambda x: 1 / x,
    rsqrt=lambda x: 1 / x.map("Sqrt"),
    log2=lambda x: x.map("Log") / math.log(2),
    log10=lambda x: x.map("Log") / math.log(10),
    log1p=log1p,
    expm1=expm1,
    logaddexp=_logaddexp,
    xlogy=_xlogy,
    minimum=lambda x, y: x.map("Min", y),
    maximum=lambda x, y: x.map("Max", y),
    clamp=clamp,
    clamp_min=clamp,
    clamp_max=lambda x, max: clamp(x, None, max),
    lerp=_lerp,
    addcmul=lambda x, y, z, value=1: x + x.like(y) * z * value,
    addcdiv=lambda x, y, z, value=1: x + x.like(y) / z * value,
    nan_to_num=_nan_to_num,
    masked_fill=lambda x, mask, value: mask.where(x.like(value), x),
    logical_not=lambda x: ~x.cast(BOOL),
    logical_and=lambda x, y: x.cast(BOOL).map("And", y),
    logical_or=lambda x, y: x.cast(BOOL).map("Or", y),
    logical_xor=lambda x, y: x.cast(BOOL).map("Xor", y),
    bitwise_not=lambda x: ~x,
    bitwise_and=lambda x, y: x.map("And", y),
    bitwise_or=lambda x, y: x.map("Or", y),
    bitwise_xor=lambda x, y: x.map("Xor", y),
)


@rule("pow")
def _power(out: Out, base: Any, exponent: Any) -> Value:
    if not isinstance(base, Value):
        base = exponent.graph.constant(base)
    x = base.cast(out.dtype)
    if not isinstance(exponent, Value) and exponent in (0, 1, 2, 3):
        return [x.like(1), x, x * x, x * x * x][int(exponent)]
    if x.dtype.kind != "f":
        raise NotImplementedError("a power of integers")
    cheap = {0.5: x.map("Sqrt"), -0.5: 1 / x.map("Sqrt"), -1: 1 / x, -2: 1 / (x * x)}
    return cheap[exponent] if exponent in cheap else x.map("Pow", exponent)


@rule("where")
def _where(out: Out, condition: Value, x: Value, y: Value) -> Value:
    return condition.cast(BOOL).where(x.cast(out.dtype), y)


def _compare(op: str, out: Out, x: Value, y: Any) -> Value:
    """Compare in the dtype that PyTorch would: a float beats an integer, and a tensor beats a scalar of its kind."""
    if not isinstance(y, Value):
        y = x.graph.constant(y, x.dtype if x.dtype.kind == "f" else FLOAT if isinstance(y, float) else INT)
    floats = [each for each in (x, y) if each.dtype.kind == "f"]
    dtype = max(floats, key=lambda each: (each.ndim > 0, each.dtype.itemsize)).dtype if floats else INT
    x = x.cast(dtype)
    return ~x.map("Equal", y) if op == "NotEqual" else x.map(op, y)


for _name, _op in {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "gt": "Greater"}.items():
    RULES[_name] = partial(_compare, _op)
RULES.update(
    le=partial(_compare, "LessOrEqual"),
    ge=partial(_compare, "GreaterOrEqual"),
    isnan=lambda out, x: x.map("IsNaN"),
    isinf=lambda out, x: x.map("Abs").map("Equal", math.inf),
)
