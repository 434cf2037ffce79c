"""Checks a roster before its bodies are planned, and writes what was chosen for them back into it."""

import re
from collections.abc import Mapping
from pathlib import Path

from zoo_core.api import InputError
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.plan import DEFAULTS, STEPS_AN_EPISODE, BodyPlan
from zoo_core.settings.roster import RANDOM, AgentEntry, BodyEntry, Roster
from zoo_core.settings.run import RunSettings, plain

Agents = Mapping[str, Mapping[str, BodyPlan]]
_NOT_WITH_A_ROSTER = {
    "env": "List it under `envs`.",
    "algorithm": "Give each agent its own.",
    "init_from": "Give it to an agent.",
    "init_except": "Give it to an agent.",
    "ids": "Give them to an agent or a body.",
    "dataset": "Train on it alone first, and give that run to an agent as `init_from`.",
}


def completed(settings: RunSettings) -> RunSettings:
    """With a name for every entry of the roster, and the budget that its environments fall back on."""
    if (roster := settings.roster) is None:
        if settings.algorithm is None or (settings.env is None and settings.dataset is None):
            raise InputError("A run needs an algorithm and an environment or a dataset, or `agents` and `envs`.")
        return settings
    for key, remedy in _NOT_WITH_A_ROSTER.items():
        if getattr(settings, key):
            raise InputError(f"A run with `agents` takes no `{key}`. {remedy}")
    agents = [agent.model_copy(update={"name": agent.name or _slug(_own_name(agent))}) for agent in roster.agents]
    envs = [env.model_copy(update={"name": env.name or _slug(references.short_name(env.env))}) for env in roster.envs]
    for key, names in (("agents", [agent.name for agent in agents]), ("envs", [env.name for env in envs])):
        folded = [str(name).lower() for name in names]  # some file systems ignore case
        if twice := [name for name in folded if folded.count(name) > 1]:
            raise InputError(f"Two of `{key}` are called {twice[0]}. Give each its own `name`.")
    roster = roster.model_copy(update={"agents": tuple(agents), "envs": tuple(envs)})
    return settings.replace(roster=roster, steps=settings.steps or DEFAULTS["steps"])


def learning_bodies(settings: RunSettings) -> dict[str, dict[str, RunSettings]]:
    """By agent and then by environment, the settings of a run of that body alone."""
    bodies = settings.bodies()
    if (roster := settings.roster) is None:
        return bodies
    learning = {str(agent.name): bodies[str(agent.name)] for agent in roster.agents if agent.algorithm is not None}
    for name in (name for name, own in learning.items() if not own):
        raise InputError(f"{name} has no body. Give it one in `bodies`, or remove it.")
    for env in (env for env in roster.envs if not any(env.name in own for own in learning.values())):
        raise InputError(f"No agent learns in {env.name}. Give one a body there, or remove it.")
    return learning


def worlds_of(agents: Agents) -> set[str]:
    """The names of the multi-agent environments."""
    return {env for plans in agents.values() for env, plan in plans.items() if isinstance(plan.source, WorldSource)}


def resolved(settings: RunSettings, agents: Agents) -> RunSettings:
    """The run's settings with all that was chosen for its bodies, so that planning them again chooses nothing."""
    if (roster := settings.roster) is None:
        return agents[""][""].settings
    entries, envs, bodies = [], {env.name: env for env in roster.envs}, []
    worlds, wanted = worlds_of(agents), settings.bodies()
    for agent in roster.agents:
        plans = agents.get(name := str(agent.name), {})
        paths = {key: _absolute(path) for key in ("policy", "init_from") if (path := getattr(agent, key))}
        chosen = [plan.settings for plan in plans.values()]
        config = {"config": chosen[0].config, "init_except": chosen[0].init_except, "preset": "none"} if plans else {}
        entries.append(agent.model_copy(update=paths | config))
        # In the order in which they train, which is also that of a checkpoint's clocks and environments.
        for env, own in wanted[name].items():
            if plan := plans.get(env):
                chain = tuple(link.item for link in plan.chain)
                bodies.append(BodyEntry(agent=name, env=env, ids=plan.settings.ids, preprocess=chain))
                keys = ("env_args", "eval_env_args", "max_agents")
                envs[env] = envs[env].model_copy(update={key: getattr(own, key) for key in keys})
            elif env in worlds:
                bodies.append(BodyEntry(agent=name, env=env, ids=own.ids, preprocess=None))
    roster = Roster(agents=tuple(entries), envs=tuple(envs.values()), bodies=tuple(bodies))
    # The defaults for the entries are now in the entries.
    return settings.replace(roster=roster, preset="none", config={}, env_args={}, eval_env_args={}, preprocess=None)


def nominal_steps(settings: RunSettings) -> int:
    if settings.roster is None:
        return settings.steps or 0
    envs = [env for agent, env, _ in settings.roster.placed() if agent.algorithm is not None]
    return sum(env.step_budget(settings.steps) or (env.episodes or 1) * STEPS_AN_EPISODE for env in envs)


def _own_name(agent: AgentEntry) -> str:
    if agent.policy is not None:
        return RANDOM if agent.policy == RANDOM else "frozen"
    return Algorithm.find(agent.algorithm).spec.name


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-_")[:64] or "unnamed"


def _absolute(path: str) -> str:
    return path if path == RANDOM else plain(Path(path).expanduser())
