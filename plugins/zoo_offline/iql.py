"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action that the dataset does not hold.

V is an upper expectile of Q over the dataset's actions, Q bootstraps from V, and the actor imitates each action with a
weight that grows with its advantage.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.accel import Minibatches
from zoo_core.api import ActionLayout, ActorCriticConfig, Context, Spaces
from zoo_core.losses import advantage_weights, expectile_loss
from zoo_core.nets import ActorCritic, TwinCritics, new_optimizer, polyak_update, target_network
from zoo_offline.config import IQLConfig
from zoo_offline.trainer import Batch, OfflineTrainer


class IQLPolicy(ActorCritic):
    """The actor and V, as the network of `ppo`, which can therefore start from it."""

    def __init__(self, config: IQLConfig, spaces: Spaces) -> None:
        shared = {key: value for key, value in config if key in ActorCriticConfig.model_fields}
        super().__init__(ActorCriticConfig(**shared), spaces)


class IQL(OfflineTrainer):
    config: IQLConfig
    saved = ("network", "critics", "target", "optimizer", "critic_optimizer", "rng")

    def __init__(self, config: IQLConfig, context: Context) -> None:
        super().__init__(config, context)
        layout = context.spaces.action
        reals = ActionLayout(bounded=(True,) * (layout.options + layout.continuous))
        self.critics = TwinCritics(config, Spaces(context.spaces.observation, reals), hidden=(64, 64))
        self.critics.to(context.device)
        self.target, self.target_parameters = target_network(self.critics)
        # All that learns, under the names that `parameter_groups` matches.
        learner = nn.ModuleDict({**dict(self.network.named_children()), "critics": self.critics})
        self.optimizer = new_optimizer(config, learner, self.network.parameters())
        self.critic_optimizer = new_optimizer(config, learner, self.critics.parameters())
        self.gradient = context.accel.gradient(self.actor_and_value_loss, self.optimizer.parameters)
        self.critic_gradient = context.accel.gradient(self.critic_loss, self.critic_optimizer.parameters)
        rewards = self.data.rewards[self.rows]
        spread = max(float(rewards.std(dtype=np.float64)), abs(float(rewards.mean(dtype=np.float64))) / 2)
        self.reward_unit = self.network.value_unit = spread if config.normalize_rewards and spread else 1.0

    def update(self, batch: Batch, learning_rate: float) -> dict[str, Any]:
        _, metrics = self.gradient(batch)
        self.optimizer.step(learning_rate)
        _, critic_metrics = self.critic_gradient(batch)
        self.critic_optimizer.step(learning_rate)
        polyak_update(self.target_parameters, self.critic_optimizer.parameters, self.config.tau)
        return metrics | critic_metrics

    def actor_and_value_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        config, network = self.config, self.network
        with torch.no_grad():
            q = self.target(network.normalizer(batch.observations), self._as_reals(batch.actions)).amin(0)
        distribution, values = network.assess(batch.observations, batch.masks, batch.states)
        value_loss = expectile_loss(q - values, config.expectile).mean()
        weights = advantage_weights(q - values.detach(), config.beta, config.max_weight)
        actor_loss = -(weights * distribution.log_prob(batch.actions)).mean()
        metrics = {
            "loss": actor_loss / weights.mean().clamp(min=1e-8),
            "value_loss": value_loss,
            "weight": weights.mean(),
        }
        return actor_loss + value_loss, metrics

    def critic_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            ahead = self.config.gamma * self.network.value(batch.successors, batch.states)
            targets = batch.rewards / self.reward_unit + torch.where(batch.terminated, 0.0, ahead)
        q = self.critics(self.network.normalizer(batch.observations), self._as_reals(batch.actions))
        loss = (q - targets).square().mean()
        return loss, {"critic_loss": loss, "q": q.mean() * self.reward_unit}

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        return self.actor_and_value_loss(batch)[1] | self.critic_loss(batch)[1]

    def _as_reals(self, actions: Tensor) -> Tensor:
        """A one-hot code for each choice, then the real numbers, so that one kind of critic serves every space."""
        choices = self.network.spaces.action.choices
        codes = [actions[:, n : n + 1] == torch.arange(size, device=actions.device) for n, size in enumerate(choices)]
        reals = [actions[:, len(choices) :]] if actions.shape[1] > len(choices) else []
        return torch.cat([code.float() for code in codes] + reals, 1)

    def minibatches(self, groups: list[np.ndarray]) -> Minibatches:
        data = self.data
        columns = Batch(data.observations, data.masks, data.actions, data.rewards, data.terminated, data.observations)
        return Minibatches(columns, [Batch(*[rows] * len(columns))._replace(successors=rows + 1) for rows in groups])
