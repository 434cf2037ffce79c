"""Records whole episodes as a policy meets them."""

import collections
import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from pydantic import PrivateAttr

from zoo_core.api import Episode, Preprocessor
from zoo_core.envs.source import Source
from zoo_core.envs.wrappers import ScoreKeeper, layers


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """Every step of one episode, in the spaces of `Agent.wrap(env)`.

    For a `Dict` or a `Tuple` space, the observations or the actions are a dict or a tuple of arrays.
    """

    observations: Any
    """The [steps + 1, ...] observations. No action follows the last."""
    actions: Any
    rewards: np.ndarray
    infos: tuple[dict[str, Any], ...]
    """The info that came with each observation."""
    terminated: bool
    """Whether the episode reached a real ending, and was not cut off."""

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        ending = "terminated" if self.terminated else "cut off"
        return f"<Trajectory: {len(self):,} steps, rewards of {self.rewards.sum():,.6g} in all, {ending}>"


@dataclass
class _Tape:
    env: gymnasium.Env
    observations: list[Any]
    infos: list[dict[str, Any]]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    score: float = 0.0

    def trajectory(self) -> Trajectory:
        observations = _stack(self.env.observation_space, self.observations)
        actions = _stack(self.env.action_space, self.actions)
        return Trajectory(observations, actions, np.array(self.rewards), tuple(self.infos), self.terminated)


class Recorder(Preprocessor):
    """Sits on top of a chain, and keeps every episode of every environment that it wraps."""

    _tapes: list[_Tape] = PrivateAttr(default_factory=list)

    def wrap(self, env: gymnasium.Env, *, training: bool) -> gymnasium.Env:
        return _Recording(env, self._tapes)

    def attach(self, source: Source) -> Source:
        chain = (*(source.request.preprocessors or ()), self)
        return dataclasses.replace(source, request=dataclasses.replace(source.request, preprocessors=chain))

    def trajectories(self, episodes: Sequence[Episode]) -> tuple[Trajectory, ...]:
        """In the order of `episodes`, which in a multi-agent world is not the order in which they began."""
        tapes = collections.defaultdict[tuple[int, float], collections.deque[_Tape]](collections.deque)
        for tape in self._tapes:
            tapes[len(tape.rewards), tape.score].append(tape)
        return tuple(tapes[episode.length, episode.score].popleft().trajectory() for episode in episodes)


class _Recording(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, tapes: list[_Tape]) -> None:
        super().__init__(env)
        self._tapes = tapes
        self._keeper = next(layer for layer in layers(env) if isinstance(layer, ScoreKeeper))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._tape = _Tape(self.env, [_copy(observation)], [_copy(info)])
        self._tapes.append(self._tape)
        return observation, info

    def step(self, action: Any) -> Any:
        tape, chosen = self._tape, _copy(action)
        observation, reward, terminated, _, info = result = self.env.step(action)
        tape.observations.append(_copy(observation))
        tape.infos.append(_copy(info))
        tape.actions.append(chosen)
        tape.rewards.append(float(reward))
        tape.terminated, tape.score = bool(terminated), self._keeper.score
        return result


def _copy(value: Any) -> Any:
    """Environments change their arrays in place. Other objects in an info may be large, or refuse to be copied."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return copy.copy(value) if isinstance(value, np.ndarray) else value


def _stack(space: gymnasium.Space, items: Sequence[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _stack(child, [item[key] for item in items]) for key, child in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_stack(child, [item[index] for item in items]) for index, child in enumerate(space.spaces))
    return np.array(items, space.dtype).reshape(len(items), *(space.shape or ()))
