"""Environments that keep their own record of what is done to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core.datasets.episodes import at, bounds_of
from zoo_core.envs.actions import ActionCodec
from zoo_core.envs.spaces import leaves, name_of
from zoo_core.envs.wrappers import MASK
from zoo_core.testing.case import Violation

VECTOR = spaces.Box(-5, 5, (3,), np.float64)
IMAGE = spaces.Box(0, 255, (12, 12, 3), np.uint8)
_LONGEST_EPISODE = 13


class RandomEnv(gymnasium.Env):
    """Random observations of any space, and episodes of uneven length that end in both ways.

    The rewards depend on the actions, so two runs that part ways never meet again.
    """

    def __init__(self, observations: spaces.Space, actions: spaces.Space, masked: bool = False) -> None:
        self.observation_space, self.action_space = observations, actions
        self._choices = ActionCodec(actions).layout.choices if masked else ()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        return self._draw(self.observation_space), self._info()

    def step(self, action: Any) -> Any:
        self.time += 1
        flat = np.asarray(spaces.flatten(self.action_space, action))
        reward = float(np.cos(flat.cumsum().sum() + self.np_random.random()))
        terminated, truncated = self.np_random.random() < 0.1, self.time == _LONGEST_EPISODE
        return self._draw(self.observation_space), reward, terminated, truncated, self._info()

    def _draw(self, space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._draw(child) for key, child in space.items()}
        if isinstance(space, spaces.Discrete):
            return space.start + self.np_random.integers(space.n)
        return (space.low + (space.high - space.low) * self.np_random.random(space.shape)).astype(space.dtype)

    def _info(self) -> dict[str, Any]:
        if not self._choices:
            return {}
        return {MASK: np.concatenate([np.arange(size) != self.np_random.integers(size) for size in self._choices])}


class RestorableRandomEnv(RandomEnv):
    """Restored by snapshot, so that a wrapper's own state does not come back by replay."""

    def state_dict(self) -> dict[str, Any]:
        return {"time": self.time}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.time = state["time"]


@dataclass
class EnvAudit:
    steps: int = 0
    open: int = 0
    scores: list[float] = field(default_factory=list)
    violation: Violation | None = None

    def wrapping(self, make: Callable[..., gymnasium.Env]) -> Callable[..., gymnasium.Env]:
        # A closure, because an inline worker gets a deep copy of anything else.
        return lambda **args: _Audited(make(**args), self)


class _Audited(gymnasium.Wrapper):
    """Notes a bad action instead of raising, since a worker would turn the error into its own."""

    def __init__(self, env: gymnasium.Env, audit: EnvAudit) -> None:
        super().__init__(env)
        self._ledger, self._closed = audit, False
        self._codec = ActionCodec(env.action_space)
        audit.open += 1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._score, self._mask = 0.0, info.get(MASK)
        return observation, info

    def step(self, action: Any) -> Any:
        audit = self._ledger
        audit.steps += 1
        if not self.action_space.contains(action):
            seen = f"The action {action!r} is not in {self.action_space}."
            audit.violation = Violation(
                seen, "The policy gives NaN, or a row that is not laid out as `ActionLayout` says."
            )
            action = self.action_space.sample()
        elif self._mask is not None and not self._allowed(action, self._mask):
            seen = f"The action {action!r} was taken under the mask {self._mask.astype(int).tolist()}."
            audit.violation = Violation(seen, "The policy ignores `masks`, perhaps only while it explores.")
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._score, self._mask = self._score + float(reward), info.get(MASK)
        if terminated or truncated:
            audit.scores.append(self._score)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._ledger.open -= not self._closed
        self._closed = True

    def _allowed(self, action: Any, mask: np.ndarray) -> bool:
        chosen = [
            np.asarray(spaces.flatten(leaf, at(action, path)))
            for path, leaf in leaves(self.action_space, "action")
            if not isinstance(leaf, spaces.Box)
        ]
        return bool(mask[np.concatenate(chosen) > 0].all())


def outside(space: spaces.Space, observation: Any) -> str | None:
    """How an observation breaks its space. Unlike `contains`, it allows what the core casts, such as float64."""
    for path, leaf in leaves(space, "observation"):
        where = repr(name_of(path)) if path else "the observation"
        try:
            value = np.asarray(at(observation, path), np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            return f"{where} is missing or is not made of numbers"
        if value.shape != leaf.shape:
            return f"{where} has the shape {value.shape}, not {leaf.shape}"
        if np.issubdtype(leaf.dtype, np.floating):
            with np.errstate(over="ignore"):
                value = value.astype(leaf.dtype)
        elif np.isfinite(value).all() and (value != value.round()).any():
            return f"{where} holds fractions, but {leaf} holds whole numbers"
        low, high = bounds_of(leaf)
        if (wrong := np.isfinite(value) & ((value < low) | (value > high))).any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            place = f" at {list(index)}" if index else ""
            return f"{where} is {value[index]:g}{place}, outside [{low[index]:g}, {high[index]:g}]"
    return None
