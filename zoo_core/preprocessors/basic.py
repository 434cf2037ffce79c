"""Preprocessors of rewards and of time."""

import gymnasium
from gymnasium.wrappers import TimeLimit as TimeLimitWrapper
from gymnasium.wrappers import TransformReward
from pydantic import Field

from zoo_core.api import Preprocessor


class Unchanged(Preprocessor):
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return env


class RewardClip(Preprocessor):
    limit: float = Field(1.0, gt=0, description="Rewards are kept within plus and minus this.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        limit = self.limit
        return TransformReward(env, lambda reward: max(-limit, min(limit, float(reward)))) if training else env


class RewardScale(Preprocessor):
    factor: float = Field(0.1, gt=0, description="Rewards are multiplied by this.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return TransformReward(env, lambda reward: self.factor * float(reward)) if training else env


class TimeLimit(Preprocessor):
    steps: int = Field(1000, ge=1, description="An episode is cut off after this many steps.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return TimeLimitWrapper(env, self.steps)
