"""Collect a rollout, estimate advantages, then take a few epochs of clipped (and KL-penalised) steps."""

from collections.abc import Iterator, Set
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from zoo_core.accel import Burst, Minibatches, stop_above
from zoo_core.api import Context, Policy, Report, Rollout, Trainer
from zoo_core.experience import (
    Exploration,
    RewardScaler,
    flatten_steps,
    generalized_advantages,
    in_blocks,
    sample_weights,
    successor_values,
    weighted_mean,
)
from zoo_core.losses import LossWeight, Schedule, adapt_kl_coefficient, clipped_surrogate, scheduled
from zoo_core.nets import ActionDistribution, ActorCritic, new_optimizer
from zoo_pg.batches import Batch, mean_and_variance, shuffled_sequences, shuffled_steps
from zoo_pg.config import PPOConfig


class PolicyGradient(Trainer):
    config: PPOConfig
    network: ActorCritic
    _explained_variance: float | None = None
    _batch_type: ClassVar[Any] = Batch
    saved = ("network", "optimizer", "collector", "reward_scaler", "rng", "kl_coefficient")
    also_saved: ClassVar[tuple[str, ...]] = ("_exploration",)
    live_settings = ("learning_rate", "clip", "entropy_coefficient", "epochs", "gae_lambda", "kl_target")

    def __init__(self, config: PPOConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        learner = self._with_critic()
        self.optimizer = new_optimizer(config, learner, eps=1e-5, max_grad_norm=config.max_grad_norm)
        self._exploration = Exploration(config, self.network, context.rng("exploration"))
        self.collector = context.collector(self._exploration.policy, config.num_envs)
        self.reward_scaler = RewardScaler(self.collector.rows, config.gamma)
        self.rng = context.rng("minibatches")
        self.kl_coefficient = config.kl_coefficient
        self.entropy_weight = LossWeight(config.entropy_coefficient)
        self.fast_gradient = context.accel.gradient(self.loss, self.optimizer.parameters)
        self.fast_assess = context.accel.function(self.assess)
        self.fast_value = context.accel.function(learner.value)
        self.fast_diagnose = context.accel.function(self.diagnose)

    def step(self) -> Report:
        config = self.config
        rollout = self.collector.collect(config.rollout_steps)
        batch = self.prepare(rollout)
        learning_rate = self.scheduled(config.learning_rate, config.learning_rate_schedule)
        clip = np.float32(self.scheduled(config.clip, config.clip_schedule))
        kl_coefficient = np.float32(self.kl_coefficient)
        entropy = scheduled(config.entropy_coefficient, config.entropy_coefficient_schedule, self.context.progress)
        self.entropy_weight.set(entropy)

        norms = []
        for _ in range(config.epochs):
            minibatches = Minibatches.of(self.minibatches(batch))
            made = self._burst(minibatches, learning_rate, clip, kl_coefficient)
            norms += made
            if len(made) < len(minibatches):
                break

        # The penalty adapts to the KL over the whole rollout; for the logs alone, one minibatch will do.
        count = len(minibatches) if config.kl_coefficient else 1
        measured = [self.fast_diagnose(clip, *minibatches[n]) for n in range(count)]
        metrics = {name: float(sum(m[name] for m in measured)) / count for name in measured[0]}
        metrics |= {"learning_rate": learning_rate, "gradient_norm": sum(norms) / max(len(norms), 1)}
        if config.entropy_coefficient_schedule != "constant":
            metrics["entropy_coefficient"] = entropy
        if self._explained_variance is not None:
            metrics["explained_variance"] = self._explained_variance
        if config.kl_coefficient:
            self.kl_coefficient = adapt_kl_coefficient(self.kl_coefficient, metrics["kl"], config.kl_target)
            metrics["kl_coefficient"] = self.kl_coefficient
        if self.network.normalizer.enabled:  # only now, so that the old policy above was the one that acted
            self.network.normalizer.update(rollout.observations[rollout.active])
        return Report(env_steps=rollout.env_steps, updates=len(norms), episodes=rollout.episodes, metrics=metrics)

    def policy(self) -> Policy:
        policy, scaler = super().policy(), getattr(self, "reward_scaler", None)  # a subclass may have its own
        if self.config.normalize_returns and isinstance(scaler, RewardScaler):
            policy.value_unit = scaler.unit_of(scaler.moments)
        return policy

    def settings_changed(self, names: Set[str]) -> None:
        super().settings_changed(names)
        if "kl_coefficient" in names:
            self.kl_coefficient = self.config.kl_coefficient

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self._descend)

    def _descend(self, minibatch: Batch, learning_rate: float, clip: np.float32, kl_coefficient: np.float32) -> float:
        if self.config.max_kl is not None:
            stop_above(self.fast_diagnose(clip, *minibatch)["kl"], self.config.max_kl)
        self.fast_gradient(clip, kl_coefficient, *minibatch)
        return self.optimizer.step(learning_rate)

    def prepare(self, rollout: Rollout) -> Batch:
        """Everything that stays fixed during the epochs, one row for each step of each body."""
        config, active = self.config, rollout.active
        observations, actions, states = map(flatten_steps, (rollout.observations, rollout.actions, rollout.states))
        masks = None if rollout.masks is None else flatten_steps(rollout.masks)

        # One batched pass here is much cheaper than a critic and a log-probability in every acting step.
        columns = [observations, masks, states, actions]
        log_probs, distributions, values, next_values = self._assess_rollout(rollout, columns)
        gae_lambda = config.gae_lambda if config.baseline else 1.0
        rewards = self.reward_scaler(rollout) if config.normalize_returns else rollout.rewards
        advantages = generalized_advantages(
            rewards, values, next_values, rollout.terminated, rollout.truncated, config.gamma, gae_lambda
        )
        returns = advantages + values
        weights = sample_weights(active)
        counted = ... if weights is None else active
        mean, variance = mean_and_variance(advantages[counted])
        if config.baseline:
            total_variance = float(mean_and_variance(returns[counted])[1])
            self._explained_variance = 1 - float(variance) / total_variance if total_variance else None
        if config.normalize_advantages and np.count_nonzero(active) > 1:
            advantages = (advantages - mean) / (np.sqrt(variance) + 1e-8)
        return Batch(
            observations=observations,
            masks=masks,
            actions=actions,
            log_probs=log_probs,
            distributions=distributions,
            advantages=flatten_steps(advantages),
            returns=flatten_steps(returns),
            weights=weights,
            states=states if config.recurrent else None,
            resets=rollout.resets | ~active if config.recurrent else None,
        )

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        if self.config.recurrent:
            return shuffled_sequences(batch, self.config.minibatch_size, self.rng, self.config.sequence_steps)
        return shuffled_steps(batch, self.config.minibatch_size, self.rng)

    def scheduled(self, value: float, schedule: Schedule) -> float:
        return scheduled(value, schedule, self.context.progress)

    def assess(self, observations: Tensor, masks: Tensor | None, states: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        distribution, values = self.network.assess(observations, masks, states)
        return distribution.log_prob(actions), distribution.pack(), values

    def loss(self, clip: Tensor, kl_coefficient: Tensor, *columns: Tensor) -> Tensor:
        config, batch = self.config, self._batch_type(*columns)
        distribution, values = self._assess_batch(batch)
        ratio = (distribution.log_prob(batch.actions) - batch.log_probs).exp()
        losses = clipped_surrogate(ratio, batch.advantages, clip)
        if config.baseline:
            losses = losses + config.value_coefficient * (values - batch.returns).square()
        if self.entropy_weight.nonzero:
            losses = losses - self.entropy_weight.tensor * distribution.entropy()
        if config.kl_coefficient:
            losses = losses + kl_coefficient * kl_from_old(batch, distribution)
        return weighted_mean(losses, batch.weights)

    def diagnose(self, clip: Tensor, *columns: Tensor) -> dict[str, Tensor]:
        batch = self._batch_type(*columns)
        distribution, values = self._assess_batch(batch)
        ratio = (distribution.log_prob(batch.actions) - batch.log_probs).exp()
        metrics = {
            "policy_loss": clipped_surrogate(ratio, batch.advantages, clip),
            "entropy": distribution.entropy(),
            "kl": kl_from_old(batch, distribution),
            "clip_fraction": ((ratio - 1).abs() > clip).float(),
        }
        if self.config.baseline:
            metrics["value_loss"] = (values - batch.returns).square()
        return {name: weighted_mean(metric, batch.weights) for name, metric in metrics.items()}

    def _with_critic(self) -> Any:
        """A module that holds all that learns, and has the critic as its `value`."""
        return self.network

    def _assess_rollout(self, rollout: Rollout, columns: list[np.ndarray | None]) -> tuple[np.ndarray, ...]:
        """The flat log-probabilities and distributions, and the [steps, rows] values of steps and of successors."""
        block = min(rollout.active.size, 256 if self.context.spaces.observation.has_images else 1024)
        log_probs, distributions, values = in_blocks(self.fast_assess, columns, block)
        if not self.config.baseline:
            return log_probs, distributions, np.zeros_like(rollout.rewards), np.zeros_like(rollout.rewards)
        values = values.reshape(rollout.active.shape)
        return log_probs, distributions, values, successor_values(rollout, values, self.fast_value)

    def _assess_batch(self, batch: Batch) -> tuple[ActionDistribution, Tensor]:
        return self.network.assess(batch.observations, batch.masks, batch.states, batch.resets)


def kl_from_old(batch: Batch, distribution: ActionDistribution) -> Tensor:
    return ActionDistribution.unpack(distribution.layout, batch.distributions).kl(distribution)
