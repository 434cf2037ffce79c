"""Views, copies, slices and joins."""

import sys
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import assemble


@rule("alias", "detach", "clone", "lift_fresh", "_to_copy", "expand")
def _same(out: Out, x: Value, *args: Any, **kwargs: Any) -> Value:
    return x


@rule("copy", "fill")
def _overwrite(out: Out, x: Value, source: Any, non_blocking: bool = False) -> Value:
    return x.like(source)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(out: Out, x: Value, *args: Any) -> Value:
    return x.reshape(out.shape) if out.dtype == x.dtype else _from_bytes(x, out.dtype)


def _from_bytes(x: Value, dtype: np.dtype) -> Value:
    """An observation with both images and numbers is stored as one row of bytes."""
    if x.dtype != np.uint8 or dtype.kind not in "if" or sys.byteorder != "little":
        raise NotImplementedError("a view as another dtype")
    digits = [
        x.cut(-1, range(n, x.shape[-1], dtype.itemsize)).cast(f"i{dtype.itemsize}") for n in range(dtype.itemsize)
    ]
    whole = reduce(lambda high, low: high * 256 + low, reversed(digits))
    return x.graph.elementwise("Reinterpret", [whole], dtype)


@rule("permute")
def _permute(out: Out, x: Value, dims: list[int]) -> Value:
    return x.permute([dim % x.ndim for dim in dims])


@rule("t", "transpose")
def _transpose(out: Out, x: Value, first: int = 0, second: int = -1) -> Value:
    return x.transpose(first, second) if x.ndim else x


@rule("slice")
def _slice(out: Out, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    return x.cut(dim, range(x.shape[dim])[start:end:step])


@rule("select")
def _select(out: Out, x: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return x.cut(dim, range(index, index + 1)).reshape(out.shape)


@rule("flip")
def _flip(out: Out, x: Value, dims: list[int]) -> Value:
    for dim in dims:
        x = x.cut(dim, range(x.shape[dim])[::-1])
    return x


@rule("split", "unsafe_split", "split_with_sizes")
def _split(out: list[Out], x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    lengths = [part.shape[dim] for part in out]
    return [x.cut(dim, range(end - length, end)) for length, end in zip(lengths, accumulate(lengths), strict=True)]


@rule("unbind")
def _unbind(out: list[Out], x: Value, dim: int = 0) -> list[Value]:
    return [_select(part, x, dim, index) for index, part in enumerate(out)]


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape, ends = list(parts[0].shape), list(accumulate(part.shape[dim] for part in parts))
    shape[dim] = ends[-1]
    places = [Layout.contiguous(shape).cut(dim, range(start, end)) for start, end in pairwise([0, *ends])]
    return assemble(shape, list(zip(parts, places, strict=True)))


@rule("cat")
def _concatenate(out: Out, parts: list[Value], dim: int = 0) -> Value:
    return concatenate([part.cast(out.dtype) for part in parts if part.size], dim)


@rule("stack")
def _stack(out: Out, parts: list[Value], dim: int = 0) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return _concatenate(out, [part.reshape(shape) for part in parts], dim)


@rule("repeat")
def _repeat(out: Out, x: Value, counts: list[int]) -> Value:
    sizes = (1,) * (out.ndim - x.ndim) + x.shape
    spaced = x.reshape([each for size in sizes for each in (1, size)])
    return spaced.expand([each for pair in zip(counts, sizes, strict=True) for each in pair]).reshape(out.shape)


def pad(x: Value, margins: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Add so many elements before and after each axis. A negative margin takes them away."""
    for axis, (before, after) in enumerate(margins):
        x = x.cut(axis, range(max(-before, 0), x.shape[axis] - max(-after, 0)))
    shape = [size + max(before, 0) + max(after, 0) for size, (before, after) in zip(x.shape, margins, strict=True)]
    inside = Layout.contiguous(shape)
    for axis, (before, _) in enumerate(margins):
        inside = inside.cut(axis, range(max(before, 0), max(before, 0) + x.shape[axis]))
    return _placed(x, shape, inside, fill)


def _placed(x: Value, shape: Sequence[int], place: Layout, fill: float = 0) -> Value:
    if x.shape == tuple(shape):
        return x
    return assemble(shape, [(x.like(fill), Layout.contiguous(shape)), (x, place)])


@rule("constant_pad_nd")
def _pad(out: Out, x: Value, pads: list[int], value: float = 0) -> Value:
    pads = [*pads, *[0] * (2 * x.ndim - len(pads))]
    return pad(x, list(zip(pads[-2::-2], pads[::-2], strict=True)), value)


@rule("slice_backward")
def _unslice(out: Out, gradient: Value, sizes: list[int], dim: int, start: int, end: int, step: int) -> Value:
    return _placed(gradient, sizes, Layout.contiguous(sizes).cut(dim, range(sizes[dim])[start:end:step]))


@rule("select_backward")
def _unselect(out: Out, gradient: Value, sizes: list[int], dim: int, index: int) -> Value:
    shape = list(sizes)
    shape[dim] = 1
    index %= sizes[dim]
    return _unslice(out, gradient.reshape(shape), sizes, dim, index, index + 1, 1)


@rule("tril")
def _lower_triangle(out: Out, x: Value, diagonal: int = 0) -> Value:
    return x.graph.constant(np.tri(x.shape[-2], x.shape[-1], diagonal, dtype=bool)).where(x, 0)


@rule("triu")
def _upper_triangle(out: Out, x: Value, diagonal: int = 0) -> Value:
    return x.graph.constant(np.tri(x.shape[-2], x.shape[-1], diagonal - 1, dtype=bool)).where(x.like(0), x)
