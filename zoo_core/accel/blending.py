"""The soft update of a target network, as a kernel that a burst can call."""

import numpy as np

from zoo_core.caching.kernels import in_place


@in_place()
def blend(values: np.ndarray, other: np.ndarray, tau: np.ndarray) -> None:
    rate = np.float32(tau.item())
    for index in range(values.size):
        values[index] += (other[index] - values[index]) * rate
