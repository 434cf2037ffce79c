"""Environments that no preset covers, of the kinds that people bring: `defaults.py` trains on them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformReward


class Episodic(gymnasium.Env):
    """A subclass defines `begin`, `act` and `observe`."""

    length = 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.begin()
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.act(action))
        return self.observe(), reward, self.steps == self.length, False, {}


class Catch(Episodic):
    """Move a paddle under a falling ball, from pixels. The best return is 1."""

    observation_space, action_space, length = Box(0, 255, (36, 36, 1), np.uint8), Discrete(3), 5

    def begin(self):
        self.ball, self.paddle = self.np_random.integers(6, size=2)

    def act(self, action):
        self.paddle = np.clip(self.paddle + action - 1, 0, 5)
        return 0 if self.steps < self.length else 1 if self.paddle == self.ball else -1

    def observe(self):
        cells = np.zeros((6, 6), np.uint8)
        cells[5, self.paddle], cells[self.steps, self.ball] = 128, 255
        return cells.repeat(6, 0).repeat(6, 1)[..., None]


class Market(Episodic):
    """A table of [assets, days, (price, volume)]. The first asset's last move repeats: hold it long or short."""

    observation_space, action_space = Box(0, np.inf, (7, 8, 2)), Discrete(2)

    def begin(self):
        self.table = np.stack([self.np_random.normal(100, 1, (7, 8)), self.np_random.gamma(9, 1e5, (7, 8))], -1)

    def act(self, action):
        move = self.table[0, -1, 0] - self.table[0, -2, 0]
        self.begin()
        return move if action else -move

    def observe(self):
        return self.table.astype(np.float32)


class Inventory(Episodic):
    """Order stock against a forecast of demand. Rewards are in the thousands."""

    observation_space, action_space = Box(0, 500, (2,), np.int64), Discrete(6)

    def begin(self):
        self.stock, self.forecast = 0, self.np_random.integers(10, 90)

    def act(self, action):
        self.stock = min(self.stock + 20 * action, 500)
        sold = min(self.stock, self.np_random.poisson(self.forecast))
        self.stock -= sold
        self.forecast = np.clip(self.forecast + self.np_random.integers(-8, 9), 10, 90)
        return 100 * sold - 1200 * action - 20 * self.stock

    def observe(self):
        return np.array([self.stock, self.forecast], np.int64)


class Words(Episodic):
    """Name the class of the first of four token ids. The best return is 20."""

    observation_space, action_space = Box(0, 59, (4,), np.int64), Discrete(3)
    classes = np.random.default_rng(0).integers(3, size=60)

    def begin(self):
        self.words = self.np_random.integers(60, size=4)

    def act(self, action):
        right = action == self.classes[self.words[0]]
        self.begin()
        return right

    def observe(self):
        return self.words.copy()


class Reach(Episodic):
    """Steer to a goal, with both positions in a dictionary and in millimetres. A step costs `cost` a metre left."""

    observation_space = Dict(position=Box(-3000, 3000, (2,)), goal=Box(-1000, 1000, (2,)))
    action_space = Box(-200, 200, (2,))

    def __init__(self, cost):
        self.cost = cost

    def begin(self):
        self.position, self.goal = self.np_random.uniform(-1000, 1000, (2, 2))

    def act(self, action):
        self.position = np.clip(self.position + action, -3000, 3000)
        return -self.cost * np.linalg.norm(self.position - self.goal) / 1000

    def observe(self):
        return {"position": self.position.astype(np.float32), "goal": self.goal.astype(np.float32)}


def faint_cartpole():
    return TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward / 1000)


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    steps: dict[str, int]
    """The budget of each algorithm that takes its actions."""
    sb3_policy: str = "MlpPolicy"


DISCRETE, CONTINUOUS = {"ppo": 10_240, "dqn": 8_000}, {"ppo": 10_240, "sac": 2_000}
TASKS = {
    "cliff": Task(partial(gymnasium.make, "CliffWalking-v1", max_episode_steps=100), DISCRETE),
    "faint-cartpole": Task(faint_cartpole, DISCRETE),
    "catch": Task(Catch, {"ppo": 4_096, "dqn": 4_000}, "CnnPolicy"),
    "market": Task(Market, DISCRETE),
    "inventory": Task(Inventory, DISCRETE),
    "words": Task(Words, DISCRETE),
    "inverted-pendulum": Task(partial(gymnasium.make, "InvertedPendulum-v5"), CONTINUOUS),
    "reacher": Task(partial(gymnasium.make, "Reacher-v5"), {"ppo": 10_240}),
    "dear-reach": Task(partial(Reach, 1000), CONTINUOUS, "MultiInputPolicy"),
    "faint-reach": Task(partial(Reach, 0.001), {"ppo": 10_240}, "MultiInputPolicy"),
}
