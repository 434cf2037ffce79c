"""Random network distillation (Burda et al. 2019): an observation is novel while a predictor still gets it wrong."""

import dataclasses

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from zoo_core.accel import Minibatches
from zoo_core.api import Context, Report, Rollout
from zoo_core.experience import flatten_steps, in_blocks, sample_weights, weighted_mean
from zoo_core.losses import Schedule
from zoo_core.nets import Adam, Torso, linear
from zoo_pg.batches import Batch
from zoo_pg.config import PPOConfig
from zoo_pg.trainer import PolicyGradient

FEATURES = 32


class CuriousConfig(PPOConfig):
    curiosity: float = Field(0.02, ge=0, description="The standard deviation of the bonus, in units of reward.")
    curiosity_schedule: Schedule = "linear"
    predictor_learning_rate: float = Field(1e-3, gt=0, description="How fast an observation stops being novel.")


class CuriousPPO(PolicyGradient):
    config: CuriousConfig
    also_saved = ("random_network", "predictor", "predictor_optimizer", "predictor_rng")

    def __init__(self, config: CuriousConfig, context: Context) -> None:
        super().__init__(config, context)
        self.random_network, self.predictor = self.new_network(), self.new_network()
        self.predictor_optimizer = Adam(self.predictor.parameters())
        self.predictor_rng = context.rng("predictor")
        self.fast_novelty = context.accel.function(self.novelty)
        self.predictor_gradient = context.accel.gradient(self.predictor_loss, self.predictor_optimizer.parameters)
        self.predictor_burst = context.accel.burst(self.update_predictor)

    def new_network(self) -> nn.Module:
        # Always a built-in encoder: two copies of a user's module would have the same weights, and never disagree.
        config = self.config.model_copy(update={"encoder": "auto"})
        torso = Torso(self.context.spaces.observation, config, activation="relu")
        return nn.Sequential(torso, linear(torso.size, FEATURES)).to(self.context.device)

    def prepare(self, rollout: Rollout) -> Batch:
        config, active, successors = self.config, rollout.active, flatten_steps(rollout.successors)
        novelty = in_blocks(self.fast_novelty, [successors], min(active.size, 256)).reshape(active.shape)
        self.mean_novelty, spread = (novelty[active].mean(), novelty[active].std()) if active.any() else (0.0, 0.0)
        # Centred, so that the bonus is no reason in itself to prolong an episode or to end it.
        bonus = self.scheduled(config.curiosity, config.curiosity_schedule) * (novelty - self.mean_novelty)
        rewards = rollout.rewards + bonus / (spread + 1e-3 * self.mean_novelty + 1e-8)

        columns = successors, sample_weights(active)
        self.predictor_burst(Minibatches.shuffled(columns, config.minibatch_size, self.predictor_rng))
        return super().prepare(dataclasses.replace(rollout, rewards=rewards.astype(np.float32)))

    def step(self) -> Report:
        report = super().step()
        return dataclasses.replace(report, metrics={**report.metrics, "novelty": float(self.mean_novelty)})

    def novelty(self, observations: Tensor) -> Tensor:
        inputs = self.network.normalizer(observations)
        with torch.no_grad():
            targets = self.random_network(inputs)
        return (self.predictor(inputs) - targets).square().mean(1)

    def predictor_loss(self, observations: Tensor, weights: Tensor | None) -> Tensor:
        return weighted_mean(self.novelty(observations), weights)

    def update_predictor(self, minibatch: tuple) -> None:
        self.predictor_gradient(*minibatch)
        self.predictor_optimizer.step(self.config.predictor_learning_rate)
