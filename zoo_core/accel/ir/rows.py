"""Proves from a graph that no row of its results depends on another row of its inputs."""

from collections.abc import Sequence

import numpy as np

from zoo_core.accel.ir.graph import Value

_SHARED = -1
"""The owner of an element that depends on no input, such as a weight."""


class _Mixed(Exception):
    """Rows meet, or may meet."""


def keeps_rows_apart(results: Sequence[Value], rows: int) -> bool:
    """The first axis of each input and result has `rows` rows. Where it cannot tell, the answer is False."""
    results = [each for each in results if each.size]
    owners: dict[Value, np.ndarray] = {}
    try:
        for value in results[0].graph.needed_by(results):
            owners[value] = np.broadcast_to(_owners(value, [owners[each] for each in value.inputs], rows), value.shape)
        for value in results:
            _merged(owners[value], _row_numbers(value, rows))
    except _Mixed:
        return False
    return True


def _owners(value: Value, inputs: list[np.ndarray], rows: int) -> np.ndarray:
    """For each element of `value`, the row of the inputs that it depends on."""
    if value.op == "Input":
        return _row_numbers(value, rows)
    if all((each == _SHARED).all() for each in inputs):
        return np.array(_SHARED, np.int32)
    if value.op == "View":
        return inputs[0].ravel()[value.layout.positions()]
    if value.op == "Reduce":
        return _along(inputs[0], range(value.ndim, inputs[0].ndim))
    if value.op == "Product":
        (left, right), batch, depth = inputs, value.attributes["batch"], value.attributes["depth"]
        left, right = _along(left, range(left.ndim - depth, left.ndim)), _along(right, range(batch, batch + depth))
        row_axes, column_axes = tuple(range(batch, left.ndim)), tuple(range(left.ndim, value.ndim))
        return _merged(np.expand_dims(left, column_axes), np.expand_dims(right, row_axes))
    if value.op == "Assemble":
        whole = np.full(value.size, _SHARED, np.int32)
        for piece, layout in zip(inputs, value.attributes["layouts"], strict=True):
            whole[layout.positions()] = piece
        return whole.reshape(value.shape)
    if value.op == "Take":
        if (inputs[1] != _SHARED).any():
            raise _Mixed
        return inputs[0]
    if not value.is_elementwise:
        raise _Mixed
    return _merged(*inputs)


def _row_numbers(value: Value, rows: int) -> np.ndarray:
    if value.shape[:1] != (rows,):
        raise _Mixed
    return np.arange(rows, dtype=np.int32).reshape(rows, *[1] * (value.ndim - 1))


def _merged(*owners: np.ndarray) -> np.ndarray:
    return _along(np.stack(np.broadcast_arrays(*owners)), [0])


def _along(owners: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    highest = owners.max(tuple(axes), keepdims=True)
    if ((owners != highest) & (owners != _SHARED)).any():
        raise _Mixed
    return highest.squeeze(tuple(axes))
