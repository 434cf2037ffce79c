"""Plans the agents that do not learn, and checks that no id is played twice."""

import dataclasses
from collections.abc import Hashable, Mapping
from pathlib import Path

from zoo_core.api import InputError
from zoo_core.inference.saved_policy import SavedPolicy
from zoo_core.settings.examining import Examiner
from zoo_core.settings.plan import FrozenPlan
from zoo_core.settings.roster import RANDOM, AgentEntry
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import PolicyFile, read_policy
from zoo_core.training.planning.agents import in_body
from zoo_core.training.planning.roster import Agents, worlds_of


def plan_frozen(
    settings: RunSettings, learning: Agents, examiners: Mapping[str, Examiner], begun: RunFolder | None
) -> dict[str, FrozenPlan]:
    frozen, worlds, everyone = {}, worlds_of(learning), settings.bodies()
    owners: dict[tuple[str, Hashable], str] = {}
    for agent in settings.roster.agents if settings.roster else ():
        name, sources = str(agent.name), {}
        bodies = {env: own for env, own in everyone[name].items() if env in worlds}
        if agent.policy is not None and not bodies:
            raise InputError(f"{name} does not learn, and has no multi-agent environment to play in. Remove it.")
        for env, own in bodies.items():
            with in_body(name, env):
                claimed = examiners[env].ids_matching(own.ids)
                if agent.policy not in (None, RANDOM):
                    file = _file(agent, begun)
                    saved = SavedPolicy(file.for_env(own.env), file.trusted, {})
                    sources[env] = saved.examine(own, examiners[env])
                    frozen[name] = FrozenPlan(saved.policy, Path(file.path).read_bytes(), sources)
            for played in (played for played in claimed if owners.setdefault((env, played), name) != name):
                raise InputError(
                    f"In {env}, {owners[env, played]} and {name} would both play {played}. Give each `ids` of its "
                    f'own, as in ids = "{played}".'
                )
    return frozen


def _file(agent: AgentEntry, begun: RunFolder | None) -> PolicyFile:
    name = str(agent.name)
    kept = next(filter(Path.exists, (begun.initial_of(name), begun.policy_of(name)) if begun else ()), None)
    if begun is None or kept is None:
        file = read_policy(str(agent.policy))
        # One agent of the user's own run can only be named by its file.
        return dataclasses.replace(file, trusted=RunFolder(Path(file.path).parent).is_own)
    return dataclasses.replace(read_policy(kept), trusted=begun.is_own)
