"""A plugin written against the first release, which subclasses the built-in PPO and DQN. Never adapt it to a change.

Each override has a setting that makes its effect plain to see, and does nothing by default.
"""

import numpy as np
from pydantic import Field

from zoo_core.api import AlgorithmSpec, Report, Supports
from zoo_core.nets import ActorCritic
from zoo_dqn.config import DQNConfig
from zoo_dqn.policy import QPolicy
from zoo_dqn.trainer import DQN
from zoo_pg.config import PPOConfig
from zoo_pg.trainer import PolicyGradient


class CustomPPOConfig(PPOConfig):
    epochs: int = Field(3, ge=1, description="A changed default.")
    favourite: int | None = Field(None, description="Only this action gets a positive advantage.")
    value_target: float | None = Field(None, description="The loss only pulls values towards this.")
    value_shift: float = Field(0.0, description="Added to the values that a rollout is assessed with.")
    minibatch_limit: int | None = Field(None, description="Minibatches in an epoch.")
    schedule_scale: float = Field(1.0, description="Multiplies what is scheduled.")


class CustomPPO(PolicyGradient):
    saved = (*PolicyGradient.saved, "rounds")

    def __init__(self, config, context):
        super().__init__(config, context)
        self.rounds = 0

    def step(self):
        report = super().step()
        self.rounds += 1
        metrics = {**report.metrics, "rounds": self.rounds}
        return Report(env_steps=report.env_steps, updates=report.updates, episodes=report.episodes, metrics=metrics)

    def prepare(self, rollout):
        batch = super().prepare(rollout)
        if self.config.favourite is None:
            return batch
        return batch._replace(advantages=np.where(batch.actions[:, 0] == self.config.favourite, 1, -1).astype("f"))

    def minibatches(self, batch):
        yield from list(super().minibatches(batch))[: self.config.minibatch_limit]

    def scheduled(self, value, schedule):
        return self.config.schedule_scale * super().scheduled(value, schedule)

    def assess(self, observations, masks, states, actions):
        log_probs, distributions, values = super().assess(observations, masks, states, actions)
        return log_probs, distributions, values + self.config.value_shift

    def loss(self, clip, kl_coefficient, *columns):
        if self.config.value_target is None:
            return super().loss(clip, kl_coefficient, *columns)
        observations, *_, states, _ = columns
        return (self.network.value(observations, states) - self.config.value_target).square().mean()

    def diagnose(self, clip, *columns):
        return super().diagnose(clip, *columns) | {"twice_the_clip": 2 * clip}


class CustomDQNConfig(DQNConfig):
    train_every: int = Field(2, ge=1, description="A changed default.")
    fixed_epsilon: float | None = Field(None, description="In place of the schedule.")
    rate_scale: float = Field(1.0, description="Multiplies the learning rate of each update.")
    reported_loss: float | None = Field(None, description="What each update says that its loss was.")
    forced_action: int | None = Field(None, description="What the policy explores with, at every step.")


class CustomQPolicy(QPolicy):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.forced_action = config.forced_action

    def draw_noise(self, rng, steps, rows):
        noise = super().draw_noise(rng, steps, rows)
        if self.forced_action is not None:
            noise[..., self.forced_action] = 1e35
        return noise


class CustomDQN(DQN):
    saved = (*DQN.saved, "own_updates")

    def __init__(self, config, context):
        super().__init__(config, context)
        self.own_updates = 0

    def step(self):
        report = super().step()
        pairs = zip(self.target.parameters(), self.network.q.parameters(), strict=True)
        metrics = {
            **report.metrics,
            "own_updates": self.own_updates,
            "parent_updates": self.updates,
            "target_gap": max(float((target - live).detach().abs().max()) for target, live in pairs),
            "mean_action": float(self.replay.sample(64, self.context.progress).actions.mean()),
        }
        return Report(env_steps=report.env_steps, updates=report.updates, episodes=report.episodes, metrics=metrics)

    def epsilon(self, progress):
        return super().epsilon(progress) if self.config.fixed_epsilon is None else self.config.fixed_epsilon

    def update(self, learning_rate):
        self.own_updates += 1
        loss, values, errors, norm = super().update(self.config.rate_scale * learning_rate)
        return self.config.reported_loss or loss, values, errors, norm


PPO = AlgorithmSpec(
    name="custom-ppo",
    trainer=CustomPPO,
    policy=ActorCritic,
    config=CustomPPOConfig,
    supports=Supports(masks=True, recurrence=True),
)
Q_LEARNING = AlgorithmSpec(
    name="custom-dqn",
    trainer=CustomDQN,
    policy=CustomQPolicy,
    config=CustomDQNConfig,
    supports=Supports(actions=("discrete",), masks=True),
)
