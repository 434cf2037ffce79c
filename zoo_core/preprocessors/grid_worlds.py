"""What MiniGrid and MinAtar need before a network can learn from them, and a run can resume exactly."""

import functools
import re
import zlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from pydantic import Field

from zoo_core.api import InputError, Preprocessor

_CODES = (11, 6, 4)
"""How many objects, colours and states a cell can have. In a full view the agent's state is its direction."""
_WORD_IDS = 1024
_KNOWN_WORDS = re.findall(
    r"\w+",
    "red green blue purple yellow grey ball box key door goal square room object a the go to get fetch you must pick "
    "up put near next open unlock and then after on in front of behind your left right from matching",
)
"""A word's id is its place here, and saved policies depend on that."""


class MiniGrid(Preprocessor):
    words: int = Field(32, ge=0, le=512, description="Words kept of a mission that varies; 0 drops the mission.")

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if not shows_mission(env):
            raise InputError("The minigrid preprocessor needs an observation with `image` and `mission`. Leave it out.")
        parts: Any = env.observation_space
        game: Any = env.unwrapped
        view_space, view = parts["image"], np.asarray
        if view_space.shape[:2] in ((game.agent_view_size,) * 2, (game.width, game.height)):  # and not drawn as pixels
            view_space, view = spaces.Box(0, 1, (*view_space.shape[:2], sum(_CODES)), bool), _one_hot  # type: ignore
        if not (self.words and _varies(parts["mission"])):
            return TransformObservation(env, lambda seen: view(seen["image"]), view_space)
        words = self.words
        space = spaces.Dict(image=view_space, mission=spaces.MultiDiscrete([_WORD_IDS] * words))
        return TransformObservation(
            env, lambda seen: {"image": view(seen["image"]), "mission": word_ids(seen["mission"], words)}, space
        )


def shows_mission(env: gymnasium.Env) -> bool:
    parts = getattr(env.observation_space, "spaces", None)
    return isinstance(parts, dict) and "image" in parts and hasattr(parts.get("mission"), "mission_func")


def _varies(mission: Any) -> bool:
    """BabyAI's levels have a space of their own, which lists no placeholders though their missions vary."""
    return mission.ordered_placeholders is not None or type(mission).__name__ != "MissionSpace"


def _one_hot(view: np.ndarray) -> np.ndarray:
    return _cell_table()[view[..., 0], view[..., 1], view[..., 2]]


@functools.cache
def _cell_table() -> np.ndarray:
    return np.concatenate([np.eye(n, dtype=bool)[code] for n, code in zip(_CODES, np.indices(_CODES), strict=True)], -1)


@functools.lru_cache(maxsize=4096)
def word_ids(mission: str, length: int) -> np.ndarray:
    """Other words are hashed, so that a level of one's own needs no vocabulary. 0 fills the rest."""
    known = {word: number for number, word in enumerate(_KNOWN_WORDS, 1)}
    first, words = len(known) + 1, re.findall(r"\w+", mission.lower())
    ids = [known.get(word) or first + zlib.crc32(word.encode()) % (_WORD_IDS - first) for word in words]
    return np.array((ids + [0] * length)[:length], np.int64)


class MinAtar(Preprocessor):
    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        if not is_minatar(env):
            raise InputError("The minatar preprocessor is for MinAtar's games. Leave it out.")
        return _ForgetStickyAction(env)


def is_minatar(env: gymnasium.Env) -> bool:
    return hasattr(getattr(env.unwrapped, "game", None), "last_action")


class _ForgetStickyAction(gymnasium.Wrapper):
    """MinAtar may repeat the last action of one episode in the next, which a replay could not know."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)
