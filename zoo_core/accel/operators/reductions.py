"""Sums, extremes, moments, running sums and sorting."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.accel.graph import BOOL, FLOAT, INT, Value
from zoo_core.accel.operators.table import RULES, Out, promoting, rule

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _count(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dims))


def _reduced_shape(x: Value, dims: Dims, keepdim: bool) -> list[int]:
    axes = _axes(x, dims)
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def reduce(op: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    shape = _reduced_shape(x, dims, keepdim)
    if _count(x, dims) == 1:
        return x.reshape(shape)
    if x.dtype.kind != "f":
        x = x.cast(INT)
    if not shape:
        return (x.inputs[0] if x.op == "Reshape" else x).node(op, shape=(), keepdims=0)
    return x.node(op, x.integers(*_axes(x, dims)), shape=shape, keepdims=int(keepdim))


def total(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    if x.ndim == 2 and _axes(x, dims) == [0] and x.dtype == FLOAT and x.shape[0] > 1:
        # The gradient of every bias. As a product it is 5 to 20 times faster than ReduceSum.
        ones = x.graph.literal(np.ones(x.shape[0], FLOAT))
        return ones.node("MatMul", x, shape=x.shape[1:]).reshape(_reduced_shape(x, dims, keepdim))
    return reduce("ReduceSum", x, dims, keepdim)


def average(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return reduce("ReduceMean", x, dims, keepdim)


def _variance(x: Value, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    centred = x - average(x, dims, True)
    return total(centred * centred, dims, keepdim) / max(_count(x, dims) - (1 if correction is None else correction), 0)


def _deviation(x: Value, dims: Dims = None, **options: Any) -> Value:
    return _variance(x, dims, **options).map("Sqrt")


def _with_mean(spread: Any, out: list[Out], x: Value, dims: Dims = None, **options: Any) -> list[Value]:
    return [spread(x, dims, **options), average(x, dims, options.get("keepdim", False))]


def _logsumexp(x: Value, dims: Dims, keepdim: bool = False) -> Value:
    limit = float(np.finfo(x.dtype).max)
    peak = reduce("ReduceMax", x, dims, True)
    peak = peak.node("Clip", x.like(-limit), x.like(limit), shape=peak.shape)  # Infinities would cancel into NaN.
    return (total((x - peak).map("Exp"), dims, True).map("Log") + peak).reshape(_reduced_shape(x, dims, keepdim))


def _norm(x: Value, order: float = 2, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if order == 2:
        return total(x * x, dims, keepdim).map("Sqrt")
    return reduce({1: "ReduceSum", math.inf: "ReduceMax"}[order], x.map("Abs"), dims, keepdim)


def _position(op: str, out: Out, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None or not x.ndim:
        x, dim, keepdim = x.reshape([x.size]), 0, False
    x = x if x.dtype.kind == "f" else x.cast(np.float64)
    return x.node(op, shape=_reduced_shape(x, dim, keepdim), dtype=INT, axis=dim, keepdims=int(keepdim))


def _extreme(kind: str, out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    values = reduce(f"Reduce{kind}", x, dim, keepdim)
    return values if dim is None else [values, _position(f"Arg{kind}", out, x, dim, keepdim)]


promoting(
    sum=lambda x, dims=None, keepdim=False, dtype=None: total(x, dims, keepdim),
    mean=lambda x, dims=None, keepdim=False, dtype=None: average(x, dims, keepdim),
    prod=lambda x, dims=None, keepdim=False, dtype=None: reduce("ReduceProd", x, dims, keepdim),
    amax=partial(reduce, "ReduceMax"),
    amin=partial(reduce, "ReduceMin"),
    any=lambda x, *args: reduce("ReduceMax", x.cast(BOOL), *args),
    all=lambda x, *args: reduce("ReduceMin", x.cast(BOOL), *args),
    _is_all_true=partial(reduce, "ReduceMin"),
    var=_variance,
    std=_deviation,
    logsumexp=_logsumexp,
    linalg_vector_norm=_norm,
    cumsum=lambda x, dim, dtype=None: x.node("CumSum", x.graph.constant(dim), shape=x.shape) if x.ndim else x,
)
RULES.update(
    max=partial(_extreme, "Max"),
    min=partial(_extreme, "Min"),
    argmax=partial(_position, "ArgMax"),
    argmin=partial(_position, "ArgMin"),
    var_mean=partial(_with_mean, _variance),
    std_mean=partial(_with_mean, _deviation),
)


@rule("topk")
def _top(out: list[Out], x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    both = x.node("TopK", x.integers(k), shape=out[0].shape, axis=dim, largest=int(largest), results=2)
    return [both.node("Result", shape=each.shape, dtype=each.dtype, index=index) for index, each in enumerate(out)]


@rule("sort")
def _sort(out: list[Out], x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> list[Value]:
    return _top(out, x, x.shape[dim], dim, descending)
