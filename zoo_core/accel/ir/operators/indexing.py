"""Reading and writing at positions given by other tensors."""

from typing import Any

import numpy as np

from zoo_core.accel.ir.graph import BOOL, INT, Value
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import checked, reduce, scatter, take

_COMBINE = {None: None, "add": "Add", "multiply": "Mul"}
_SHORT_ROW = 32


def take_fixed(x: Value, positions: np.ndarray) -> Value:
    """The elements of `x`, read as one long row, at constant positions."""
    if positions.min() < 0 or positions.max() >= x.size:
        raise ValueError("a position lies outside its tensor")
    if layout := Layout.fitting(positions):
        return x.view(layout)
    return take(x, x.graph.constant(positions, INT))


def _positions_along(layout: Layout, dim: int, index: Value) -> Value:
    """Where each element of `index` points, if it stands for the coordinate on `dim` and its own place for the rest."""
    dim %= index.ndim
    positions = checked(index, layout.shape[dim]) * layout.strides[dim]
    for axis, stride in enumerate(layout.strides):
        if axis != dim and stride:
            positions = positions + index.graph.iota(index.shape, axis) * stride
    return positions + layout.offset


def gather(x: Value, dim: int, index: Value) -> Value:
    return take(x.base, _positions_along(x.layout, dim, index))


def _is_chosen(x: Value, dim: int, index: Value) -> Value:
    return x.graph.iota(x.shape, dim).map("Equal", checked(index, x.shape[dim]))


def scatter_along(x: Value, dim: int, index: Value, source: Any, combine: str | None = None) -> Value:
    source = x.like(source)
    for axis in range(source.ndim):
        source = source.cut(axis, range(index.shape[axis]))
    if index.shape == Layout.contiguous(x.shape).cut(dim, range(1)).shape:
        # One element of each row, as in the gradient of a chosen action, needs no loop of its own.
        return _is_chosen(x, dim, index).where(x.map(combine, source) if combine else source, x)
    return scatter(x, _positions_along(Layout.contiguous(x.shape), dim, index), source, combine)


@rule("gather")
def _gather(out: Out, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    dim %= x.ndim
    is_one_of_each_row = index.shape == (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    if is_one_of_each_row and x.dtype.kind == "f" and x.shape[dim] <= _SHORT_ROW:
        # Unlike a look-up by address, a sum shows that rows stay apart, so workers can record an action's log_prob.
        return reduce("Add", _is_chosen(x, dim, index).where(x, 0), [dim]).reshape(index.shape)
    return gather(x, dim, index)


@rule("scatter")
def _scatter(out: Out, x: Value, dim: int, index: Value, source: Any, reduce: str | None = None) -> Value:
    return scatter_along(x, dim, index, source, _COMBINE[reduce])


@rule("scatter_add")
def _scatter_add(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter_along(x, dim, index, source, "Add")


def _spread_along(index: Value, dim: int, shape: tuple[int, ...]) -> Value:
    along = [1] * len(shape)
    along[dim] = index.size
    return index.reshape(along).expand(shape)


@rule("index_select")
def _index_select(out: Out, x: Value, dim: int, index: Value) -> Value:
    return gather(x, dim, _spread_along(index, dim, out.shape))


@rule("index_add")
def _index_add(out: Out, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    return scatter_along(x, dim, _spread_along(index, dim, source.shape), source * alpha, "Add")


@rule("index_copy")
def _index_copy(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter_along(x, dim, _spread_along(index, dim, source.shape), source)


@rule("index_fill")
def _index_fill(out: Out, x: Value, dim: int, index: Value, value: Any) -> Value:
    shape = list(x.shape)
    shape[dim] = index.size
    return scatter_along(x, dim, _spread_along(checked(index, x.shape[dim], wrap=True), dim, tuple(shape)), value)


@rule("embedding")
def _embedding(out: Out, weight: Value, index: Value, *options: Any) -> Value:
    return gather(weight, 0, _spread_along(index, 0, (index.size, weight.shape[1]))).reshape(out.shape)


@rule("embedding_dense_backward")
def _embedding_backward(out: Out, gradient: Value, index: Value, rows: int, padding: int, by_frequency: bool) -> Value:
    if by_frequency:
        raise NotImplementedError("scale_grad_by_freq")
    gradient = gradient.reshape((index.size, out.shape[1]))
    if padding >= 0:
        gradient = index.reshape((index.size, 1)).map("Equal", padding).where(gradient.like(0), gradient)
    return _index_add(out, gradient.like(0).expand(out.shape), 0, index, gradient)


def _positions(x: Value, layout: Layout, indices: list[Value | None]) -> Value:
    """Where `x[indices]` lies, if `x` lies in `layout`."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    block = np.broadcast_shapes(*[index.shape for index in given])
    # PyTorch puts the block of indexed axes where they were if they are adjacent, and else first.
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    corners = layout.pick([axis for axis in range(x.ndim) if axis not in axes]).positions()
    positions = x.graph.constant(np.expand_dims(corners, tuple(range(before, before + len(block)))))
    for axis, index in zip(axes, given, strict=True):
        offsets = checked(index, x.shape[axis], wrap=True) * layout.strides[axis]
        positions = positions + offsets.reshape(index.shape + (1,) * (corners.ndim - before))
    return positions


@rule("index")
def _index(out: Out, x: Value, indices: list[Value | None]) -> Value:
    return take(x.base, _positions(x, x.layout, indices))


@rule("index_put")
def _index_put(out: Out, x: Value, indices: list[Any], source: Value, add: bool = False) -> Value:
    *skipped, mask = indices
    if not any(skipped) and mask.dtype == BOOL and source.size == 1:
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - len(skipped) - mask.ndim))
        source = x.like(source).reshape(())
        return mask.where(x + source if add else source, x)
    combine = ("Or" if x.dtype == BOOL else "Add") if add else None
    return scatter(x, _positions(x, Layout.contiguous(x.shape), indices), source, combine)
