"""A tiny algorithm and environment whose results are known, so that experiments take milliseconds."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from pydantic import Field

from zoo_core.api import AlgorithmSpec, Config, Policy, Report, Supports, Trainer


class Target(gymnasium.Env):
    """One step, which pays `prize` times the action. Random play returns 0."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, prize=10):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.prize * float(action[0]), True, False, {}


class AimConfig(Config):
    rate: float = Field(0.2, gt=0, le=1)
    repeats: int = Field(1, ge=1)
    trouble: str = "none"
    switch: str = ""


class AimPolicy(Policy):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.register_buffer("aim", torch.zeros(1))

    def forward(self, observations, masks, state, noise):
        return observations + self.aim, state


class AimTrainer(Trainer):
    """Closes a noisy share `rate` of the gap to the best action at each step. Seed 1 can be made to misbehave."""

    saved = ("network", "rng")

    def __init__(self, config, context):
        super().__init__(config, context)
        self.network, self.rng = context.new_policy(), context.rng("aim")

    def step(self):
        config = self.config
        if self.context.seed == 1 and self.context.steps == 50 and not Path(config.switch or "absent").exists():
            if config.trouble == "raise":
                raise ValueError("the simulator is unwell")
            if config.trouble == "exit":
                os._exit(3)
            if config.trouble == "wait":
                Path(f"{config.switch}.waiting").touch()
                while not Path(config.switch).exists():
                    time.sleep(0.02)
        for _ in range(config.repeats):
            self.network.aim += config.rate * self.rng.uniform(0.8, 1) * (1 - self.network.aim)
        return Report(env_steps=10, updates=1)


AIM = AlgorithmSpec(name="aim", trainer=AimTrainer, policy=AimPolicy, config=AimConfig)
PICKY = AlgorithmSpec(
    name="picky", trainer=AimTrainer, policy=AimPolicy, config=AimConfig, supports=Supports(actions=("discrete",))
)
