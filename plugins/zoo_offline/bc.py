"""Behaviour cloning (Pomerleau 1991): raise the likelihood of the dataset's actions."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from zoo_core.accel import Minibatches
from zoo_core.api import Context
from zoo_core.nets import ActorCritic, new_optimizer
from zoo_offline.config import BCConfig
from zoo_offline.sequences import Lanes
from zoo_offline.trainer import Batch, OfflineTrainer


class ClonedPolicy(ActorCritic):
    """The network of `ppo`, which can therefore start from it. Its critic stays as it was made."""

    def inspect_values(self, observations: Tensor, masks: Tensor | None, state: Tensor) -> None:
        return None


class BehaviourCloning(OfflineTrainer):
    config: BCConfig
    saved = ("network", "optimizer", "rng", "lanes")

    def __init__(self, config: BCConfig, context: Context) -> None:
        super().__init__(config, context)
        self.optimizer = new_optimizer(config, self.network, max_grad_norm=config.max_grad_norm)
        self.gradient = context.accel.gradient(self.loss, self.optimizer.parameters)
        self.lanes = None
        if config.recurrent:
            self.act = context.accel.function(self.network)
            self.lanes = Lanes(self.data, self.act, self.network.state_size, config, context.rng("lanes"))

    def update(self, batch: Batch, learning_rate: float) -> dict[str, Any]:
        _, metrics = self.gradient(batch)
        return metrics | {"gradient_norm": self.optimizer.step(learning_rate)}

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        metrics = self.measure(batch)
        return metrics["loss"] - self.config.entropy_coefficient * metrics["entropy"], metrics

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        distribution, _ = self.network.assess(batch.observations, batch.masks, batch.states, batch.resets)
        metrics = {"loss": -distribution.log_prob(batch.actions).mean(), "entropy": distribution.entropy().mean()}
        likeliest, layout = distribution.sample(None), distribution.layout
        if choices := len(layout.choices):
            metrics["accuracy"] = (likeliest[:, :choices] == batch.actions[:, :choices]).float().mean()
        if layout.continuous:
            metrics["squared_error"] = (likeliest[:, choices:] - batch.actions[:, choices:]).square().mean()
        return metrics

    def minibatches(self, groups: list[np.ndarray]) -> Minibatches:
        columns = Batch(self.data.observations, self.data.masks, self.data.actions)
        return Minibatches(columns, [[rows] * len(columns) for rows in groups])

    def draw(self, count: int) -> Minibatches:
        return super().draw(count) if self.lanes is None else self.lanes.draw(count)

    def held_out_minibatches(self) -> Minibatches:
        if self.lanes is None:
            return super().held_out_minibatches()
        lanes = Lanes(self.held_out, self.act, self.network.state_size, self.config, self.context.rng("held-out lanes"))
        return lanes.draw(math.ceil(len(self.held_out_rows) / self.config.batch_size), self.held_out.lengths.max())
