"""One agent's life in a world, made to look like a Gymnasium environment so that preprocessors can wrap it."""

from collections.abc import Hashable, Sequence
from typing import Any

import gymnasium

from zoo_core.api import InputError, Preprocessor, Stateful
from zoo_core.envs.worlds.pettingzoo import News
from zoo_core.envs.wrappers import MaskToInfo, ScoreKeeper, layers, prepare


class _Asked(Exception):
    """Carries an action out through the wrappers, before the world has an answer to it."""


class Seat(Stateful, gymnasium.Env):
    """Gives the news that it was handed. Without any, `step` raises the action that reached it."""

    news: News | None = None

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        observation, *_, info = self.step(None)
        return observation, info

    def step(self, action: Any) -> Any:
        if self.news is None:
            raise _Asked(action)
        news, self.news = self.news, None
        return news


class Body:
    """All agents must choose before the world can step, so an action goes through the wrappers twice: first to see
    what they make of it, then to fetch what came of it."""

    def __init__(self, name: Hashable, seat: Seat, chain: Sequence[Preprocessor], training: bool) -> None:
        self.name, self._seat = name, seat
        self.env, self.keeper = prepare(seat, chain, training)
        self._wrapped = not all(isinstance(layer, MaskToInfo | ScoreKeeper | Seat) for layer in layers(self.env))
        self.row = -1
        self.length = 0
        self.action: Any = None
        self.encoded_action: list[float] = []

    def begin(self, news: News, seed: int) -> tuple[Any, dict[str, Any]]:
        self._seat.news = news
        try:
            result = self.env.reset(seed=seed)
        except _Asked:
            raise _steps_by_itself() from None
        self.keeper.score = float(news[1])  # what a turn-based game gave before the first move
        return result

    def raw_action(self) -> Any:
        if not self._wrapped:
            return self.action
        try:
            self.env.step(self.action)
        except _Asked as asked:
            return asked.args[0]
        raise _steps_by_itself()

    def hear(self, news: News) -> Any:
        self._seat.news = news
        self.length += 1
        try:
            return self.env.step(self.action)
        except _Asked:
            raise _steps_by_itself() from None


def _steps_by_itself() -> InputError:
    return InputError(
        "A preprocessor skips or repeats steps, which one agent cannot do in a world that it shares. Leave it out, "
        "and wrap the whole environment instead."
    )
