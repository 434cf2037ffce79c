"""Which transitions to draw, and how much each then counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.api import InputError, RunError
from zoo_core.caching import njit
from zoo_core.experience.replay.sum_tree import SumTree, find_leaf, set_leaf

_FLOOR = 1e-6
"""The least priority, so that a transition with no error can still be drawn."""


class Priorities:
    """Proportional priorities of the transitions with ids in [oldest, added), each in slot `id % capacity`."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.tree = SumTree(capacity)
        self.capacity = capacity
        self.alpha = float(alpha)
        self.oldest = self.added = 0
        self.highest = 1.0  # before alpha, which would otherwise be applied again to each newcomer

    def advance(self, oldest: int, added: int) -> None:
        """Forget the ids below `oldest`, and give the new ones below `added` the highest priority so far."""
        tree = self.tree
        _advance(
            tree.nodes, tree.first_leaf, self.capacity, self.oldest, self.added, oldest, added, self.highest**self.alpha
        )
        self.oldest, self.added = oldest, added

    def draw(self, uniforms: np.ndarray, beta: float, ids: np.ndarray, weights: np.ndarray) -> None:
        """Fill `ids` with one draw from each equal share of the total, and `weights` with importance weights."""
        _draw(self.tree.nodes, self.tree.first_leaf, self.capacity, self.oldest, uniforms, beta, ids, weights)

    def update(self, ids: np.ndarray, errors: np.ndarray) -> None:
        ids, errors = np.asarray(ids, np.int64), np.asarray(errors)
        if ids.ndim != 1 or errors.shape != ids.shape:
            raise InputError(f"Give one error for each id: the ids have shape {ids.shape}, the errors {errors.shape}.")
        tree = self.tree
        highest = _update(tree.nodes, tree.first_leaf, self.capacity, self.oldest, self.added, self.alpha, ids, errors)
        if highest < 0:
            raise RunError("Training has diverged: a TD error is not finite. Try a lower learning_rate.")
        self.highest = max(self.highest, highest)

    def state_dict(self) -> dict[str, Any]:
        leaves = self.tree.values[: self.added]
        return {"oldest": self.oldest, "added": self.added, "highest": self.highest, "leaves": leaves}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.oldest, self.added, self.highest = state["oldest"], state["added"], state["highest"]
        self.tree = SumTree(self.capacity)
        self.tree.set(np.arange(len(state["leaves"])), state["leaves"])


@njit(cache=True)
def draw_evenly(uniforms: np.ndarray, oldest: int, size: int, ids: np.ndarray) -> None:
    for position in range(len(ids)):
        ids[position] = oldest + int(uniforms[position] * size)


@njit(cache=True)
def _advance(
    nodes: np.ndarray, first: int, capacity: int, was_oldest: int, was_added: int, oldest: int, added: int, leaf: float
) -> None:
    # Slots that a newcomer is about to take need no clearing.
    for gone in range(max(was_oldest, added - capacity), oldest):
        set_leaf(nodes, first, gone % capacity, 0.0)
    for new in range(max(was_added, oldest), added):
        set_leaf(nodes, first, new % capacity, leaf)


@njit(cache=True, error_model="numpy")
def _draw(
    nodes: np.ndarray,
    first: int,
    capacity: int,
    oldest: int,
    uniforms: np.ndarray,
    beta: float,
    ids: np.ndarray,
    weights: np.ndarray,
) -> None:
    share = nodes[0] / len(ids)
    least = np.inf
    for position in range(len(ids)):
        ids[position] = find_leaf(nodes, first, (position + uniforms[position]) * share)
        least = min(least, nodes[first + ids[position]])
    for position in range(len(ids)):
        weights[position] = (least / nodes[first + ids[position]]) ** beta
        ids[position] = oldest + (ids[position] - oldest) % capacity


@njit(cache=True)
def _update(
    nodes: np.ndarray,
    first: int,
    capacity: int,
    oldest: int,
    added: int,
    alpha: float,
    ids: np.ndarray,
    errors: np.ndarray,
) -> float:
    """Gives the highest priority that was set, or -1 having changed nothing if an error is not finite."""
    for error in errors:
        if not abs(error) < np.inf:
            return -1.0
    highest = 0.0
    for position in range(len(ids)):
        if oldest <= ids[position] < added:  # otherwise the slot has gone to another transition since the draw
            priority = max(abs(errors[position]), _FLOOR)
            highest = max(highest, priority)
            set_leaf(nodes, first, ids[position] % capacity, priority**alpha)
    return highest
