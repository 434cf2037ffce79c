"""Decodes a policy's action rows into values of the environment's own space."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import ActionLayout, InputError
from zoo_core.envs.spaces import choices_of, leaves

HUGE_BOUND = 1e6
"""A bound this large stands for infinity: scaling to it would make every action extreme."""
MAX_OPTIONS = 100_000


class Choices:
    def __init__(self, space: Any) -> None:
        self.space = space
        self.first, self.sizes = choices_of(space)
        self.width = len(self.sizes)
        if self.sizes.sum(dtype=np.float64) > MAX_OPTIONS:
            raise InputError(
                f"The action space {space} has over {MAX_OPTIONS:,} options. Use fewer, or a Box of floats."
            )

    def decode(self, columns: np.ndarray) -> np.ndarray:
        return (columns + self.first).astype(self.space.dtype).reshape(len(columns), *self.space.shape)


class Reals:
    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.low, self.high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
        self.width = len(self.low)
        self.bounded = (np.abs(self.low) < HUGE_BOUND) & (np.abs(self.high) < HUGE_BOUND)
        low, high = np.where(self.bounded, self.low, -1.0), np.where(self.bounded, self.high, 1.0)
        self.scale = (high - low) / 2
        self.centre = np.clip((high + low) / 2, self.low, self.high)

    def decode(self, columns: np.ndarray) -> np.ndarray:
        values = np.minimum(np.maximum(columns * self.scale + self.centre, self.low), self.high)
        return values.astype(self.space.dtype).reshape(len(columns), *self.space.shape)


class ActionCodec:
    def __init__(self, space: spaces.Space, masked: bool = False) -> None:
        self.space = space
        self.leaves: list[Choices | Reals] = [
            Reals(leaf) if np.issubdtype(leaf.dtype, np.floating) else Choices(leaf)
            for _, leaf in leaves(space, "action")
        ]
        choices = [leaf for leaf in self.leaves if isinstance(leaf, Choices)]
        reals = [leaf for leaf in self.leaves if isinstance(leaf, Reals)]
        self.layout = ActionLayout(
            choices=tuple(int(size) for leaf in choices for size in leaf.sizes),
            bounded=tuple(bool(flag) for leaf in reals for flag in leaf.bounded),
            masked=masked and bool(choices),
        )
        if not self.layout.width:
            raise InputError("The action space is empty. Give it at least one value.")
        self.columns: dict[Choices | Reals, slice] = {}
        start = 0
        for leaf in sorted(self.leaves, key=lambda leaf: isinstance(leaf, Reals)):
            self.columns[leaf] = slice(start, start + leaf.width)
            start += leaf.width
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.options: list[Any] = []
        """For a `Discrete` space, the action that each index stands for."""
        if isinstance(space, spaces.Discrete):
            self.options = list(self.leaves[0].decode(np.arange(space.n)[:, None]))

    def decode(self, actions: np.ndarray) -> Sequence[Any]:
        """One action of the space for each row, sharing no memory with `actions`."""
        if options := self.options:
            return [options[index] for index in actions.ravel().tolist()]
        if not self._nested:
            return list(self.leaves[0].decode(actions))
        batches = [leaf.decode(actions[:, self.columns[leaf]]) for leaf in self.leaves]
        return [_assemble(self.space, iter(values)) for values in zip(*batches, strict=True)]

    def encode_mask(self, mask: Any) -> np.ndarray:
        """A flat mask, or one nested like the action space, as one flag for each option."""
        flags = mask.ravel() if type(mask) is np.ndarray else np.concatenate(list(_flatten_mask(mask)))
        if flags.dtype.kind not in "bu" and not _are_counts(flags):
            raise ValueError("action_mask must hold 1 or True for each allowed action, and 0 or False for the others")
        flags = flags.astype(bool)
        if len(flags) != self.layout.options:
            raise ValueError(f"action_mask has {len(flags)} flags, but the actions have {self.layout.options} options")
        return flags


def random_actions(layout: ActionLayout, rows: int, masks: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Uniform over the allowed options and within bounds; standard normal where there are no bounds."""
    actions = np.empty((rows, layout.width), layout.dtype)
    draws = rng.random((rows, layout.options)) + (0 if masks is None else masks)
    start = 0
    for column, options in enumerate(layout.choices):
        actions[:, column] = draws[:, start : start + options].argmax(axis=1)
        start += options
    if layout.continuous:
        shape = (rows, layout.continuous)
        actions[:, len(layout.choices) :] = np.where(layout.bounded, rng.uniform(-1, 1, shape), rng.normal(size=shape))
    return actions


def _are_counts(flags: np.ndarray) -> bool:
    """Unlike logits, probabilities or text, all of which would pass for true."""
    values = flags.tolist()
    return set(values) <= {0, 1} or all(isinstance(v, int | float) and v >= 0 and v % 1 == 0 for v in values)


def _assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(space[key], values) for key in sorted(space.spaces, key=str)}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(child, values) for child in space.spaces)
    return next(values)


def _flatten_mask(mask: Any) -> Iterator[np.ndarray]:
    if isinstance(mask, dict):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and not all(np.isscalar(item) for item in mask):
        for item in mask:
            yield from _flatten_mask(item)
    elif mask is not None:
        yield np.ravel(mask)
