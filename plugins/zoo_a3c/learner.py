"""The gradient of one rollout, which is all that A2C and an A3C worker have to compute."""

import numpy as np
from torch import Tensor

from zoo_a3c.config import A2CConfig
from zoo_a3c.loss import actor_critic_loss, named_terms
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import Rollout, Stateful
from zoo_core.experience import (
    RewardScaler,
    flatten_steps,
    generalized_advantages,
    sample_weights,
    successor_values,
)
from zoo_core.losses import LossWeight
from zoo_core.nets import ActorCritic


class RolloutGradient(Stateful):
    saved = ("reward_scaler",)

    def __init__(
        self, config: A2CConfig, network: ActorCritic, parameters: FlatParameters, accel: Accelerator, rows: int
    ) -> None:
        self.config, self.network = config, network
        self.reward_scaler = RewardScaler(rows, config.gamma)
        self.entropy_weight = LossWeight(config.entropy_coefficient)
        self.fast_value = accel.function(network.value)
        self.fast_gradient = accel.gradient(self.loss, parameters)

    def fill_gradients(self, rollout: Rollout) -> dict[str, float]:
        """Write the gradient into the flat parameters; gives the terms of the loss.

        The network, its normaliser included, must still be the one that acted.
        """
        return {name: float(term) for name, term in self.differentiate(*self.columns(rollout)).items()}

    def differentiate(self, *columns: np.ndarray | None) -> dict[str, np.ndarray]:
        _, terms = self.fast_gradient(*columns)
        return named_terms(terms)

    def columns(self, rollout: Rollout) -> tuple[np.ndarray | None, ...]:
        """The arguments of `loss`."""
        config, active = self.config, rollout.active
        values, next_values = self.estimate_values(rollout)
        rewards = self.reward_scaler(rollout) if config.normalize_returns else rollout.rewards
        advantages = generalized_advantages(
            rewards, values, next_values, rollout.terminated, rollout.truncated, config.gamma, config.gae_lambda
        )
        return (
            flatten_steps(rollout.observations),
            None if rollout.masks is None else flatten_steps(rollout.masks),
            rollout.states[0] if config.recurrent else None,
            rollout.resets | ~active if config.recurrent else None,
            flatten_steps(rollout.actions),
            advantages.ravel(),
            (advantages + values).ravel(),
            sample_weights(active),
        )

    def estimate_values(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """The [steps, rows] values of the observations and of their true successors, usually in one call."""
        observations = np.concatenate([rollout.observations, rollout.successors[-1:]])
        states = np.concatenate([rollout.states, rollout.successor_states[-1:]])
        values = self.fast_value(flatten_steps(observations), flatten_steps(states)).reshape(states.shape[:2])
        if rollout.truncated[:-1].any():  # what follows a cut-off in the rollout belongs to another episode
            return values[:-1], successor_values(rollout, values[:-1], self.fast_value)
        return values[:-1], values[1:]

    def loss(
        self,
        observations: Tensor,
        masks: Tensor | None,
        first_states: Tensor,
        resets: Tensor | None,
        actions: Tensor,
        advantages: Tensor,
        returns: Tensor,
        weights: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        distribution, values = self.network.assess(observations, masks, first_states, resets)
        return actor_critic_loss(
            self.config, self.entropy_weight, distribution, values, actions, advantages, returns, weights
        )


Learner = RolloutGradient  # the name that existing subclasses import
