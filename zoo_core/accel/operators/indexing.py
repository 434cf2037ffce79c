"""Reading and writing at positions given by other tensors."""

from typing import Any

import numpy as np

from zoo_core.accel.graph import BOOL, INT, Value
from zoo_core.accel.operators.table import Out, rule


def take(x: Value, positions: np.ndarray) -> Value:
    """The elements of `x`, read as one long row, at fixed positions."""
    if np.array_equal(positions.ravel(), np.arange(x.size)):
        return x.reshape(positions.shape)
    return x.reshape([x.size]).node("Gather", x.graph.literal(np.array(positions, INT)), shape=positions.shape)


@rule("gather")
def _gather(out: Out, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return x.node("GatherElements", index, shape=index.shape, axis=dim)


@rule("scatter")
def _scatter(out: Out, x: Value, dim: int, index: Value, source: Any, reduce: str = "none") -> Value:
    source = x.like(source)
    if not source.ndim:
        source = source.expand(index.shape)
    elif source.shape != index.shape:
        source = source.node("Slice", x.integers(*[0] * x.ndim), x.integers(*index.shape), shape=index.shape)
    if x.number is not None:
        x = x.graph.literal(np.full(x.shape, x.number, x.dtype))
    return x.node("ScatterElements", index, source, shape=x.shape, axis=dim, reduction=reduce.replace("tiply", ""))


@rule("scatter_add")
def _scatter_add(out: Out, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(out, x, dim, index, source, "add")


@rule("index_select")
def _index_select(out: Out, x: Value, dim: int, index: Value) -> Value:
    return x.node("Gather", index.reshape([index.size]), shape=out.shape, axis=dim)


@rule("index_add")
def _index_add(out: Out, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    along = [1] * x.ndim
    along[dim] = index.size
    return _scatter(out, x, dim, index.reshape(along).expand(source.shape), source * alpha, "add")


@rule("embedding")
def _embedding(out: Out, weight: Value, index: Value, *options: Any) -> Value:
    return weight.node("Gather", index, shape=out.shape)


@rule("embedding_dense_backward")
def _embedding_backward(out: Out, gradient: Value, index: Value, rows: int, padding: int, by_frequency: bool) -> Value:
    if by_frequency:
        raise NotImplementedError("scale_grad_by_freq")
    gradient = gradient.reshape((index.size, out.shape[1]))
    if padding >= 0:
        gradient = index.reshape((index.size, 1)).map("Equal", padding).where(gradient.like(0), gradient)
    return _index_add(out, gradient.like(0).expand(out.shape), 0, index, gradient)


def _positions(x: Value, indices: list[Value | None]) -> Value:
    """Where `x[indices]` lies in `x` read as one long row."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    if any(index.dtype.kind != "i" for index in given):
        raise NotImplementedError("a mask makes the shape depend on the data; use torch.where")
    block = np.broadcast_shapes(*[index.shape for index in given])
    grid = np.arange(x.size).reshape(x.shape)
    # NumPy places the block of indexed axes as PyTorch does: where they were if adjacent, else first.
    corners = grid[tuple(slice(None) if index is None else np.zeros([1] * len(block), INT) for index in indices)]
    before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    positions = x.graph.constant(corners)
    for axis, index in zip(axes, given, strict=True):
        # Looking the offset up, rather than multiplying, wraps negative indices and refuses those out of range.
        steps = x.graph.literal(np.arange(x.shape[axis]) * (grid.strides[axis] // grid.itemsize))
        offsets = steps.node("Gather", index, shape=index.shape)
        positions = positions + offsets.reshape(index.shape + (1,) * (corners.ndim - before - len(block)))
    return positions


@rule("index")
def _index(out: Out, x: Value, indices: list[Value | None]) -> Value:
    *skipped, last = indices
    if not any(skipped) and last is not None and last.dtype.kind == "i":
        return x.node("Gather", last, shape=out.shape, axis=len(skipped))
    return x.reshape([x.size]).node("Gather", _positions(x, indices), shape=out.shape)


@rule("index_put")
def _index_put(out: Out, x: Value, indices: list[Any], source: Value, add: bool = False) -> Value:
    *skipped, mask = indices
    if not any(skipped) and mask.dtype == BOOL and source.size == 1:
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - len(skipped) - mask.ndim))
        source = x.like(source).reshape(())
        return mask.where(x + source if add else source, x)
    positions = _positions(x, indices)
    row = [positions.size]
    source = source.expand(positions.shape).reshape(row)
    return _scatter(out, x.reshape([x.size]), 0, positions.reshape(row), source, "add" if add else "none").reshape(
        x.shape
    )
