"""A user's flat arrays of steps as a dataset."""

import contextlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError
from zoo_core.datasets.episodes import RawEpisode, checked, naming_flaws, take
from zoo_core.datasets.playback import blank_env
from zoo_core.datasets.reading import GUESSED_SPACES
from zoo_core.datasets.writing import write_dataset
from zoo_core.envs.gymnasium_factory import GymnasiumFactory

_log = logging.getLogger("zoo")


def create_dataset(
    out: str | os.PathLike[str],
    observations: Any,
    actions: Any,
    rewards: Any,
    terminations: Any,
    truncations: Any = None,
    *,
    next_observations: Any = None,
    masks: Any = None,
    env: Any = None,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
) -> Path:
    """Write arrays that have a row for each step, in order of time, as a Minari dataset in the new folder `out`.

    `terminations` and `truncations` mark each episode's last step. To keep what that step led to, pass
    `next_observations`, or add a row to `observations` after each episode. The spaces are those given, or those of
    `env`, or else they are worked out from the values.
    """
    rewards = _array(rewards, "rewards")
    if not (steps := len(rewards)):
        raise InputError("There are no rewards, and so no steps. Give a row for each step.")
    terminated = _flags(terminations, "terminations", steps)
    ends = terminated | (False if truncations is None else _flags(truncations, "truncations", steps))
    unmarked = not ends.any()
    ends[-1] = True
    actions, observations = _tree(actions, "actions"), _tree(observations, "observations")
    _require_rows(actions, "actions", steps)
    with_finals = next_observations is None and len(_leaves(observations)[0]) == steps + ends.sum()
    _require_rows(observations, "observations", steps + ends.sum() * with_finals, ends.sum())
    if masks is not None:
        _require_rows(masks := _array(masks, "masks"), "masks", len(_leaves(observations)[0]))
    if next_observations is not None:
        _require_rows(next_observations := _tree(next_observations, "next_observations"), "next_observations", steps)
        ends |= _jumps(observations, next_observations, ends)
    elif unmarked:
        _log.warning(
            f"No step ends an episode, so all {steps:,} are taken as one, and a reset among them would be learnt as "
            "the result of an action. Mark each episode's last step in `terminations` or `truncations`. If they are "
            "one episode, mark the last row."
        )

    owner, guessed = _spaces(env, observation_space, action_space, observations, actions)
    episodes, stops = [], np.flatnonzero(ends) + 1
    for number, (start, stop) in enumerate(zip([0, *stops[:-1]], stops, strict=True)):
        seen = slice(start + number, stop + number + 1) if with_finals else slice(start, stop)
        shown, allowed = take(observations, seen), None if masks is None else masks[seen]
        ended = bool(terminated[stop - 1])
        if not with_finals and next_observations is None and not ended:
            stop -= 1  # what its last step led to is unknown, and would be bootstrapped from
        elif not with_finals:
            last = take(observations if next_observations is None else next_observations, slice(stop - 1, stop))
            shown = _joined(shown, last)
            allowed = None if allowed is None else np.concatenate([allowed, np.ones_like(allowed[:1])])
        episode = RawEpisode(shown, take(actions, slice(start, stop)), rewards[start:stop], ended, allowed)
        if stop > start:
            with naming_flaws(f"The arrays from row {start}", number):
                episodes.append(checked(episode, owner.observation_space, owner.action_space))
    if not episodes:
        raise InputError("Every episode is cut off at its first step, so none has a successor. Pass next_observations.")
    return write_dataset(out, episodes, owner, {GUESSED_SPACES: guessed} if guessed else {})


def _array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype == object and array.ndim:  # a table's column of arrays, or of mixed types
            array = np.array(array.tolist())
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`{name}` is not one array: {error}. Join all episodes, with a row for each step.") from error
    if not array.ndim:
        raise InputError(f"`{name}` is a single {type(values).__name__}. Give an array with a row for each step.")
    return array


def _tree(values: Any, name: str) -> Any:
    """A dict or a tuple has an array for each part. A list of dicts or of tuples has one for each step."""
    if isinstance(values, list) and values and isinstance(values[0], Mapping):
        try:
            values = {key: [item[key] for item in values] for key in values[0]}
        except (KeyError, TypeError) as error:
            raise InputError(f"Some of `{name}` lack a part ({error}). Give every part at every step.") from error
    if isinstance(values, Mapping) and values:
        return {key: _tree(item, name) for key, item in values.items()}
    if isinstance(values, tuple) and values:
        return tuple(_tree(item, name) for item in values)
    return _array(values, name)


