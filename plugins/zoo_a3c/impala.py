"""Take the rollouts that workers made with older weights, correct for that lag by V-trace, and take one step."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from zoo_a3c.config import IMPALAConfig
from zoo_a3c.loss import actor_critic_loss, named_terms
from zoo_core.accel import Burst
from zoo_core.api import Context, Policy, Report, Rollout, Trainer
from zoo_core.experience import RewardScaler, flatten_steps, in_blocks, sample_weights, vtrace
from zoo_core.losses import LossWeight
from zoo_core.nets import ActorCritic, new_optimizer

_CUT_OFF_BLOCK = 8


class Sequences(NamedTuple):
    """Steps, flattened step-major. With memory, also the [rows, ...] first states and the [steps, rows] resets."""

    observations: Any
    masks: Any
    actions: Any
    states: Any
    resets: Any


class IMPALA(Trainer):
    config: IMPALAConfig
    network: ActorCritic
    saved = ("network", "optimizer", "collector", "reward_scaler")
    live_settings = ("learning_rate", "entropy_coefficient", "gae_lambda")

    def __init__(self, config: IMPALAConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.optimizer = new_optimizer(config, self.network, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self.collector = context.collector(self.network, config.num_envs)
        self.reward_scaler = RewardScaler(self.collector.rows, config.gamma)
        self.entropy_weight = LossWeight(config.entropy_coefficient)
        self.fast_assess = context.accel.function(self._assess)
        self.fast_value = context.accel.function(self.network.value)
        self.fast_gradient = context.accel.gradient(self.loss, self.optimizer.parameters)

    def step(self) -> Report:
        config, progress = self.config, self.context.progress
        rollout = self.collector.collect(config.rollout_steps)
        active = rollout.active
        log_probs, values, next_values = self.estimate(rollout)
        log_ratios = np.where(active, log_probs - rollout.extras["log_prob"], 0)
        rewards = self.reward_scaler(rollout) if config.normalize_returns else rollout.rewards
        targets, advantages = vtrace(
            *(log_ratios, rewards, values, next_values, rollout.terminated, rollout.truncated, config.gamma),
            trace_lambda=config.gae_lambda,
            rho_clip=config.rho_clip,
            c_clip=config.c_clip,
        )

        learning_rate = config.learning_rate_at(progress)
        self.entropy_weight.set(entropy := config.entropy_coefficient_at(progress))
        columns = targets.ravel(), advantages.ravel(), sample_weights(active), *self._sequences(rollout)
        (terms,) = self._burst(1, learning_rate, *columns)
        if self.network.normalizer.enabled:
            self.network.normalizer.update(rollout.observations[active])

        metrics = {name: float(value) for name, value in terms.items()} | {"learning_rate": learning_rate}
        metrics["policy_shift"] = float(np.abs(log_ratios).sum()) / max(int(active.sum()), 1)
        if config.entropy_coefficient_schedule != "constant":
            metrics["entropy_coefficient"] = entropy
        return Report(env_steps=rollout.env_steps, updates=1, episodes=rollout.episodes, metrics=metrics)

    def estimate(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By the learner's weights, each step's log-probability, its value and that of its true successor."""
        assessed = self.fast_assess(*self._sequences(rollout, with_successor=True))
        log_probs, values = (each.reshape(-1, rollout.active.shape[1]) for each in assessed)
        values, next_values = values[:-1].copy(), values[1:].copy()
        if (cut := rollout.truncated).any():  # what follows a cut-off belongs to another episode
            arguments = rollout.successors[cut], rollout.successor_states[cut]
            next_values[cut] = in_blocks(self.fast_value, arguments, _CUT_OFF_BLOCK)
        return log_probs[:-1], values, next_values

    def _sequences(self, rollout: Rollout, with_successor: bool = False) -> Sequences:
        """`with_successor` adds a step for what the last one led to. Only its value means anything."""
        arrays: list[Any] = [rollout.observations, rollout.masks, rollout.actions, rollout.resets | ~rollout.active]
        if with_successor:
            pairs = zip(arrays, (rollout.successors, *arrays[1:]), strict=True)
            arrays = [None if own is None else np.concatenate([own, more[-1:]]) for own, more in pairs]
        flat = (None if array is None else flatten_steps(array) for array in arrays[:3])
        return Sequences(*flat, *((rollout.states[0], arrays[3]) if self.config.recurrent else (None, None)))

    def _assess(self, *columns: Tensor) -> tuple[Tensor, Tensor]:
        batch = Sequences(*columns)
        distribution, values = self.network.assess(batch.observations, batch.masks, batch.states, batch.resets)
        return distribution.log_prob(batch.actions), values

    def loss(
        self, targets: Tensor, advantages: Tensor, weights: Tensor | None, *columns: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch = Sequences(*columns)
        distribution, values = self.network.assess(batch.observations, batch.masks, batch.states, batch.resets)
        return actor_critic_loss(
            self.config, self.entropy_weight, distribution, values, batch.actions, advantages, targets, weights
        )

    def policy(self) -> Policy:
        policy = super().policy()
        if self.config.normalize_returns:
            policy.value_unit = RewardScaler.unit_of(self.reward_scaler.moments)
        return policy

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self._update)

    def _update(self, learning_rate: float, *columns: Any) -> dict[str, Any]:
        _, terms = self.fast_gradient(*columns)
        return named_terms(terms) | {"gradient_norm": self.optimizer.step(learning_rate)}
