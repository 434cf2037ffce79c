"""Grey, resizing and channel order, for every image in an observation."""

from collections.abc import Callable
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from pydantic import Field, PositiveInt

from zoo_core.api import InputError, Preprocessor
from zoo_core.preprocessors.image_shapes import channel_order

LONGEST_SIDE = 96
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_Change = tuple[spaces.Space, Callable[[Any], Any]]


class Image(Preprocessor):
    grey: bool = Field(False, description="Turn RGB into one channel.")
    size: tuple[PositiveInt, ...] | None = Field(
        None,
        min_length=1,
        max_length=2,
        description=f"[height, width], or one side of a square. Unset, shrink the longer side to {LONGEST_SIDE}.",
    )
    channels: Literal["auto", "first", "last"] = Field("auto", description="Where the environment puts the channels.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if not _images(env.observation_space):
            raise InputError(f"The image preprocessor found no image in {env.observation_space}. Leave it out.")
        space, change = self._plan(env.observation_space)
        return TransformObservation(env, change, space)

    def _plan(self, space: spaces.Space) -> _Change:
        if isinstance(space, spaces.Dict):
            named = {key: self._plan(child) for key, child in space.items()}
            changed = spaces.Dict({key: plan[0] for key, plan in named.items()})
            return changed, lambda value: {key: plan[1](value[key]) for key, plan in named.items()}
        if isinstance(space, spaces.Tuple):
            plans = [self._plan(child) for child in space]
            listed = spaces.Tuple([plan[0] for plan in plans])
            return listed, lambda value: tuple(plan[1](item) for plan, item in zip(plans, value, strict=True))
        return self._plan_image(space) if _images(space) else (space, lambda value: value)

    def _plan_image(self, space: Any) -> _Change:
        order = channel_order(space) if self.channels == "auto" or len(space.shape) == 2 else self.channels
        height, width = space.shape[:2] if order == "last" else space.shape[-2:]
        shrink = min(1.0, LONGEST_SIDE / max(height, width))
        size = self.size or (max(1, round(height * shrink)), max(1, round(width * shrink)))

        def change(value: Any) -> np.ndarray:
            value = np.asarray(value, space.dtype)
            planes = np.moveaxis(value, -1, 0) if order == "last" else value.reshape(-1, height, width)
            if (size[0], size[-1]) != (height, width):
                planes = np.stack([_resize(plane, size[0], size[-1]) for plane in planes])
            if self.grey and len(planes) in (3, 4):
                grey = np.tensordot(_LUMA, planes[:3], 1)[None]
                planes = grey.round() if np.issubdtype(space.dtype, np.integer) else grey
            return planes.astype(space.dtype)

        shape = change(np.zeros(space.shape)).shape
        return spaces.Box(space.low.min(), space.high.max(), shape, space.dtype.type), change


def has_large_image(env: gymnasium.Env) -> bool:
    return any(max(image.shape) > LONGEST_SIDE for image in _images(env.observation_space))


def _images(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.values() if isinstance(space, spaces.Dict) else space
        return [image for child in children for image in _images(child)]
    return [space] if channel_order(space) and len(space.shape) < 4 else []


def _resize(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    from PIL import Image as Picture  # Every run imports this module, and few resize.

    picture = Picture.fromarray(plane if plane.dtype == np.uint8 else plane.astype(np.float32))
    return np.asarray(picture.resize((width, height), Picture.Resampling.BOX))
