"""Which finished episodes a replay buffer still holds from their first step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.caching.kernels import in_place

_HEAD, _TAIL = range(2)
_FIRST_ID, _LENGTH = range(2)


class EpisodeIndex:
    """A ring of (first id, length), in the order that the episodes ended. The one at its head is always still held."""

    def __init__(self, capacity: int, rows: int) -> None:
        self._finished = np.zeros((capacity, 2), np.int64)
        self._running = np.zeros((rows, 2), np.int64)
        self._counts = np.zeros(2, np.int64)

    def __bool__(self) -> bool:
        return bool(self._counts[_HEAD] < self._counts[_TAIL])

    def add(
        self, ids: np.ndarray, previous_ids: np.ndarray, ended: np.ndarray, oldest: int, origins: np.ndarray | None
    ) -> None:
        """Take [steps, columns] transitions, numbered and linked as `TransitionStorage.add` does it."""
        rows = slice(None) if origins is None else origins
        running = self._running[rows]
        _add(self._finished, running, self._counts, ids, previous_ids, ended, oldest)
        self._running[rows] = running

    def draw(self, rng: np.random.Generator, count: int, oldest: int) -> tuple[np.ndarray, np.ndarray]:
        """The first ids and the lengths of episodes drawn evenly."""
        drawn, (head, tail) = np.full((count, 2), -1), self._counts.tolist()
        # A long episode can lose its start before a shorter one that ended earlier does, and is then drawn again.
        while (gone := drawn[:, _FIRST_ID] < oldest).any():
            drawn[gone] = self._finished[rng.integers(head, tail, int(gone.sum())) % len(self._finished)]
        return drawn[:, _FIRST_ID], drawn[:, _LENGTH]

    def state_dict(self) -> dict[str, Any]:
        return {"finished": self._finished[: self._counts[_TAIL]], "running": self._running, "counts": self._counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._finished[: len(state["finished"])] = state["finished"]
        self._running[...], self._counts[...] = state["running"], state["counts"]


@in_place(boundscheck=True)
def _add(
    finished: np.ndarray,
    running: np.ndarray,
    counts: np.ndarray,
    ids: np.ndarray,
    previous_ids: np.ndarray,
    ended: np.ndarray,
    oldest: int,
) -> None:
    capacity = len(finished)
    for step in range(ids.shape[0]):
        for row in range(ids.shape[1]):
            if ids[step, row] < 0:
                continue
            if previous_ids[step, row] < 0:
                running[row, _FIRST_ID], running[row, _LENGTH] = ids[step, row], 0
            running[row, _LENGTH] += 1
            if ended[step, row]:
                finished[counts[_TAIL] % capacity, _FIRST_ID] = running[row, _FIRST_ID]
                finished[counts[_TAIL] % capacity, _LENGTH] = running[row, _LENGTH]
                counts[_TAIL] += 1
    counts[_HEAD] = max(counts[_HEAD], counts[_TAIL] - capacity)
    while counts[_HEAD] < counts[_TAIL] and finished[counts[_HEAD] % capacity, _FIRST_ID] < oldest:
        counts[_HEAD] += 1
