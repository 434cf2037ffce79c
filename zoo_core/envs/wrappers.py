"""What the core itself puts beneath the preprocessors."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
from gymnasium import spaces

from zoo_core.api import Preprocessor, Stateful
from zoo_core.envs.result_checks import ResultCheck

MASK = "action_mask"


class ScoreKeeper(Stateful, gymnasium.Wrapper):
    """Adds up the raw reward, so that reports show the whole-game score whatever is done to it above."""

    saved = ("score",)
    score = 0.0
    check: ResultCheck | None = None
    """Checks the raw results, before a preprocessor can cast or reshape them."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.score = 0.0
        # Many hand-written environments take no `options`.
        result = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        return result if self.check is None else self.check.reset(result)

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if self.check is not None:
            result = self.check.step(result)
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


def normalizing(wrappers: Iterable[Any]) -> tuple[str, ...]:
    """The names of those that scale observations by statistics of their own."""
    known = [layer for layer in wrappers if type(layer).__name__ in ("NormalizeObservation", "VecNormalize")]
    return tuple(type(layer).__name__ for layer in known)


def layers(env: gymnasium.Env) -> Iterator[Any]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env
