"""Act epsilon-greedily, keep what happens, and regress Q values on n-step targets drawn from replay."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import Burst, advance, current, every
from zoo_core.api import Context, Policy, Report, Trainer
from zoo_core.experience import OffPolicyLoop, Replay
from zoo_core.losses import huber, q_targets, scheduled
from zoo_core.nets import hard_update, new_optimizer, polyak_update, target_network
from zoo_dqn.config import DQNConfig
from zoo_dqn.policy import QNetwork, QPolicy


class DQN(Trainer):
    config: DQNConfig
    network: QPolicy
    saved: ClassVar[tuple[str, ...]] = ("network", "target", "optimizer", "collector", "replay", "updates")
    live_settings = ("learning_rate", "epsilon_start", "epsilon_end", "epsilon_fraction", "updates_per_train")

    def __init__(self, config: DQNConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.network.epsilon_spread = config.epsilon_spread
        self.target, self.target_parameters = target_network(self.network.q)
        self.optimizer = new_optimizer(
            config, self.network, eps=config.adam_epsilon, max_grad_norm=config.max_grad_norm
        )
        self.collector = context.collector(self.network, config.num_envs)
        extras = self.network.extra_fields()
        self.replay = Replay(config, context.spaces, self.collector.rows, context.rng("replay"), extras=extras)
        loss = functools.partial(td_loss, self.network, self.target, config)
        self.fast_gradient = context.accel.gradient(loss, self.optimizer.parameters)
        self.updates = 0

    def step(self) -> Report:
        config, network = self.config, self.network
        learning_rate = scheduled(config.learning_rate, config.learning_rate_schedule, self.context.progress)

        def explore(progress: float) -> None:
            if (epsilon := self.epsilon(progress)) != network.epsilon:  # setting a module's attribute is slow
                network.epsilon = epsilon

        loop = OffPolicyLoop(config, self.context, self.collector, self.replay, network.normalizer)
        report = loop.run(
            self._burst.series(learning_rate),
            before_acting=explore,
            reducers={"td_error": lambda errors: np.abs(errors).mean()},
        )
        schedules = {"epsilon": network.epsilon} | ({"learning_rate": learning_rate} if report.updates else {})
        return dataclasses.replace(report, metrics={**report.metrics, **schedules})

    def policy(self) -> Policy:
        policy: Any = super().policy()
        policy.epsilon_spread = 0.0
        return policy

    def epsilon(self, progress: float) -> float:
        return self.config.epsilon_at(progress)

    @functools.cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self._logged_update)

    def _logged_update(self, learning_rate: float) -> dict[str, Any]:
        return dict(zip(("loss", "q", "td_error", "gradient_norm"), self.update(learning_rate), strict=True))

    def update(self, learning_rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        config = self.config
        batch = self.replay.sample(config.batch_size, current(self.context, "progress"))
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
        updates, networks = advance(self, "updates"), (self.target_parameters, self.optimizer.parameters)
        if config.tau == 1:
            every(updates, config.target_every, hard_update, *networks)
        else:
            every(updates, config.target_every, polyak_update, *networks, config.tau)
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
        next_obs = normalizer(successors)
        next_values = target(next_obs)
        next_scores = q.scores(next_obs) if config.double else next_values
        targets = q_targets(returns, discounts, next_values, next_scores, successor_masks)
    values = q(normalizer(observations)).gather(1, actions).squeeze(1)
    errors = values - targets
    losses = huber(errors, config.huber_delta)
    return (losses if weights is None else weights * losses).mean(), (values, errors)
