"""Which transitions to draw, and how much each then counts."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from zoo_core.accel.bursts import as_array, depends_on, launch
from zoo_core.api import InputError, RunError
from zoo_core.caching.kernels import in_place
from zoo_core.experience.replay.sum_tree import SumTree, find_leaf, set_leaf

_FLOOR = 1e-6
"""The least priority, so that a transition with no error can still be drawn."""


class Priorities:
    """Proportional priorities of the transitions with ids in [oldest, added), each in slot `id % capacity`."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.tree = SumTree(capacity)
        self.capacity = capacity
        self.alpha = float(alpha)
        self._held = np.zeros(2, np.int64)  # oldest and added
        self._highest = np.ones(1)  # before alpha, which would otherwise be applied again to each newcomer

    def advance(self, counts: np.ndarray) -> None:
        """`counts` begins with the storage's `added` and `oldest`. Newcomers get the highest priority so far."""
        launch(_advance, *self._state(), self.alpha, self._highest, counts)

    def draw(self, uniforms: np.ndarray, beta: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
        """Fill `ids` with one draw from each equal share of the total, and `weights` with importance weights."""
        launch(_draw, *self._state(), uniforms, beta, ids, weights)

    def update(self, ids: np.ndarray, errors: np.ndarray) -> None:
        ids, errors = as_array(ids, np.int64), np.asarray(errors)
        if ids.ndim != 1 or errors.shape != ids.shape:
            raise InputError(f"Give one error for each id: the ids have shape {ids.shape}, the errors {errors.shape}.")
        launch(_update, *self._state(), self.alpha, self._highest, ids, errors, explain=_diverged)

    def state_dict(self) -> dict[str, Any]:
        oldest, added = self._held.tolist()
        return {"oldest": oldest, "added": added, "highest": self._highest.item(), "leaves": self.tree.values[:added]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._held[:], self._highest[0] = (state["oldest"], state["added"]), state["highest"]
        self.tree = SumTree(self.capacity)
        self.tree.set(np.arange(len(state["leaves"])), state["leaves"])

    def _state(self) -> tuple[np.ndarray, int, int, np.ndarray]:
        depends_on(self, "tree", "alpha")
        return self.tree.nodes, self.tree.first_leaf, self.capacity, self._held


def _diverged() -> NoReturn:
    raise RunError("Training has diverged: a TD error is not finite. Try a lower learning_rate.") from None


@in_place()
def anneal_beta(start: float, progress: np.ndarray, beta: np.ndarray) -> None:
    beta[0] = start + (1.0 - start) * (progress[0] if progress[0] < 1 else 1.0)


@in_place()
def _advance(
    nodes: np.ndarray,
    first: int,
    capacity: int,
    held: np.ndarray,
    alpha: float,
    highest: np.ndarray,
    counts: np.ndarray,
) -> None:
    added, oldest = counts[0], counts[1]
    was_oldest, was_added, leaf = held[0], held[1], highest[0] ** alpha
    held[0], held[1] = oldest, added
    # Slots that a newcomer is about to take need no clearing.
    for gone in range(max(was_oldest, added - capacity), oldest):
        set_leaf(nodes, first, gone % capacity, 0.0)
    for new in range(max(was_added, oldest), added):
        set_leaf(nodes, first, new % capacity, leaf)


@in_place(error_model="numpy")
def _draw(
    nodes: np.ndarray,
    first: int,
    capacity: int,
    held: np.ndarray,
    uniforms: np.ndarray,
    beta: np.ndarray,
    ids: np.ndarray,
    weights: np.ndarray,
) -> None:
    oldest, share = held[0], nodes[0] / len(ids)
    least = np.inf
    for position in range(len(ids)):
        ids[position] = find_leaf(nodes, first, (position + uniforms[position]) * share)
        least = min(least, nodes[first + ids[position]])
    for position in range(len(ids)):
        weights[position] = (least / nodes[first + ids[position]]) ** beta[0]
        ids[position] = oldest + (ids[position] - oldest) % capacity


@in_place()
def _update(
    nodes: np.ndarray,
    first: int,
    capacity: int,
    held: np.ndarray,
    alpha: float,
    highest: np.ndarray,
    ids: np.ndarray,
    errors: np.ndarray,
) -> None:
    for error in errors:
        if not abs(error) < np.inf:
            raise FloatingPointError
    for position in range(len(ids)):
        if held[0] <= ids[position] < held[1]:  # otherwise the slot has gone to another transition since the draw
            priority = max(abs(errors[position]), _FLOOR)
            highest[0] = max(highest[0], priority)
            set_leaf(nodes, first, ids[position] % capacity, priority**alpha)
