"""Encodes observations of any supported space as one array, once, at the environment's edge."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError, ObservationLayout, Part
from zoo_core.envs.actions import HUGE_BOUND
from zoo_core.envs.readings import DECLARED, MOST_TOKENS, Reading, readings_of
from zoo_core.envs.spaces import KeyPath, choices_of, leaves, name_of
from zoo_core.preprocessors.image_shapes import channel_order, holds_bytes, order_as_image

MAX_ONE_HOT = 1_000_000
_EXACT_IN_FLOAT32 = 2**24
_DECLARED = Reading()
_WHOLE_NUMBERS = (int, np.int64)
Writer = Callable[[int, Any], None]


class Leaf:
    """One leaf of the space and the part that it becomes."""

    def __init__(self, path: KeyPath, space: Any, reading: Reading = _DECLARED) -> None:
        self.path, self.space, self.reading = path, space, reading
        kind, name, size = reading.kind, name_of(path), math.prod(space.shape)
        self.one_hot = kind == DECLARED and isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self.channels_last = False
        self.limits: tuple[float, float] | None = None
        """Outside these, a value would silently turn into another."""
        self.origin = 0
        """What is taken off a token id, so that they count from 0."""
        if self.one_hot:
            self.part = self._as_one_hot(name)
        elif kind == "tokens":
            self.part = self._as_tokens(name, size)
        elif kind == "raw":
            self.part = self._as_raw(name, size)
        elif kind in ("image", "grid") or (kind == DECLARED and channel_order(space)):
            self.part = self._as_image(name, size)
        elif kind == DECLARED:
            dtype: Any = "uint8" if holds_bytes(space) else "float32"
            self.part = Part(name, (size,), dtype, categorical=not isinstance(space, spaces.Box))
        else:
            self.part = Part(name, (size,))

    def _as_one_hot(self, name: str) -> Part:
        self.first, self.sizes = choices_of(self.space)
        self.offsets = np.cumsum(self.sizes) - self.sizes
        if (size := int(self.sizes.sum())) > MAX_ONE_HOT:
            raise InputError(
                f"The observation space {self.space} has {size:,} values, and at most {MAX_ONE_HOT:,} can be "
                f"one-hot encoded. Describe the observation as a Box, or add --set read_as={name}=numbers."
            )
        return Part(name, (size,), categorical=True)

    def _as_tokens(self, name: str, size: int) -> Part:
        box = isinstance(self.space, spaces.Box)
        if box and not (self.space.is_bounded() and float(self.space.high.max()) < 2**62):
            raise InputError(f"{name!r} is {self.space}, and tokens need bounds. Declare the lowest and highest id.")
        first, sizes = choices_of(self.space)
        self.origin, last = int(first.min()), int((first + sizes).max()) - 1
        if last - self.origin >= MOST_TOKENS:
            raise InputError(
                f"{name!r} is {self.space}, and at most {MOST_TOKENS:,} ids can be embedded. Declare tighter bounds."
            )
        self.limits = self.origin, last
        return Part(name, (size,), categorical=True, peak=last - self.origin, read_as="tokens")

    def _as_raw(self, name: str, size: int) -> Part:
        dtype = np.dtype(self.space.dtype)
        if dtype.kind in "iu" and dtype.itemsize > 2:
            self.limits = -_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT32
        own = (tuple(map(int, self.space.shape)), "float32" if dtype.kind == "f" else dtype.name)
        return Part(name, (size,), _bytes_if_enough(self.space), categorical=True, read_as="raw", own=own)

    def _as_image(self, name: str, size: int) -> Part:
        space, (kind, peak) = self.space, self.reading
        if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete) or len(space.shape) < 2:
            raise InputError(
                f"{name!r} is {space}, and `{kind}` needs a height and a width. Name the parts that it is for, as in "
                f"--set read_as=PART={kind}."
            )
        self.channels_last = order_as_image(space.shape) == "last"
        height, width = map(int, space.shape[-3:-1] if self.channels_last else space.shape[-2:])
        shape = (size // (height * width), height, width)
        if kind == "grid":
            return Part(name, shape, _bytes_if_enough(space), peak=peak or 1.0, read_as="grid")
        if holds_bytes(space):
            return Part(name, shape, "uint8")
        return Part(name, shape, peak=_peak(space) if isinstance(space, spaces.Box) else 1.0)

    def write_rows(self, out: np.ndarray, observations: Any) -> None:
        """`write` for a whole batch, each leaf of which has a leading axis."""
        for key in self.path:
            observations = observations[key]
        values = np.asarray(observations).reshape(len(out), *self.space.shape)
        if not self.one_hot:
            values = self._within_limits(values)
            out[...] = (np.moveaxis(values, -1, -3) if self.channels_last else values).reshape(out.shape)
            return
        indices = values.reshape(len(out), -1).astype(np.int64) - self.first
        if (outside := ((indices < 0) | (indices >= self.sizes)).any(1)).any():
            raise ValueError(f"{values[outside][0]!r} is outside {self.space}")
        out.fill(0)
        np.put_along_axis(out, indices + self.offsets, 1, 1)

    def _within_limits(self, values: np.ndarray) -> np.ndarray:
        if self.limits is None:
            return values
        if values.min() < self.limits[0] or values.max() > self.limits[1]:
            raise ValueError("{!r} has values outside [{:,}, {:,}]".format(self.part.name, *self.limits))
        return values.astype(np.int64) - self.origin

    def describe(self) -> str:
        part, size = self.part, "x".join(map(str, self.part.shape))
        if part.own is not None:
            return f"raw, {part.own[1]} {list(part.own[0])}"
        if part.read_as == "tokens":
            return f"tokens, {size} of {part.peak + 1:,.0f} ids, embedded"
        if part.read_as == "grid":
            return f"a grid of {size}" + f", divided by {part.peak:g}" * (part.peak != 1)
        if part.is_image:
            return f"an image of {size}"
        if part.categorical:
            return f"a one-hot code of {size}" if self.one_hot else f"{size} flags"
        unit = "byte" if part.dtype == "uint8" else "number"
        return f"{size} {unit}{'s' * (part.size > 1)}" + f", flattened from {list(self.space.shape)}" * (
            len(self.space.shape) > 1
        )

    def write(self, out: np.ndarray, observation: Any) -> None:
        for key in self.path:
            observation = observation[key]
        if not self.one_hot:
            value = self._within_limits(np.asarray(observation))
            if self.channels_last:
                value = np.moveaxis(value.reshape(self.space.shape), -1, -3)
            out[...] = value.reshape(out.shape)
            return
        out.fill(0)
        if out.size == self.sizes[0] and 0 <= (index := np.asarray(observation).item() - self.first[0]) < out.size:
            out[int(index)] = 1
            return
        indices = np.ravel(observation).astype(np.int64) - self.first
        if ((indices < 0) | (indices >= self.sizes)).any():
            raise ValueError(f"{observation!r} is outside {self.space}")
        out[indices + self.offsets] = 1

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `write`, for [rows, size] values."""
        if self.one_hot:
            rows = rows.nonzero()[1].reshape(len(rows), -1) - self.offsets + self.first
        elif self.channels_last:
            shape = self.space.shape
            rows = np.moveaxis(rows.reshape(-1, *shape[:-3], *shape[-1:], *shape[-3:-1]), -3, -1)
        elif self.origin:
            rows = rows.astype(np.int64) + self.origin
        return rows.reshape(len(rows), *self.space.shape).astype(self.space.dtype)


