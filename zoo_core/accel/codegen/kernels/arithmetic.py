"""Each element-wise operator, on vectors in registers."""

from collections.abc import Sequence

import numpy as np

from zoo_core.accel.codegen.assembly import DIVIDED_BY_ZERO, OUT_OF_RANGE, Function, Vector, kind_of, splat
from zoo_core.accel.codegen.kernels.transcendentals import INLINE

_INSTRUCTIONS = {"Add": "add", "Sub": "sub", "Mul": "mul", "And": "and", "Or": "or", "Xor": "xor"}
_COMPARISONS = {"Equal": "eq", "Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge"}
_ROUNDINGS = {"Floor": "floor", "Ceil": "ceil", "Round": "nearbyint", "Trunc": "trunc"}
# Left to the C library, lane by lane.
_LIBRARY = {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Pow", "Rem", *INLINE}


def apply(f: Function, op: str, operands: Sequence[Vector], dtype: np.dtype) -> Vector:
    """`dtype` is that of the last operand."""
    x, y = operands[0], operands[-1]
    if op in _INSTRUCTIONS:
        return f.binary("f" * x.is_float + _INSTRUCTIONS[op], x, y)
    if op in _COMPARISONS:
        return _compare(f, _COMPARISONS[op], x, y, dtype)
    if op in ("Max", "Min"):
        result = f.select(_compare(f, "lt" if op == "Max" else "gt", x, y, dtype), y, x)
        is_number = not y.name.startswith("%") and "0x7ff" not in y.name and "0xfff" not in y.name
        return f.select(f.binary("fcmp uno", y, y), y, result) if x.is_float and not is_number else result
    if op == "Where":
        return f.select(*operands)
    if op == "Copy":
        return x
    return _on_floats(f, op, operands) if x.is_float else _on_integers(f, op, x, y, dtype)


def cast(f: Function, x: Vector, source: np.dtype, target: np.dtype) -> Vector:
    kind = kind_of(target)
    if target.kind == "b":
        return f.binary("fcmp une" if x.is_float else "icmp ne", x, 0)
    if x.is_float and target.kind == "f":
        return f.convert("fpext" if kind == "double" else "fptrunc", x, kind)
    if x.is_float:
        # Out of range the processor gives some integer, as it does for PyTorch. Unfrozen, LLVM could assume anything.
        whole = f.convert("fptosi", x, "i32" if kind == "i32" else "i64")
        x, source = whole._replace(name=f.let(f"freeze {whole}")), np.dtype(np.int64)
    if target.kind == "f":
        return f.convert("sitofp" if source.kind == "i" else "uitofp", x, kind)
    if x.kind == kind:
        return x
    narrower = int(kind[1:]) < int(x.kind[1:])
    return f.convert("trunc" if narrower else "sext" if source.kind == "i" else "zext", x, kind)


def check_range(f: Function, index: Vector, size: int) -> Vector:
    _stop_if_any(f, f.binary("icmp uge", index, size), OUT_OF_RANGE)
    return index


def _stop_if_any(f: Function, wrong: Vector, status: int) -> None:
    f.return_if(f.call("i1", f"llvm.vector.reduce.or.{wrong.suffix}", (wrong.type, wrong.name)), status)


def _compare(f: Function, relation: str, x: Vector, y: Vector, dtype: np.dtype) -> Vector:
    if x.is_float:
        return f.binary(f"fcmp o{relation}", x, y)
    return f.binary(f"icmp {'' if relation == 'eq' else 's' if dtype.kind == 'i' else 'u'}{relation}", x, y)


def _on_floats(f: Function, op: str, operands: Sequence[Vector]) -> Vector:
    x = operands[0]
    if op in INLINE and x.kind == "float":
        return INLINE[op](f, x)
    if op in _LIBRARY:
        return _by_library(f, ("fmod" if op == "Rem" else op.lower()) + "f" * (x.kind == "float"), operands)
    if op == "Div":
        return f.binary("fdiv", x, operands[1])
    if op == "Neg":
        return x._replace(name=f.let(f"fneg {x}"))
    if op == "IsNaN":
        return f.binary("fcmp uno", x, x)
    return f.intrinsic({"Abs": "fabs", "Sqrt": "sqrt", **_ROUNDINGS}[op], x)


def _on_integers(f: Function, op: str, x: Vector, y: Vector, dtype: np.dtype) -> Vector:
    zero = splat(0, x.kind, x.lanes)
    if op in _ROUNDINGS:
        return x
    if op == "Not":
        return f.binary("xor", x, -1)
    if op == "Neg":
        return f.binary("sub", zero, x)
    if op == "Abs":
        return f.select(_compare(f, "lt", x, zero, dtype), f.binary("sub", zero, x), x)
    if op == "IsNaN":
        return splat(0, "i1", x.lanes)
    name = {"Div": "div", "Rem": "rem"}[op]
    _stop_if_any(f, f.binary("icmp eq", y, 0), DIVIDED_BY_ZERO)
    if dtype.kind != "i":
        return f.binary(f"u{name}", x, y)
    # The processor traps on the lowest integer divided by -1.
    negates = f.binary("icmp eq", y, -1)
    result = f.binary(f"s{name}", x, f.select(negates, 1, y))
    return f.select(negates, f.binary("sub", zero, result), result)


def _by_library(f: Function, name: str, operands: Sequence[Vector]) -> Vector:
    result = operands[0]._replace(name="poison")
    for lane in range(result.lanes):
        numbers = [(each.kind, f.let(f"extractelement {each}, i32 {lane}")) for each in operands]
        number = f.call(result.kind, name, *numbers)
        result = result._replace(name=f.let(f"insertelement {result}, {result.kind} {number}, i32 {lane}"))
    return result
