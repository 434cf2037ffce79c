"""One long vector of normal noise that everyone holds, so that an offset into it stands for a whole perturbation."""

from dataclasses import dataclass, replace

import numpy as np

from zoo_core.api import require_memory


class NoiseTable:
    """A row is the `width` numbers that start at an offset."""

    def __init__(self, values: np.ndarray, width: int) -> None:
        self.values, self.width = values, width
        self._rows = np.lib.stride_tricks.sliding_window_view(values, width)

    @classmethod
    def generate(cls, rng: np.random.Generator, size: int, width: int) -> "NoiseTable":
        size = max(size, 2 * width)
        require_memory(8 * size, "The noise table", "Lower `noise_size`.")  # the table and its published copy
        return cls(rng.standard_normal(size, np.float32), width)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The offsets of `count` random rows."""
        return rng.integers(len(self._rows), size=count)

    def rows(self, offsets: np.ndarray) -> np.ndarray:
        """A [len(offsets), width] copy."""
        return self._rows[offsets]

    def combine(self, offsets: np.ndarray, weights: np.ndarray, power: int = 1) -> np.ndarray:
        """The weighted sum of the rows, each raised to `power`."""
        # A loop needs memory for one row only, and rounds the same on any number of threads.
        total = np.zeros(self.width, np.float32)
        for offset, weight in zip(offsets.tolist(), weights.tolist(), strict=True):
            total += weight * self._rows[offset] ** power
        return total


@dataclass(frozen=True)
class Perturbations:
    """A population in a few bytes: member i is `centre + signs[i] * scale * (the row at offsets[i])`."""

    centre: np.ndarray
    scale: float | np.ndarray
    offsets: np.ndarray
    signs: np.ndarray

    @classmethod
    def mirrored(cls, centre: np.ndarray, scale: float | np.ndarray, offsets: np.ndarray) -> "Perturbations":
        """Members 2i and 2i + 1 lie on opposite sides of the centre."""
        return cls(centre, scale, offsets.repeat(2), np.tile(np.array([1, -1], np.int8), len(offsets)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, members: slice) -> "Perturbations":
        return replace(self, offsets=self.offsets[members], signs=self.signs[members])

    def weights(self, noise: NoiseTable) -> np.ndarray:
        rows = noise.rows(self.offsets)
        rows *= self.signs[:, None].astype(np.float32)
        rows *= self.scale
        rows += self.centre
        return rows
