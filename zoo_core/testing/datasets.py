"""The datasets that an offline algorithm is checked on. They stay in memory, so the checks need no extra."""

import contextlib
from collections.abc import Callable, Iterator

import gymnasium
import numpy as np

from zoo_core.datasets.episodes import RawDataset, RawEpisode
from zoo_core.datasets.playback import Tape
from zoo_core.testing.probes import Probe

_PROBE_EPISODES = 400
_OTHER_EPISODES = 20


def dataset_of(make: Callable[..., gymnasium.Env], seed: int, imitates: bool) -> RawDataset:
    """Random play. A learner that only `imitates` gets just those of a probe's episodes that would pass its exam."""
    with contextlib.closing(make()) as env:
        played, count = _random_episodes(Tape(env), seed), _OTHER_EPISODES
        if isinstance(env, Probe):
            env.exam, count = imitates, _PROBE_EPISODES
            played = (episode for episode in played if not imitates or episode.rewards.sum() >= env.passing)
        episodes = [next(played) for _ in range(count)]
    steps = sum(len(episode.rewards) for episode in episodes)
    return RawDataset(
        "random play", env.observation_space, env.action_space, count, steps, lambda *_: iter(episodes), {}
    )


def _random_episodes(tape: Tape, seed: int) -> Iterator[RawEpisode]:
    rng = np.random.default_rng(seed)
    while True:
        tape.reset(seed=int(rng.integers(2**31)))
        while not any(tape.step(tape.random_action(rng))[2:4]):
            pass
        yield tape.episode()
