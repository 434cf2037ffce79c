"""Simulators that sleep through their steps, so that two cores can stand in for many. They need only Gymnasium."""

import itertools
import time

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

STEP_SECONDS = 0.005
_QUANTILES = -np.log1p(-(np.arange(200) + 0.5) / 200)
_PAUSES = _QUANTILES * STEP_SECONDS / _QUANTILES.mean()
"""Exponential, from 0.01 to 30 ms. Each copy goes through them in its own order, so even a short run has their mean."""


class Sleepy(gymnasium.Wrapper):
    def __init__(self, config: object = None) -> None:
        super().__init__(gymnasium.wrappers.TimeLimit(CartPoleEnv(), 500))
        self._pauses = itertools.cycle(np.random.default_rng().permutation(_PAUSES).tolist())

    def step(self, action: int) -> tuple:
        time.sleep(next(self._pauses))
        return self.env.step(action)


class SleepyScreen(gymnasium.ObservationWrapper):
    """Observations of Atari's size."""

    def __init__(self) -> None:
        super().__init__(Sleepy())
        self.observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.tile(observation.view(np.uint8), 42 * 42).reshape(4, 84, 84)
