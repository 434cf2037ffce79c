"""What acting costs beyond the environment's own `step` and `reset`, in CPU microseconds a step, policy included.

Each round collects with a 64x64 policy, and then makes the very same calls on a bare environment. It gives the medians.
"""

import json
import statistics
import time

import gymnasium
import numpy as np
import torch

from zoo_core.accel import Accelerator
from zoo_core.api import ActorCriticConfig, EnvRequest
from zoo_core.api.seeding import derive_seed
from zoo_core.experience import LocalCollector, Replay, ReplayConfig
from zoo_core.nets import ActorCritic
from zoo_core.settings.examining import open_source

STEPS, ROUNDS = 2048, 15
CASES = [
    ("CartPole-v1", 2048, False),
    ("Pendulum-v1", 2048, False),
    ("FrozenLake-v1", 2048, False),
    ("CartPole-v1", 4, True),
    ("Pendulum-v1", 1, True),
]
"""The environment, the steps of a rollout, and whether each rollout is added to a replay buffer."""


def measure(env_id: str, rollout_steps: int, stored: bool) -> dict[str, float]:
    source = open_source(EnvRequest(env_id, preprocessors=()))

    def new_collector() -> LocalCollector:
        return LocalCollector(source.open([0]), policy, Accelerator(), np.random.default_rng(0))

    policy = ActorCritic(ActorCriticConfig(), source.spaces)
    timed, twin = new_collector(), new_collector()  # the twin tells which actions the timed one took
    replay = Replay(ReplayConfig(buffer_size=100_000), source.spaces, 1, np.random.default_rng(0))
    bare, episode = gymnasium.make(env_id, disable_env_checker=True), 0
    bare.reset(seed=derive_seed(source.seed, 0, episode))
    own, extra = [], []
    for _ in range(ROUNDS):
        rows = [twin.collect(rollout_steps).actions[:, 0].copy() for _ in range(STEPS // rollout_steps)]
        actions = source.actions.decode(np.concatenate(rows))
        seeds = iter([derive_seed(source.seed, 0, episode + number) for number in range(1, STEPS)])
        start = time.process_time()
        for _ in range(STEPS // rollout_steps):
            rollout = timed.collect(rollout_steps)
            if stored:
                replay.add(rollout)
        middle = time.process_time()
        for action in actions:
            _, _, terminated, truncated, _ = bare.step(action)
            if terminated or truncated:
                bare.reset(seed=next(seeds))
                episode += 1
        own.append((time.process_time() - middle) / STEPS * 1e6)
        extra.append((middle - start) / STEPS * 1e6 - own[-1])
    return {"environment": round(statistics.median(own), 1), "overhead": round(statistics.median(extra), 1)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for env_id, steps, stored in CASES:
        print(f"{env_id}, collect({steps}){' and Replay.add' * stored}:", json.dumps(measure(env_id, steps, stored)))
