"""One agent's life in a world, made to look like a Gymnasium environment so that preprocessors can wrap it."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import gymnasium
from greenlet import getcurrent, greenlet

from zoo_core.api import InputError, Preprocessor, Stateful
from zoo_core.envs.batched.copies import save_layers
from zoo_core.envs.worlds.pettingzoo import StepResult, World
from zoo_core.envs.wrappers import MaskToInfo, ScoreKeeper, layers, prepare


class AgentEnv(Stateful, gymnasium.Env):
    """Gives the result that it was handed. If it has none yet, `step` passes its action to `suspend` and waits."""

    result: StepResult | None = None
    suspend: Callable[[Any], Any] | None = None
    place_in_team: tuple[int, int] | None = None
    """Its position among the `possible_agents` that its policy plays, and their number."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    @classmethod
    def of(cls, world: World, name: Hashable, patterns: Sequence[str]) -> "AgentEnv":
        env, team = cls(*world.spaces_of(name)), world.team(tuple(patterns))
        env.place_in_team = (team[name], len(team)) if name in team else None
        return env

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        observation, *_, info = self._take_result()
        return observation, info

    def step(self, action: Any) -> Any:
        if (suspend := self.suspend) is not None:
            self.suspend = None
            suspend(action)
        return self._take_result()

    def _take_result(self) -> StepResult:
        if self.result is None:
            raise _steps_by_itself()
        result, self.result = self.result, None
        return result


class Body:
    """Other agents must act before a step has a result, so the wrappers' `step` runs in a greenlet.

    It is suspended once the action has passed through them, and resumed with the result. Each sees each step once.
    """

    def __init__(self, name: Hashable, raw: AgentEnv, chain: Sequence[Preprocessor], training: bool) -> None:
        self.name, self._raw = name, raw
        self.env, self.keeper = prepare(raw, chain, training)
        self._wrapped = not all(isinstance(layer, MaskToInfo | ScoreKeeper | AgentEnv) for layer in layers(self.env))
        self.row = -1
        self.length = 0
        self.action: Any = None
        self.encoded_action: list[float] = []
        self._suspended: greenlet | None = None
        self._layers_before_step: list[Any] | None = None

    def begin(self, result: StepResult, seed: int) -> tuple[Any, dict[str, Any]]:
        self._raw.result = result
        first = self.env.reset(seed=seed)
        self.keeper.score = float(result[1])  # what a turn-based game gave before the first move
        return first

    def start_step(self, snapshot: bool) -> Any:
        """The action as the wrappers pass it on. Ask for a `snapshot` if a checkpoint may come before the result."""
        if not self._wrapped:
            return self.action
        if snapshot:
            self._layers_before_step = copy.deepcopy(save_layers(self.env))
        self._suspended, self._raw.suspend = greenlet(self.env.step), getcurrent().switch
        action = self._suspended.switch(self.action)
        if self._suspended.dead:
            raise _steps_by_itself()
        return action

    def finish_step(self, result: StepResult) -> Any:
        self._raw.result = result
        self.length += 1
        suspended, self._suspended, self._layers_before_step = self._suspended, None, None
        return self.env.step(self.action) if suspended is None else suspended.switch()

    def saved_layers(self) -> list[Any]:
        """A suspended step cannot be saved, so this is the state from which to start it again."""
        return self._layers_before_step or save_layers(self.env)


def _steps_by_itself() -> InputError:
    return InputError(
        "A preprocessor skips or repeats steps, which one agent cannot do in a world that it shares. Leave it out, "
        "and wrap the whole environment instead."
    )
