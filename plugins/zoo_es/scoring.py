"""A worker: plays its share of a generation. It keeps nothing between calls, so a replacement gives the same."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from zoo_core.accel import Accelerator
from zoo_core.api import EnvSource, Episode, Published
from zoo_core.experience import EpisodePlayer
from zoo_es.batched import BatchedPolicy, one_thread
from zoo_es.kernels import add_moments
from zoo_es.noise import NoiseTable, Perturbations
from zoo_es.policy import EvolvedPolicy
from zoo_es.strategies import Population

_NOISE_STEPS = 32


class Trials(NamedTuple):
    """The episodes that every member of a generation plays, and the normaliser that it plays them with."""

    seeds: list[int]
    options: list[dict[str, Any] | None]
    shift: np.ndarray
    scale: np.ndarray


class Outcomes(NamedTuple):
    """One entry for each game, which is a member on a trial. Sums are left to the driver, to be made in one order."""

    returns: np.ndarray
    """Of the rewards after preprocessing."""
    ticks: np.ndarray
    """Steps of the environment."""
    steps: np.ndarray
    """Steps of all bodies together."""
    moments: np.ndarray
    """[games, 2, columns] the means and squared deviations of the observations."""
    capped: np.ndarray
    episodes: list[Episode]

    @classmethod
    def join(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        arrays = [np.concatenate(column) for column in zip(*(part[:-1] for part in parts), strict=True)]
        return cls._make([*arrays, [episode for part in parts for episode in part.episodes]])


class Scorer:
    """Plays games one by one, on the fast path. With several bodies, or no `accel`, it plays many in lockstep."""

    def __init__(
        self,
        envs: EnvSource,
        indices: range,
        policy: EvolvedPolicy,
        noise: Published,
        max_steps: int,
        accel: bool = False,
    ) -> None:
        self.batched = BatchedPolicy(policy)
        self.noise = NoiseTable(noise.get(), len(policy.vector()))
        self.max_steps, self._batch_size = max_steps, len(indices)
        self._player: EpisodePlayer | None = None
        self.env = envs.open(indices[:1] if accel else indices, native=False)
        if accel and self.env.rows == 1 and not self.env.pauses:
            own = self.batched.policy
            self._parameters = [parameter.detach().numpy() for parameter in own.evolved()]
            with one_thread():
                self._player = EpisodePlayer(self.env, own, Accelerator(), explore=own.action_noise > 0)
        elif self.env.copies < len(indices):
            self.env.close()
            self.env = envs.open(indices, native=False)
        self._bodies = self.env.rows // self.env.copies
        self._actions = np.zeros((self.env.rows, envs.spaces.action.width), envs.spaces.action.dtype)
        # Loads the kernels, so that the first generation's time is that of a generation.
        first = np.zeros(1, np.int64)
        if self._player is None:
            self._act_on(first, policy.vector()[None], first, None)
        add_moments(np.zeros((1, 0), np.float32), first, first.copy(), np.zeros((1, 2, 0)))

    def plays_one_by_one(self) -> bool:
        return self._player is not None

    def score(self, population: Population, trials: Trials) -> Outcomes:
        """Every member on every trial, member by member."""
        self.batched.normalize_by(trials.shift, trials.scale)
        games = np.arange(len(population) * len(trials.seeds))
        parts = []
        for batch in np.array_split(games, -(-len(games) // self._batch_size)):
            members, numbers = np.divmod(batch, len(trials.seeds))
            chosen = population[members[0] : members[-1] + 1]
            weights = (
                chosen.weights(self.noise)
                if isinstance(chosen, Perturbations)
                else np.array(chosen, np.float32, order="C")
            )
            with one_thread():
                play = self._play if self._player is None else self._play_one_by_one
                parts.append(play(weights, members - members[0], numbers, trials))
        return Outcomes.join(parts)

    def close(self) -> None:
        self.env.close()

    def _play_one_by_one(
        self, weights: np.ndarray, members: np.ndarray, numbers: np.ndarray, trials: Trials
    ) -> Outcomes:
        assert self._player is not None
        count, columns, loaded = len(members), len(trials.shift), None
        returns, steps, capped = np.zeros(count), np.zeros(count, np.int64), np.zeros(count, bool)
        moments, episodes = np.zeros((count, 2, columns)), []
        for game, (member, number) in enumerate(zip(members.tolist(), numbers.tolist(), strict=True)):
            if member != loaded:
                self._load(weights[loaded := member])
            _seed_globals(trials.seeds[number])
            for piece in self._player.play(trials.seeds[number], self.max_steps, trials.options[number]):
                if columns:
                    floats = piece.observations.reshape(piece.env_steps, -1).view(np.float32)
                    add_moments(floats, np.full(len(floats), game), steps, moments)
                else:
                    steps[game] += piece.env_steps
                returns[game] += piece.rewards.sum(dtype=np.float64)
                capped[game] = not piece.resets[-1, 0]
                episodes += piece.episodes
        return Outcomes(returns, steps, steps, moments, capped, episodes)

    def _load(self, vector: np.ndarray) -> None:
        start = 0
        for parameter in self._parameters:
            parameter[...] = vector[start : start + parameter.size].reshape(parameter.shape)
            start += parameter.size

    def _play(self, weights: np.ndarray, members: np.ndarray, numbers: np.ndarray, trials: Trials) -> Outcomes:
        env, count = self.env, len(members)
        game_of, body_of = np.divmod(np.arange(count * self._bodies), self._bodies)
        member_of, stream_of = members[game_of], numbers[game_of] * self._bodies + body_of
        returns, steps = np.zeros(env.rows), np.zeros(count, np.int64)
        ticks = np.zeros(count, np.int64) if self._bodies > 1 else steps
        moments = np.zeros((count, 2, len(trials.shift)))
        noise = self._action_noise(trials) if self.batched.policy.action_noise else None
        # The real-valued parts come first in an observation, even when it is held as bytes.
        floats = np.zeros((env.rows, 0), np.float32)
        if trials.shift.size:
            floats = env.observations.reshape(env.rows, -1).view(np.float32)[:, : trials.shift.size]

        episodes: list[Episode] = []
        env.play([trials.seeds[number] for number in numbers], [trials.options[number] for number in numbers])
        for _ in range(self.max_steps):
            live = env.active.nonzero()[0]
            if not len(live):
                break
            add_moments(floats[live], game_of[live], steps, moments)
            if self._bodies > 1:
                ticks[game_of[live]] += 1
            self._act_on(live, weights, member_of[live], None if noise is None else next(noise)[stream_of[live]])
            episodes += env.step(self._actions)
            returns[live] += env.rewards[live]

        unfinished = env.abandon()
        capped = np.zeros(count, bool)
        capped[[game_of[episode.row] for episode in unfinished]] = True
        episodes = sorted(episodes + unfinished, key=lambda episode: episode.row)
        return Outcomes(returns.reshape(-1, self._bodies)[:count].sum(1), ticks, steps, moments, capped, episodes)

    def _act_on(self, rows: np.ndarray, weights: np.ndarray, members: np.ndarray, noise: np.ndarray | None) -> None:
        masks = None if self.env.masks is None else self.env.masks.take(rows, 0)
        self._actions[rows] = self.batched.act(weights, members, self.env.observations.take(rows, 0), masks, noise)

    def _action_noise(self, trials: Trials) -> Iterator[np.ndarray]:
        """For each step, a row for each trial. Members share it, so that luck does not rank them."""
        rng = np.random.default_rng([*trials.seeds, 1])  # not the stream that an environment makes of its seed
        while True:
            yield from self.batched.policy.draw_noise(rng, _NOISE_STEPS, len(trials.seeds) * self._bodies)


def _seed_globals(seed: int) -> None:
    """Which worker plays a game is up to chance, which must not show in an environment that draws on these."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
