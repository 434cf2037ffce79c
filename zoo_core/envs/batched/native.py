"""What the batches that a library steps in C++ have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from zoo_core.api import Episode, Extra, Spaces, VectorEnv
from zoo_core.api.layouts import Identity, extra_arrays
from zoo_core.envs.batched.rows import step_arrays


class NativeVectorEnv(VectorEnv):
    """It cannot be restored in mid-episode. A subclass puts `_steps` into its seeds, so a resume repeats no episode."""

    fixed_arrays = True

    def __init__(self, spaces: Spaces, indices: Sequence[int], seed: int) -> None:
        self.spaces, self.copies, self.rows = spaces, len(indices), len(indices)
        self.masks = self.successor_masks = None
        for name, array in step_arrays(spaces, self.rows).items():
            setattr(self, name, array)
        self._indices, self._seed, self._steps = list(indices), seed, 0
        self._scores, self._lengths = np.zeros(self.rows), np.zeros(self.rows, np.int64)
        self._episodes = np.full(self.rows, -1, np.int64)

    def record_extras(self, fields: Mapping[str, Extra]) -> None:
        if refused := {name: field for name, field in fields.items() if field.source not in get_args(Identity)}:
            super().record_extras(refused)
        known = {"copy": np.array(self._indices), "episode": self._episodes}
        self.extras = {
            name: known.get(fields[name].source, zeros) for name, zeros in extra_arrays(fields, self.rows).items()
        }

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "episodes": self._episodes.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps, self._episodes[:] = state["steps"], state.get("episodes", -1)
        self._reseed()
        self.reset()
        self.resets.fill(True)

    def _reseed(self) -> None:
        """For a library that takes no seeds at reset."""

    def _begin_episodes(self) -> None:
        for array in (self._scores, self._lengths, self.rewards, self.terminated, self.truncated, self.resets):
            array.fill(0)
        self.active.fill(True)
        self._episodes += 1

    def _end_episode(self, row: int, info: Mapping[str, float]) -> Episode:
        episode = Episode(row, float(self._scores[row]), int(self._lengths[row]), info)
        self._scores[row] = self._lengths[row] = 0
        self._episodes[row] += 1
        return episode
