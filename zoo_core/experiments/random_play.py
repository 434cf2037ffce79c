"""The return, or objective, of a policy that acts at random, which is the zero of every score."""

import contextlib
import json
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zoo_core.api import Episode
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.actions import random_actions
from zoo_core.envs.source import Source
from zoo_core.settings.objective import Objective
from zoo_core.settings.run import read_arguments

_log = logging.getLogger("zoo")
MOST_EPISODES = 100
FEWEST_EPISODES = 10
ENOUGH_STEPS = 20_000


class RandomPlay:
    """Measures each environment once."""

    def __init__(self) -> None:
        self._known: dict[str, float | None] = {}

    def of(self, task: str, settings: Mapping[str, Any], source: Callable[[], Source]) -> float | None:
        key = json.dumps([task, settings["preprocess"], settings["eval_max_steps"]])
        if key not in self._known:
            _log.info(f"Measuring random play in {task}")
            evaluated = source().for_evaluation(read_arguments(settings["eval_env_args"]))
            episodes = _play_at_random(evaluated, settings["eval_max_steps"], MOST_EPISODES)
            objective = Objective.parse(settings.get("objective"))
            self._known[key] = objective.mean(episodes)
        return self._known[key]


def measure_random_play(source: Source, max_steps: int, most_episodes: int = MOST_EPISODES) -> float:
    return float(np.mean([episode.score for episode in _play_at_random(source, max_steps, most_episodes)]))


def _play_at_random(source: Source, max_steps: int, most_episodes: int) -> list[Episode]:
    rng = np.random.default_rng(0)
    episodes, steps = [], 0
    with separate_globals(0), contextlib.closing(source.open([0], native=False)) as env:
        for number in range(most_episodes):
            if number >= FEWEST_EPISODES and steps >= ENOUGH_STEPS:
                break
            env.play([derive_seed("random play", number)])
            for _ in range(max_steps):
                actions = random_actions(env.spaces.action, env.rows, env.masks, rng)
                episodes += env.step(actions)
                steps += 1
                if not env.active.any():
                    break
            episodes += env.abandon()
    return episodes
