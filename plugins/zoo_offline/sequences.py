"""Sequences for a recurrent policy, each with the state that the policy has by its first step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo_core.accel import Minibatches
from zoo_core.api import Stateful
from zoo_core.experience import Dataset
from zoo_offline.config import BCConfig
from zoo_offline.trainer import Batch

_LANES = 64
_MOST_STEPS_READ = 512


class Lanes(Stateful):
    """Each lane reads one random episode after another, as a copy of an environment plays them in a rollout.

    So memory reaches back to the start of an episode however long it is, though gradients flow only within a sequence.
    """

    saved = ("rows", "left", "state", "rng")

    def __init__(
        self, data: Dataset, act: Callable[..., Any], state_size: int, config: BCConfig, rng: np.random.Generator
    ) -> None:
        self.data, self.act, self.config, self.rng = data, act, config, rng
        self.state = np.zeros((_LANES, state_size), np.float32)
        first = rng.permutation(np.arange(_LANES) % len(data.starts) if len(data.starts) < _LANES else len(data.starts))
        self.rows, self.left = data.starts[first[:_LANES]], data.lengths[first[:_LANES]]
        # Lanes that share a long episode would all read the same stretch of it, so those begin in its middle.
        skipped = rng.integers(self.left) * (self.left > 2 * _MOST_STEPS_READ) * (len(data.starts) < _LANES)
        self.rows, self.left = self.rows + skipped, self.left - skipped

    def draw(self, count: int, least_steps: int = 0) -> Minibatches:
        """`count` minibatches of what comes next. Each lane reads on by its share of them, or by `least_steps`."""
        length = self.config.sequence_steps
        steps = min(max(count * self.config.batch_size / _LANES, least_steps), _MOST_STEPS_READ)
        rows, states, resets = self._read(math.ceil(steps / length) * length)
        starts = np.arange(rows.size).reshape(-1, _LANES)[::length].ravel()
        firsts = self.rng.choice(starts, (count, max(1, self.config.batch_size // length)))
        index = firsts[:, None] + _LANES * np.arange(length)[:, None]  # [minibatches, steps, sequences]
        data = self.data
        columns = Batch(data.observations, data.masks, data.actions, states=states, resets=resets)
        return Minibatches(columns, [[rows[index].reshape(len(index), -1)] * (len(columns) - 2) + [firsts, index]])

    def _read(self, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step-major: the rows, the states that they are met with, and whether each ends its episode."""
        data, rows, states, resets = self.data, [], [], []
        for _ in range(steps):
            rows.append(self.rows)
            states.append(self.state)
            masks = None if data.masks is None else data.masks[self.rows]
            self.state = np.array(self.act(data.observations[self.rows], masks, self.state, None)[1])
            self.rows, self.left = self.rows + 1, self.left - 1
            resets.append(ended := self.left == 0)
            if ended.any():
                episodes = self.rng.integers(len(data.starts), size=ended.sum())
                self.rows[ended], self.left[ended], self.state[ended] = data.starts[episodes], data.lengths[episodes], 0
        return np.concatenate(rows), np.concatenate(states), np.concatenate(resets)
