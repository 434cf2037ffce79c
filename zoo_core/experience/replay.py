"""A replay buffer for any off-policy algorithm: storage, n-step windows and priorities put together."""

import bisect
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo_core.api import InputError, Rollout, Spaces, require_memory
from zoo_core.api.errors import available_memory
from zoo_core.experience.n_step import NStepWindows, Windows
from zoo_core.experience.replay_config import ReplayConfig
from zoo_core.experience.replay_priorities import Priorities, draw_evenly
from zoo_core.experience.storage import TransitionStorage

_DEFAULT_CAPACITY = 1_000_000
_DEFAULT_BYTES = 2_000_000_000
_BOOKKEEPING_BYTES = 32  # for each transition: its reward, its link and its share of the sum tree


class ReplayBatch(NamedTuple):
    """Transitions whose target is `returns + discounts * value(successors)`. The next sample reuses the arrays."""

    observations: Any
    masks: Any
    actions: Any
    successors: Any
    """The `next_obs` of the last step of each window."""
    successor_masks: Any
    returns: Any
    discounts: Any
    weights: Any
    """Importance weights, of which the largest is 1."""
    ids: Any
    """What `Replay.update_priorities` knows the transitions by."""


class Replay:
    """A `ReplayBuffer`: it takes rollouts of `rows` rows and gives n-step transitions. It owns and saves `rng`."""

    def __init__(self, config: ReplayConfig, spaces: Spaces, rows: int, rng: np.random.Generator) -> None:
        self.config = config
        self.capacity = _checked_capacity(config.buffer_size, spaces, rows)
        self._rng = rng
        self._storage = TransitionStorage(spaces, self.capacity, rows)
        self._windows = NStepWindows(self.capacity, config.n_step, config.gamma)
        self._priorities = Priorities(self.capacity, config.priority_alpha) if config.prioritized else None
        self._allocate(0)

    def __len__(self) -> int:
        return len(self._storage)

    @property
    def added(self) -> int:
        """Transitions added since the buffer was last empty. Start learning by this, and a refill needs no code."""
        return self._storage.added

    def add(self, rollout: Rollout) -> None:
        """Copy every active step."""
        storage = self._storage
        self._windows.add(*storage.add(rollout), rollout.rewards, rollout.terminated)
        if self._priorities is not None:
            self._priorities.advance(storage.oldest, storage.added)

    def sample(self, batch_size: int, progress: float = 1.0) -> ReplayBatch:
        """Draw with replacement. `progress` is the fraction of the run that has passed, and sets beta."""
        storage, size = self._storage, len(self._storage)
        if size == 0 or batch_size < 1:
            raise InputError(
                f"Cannot sample {batch_size} of {size} transitions. Add a rollout, then ask for 1 or more."
            )
        if batch_size != len(self._ids):
            self._allocate(batch_size)
        ids, weights = self._ids, self._weights
        uniforms = self._rng.random(batch_size)
        if self._priorities is None:
            draw_evenly(uniforms, storage.oldest, size, ids)
        else:
            self._priorities.draw(uniforms, self._beta(progress), ids, weights)
        returns, discounts, last_ids = self._windows.read(ids, self._sums)
        return ReplayBatch(*storage.read(ids, last_ids), returns, discounts, weights, ids)

    def update_priorities(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """Set priorities from unweighted TD errors. Ids that have since left the buffer are passed over."""
        if self._priorities is not None:
            self._priorities.update(ids, errors)

    def metrics(self, progress: float) -> dict[str, float]:
        """For a `Report`: how full the buffer is and, with priorities, beta."""
        fill = {"replay_fill": len(self) / self.capacity}
        return fill if self._priorities is None else {**fill, "beta": self._beta(progress)}

    def state_dict(self) -> dict[str, Any]:
        contents = {name: piece.state_dict() for name, piece in self._pieces().items()}
        return {"rng": self._rng.bit_generator.state, "contents": contents if self.config.save_replay else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        if state["contents"] is None:
            logging.getLogger("zoo").warning(
                "The replay buffer was not saved (save_replay is off). It is refilled before learning goes on, "
                "so this run will differ from an unbroken one."
            )
            return
        for name, piece in self._pieces().items():
            piece.load_state_dict(state["contents"][name])

    def _beta(self, progress: float) -> float:
        start = self.config.priority_beta
        return start + (1.0 - start) * min(progress, 1.0)

    def _pieces(self) -> dict[str, Any]:
        pieces = {"storage": self._storage, "windows": self._windows, "priorities": self._priorities}
        return {name: piece for name, piece in pieces.items() if piece is not None}

    def _allocate(self, batch_size: int) -> None:
        self._ids = np.empty(batch_size, np.int64)
        self._weights = np.ones(batch_size, np.float32)
        self._sums = Windows(np.empty_like(self._weights), np.empty_like(self._weights), np.empty_like(self._ids))


def _checked_capacity(wanted: int | None, spaces: Spaces, rows: int) -> int:
    def nbytes(capacity: int) -> int:
        return TransitionStorage.nbytes(spaces, capacity, rows) + _BOOKKEEPING_BYTES * capacity

    def most_within(limit: float) -> int:
        capacity = max(1, bisect.bisect_right(range(1, int(limit) + 1), limit, key=nbytes))
        return capacity - capacity % 10 ** max(0, len(str(capacity)) - 2)

    # The default ignores this machine's memory, so that a run means the same everywhere.
    capacity = wanted or min(_DEFAULT_CAPACITY, most_within(_DEFAULT_BYTES))
    remedy = f"Use --set buffer_size={most_within(0.8 * available_memory())} or less."
    require_memory(nbytes(capacity), f"A replay buffer of {capacity:,} transitions", remedy)
    return capacity
