"""Discounted sums of rewards over the next few steps of an episode."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.bursts import depends_on, launch
from zoo_core.api import InputError
from zoo_core.caching.kernels import in_place, njit

_OPEN, _TERMINAL = -1, -2


class Windows(NamedTuple):
    """The target of each window is `returns + discounts * value(successor of last_ids)`."""

    returns: np.ndarray
    discounts: np.ndarray
    last_ids: np.ndarray


class NStepWindows:
    """The rewards of the last `capacity` transitions, each linked to the next one of its episode.

    A window is summed when it is read. It has `n` steps unless the episode ends first or has not yet got that far, so
    nothing waits to be stored and nothing needs flushing.
    """

    def __init__(self, capacity: int, n: int, gamma: float) -> None:
        if capacity < 1 or n < 1:
            raise InputError(f"N-step windows need a capacity and an n of at least 1, not {capacity} and {n}.")
        self.n = n
        self.gamma = float(gamma)
        self._rewards = np.zeros(capacity, np.float32)
        self._next = np.zeros(capacity, np.int64)
        self._filled = np.zeros(1, np.int64)

    def add(self, ids: np.ndarray, previous_ids: np.ndarray, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Take [steps, rows] transitions, numbered and linked as `TransitionStorage.add` does it."""
        launch(_link, self._rewards, self._next, self._filled, ids, previous_ids, rewards, terminated)

    def read(self, ids: np.ndarray, out: Windows | None = None) -> Windows:
        """The windows that begin at `ids`."""
        if out is None:
            out = Windows(np.empty(len(ids), np.float32), np.empty(len(ids), np.float32), np.empty(len(ids), np.int64))
        depends_on(self, "n", "gamma")
        launch(_sum, self._rewards, self._next, self.n, self.gamma, ids, *out)
        return out

    def follow(self, ids: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The [steps, len(ids)] ids from each of `ids` on, with their rewards, terminations and whether they count.

        Where an episode gives out, its last id is repeated and does not count.
        """
        chains = _follow(self._next, ids, steps)
        active = np.diff(chains, axis=0, prepend=-1) > 0
        slots = chains % len(self._next)
        rewards = np.where(active, self._rewards[slots], np.float32(0))
        return chains, rewards, active & (self._next[slots] == _TERMINAL), active

    def state_dict(self) -> dict[str, Any]:
        return {"rewards": self._rewards[: self._filled[0]], "next": self._next[: self._filled[0]]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._filled[0] = filled = len(state["rewards"])
        self._rewards[:filled], self._next[:filled] = state["rewards"], state["next"]


@in_place(boundscheck=True)
def _link(
    stored_rewards: np.ndarray,
    next_ids: np.ndarray,
    filled: np.ndarray,
    ids: np.ndarray,
    previous_ids: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
) -> None:
    """`filled[0]` is the number of slots up to the highest one written."""
    capacity = len(next_ids)
    for step in range(ids.shape[0]):
        for row in range(ids.shape[1]):
            current, previous = ids[step, row], previous_ids[step, row]
            if current < 0:
                continue
            slot = current % capacity
            stored_rewards[slot] = rewards[step, row]
            next_ids[slot] = _TERMINAL if terminated[step, row] else _OPEN
            if previous >= 0 and current - previous < capacity and next_ids[previous % capacity] == _OPEN:
                next_ids[previous % capacity] = current
            if slot >= filled[0]:
                filled[0] = slot + 1


@njit(cache=True, boundscheck=True)
def _follow(next_ids: np.ndarray, ids: np.ndarray, steps: int) -> np.ndarray:
    chains = np.empty((steps, len(ids)), np.int64)
    for position in range(len(ids)):
        current = ids[position]
        for step in range(steps):
            chains[step, position] = current
            current = max(current, next_ids[current % len(next_ids)])
    return chains


@in_place(boundscheck=True)
def _sum(
    rewards: np.ndarray,
    next_ids: np.ndarray,
    n: int,
    gamma: float,
    ids: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    last_ids: np.ndarray,
) -> None:
    for position in range(len(ids)):
        total, discount = 0.0, 1.0
        last = following = ids[position]
        # Links lead only to newer transitions, which outlive this one, so none can be stale.
        for _ in range(n):
            last = following
            slot = last % len(rewards)
            total += discount * rewards[slot]
            discount *= gamma
            following = next_ids[slot]
            if following < 0:
                break
        returns[position] = total
        discounts[position] = 0.0 if following == _TERMINAL else discount
        last_ids[position] = last
