"""Small environments for A2C and A3C, in a module that workers can import, and a naive twin of their gradient."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class Uneven(gymnasium.Env):
    """Episodes of 3 steps are cut off and those of 5 terminate. Observations lie near `centre`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, centre=0.0):
        self.centre = centre

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.t = self.np_random.choice([3, 5]), 0
        return self._observation(), self._info()

    def step(self, action):
        self.t += 1
        ended = self.t == self.length
        return self._observation(), float(action), ended and self.t == 5, ended and self.t == 3, self._info()

    def _observation(self):
        return np.array([self.np_random.normal(), self.t], np.float32) + np.float32(self.centre)

    def _info(self):
        return {"action_mask": np.array([True, True, self.t % 2])}


class Faulty(Uneven):
    """The first worker to find the file `trigger` in `folder` does what it says."""

    def __init__(self, folder, driver):
        super().__init__()
        self.folder, self.driver = Path(folder), driver

    def step(self, action):
        if os.getpid() != self.driver and (fault := self._claim()):
            if fault == "exit":
                os._exit(9)
            if fault == "raise":
                raise ValueError("the simulator broke")
            while (self.folder / "claimed").exists():
                time.sleep(0.01)
        return super().step(action)

    def _claim(self):
        try:
            return (self.folder / "trigger").rename(self.folder / "claimed").read_text()
        except FileNotFoundError:
            return None


class Constant(gymnasium.Env):
    """One state and reward 1, cut off after `length` steps."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, terminates=False):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.length
        return np.ones(1, np.float32), 1.0, ended and self.terminates, ended, {}


class Cue(gymnasium.Env):
    """Shows a sign, and `delay` blank steps later pays 1 for an action that matches it. Guessing scores 0.5."""

    def __init__(self, delay=0, pixels=False, continuous=False):
        self.delay = delay
        self.observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8) if pixels else spaces.Box(-1, 255, (1,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = bool(self.np_random.integers(2)), 0
        return self._show(255 * self.sign), {}

    def step(self, action):
        self.t += 1
        ended = self.t > self.delay
        return self._show(128), float(ended and (np.sum(action) > 0) == self.sign), ended, False, {}

    def _show(self, level):
        return np.full(self.observation_space.shape, level, self.observation_space.dtype)


def naive_loss(network, rollout, config):
    """The loss, one row and one step at a time, with the LSTM stepped and cleared by hand."""
    terms = []
    for row in range(rollout.rewards.shape[1]):

        def at(array, t, row=row):
            return torch.tensor(array[t, row])[None]

        state, steps = at(rollout.states, 0), []
        for t in range(len(rollout.rewards)):
            observation, mask = at(rollout.observations, t), at(rollout.masks, t)
            distribution, value = network.assess(observation, mask, state)
            _, state = network(observation, mask, state, None)
            following = 0.0 if rollout.terminated[t, row] else network.value(at(rollout.successors, t), state).item()
            error = float(rollout.rewards[t, row]) + config.gamma * following - value.item()
            steps.append((distribution.log_prob(at(rollout.actions, t)), distribution.entropy(), value, error))
            if rollout.resets[t, row]:
                state = torch.zeros_like(state)
        advantage = 0.0
        for t, (log_prob, entropy, value, error) in reversed(list(enumerate(steps))):
            advantage = error + (0.0 if rollout.resets[t, row] else config.gamma * config.gae_lambda * advantage)
            critic = config.value_coefficient * (value - (value.item() + advantage)) ** 2
            if rollout.active[t, row]:
                terms.append(critic - advantage * log_prob - config.entropy_coefficient * entropy)
    return torch.cat(terms).mean()
