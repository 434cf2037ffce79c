"""The arrays of a rollout: making them, and tidying them once they are filled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_core.api import Episode, Extra, Rollout, Spaces, require_memory
from zoo_core.api.layouts import extra_arrays, extra_bytes


def empty_rollout(
    spaces: Spaces, steps: int, rows: int, state_size: int, fields: Mapping[str, Extra] | None = None
) -> Rollout:
    observation, action, fields = spaces.observation, spaces.action, fields or {}
    # Twice over, since a trainer usually shuffles a copy.
    needed = 2 * steps * rows * (2 * observation.nbytes + 8 * action.width + 2 * action.options + 8 * state_size + 16)
    needed += 2 * steps * rows * extra_bytes(fields)
    require_memory(needed, f"A rollout of {steps:,} steps in {rows:,} copies", "Lower `rollout_steps` or `num_envs`.")

    def array(dtype: Any, *shape: int) -> np.ndarray:
        return np.zeros((steps, rows, *shape), dtype)

    return Rollout(
        observations=array(observation.dtype, *observation.shape),
        masks=array(bool, action.options) if action.masked else None,
        active=array(bool),
        actions=array(action.dtype, action.width),
        rewards=array(np.float32),
        successors=array(observation.dtype, *observation.shape),
        successor_masks=array(bool, action.options) if action.masked else None,
        terminated=array(bool),
        truncated=array(bool),
        resets=array(bool),
        states=array(np.float32, state_size),
        successor_states=array(np.float32, state_size),
        episodes=[],
        env_steps=0,
        extras=extra_arrays(fields, steps, rows),
    )


def close_gaps(rollout: Rollout) -> None:
    """Move each row's active steps to the front, so that consecutive steps of an episode are neighbours."""
    order, rows = np.argsort(~rollout.active, axis=0, kind="stable"), np.arange(rollout.active.shape[1])
    for array in (*vars(rollout).values(), *rollout.extras.values()):
        if isinstance(array, np.ndarray):
            array[...] = array[order, rows]
    rollout.truncated[:-1] |= rollout.active[:-1] & ~rollout.active[1:] & ~rollout.terminated[:-1]


def in_order_of_ending(episodes: Sequence[Episode], resets: np.ndarray) -> list[Episode]:
    """The episodes of several shares in the order that one process would have met them: by step, then by row."""
    endings = {row: iter(np.flatnonzero(resets[:, row]).tolist()) for row in {episode.row for episode in episodes}}
    keys = [(next(endings[episode.row], len(resets)), episode.row) for episode in episodes]
    return [episodes[i] for i in sorted(range(len(keys)), key=keys.__getitem__)]


def part_of(rollout: Rollout, index: Any) -> Rollout:
    """The same, with views of its arrays at `index`."""
    fields: Any = {name: each[index] if type(each) is np.ndarray else each for name, each in vars(rollout).items()}
    fields["extras"] = {name: array[index] for name, array in rollout.extras.items()}
    return Rollout(**fields)
