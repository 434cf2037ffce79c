"""Decides which spaces are images, and where their channels lie."""

from typing import Literal

import numpy as np
from gymnasium import spaces

_SMALLEST_SIDE = 7
_SMALLEST_GREY_SIDE = 16  # two axes are more often a table or a stack of vectors


def holds_bytes(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and int(space.high.max(initial=0)) == 255


def channel_order(space: spaces.Space) -> Literal["grey", "first", "last"] | None:
    """Where the channels of an image, or of a stack of images, lie. None if the space is not an image."""
    if not isinstance(space, spaces.Box):
        return None
    if len(space.shape) == 2:
        return "grey" if holds_bytes(space) and min(space.shape) >= _SMALLEST_GREY_SIDE else None
    if len(space.shape) not in (3, 4):
        return None
    a, b, c = space.shape[-3:]
    last = a == b or (b != c and c < a)
    if min((a, b) if last else (b, c)) < _SMALLEST_SIDE:
        return None
    return "last" if last else "first"
