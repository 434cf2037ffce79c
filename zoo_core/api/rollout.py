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
    """Consecutive steps of a batch of environments. Arrays are [steps, rows, ...], and mean what they do on
    `VectorEnv`.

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
    """The recurrent state with which each observation was met. Its width is 0 if the policy is not recurrent."""
    successor_states: ndarray
    """The state that each step led to, before any reset cleared it."""
    episodes: list[Episode]
    """The episodes that ended in these steps."""
    env_steps: int
    """How many environment steps were taken, for `Report.env_steps`."""
    extras: dict[str, ndarray] = field(default_factory=dict)
    """The fields that `Policy.extra_fields` declares, by name. They are zero where the row is not active."""


class Collector(EnvAccess, Protocol):
    """Runs a policy in environments, wherever they are."""

    rows: int

    def collect(self, steps: int) -> Rollout:
        """Take the next `steps` steps in every environment, with the policy's current weights."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def close(self) -> None: ...
