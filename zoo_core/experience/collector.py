"""Runs a policy in a vector environment and records what happens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.accel import Accelerator
from zoo_core.api import EnvAccess, EnvCall, Policy, Rollout, Stateful, VectorEnv
from zoo_core.experience.acting.actor import Actor


class LocalCollector(Stateful, EnvAccess):
    """A `Collector` that acts in this process. It resets `env`, and closes it when it is closed itself."""

    saved = ("env", "state", "rng")

    def __init__(self, env: VectorEnv, policy: Policy, accel: Accelerator, rng: np.random.Generator) -> None:
        self.env, self.policy, self.rng = env, policy, rng
        self.rows = env.rows
        self._actor = Actor(env, policy, accel, dict(policy.extra_fields()))
        self.state = self._actor.state
        env.reset()

    def collect(self, steps: int) -> Rollout:
        actor = self._actor
        if self.env is not actor.env:
            actor.move_to(self.env)
        if self.state is not actor.state:
            actor.state[...], self.state = self.state, actor.state
        actor.make_room(steps)  # first, as it refuses a rollout that is too large
        return actor.collect(steps, self.policy.draw_noise(self.rng, steps, self.rows))

    @property
    def env_steps(self) -> int:
        """Of all its rollouts, the one in progress included. Another thread may read it."""
        return self._actor.steps_taken * self.env.copies

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return self.env.dispatch(request)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.state[self.env.resets] = 0

    def close(self) -> None:
        self.env.close()
