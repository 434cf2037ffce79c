"""The bodies of a saved run with several agents, ready to be played together."""

from zoo_core.api import InputError, Policy
from zoo_core.api.errors import unknown
from zoo_core.envs.source import Source
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.league.plan import plan_league
from zoo_core.runs.players import PolicyPlayer
from zoo_core.runs.policy_file import read_policy
from zoo_core.runs.settings import RunSettings
from zoo_core.runs.trust import check_saved


def is_league(folder: RunFolder) -> bool:
    return folder.record.is_file() and not folder.policy.exists() and bool(folder.read_settings().get("roster"))


def open_bodies(
    folder: RunFolder, env: str | None, env_args: dict[str, object], trust_code: bool
) -> tuple[dict[str, dict[str, tuple[Policy, Source]]], int]:
    """By agent and then by environment, the final policy and where it plays; and the cap on an episode."""
    saved = folder.read_settings()
    check_saved(saved, folder.path, trust_code or not folder.downloaded.exists())
    plan = plan_league(RunSettings.parse({**saved, "device": "cpu"}), folder)
    if env is not None and env not in (names := [str(entry.name) for entry in plan.roster.envs]):
        raise unknown("environment of this run:", str(env), names)
    bodies = {}
    for name, plans in plan.learners.items():
        if not folder.policy_of(name).exists():
            raise InputError(f"{folder.path} has no policy of {name} yet. Wait for its first checkpoint.")
        policy = (plan.players.get(name) or PolicyPlayer.untrained(next(iter(plans.values())))).policy
        policy.load_state_dict(read_policy(folder.policy_of(name)).weights)
        bodies[name] = {
            env_name: (policy, own.source.for_evaluation(own.settings.eval_env_args | env_args))
            for env_name, own in plans.items()
            if env in (None, env_name)
        }
    return {name: own for name, own in bodies.items() if own}, plan.settings.eval_max_steps or 1
