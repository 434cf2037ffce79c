"""The settings that callbacks have changed.

They belong to the checkpoint. `run.json` keeps the settings that the user gave, which are alike for all the seeds of a
trial, and lists these among its changes.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from zoo_core.api import Config, InputError, unknown
from zoo_core.settings.run import RunSettings, plain
from zoo_core.training.agent import LearningAgent

_log = logging.getLogger("zoo")
MOST_LISTED = 1000
"""Past this many, a change is merged into the last one of its setting."""


class LiveSettings:
    def __init__(self, agents: Mapping[str, LearningAgent]) -> None:
        self._agents = agents
        self._given = {name: agent.given_config for name, agent in agents.items()}
        self._values: dict[str, dict[str, Any]] = {name: {} for name in agents}
        self.changes: list[dict[str, Any]] = []
        """As `run.json` lists them."""

    def change(self, agents: Sequence[LearningAgent], settings: Mapping[str, Any], step: int, by: str) -> None:
        """For every agent that has the setting. Nothing changes unless all of it can."""
        known = {key for agent in agents for key in type(agent.plan.config).model_fields}
        for key in settings.keys() - known:
            if key in RunSettings.model_fields:
                raise InputError(f"A callback can change only the algorithm's settings, and {key} is the run's.")
            raise unknown("setting", key, known)
        for agent, values in [(agent, _checked(agent, settings)) for agent in agents]:
            for key, value in values.items():
                if value != (old := getattr(agent.plan.config, key)):
                    self._apply(agent, key, value)
                    path = f"roster.agents.{agent.name}.config.{key}" if agent.name else f"config.{key}"
                    self._list({"step": step, "key": path, "from": plain(old), "to": plain(value), "callback": by})

    def state_dict(self) -> dict[str, Any]:
        values = {
            name: {key: (self._given[name][key], value) for key, value in own.items()}
            for name, own in self._values.items()
        }
        return {"values": values, "changes": self.changes}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A setting that the user has changed since wins."""
        self.changes = list(state["changes"])
        for name, own in state["values"].items():
            kept = {key: value for key, (given, value) in own.items() if given == self._given[name].get(key)}
            for key, value in _checked(self._agents[name], kept).items():
                self._apply(self._agents[name], key, value)
                _log.info(f"{key}{f' of {name}' if name else ''} is {plain(value)}, as a callback set it.")

    def _apply(self, agent: LearningAgent, key: str, value: Any) -> None:
        # In place, since a trainer shares its config with its parts.
        for config in (agent.plan.config, agent.trainer.config):
            vars(config)[key] = value
        self._values[agent.name][key] = plain(value)

    def _list(self, change: dict[str, Any]) -> None:
        for earlier in reversed(self.changes) if len(self.changes) >= MOST_LISTED else ():
            if earlier["key"] == change["key"]:
                earlier |= {"to": change["to"], "last_step": change["step"]}
                return
        self.changes.append(change)


def _checked(agent: LearningAgent, settings: Mapping[str, Any]) -> dict[str, Any]:
    config: Config = agent.plan.config
    fields, algorithm = type(config).model_fields, agent.plan.algorithm.spec.name
    live = [key for name in agent.trainer.live_settings for key in (name, f"{name}_schedule") if key in fields]
    own = {key: plain(value) for key, value in settings.items() if key in fields}
    for key in (key for key in own if key not in live and own[key] != plain(getattr(config, key))):
        others = f"only {', '.join(live)}" if live else "no setting, since its trainer names no `live_settings`"
        raise InputError(
            f"{key} cannot change while {algorithm} trains. A callback can change {others}. For the rest, stop the run "
            "and use `zoo resume --set`."
        )
    parsed = type(config).parse({**dict(config), **{key: settings[key] for key in own}}, algorithm)
    return {key: getattr(parsed, key) for key in own if key in live}
