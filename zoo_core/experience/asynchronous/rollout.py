"""A rollout whose columns may come from any rows, and from weights of several ages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from zoo_core.api import Episode, Rollout

_BY_COLUMN = ("versions", "origins")


@dataclass(kw_only=True)
class AsyncRollout(Rollout):
    """Each column holds consecutive steps of one row. Its episodes name their rows, and not their columns."""

    versions: np.ndarray
    """[rows] the collector's `version` of the weights that acted in each column."""
    origins: np.ndarray
    """[rows] the row that each column comes from. One that comes twice has its earlier steps further left."""


def stamped(rollout: Rollout, version: int, rows: slice) -> AsyncRollout:
    origins = np.arange(rows.start, rows.stop)
    return AsyncRollout(**vars(rollout), versions=np.full(len(origins), version), origins=origins)


def from_state(state: Mapping[str, Any]) -> AsyncRollout:
    """The inverse of `vars`, after a checkpoint."""
    return AsyncRollout(**{**state, "episodes": [Episode(*episode) for episode in state["episodes"]]})


def side_by_side(parts: Sequence[AsyncRollout]) -> AsyncRollout:
    first = parts[0]
    if len(parts) == 1:
        return first
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=int(name not in _BY_COLUMN))
        for name, value in vars(first).items()
        if isinstance(value, np.ndarray)
    }
    fields["extras"] = {name: np.concatenate([part.extras[name] for part in parts], 1) for name in first.extras}
    fields["episodes"] = [episode for part in parts for episode in part.episodes]
    fields["env_steps"] = sum(part.env_steps for part in parts)
    return AsyncRollout(**vars(first) | fields)


def columns_of(rollout: AsyncRollout, columns: np.ndarray) -> AsyncRollout:
    """A copy of these columns. It has the whole rollout's `episodes` and `env_steps`."""
    fields: dict[str, Any] = {
        name: value.take(columns, axis=int(name not in _BY_COLUMN))
        for name, value in vars(rollout).items()
        if isinstance(value, np.ndarray)
    }
    fields["extras"] = {name: array.take(columns, 1) for name, array in rollout.extras.items()}
    return AsyncRollout(**vars(rollout) | fields)


def cut(rollout: AsyncRollout, width: int) -> tuple[AsyncRollout, AsyncRollout]:
    """The first `width` columns of one worker's rollout and the rest, each with its own episodes and steps."""
    first, rest = (columns_of(rollout, part) for part in np.split(np.arange(len(rollout.origins)), [width]))
    first.episodes = [episode for episode in rollout.episodes if episode.row < rest.origins[0]]
    rest.episodes = [episode for episode in rollout.episodes if episode.row >= rest.origins[0]]
    first.env_steps = rollout.env_steps * width // len(rollout.origins)
    rest.env_steps -= first.env_steps
    return first, rest


def is_shuffled(rollout: Rollout) -> TypeGuard[AsyncRollout]:
    """Whether any column is not the row of its own number."""
    return isinstance(rollout, AsyncRollout) and bool((rollout.origins != np.arange(len(rollout.origins))).any())


def without_repeats(origins: np.ndarray) -> Iterator[np.ndarray]:
    """The columns in groups, in none of which a row comes twice. Taken in turn, they give each row's steps in order."""
    left = np.arange(len(origins))
    while len(left):
        firsts = np.unique(origins[left], return_index=True)[1]
        yield left[firsts]
        left = np.delete(left, firsts)
