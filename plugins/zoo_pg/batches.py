"""A rollout as a batch, and its shuffling into minibatches of single steps or, for a recurrent policy, sequences."""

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


class TeamBatch(NamedTuple):
    """What a centralised critic sees, and then the fields of `Batch`."""

    worlds: Any
    identities_and_memories: Any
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


def mean_and_variance(values: np.ndarray) -> tuple[Any, Any]:
    """The bits of NumPy's own `mean` and `var` in a third of their time, and zeros for no values."""
    flat, count = values.ravel(), values.size or 1
    mean = np.add.reduce(flat) / count
    return mean, np.add.reduce(np.square(flat - mean)) / count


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
