"""Preprocessors that change the action space."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field

from zoo_core.api import InputError, Preprocessor

MAX_JOINT_BINS = 10_000


class ActionSubset(Preprocessor):
    actions: tuple[int, ...] = Field(min_length=1, description="The actions to keep, such as [0, 2, 3].")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        space = env.action_space
        if not isinstance(space, spaces.Discrete):
            raise InputError(f"action-subset needs a Discrete action space, not {space}. Leave it out.")
        if outside := [action for action in self.actions if action not in space]:
            raise InputError(f"action-subset: {outside} are not in {space}. List only actions of that space.")
        kept = np.array(self.actions, space.dtype)
        index_of = {action: index for index, action in enumerate(self.actions)}.get
        return RemapActions(env, spaces.Discrete(len(kept)), kept.__getitem__, index_of, kept - space.start)


class BinActions(Preprocessor):
    bins: int = Field(5, ge=2, le=1000, description="Evenly spaced values for each dimension, both bounds included.")
    joint: bool = Field(True, description="One choice among all combinations, instead of a choice for each dimension.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        space = env.action_space
        if not isinstance(space, spaces.Box) or not space.is_bounded():
            raise InputError(f"bin-actions needs a Box action space with finite bounds, not {space}. Leave it out.")
        sizes = (self.bins,) * math.prod(space.shape)
        if self.joint and math.prod(sizes) > MAX_JOINT_BINS:
            raise InputError(
                f"bin-actions would make {self.bins}^{len(sizes)} actions, and the limit is {MAX_JOINT_BINS:,}. "
                "Use fewer bins, or joint=false."
            )
        levels = np.linspace(space.low.ravel(), space.high.ravel(), self.bins).astype(space.dtype)

        def value_of(action: Any) -> np.ndarray:
            indices = np.array(np.unravel_index(action, sizes)) if self.joint else action
            return levels[indices, np.arange(len(sizes))].reshape(space.shape)

        def index_of(value: Any) -> Any:
            indices = np.abs(levels - np.ravel(value)).argmin(0)
            return np.ravel_multi_index(tuple(indices), sizes) if self.joint else indices

        binned = spaces.Discrete(math.prod(sizes)) if self.joint else spaces.MultiDiscrete(list(sizes))
        return RemapActions(env, binned, value_of, index_of, None)


class RemapActions(gymnasium.Wrapper):
    """`index_of` undoes `value_of` for a dataset's actions. It gives the nearest, or None if there is none."""

    def __init__(
        self,
        env: gymnasium.Env,
        space: spaces.Space,
        value_of: Callable[[Any], Any],
        index_of: Callable[[Any], Any],
        kept_flags: np.ndarray | None,
    ) -> None:
        super().__init__(env)
        self.action_space = space
        self.value_of, self.index_of, self._kept_flags = value_of, index_of, kept_flags

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._narrow(info)

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(self.value_of(action))
        return *result, self._narrow(info)

    def _narrow(self, info: dict[str, Any]) -> dict[str, Any]:
        if self._kept_flags is None or info.get("action_mask") is None:
            return info
        return {**info, "action_mask": np.asarray(info["action_mask"])[self._kept_flags]}
