"""How each part of an observation is read: by what a sample of it holds, or as the setting `read_as` says.

A reading is text, such as `numbers` or `grid(15)`, so that a run and a policy can save it. `declared` goes by the space
alone, which is all that format 1 did: its rules must never change.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError, unknown
from zoo_core.envs.spaces import choices_of, leaves, name_of
from zoo_core.preprocessors.image_shapes import channel_order, holds_bytes, holds_light

AUTO, DECLARED = "auto", "declared"
FORMAT_1 = "format-1"
"""As `declared`, for what format 1 stored. Such a run also goes on ignoring an `action_masks()` method."""
KINDS = (AUTO, DECLARED, "numbers", "image", "grid", "tokens", "raw")
MOST_TOKENS = 1_000_000

_LARGEST_CODE = 31
"""Bytes that stay this low are codes or counts, and not light."""
_LEAST_CHANGE = 0.05
"""Of its bound. A table that moves less than this shows a CNN nothing."""
_MOST_ONE_HOT = 4096
_LARGE_VOCABULARY = 256
_LONGEST_TEXT = 512


class Reading(NamedTuple):
    kind: str = DECLARED
    peak: float | None = None
    """For a grid, what its values are divided by."""

    def __str__(self) -> str:
        return self.kind if self.peak is None else f"{self.kind}({self.peak:g})"


def readings_of(space: spaces.Space, read_as: Sequence[str], unnamed: str = DECLARED) -> dict[str, Reading]:
    """By part, from entries that are `KIND` for every part or `PART=KIND` for one."""
    names = [name_of(path) for path, _ in leaves(space, "observation")]
    general, own = Reading(unnamed), {}
    for entry in read_as:
        name, equals, text = entry.rpartition("=")
        if not equals:
            general = _parse(text)
        elif name in names or name.strip() in names:
            own[name if name in names else name.strip()] = _parse(text)
        else:
            raise unknown("part of the observation in read_as:", name, names)
    return {name: own.get(name, general) for name in names}


def is_settled(space: spaces.Space, read_as: Sequence[str]) -> bool:
    return not {Reading(AUTO), Reading("grid")} & set(readings_of(space, read_as, AUTO).values())


def settle(
    space: spaces.Space,
    read_as: Sequence[str],
    sample: Mapping[str, np.ndarray],
    keep_planes: bool = False,
    keep_flat: bool = False,
) -> tuple[str, ...]:
    """`read_as` with nothing left to choose. `sample` has [steps, ...] values of the parts that are `in_doubt`.

    An encoder may have been chosen for the declared shapes. With `keep_planes` what has the shape of an image keeps
    it, and with `keep_flat` nothing is embedded.
    """
    wanted, settled = readings_of(space, read_as, AUTO), [FORMAT_1 if FORMAT_1 in read_as else DECLARED]
    for path, leaf in leaves(space, "observation"):
        reading, values = wanted[name := name_of(path)], sample.get(name)
        if reading.kind == AUTO:
            reading = _choose(leaf, values, keep_planes if channel_order(leaf) else keep_flat)
        if reading == Reading("grid"):
            reading = Reading("grid", _peak_of(leaf, values))
        if reading.kind != DECLARED:
            settled.append(f"{name}={reading}")
    return tuple(settled)


def in_doubt(leaf: spaces.Space, first: Any = None) -> bool:
    """Whether what the part holds could change its reading, given the `first` value if there is one."""
    if not isinstance(leaf, spaces.Box) or not math.prod(leaf.shape):
        return False
    if channel_order(leaf):
        if holds_light(leaf):
            return leaf.high.max() > 1 and (first is None or np.max(first) <= _LARGEST_CODE)
        return True
    return holds_bytes(leaf) or _could_be_tokens(leaf)


def _parse(text: str) -> Reading:
    text = text.strip().lower()
    if match := re.fullmatch(r"grid\((\d+\.?\d*(e[-+]?\d+)?)\)", text):
        if not 0 < float(match[1]) < math.inf:
            raise InputError(f"read_as has {text}, but a grid is divided by a number above 0. Give its largest value.")
        return Reading("grid", float(match[1]))
    if text not in (*KINDS, FORMAT_1):
        raise unknown("reading in read_as:", text, KINDS)
    return Reading(DECLARED if text == FORMAT_1 else text)


def _choose(leaf: Any, values: np.ndarray | None, keep_shapes: bool) -> Reading:
    if channel_order(leaf):
        return _choose_for_planes(leaf, values, keep_shapes)
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        sizes = choices_of(leaf)[1]
        many = sizes.sum() > _MOST_ONE_HOT and _LARGE_VOCABULARY <= sizes.min() == sizes.max() <= MOST_TOKENS
        return Reading("tokens" if many and not keep_shapes else DECLARED)
    if values is None:
        return Reading()
    if holds_bytes(leaf):  # a fixed scale suits bytes that use their range, as a console's memory does
        return Reading(DECLARED if (values.max(0) > 2 * _LARGEST_CODE).mean() >= 0.2 else "numbers")
    return Reading("tokens" if not keep_shapes and _are_tokens(leaf, values) else DECLARED)


def _choose_for_planes(leaf: spaces.Box, values: np.ndarray | None, keep_shapes: bool) -> Reading:
    """For a part that has the shape of an image."""
    if leaf.dtype == bool:
        return Reading("grid", 1)
    if values is None:
        return Reading()
    if holds_light(leaf):  # one that has shown nothing yet may be a dark screen
        return Reading("grid" if 0 < values.max() <= _LARGEST_CODE else DECLARED)
    if keep_shapes:
        return Reading()
    whole = bool((values == values.round()).all())
    if whole and 0 < np.abs(values).max() <= _LARGEST_CODE:
        return Reading("grid")
    bound = _bound_of(leaf)
    changes = np.moveaxis(np.ptp(values, 0), -1 if channel_order(leaf) == "last" else -3, 0)
    changes = changes.reshape(len(changes), -1).max(1)
    visible = math.isfinite(bound) and not ((changes > 0) & (changes < _LEAST_CHANGE * bound)).any()
    return Reading(DECLARED if visible else "numbers")


def _could_be_tokens(leaf: spaces.Box) -> bool:
    if leaf.dtype.kind not in "iu" or math.prod(leaf.shape) > _LONGEST_TEXT:
        return False
    first, sizes = choices_of(leaf)
    return bool(-1 <= first.min() == first.max() <= 1 and 8 <= sizes.min() == sizes.max() <= MOST_TOKENS)


def _are_tokens(leaf: spaces.Box, values: np.ndarray) -> bool:
    """Ids jump about their whole range, where counts and positions move in small steps."""
    low, high = float(leaf.low.min()), float(leaf.high.max())
    jumps = np.abs(np.diff(values, axis=0))
    if values.min() < low or values.max() > high or not jumps.any():
        return False
    return bool(np.ptp(values) >= (high - low) / 2 and np.median(jumps[jumps > 0]) > max(1, (high - low) / 8))


def _bound_of(leaf: spaces.Box) -> float:
    bound = max(abs(float(leaf.low.min())), abs(float(leaf.high.max())))
    return bound if bound < 1e6 else math.inf


def _peak_of(leaf: Any, values: np.ndarray | None) -> float:
    """Larger values that come later are not clipped, so a rough figure will do."""
    bound = _bound_of(leaf) if isinstance(leaf, spaces.Box) else 1.0
    seen = 0.0 if values is None else float(np.abs(values).max())
    if not 0 < seen < math.inf:
        return bound if 0 < bound < math.inf else 1.0
    return 2.0 ** math.floor(math.log2(seen))
