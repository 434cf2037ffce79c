"""Shuffles a rollout into minibatches of single steps, or of sequences for a recurrent policy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel import Minibatches


class Batch(NamedTuple):
    """Arrays on the way into a loss, and tensors inside it."""

    observations: Any
    masks: Any
    actions: Any
    log_probs: Any
    distributions: Any
    advantages: Any
    returns: Any
    weights: Any
    states: Any
    resets: Any


def shuffled_steps(batch: Batch, size: int, rng: np.random.Generator) -> Iterator[Batch]:
    return Minibatches.shuffled(batch, size, rng)


def shuffled_sequences(batch: Batch, size: int, rng: np.random.Generator, least_steps: int) -> Iterator[Batch]:
    steps, rows = batch.resets.shape
    length = next((n for n in range(least_steps, steps) if steps % n == 0), steps)
    starts = rng.permutation(np.arange(steps * rows).reshape(steps, rows)[::length].ravel())
    groups = []
    for firsts in Minibatches.in_groups(starts, max(1, size // length)):
        index = firsts[:, None] + rows * np.arange(length)[:, None]  # [minibatches, steps, sequences]
        groups.append([index.reshape(len(index), length * firsts.shape[1])] * (len(batch) - 2) + [firsts, index])
    return Minibatches(batch._replace(resets=batch.resets.ravel()), groups)
