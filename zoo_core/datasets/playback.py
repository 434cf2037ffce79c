"""Between episodes and environments: a wrapper that keeps what passes it, and one that plays that back."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import InputError
from zoo_core.datasets.episodes import Flaw, RawDataset, RawEpisode, checked, stack, take
from zoo_core.datasets.reading import MASKS_FROM_METHOD
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.result_checks import ResultCheck
from zoo_core.envs.wrappers import MASK
from zoo_core.preprocessors.action_masks import mask_source

_SAMPLE_EPISODES = 8


def blank_env(observation_space: gymnasium.Space, action_space: gymnasium.Space) -> gymnasium.Env:
    env = gymnasium.Env[Any, Any]()
    env.observation_space, env.action_space = observation_space, action_space
    return env


class Tape(gymnasium.Wrapper):
    """Keeps the episode since the last reset, beneath all preprocessors."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._codec, self._check = ActionCodec(env.action_space), ResultCheck(env.observation_space)
        self._method = mask_source(env) if self._codec.layout.choices else None
        self.masks_from_method = False
        self.masks: list[np.ndarray | None] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self._check.reset(self.env.reset(seed=seed))  # many environments take no `options`
        self._observations, self.masks, self._terminated = list[Any](), [], False
        self._actions, self._rewards = list[Any](), list[float]()
        self.masks_from_method = self._method is not None and _given_mask(observation, info) is None
        self._keep(observation, info)
        return observation, info

    def step(self, action: Any) -> Any:
        self._actions.append(copy.deepcopy(action))
        observation, reward, self._terminated, _, info = result = self._check.step(self.env.step(action))
        self._rewards.append(reward)
        self._keep(observation, info)
        return result

    @property
    def steps(self) -> int:
        return len(self._rewards)

    def random_action(self, rng: np.random.Generator) -> Any:
        """One that the latest mask allows."""
        return self._codec.decode(random_actions(self._codec.layout, 1, self.masks[-1], rng))[0]

    def episode(self) -> RawEpisode:
        masks = None
        if self.masks[0] is not None:  # a finished game often shows none
            masks = np.stack([np.ones_like(self.masks[0]) if mask is None else mask for mask in self.masks])
        observations = stack(self.observation_space, self._observations, "observation")
        actions = stack(self.action_space, self._actions, "action")
        episode = RawEpisode(observations, actions, np.array(self._rewards), self._terminated, masks)
        return checked(episode, self.observation_space, self.action_space)

    def _keep(self, observation: Any, info: Any) -> None:
        self._observations.append(observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation))
        mask = _given_mask(observation, info) if self._codec.layout.choices else None
        if self.masks_from_method and not self._terminated:
            mask = self._method.action_masks()  # type: ignore[union-attr]
        try:
            self.masks.append(None if mask is None else self._codec.encode_mask(mask))
        except ValueError as error:
            raise Flaw(self.steps, str(error), "Mend the environment's mask.") from error


def _given_mask(observation: Any, info: Any) -> Any:
    return observation[MASK] if isinstance(observation, dict) and MASK in observation else info.get(MASK)


class Playback(gymnasium.Wrapper):
    """Shows `episode` in place of the environment beneath, which preprocessors may still ask about its set-up."""

    episode: RawEpisode

    def __init__(self, env: gymnasium.Env, masks_from_method: bool = False) -> None:
        super().__init__(env)
        self.time, self._masks_in_info = 0, not masks_from_method
        self.check_action: Callable[[Any], None] = lambda action: None
        if masks_from_method:
            self.action_masks = self._mask

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.time = 0
        return take(self.episode.observations, 0), self._info()

    def step(self, action: Any) -> Any:
        episode = self.episode
        if self.time == len(episode.rewards):
            raise Flaw(self.time, "a preprocessor steps on past the end", "Train without that preprocessor.")
        self.check_action(action)
        self.time += 1
        last, reward = self.time == len(episode.rewards), float(episode.rewards[self.time - 1])
        flags = last and episode.terminated, last and not episode.terminated
        return take(episode.observations, self.time), reward, *flags, self._info()

    def _mask(self) -> np.ndarray:
        if self.episode.masks is None:
            return np.ones(ActionCodec(self.action_space).layout.options, bool)
        return self.episode.masks[self.time]

    def _info(self) -> dict[str, Any]:
        return {MASK: self._mask()} if self._masks_in_info and self.episode.masks is not None else {}


class StandIn(Playback):
    """What a run with no environment examines in its place: a few episodes, whatever the actions."""

    def __init__(self, dataset: RawDataset, episodes: Sequence[RawEpisode]) -> None:
        blank = blank_env(dataset.observation_space, dataset.action_space)
        super().__init__(blank, bool(dataset.metadata.get(MASKS_FROM_METHOD)))
        self._episodes = episodes

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._seen = getattr(self, "_seen", -1) + 1  # not by the seed, so that every run reads the data alike
        self.episode = self._episodes[self._seen % len(self._episodes)]
        return super().reset()


def stand_in(dataset: RawDataset) -> Callable[[], StandIn]:
    if dataset.observation_space is None or dataset.action_space is None:
        raise InputError(
            f"{dataset.name} declares no spaces, and the environment that it names is not made unasked. Give the "
            "environment yourself."
        )
    episodes = dataset.read(dataset.observation_space, dataset.action_space)
    return functools.partial(StandIn, dataset, list(itertools.islice(episodes, _SAMPLE_EPISODES)))
