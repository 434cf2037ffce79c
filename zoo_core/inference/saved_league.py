"""The bodies of a saved run with several agents, ready to be played together."""

from typing import Any

from zoo_core.api import InputError, Policy
from zoo_core.envs.source import Source
from zoo_core.inference.players import PolicyPlayer
from zoo_core.settings.roster import with_envs, without_passed
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.trust import check_saved
from zoo_core.training.planning.league import plan_league


def is_league(folder: RunFolder) -> bool:
    return folder.record.is_file() and not folder.policy.exists() and bool(folder.read_settings().get("roster"))


def open_bodies(
    folder: RunFolder, env: Any, env_args: dict[str, object], trust_code: bool
) -> tuple[dict[str, dict[str, tuple[Policy, Source]]], int]:
    """By agent and then by environment, the final policy and where it plays; and the cap on an episode."""
    saved = folder.read_settings()
    roster, chosen = saved["roster"], None
    if any(entry["name"] == env for entry in roster["envs"]):
        chosen = env
    elif env is not None:
        roster = with_envs(roster, env)
    check_saved({**saved, "roster": without_passed(saved["roster"], roster)}, folder.path, trust_code or folder.is_own)
    plan = plan_league(RunSettings.parse({**saved, "roster": roster, "device": "cpu"}), folder)
    bodies = {}
    for name, plans in plan.learners.items():
        if not folder.policy_of(name).exists():
            raise InputError(f"{folder.path} has no policy of {name} yet. Wait for its first checkpoint.")
        policy = (plan.players.get(name) or PolicyPlayer.untrained(next(iter(plans.values())))).policy
        policy.load_state_dict(read_policy(folder.policy_of(name)).weights)
        bodies[name] = {
            env_name: (policy, own.source.for_evaluation(own.settings.eval_env_args | env_args))
            for env_name, own in plans.items()
            if chosen in (None, env_name)
        }
    return {name: own for name, own in bodies.items() if own}, plan.settings.eval_max_steps or 1
