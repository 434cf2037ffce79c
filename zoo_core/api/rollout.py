"""Experience as a trainer receives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from zoo_core.api.envs import EnvAccess, Episode

if TYPE_CHECKING:
    from numpy import ndarray


@dataclass
class Rollout:
    """Consecutive steps of every row. Arrays are [steps, rows, ...] and mean what they do on `VectorEnv`.

    A collector reuses the arrays in its next rollout, so copy what you keep.
    """

    observations: ndarray
    masks: ndarray | None
    active: ndarray
    actions: ndarray
    rewards: ndarray
    successors: ndarray
    """The true `next_obs`: at the end of an episode its final observation, not the first of the next."""
    successor_masks: ndarray | None
    terminated: ndarray
    truncated: ndarray
    resets: ndarray
    states: ndarray
    """The recurrent state that each observation was met with; zero wide without recurrence."""
    successor_states: ndarray
    """The state that each step led to, before any reset cleared it."""
    episodes: list[Episode]
    env_steps: int
    extras: dict[str, ndarray] = field(default_factory=dict)
    """The fields that `Policy.extra_fields` declares, by name. They are zero where the row is not active."""


class Collector(EnvAccess, Protocol):
    """Runs a policy in environments, wherever they are."""

    rows: int

    def collect(self, steps: int) -> Rollout:
        """The next `steps` steps of every row, under the policy's current weights."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def close(self) -> None: ...
