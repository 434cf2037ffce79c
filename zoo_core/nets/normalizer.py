"""Running statistics of observations, kept as buffers so that they travel with the policy."""

import functools
import math
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core.api import ObservationLayout


class Moments(NamedTuple):
    """A count, with the mean and the sum of squared deviations of each column. Merging is exact in any grouping."""

    total: float
    """How many rows have been counted."""
    mean: np.ndarray
    """The mean of each column."""
    squares: np.ndarray
    """For each column, the sum of the squared deviations from its mean."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """The moments of the rows of `values`."""
        if not len(values):
            return cls(0.0, np.zeros(values.shape[1:]), np.zeros(values.shape[1:]))
        mean = values.sum(0, dtype=np.float64) / len(values)
        return cls(float(len(values)), mean, np.square(values - mean).sum(0))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of the rows of both."""
        if not other.total:
            return self
        total, shift = self.total + other.total, other.mean - self.mean
        squares = self.squares + other.squares + np.square(shift) * (self.total * other.total / total)
        return Moments(total, self.mean + shift * (other.total / total), squares)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / self.total if self.total else np.ones_like(self.squares)


class Normalizer(nn.Module):
    """Centres, scales and clips the real-valued vector parts. Images, bytes and one-hot codes pass through."""

    CLIP = 10.0
    statistics: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, layout: ObservationLayout, enabled: bool = True) -> None:
        super().__init__()
        self.layout, self._width, self._dtype = layout, math.prod(layout.shape), np.dtype(layout.dtype)
        self._columns: dict[str, slice] = {}
        flags: list[bool] = []
        for part in layout.parts:
            if part.dtype == "float32":
                self._columns[part.name] = slice(len(flags), len(flags) + part.size)
                flags += [enabled and not part.is_image and not part.categorical] * part.size
        self.enabled = any(flags)
        self._flags = np.array(flags if self.enabled else [], bool)
        self.register_buffer("statistics", torch.zeros(3, len(self._flags), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(len(self._flags)))
        self.register_buffer("scale", torch.ones(len(self._flags)))

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """`to(device)` leaves the statistics on the CPU: only NumPy reads them, and MPS has no float64."""
        statistics = self.statistics
        return super()._apply(lambda tensor: tensor if tensor is statistics else fn(tensor), recurse)

    def forward(self, observations: Tensor | dict[str, Tensor]) -> Tensor | dict[str, Tensor]:
        if not self.enabled:
            return observations
        if isinstance(observations, Tensor) and self.layout.dtype == "float32" and not self.layout.has_images:
            return ((observations - self.shift) * self.scale).clamp(-self.CLIP, self.CLIP)
        parts = dict(self.layout.split(observations))
        for name, columns in self._columns.items():
            if self._flags[columns.start]:
                parts[name] = ((parts[name] - self.shift[columns]) * self.scale[columns]).clamp(-self.CLIP, self.CLIP)
        return parts

    def measure(self, observations: np.ndarray) -> Moments:
        """The moments of a [rows, ...] batch, for `absorb` here or in another process."""
        flat = np.ascontiguousarray(observations, self._dtype).reshape(len(observations), self._width)
        moments = Moments(float(len(flat)), np.zeros(len(self._flags)), np.zeros(len(self._flags)))
        if self.enabled:
            _kernels().measure(flat.view(np.float32), moments.mean, moments.squares)
        return moments

    def absorb(self, moments: Moments) -> None:
        """Add what `measure` gave to the running statistics."""
        if not self.enabled or not moments.total:
            return
        tensors = self.statistics, self.shift, self.scale
        arrays = [tensor.numpy(force=True) for tensor in tensors]
        _kernels().absorb(float(moments.total), moments.mean, moments.squares, self._flags, *arrays)
        if not tensors[1].is_cpu:
            for tensor, array in zip(tensors, arrays, strict=True):
                tensor.copy_(torch.from_numpy(array))

    def update(self, observations: np.ndarray) -> None:
        """Add a [rows, ...] batch to the running statistics."""
        if self.enabled:
            self.absorb(self.measure(observations))


@functools.cache
def _kernels() -> ModuleType:
    from zoo_core.nets import moment_kernels  # A policy that only acts does not wait for numba.

    return moment_kernels
