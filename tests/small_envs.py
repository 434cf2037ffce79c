"""Tiny environments, each built to show one fault."""

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import EnvRequest
from zoo_core.envs.gymnasium_factory import GymnasiumFactory
from zoo_core.envs.source import Source
from zoo_core.preprocessors.choice import build_chain


def source_of(env, *preprocess, seed=0, training=True, info_keys=(), **args):
    factory = GymnasiumFactory()
    chain = tuple(link.preprocessor for link in build_chain(preprocess))
    return Source.examine(factory, EnvRequest(env, args, chain, training, info_keys), seed, factory.make(env, args))


def opened(env, *preprocess, copies=1, **options):
    vector = source_of(env, *preprocess, **options).open(range(copies))
    vector.reset()
    return vector


def first_action(vector):
    return np.zeros((vector.rows, vector.spaces.action.width), vector.spaces.action.dtype)


class Counter(gymnasium.Env):
    """Shows (episode, step) in one array that it changes in place and zeroes on reset."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, ending="truncated", reward=1.0):
        self.length, self.ending, self.reward = length, ending, reward
        self.array, self.episode = np.zeros(2, np.float32), -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.array[:] = self.episode, 0
        return self.array, {}

    def step(self, action):
        self.array[1] += 1
        over = bool(self.array[1] == self.length)
        ends = over and self.ending in ("terminated", "both"), over and self.ending in ("truncated", "both")
        return self.array, self.reward, *ends, {"success": over and self.episode % 2 == 0}


class OneState(Counter):
    observation_space = spaces.Discrete(1)

    def reset(self, **options):
        return 0, super().reset(**options)[1]

    def step(self, action):
        return 0, *super().step(action)[1:]


class AnySpaces(gymnasium.Env):
    """Shows samples of its observation space, and fails on an action outside its action space or its mask."""

    def __init__(self, observations, actions, mask=None):
        self.inner, self.action_space, self.mask = observations, actions, mask
        self.observation_space = observations
        if mask == "observation":
            self.observation_space = spaces.Dict(action_mask=spaces.MultiBinary(int(actions.n)), state=observations)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert self.mask is None or self.allowed[action - self.action_space.start]
        self.steps += 1
        observation, info = self._show()
        return observation, float(self.np_random.random()), self.steps == 5, False, info

    def _show(self):
        self.inner.seed(int(self.np_random.integers(2**31)))
        observation = self.inner.sample()
        if self.mask is None:
            return observation, {}
        self.allowed = (self.np_random.permutation(self.action_space.n) < 2).astype(np.int8)
        if self.mask == "info":
            return observation, {"action_mask": self.allowed}
        return {"state": observation, "action_mask": self.allowed}, {}


class Drift(gymnasium.Env):
    """A noisy walk that a seed and the actions determine, with either kind of action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False, offset=0.0):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3, start=-1)
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.left = self.np_random.normal(), int(self.np_random.integers(5, 15))
        return self._show(), {}

    def step(self, action):
        self.position += 0.3 * float(np.sum(action)) + 0.1 * self.np_random.normal()
        self.left -= 1
        return self._show(), self.offset - abs(self.position), abs(self.position) > 3, self.left == 0, {}

    def _show(self):
        return np.array([self.position, self.left / 10], np.float32)
