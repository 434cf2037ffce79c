"""Applies what a user passes to a resume or an evaluation over a run's saved settings."""

import copy
from collections.abc import Mapping
from typing import Any

from zoo_core.api import InputError, unknown
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings

_OF_ENVS = ("env", "env_args", "eval_env_args", "preprocess")


def changed(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change may name an algorithm's setting directly, as in `encoder=`."""
    values = copy.deepcopy(dict(saved))
    if roster := values["roster"]:
        RunSettings.parse({"roster": roster})  # names any damage before it is walked
    configs = configs_in(values)
    direct = {
        key for key in changes.keys() - RunSettings.model_fields.keys() if any(key in c for c in configs.values())
    }
    config = {key: changes[key] for key in direct} | dict(changes.get("config") or {})
    changes = {key: value for key, value in changes.items() if key not in direct and key != "config"}
    if changes.get("address") or ("workers" in changes and saved["executor"] == "inline"):
        changes.setdefault("executor", None)
    if not roster:
        return values | changes | {"config": values["config"] | config}
    if fixed := changes.keys() & {"agents", "envs", "bodies"}:
        raise InputError(f"A run with several agents resumes with the `{min(fixed)}` that it had. Leave that out.")
    if config:
        _change_configs(configs, config, {agent["name"]: _settings_of(agent) for agent in roster["agents"]})
    _change_envs(roster, changes)
    return values | {key: value for key, value in changes.items() if key not in _OF_ENVS}


def configs_in(saved: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By agent."""
    roster = saved["roster"]
    return {agent["name"]: agent["config"] for agent in roster["agents"]} if roster else {"": saved["config"]}


def inherited(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The saved settings that the changes leave in force, which is all that has to be trusted."""
    blanks = {
        key: dict.fromkeys(value) if isinstance(value, Mapping) and key != "roster" else None
        for key, value in changes.items()
    }
    return changed(saved, blanks)


def _settings_of(agent: Mapping[str, Any]) -> set[str]:
    """With any that its algorithm has gained since the run began. Local code is not yet trusted here."""
    algorithm = agent.get("algorithm")
    is_installed = isinstance(algorithm, str) and installed().providers("algorithm", algorithm)
    return {*agent["config"], *(Algorithm.find(algorithm).config_class.model_fields if is_installed else ())}


def _change_configs(
    configs: Mapping[str, dict[str, Any]], changes: Mapping[str, Any], known: Mapping[str, set[str]]
) -> None:
    """`KEY` is for every agent that has that setting, and `AGENT.KEY`, which wins, for one."""
    for path in sorted(changes, key=lambda path: "." in path):
        name, _, key = path.rpartition(".")
        if name and name not in configs:
            raise unknown("agent of this run:", name, configs)
        chosen = [name] if name else list(configs)
        if key not in (offered := set[str]().union(*(known[agent] for agent in chosen))):
            raise unknown(f"setting of {name or 'these agents'}:", key, offered)
        for agent in (agent for agent in chosen if key in known[agent]):
            configs[agent][key] = changes[path]


def _change_envs(roster: dict[str, Any], changes: Mapping[str, Any]) -> None:
    envs = {entry["name"]: entry for entry in roster["envs"]}
    if "env" in changes:
        if not isinstance(given := changes["env"], Mapping) and len(envs) > 1:
            names = ", ".join(envs)
            raise InputError(f"This run has several environments: {names}. From Python, pass env={{NAME: ENV}}.")
        for name, env in (given if isinstance(given, Mapping) else dict.fromkeys(envs, given)).items():
            if name not in envs:
                raise unknown("environment of this run:", str(name), envs)
            envs[name]["env"] = env
    for entry in envs.values():
        entry |= {key: entry[key] | dict(changes.get(key) or {}) for key in ("env_args", "eval_env_args")}
    if "preprocess" in changes:
        for entry in (*envs.values(), *roster["bodies"]):
            entry["preprocess"] = changes["preprocess"]


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of whatever differs, by dotted key."""
    old, new = by_dotted_key(before), by_dotted_key(after)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def by_dotted_key(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A table in a list, such as an agent, goes by its name or else its position."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
            names = [item.get("name") for item in value]
            named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
            value = dict(zip(names if named else range(len(value)), value, strict=True))
        flat |= by_dotted_key(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
