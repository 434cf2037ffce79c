"""Shuffles a rollout into minibatches of single steps, or of sequences for a recurrent policy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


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
    order = rng.permutation(len(batch.actions))
    columns = [None if column is None else column.take(order, 0) for column in batch]
    for start in range(0, len(order), size):
        yield Batch(*[None if column is None else column[start : start + size] for column in columns])


def shuffled_sequences(batch: Batch, size: int, rng: np.random.Generator, least_steps: int) -> Iterator[Batch]:
    steps, rows = batch.resets.shape
    length = next((n for n in range(least_steps, steps) if steps % n == 0), steps)
    starts = rng.permutation(np.arange(steps * rows).reshape(steps, rows)[::length].ravel())
    count = max(1, size // length)
    for first in range(0, len(starts), count):
        index = starts[first : first + count] + rows * np.arange(length)[:, None]
        columns = [None if column is None else column[index.ravel()] for column in batch[:-2]]
        yield Batch._make([*columns, batch.states[index[0]], batch.resets.ravel()[index]])
