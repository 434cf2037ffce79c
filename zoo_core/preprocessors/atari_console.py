"""Runs an Atari game frame by frame: random starts, sticky actions, frame skipping and lost lives."""

import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.api import LEARNING_BOUNDARY

_NOOP = 0
_READERS = {"grey": "getScreenGrayscale", "colour": "getScreenRGB", "ram": "getRAM"}


def is_plain_game(env: gymnasium.Env) -> bool:
    """Whether this is a game of ale-py whose spaces no wrapper has changed."""
    ale_py, game = sys.modules.get("ale_py"), env.unwrapped
    return (
        ale_py is not None
        and isinstance(game, ale_py.AtariEnv)
        and isinstance(game.observation_space, spaces.Box)
        and isinstance(game.action_space, spaces.Discrete)
        and (env.observation_space, env.action_space) == (game.observation_space, game.action_space)
    )


class Console(gymnasium.Wrapper):
    """Takes frame skipping and all chance over from the emulator.

    The emulator can be seeded only by loading the game again, which takes as long as hundreds of steps. With sticky
    actions drawn here it needs no seed: every episode starts from one saved state, and follows from the reset seed and
    the actions alone.
    """

    def __init__(self, env: gymnasium.Env, look: str, frame_skip: int, noop_max: int, fire: bool) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self._ale, self._read = game.ale, getattr(game.ale, _READERS[look])
        self._frame_skip, self._noop_max, self._pools = frame_skip, noop_max, look != "ram"
        self._stickiness = self._ale.getFloat("repeat_action_probability")
        meanings = game.get_action_meanings()
        self._fire = meanings.index("FIRE") if fire and "FIRE" in meanings else None
        self._held = _NOOP
        game._frameskip = 1  # ale-py has no public way to change it
        self._ale.setFloat("repeat_action_probability", 0.0)
        game.seed_game(0)
        game.load_game()
        self._switched_on = self._ale.cloneState(include_rng=True)
        self.observation_space = spaces.Box(0, 255, self._read().shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        info = self._restart(options)
        opening = [_NOOP] * int(self.np_random.integers(max(self._noop_max, 1)))
        if self._fire is not None:
            opening[:1] = [self._fire]
        for action in opening:
            _, terminated, truncated, info = self._frame(action)
            if terminated or truncated:
                info = self._restart(options)
        return self._read(), info

    def step(self, action: Any) -> Any:
        total, earlier = 0.0, None
        for left in reversed(range(self._frame_skip)):
            reward, terminated, truncated, info = self._frame(action)
            total += reward
            if terminated or truncated:
                break
            if left == 1 and self._pools:  # many games draw an object only on every other frame
                earlier = self._read()
        seen = self._read()
        return seen if earlier is None else np.maximum(seen, earlier), total, terminated, truncated, info

    def _restart(self, options: dict[str, Any] | None) -> dict[str, Any]:
        self._ale.restoreState(self._switched_on)
        self._held = _NOOP
        return self.env.reset(options=options)[1]

    def _frame(self, action: Any) -> Any:
        if self.np_random.random() >= self._stickiness:
            self._held = action
        return self.env.step(self._held)[1:]


class LifeLoss(gymnasium.Wrapper):
    """Ends the episode for learning when a life is lost. The game goes on."""

    _lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        lost, self._lives = lost_a_life(self._lives, info["lives"]), info["lives"]
        return *result, {**info, LEARNING_BOUNDARY: True} if lost else info


def lost_a_life(before: Any, after: Any) -> Any:
    """The last life does not count: some games show none left for a while before they end."""
    return (after < before) & (after > 0)
