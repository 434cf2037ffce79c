"""An A3C worker: it takes the driver's weights, plays a chunk in its own environments and gives back the gradient."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo_a3c.config import A3CConfig
from zoo_a3c.learner import RolloutGradient
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import EnvSource, Episode, Stateful
from zoo_core.experience import LocalCollector
from zoo_core.nets import ActorCritic, Moments


class Chunk(NamedTuple):
    gradient: np.ndarray
    observation_moments: Moments | None
    return_moments: Moments
    env_steps: int
    episodes: list[Episode]
    metrics: dict[str, float]


class Worker(Stateful):
    """All that has been learnt comes with each call, so a replacement loses only the episodes under way."""

    saved = ("collector", "learner")

    def __init__(
        self,
        config: A3CConfig,
        network: ActorCritic,
        envs: EnvSource,
        copies: Sequence[int],
        rng: np.random.Generator,
        accelerated: bool,
    ) -> None:
        self.config, self.network = config, copy.deepcopy(network)
        self.parameters = FlatParameters(self.network.parameters())
        accel = Accelerator(enabled=accelerated)
        self.collector = LocalCollector(envs.open(copies), self.network, accel, rng)
        self.learner = RolloutGradient(config, self.network, self.parameters, accel, self.collector.rows)

    def play(
        self,
        weights: np.ndarray,
        shift: np.ndarray,
        scale: np.ndarray,
        return_moments: np.ndarray,
        entropy_coefficient: float | None = None,
    ) -> Chunk:
        if entropy_coefficient is not None:
            self.learner.entropy_weight.set(entropy_coefficient)
        normalizer, reward_scaler = self.network.normalizer, self.learner.reward_scaler
        self.parameters.values.numpy()[:] = weights
        normalizer.shift.numpy()[:], normalizer.scale.numpy()[:] = shift, scale
        reward_scaler.moments[:] = return_moments

        rollout = self.collector.collect(self.config.rollout_steps)
        metrics = self.learner.fill_gradients(rollout)
        return Chunk(
            gradient=self.parameters.gradients.numpy(),
            observation_moments=normalizer.measure(rollout.observations[rollout.active])
            if normalizer.enabled
            else None,
            return_moments=reward_scaler.latest,
            env_steps=rollout.env_steps,
            episodes=rollout.episodes,
            metrics=metrics,
        )

    def close(self) -> None:
        self.collector.close()
