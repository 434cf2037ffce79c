"""Decides which spaces are images, and where their channels lie."""

from typing import Literal

import numpy as np
from gymnasium import spaces

_SMALLEST_SIDE = 7
_SMALLEST_GREY_SIDE = 16  # two axes are more often a table or a stack of vectors


def holds_bytes(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and int(space.high.max(initial=0)) == 255


def holds_light(space: spaces.Box) -> bool:
    """Whether it has the bounds that pictures usually have: up to 1 or up to 255, everywhere."""
    usual = space.low.min() >= -1 and space.high.min() == space.high.max() and space.high.max() in (1, 255)
    return holds_bytes(space) or bool(usual)


def channel_order(space: spaces.Space) -> Literal["grey", "first", "last"] | None:
    """Where the channels of an image, or of a stack of images, lie. None if the space is not an image."""
    if not isinstance(space, spaces.Box):
        return None
    if len(space.shape) == 2:
        return "grey" if holds_bytes(space) and min(space.shape) >= _SMALLEST_GREY_SIDE else None
    if len(space.shape) not in (3, 4):
        return None
    order = order_as_image(space.shape)
    return order if min(space.shape[-3:-1] if order == "last" else space.shape[-2:]) >= _SMALLEST_SIDE else None


def order_as_image(shape: tuple[int, ...]) -> Literal["grey", "first", "last"]:
    """Where the channels lie, if two or more axes are taken for an image."""
    if len(shape) == 2:
        return "grey"
    a, b, c = shape[-3:]
    return "last" if a == b or (b != c and c < a) else "first"
