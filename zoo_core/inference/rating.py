"""Self-play's measure of progress: games against the pool of earlier policies, and an Elo rating fitted to them."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.api import Policy
from zoo_core.api.seeding import derive_seed, separate_globals
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.envs.worlds.vector import WorldsEnv
from zoo_core.inference.players import PolicyPlayer
from zoo_core.settings.plan import BodyPlan

_ELO_A_LOGIT = 400 / math.log(10)
_MOST_ITERATIONS = 200


class Match(NamedTuple):
    """A policy's games against one snapshot. A win is a point, and a draw half of one."""

    snapshot: int
    points: float
    games: int


def fit_elo(first: Sequence[int], second: Sequence[int], points: Sequence[float], games: Sequence[int]) -> np.ndarray:
    """The likeliest Bradley-Terry ratings, with player 0 at 0, given the `points` that each `first` took.

    The players must be connected by matches that neither side won whole.
    """
    signs = np.zeros((len(first), 1 + max(*first, *second)))
    signs[np.arange(len(first)), first], signs[np.arange(len(first)), second] = 1, -1
    signs, played = signs[:, 1:], np.asarray(games)
    logits = np.zeros(signs.shape[1])
    for _ in range(_MOST_ITERATIONS):  # Newton's method, in steps short enough not to overshoot
        expected = 1 / (1 + np.exp(-signs @ logits))
        curvature = (signs.T * (played * expected * (1 - expected))) @ signs
        step = np.linalg.solve(curvature, signs.T @ (points - played * expected))
        logits += step / max(1.0, longest := np.abs(step).max())
        if longest < 1e-9:
            break
    return _ELO_A_LOGIT * np.concatenate([[0.0], logits])


class Ratings:
    """The results of the evaluations so far, through which the snapshots are rated too.

    Evaluations that met the same newest snapshot count as one player, which bounds the size of the fit.
    """

    def __init__(self) -> None:
        self._results: dict[tuple[int, int], tuple[float, int]] = {}
        """The points and the games, by the newest snapshot of the time and the one that was played."""

    def rate(self, matches: Sequence[Match]) -> float:
        """The rating of a policy with these results, where the run's first snapshot has 0."""
        newest = max(match.snapshot for match in matches)
        periods = sorted({period for period, _ in self._results})
        players = {period: newest + 1 + number for number, period in enumerate(periods)}
        own = newest + 1 + len(periods)
        rows = [(players[period], snapshot, *result) for (period, snapshot), result in self._results.items()]
        rows += [(own, *match) for match in matches]
        # One drawn game between neighbours in time keeps the rating of a policy that wins every game finite.
        neighbours = [*((n + 1, n) for n in range(newest)), *((players[n], n) for n in periods), (own, newest)]
        rows += [(*pair, 0.5, 1) for pair in neighbours]
        return round(float(fit_elo(*zip(*rows, strict=True))[own]), 1)

    def keep(self, matches: Sequence[Match]) -> None:
        newest = max(match.snapshot for match in matches)
        for snapshot, points, games in matches:
            before = self._results.get((newest, snapshot), (0.0, 0))
            self._results[newest, snapshot] = (before[0] + points, before[1] + games)

    def state_dict(self) -> dict[str, Any]:
        return {"results": [[*key, *result] for key, result in self._results.items()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._results = {(period, snapshot): (points, games) for period, snapshot, points, games in state["results"]}


class PoolGames(contextlib.ExitStack):
    """The policy acts as it does in an evaluation. The snapshots explore as they do in training, so that games vary."""

    def __init__(self, bodies: Sequence[BodyPlan]) -> None:
        super().__init__()
        self._settings = bodies[0].settings
        self._own, self._rival = PolicyPlayer.untrained(bodies[0]), PolicyPlayer.untrained(bodies[0])
        self._envs: list[Any] = []
        for body in bodies:
            source = body.source.for_evaluation(body.settings.eval_env_args)
            assert isinstance(source, WorldSource)
            with separate_globals(0):
                env = dataclasses.replace(source, rival=self._rival).open([0], native=False)
            self._envs.append(self.enter_context(contextlib.closing(env)))

    def play(self, policy: Policy, pool: Mapping[int, Mapping[str, Any]], steps: int) -> list[Match]:
        """As many games as an evaluation has episodes, rounded up to the same number against each snapshot."""
        self._own.policy.load_state_dict(policy.state_dict())
        count, matches = math.ceil((self._settings.eval_episodes or 1) / len(pool)), []
        with separate_globals(seed := derive_seed(self._settings.seed, "rating", steps)):
            for number, weights in pool.items():
                self._rival.policy.load_state_dict(weights)
                played = [self._game(env, derive_seed(seed, number, n)) for env in self._envs for n in range(count)]
                points = [each for each in played if each is not None]
                matches.append(Match(number, sum(points), len(points)))
        return matches

    def _game(self, env: WorldsEnv, seed: int) -> float | None:
        rng = np.random.default_rng([seed, 2]) if self._settings.eval_stochastic else None
        state = np.zeros((env.rows, self._own.state_size), np.float32)
        env.play([seed])
        for _ in range(self._settings.eval_max_steps or 1):
            if not env.active.any():
                break
            actions, state = self._own.act(env.observations, env.masks, state, rng)
            env.step(actions)
        return env.points()[0]
