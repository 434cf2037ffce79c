"""`policy.safetensors`: the weights, and as metadata everything else that acting takes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from zoo_core.api import InputError, Policy
from zoo_core.envs.spaces import to_data
from zoo_core.registry import references
from zoo_core.settings.plan import BodyPlan
from zoo_core.settings.run import plain, plain_arguments
from zoo_core.storage.files import FORMAT_VERSION, atomic_write, check_format
from zoo_core.storage.folder import RunFolder

_KEY = "zoo"
_FIELDS = {
    **dict.fromkeys(("algorithm", "env", "env_factory"), str),
    **dict.fromkeys(("config", "env_args", "observation_space", "action_space"), dict),
    **dict.fromkeys(("preprocess", "log_info", "ids"), list),
    **dict.fromkeys(("frames", "masked", "max_steps"), int),
}


@dataclass(frozen=True)
class PolicyFile:
    path: Path | str
    description: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    trusted: bool
    """Whether it was opened as part of a run folder of the user's own."""
    env_name: str | None = None
    """Which of its several environments `for_env` has chosen."""

    @property
    def envs(self) -> list[str]:
        """The names of its environments, if it has several."""
        return list(self.description.get("envs", ()))

    def for_env(self, env: Any) -> "PolicyFile":
        """A policy of several environments as that of one, which is given by its name or as to `zoo train`."""
        if not self.envs:
            return self
        envs = self.description["envs"]
        short = references.short_name
        found = [name for name in envs if name == env] or [n for n in envs if short(envs[n]["env"]) == short(env)]
        if len(found) != 1:
            raise InputError(f"{self.path} is for several environments. Choose one with --env: {', '.join(envs)}.")
        return replace(self, description={**self.description, **envs[found[0]], "envs": {}}, env_name=found[0])


def save_policy(path: Path, policy: Policy, bodies: Mapping[str, BodyPlan], steps: int, run: str | None) -> None:
    """`bodies` has a plan for each environment that the policy is for, and `run` is its run's identity."""
    with atomic_write(path) as file:
        file.write(policy_bytes(policy, describe_policy(bodies, steps, run)))


def describe_policy(bodies: Mapping[str, BodyPlan], steps: int, run: str | None = None) -> dict[str, Any]:
    plan = next(iter(bodies.values()))
    description = {
        "format": FORMAT_VERSION,
        "algorithm": plan.algorithm.reference,
        "config": plain(plan.config),
        **_describe_env(plan),
        "max_steps": plan.settings.eval_max_steps,
        "log_info": plan.settings.log_info,
        "steps": steps,
        "run": run,
    }
    if len(bodies) > 1:
        description["envs"] = {name: _describe_env(own) for name, own in bodies.items()}
    return description


def policy_bytes(policy: Policy, description: Mapping[str, Any]) -> bytes:
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in policy.state_dict().items()}
    return safetensors.torch.save(weights, {_KEY: json.dumps({**description, "value_unit": policy.value_unit})})


def _describe_env(plan: BodyPlan) -> dict[str, Any]:
    settings, source = plan.settings, plan.source
    return {
        "env": "" if settings.env is None else plain(settings.env),
        "env_args": plain_arguments({**settings.env_args, **settings.eval_env_args}),
        "env_factory": plain(settings.env_factory),
        "ids": list(settings.ids),
        "max_agents": settings.max_agents,
        "preprocess": [link.text for link in plan.chain],
        "observation_space": to_data(source.observations.space),
        "action_space": to_data(source.actions.space),
        "frames": source.spaces.observation.frames,
        "masked": source.spaces.action.masked,
    }


def read_policy(location: str | Path) -> PolicyFile:
    """Open a policy file, or a run folder's final policy (its best, while there is no final one)."""
    path, trusted = Path(location).expanduser(), False
    if whole_run := path.is_dir():
        folder = RunFolder(path)
        if (several := folder.policies()) and not folder.policy.exists():
            names = ", ".join(file.name for file in several)
            raise InputError(f"{path} has a policy for each agent. Give one of its files: {names}.")
        path = folder.policy if folder.policy.exists() or not folder.best.exists() else folder.best
        trusted = folder.is_own
    if not path.is_file():
        raise InputError(f"There is no policy at {path}. Give a run's folder or a .safetensors file from one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = dict(json.loads((file.metadata() or {}).get(_KEY, "{}")))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a policy file ({error}). Get a fresh copy.") from error
    check_format(description.get("format"), path)
    envs = description.get("envs", {})
    if not (isinstance(envs, dict) and all(isinstance(own, dict) and "env" in own for own in envs.values())):
        raise InputError(f"{path} is damaged: its environments cannot be read. Get a fresh copy.")
    views = [description, *(description | own for own in envs.values())]
    if missing := {key for key, kind in _FIELDS.items() for view in views if not isinstance(view.get(key), kind)}:
        raise InputError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}. Get a fresh copy.")
    return PolicyFile(path, _within_its_run(description, path, whole_run), weights, trusted)


def _within_its_run(description: dict[str, Any], path: Path, whole_run: bool) -> dict[str, Any]:
    """The record beside a policy says where its project has moved, and whether the policy is that run's at all."""
    folder = RunFolder(path.parent)
    try:
        folder.read_record()
    except InputError:
        return description
    if whole_run:
        folder.require_own(description.get("run"), path)
    return folder.relocated(description) if description.get("run") == folder.identity else description
