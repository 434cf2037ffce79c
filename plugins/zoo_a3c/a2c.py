"""Collect a short rollout in every copy, then take one step along its gradient."""

from functools import cached_property
from typing import Any

from zoo_a3c.config import A2CConfig
from zoo_a3c.learner import RolloutGradient
from zoo_core.accel import Burst
from zoo_core.api import Context, Policy, Report, Trainer
from zoo_core.experience import RewardScaler
from zoo_core.nets import ActorCritic, new_optimizer


class A2C(Trainer):
    config: A2CConfig
    network: ActorCritic
    saved = ("network", "optimizer", "collector", "learner")
    live_settings = ("learning_rate", "entropy_coefficient", "gae_lambda")

    def __init__(self, config: A2CConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.collector = context.collector(self.network, config.num_envs)
        self.optimizer = new_optimizer(config, self.network, eps=1e-5, max_grad_norm=config.max_grad_norm)
        parameters = self.optimizer.parameters
        self.learner = RolloutGradient(config, self.network, parameters, context.accel, self.collector.rows)

    def step(self) -> Report:
        rollout = self.collector.collect(self.config.rollout_steps)
        self.learner.entropy_weight.set(entropy := self.config.entropy_coefficient_at(self.context.progress))
        learning_rate = self.config.learning_rate_at(self.context.progress)
        if getattr(self.learner.fill_gradients, "__func__", None) is RolloutGradient.fill_gradients:
            (metrics,) = self._burst(1, learning_rate, *self.learner.columns(rollout))
        else:  # An override may change the gradients before they are applied.
            metrics = self.learner.fill_gradients(rollout) | {"gradient_norm": self.optimizer.step(learning_rate)}
        metrics = {name: float(value) for name, value in metrics.items()} | {"learning_rate": learning_rate}
        if self.config.entropy_coefficient_schedule != "constant":
            metrics["entropy_coefficient"] = entropy
        if self.network.normalizer.enabled:
            self.network.normalizer.update(rollout.observations[rollout.active])
        return Report(env_steps=rollout.env_steps, updates=1, episodes=rollout.episodes, metrics=metrics)

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self._update)

    def _update(self, learning_rate: float, *columns: Any) -> dict[str, Any]:
        return self.learner.differentiate(*columns) | {"gradient_norm": self.optimizer.step(learning_rate)}

    def policy(self) -> Policy:
        policy, scaler = super().policy(), getattr(self.learner, "reward_scaler", None)  # a subclass may have its own
        if self.config.normalize_returns and isinstance(scaler, RewardScaler):
            policy.value_unit = scaler.unit_of(scaler.moments)
        return policy
