"""The bodies of a saved run with several agents, ready to be played together."""

import collections
import contextlib
from typing import Any

from zoo_core.api import InputError, Policy
from zoo_core.envs.source import Source
from zoo_core.inference.players import PolicyPlayer, among_opponents
from zoo_core.inference.saved_policy import SavedPolicy
from zoo_core.settings.changes import changed, inherited
from zoo_core.settings.examining import Examiner
from zoo_core.settings.roster import RANDOM
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.trust import check_saved


def is_league(folder: RunFolder) -> bool:
    return folder.record.is_file() and not folder.policy.exists() and bool(folder.read_settings().get("roster"))


def open_bodies(
    folder: RunFolder, env: Any, env_args: dict[str, object], trust_code: bool
) -> tuple[dict[str, dict[str, tuple[Policy, Source]]], int]:
    """By agent and then by environment, the final policy and where it plays; and the cap on an episode."""
    saved, trusted = folder.read_settings(), trust_code or folder.is_own
    chosen = env if any(entry["name"] == env for entry in saved["roster"]["envs"]) else None
    changes = {"eval_env_args": env_args} | ({} if env is None or chosen else {"env": env})
    check_saved(inherited(saved, changes), folder.path, trusted)
    settings = RunSettings.parse(changed(saved, changes))
    assert settings.roster is not None
    sources: dict[str, dict[str, Source]] = {}
    players, bodies = {}, settings.bodies()
    with contextlib.ExitStack() as closing:
        examiners = collections.defaultdict[str, Examiner](lambda: closing.enter_context(Examiner()))
        for agent in (agent for agent in settings.roster.agents if agent.policy != RANDOM):
            if not (path := folder.policy_of(name := str(agent.name))).exists():
                raise InputError(f"{folder.path} has no policy of {name} yet. Wait for its first checkpoint.")
            file = read_policy(path)
            for where, own in ((where, own) for where, own in bodies[name].items() if chosen in (None, where)):
                opened = SavedPolicy(file.for_env(own.env if agent.policy else where), trusted, {})
                own = own.replace(env_args=own.env_args | own.eval_env_args)
                sources.setdefault(name, {})[where] = opened.examine(own, examiners[where])
                players[name] = PolicyPlayer(opened.policy, settings.accel)
    learning = [str(agent.name) for agent in settings.roster.agents if agent.algorithm and agent.name in sources]
    seated = {name: among_opponents(name, sources, players) for name in learning}
    played = {name: {where: (players[name].policy, own) for where, own in seated[name].items()} for name in learning}
    return played, settings.eval_max_steps or 1
