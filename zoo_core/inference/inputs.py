"""What a user hands an `Agent`, one observation or a batch of them, as the arrays that a policy takes."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.datasets.episodes import at
from zoo_core.envs.actions import ActionCodec, Reals
from zoo_core.envs.observations import Leaf, ObservationCodec
from zoo_core.envs.spaces import leaves
from zoo_core.envs.wrappers import MASK, without_mask

_MISFITS = (ValueError, TypeError, KeyError, IndexError)


class Inputs(NamedTuple):
    observations: np.ndarray
    masks: np.ndarray | None
    """None if the policy takes none, or none were given."""
    batched: bool


def encode_inputs(codec: ObservationCodec, actions: ActionCodec, observation: Any, info: Any) -> Inputs:
    masked = actions.layout.masked
    if masked and _holds_mask(observation):  # as a PettingZoo game gives it
        info = observation
        observation = without_mask(info) if isinstance(info, dict) else [without_mask(item) for item in info]
    try:
        rows = _rows(codec.space, observation)
        batch = np.zeros((1 if rows is None else len(rows), *codec.layout.shape), codec.layout.dtype)
        write = codec.writer(batch)
        for row, item in enumerate([observation] if rows is None else rows):
            for leaf in codec.leaves:
                _check_part(leaf, item, "The observation" if rows is None else f"Observation {row} of the batch")
            write(row, item)
    except _MISFITS as error:
        remedy = "Step agent.wrap(env) instead."
        if isinstance(codec.space, spaces.Dict) and set(codec.space) == {"agent", "observation"}:  # from agent-id
            remedy = (
                'Say whose it is, as in {"agent": 0, "observation": ...}, by its number among the policy\'s agents.'
            )
        raise InputError(f"The observation is not of {codec.space} ({error}). {remedy}") from error
    if not len(batch):
        raise InputError("The batch of observations is empty. Give at least one.")
    masks = _encode_masks(actions, info, len(batch)) if masked and _holds_mask(info) else None
    return Inputs(batch, masks, rows is not None)


def encode_actions(codec: ActionCodec, action: Any, count: int) -> np.ndarray:
    """Actions of the environment as a policy's [count, width] rows. A single one stands for all the observations."""
    try:
        rows = _rows(codec.space, action)
        encoded = np.zeros((count, codec.layout.width), np.float32)
        for leaf, (path, _) in zip(codec.leaves, leaves(codec.space, "action"), strict=True):
            values = np.array([np.reshape(at(item, path), leaf.width) for item in rows or [action]])
            if isinstance(leaf, Reals):
                values = (values - leaf.centre) / np.where(leaf.scale, leaf.scale, 1)
            encoded[:, codec.columns[leaf]] = values if isinstance(leaf, Reals) else values - leaf.first
    except _MISFITS as error:
        raise InputError(f"Give one action of {codec.space}, or one for each observation ({error}).") from error
    return encoded


def _check_part(leaf: Leaf, observation: Any, whose: str) -> None:
    """Encoding would reshape or broadcast anything of a suitable size, and a network takes NaN."""
    array, shape = np.asarray(at(observation, leaf.path)), leaf.space.shape
    where = f" in {leaf.part.name!r}" if leaf.path else ""
    if array.shape != shape and not _keeps_order(array.shape, shape):
        transposed = sorted(array.shape) == sorted(shape)
        remedy = "Transpose it" if transposed else "Give it as agent.wrap(env) does"
        raise InputError(f"{whose} has shape {array.shape}{where}, but the policy takes {shape}. {remedy}.")
    if array.dtype.kind not in "biu" and not np.isfinite(np.asarray(array, np.float32)).all():
        raise InputError(f"{whose} holds NaN or infinity{where}. Give finite numbers, as in training.")


def _keeps_order(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """Whether `given` only joins neighbouring axes of `shape`, or differs in axes of length 1."""
    cuts, own = ({1, *itertools.accumulate(each, operator.mul)} for each in (given, shape))
    return math.prod(given) == math.prod(shape) and cuts <= own


def _holds_mask(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Mapping) and MASK in first


def _encode_masks(codec: ActionCodec, info: Any, count: int) -> np.ndarray:
    try:
        masks = [info[MASK]] if isinstance(info, Mapping) else [item[MASK] for item in info]
        if len(masks) == 1 < count:  # a vector environment's info
            masks = list(masks[0]) if len(masks[0]) == count and not np.isscalar(masks[0][0]) else masks * count
        if len(masks) != count:
            raise ValueError(f"there are {len(masks)} masks for {count} observations")
        return np.stack([codec.encode_mask(mask) for mask in masks])
    except _MISFITS as error:
        raise InputError(f"The action mask does not fit: {error}. Pass the info that came with each.") from error


def _rows(space: spaces.Space, value: Any) -> Sequence[Any] | None:
    """The items of a batch, or None if `value` is a single one."""
    if _is_list_of_items(space, value):
        return value
    path, leaf = next(leaves(space, "observation"))
    shape = np.shape(at(value, path))
    # A column of numbers is how a vector environment of SB3 gives a `Discrete`.
    if not shape or shape[1:] not in (leaf.shape, leaf.shape or (1,)):
        return None
    return [_row(space, value, row) for row in range(shape[0])]


def _is_list_of_items(space: spaces.Space, value: Any) -> bool:
    if isinstance(space, spaces.Tuple):
        could_be_one = all(isinstance(child, spaces.Tuple) for child in space.spaces)
        return isinstance(value, list) and all(isinstance(item, tuple) for item in value) and not could_be_one
    return isinstance(value, list | tuple) and (not value or isinstance(space, spaces.Dict))


def _row(space: spaces.Space, batch: Any, row: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _row(child, batch[key], row) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(child, batch[index], row) for index, child in enumerate(space.spaces))
    return batch[row]
