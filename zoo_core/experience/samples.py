"""A rollout as a batch of samples, in which a row with no body carries no weight."""

import numpy as np
from torch import Tensor


def flatten_steps(array: np.ndarray) -> np.ndarray:
    """[steps, rows, ...] as [steps * rows, ...], step-major."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def sample_weights(active: np.ndarray) -> np.ndarray | None:
    """Flat weights that make `weighted_mean` the mean over active steps; None when all are active."""
    return (
        None
        if np.count_nonzero(active) == active.size
        else flatten_steps(active / max(active.mean(), 1e-8)).astype(np.float32)
    )


def weighted_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """The mean of `values` under the weights that `sample_weights` gave."""
    return (values if weights is None else values * weights).mean()
