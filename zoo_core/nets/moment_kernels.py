"""The normaliser's arithmetic. SAC updates it at every step, where NumPy's calls would cost more than acting does."""

import numpy as np

from zoo_core.caching.kernels import in_place

_EPSILON = 1e-8


@in_place(boundscheck=True)
def measure(values: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
    """Add to zeros the means and the squared deviations of the first columns of [rows, columns] values."""
    for row in range(len(values)):
        for column in range(len(mean)):
            mean[column] += values[row, column]
    for column in range(len(mean)):
        mean[column] /= len(values) or 1
    for row in range(len(values)):
        for column in range(len(mean)):
            squares[column] += (values[row, column] - mean[column]) ** 2


@in_place(boundscheck=True)
def absorb(
    count: float,
    mean: np.ndarray,
    squares: np.ndarray,
    flags: np.ndarray,
    statistics: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
) -> None:
    """`Moments.merge` into [3, columns] statistics, and the shift and scale that follow for the flagged columns."""
    for column in range(len(flags)):
        before = statistics[0, column]
        total, distance = before + count, mean[column] - statistics[1, column]
        statistics[0, column] = total
        statistics[1, column] += distance * (count / total)
        statistics[2, column] = statistics[2, column] + squares[column] + distance**2 * (before * count / total)
        shift[column] = statistics[1, column] if flags[column] else 0
        scale[column] = 1 / np.sqrt(statistics[2, column] / total + _EPSILON) if flags[column] else 1
