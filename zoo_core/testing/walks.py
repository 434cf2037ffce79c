"""Seeded random play in a batch of environments. A worker that imports this loads no PyTorch."""

import contextlib

import numpy as np

from zoo_core.api import Episode, VectorEnv
from zoo_core.envs.actions import random_actions
from zoo_core.envs.source import Source

STEPS = 60
COPIES = 3
_RESULTS = ("successors", "rewards", "terminated", "truncated", "resets")


def random_step(env: VectorEnv, rng: np.random.Generator) -> list[Episode]:
    return env.step(random_actions(env.spaces.action, env.rows, env.masks, rng))


def walk(env: VectorEnv, seed: int) -> dict[str, np.ndarray]:
    rng, seen = np.random.default_rng(seed), []
    for _ in range(STEPS):
        observations = env.observations.copy()
        random_step(env, rng)
        seen.append({"observations": observations, **{name: getattr(env, name).copy() for name in _RESULTS}})
    return {f"`{name}`": np.stack([step[name] for step in seen]) for name in seen[0]}


def fresh_walk(source: Source, seed: int) -> dict[str, np.ndarray]:
    with contextlib.closing(source.open(range(COPIES))) as env:
        env.reset()
        return walk(env, seed)


class Walker:
    walk = staticmethod(fresh_walk)
