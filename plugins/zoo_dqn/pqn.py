"""Act epsilon-greedily in many copies, and regress Q values on the lambda-returns of that one rollout."""

import numpy as np
from torch import Tensor, nn

from zoo_core.accel import Minibatches
from zoo_core.api import Context, Report, Rollout, Spaces, Trainer
from zoo_core.experience import (
    flatten_steps,
    generalized_advantages,
    in_blocks,
    sample_weights,
    successor_values,
    weighted_mean,
)
from zoo_core.losses import scheduled
from zoo_core.nets import Torso, linear, new_optimizer
from zoo_dqn.config import PQNConfig
from zoo_dqn.policy import QPolicy


class LayerNormNetwork(nn.Module):
    def __init__(self, config: PQNConfig, spaces: Spaces) -> None:
        super().__init__()
        self.torso = Torso(
            spaces.observation, config, hidden=(128, 128), activation="relu", layer_norm=config.layer_norm
        )
        self.head = linear(self.torso.size, spaces.action.options, gain=0.1)

    def forward(self, inputs: Tensor | dict[str, Tensor]) -> Tensor:
        return self.head(self.torso(inputs))

    scores = forward


class PQNPolicy(QPolicy):
    network_class = LayerNormNetwork


class PQN(Trainer):
    config: PQNConfig
    network: PQNPolicy
    saved = ("network", "optimizer", "collector", "rng")
    live_settings = ("learning_rate", "epsilon_start", "epsilon_end", "epsilon_fraction", "epochs")

    def __init__(self, config: PQNConfig, context: Context) -> None:
        super().__init__(config, context)
        self.network = context.new_policy()
        self.optimizer = new_optimizer(config, self.network, max_grad_norm=config.max_grad_norm)
        self.collector = context.collector(self.network, config.num_envs)
        self.rng = context.rng("minibatches")
        self.fast_values = context.accel.function(self.values)
        self.fast_gradient = context.accel.gradient(self.loss, self.optimizer.parameters)
        self.burst = context.accel.burst(self.update)

    def step(self) -> Report:
        config, network, progress = self.config, self.network, self.context.progress
        network.epsilon = config.epsilon_at(progress)
        learning_rate = scheduled(config.learning_rate, config.learning_rate_schedule, progress)
        rollout = self.collector.collect(config.rollout_steps)
        columns = map(flatten_steps, (rollout.observations, rollout.actions, self.lambda_returns(rollout)))
        batch = (*columns, sample_weights(rollout.active))

        logs = []
        for _ in range(config.epochs):
            logs += self.burst(Minibatches.shuffled(batch, config.minibatch_size, self.rng), learning_rate)
        if network.normalizer.enabled:  # only now, so that values and their targets saw the same inputs
            network.normalizer.update(rollout.observations[rollout.active])
        metrics = {name: float(np.mean([log[name] for log in logs])) for name in logs[0]}
        metrics |= {"epsilon": network.epsilon, "learning_rate": learning_rate}
        return Report(env_steps=rollout.env_steps, updates=len(logs), episodes=rollout.episodes, metrics=metrics)

    def lambda_returns(self, rollout: Rollout) -> np.ndarray:
        """Peng's Q(lambda), which is GAE's return when a state's value is that of its best allowed action."""
        config, shape = self.config, rollout.active.shape
        block = min(rollout.active.size, 256 if self.context.spaces.observation.has_images else 1024)
        q = in_blocks(self.fast_values, [flatten_steps(rollout.observations)], block).reshape(*shape, -1)
        next_q = successor_values(rollout, q, lambda observations, _: self.fast_values(observations))
        values, next_values = best_values(q, rollout.masks), best_values(next_q, rollout.successor_masks)
        endings = rollout.terminated, rollout.truncated
        return values + generalized_advantages(
            rollout.rewards, values, next_values, *endings, config.gamma, config.q_lambda
        )

    def update(self, minibatch: tuple, learning_rate: float) -> dict[str, np.ndarray]:
        _, metrics = self.fast_gradient(*minibatch)
        return metrics | {"gradient_norm": self.optimizer.step(learning_rate)}

    def values(self, observations: Tensor) -> Tensor:
        return self.network.q(self.network.normalizer(observations))

    def loss(
        self, observations: Tensor, actions: Tensor, returns: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        values = self.values(observations).gather(1, actions).squeeze(1)
        errors = values - returns
        loss = weighted_mean(0.5 * errors.square(), weights)
        return loss, {
            "loss": loss,
            "q": weighted_mean(values, weights),
            "td_error": weighted_mean(errors.abs(), weights),
        }


def best_values(q: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """The value of the best allowed action. Where none is, as after an ending, it is at least finite."""
    return (q if masks is None else np.where(masks, q, q.min(-1, keepdims=True))).max(-1)
