"""Sums, extremes, moments, running sums and sorting."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_core.accel.ir.graph import BOOL, DOUBLE, INT, Value
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.operators.table import RULES, Out, promoting, rule
from zoo_core.accel.ir.primitives import loop, reduce, scatter

Dims = Sequence[int] | int | None
_LONGEST_SORT = 128  # Every element is compared with every other.


def _axes(x: Value, dims: Dims) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.ndim for dim in dims) if dims and x.ndim else list(range(x.ndim))


def _count(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, dims))


def _reduced_shape(x: Value, dims: Dims, keepdim: bool) -> list[int]:
    axes = _axes(x, dims)
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]


def extreme(combine: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    """The "Max" or the "Min", which is NaN if any element is."""
    return _combined(combine, x.cast(np.uint8) if x.dtype == BOOL else x, dims, keepdim).cast(x.dtype)


def _combined(combine: str, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return reduce(combine, x, _axes(x, dims)).reshape(_reduced_shape(x, dims, keepdim))


def total(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return _combined("Add", x, dims, keepdim)


def average(x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return total(x, dims, keepdim) / _count(x, dims)


def _variance(x: Value, dims: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    centred = x - average(x, dims, True)
    return total(centred * centred, dims, keepdim) / max(_count(x, dims) - (1 if correction is None else correction), 0)


def _deviation(x: Value, dims: Dims = None, **options: Any) -> Value:
    return _variance(x, dims, **options).map("Sqrt")


def _with_mean(spread: Any, out: list[Out], x: Value, dims: Dims = None, **options: Any) -> list[Value]:
    return [spread(x, dims, **options), average(x, dims, options.get("keepdim", False))]


def _logsumexp(x: Value, dims: Dims, keepdim: bool = False) -> Value:
    peak = extreme("Max", x, dims, True)
    peak = peak.map("Abs").map("Equal", math.inf).where(x.like(0), peak)  # Infinities would cancel into NaN.
    return (total((x - peak).map("Exp"), dims, True).map("Log") + peak).reshape(_reduced_shape(x, dims, keepdim))


def _norm(x: Value, order: float = 2, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if order == 2:
        return total(x * x, dims, keepdim).map("Sqrt")
    if order not in (1, math.inf):
        raise NotImplementedError(f"a norm of order {order}")
    return _combined("Add" if order == 1 else "Max", x.map("Abs"), dims, keepdim)


def _position(combine: str, out: Out, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The first index of the extreme, or of a NaN."""
    if dim is None or not x.ndim:
        x, dim, keepdim = x.reshape([x.size]), 0, False
    found = x.map("Equal", extreme(combine, x, dim, True)) + x.map("IsNaN")
    return extreme("Min", found.where(x.graph.iota(x.shape, dim), x.shape[dim]), dim, keepdim)


def _extreme_and_position(combine: str, out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    values = extreme(combine, x, dim, keepdim)
    return values if dim is None else [values, _position(combine, out, x, dim, keepdim)]


def _running_sum(x: Value, dim: int, dtype: Any = None) -> Value:
    if not x.ndim:
        return x
    terms = x.cast(DOUBLE if x.dtype.kind == "f" else INT).transpose(0, dim)  # PyTorch's own precision.
    (sums,), _ = loop(_add_one_term, [terms.like(0).expand(terms.shape[1:])], [terms], [])
    return sums.cut(0, range(1, sums.shape[0])).transpose(0, dim)


def _add_one_term(sums: list[Value], terms: list[Value], _: list[Value]) -> tuple[list[Value], list[Value]]:
    return [sums[0] + terms[0]], []


promoting(
    sum=lambda x, dims=None, keepdim=False, dtype=None: total(x, dims, keepdim),
    mean=lambda x, dims=None, keepdim=False, dtype=None: average(x, dims, keepdim),
    prod=lambda x, dims=None, keepdim=False, dtype=None: _combined("Mul", x, dims, keepdim),
    amax=partial(extreme, "Max"),
    amin=partial(extreme, "Min"),
    any=lambda x, *args: extreme("Max", x.cast(BOOL), *args),
    all=lambda x, *args: extreme("Min", x.cast(BOOL), *args),
    _is_all_true=partial(extreme, "Min"),
    var=_variance,
    std=_deviation,
    logsumexp=_logsumexp,
    linalg_vector_norm=_norm,
    cumsum=_running_sum,
)
RULES.update(
    max=partial(_extreme_and_position, "Max"),
    min=partial(_extreme_and_position, "Min"),
    argmax=partial(_position, "Max"),
    argmin=partial(_position, "Min"),
    var_mean=partial(_with_mean, _variance),
    std_mean=partial(_with_mean, _deviation),
)


@rule("sort")
def _sort(out: list[Out], x: Value, dim: int = -1, descending: bool = False, stable: bool = False) -> list[Value]:
    """An element's place is the count of those that come before it. NaN is largest, and equals keep their order."""
    x = x.transpose(dim, -1)
    length = x.shape[-1]
    if length > _LONGEST_SORT:
        raise NotImplementedError("long sorts, which are faster there")
    own, other = x.reshape((*x.shape, 1)), x.reshape((*x.shape[:-1], 1, length))
    low, high = (own, other) if descending else (other, own)
    is_earlier = x.graph.constant(np.tri(length, k=-1, dtype=bool))
    comes_before = is_earlier.where(~_is_below(high, low), _is_below(low, high))
    starts = x.graph.constant(Layout.contiguous(x.shape).cut(-1, range(1)).positions())
    places = total(comes_before.cast(INT), -1) + starts
    indices = x.graph.iota(x.shape, -1)
    return [scatter(each.like(0).expand(x.shape), places, each).transpose(dim, -1) for each in (x, indices)]


def _is_below(x: Value, y: Value) -> Value:
    return (x < y) + ~x.map("IsNaN") * y.map("IsNaN")


@rule("topk")
def _top(out: list[Out], x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    return [each.cut(dim, range(k)) for each in _sort(out, x, dim, largest)]
