"""The arrays that show a batch of bodies, and the checks on what is written into them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from zoo_core.api import RunError, Spaces
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.observations import ObservationCodec
from zoo_core.envs.wrappers import MASK

STEP_RESULTS = ("rewards", "successors", "successor_masks", "terminated", "truncated", "resets")
"""The arrays of a `VectorEnv` that show what the last step led to."""

_FEW_FLOATS = 32


def step_arrays(spaces: Spaces, rows: int) -> dict[str, np.ndarray]:
    """The arrays that a `VectorEnv` shows its results in, by attribute name."""
    arrays = {name: np.zeros(rows, bool) for name in ("active", "terminated", "truncated", "resets")}
    arrays["rewards"] = np.zeros(rows, np.float32)
    for name in ("observations", "successors"):
        arrays[name] = np.zeros((rows, *spaces.observation.shape), spaces.observation.dtype)
    for name in ("masks", "successor_masks") if spaces.action.masked else ():
        arrays[name] = np.ones((rows, spaces.action.options), bool)
    return arrays


def info_values(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    if not keys:
        return {}
    try:
        return {key: float(np.mean(info[key])) for key in keys if key in info}
    except (TypeError, ValueError) as error:
        raise RunError(f"One of the info values {list(keys)} is not a number. Log only numbers and flags.") from error


def sum_of(floats: np.ndarray | None) -> Callable[[], Any]:
    """The cheapest function whose result is finite only if all of `floats` then are."""
    if floats is None:
        return float
    if floats.size <= _FEW_FLOATS and floats.flags.c_contiguous:
        return partial(sum, floats.ravel().data, 0.0)
    return partial(np.vdot, floats, floats)


class EncodedRows:
    """Holds the arrays of `VectorEnv`."""

    observations: np.ndarray
    masks: np.ndarray | None
    active: np.ndarray
    rewards: np.ndarray
    successors: np.ndarray
    successor_masks: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    resets: np.ndarray

    def __init__(
        self,
        observations: ObservationCodec,
        actions: ActionCodec,
        rows: int,
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.spaces, self.rows = Spaces(observations.layout, actions.layout), rows
        self.masks = self.successor_masks = None
        for name, array in (arrays or step_arrays(self.spaces, rows)).items():
            setattr(self, name, array)
        self._observation_codec, self._action_codec = observations, actions
        self._write_observation = observations.writer(self.observations)
        self._write_successor = observations.writer(self.successors)
        self._floats = observations.floats(self.observations)
        self._choice_starts = np.cumsum(actions.layout.choices) - actions.layout.choices
        self._flags_set = False
        # A view of the bytes is cleared in a fraction of the time that NumPy takes.
        cleared = (self.terminated, self.truncated, self.resets, self.rewards) if rows else ()
        self._cleared = [(array.data.cast("B"), bytes(array.nbytes)) for array in cleared]

    def _clear_flags(self) -> None:
        for cells, zeros in self._cleared:
            cells[:] = zeros
        self._flags_set = False

    def _show(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        try:
            self._write_observation(row, observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise self._misfit(row, error) from error
        self._check_finite(row)
        if self.masks is not None:
            self.masks[row] = self._mask(row, info, final=False)

    def _mask(self, row: int, info: Mapping[str, Any], final: bool) -> np.ndarray | bool:
        if info.get(MASK) is None:
            if final:
                return True
            raise self._fault(row, f"no {MASK}, though it gave one at reset")
        try:
            mask = self._action_codec.encode_mask(info[MASK])
        except ValueError as error:
            raise self._fault(row, f"a wrong mask: {error}") from error
        if np.logical_or.reduceat(mask, self._choice_starts).all():
            return mask
        if final:
            return True
        raise self._fault(row, f"an {MASK} that allows no action")

    def _check_finite(self, row: int) -> None:
        if self._floats is None or isfinite(sum_of(self._floats[row])()):
            return
        if not np.isfinite(self._floats[row]).all():  # the sum may only have overflowed
            part = self._observation_codec.non_finite_part(self.observations[row])
            where = "" if part == "observation" else f" in {part!r}"
            raise self._fault(row, f"an observation that is NaN or infinite{where}")

    def _misfit(self, row: int, error: Exception) -> RunError:
        return self._fault(row, f"an observation that does not fit its space ({type(error).__name__}: {error})")

    def _fault(self, row: int, what: str) -> RunError:
        """The error for an environment that gave `what` in this row."""
        raise NotImplementedError
