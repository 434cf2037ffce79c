"""Recorded episodes as a trainer receives them."""

import dataclasses
import functools
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Episodes laid end to end, preprocessed and encoded as in a `Rollout`.

    Every array has a row for each observation, so the successor of the step in row `r` is in row `r + 1`. The last
    row of an episode holds only its final observation and mask.
    """

    observations: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    """Nothing follows, for learning. An episode whose last step lacks this flag was cut off."""
    starts: np.ndarray
    """[episodes] the row of each first step."""
    lengths: np.ndarray
    """[episodes] in steps."""

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def __repr__(self) -> str:
        return f"<Dataset: {len(self.starts):,} episodes, {len(self):,} steps>"

    @functools.cached_property
    def checksum(self) -> int:
        """Of all its arrays, for a resume to tell whether it is the same."""
        arrays = (getattr(self, field.name) for field in dataclasses.fields(self))
        return functools.reduce(lambda total, each: total if each is None else zlib.crc32(each, total), arrays, 0)

    def rows(self) -> np.ndarray:
        """The row of every step, in order."""
        rows = np.repeat(self.starts - (np.cumsum(self.lengths) - self.lengths), self.lengths)
        rows += np.arange(len(rows))
        return rows

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Episodes to learn from, and `share` of them to hold out, on the same arrays. A lone episode is cut in two."""
        starts, lengths = self.starts, self.lengths
        if len(starts) == 1 and share and lengths[0] > 1:
            first = lengths - _portion(int(lengths[0]), share)
            starts, lengths, held = np.append(starts, starts + first), np.append(first, lengths - first), [False, True]
        else:
            held = list(rng.permutation(len(starts)) < _portion(len(starts), share))
        kept, out = (dataclasses.replace(self, starts=starts[i], lengths=lengths[i]) for i in (~np.array(held), held))
        return kept, out


def _portion(count: int, share: float) -> int:
    return min(max(round(share * count), 1), count - 1) if share else 0
