"""Encodes observations of any supported space as one array, once, at the environment's edge."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError, ObservationLayout, Part
from zoo_core.envs.actions import HUGE_BOUND
from zoo_core.envs.spaces import KeyPath, choices_of, leaves, name_of
from zoo_core.preprocessors.image_shapes import channel_order, holds_bytes

MAX_ONE_HOT = 1_000_000
Writer = Callable[[int, Any], None]


class Leaf:
    """One leaf of the space and the part that it becomes."""

    def __init__(self, path: KeyPath, space: Any) -> None:
        self.path, self.space = path, space
        self.one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.channels_last = channel_order(space) == "last"
        shape: tuple[int, ...] = (math.prod(space.shape),)
        if self.one_hot:
            self.first, self.sizes = choices_of(space)
            self.offsets = np.cumsum(self.sizes) - self.sizes
            shape = (int(self.sizes.sum()),)
            if shape[0] > MAX_ONE_HOT:
                raise InputError(
                    f"The observation space {space} has {shape[0]:,} values, and at most {MAX_ONE_HOT:,} can be "
                    "one-hot encoded. Describe the observation as a Box."
                )
        elif channel_order(space):
            height, width = space.shape[-3:-1] if self.channels_last else space.shape[-2:]
            shape = (shape[0] // (height * width), height, width)
        self.part = Part(
            name_of(path),
            tuple(map(int, shape)),
            "uint8" if holds_bytes(space) else "float32",
            categorical=not isinstance(space, spaces.Box),
            peak=_peak(space) if channel_order(space) and not holds_bytes(space) else 1.0,
        )

    def write(self, out: np.ndarray, observation: Any) -> None:
        for key in self.path:
            observation = observation[key]
        if not self.one_hot:
            value = np.asarray(observation)
            out[...] = (np.moveaxis(value, -1, -3) if self.channels_last else value).reshape(out.shape)
            return
        out.fill(0)
        if out.size == self.sizes[0] and 0 <= (index := np.asarray(observation).item() - self.first[0]) < out.size:
            out[int(index)] = 1
            return
        indices = np.ravel(observation).astype(np.int64) - self.first
        if ((indices < 0) | (indices >= self.sizes)).any():
            raise ValueError(f"{observation!r} is outside {self.space}")
        out[indices + self.offsets] = 1


def _peak(space: spaces.Box) -> float:
    peak = max(abs(float(space.low.min())), abs(float(space.high.max())))
    return peak if 1 < peak < HUGE_BOUND else 1.0


class ObservationCodec:
    def __init__(self, space: spaces.Space, frames: int = 1) -> None:
        self.space = space
        found = [Leaf(path, leaf) for path, leaf in leaves(space, "observation")]
        self.leaves = sorted((leaf for leaf in found if leaf.part.size), key=lambda leaf: leaf.part.dtype)
        if not self.leaves:
            raise InputError("The observation space is empty. Give it at least one value.")
        parts = tuple(leaf.part for leaf in self.leaves)
        self.layout = ObservationLayout(parts, frames if len(parts) == 1 and parts[0].shape[0] % frames == 0 else 1)

    def writer(self, batch: np.ndarray) -> Writer:
        """A function of (row, observation) that encodes into that row of `batch`."""
        first = self.leaves[0]
        if not (first.path or first.one_hot or first.channels_last) and first.part.shape == first.space.shape:
            return batch.__setitem__
        targets = [list(zip(self.leaves, self._views(row), strict=True)) for row in batch]

        def write(row: int, observation: Any) -> None:
            for leaf, out in targets[row]:
                leaf.write(out, observation)

        return write

    def floats(self, batch: np.ndarray) -> np.ndarray | None:
        """A [rows, n] view of the values that could be non-finite."""
        count = sum(part.size for part in self.layout.parts if part.dtype == "float32")
        return batch.reshape(len(batch), -1).view(np.float32)[:, :count] if count else None

    def non_finite_part(self, row: np.ndarray) -> str:
        views = zip(self.leaves, self._views(row), strict=True)
        return next(leaf.part.name for leaf, view in views if not np.isfinite(view).all())

    def _views(self, row: np.ndarray) -> list[np.ndarray]:
        flat, layout = row.reshape(-1), self.layout
        spans = zip(layout.parts, layout.spans(), strict=True)
        return [flat[span].view(part.dtype).reshape(part.shape) for part, span in spans]
