"""Environments for workers to step, in a module that the workers can import."""

import dataclasses
import os
import time
from pathlib import Path

import gymnasium
import numpy as np

from zoo_core.api import EnvRequest
from zoo_core.envs.batched.rows import step_arrays
from zoo_core.envs.gymnasium_factory import GymnasiumFactory
from zoo_core.envs.source import Source


class Walk(gymnasium.Env):
    """Shows (a number drawn at reset, the step), with masks, uneven episodes and both kinds of ending.

    In a worker, the first step taken after `trigger` appears does what that file says.
    """

    observation_space = gymnasium.spaces.Box(0, 100, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, trigger=None, driver=None):
        self.trigger, self.driver = trigger and Path(trigger), driver

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.t = self.np_random.random(), 0
        return self._observation(), self._info()

    def step(self, action):
        if self.trigger and os.getpid() != self.driver and self.trigger.exists():
            fault = self.trigger.read_text()
            self.trigger.unlink()
            if fault == "nan":
                return self._observation(), np.nan, False, False, self._info()
            os._exit(9) if fault == "exit" else time.sleep(3600)
        self.t += 1
        ended = self.t >= 3 + self.tag * 6
        return self._observation(), action + self.tag, ended and action == 0, ended, self._info()

    def _observation(self):
        return np.array([self.tag, self.t], np.float32)

    def _info(self):
        return {"action_mask": np.array([True, True, self.t % 2])}


def source_of(env, factory=None, seed=3, chain=(), info_keys=(), **args):
    factory = factory or GymnasiumFactory()
    with factory.make(env, args) as raw:
        return Source.examine(factory, EnvRequest(env, args, chain, info_keys=info_keys), seed, raw)


def breakable(folder):
    """A source of `Walk`, and the file that breaks it."""
    return source_of(Walk, trigger=str(folder / "trigger"), driver=os.getpid()), folder / "trigger"


def costing(source, seconds):
    return dataclasses.replace(source, step_seconds=seconds)


def shown(env):
    return {name: getattr(env, name).copy() for name in step_arrays(env.spaces, 0)}


def trace(env, steps, seed=0):
    """Everything that `steps` steps of random actions show."""
    rng, layout = np.random.default_rng(seed), env.spaces.action
    actions = (rng.random((steps, env.rows, layout.width)) * 2).astype(layout.dtype)
    return [(env.step(row), shown(env)) for row in actions]
