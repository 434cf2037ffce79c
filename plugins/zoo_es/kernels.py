"""The two inner loops. Each row is computed alone, so its rounding cannot depend on what else is in the batch."""

import numpy as np

from zoo_core.caching import njit


# Reassociation lets the sum be vectorised. Its order is fixed at compile time, so it repeats exactly.
@njit(cache=True, fastmath={"reassoc", "contract"})
def dense_layer(weights: np.ndarray, members: np.ndarray, start: int, width: int, inputs: np.ndarray) -> np.ndarray:
    """Row r goes through the matrix and the biases that begin at `weights[members[r], start]`."""
    rows, size = inputs.shape
    outputs = np.empty((rows, width), np.float32)
    for row in range(rows):
        own, values = weights[members[row], start:], inputs[row]
        for unit in range(width):
            incoming = own[unit * size : (unit + 1) * size]
            total = np.float32(0)
            for index in range(size):
                total += incoming[index] * values[index]
            outputs[row, unit] = total + own[width * size + unit]
    return outputs


@njit(cache=True, error_model="numpy")
def add_moments(values: np.ndarray, owners: np.ndarray, counts: np.ndarray, moments: np.ndarray) -> None:
    """Welford's update of each owner's count, and of its [2, columns] means and squared deviations."""
    for row in range(len(owners)):
        owner = owners[row]
        counts[owner] += 1
        for column in range(moments.shape[2]):
            value = values[row, column]
            deviation = value - moments[owner, 0, column]
            moments[owner, 0, column] += deviation / counts[owner]
            moments[owner, 1, column] += deviation * (value - moments[owner, 0, column])
