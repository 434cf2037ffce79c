"""Learn action values from replay, and a deterministic actor that climbs the first of them."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import Burst, advance, current, every, standard_normal
from zoo_core.api import Context, Report, Trainer
from zoo_core.experience import Exploration, OffPolicyLoop, Replay, ReplayBatch
from zoo_core.losses import scheduled, smoothed_actions
from zoo_core.nets import new_optimizer, polyak_update, target_network
from zoo_td3.config import TD3Config
from zoo_td3.policy import DeterministicPolicy


class TD3(Trainer):
    config: TD3Config
    network: DeterministicPolicy
    saved = (
        *("network", "target_actor", "target_critics", "actor_optimizer", "critic_optimizer"),
        *("exploration", "collector", "replay", "rng", "updates"),
    )
    live_settings = ("learning_rate", "updates_per_train")

    def __init__(self, config: TD3Config, context: Context) -> None:
        super().__init__(config, context)
        self.network = network = context.new_policy()
        self.target_actor, self.target_actor_parameters = target_network(network.actor)
        self.target_critics, self.target_critic_parameters = target_network(network.critics)
        self.actor_optimizer = new_optimizer(config, network, network.actor.parameters())
        self.critic_optimizer = new_optimizer(config, network, network.critics.parameters())
        random_steps = config.learning_starts if config.random_steps is None else config.random_steps
        self.exploration = Exploration(config, network, context.rng("exploration"), random_steps)
        self.collector = context.collector(self.exploration.policy, config.num_envs)
        extras = network.extra_fields()
        self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("replay"), extras=extras)
        self.rng = context.rng("target noise")
        self.width = context.spaces.action.width
        self.critic_gradient = context.accel.gradient(self.critic_loss, self.critic_optimizer.parameters)
        self.actor_gradient = context.accel.gradient(self.actor_loss, self.actor_optimizer.parameters)
        self.updates = 0

    def step(self) -> Report:
        config = self.config
        learning_rate = scheduled(config.learning_rate, config.learning_rate_schedule, self.context.progress)
        loop = OffPolicyLoop(config, self.context, self.collector, self.replay, self.network.normalizer)
        return loop.run(self._burst.series(learning_rate), steps=200)

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self.update)

    def update(self, learning_rate: float) -> dict[str, np.ndarray]:
        config = self.config
        batch = self.replay.sample(config.batch_size, current(self.context, "progress"))
        noise = standard_normal(self.rng, (config.batch_size, self.width)) if config.target_noise else None
        _, (errors, metrics) = self.critic_gradient(batch, noise)
        self.critic_optimizer.step(learning_rate)
        every(advance(self, "updates"), config.policy_delay, self.update_actor, batch.observations, learning_rate)
        self.replay.update_priorities(batch.ids, errors)
        return metrics

    def update_actor(self, observations: np.ndarray, learning_rate: float) -> None:
        self.actor_gradient(observations)
        self.actor_optimizer.step(learning_rate)
        polyak_update(self.target_actor_parameters, self.actor_optimizer.parameters, self.config.tau)
        polyak_update(self.target_critic_parameters, self.critic_optimizer.parameters, self.config.tau)

    def critic_loss(self, batch: ReplayBatch, noise: Tensor | None) -> tuple[Tensor, tuple[Tensor, dict[str, Tensor]]]:
        config, normalizer = self.config, self.network.normalizer
        with torch.no_grad():
            next_obs = normalizer(batch.successors)
            actions = self.target_actor(next_obs)
            saturation = (actions.abs() > 0.99).float().mean()
            if noise is not None:
                actions = smoothed_actions(actions, noise, config.target_noise, config.target_noise_clip)
            targets = batch.returns + batch.discounts * self.target_critics(next_obs, actions).amin(0)
        values = self.network.critics(normalizer(batch.observations), batch.actions)
        errors = values - targets
        loss = (batch.weights * errors.square()).mean()
        td_errors = errors.abs().mean(0)
        metrics = {"critic_loss": loss, "q": values.mean(), "td_error": td_errors.mean(), "saturation": saturation}
        return loss, (td_errors, metrics)

    def actor_loss(self, observations: Tensor) -> Tensor:
        inputs = self.network.normalizer(observations)
        return -self.network.critics.first(inputs, self.network.actor(inputs)).mean()
