"""PettingZoo's parallel and turn-based interfaces behind one of our own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import gymnasium

from zoo_core.api import EnvFactory, InputError, RunError, ZooError
from zoo_core.api.errors import import_extra
from zoo_core.envs.gymnasium_factory import explain_failure, is_pettingzoo, resolve
from zoo_core.envs.result_checks import Misfit, ResultCheck
from zoo_core.envs.worlds.bookkeeping import TurnLedger, check_parallel

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]
"""What a step gave one agent: its observation, reward, terminated, truncated and info."""
_UNCHECKED = ResultCheck(gymnasium.spaces.Dict())


def matches(name: Hashable, patterns: Sequence[str]) -> bool:
    """With no patterns, every id does."""
    return not patterns or any(str(name) == pattern or fnmatchcase(str(name), pattern) for pattern in patterns)


class World(gymnasium.Env):
    """`reset` and `step` give the `StepResult` of some agents by id. Those whose lives go on are the ones to act next.

    It is a Gymnasium environment only so that it can be drawn, and matched with a preprocessor, like one.
    """

    def __init__(self, game: Any) -> None:
        self.game = game
        self.turn_based = hasattr(type(game), "agent_iter")
        # A wrapper passes the call on, but leaves its own state out.
        self.snapshots = hasattr(type(game), "state_dict") and hasattr(type(game), "load_state_dict")
        self.metadata = getattr(game, "metadata", {})
        self.possible_ids = list(getattr(game, "possible_agents", ()))
        self._ledger, self._steps = TurnLedger(), 0
        self._checks: dict[Hashable, ResultCheck] = {}
        self._teams: dict[tuple[str, ...], dict[Hashable, int]] = {}

    @property
    def render_mode(self) -> str | None:
        return getattr(self.game.unwrapped, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.game.unwrapped.render_mode = mode

    def spaces_of(self, name: Hashable) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.game.observation_space(name), self.game.action_space(name)

    def team(self, patterns: tuple[str, ...]) -> dict[Hashable, int]:
        """The `possible_agents` that match, numbered."""
        if patterns not in self._teams:
            names = [name for name in self.possible_ids if matches(name, patterns)]
            self._teams[patterns] = {name: number for number, name in enumerate(names)}
        return self._teams[patterns]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        first = self.game.reset(seed=seed) if options is None else self.game.reset(seed=seed, options=options)
        self._steps, self._checks = 0, {}
        try:
            if getattr(self.game, "agents", None) is None:
                raise Misfit("no `agents` after reset()", "Set it there to the ids of those that are alive.")
            if self.turn_based:
                self._ledger.begin(self.game)
                return self._next_turn()
            if not (isinstance(first, tuple) and len(first) == 2):
                raise InputError("The environment does not return (observations, infos) from reset(). Make it do so.")
            return self._of_all((), (first[0], {}, {}, {}, first[1] or {}))
        except Misfit as misfit:
            raise self._fault(misfit) from None

    def step(self, actions: Any) -> Any:
        self._steps += 1
        try:
            if self.turn_based:
                self.game.step(*actions.values())
                self._ledger.after_move(self.game)
                return self._next_turn()
            return self._of_all(actions, self.game.step(actions))
        except Misfit as misfit:
            raise self._fault(misfit) from None

    def load_snapshot(self, state: Any) -> None:
        self.game.load_state_dict(state)
        if self.turn_based:
            self._ledger.resume(self.game)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _next_turn(self) -> dict[Hashable, StepResult]:
        game, results = self.game, {}
        while game.agents:  # each round ends it, or removes an agent
            name, result = self._ledger.take_turn(game)
            results[name] = result = self._checked(name, result)
            self._ledger.check_reward(name, result[1])
            if not (result[2] or result[3]):
                break
            try:
                game.step(None)
            except (TypeError, ValueError, KeyError, IndexError):  # it took None for a move
                self._ledger.after_dead_step(game, name)
                raise
            self._ledger.after_dead_step(game, name)
        return results

    def _of_all(self, acted: Any, result: Any) -> dict[Hashable, StepResult]:
        alive, results = dict.fromkeys(self.game.agents), {}
        check_parallel(result, known := dict.fromkeys(acted) | alive, self.possible_ids)
        observations, rewards, terminations, truncations, infos = result
        for name in known:
            if name not in observations:
                raise Misfit(
                    f"no observation for {name!r}",
                    "Give one for every agent that acted, also if it died, and for every agent in `agents`.",
                )
            flags = terminations.get(name, False), truncations.get(name, False)
            own = (observations[name], rewards.get(name, 0.0), *flags, infos.get(name))
            observation, reward, terminated, truncated, info = self._checked(name, own)
            results[name] = (observation, reward, terminated or not (truncated or name in alive), truncated, info)
        return results

    def _checked(self, name: Hashable, result: Any) -> Any:
        if (check := self._checks.get(name)) is None:
            check = self._checks[name] = ResultCheck(self.game.observation_space(name))
        try:
            # What a finished agent is shown matters only to a policy, which checks it.
            result = (_UNCHECKED if result[0] is None and (result[2] or result[3]) else check).step(result)
        except Misfit as misfit:
            raise Misfit(f"{name!r} {misfit.what}", misfit.remedy) from None
        if result[2] or result[3]:
            del self._checks[name]
        return result

    def _fault(self, misfit: Misfit) -> RunError:
        name = self.metadata.get("name") or type(self.game.unwrapped).__name__
        return RunError(f"The environment {name}, at step {self._steps} of its episode, gave {misfit}")


class PettingZooFactory(EnvFactory):
    def make(self, env: str | Callable[..., Any], args: Mapping[str, Any]) -> gymnasium.Env:
        import_extra("pettingzoo", extra="multiagent", purpose="A multi-agent environment")
        maker = resolve(env)
        if isinstance(maker, str):
            raise InputError(f"{maker} is a Gymnasium environment. Leave --env-factory pettingzoo out.")
        try:
            game = maker(**args)
        except ZooError:
            raise
        except Exception as error:
            raise explain_failure(env, maker, args, error) from error
        if not is_pettingzoo(game):
            raise InputError(
                f"The environment's callable gave a {type(game).__name__}. It must give a PettingZoo ParallelEnv or "
                "AECEnv; for a Gymnasium environment, leave --env-factory pettingzoo out."
            )
        return World(game)
