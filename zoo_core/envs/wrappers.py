"""What the core itself puts beneath the preprocessors."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
from gymnasium import spaces

from zoo_core.api import Preprocessor, Stateful

MASK = "action_mask"


class ScoreKeeper(Stateful, gymnasium.Wrapper):
    """Adds up the raw reward, so that reports show the whole-game score whatever is done to it above."""

    saved = ("score",)
    score = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.score = 0.0
        if options is None:  # many hand-written environments take no `options`
            return self.env.reset(seed=seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.score += float(result[1])
        return result


class MaskToInfo(gymnasium.Wrapper):
    """Moves `action_mask` from the observation to the info, so that everything above meets one convention."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = without_mask(dict(_items(env.observation_space)), spaces.Dict)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return without_mask(observation), {**info, MASK: observation[MASK]}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return without_mask(observation), reward, terminated, truncated, {**info, MASK: observation[MASK]}


def without_mask(observation: dict[str, Any], container: type = dict) -> Any:
    rest = {key: value for key, value in observation.items() if key != MASK}
    if len(rest) == 1:
        return next(iter(rest.values()))
    return container(rest or observation)


def _items(space: spaces.Space) -> dict[str, Any]:
    return space.spaces if isinstance(space, spaces.Dict) else {}


def prepare(raw: gymnasium.Env, chain: Iterable[Preprocessor], training: bool) -> tuple[gymnasium.Env, ScoreKeeper]:
    """The environment as a policy meets it, and the keeper of its raw score."""
    keeper = ScoreKeeper(raw)
    env: gymnasium.Env = MaskToInfo(keeper) if MASK in _items(raw.observation_space) else keeper
    for preprocessor in chain:
        env = preprocessor.wrap(env, training=training)
    return env, keeper


def layers(env: gymnasium.Env) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env
