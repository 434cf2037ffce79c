"""PettingZoo's parallel and turn-based interfaces behind one of our own."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium

from zoo_core.api import EnvFactory, InputError, RunError, ZooError
from zoo_core.api.errors import import_extra
from zoo_core.envs.gymnasium_factory import explain_failure, is_pettingzoo, resolve

StepResult = tuple[Any, float, bool, bool, dict[str, Any]]
"""What a step gave one agent: its observation, reward, terminated, truncated and info."""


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

    @property
    def render_mode(self) -> str | None:
        return getattr(self.game.unwrapped, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.game.unwrapped.render_mode = mode

    def spaces_of(self, name: Hashable) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.game.observation_space(name), self.game.action_space(name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        first = self.game.reset(seed=seed) if options is None else self.game.reset(seed=seed, options=options)
        if self.turn_based:
            return self._next_turn()
        if not (isinstance(first, tuple) and len(first) == 2):
            raise InputError("The environment does not return (observations, infos) from reset(). Make it do so.")
        return self._of_all((), first[0], {}, {}, {}, first[1])

    def step(self, actions: Any) -> Any:
        if self.turn_based:
            self.game.step(*actions.values())
            return self._next_turn()
        return self._of_all(actions, *self.game.step(actions))

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _next_turn(self) -> dict[Hashable, StepResult]:
        game, results = self.game, {}
        while game.agents:
            observation, reward, terminated, truncated, info = game.last()
            results[game.agent_selection] = (observation, reward, terminated, truncated, info or {})
            if not (terminated or truncated):
                break
            game.step(None)
        return results

    def _of_all(self, acted: Any, *by_agent: Mapping[Hashable, Any]) -> dict[Hashable, StepResult]:
        observations, rewards, terminations, truncations, infos = by_agent
        alive, results = dict.fromkeys(self.game.agents), {}
        for name in dict.fromkeys(acted) | alive:
            if name not in observations:
                raise RunError(
                    f"The environment gave no observation for {name!r}. Give one for every agent that acted in the "
                    "step, also if it died, and for every agent in `agents`."
                )
            truncated = bool(truncations.get(name))
            terminated = bool(terminations.get(name)) or not (truncated or name in alive)
            results[name] = (observations[name], rewards.get(name, 0.0), terminated, truncated, infos.get(name) or {})
        return results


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
