"""Small environments and very short runs, for the tests of what is done with a saved policy."""

import json

import gymnasium
import numpy as np
import safetensors
import safetensors.torch
import torch
from gymnasium import spaces

import zoo_core
from tiny_runs import dataset_for
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm

VECTOR = spaces.Box(-1, 1, (3,))
CHOICE = spaces.Discrete(3, start=-1)
_SMALL = {
    "hidden": [16],
    "recurrent_size": 8,
    "num_envs": 2,
    "rollout_steps": 8,
    "epochs": 1,
    "population": 4,
    "noise_size": 1000,
    "learning_starts": 16,
    "batch_size": 8,
    "buffer_size": 200,
}


class Sampled(gymnasium.Env):
    """Shows samples of any space, and refuses an action that is outside its space or masked."""

    def __init__(self, observations=VECTOR, actions=CHOICE, options=0, length=12):
        self.observation_space, self.action_space = observations, actions
        self.options, self.length = options, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.options and isinstance(self.action_space, spaces.Discrete):
            assert self.mask[action - self.action_space.start]
        self.steps += 1
        reward = float(spaces.flatten(self.action_space, action)[0])
        observation, info = self._observe()
        return observation, reward, self.steps >= self.length, False, info

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.mask = np.ones(self.options, np.int8)
        if self.options:
            self.mask[self.np_random.integers(self.options)] = 0
        return self.observation_space.sample(), {"action_mask": self.mask} if self.options else {}


class Fading(Sampled):
    """Its picture, whose sides are odd, is red and gets 15 levels brighter with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode=None, fps=20):
        super().__init__()
        self.render_mode, self.metadata = render_mode, {**self.metadata, "render_fps": fps}

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((21, 33, 3), (40 + 15 * self.steps, 0, 0), np.uint8)


def short_run(out, env=Sampled, algorithm="ppo", config=None, **settings):
    fields = Algorithm.find(algorithm).config_class.model_fields
    config = {key: value for key, value in _SMALL.items() if key in fields} | (config or {})
    defaults = {"steps": 32, "eval_every": 0, "workers": 1, "threads": 1, "accel": False, "preset": "none"}
    defaults |= dataset_for(algorithm, env)
    return zoo_core.train(algorithm, env, out=out, config=config, **(defaults | settings)).run_dir


def algorithms():
    return [entry.spec for entry in installed().entries("algorithm")]


def rewrite_policy(path, target=None, weights=lambda tensors: tensors, **changes):
    with safetensors.safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["zoo"]) | changes
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    safetensors.torch.save_file(weights(tensors), target or path, {"zoo": json.dumps(description)})
    return target or path


def make_lively(run):
    """After so few steps a policy hardly heeds its inputs, and comparing its actions would show little."""

    def shake(tensors):
        generator = torch.Generator().manual_seed(0)
        for name, tensor in tensors.items():
            if "weight" in name and tensor.ndim > 1:
                tensor.copy_(2 * torch.randn(tensor.shape, generator=generator) / tensor[0].numel() ** 0.5)
        return tensors

    return rewrite_policy(run / "policy.safetensors", weights=shake)
