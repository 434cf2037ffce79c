"""An environment with levels, and a callback that uses everything that a resume has to bring back."""

import os

import gymnasium
import numpy as np

from zoo_core.api import Callback


class Ladder(gymnasium.Env):
    """The level and the bonus change rewards and observations at once, in mid-episode too."""

    observation_space = gymnasium.spaces.Box(-100, 100, (3,))

    def __init__(self, continuous=False):
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,)) if continuous else gymnasium.spaces.Discrete(2)
        self.level = self.bonus = 0

    def add_bonus(self, amount):
        self.bonus += amount
        return self.bonus

    def process(self):
        return os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.place = int(self.np_random.integers(5, 12)), self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        self.left -= 1
        self.place += float(np.sum(action)) - 0.5
        info = {"level": self.level, "bonus": self.bonus, "is_success": self.place > 0}
        return self.observe(), self.bonus - abs(self.place - self.level) / 10, not self.left, False, info

    def observe(self):
        return np.array([self.place, self.level, self.bonus], np.float32)


class Curriculum(Callback):
    saved = ("level", "seen", "rng")

    def __init__(self):
        self.level, self.seen, self.rng = 0, 0, np.random.default_rng(0)

    def on_start(self, run):
        run.envs.call("add_bonus", 0.5)

    def on_step(self, run):
        self.seen += len(run.episodes)
        if self.seen >= 6:
            self.level, self.seen = self.level + 1, 0
            run.envs.set_attr("level", self.level % 5)
            run.envs.call("add_bonus", self.rng.random() / 8, copies=[0])
            run.set(learning_rate=self.rng.uniform(1e-3, 1e-2))
            if "entropy_coefficient" in dict(next(iter(run.agents.values())).config):
                run.set(entropy_coefficient=0.1 * (self.level % 3) * self.rng.random())
        run.log("level", self.level)
        run.log("last_return", run.metrics.get("eval/return", 0) + run.metrics.get("episode/return", 0))

    def on_evaluation(self, run):
        run.eval_envs.call("add_bonus", 1)
        run.log("score", run.score)
