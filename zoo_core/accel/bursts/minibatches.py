"""Minibatches as rows to gather, so that a burst can gather them itself."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

Columns = TypeVar("Columns", bound=tuple)


class Minibatches(Iterator[Columns], Generic[Columns]):
    """Cuts `columns`, a tuple of arrays or None, into minibatches of the same type.

    Each of `groups` holds minibatches of one size, as an array of row numbers for each column, whose first axis runs
    over the minibatches.
    """

    def __init__(self, columns: Columns, groups: Iterable[Sequence[np.ndarray]]) -> None:
        self._make = getattr(type(columns), "_make", type(columns))
        self.columns = self._make([None if each is None else np.ascontiguousarray(each) for each in columns])
        self.groups = [[np.ascontiguousarray(rows, np.int64) for rows in group] for group in groups if len(group[0])]
        self._taken = 0

    @classmethod
    def shuffled(cls, columns: Columns, size: int, rng: np.random.Generator) -> "Minibatches[Columns]":
        """Every row once, in a random order. The last minibatch may be smaller."""
        order = rng.permutation(len(next(each for each in columns if each is not None)))
        return cls(columns, [[rows] * len(columns) for rows in cls.in_groups(order, size)])

    @staticmethod
    def in_groups(items: np.ndarray, size: int) -> list[np.ndarray]:
        """[count, size] of the items, and then [1, fewer] if some are left."""
        whole = len(items) - len(items) % size
        return [items[:whole].reshape(-1, size), *([items[None, whole:]] if whole < len(items) else [])]

    @staticmethod
    def of(source: Iterable[Columns]) -> "Minibatches[Columns] | list[Columns]":
        """Any minibatches, in a form that can be indexed."""
        return source if type(source) is Minibatches and not source._taken else list(source)

    def __len__(self) -> int:
        return sum(len(group[0]) for group in self.groups)

    def __getitem__(self, position: int) -> Columns:
        group, n = self.locate(range(len(self))[position])
        pairs = zip(self.columns, group, strict=True)
        return self._make([None if column is None else column.take(rows[n], 0) for column, rows in pairs])

    def __next__(self) -> Columns:
        if self._taken == len(self):
            raise StopIteration
        self._taken += 1
        return self[self._taken - 1]

    def locate(self, position: int) -> tuple[list[np.ndarray], int]:
        """The group of a minibatch, and its place there."""
        for group in self.groups:
            if position < len(group[0]):
                break
            position -= len(group[0])
        return group, position

    def signature(self, group: list[np.ndarray]) -> tuple[Any, ...]:
        pairs = zip(self.columns, group, strict=True)
        return type(self.columns), *[None if c is None else (c.shape, c.dtype, rows.shape[1:]) for c, rows in pairs]
