"""Learn soft action values from replay, and an actor that maximises them along with its own entropy."""

import copy

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import FlatParameters
from zoo_core.api import Context, Episode, Report, Trainer
from zoo_core.experience import Replay, ReplayBatch
from zoo_core.nets import Adam
from zoo_sac.config import SACConfig
from zoo_sac.losses import soft_values, temperature_losses
from zoo_sac.policy import SquashedPolicy

_STRETCH = 200
"""The least environment steps in one `step()`, so that the core's loop costs nothing."""


class SAC(Trainer):
    config: SACConfig
    network: SquashedPolicy
    saved = ("network", "target", "actor_optimizer", "critic_optimizer", "collector", "replay", "rng")

    def __init__(self, config: SACConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.target = copy.deepcopy(self.network.critics)
        self.target_parameters = FlatParameters(self.target.parameters())
        self.actor_optimizer = Adam(self.network.actor.parameters())
        self.critic_optimizer = Adam(self.network.critics.parameters())
        self.collector = context.collector(self.network, config.num_envs)
        self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("replay"))
        self.rng = context.rng("actions in updates")
        self.width = context.spaces.action.width
        self.target_entropy = -self.width if config.target_entropy is None else config.target_entropy
        self.critic_gradient = context.accel.gradient(self.critic_loss, self.critic_optimizer.parameters)
        self.actor_gradient = context.accel.gradient(self.actor_loss, self.actor_optimizer.parameters)

    def step(self) -> Report:
        config, context, normalizer = self.config, self.context, self.network.normalizer
        steps, stretch = 0, max(1, min(_STRETCH, context.total_steps - context.steps))
        episodes: list[Episode] = []
        figures = []
        while steps < stretch:
            rollout = self.collector.collect(config.train_every)
            self.replay.add(rollout)
            steps += rollout.env_steps
            episodes += rollout.episodes
            if normalizer.enabled:
                normalizer.update(rollout.observations[rollout.active])
            if self.replay.added >= config.learning_starts:
                figures += [self.update() for _ in range(config.updates_per_train)]

        metrics = self.replay.metrics(context.progress)
        if figures:
            metrics |= {name: float(np.mean([each[name] for each in figures])) for name in figures[0]}
        return Report(env_steps=steps, updates=len(figures), episodes=episodes, metrics=metrics)

    def update(self) -> dict[str, np.ndarray]:
        config = self.config
        batch = self.replay.sample(config.batch_size, self.context.progress)
        noise = self.rng.standard_normal((2, config.batch_size, self.width), np.float32)
        _, (errors, critic_figures) = self.critic_gradient(batch, noise[0])
        self.critic_optimizer.step(config.learning_rate)
        _, actor_figures = self.actor_gradient(batch.observations, noise[1])
        self.actor_optimizer.step(config.learning_rate)
        self.target_parameters.blend_from(self.critic_optimizer.parameters, config.tau)
        self.replay.update_priorities(batch.ids, errors)
        return critic_figures | actor_figures

    def critic_loss(self, batch: ReplayBatch, noise: Tensor) -> tuple[Tensor, tuple[Tensor, dict[str, Tensor]]]:
        actor, normalizer = self.network.actor, self.network.normalizer
        with torch.no_grad():
            following = normalizer(batch.successors)
            actions, log_probs = actor(following, noise)
            next_values = soft_values(self.target(following, actions), log_probs, actor.log_temperature.exp())
            targets = batch.returns + batch.discounts * next_values
        values = self.network.critics(normalizer(batch.observations), batch.actions)
        errors = values - targets
        loss = (batch.weights * errors.square()).mean()
        sizes = errors.abs().mean(0)
        return loss, (sizes, {"critic_loss": loss, "q": values.mean(), "td_error": sizes.mean()})

    def actor_loss(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The temperature is among the actor's parameters, so this one loss trains both."""
        actor, inputs = self.network.actor, self.network.normalizer(observations)
        temperature = actor.log_temperature.detach().exp()
        actions, log_probs = actor(inputs, noise)
        loss = -soft_values(self.network.critics(inputs, actions), log_probs, temperature).mean()
        figures = {"actor_loss": loss, "entropy": -log_probs.mean(), "temperature": temperature[0]}
        return loss + temperature_losses(actor.log_temperature, log_probs, self.target_entropy).mean(), figures
