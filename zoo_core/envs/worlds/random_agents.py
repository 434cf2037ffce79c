"""The agents of a world that no policy moves."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.worlds.pettingzoo import StepResult, World
from zoo_core.envs.wrappers import MASK


class RandomAgent:
    def __init__(self, world: World, name: Hashable) -> None:
        self.name, self.codec = name, ActionCodec(world.spaces_of(name)[1])
        self.mask: np.ndarray | None = None
        self.action: Any = None
        self.encoded_action: list[float] = []

    def observe(self, result: StepResult) -> None:
        observation, *_, info = result
        mask = (observation if isinstance(observation, dict) and MASK in observation else info).get(MASK)
        self.mask = None if mask is None or not self.codec.layout.choices else self.codec.encode_mask(mask)

    def choose(self, rng: np.random.Generator) -> None:
        set_action(self, self.codec, random_actions(self.codec.layout, 1, self.mask, rng)[0].tolist())

    def start_step(self, snapshot: bool) -> Any:
        return self.action


def set_action(agent: Any, codec: ActionCodec, encoded: Sequence[float]) -> None:
    agent.action, agent.encoded_action = codec.decode(np.array([encoded], codec.layout.dtype))[0], list(encoded)
