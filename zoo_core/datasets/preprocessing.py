"""Passes recorded episodes through a run's preprocessors, step by step, as if they were being played."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from zoo_core.api import LEARNING_BOUNDARY, InputError, Preprocessor
from zoo_core.datasets.episodes import Flaw, RawEpisode, at, checked, stack, take
from zoo_core.datasets.playback import Playback, Tape
from zoo_core.envs.actions import ActionCodec, random_actions
from zoo_core.envs.spaces import leaves
from zoo_core.envs.wrappers import MASK, layers, prepare, without_mask
from zoo_core.preprocessors.action_masks import ActionMasks, mask_source
from zoo_core.preprocessors.actions import RemapActions
from zoo_core.preprocessors.basic import Unchanged

_TRIAL_STEPS = 24


class Seen(NamedTuple):
    """An episode as a policy meets it."""

    episode: RawEpisode
    boundaries: list[int]
    """The steps that end it for learning while it goes on."""


def changes_nothing(chain: Sequence[Preprocessor]) -> bool:
    return all(isinstance(link, Unchanged | ActionMasks) for link in chain)


def as_it_is(episode: RawEpisode) -> Seen:
    if isinstance(episode.observations, dict) and MASK in episode.observations:
        episode = episode._replace(observations=without_mask(episode.observations))
    return Seen(episode, [])


class Preprocessing:
    def __init__(self, raw: gymnasium.Env, chain: Sequence[Preprocessor]) -> None:
        self._playback = Playback(raw, any(isinstance(link, ActionMasks) for link in chain) and bool(mask_source(raw)))
        self._env, _ = prepare(self._playback, chain, training=True)
        self._remaps = [layer for layer in layers(self._env) if isinstance(layer, RemapActions)]
        self._paths = [path for path, _ in leaves(raw.action_space, "action")]
        self._playback.check_action = self._check_action

    def __call__(self, episode: RawEpisode) -> Seen:
        self._playback.episode = episode
        return _play(self._env, self._recorded_action, len(episode.rewards))

    def _recorded_action(self, info: Any = None) -> Any:
        """In the policy's space."""
        playback = self._playback
        action = take(playback.episode.actions, min(playback.time, len(playback.episode.rewards) - 1))
        for remap in reversed(self._remaps):
            if (action := remap.index_of(action)) is None:
                raise Flaw(playback.time, "the action is not among those of action-subset", "List it there too.")
        return action

    def _check_action(self, arrived: Any) -> None:
        expected = self._recorded_action()
        for remap in self._remaps:
            expected = remap.value_of(expected)
        for path in self._paths:
            one, other = np.ravel(at(arrived, path)), np.ravel(at(expected, path))
            if one.tolist() != other.tolist() and not (one.shape == other.shape and np.allclose(one, other)):
                raise Flaw(
                    self._playback.time,
                    "a preprocessor changes or repeats actions, so that none of the policy's leads to the recorded one",
                    "Train without it. Only action-subset and bin-actions can be undone.",
                )


def require_playable(raw: gymnasium.Env, chain: Sequence[Preprocessor], names: str) -> None:
    """A preprocessor that reads the simulator itself would show a dataset's steps with another episode's contents.

    So some random steps are taken live, and must come out the same when they are played back.
    """
    live, _ = prepare(tape := Tape(raw), chain, training=True)
    rng, codec = np.random.default_rng(0), ActionCodec(live.action_space)

    def act(info: Any) -> Any:
        masks = codec.encode_mask(info[MASK])[None] if codec.layout.choices and info.get(MASK) is not None else None
        return codec.decode(random_actions(codec.layout, 1, masks, rng))[0]

    try:
        played = _play(live, act, _TRIAL_STEPS).episode
        episode = tape.episode()
        raw.reset(seed=1)
        again = Preprocessing(raw, chain)(episode).episode
        pairs = [(played.rewards, again.rewards)]
        pairs += [
            (at(played.observations, p), at(again.observations, p)) for p, _ in leaves(live.observation_space, "")
        ]
        cause = "gives other observations or rewards than it does live"
        if all(one.shape == other.shape and np.allclose(one, other) for one, other in pairs):
            return
    except Flaw as flaw:
        cause = f"fails: {flaw.args[1]}"
    except KeyError as error:
        cause = f"fails on info[{error}], which is not played back"
    raise InputError(
        f"A dataset cannot go through the preprocessors {names}. On recorded steps the chain {cause}. Choose with "
        "--preprocess ones that need only the recorded observations and rewards, such as image and frame-stack."
    )


def _play(env: gymnasium.Env, act: Any, most_steps: int) -> Seen:
    codec = ActionCodec(env.action_space)
    observation, info = env.reset(seed=0)
    observations, infos, actions, rewards = [copy.deepcopy(observation)], [info], [], list[float]()
    terminated = truncated = False
    while not (terminated or truncated) and len(rewards) < most_steps:
        actions.append(act(info))
        observation, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation))
        infos.append(info)
        rewards.append(float(reward))
    masks = None
    if codec.layout.choices and infos[0].get(MASK) is not None:
        every = np.ones(codec.layout.options, bool)
        masks = np.stack([every if each.get(MASK) is None else codec.encode_mask(each[MASK]) for each in infos])
    stacks = stack(env.observation_space, observations, "observation"), stack(env.action_space, actions, "action")
    episode = RawEpisode(*stacks, np.array(rewards), bool(terminated), masks)
    boundaries = [step for step, each in enumerate(infos[1:]) if each.get(LEARNING_BOUNDARY)]
    return Seen(checked(episode, env.observation_space, env.action_space), boundaries)
