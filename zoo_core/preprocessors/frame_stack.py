"""Shows the last few observations together."""

import copy
from typing import Any

import gymnasium
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from pydantic import Field

from zoo_core.api import Preprocessor, Stateful


class FrameStack(Preprocessor):
    frames: int = Field(4, ge=1, le=1024, description="How many observations to stack, oldest first.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return StackFrames(env, self.frames)


class StackFrames(Stateful, gymnasium.ObservationWrapper):
    """Unlike Gymnasium's wrapper it copies each frame, since an environment may change its array in place."""

    saved = ("_frames",)

    def __init__(self, env: gymnasium.Env, stack_size: int) -> None:
        super().__init__(env)
        self.stack_size = stack_size
        self.observation_space = batch_space(env.observation_space, stack_size)
        self._frames: list[Any] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._frames = []
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        frame, space = copy.deepcopy(observation), self.env.observation_space
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * self.stack_size
        stack: Any = create_empty_array(space, self.stack_size)
        return concatenate(space, self._frames, stack)
