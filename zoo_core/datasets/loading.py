"""Brings a dataset into memory as a run's policy would have met it, and from there into a replay buffer."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zoo_core.api import InputError, Rollout, Spaces, require_memory
from zoo_core.api.seeding import separate_globals
from zoo_core.datasets.episodes import Flaw, RawDataset, RawEpisode, encode_actions, naming_flaws
from zoo_core.datasets.playback import StandIn
from zoo_core.datasets.preprocessing import Preprocessing, Seen, as_it_is, changes_nothing, require_playable
from zoo_core.datasets.reading import require_fit
from zoo_core.envs.source import Source
from zoo_core.experience import Dataset

_INDEX_BYTES = 16
"""A trainer's list of the rows, while it is being made."""
_ROLLOUT_BYTES = 4_000_000


class Loaded(NamedTuple):
    data: Dataset
    scores: np.ndarray
    """The raw return of each episode."""
    lacks_masks: bool
    """Whether the environment has masks that some episode does not hold."""


def load_dataset(dataset: RawDataset, source: Source, chain_names: str) -> Loaded:
    """Every episode is checked on the way. It takes little memory beyond the result."""
    data = _allocate(dataset, source.spaces)
    chain = source.request.preprocessors or ()
    with separate_globals(0), contextlib.closing(source.make()) as raw:
        require_fit(dataset, raw.observation_space, raw.action_space)
        preprocess: Callable[[RawEpisode], Seen] = as_it_is
        if not changes_nothing(chain):
            if not isinstance(raw, StandIn):
                require_playable(raw, chain, chain_names)
            preprocess = Preprocessing(raw, chain)
        starts, lengths, scores, lacks_masks, start = [], [], [], False, 0
        for episode in dataset.read(raw.observation_space, raw.action_space):
            with naming_flaws(dataset.name, episode.number):
                steps = _write(preprocess(episode), source, data, start)
            starts.append(start)
            lengths.append(steps)
            scores.append(episode.rewards.sum())
            lacks_masks |= data.masks is not None and episode.masks is None
            start += steps + 1
    arrays = (data.observations, data.masks, data.actions, data.rewards, data.terminated)
    filled = [None if array is None else array[:start] for array in arrays]
    return Loaded(Dataset(*filled, np.array(starts), np.array(lengths)), np.array(scores), lacks_masks)  # type: ignore


def as_rollouts(data: Dataset, rows: int) -> Iterator[Rollout]:
    """Every step in order, in the first of `rows` rows, so that n-step windows and episodes stay whole."""
    every, last = data.rows(), np.zeros(len(data.rewards), bool)
    last[data.starts + data.lengths - 1] = True
    size = max(1, _ROLLOUT_BYTES // (rows * data.observations[0].nbytes))

    def in_first_row(values: np.ndarray) -> np.ndarray:
        array = np.zeros((len(values), rows, *values.shape[1:]), values.dtype)
        array[:, 0] = values
        return array

    for first in range(0, len(every), size):
        at = every[first : first + size]
        masks = [None if data.masks is None else in_first_row(data.masks[each]) for each in (at, at + 1)]
        states = np.zeros((len(at), rows, 0), np.float32)
        yield Rollout(
            observations=in_first_row(data.observations[at]),
            masks=masks[0],
            active=in_first_row(np.ones(len(at), bool)),
            actions=in_first_row(data.actions[at]),
            rewards=in_first_row(data.rewards[at]),
            successors=in_first_row(data.observations[at + 1]),
            successor_masks=masks[1],
            terminated=in_first_row(data.terminated[at]),
            truncated=in_first_row(last[at] & ~data.terminated[at]),
            resets=in_first_row(last[at]),
            states=states,
            successor_states=states,
            episodes=[],
            env_steps=0,
        )


def _allocate(dataset: RawDataset, spaces: Spaces) -> Dataset:
    observation, action, rows = spaces.observation, spaces.action, dataset.steps + dataset.episodes
    row_bytes = observation.nbytes + action.width * np.dtype(action.dtype).itemsize + action.options * action.masked + 5
    require_memory(
        rows * (row_bytes + _INDEX_BYTES),
        f"The {dataset.steps:,} steps of {dataset.name}, at {row_bytes:,} bytes each once preprocessed,",
        "Make the observations smaller with --preprocess, or from Python pass a MinariDataset of fewer episodes.",
    )
    return Dataset(
        np.zeros((rows, *observation.shape), observation.dtype),
        np.ones((rows, action.options), bool) if action.masked else None,
        np.zeros((rows, action.width), action.dtype),
        np.zeros(rows, np.float32),
        np.zeros(rows, bool),
        *np.zeros((2, 0), np.int64),
    )


def _write(seen: Seen, source: Source, data: Dataset, start: int) -> int:
    episode = seen.episode
    stop = start + (steps := len(episode.rewards))
    try:
        source.observations.write_rows(data.observations[start : stop + 1], episode.observations)
    except ValueError as error:
        raise Flaw(None, f"an observation cannot be read: {error}") from error
    data.actions[start:stop] = encode_actions(source.actions, episode.actions, steps)
    data.rewards[start:stop] = episode.rewards
    data.terminated[start:stop][seen.boundaries] = True
    data.terminated[stop - 1] |= episode.terminated
    if data.masks is not None and episode.masks is not None:
        data.masks[start:stop] = episode.masks[:-1]
        data.masks[stop] = episode.masks[-1] | ~episode.masks[-1].any()
    return steps


def require_single(source: Source) -> None:
    if type(source) is not Source:
        raise InputError(
            "A dataset holds the episodes of one agent in one environment, and this is a multi-agent environment or a "
            "batch. Give a single gymnasium.Env."
        )