def _bytes_if_enough(space: spaces.Space) -> Any:
    return "uint8" if np.dtype(space.dtype).name in ("bool", "uint8") else "float32"


def _peak(space: spaces.Box) -> float:
    peak = max(abs(float(space.low.min())), abs(float(space.high.max())))
    return peak if 1 < peak < HUGE_BOUND else 1.0


class ObservationCodec:
    def __init__(self, space: spaces.Space, frames: int = 1, read_as: Sequence[str] = ()) -> None:
        """A part that `read_as` leaves open is read as declared."""
        self.space, self.frames, self.read_as = space, frames, tuple(read_as)
        readings = readings_of(space, read_as)
        found = [Leaf(path, leaf, readings[name_of(path)]) for path, leaf in leaves(space, "observation")]
        self.leaves = sorted((leaf for leaf in found if leaf.part.size), key=lambda leaf: leaf.part.dtype)
        if not self.leaves:
            raise InputError("The observation space is empty. Give it at least one value.")
        parts = tuple(leaf.part for leaf in self.leaves)
        self.layout = ObservationLayout(parts, frames if len(parts) == 1 and parts[0].shape[0] % frames == 0 else 1)
        self._spans = self.layout.spans()

    def describe(self) -> str:
        if not self.leaves[0].path:
            return self.leaves[0].describe()
        return "; ".join(f"{leaf.part.name}: {leaf.describe()}" for leaf in self.leaves)

    def writer(self, batch: np.ndarray) -> Writer:
        """A function of (row, observation) that encodes into that row of `batch`."""
        first = self.leaves[0]
        converted = first.path or first.one_hot or first.channels_last or first.limits
        if not converted and first.part.shape == first.space.shape:
            return batch.__setitem__
        targets = [self.parts_of(row) for row in batch]

        def write(row: int, observation: Any) -> None:
            for leaf, out in targets[row]:
                leaf.write(out, observation)

        if first.path or not (first.one_hot and isinstance(first.space, spaces.Discrete)):
            return write
        codes, start, size = [row[0][1] for row in targets], int(first.space.start), first.part.size

        def write_state(row: int, observation: Any) -> None:
            if type(observation) in _WHOLE_NUMBERS and 0 <= (index := int(observation) - start) < size:
                codes[row].fill(0)
                codes[row][index] = 1
            else:
                write(row, observation)

        return write_state

    def write_rows(self, batch: np.ndarray, observations: Any) -> None:
        flat = batch.reshape(len(batch), -1)
        for leaf, span in zip(self.leaves, self._spans, strict=True):
            leaf.write_rows(flat[:, span].view(leaf.part.dtype), observations)

    def floats(self, batch: np.ndarray) -> np.ndarray | None:
        """A [rows, n] view of the values that could be non-finite."""
        count = sum(part.size for part in self.layout.parts if part.dtype == "float32")
        return batch.reshape(len(batch), -1).view(np.float32)[:, :count] if count else None

    def non_finite_part(self, row: np.ndarray) -> str:
        return next(leaf.part.name for leaf, view in self.parts_of(row) if not np.isfinite(view).all())

    def parts_of(self, row: np.ndarray) -> list[tuple[Leaf, np.ndarray]]:
        """Each leaf, with its view of one encoded observation."""
        flat, spans = row.reshape(-1), zip(self.leaves, self._spans, strict=True)
        return [(leaf, flat[span].view(leaf.part.dtype).reshape(leaf.part.shape)) for leaf, span in spans]
