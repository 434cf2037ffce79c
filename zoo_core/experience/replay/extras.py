"""Declared fields of the transitions in replay, with that of each id in slot `id % capacity`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.api import Extra, InputError
from zoo_core.api.layouts import extra_arrays
from zoo_core.caching.kernels import in_place
from zoo_core.experience.replay.storage import as_bytes


class ExtraStorage:
    def __init__(self, fields: Mapping[str, Extra], capacity: int) -> None:
        self._arrays = extra_arrays(fields, capacity)
        self._filled = 0

    def check(self, extras: Mapping[str, np.ndarray], steps_and_rows: tuple[int, ...]) -> None:
        for name, array in self._arrays.items():
            if (shape := (*steps_and_rows, *array.shape[1:])) != getattr(extras.get(name), "shape", None):
                raise InputError(
                    f"The replay buffer stores the extra field {name!r}, but the rollout has none of shape {shape}. "
                    "Declare it in the policy's extra_fields(), or put it in `rollout.extras` yourself."
                )

    def add(self, ids: np.ndarray, extras: Mapping[str, np.ndarray]) -> None:
        """Take [steps, rows, ...] values, passing over those whose id is -1."""
        for name, array in self._arrays.items():
            stored, values = as_bytes(array, array.dtype, len(array)), as_bytes(extras[name], array.dtype, ids.size)
            self._filled = max(self._filled, _scatter(stored, ids.reshape(-1), values))

    def read(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {name: array.take(ids % len(array), 0) for name, array in self._arrays.items()}

    def state_dict(self) -> dict[str, Any]:
        return {name: array[: self._filled] for name, array in self._arrays.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, array in self._arrays.items():
            if name not in state or state[name].shape[1:] != array.shape[1:]:
                raise InputError(
                    f"The saved replay buffer has no extra field {name!r} of shape {array.shape[1:]}. "
                    "Resume with the fields that the run began with, or begin a new run with --init-from."
                )
            self._filled = len(state[name])
            array[: self._filled] = state[name]


@in_place(boundscheck=True)
def _scatter(stored: np.ndarray, ids: np.ndarray, values: np.ndarray) -> int:
    """Gives the number of slots up to the highest one written."""
    filled = 0
    for position in range(len(ids)):
        if ids[position] >= 0:
            slot = ids[position] % len(stored)
            for byte in range(stored.shape[1]):
                stored[slot, byte] = values[position, byte]
            filled = max(filled, slot + 1)
    return filled
