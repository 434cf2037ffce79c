"""Weighted draws whose cost grows with the logarithm of the number of items."""

import numpy as np
from numpy.typing import ArrayLike

from zoo_core.api import InputError
from zoo_core.caching.kernels import in_place, inner

# Eight float64 children are one cache line, so a million leaves cost 7 memory reads where a binary tree takes 20.
_FAN_OUT = 8


class SumTree:
    """`capacity` float64 values, all zero at first, and their running sums."""

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise InputError(f"A sum tree needs a capacity of at least 1, not {capacity}.")
        self.first_leaf, width = 0, 1
        while width < capacity:
            self.first_leaf += width
            width *= _FAN_OUT
        self.nodes = np.zeros(self.first_leaf + capacity + _FAN_OUT)

    @property
    def values(self) -> np.ndarray:
        """A read-only view. It is made afresh, since in a copy of the tree a stored view would part from `nodes`."""
        values = self.nodes[self.first_leaf : -_FAN_OUT]
        values.flags.writeable = False
        return values

    @property
    def total(self) -> float:
        return float(self.nodes[0])

    def set(self, indices: ArrayLike, values: ArrayLike) -> None:
        """Change some values. Where an index is repeated, its last value stands."""
        indices, values = np.broadcast_arrays(np.asarray(indices, np.int64), np.asarray(values, np.float64))
        if not ((indices >= 0) & (indices < len(self.values))).all():
            raise InputError(f"The indices of this sum tree go from 0 to {len(self.values) - 1}.")
        if not ((values >= 0) & np.isfinite(values)).all():
            raise InputError("The values of a sum tree must be finite and not negative.")
        _set_leaves(self.nodes, self.first_leaf, indices.flatten(), values.flatten())

    def find(self, targets: ArrayLike) -> np.ndarray:
        """For each target in [0, total], the index at which the running sum passes it. Its value is never zero."""
        if self.total <= 0:
            raise InputError("There is nothing to find in a sum tree of zeros. Set a value first.")
        targets = np.asarray(targets, np.float64)
        found = np.empty(targets.size, np.int64)
        _find_leaves(self.nodes, self.first_leaf, targets.flatten(), found)
        return found.reshape(targets.shape)


@inner()
def set_leaf(nodes: np.ndarray, first_leaf: int, index: int, value: float) -> None:
    node = first_leaf + index
    nodes[node] = value
    while node > 0:
        node = (node - 1) // _FAN_OUT
        # Summed afresh: adding the change would leave rounding errors behind, and with them weight on empty leaves.
        total = 0.0
        for child in range(_FAN_OUT):
            total += nodes[node * _FAN_OUT + 1 + child]
        nodes[node] = total


@inner()
def find_leaf(nodes: np.ndarray, first_leaf: int, target: float) -> int:
    node = 0
    while node < first_leaf:
        start = node * _FAN_OUT + 1
        rest = target
        for child in range(start, start + _FAN_OUT):
            # Only a child with weight is ever chosen, so a target that rounding pushed too far takes the last of them.
            if nodes[child] > 0:
                node, target = child, rest
                if rest < nodes[child]:
                    break
                rest -= nodes[child]
    return node - first_leaf


@in_place()
def _set_leaves(nodes: np.ndarray, first_leaf: int, indices: np.ndarray, values: np.ndarray) -> None:
    for position in range(len(indices)):
        set_leaf(nodes, first_leaf, indices[position], values[position])


@in_place()
def _find_leaves(nodes: np.ndarray, first_leaf: int, targets: np.ndarray, found: np.ndarray) -> None:
    for position in range(len(targets)):
        found[position] = find_leaf(nodes, first_leaf, targets[position])
