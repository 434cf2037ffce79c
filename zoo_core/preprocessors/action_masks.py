"""Masks from an `action_masks()` method, which is how sb3-contrib asks for them."""

import inspect
from typing import Any

import gymnasium

from zoo_core.api import InputError, Preprocessor

_METHOD = "action_masks"


class ActionMasks(Preprocessor):
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if (source := mask_source(env)) is None:
            raise InputError(
                "The environment has no action_masks() method for the action-masks preprocessor to call. Give it "
                "one, or the wrapper that it had in training."
            )
        return _MasksInInfo(env, source)


def mask_source(env: Any) -> Any:
    """The outermost layer that has the method, if any has."""
    while inspect.getattr_static(env, _METHOD, None) is None:
        if not isinstance(env, gymnasium.Wrapper):
            return None
        env = env.env
    return env if callable(getattr(env, _METHOD)) else None


class _MasksInInfo(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, source: Any) -> None:
        super().__init__(env)
        self._source = source

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "action_mask": self._source.action_masks()}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not terminated:  # the method is often not written for a finished game
            info = {**info, "action_mask": self._source.action_masks()}
        return observation, reward, terminated, truncated, info
