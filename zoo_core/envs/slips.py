"""Signs of a slip in an environment that would train all the same. They earn a warning and change nothing."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.spaces import leaves, name_of
from zoo_core.envs.wrappers import MASK, layers
from zoo_core.preprocessors.action_masks import mask_source

_ALLOWED = "(legal|valid|avail|available|allowed)"
_MASK_NAMES = re.compile(f"(get)?({_ALLOWED}?(actions?|act|moves?)?masks?|{_ALLOWED}(actions?|moves?))")
_LEAST_LIKENESS = 0.85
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
