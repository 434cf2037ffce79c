"""Views, copies, slices and joins."""

from itertools import accumulate
from typing import Any

import numpy as np

from zoo_core.accel.graph import Value
from zoo_core.accel.operators.table import Out, rule


@rule("alias", "detach", "clone", "lift_fresh", "_to_copy", "expand")
def _same(out: Out, x: Value, *args: Any, **kwargs: Any) -> Value:
    return x


@rule("copy", "fill")
def _overwrite(out: Out, x: Value, source: Any, non_blocking: bool = False) -> Value:
    return x.like(source)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _reshape(out: Out, x: Value, *args: Any) -> Value:
    if out.dtype != x.dtype:
        raise NotImplementedError("a view as another dtype")
    core = x.unexpanded()
    if core is not x and [size for size in x.shape if size != 1] == [size for size in out.shape if size != 1]:
        # Only axes of length 1 come or go, so the broadcast can still be put off.
        padded = (1,) * (x.ndim - core.ndim) + core.shape
        kept = iter([inner for inner, outer in zip(padded, x.shape, strict=True) if outer != 1])
        return core.reshape([1 if size == 1 else next(kept) for size in out.shape] if core.size > 1 else ())
    return x.reshape(out.shape)


@rule("permute")
def _permute(out: Out, x: Value, dims: list[int]) -> Value:
    return x.permute([dim % x.ndim for dim in dims])


@rule("t", "transpose")
def _transpose(out: Out, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


def _cut(x: Value, dim: int, picked: range) -> Value:
    if picked == range(x.shape[dim]):
        return x
    shape = list(x.shape)
    shape[dim] = len(picked)
    stop = picked.stop if picked.stop >= 0 else -x.shape[dim] - 1
    return x.node("Slice", *map(x.integers, (picked.start, stop, dim, picked.step)), shape=shape)


@rule("slice")
def _slice(out: Out, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Value:
    return _cut(x, dim, range(x.shape[dim])[start:end:step])


@rule("select")
def _select(out: Out, x: Value, dim: int, index: int) -> Value:
    if x.shape[dim] == 1:
        return x.reshape(out.shape)
    return x.node("Gather", x.graph.constant(index), shape=out.shape, axis=dim)


@rule("flip")
def _flip(out: Out, x: Value, dims: list[int]) -> Value:
    for dim in dims:
        x = _cut(x, dim, range(x.shape[dim])[::-1])
    return x


@rule("split", "unsafe_split", "split_with_sizes")
def _split(out: list[Out], x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    lengths = [part.shape[dim] for part in out]
    return [_cut(x, dim, range(end - length, end)) for length, end in zip(lengths, accumulate(lengths), strict=True)]


@rule("unbind")
def _unbind(out: list[Out], x: Value, dim: int = 0) -> list[Value]:
    return [_select(part, x, dim, index) for index, part in enumerate(out)]


@rule("cat")
def _concatenate(out: Out, parts: list[Value], dim: int = 0) -> Value:
    first, *rest = [part.cast(out.dtype) for part in parts if part.size]
    return first.node("Concat", *rest, shape=out.shape, axis=dim) if rest else first


@rule("stack")
def _stack(out: Out, parts: list[Value], dim: int = 0) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return _concatenate(out, [part.reshape(shape) for part in parts], dim)


@rule("repeat")
def _repeat(out: Out, x: Value, counts: list[int]) -> Value:
    return x.reshape((1,) * (out.ndim - x.ndim) + x.shape).node("Tile", x.integers(*counts), shape=out.shape)


@rule("constant_pad_nd")
def _pad(out: Out, x: Value, pads: list[int], value: float = 0) -> Value:
    pads = [*pads, *[0] * (2 * x.ndim - len(pads))]
    return x.node("Pad", x.integers(*pads[-2::-2], *pads[::-2]), x.like(value), shape=out.shape)


@rule("slice_backward")
def _unslice(out: Out, gradient: Value, sizes: list[int], dim: int, start: int, end: int, step: int) -> Value:
    picked = range(sizes[dim])[start:end:step]
    if len(picked) == sizes[dim]:
        return gradient
    # Every position gathers its own gradient, or else a slab of zeros put at the end.
    sources = np.full(sizes[dim], len(picked))
    sources[list(picked)] = range(len(picked))
    slab, padded = list(sizes), list(sizes)
    slab[dim], padded[dim] = 1, len(picked) + 1
    zeros = gradient.graph.literal(np.zeros(slab, gradient.dtype))
    joined = gradient.node("Concat", zeros, shape=padded, axis=dim)
    return joined.node("Gather", gradient.graph.literal(sources), shape=sizes, axis=dim)


@rule("select_backward")
def _unselect(out: Out, gradient: Value, sizes: list[int], dim: int, index: int) -> Value:
    shape = list(sizes)
    shape[dim] = 1
    index %= sizes[dim]
    return _unslice(out, gradient.reshape(shape), sizes, dim, index, index + 1, 1)


@rule("tril")
def _lower_triangle(out: Out, x: Value, diagonal: int = 0) -> Value:
    return x.node("Trilu", x.graph.constant(diagonal), shape=x.shape, upper=0)


@rule("triu")
def _upper_triangle(out: Out, x: Value, diagonal: int = 0) -> Value:
    return x.node("Trilu", x.graph.constant(diagonal), shape=x.shape, upper=1)
