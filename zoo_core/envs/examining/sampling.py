"""A sample of what an environment shows under random play, for the parts whose space leaves their reading in doubt."""

import contextlib
import functools
import itertools
import operator
import time
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.readings import in_doubt
from zoo_core.envs.spaces import leaves, name_of
from zoo_core.envs.wrappers import MASK

_OBSERVATIONS = 64
_STEPS_AN_EPISODE = 16
_MOST_SECONDS = 2.0
_MOST_VALUES = 4_000_000


def sample_parts(space: gymnasium.Space, observations: Iterator[Any]) -> dict[str, np.ndarray]:
    """[steps, ...] by part. It takes no more of `observations` than it needs, which is mostly none."""
    doubtful = {path: leaf for path, leaf in leaves(space, "observation") if in_doubt(leaf)}
    seen: dict[Any, list[np.ndarray]] = {path: [] for path in doubtful}
    deadline, count = time.perf_counter() + _MOST_SECONDS, 0
    # An observation that does not fit its space is named by the checks of each step.
    with contextlib.suppress(ValueError, TypeError, KeyError, IndexError):
        for observation in itertools.islice(observations, _OBSERVATIONS if doubtful else 0):
            for path, leaf in list(doubtful.items()):
                value = np.array(functools.reduce(operator.getitem, path, observation), np.float64).reshape(leaf.shape)
                seen[path].append(np.nan_to_num(value))
                count += value.size
                if not in_doubt(leaf, value):
                    del doubtful[path], seen[path]
            if not doubtful or count > _MOST_VALUES or time.perf_counter() > deadline:
                break
    return {name_of(path): np.stack(values) for path, values in seen.items() if values}


def random_play(env: gymnasium.Env, actions: ActionCodec) -> Iterator[Any]:
    """The same for every run, so that runs that differ in their seed get the same network."""
    rng = np.random.default_rng(0)
    for seed in itertools.count():
        observation, info = env.reset(seed=seed)
        yield observation
        for _ in range(_STEPS_AN_EPISODE):
            masks = actions.encode_mask(info[MASK])[None] if actions.layout.masked else None
            action = actions.decode(random_actions(actions.layout, 1, masks, rng))[0]
            observation, _, terminated, truncated, info = env.step(action)
            yield observation
            if terminated or truncated:
                break
