"""An environment and a policy whose extra fields can be worked out from the observations."""

import gymnasium
import numpy as np

from zoo_core.api import Extra, Policy, Stateful

FIELDS = {
    "doubled": Extra("policy", (3,)),
    "time_after": Extra("info", dtype="int64", key="time"),
    "time_before": Extra("info", dtype="int64", key="time", before_step=True),
    "won": Extra("info", dtype="bool", default=False),
    "state": Extra("env", (2,), before_step=True),
    "next_state": Extra("env", (2,), key="state"),
    "copy": Extra("copy"),
    "agent": Extra("agent"),
    "episode": Extra("episode"),
}


class Course(gymnasium.Env):
    """Shows (the level at reset, the step, the sum of the levels at each step), and ends after 2 to 4 steps."""

    observation_space = gymnasium.spaces.Box(0, 1000, (3,))
    action_space = gymnasium.spaces.Discrete(2)
    level, score = 1, "its own"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.time, self.total, self.length = self.level, 0, 0, int(self.np_random.integers(2, 5))
        return self.seen(), {"time": 0}

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + self.level
        over = self.time == self.length
        return self.seen(), float(self.level), over, False, {"time": self.time} | ({"won": 1.0} if over else {})

    def seen(self):
        return np.array([self.first, self.time, self.total], np.float32)

    def state(self):
        return [self.time, self.length]

    def raise_level(self, by=1):
        self.level += by
        return self.level


class SnapshotCourse(Stateful, Course):
    saved = ("first", "time", "total", "length")


class Declaring(Policy):
    def __init__(self, spaces, fields=FIELDS):
        super().__init__(None, spaces)
        self.fields = fields

    def extra_fields(self):
        return self.fields

    def forward(self, observations, masks, state, noise):
        return (observations[:, :1] * 0).long(), state

    def forward_with_extras(self, observations, masks, state, noise):
        return *self(observations, masks, state, noise), {"doubled": 2 * observations}
