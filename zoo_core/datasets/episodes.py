"""Episodes in the environment's own spaces, and the checks that each must pass."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.envs.actions import ActionCodec, Reals
from zoo_core.envs.spaces import KeyPath, choices_of, leaves, name_of
from zoo_core.envs.wrappers import MASK

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_LARGEST = float(np.finfo(np.float32).max)
_ROUNDING = 1e-5


class RawEpisode(NamedTuple):
    """A `Dict` or a `Tuple` has an array for each leaf. There is one more observation and mask than there are steps."""

    observations: Any
    actions: Any
    rewards: np.ndarray
    terminated: bool
    masks: np.ndarray | None = None
    number: int = 0


@dataclass(frozen=True)
class RawDataset:
    name: str
    observation_space: Any
    action_space: Any
    """The spaces are None if it declares none."""
    episodes: int
    steps: int
    read: Callable[[spaces.Space, spaces.Space], Iterator[RawEpisode]]
    """Checks the episodes against these spaces as it goes."""
    metadata: Mapping[str, Any]


class Flaw(Exception):
    """Completes "In episode N, at step T, ..."."""

    def __init__(self, step: int | None, problem: str, remedy: str = "Mend or remove that episode.") -> None:
        super().__init__(step, problem, remedy)


@contextlib.contextmanager
def naming_flaws(dataset: str, episode: int) -> Iterator[None]:
    try:
        yield
    except Flaw as flaw:
        step, problem, remedy = flaw.args
        place = f"episode {episode}" + ("" if step is None else f", step {step}")
        raise InputError(f"{dataset}, {place}: {problem}. {remedy}") from None


def map_leaves(function: Callable[[KeyPath, Any], Any], space: spaces.Space, path: KeyPath = ()) -> Any:
    """`function(path, leaf)` for each leaf, nested as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, child, (*path, key)) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, child, (*path, index)) for index, child in enumerate(space.spaces))
    return function(path, space)


def at(value: Any, path: KeyPath) -> Any:
    """The leaf of a nested value that these keys lead to."""
    for key in path:
        value = value[key]
    return value


def take(batch: Any, rows: int | slice) -> Any:
    """Rows of every leaf."""
    if isinstance(batch, dict):
        return {key: take(item, rows) for key, item in batch.items()}
    return tuple(take(item, rows) for item in batch) if isinstance(batch, tuple) else batch[rows]


def stack(space: spaces.Space, items: list[Any], role: str) -> Any:
    """Single values as lists by leaf, for `checked` to make arrays of."""
    return map_leaves(lambda path, _: [_part(item, path, role, step) for step, item in enumerate(items)], space)


def checked(episode: RawEpisode, observation_space: spaces.Space, action_space: spaces.Space) -> RawEpisode:
    """With every leaf in its space's shape and dtype, and flat masks. Raises a `Flaw`."""
    steps = len(episode.rewards)
    rewards = _checked_leaf(episode.rewards, spaces.Box(-np.inf, np.inf, (), np.float64), steps, "reward", ())
    observations = checked_values(episode.observations, observation_space, steps + 1, "observation")
    actions = checked_values(episode.actions, action_space, steps, "action")
    episode = episode._replace(observations=observations, actions=actions, rewards=rewards)
    masks = observations.get(MASK) if isinstance(observations, dict) else None
    if (masks := episode.masks if masks is None else masks) is None:
        return episode
    codec = ActionCodec(action_space)
    return episode._replace(masks=_checked_masks(masks, codec, actions, steps) if codec.layout.choices else None)


def encode_actions(codec: ActionCodec, actions: Any, steps: int) -> np.ndarray:
    """Checked actions as a policy's [steps, width] rows."""
    encoded = np.empty((steps, codec.layout.width), codec.layout.dtype)
    for leaf, (path, _) in zip(codec.leaves, leaves(codec.space, "action"), strict=True):
        values = at(actions, path).reshape(steps, leaf.width)
        if isinstance(leaf, Reals):
            encoded[:, codec.columns[leaf]] = (values - leaf.centre) / np.where(leaf.scale, leaf.scale, 1)
        else:
            encoded[:, codec.columns[leaf]] = values - leaf.first
    return encoded


def _part(value: Any, path: KeyPath, role: str, step: int | None = None) -> Any:
    try:
        return at(value, path)
    except (LookupError, TypeError):
        raise Flaw(step, f"the {role} lacks its part {name_of(path)!r}") from None


def checked_values(values: Any, space: spaces.Space, count: int, role: str) -> Any:
    return map_leaves(lambda path, leaf: _checked_leaf(_part(values, path, role), leaf, count, role, path), space)


