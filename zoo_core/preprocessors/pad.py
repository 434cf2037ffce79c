"""Brings environments with different spaces to one shape, so that one policy can act in all of them."""

from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from zoo_core.api import InputError, Preprocessor


class Pad(Preprocessor):
    size: int = Field(ge=1, le=1_000_000, description="The observation is flattened and filled to this with zeros.")
    tags: int = Field(0, ge=0, le=10_000, description="Length of the one-hot code that follows it.")
    tag: int = Field(0, ge=0, description="Which of those is set.")
    actions: int | None = Field(None, ge=1, description="Discrete actions are filled to this with masked ones.")

    @model_validator(mode="after")
    def _tag_in_range(self) -> Self:
        if self.tag >= max(self.tags, 1):
            raise ValueError("tag must be below tags")
        return self

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if (needed := spaces.flatdim(env.observation_space)) > self.size:
            raise InputError(f"pad: the observation has {needed} values. Raise `size` to at least that.")
        own = env.action_space
        if self.actions and not (isinstance(own, spaces.Discrete) and own.n <= self.actions):
            raise InputError(f"pad: {own} is not a Discrete space of at most {self.actions}. Change `actions`.")
        return _Padded(env, self)


class _Padded(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, pad: Pad) -> None:
        super().__init__(env)
        self._blank = np.zeros(pad.size + pad.tags, np.float32)
        self._blank[pad.size :] = np.arange(pad.tags) == pad.tag
        self.observation_space = spaces.Box(-np.inf, np.inf, self._blank.shape)
        self._own: Any = env.action_space
        self._options = pad.actions
        if pad.actions:
            self.action_space = spaces.Discrete(pad.actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._fill(observation), self._mask(info)

    def step(self, action: Any) -> Any:
        observation, *result, info = self.env.step(action + self._own.start if self._options else action)
        return self._fill(observation), *result, self._mask(info)

    def _fill(self, observation: Any) -> np.ndarray:
        values: Any = spaces.flatten(self.env.observation_space, observation)
        padded = self._blank.copy()
        padded[: len(values)] = values
        return padded

    def _mask(self, info: dict[str, Any]) -> dict[str, Any]:
        if not self._options:
            return info
        mask, own = np.zeros(self._options, bool), info.get("action_mask")
        mask[: self._own.n] = True if own is None else own
        return {**info, "action_mask": mask}
