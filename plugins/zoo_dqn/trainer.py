"""Act epsilon-greedily, keep what happens, and regress Q values on n-step targets drawn from replay."""

import copy
import functools

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import FlatParameters
from zoo_core.api import Context, Episode, Report, Trainer
from zoo_core.experience import Replay
from zoo_core.nets import Adam
from zoo_dqn.config import DQNConfig
from zoo_dqn.losses import huber, q_targets
from zoo_dqn.policy import QNetwork, QPolicy

_STRETCH = 256
"""The least environment steps in one `step()`, so that the core's loop costs nothing."""


class DQN(Trainer):
    config: DQNConfig
    network: QPolicy
    saved = ("network", "target", "optimizer", "collector", "replay", "updates")

    def __init__(self, config: DQNConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.target = copy.deepcopy(self.network.q)
        self.target_parameters = FlatParameters(self.target.parameters())
        self.optimizer = Adam(self.network.parameters(), eps=config.adam_epsilon, max_grad_norm=config.max_grad_norm)
        self.collector = context.collector(self.network, config.num_envs)
        self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("replay"))
        loss = functools.partial(td_loss, self.network, self.target, config)
        self.fast_gradient = context.accel.gradient(loss, self.optimizer.parameters)
        self.updates = 0

    def step(self) -> Report:
        config, context, normalizer = self.config, self.context, self.network.normalizer
        steps, end = context.steps, min(context.steps + _STRETCH, context.total_steps)
        falling = config.learning_rate_schedule == "linear"
        learning_rate = config.learning_rate * (1 - context.progress if falling else 1)
        episodes: list[Episode] = []
        seen, figures = [], []
        while steps < end or steps == context.steps:
            self.network.epsilon = self.epsilon(steps / context.total_steps)
            rollout = self.collector.collect(config.train_every)
            self.replay.add(rollout)
            steps += rollout.env_steps
            episodes += rollout.episodes
            if normalizer.enabled:
                seen.append(rollout.observations[rollout.active])
            if self.replay.added >= config.learning_starts:
                figures += [self.update(learning_rate) for _ in range(config.updates_per_train)]
        if seen:
            normalizer.update(np.concatenate(seen))

        metrics = {"epsilon": self.network.epsilon, **self.replay.metrics(context.progress)}
        if figures:
            losses, values, errors, norms = (np.array(column) for column in zip(*figures, strict=True))
            metrics |= {"loss": losses.mean(), "q": values.mean(), "td_error": np.abs(errors).mean()}
            metrics |= {"gradient_norm": norms.mean(), "learning_rate": learning_rate}
        return Report(env_steps=steps - context.steps, updates=len(figures), episodes=episodes, metrics=metrics)

    def epsilon(self, progress: float) -> float:
        config = self.config
        left = max(0.0, 1 - progress / config.epsilon_fraction)
        return config.epsilon_end + left * (config.epsilon_start - config.epsilon_end)

    def update(self, learning_rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        config = self.config
        batch = self.replay.sample(config.batch_size, self.context.progress)
        loss, (values, errors) = self.fast_gradient(
            batch.observations,
            batch.actions,
            batch.returns,
            batch.discounts,
            batch.successors,
            batch.successor_masks,
            batch.weights if config.prioritized else None,
        )
        norm = self.optimizer.step(learning_rate)
        self.replay.update_priorities(batch.ids, errors)
        self.updates += 1
        if self.updates % config.target_every == 0:
            if config.tau == 1:
                self.target_parameters.copy_from(self.optimizer.parameters)
            else:
                self.target_parameters.blend_from(self.optimizer.parameters, config.tau)
        return loss, values, errors, norm


def td_loss(
    network: QPolicy,
    target: QNetwork,
    config: DQNConfig,
    observations: Tensor,
    actions: Tensor,
    returns: Tensor,
    discounts: Tensor,
    successors: Tensor,
    successor_masks: Tensor | None,
    weights: Tensor | None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The weighted Huber loss of a batch, with each sample's value and unweighted error."""
    q, normalizer = network.q, network.normalizer
    with torch.no_grad():
        following = normalizer(successors)
        next_values = target(following)
        choosing = q.scores(following) if config.double else next_values
        targets = q_targets(returns, discounts, next_values, choosing, successor_masks)
    values = q(normalizer(observations)).gather(1, actions).squeeze(1)
    errors = values - targets
    losses = huber(errors, config.huber_delta)
    return (losses if weights is None else weights * losses).mean(), (values, errors)
