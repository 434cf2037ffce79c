"""A user's own code, which the stored runs of format 2 name. Add to it, but change nothing."""

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import AlgorithmSpec, Callback, Extra, Supports
from zoo_core.experience import Replay
from zoo_dqn.config import DQNConfig
from zoo_dqn.policy import QPolicy
from zoo_dqn.trainer import DQN


class Depot(gymnasium.Env):
    """Shows a table and tokens, masks an action by a method, and pays more at a higher `level`."""

    observation_space = spaces.Dict(prices=spaces.Box(-np.inf, np.inf, (2, 2)), words=spaces.Box(0, 5, (1,), np.int64))
    action_space = spaces.Discrete(3)
    level = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.fuel = 0
        return self.seen(), {}

    def step(self, action):
        self.time, self.fuel = self.time + 1, self.fuel + int(action)
        return self.seen(), float(self.level * action), self.time == 5, False, {"fuel": self.fuel}

    def action_masks(self):
        return np.arange(3) != self.time % 3

    def promote(self):
        self.level += 1

    def seen(self):
        prices = self.np_random.integers(90, 110, (2, 2)).astype(np.float32)
        return {"prices": prices, "words": self.np_random.integers(0, 6, 1)}


class GridDepot(Depot):
    """Shows cell codes, in a space that looks like an image's."""

    observation_space = spaces.Box(0, 255, (7, 7, 1), np.uint8)

    def seen(self):
        return self.np_random.integers(0, 5, (7, 7, 1), np.uint8)


class Curriculum(Callback):
    """Changes its own state, the environments and a setting."""

    saved = ("evaluations",)
    evaluations = 7000

    def on_evaluation(self, run):
        self.evaluations += 1
        run.envs.call("promote")
        run.eval_envs.set_attr("level", self.evaluations - 6999)
        run.set(learning_rate=run.config.learning_rate / 2)


class FuelPolicy(QPolicy):
    def extra_fields(self):
        return {"fuel": Extra("info"), "episode": Extra("episode")}


class EpisodicDQN(DQN):
    """Its replay holds extra fields and whole episodes."""

    def __init__(self, config, context):
        super().__init__(config, context)
        extras, rng = self.network.extra_fields(), context.rng("own replay")
        self.replay = Replay(config, context.spaces, self.collector.rows, rng, extras=extras, episodes=True)


episodic_dqn = AlgorithmSpec(
    name="episodic-dqn",
    trainer=EpisodicDQN,
    policy=FuelPolicy,
    config=DQNConfig,
    supports=Supports(actions=("discrete",), masks=True),
)
