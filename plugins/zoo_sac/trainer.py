"""Learn soft action values from replay, and an actor that maximises them along with its own entropy."""

import math
from collections.abc import Set
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.accel import Burst, current, standard_normal
from zoo_core.api import Context, Report, Trainer
from zoo_core.experience import Exploration, OffPolicyLoop, Replay, ReplayBatch
from zoo_core.losses import expected_soft_values, scheduled, soft_values, temperature_losses
from zoo_core.nets import new_optimizer, polyak_update, target_network
from zoo_sac.config import SACConfig
from zoo_sac.policy import SquashedPolicy

_LEAST_TEMPERATURE = 1e-12  # it is kept as a logarithm


class SAC(Trainer):
    config: SACConfig
    network: SquashedPolicy
    saved = ("network", "target", "actor_optimizer", "critic_optimizer", "collector", "replay", "rng")
    also_saved = ("_exploration",)
    live_settings = ("learning_rate", "updates_per_train")

    def __init__(self, config: SACConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.target, self.target_parameters = target_network(self.network.critics)
        self.actor_optimizer = new_optimizer(config, self.network, self.network.actor.parameters())
        self.critic_optimizer = new_optimizer(config, self.network, self.network.critics.parameters())
        self._exploration = Exploration(config, self.network, context.rng("exploration"), config.random_steps)
        self.collector = context.collector(self._exploration.policy, config.num_envs)
        extras = self.network.extra_fields()
        self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("replay"), extras=extras)
        self.rng = context.rng("actions in updates")
        self.width = context.spaces.action.width
        options = context.spaces.action.options
        usual = config.target_entropy_ratio * math.log(options) if options else -self.width
        self.target_entropy = usual if config.target_entropy is None else config.target_entropy
        self.critic_gradient = context.accel.gradient(self.critic_loss, self.critic_optimizer.parameters)
        self.actor_gradient = context.accel.gradient(self.actor_loss, self.actor_optimizer.parameters)

    def step(self) -> Report:
        config = self.config
        if config.temperature_schedule != "constant":
            self._set_temperature()
        loop = OffPolicyLoop(config, self.context, self.collector, self.replay, self.network.normalizer)
        return loop.run(self._burst.series(), steps=200, normalize_each_rollout=True)

    def settings_changed(self, names: Set[str]) -> None:
        super().settings_changed(names - {"temperature"})
        if "temperature" in names or ("temperature_schedule" in names and not self.config.learn_temperature):
            self._set_temperature()

    def _set_temperature(self) -> None:
        temperature = scheduled(self.config.temperature, self.config.temperature_schedule, self.context.progress)
        self.network.actor.log_temperature.data.fill_(math.log(max(temperature, _LEAST_TEMPERATURE)))

    @property
    def _learning_rate(self) -> float:
        return scheduled(self.config.learning_rate, self.config.learning_rate_schedule, self.context.progress)

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self.update)

    def update(self) -> dict[str, np.ndarray]:
        config, learning_rate = self.config, current(self, "_learning_rate")
        batch = self.replay.sample(config.batch_size, current(self.context, "progress"))
        noise = standard_normal(self.rng, (2, config.batch_size, self.width))
        _, (errors, critic_metrics) = self.critic_gradient(batch, noise[0])
        self.critic_optimizer.step(learning_rate)
        masks = () if batch.masks is None else (batch.masks,)
        _, actor_metrics = self.actor_gradient(batch.observations, noise[1], *masks)
        self.actor_optimizer.step(learning_rate)
        polyak_update(self.target_parameters, self.critic_optimizer.parameters, config.tau)
        self.replay.update_priorities(batch.ids, errors)
        return critic_metrics | actor_metrics

    def critic_loss(self, batch: ReplayBatch, noise: Tensor) -> tuple[Tensor, tuple[Tensor, dict[str, Tensor]]]:
        normalizer = self.network.normalizer
        with torch.no_grad():
            next_values, _ = self._soft_values(self.target, normalizer(batch.successors), noise, batch.successor_masks)
            targets = batch.returns + batch.discounts * next_values
        values = self.network.critics(normalizer(batch.observations), batch.actions)
        errors = values - targets
        loss = (batch.weights * errors.square()).mean()
        td_errors = errors.abs().mean(0)
        return loss, (td_errors, {"critic_loss": loss, "q": values.mean(), "td_error": td_errors.mean()})

    def actor_loss(
        self, observations: Tensor, noise: Tensor, masks: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The temperature is among the actor's parameters, so this one loss trains both."""
        network, config = self.network, self.config
        target: float | Tensor = self.target_entropy
        values, log_probs = self._soft_values(network.critics, network.normalizer(observations), noise, masks)
        if masks is not None and config.target_entropy is None:
            # A target that a state with few allowed actions cannot reach would raise the temperature for ever.
            target = config.target_entropy_ratio * masks.float().sum(1).clamp(min=1).log()
        loss, log_temperature = -values.mean(), network.actor.log_temperature
        metrics = {"actor_loss": loss, "entropy": -log_probs.mean(), "temperature": log_temperature.detach().exp()[0]}
        return loss + temperature_losses(log_temperature, log_probs, target).mean(), metrics

    def _soft_values(
        self, critics: nn.Module, inputs: Any, noise: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The soft value of the actor's action, and its log-probability; for a discrete choice, their means."""
        actor = self.network.actor
        temperature = actor.log_temperature.detach().exp()
        if self.network.spaces.action.choices:
            return expected_soft_values(critics(inputs), actor(inputs, masks).logits, temperature)
        actions, log_probs = actor(inputs, noise)
        return soft_values(critics(inputs, actions), log_probs, temperature), log_probs