def _leaves(tree: Any) -> list[np.ndarray]:
    if isinstance(tree, np.ndarray):
        return [tree]
    children = [tree[key] for key in sorted(tree, key=str)] if isinstance(tree, dict) else tree
    return [leaf for child in children for leaf in _leaves(child)]


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {key: _joined(item, second[key]) for key, item in first.items()}
    return tuple(map(_joined, first, second)) if isinstance(first, tuple) else np.concatenate([first, second])


def _require_rows(tree: Any, name: str, count: int, episodes: int = 0) -> None:
    for leaf in (leaf for leaf in _leaves(tree) if len(leaf) != count):
        finals = f", or also each episode's final observation, which makes {episodes:,} more" if episodes else ""
        raise InputError(f"`{name}` has {len(leaf):,} rows, and not {count:,}. Give one for each reward{finals}.")


def _flags(values: Any, name: str, steps: int) -> np.ndarray:
    _require_rows(array := _array(values, name), name, steps)
    if array.size != steps or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        raise InputError(
            f"`{name}` must hold True or 1 for the last step of an episode, and False or 0 for the others."
        )
    return array.ravel().astype(bool)


def _jumps(observations: Any, next_observations: Any, ends: np.ndarray) -> np.ndarray:
    """The steps whose successor is not the next row, though they end nothing."""
    jumps, leaves = np.zeros_like(ends), (_leaves(observations), _leaves(next_observations))
    if [leaf.shape for leaf in leaves[0]] != [leaf.shape for leaf in leaves[1]]:
        raise InputError("`next_observations` differs from `observations` in its parts or shapes. Give the same.")
    for seen, following in zip(*leaves, strict=True):
        reals = seen.dtype.kind == following.dtype.kind == "f"
        same = np.isclose(seen[1:], following[:-1], 1e-6, equal_nan=True) if reals else seen[1:] == following[:-1]
        jumps[:-1] |= ~same.all(tuple(range(1, same.ndim))) & ~ends[:-1]
    if jumps.any():
        _log.warning(
            f"{jumps.sum():,} steps, of which the first is in row {jumps.argmax()}, do not lead to the next row's "
            "observation and end no episode. Each is taken as the end of an episode that was cut off."
        )
    return jumps


def _spaces(
    env: Any, observation_space: Any, action_space: Any, observations: Any, actions: Any
) -> tuple[gymnasium.Env, list[str]]:
    """An environment that only has the spaces, and the roles of those that were guessed."""
    given, spec = {"observation": observation_space, "action": action_space}, None
    if env is not None:
        is_instance = isinstance(env, gymnasium.Env)
        with contextlib.nullcontext(env) if is_instance else GymnasiumFactory().make(env, {}) as made:
            spec = made.spec
            given = {role: getattr(made, f"{role}_space") if own is None else own for role, own in given.items()}
    guessed = [role for role, space in given.items() if space is None]
    for role, values in (("observation", observations), ("action", actions)):
        given[role] = _guess(values, role) if role in guessed else given[role]
        if not isinstance(given[role], spaces.Space):
            raise InputError(f"`{role}_space` is a {type(given[role]).__name__}. Give a space of gymnasium.spaces.")
    owner = blank_env(given["observation"], given["action"])
    owner.spec = spec
    return owner, guessed


def _guess(values: Any, role: str) -> spaces.Space:
    if isinstance(values, dict):
        return spaces.Dict({key: _guess(item, role) for key, item in values.items()})
    if isinstance(values, tuple):
        return spaces.Tuple([_guess(item, role) for item in values])
    kind, shape = values.dtype.kind, values.shape[1:]
    if kind not in "biuf":
        raise InputError(f"The {role}s hold {values.dtype.name} values. Encode them as numbers.")
    if kind != "f" and (shape in ((), (1,)) if role == "action" else not shape):
        return spaces.Discrete(int(values.max()) - (first := min(int(values.min()), 0)) + 1, start=first)
    if kind == "b":
        return spaces.MultiBinary(shape)
    if role == "observation":
        return spaces.Box(0, 255, shape, np.uint8) if values.dtype == np.uint8 else spaces.Box(-np.inf, np.inf, shape)
    if kind != "f":
        return spaces.MultiDiscrete(values.max(0) - (firsts := np.minimum(values.min(0), 0)) + 1, start=firsts)
    finite = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).reshape(len(values), *(shape or (1,)))
    return spaces.Box(finite.min(0), finite.max(0))
