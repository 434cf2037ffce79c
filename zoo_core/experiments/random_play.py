"""The return of a policy that acts at random, which is the zero of every score."""

import contextlib
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zoo_core.api import VectorEnv
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.source import Source

_log = logging.getLogger("zoo")
MOST_EPISODES = 100
FEWEST_EPISODES = 10
ENOUGH_STEPS = 20_000


class RandomPlay:
    """Measures each environment once."""

    def __init__(self) -> None:
        self._known: dict[str, float] = {}

    def of(self, task: str, settings: Mapping[str, Any], source: Callable[[], Source]) -> float:
        key = json.dumps([task, settings["preprocess"], settings["eval_max_steps"]])
        if key not in self._known:
            _log.info(f"Measuring random play in {task}")
            self._known[key] = _measure(source().for_evaluation(settings["eval_env_args"]), settings["eval_max_steps"])
        return self._known[key]


def _measure(source: Source, max_steps: int) -> float:
    rng = np.random.default_rng(0)
    scores, steps = [], 0
    with separate_globals(0), contextlib.closing(source.open([0], native=False)) as env:
        for number in range(MOST_EPISODES):
            if number >= FEWEST_EPISODES and steps >= ENOUGH_STEPS:
                break
            env.play([derive_seed("random play", number)])
            for _ in range(max_steps):
                scores += [episode.score for episode in env.step(_random_actions(env, rng))]
                steps += 1
                if not env.active.any():
                    break
            scores += [episode.score for episode in env.abandon()]
    return float(np.mean(scores))


def _random_actions(env: VectorEnv, rng: np.random.Generator) -> np.ndarray:
    """Uniform over the allowed options and within bounds; standard normal where there are no bounds."""
    layout, rows = env.spaces.action, env.rows
    actions = np.empty((rows, layout.width), layout.dtype)
    draws = rng.random((rows, layout.options)) + (0 if env.masks is None else env.masks)
    start = 0
    for column, options in enumerate(layout.choices):
        actions[:, column] = draws[:, start : start + options].argmax(axis=1)
        start += options
    if layout.continuous:
        shape = (rows, layout.continuous)
        actions[:, len(layout.choices) :] = np.where(layout.bounded, rng.uniform(-1, 1, shape), rng.normal(size=shape))
    return actions
