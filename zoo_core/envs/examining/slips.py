"""Signs of a slip in an environment that would train all the same. They earn a warning and change nothing."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import Episode, VectorEnv
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.spaces import leaves, name_of
from zoo_core.envs.wrappers import MASK, layers
from zoo_core.preprocessors.action_masks import mask_source

_ALLOWED = "(legal|valid|avail|available|allowed)"
_MASK_NAMES = re.compile(f"(get)?({_ALLOWED}?(actions?|act|moves?)?masks?|{_ALLOWED}(actions?|moves?))")
_LEAST_LIKENESS = 0.85
_RANDOM_STEPS = 50
_MOST_SECONDS = 0.25
_LONG_EPISODE = 8
MASK_REMEDY = (
    f"Give the flags as {MASK!r}, in the info or at the top of a Dict observation, or from a "
    "method action_masks(). If it is no action mask, give it another name."
)


def misnamed_mask(env: gymnasium.Env, observation: Any, info: Mapping[str, Any]) -> str | None:
    """What looks like an action mask and is not read as one, given the result of a reset."""
    codec = ActionCodec(env.action_space)
    if not codec.layout.choices or info.get(MASK) is not None or mask_source(env) is not None:
        return None
    for what, value in _named_like_masks(env, observation, info):
        with contextlib.suppress(Exception):  # a method may need arguments, and a value may be anything
            codec.encode_mask(value() if callable(value) else value)
            return f"{what} looks like an action mask, but is not used as one, so forbidden actions can be chosen."
    return None


class StaleObservations:
    """Follows one copy from its reset, until a step changes the observation or an episode turns out short."""

    def __init__(self, env: VectorEnv, space: gymnasium.Space) -> None:
        self._env, self._last = env, env.observations.copy()
        self._suspect = not _is_placeholder(space)

    def after_step(self, ended: Sequence[Episode]) -> None:
        if self._suspect:
            now = self._env.observations
            self._suspect = ended[0].length >= _LONG_EPISODE if ended else np.array_equal(now, self._last)
            self._last = now.copy()

    def warning(self, step_seconds: float) -> str | None:
        """The steps so far may have pushed against a wall, so a suspect gets some random ones, if they are cheap."""
        env, rng = self._env, np.random.default_rng(0)
        if step_seconds * _RANDOM_STEPS > _MOST_SECONDS:
            return None
        with contextlib.suppress(Exception):  # training names any other fault, with its step
            for _ in range(_RANDOM_STEPS):
                if self._suspect:
                    self.after_step(env.step(random_actions(env.spaces.action, 1, env.masks, rng)))
            if self._suspect:
                return (
                    f"In {_RANDOM_STEPS} random steps, step() never changed the observation, so the policy cannot see "
                    "what its actions do. Unless that is meant, return the new observation, not the one from reset()."
                )
        return None


def _is_placeholder(space: gymnasium.Space) -> bool:
    """Such as a bandit declares, since it must have some observation."""
    if isinstance(space, gymnasium.spaces.Box) and np.array_equal(space.low, space.high):
        return True
    return gymnasium.spaces.flatdim(space) == 1


def _named_like_masks(env: gymnasium.Env, observation: Any, info: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, _ in leaves(env.observation_space, "observation"):
        if path and _is_mask_name(path[-1]):
            with contextlib.suppress(LookupError, TypeError):  # which the checks of each step name
                value = observation
                for key in path:
                    value = value[key]
                yield f"The observation's {name_of(path)!r}", np.asarray(value)
    yield from ((f"The info's {key!r}", value) for key, value in info.items() if _is_mask_name(key))
    for layer in layers(env):
        for name in dir(type(layer)):
            if not name.startswith("_") and _is_mask_name(name) and callable(getattr(type(layer), name)):
                yield f"The method {name}()", getattr(layer, name)


def _is_mask_name(name: Any) -> bool:
    letters = re.sub("[^a-z]", "", str(name).lower())
    return bool(
        _MASK_NAMES.fullmatch(letters) or difflib.get_close_matches(letters, ["actionmask"], 1, _LEAST_LIKENESS)
    )