def _checked_leaf(values: Any, space: Any, count: int, role: str, path: KeyPath) -> Any:
    what = f"the {role}" + (f"'s part {name_of(path)!r}" if path else "")
    is_scalar = not hasattr(values, "__len__") or getattr(values, "shape", None) == ()
    if (length := 0 if is_scalar else len(values)) != count:
        raise Flaw(min(length, count), f"there are {length:,} values of {what}, where the rewards call for {count:,}")
    if not isinstance(space, ARRAY_SPACES):  # such as text, which a preprocessor may take
        return list(values)
    array = _as_numbers(values, space, what)
    if array.dtype.kind == "f":
        _require(np.abs(array) <= _LARGEST, array, what + " holds {}, which is not a finite float32")
    whole = np.dtype(space.dtype).kind != "f"
    if whole and array.dtype.kind == "f":
        _require(array == array.round(), array, what + " holds {}, which is not a whole number")
    if role == "action" or not isinstance(space, spaces.Box):
        low, high = bounds_of(space)
        slack = 0 if whole else _ROUNDING * np.maximum(np.abs(array), 1)
        remedy = (
            f"Check that the data is for these spaces, in the environment's own units{', or clip it' * (not whole)}."
        )
        _require((array >= low - slack) & (array <= high + slack), array, what + " holds {}, outside ", space, remedy)
        array = array if whole else np.clip(array, low, high)
    elif whole and array.dtype != space.dtype:
        _require(array.astype(space.dtype) == array, array, what + " holds {}, which does not fit ", space)
    return array.astype(space.dtype, copy=False)


def _as_numbers(values: Any, space: Any, what: str) -> np.ndarray:
    """Axes of length 1 change no element's place. Any other reshaping would hide a slip."""

    def fits(shape: tuple[int, ...]) -> bool:
        return [side for side in shape if side != 1] == [side for side in space.shape if side != 1]

    with contextlib.suppress(ValueError, TypeError):
        if (array := np.asarray(values)).dtype.kind in "biuf" and fits(array.shape[1:]):
            return array.reshape(len(array), *space.shape)
    rows = []
    for step, value in enumerate(values):
        try:
            row = np.asarray(value, np.float64)
        except (ValueError, TypeError):
            raise Flaw(step, f"{what} is {value!r:.60}, and not made of numbers") from None
        if not fits(row.shape):
            remedy = "Check that the data is for this environment."
            raise Flaw(step, f"{what} has the shape {row.shape}, and its space has {space.shape}", remedy)
        rows.append(row.reshape(space.shape))
    return np.array(rows).reshape(len(rows), *space.shape)


def bounds_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    first, sizes = choices_of(space)
    return first.reshape(space.shape), (first + sizes - 1).reshape(space.shape)


def _require(sound: np.ndarray, array: np.ndarray, problem: str, space: Any = "", *remedy: str) -> None:
    if not sound.all():
        index = np.unravel_index(sound.argmin(), sound.shape)
        before, _, after = problem.rpartition("{}")
        raise Flaw(int(index[0]), f"{before}{float(array[index]):g}{after}{space}", *remedy)


def _checked_masks(masks: Any, codec: ActionCodec, actions: Any, steps: int) -> np.ndarray:
    layout = codec.layout
    space = spaces.Box(0, np.inf, (layout.options,), np.float64)
    counts = _checked_leaf(_side_by_side(masks), space, steps + 1, MASK, ())
    _require((counts >= 0) & (counts % 1 == 0), counts, f"the {MASK} holds {{}}, which is neither 0 nor 1")
    flags = counts > 0
    chosen = encode_actions(codec, actions, steps)[:, : len(layout.choices)].astype(np.int64)
    allowed = np.take_along_axis(flags[:-1], chosen + np.cumsum(layout.choices) - layout.choices, 1).all(1)
    if not allowed.all():
        remedy = "A mask must go with the observation on which the action was chosen."
        raise Flaw(int(allowed.argmin()), f"the action is one that its {MASK} forbids", remedy)
    return flags


def _side_by_side(masks: Any) -> Any:
    """Masks that are nested like the action space. Minari keeps a tuple as a table of `_index_N`."""
    if isinstance(masks, dict):
        order = sorted(masks, key=lambda key: (len(key), key) if str(key).startswith("_index_") else (0, str(key)))
        masks = tuple(masks[key] for key in order)
    if not isinstance(masks, tuple):
        return masks
    return np.concatenate([np.reshape(part, (len(part), -1)) for part in map(_side_by_side, masks)], 1)
