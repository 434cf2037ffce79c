"""Strided layouts: where each element of a tensor lies in a flat run of memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Element `i` lies at `offset + sum(i * strides)`. An axis of length 1 has stride 0, so equal layouts are equal."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Layout":
        steps = (0 if size == 1 else int(stride) for size, stride in zip(shape, strides, strict=True))
        return cls(tuple(map(int, shape)), tuple(steps), int(offset))

    @classmethod
    def contiguous(cls, shape: Sequence[int]) -> "Layout":
        return cls.of(shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])

    @classmethod
    def fitting(cls, positions: np.ndarray) -> "Layout | None":
        """The layout that has these positions, if they are evenly spaced."""
        first = positions.flat[0]
        steps = [positions.take(min(1, size - 1), axis).flat[0] - first for axis, size in enumerate(positions.shape)]
        layout = cls.of(positions.shape, steps, first)
        return layout if np.array_equal(layout.positions(), positions) else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow one another without gaps, from any offset."""
        return self.strides == Layout.contiguous(self.shape).strides

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest position."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(each, 0) for each in reaches), self.offset + sum(max(each, 0) for each in reaches)

    def positions(self) -> np.ndarray:
        positions = np.array(self.offset)
        for size, stride in zip(self.shape, self.strides, strict=True):
            positions = positions[..., None] + np.arange(size) * stride
        return positions

    def pick(self, axes: Sequence[int]) -> "Layout":
        """These axes, in this order. Any other stays at its first index."""
        return Layout(tuple(self.shape[axis] for axis in axes), tuple(self.strides[axis] for axis in axes), self.offset)

    def cut(self, axis: int, picked: range) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(picked), strides[axis] * picked.step
        return Layout.of(shape, strides, self.offset + picked.start * self.strides[axis])

    def memory_order(self) -> list[int]:
        """The axes from the longest stride to the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def through(self, view: "Layout") -> "Layout | None":
        """Where these elements of a view lie in the view's own base, or None if no strides can say it."""
        (view,) = merge_axes([view])
        first = _digits(self.offset, view.shape)
        low, high, strides = list(first), list(first), []
        for size, stride in zip(self.shape, self.strides, strict=True):
            steps = [digit if stride > 0 else -digit for digit in _digits(abs(stride), view.shape)]
            for axis, step in enumerate(steps):
                (high if step > 0 else low)[axis] += step * (size - 1)
            strides.append(_dot(steps, view.strides))
        if any(least < 0 or most >= size for least, most, size in zip(low, high, view.shape, strict=True)):
            return None
        return Layout.of(self.shape, strides, view.offset + _dot(first, view.strides))


def merge_axes(layouts: Sequence[Layout], axes: Sequence[int] | None = None) -> list[Layout]:
    """Layouts of one shape, over `axes`, with as few axes as visit the same positions in the same order."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis in range(len(layouts[0].shape)) if axes is None else axes:
        size, column = layouts[0].shape[axis], [layout.strides[axis] for layout in layouts]
        if size == 1:
            continue
        if columns and columns[-1] == [stride * size for stride in column]:
            size *= shape.pop()
            columns.pop()
        shape.append(size)
        columns.append(column)
    return [Layout(tuple(shape), tuple(each[n] for each in columns), one.offset) for n, one in enumerate(layouts)]


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def _digits(position: int, shape: Shape) -> list[int]:
    digits = []
    for axis in range(len(shape)):
        digit, position = divmod(position, math.prod(shape[axis + 1 :]))
        digits.append(digit)
    return digits


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))
