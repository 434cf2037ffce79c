"""`policy.safetensors`: the weights, and as metadata everything else that acting takes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from zoo_core.api import InputError, Policy
from zoo_core.envs.spaces import to_data
from zoo_core.runs.files import FORMAT_VERSION, atomic_write, check_format
from zoo_core.runs.folder import RunFolder
from zoo_core.runs.plan import Plan
from zoo_core.runs.settings import plain, plain_arguments

_KEY = "zoo"
_FIELDS = {
    **dict.fromkeys(("algorithm", "env", "env_factory"), str),
    **dict.fromkeys(("config", "env_args", "observation_space", "action_space"), dict),
    **dict.fromkeys(("preprocess", "log_info"), list),
    **dict.fromkeys(("frames", "masked", "max_steps"), int),
}


@dataclass(frozen=True)
class PolicyFile:
    path: Path | str
    description: Mapping[str, Any]
    weights: Mapping[str, Tensor]
    trusted: bool
    """Whether it was opened as part of a run folder of the user's own."""


def save_policy(path: Path, policy: Policy, plan: Plan, steps: int) -> None:
    settings, source = plan.settings, plan.source
    description = {
        "format": FORMAT_VERSION,
        "algorithm": plan.algorithm.reference,
        "config": plain(plan.config),
        "env": plain(settings.env),
        "env_args": plain_arguments({**settings.env_args, **settings.eval_env_args}),
        "env_factory": plain(settings.env_factory),
        "preprocess": [link.text for link in plan.chain],
        "observation_space": to_data(source.observations.space),
        "action_space": to_data(source.actions.space),
        "frames": source.spaces.observation.frames,
        "masked": source.spaces.action.masked,
        "max_steps": settings.eval_max_steps,
        "log_info": settings.log_info,
        "steps": steps,
    }
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in policy.state_dict().items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(weights, {_KEY: json.dumps(description)}))


def read_policy(location: str | Path) -> PolicyFile:
    """Open a policy file, or a run folder's final policy (its best, while there is no final one)."""
    path, trusted = Path(location).expanduser(), False
    if path.is_dir():
        folder = RunFolder(path)
        path = folder.policy if folder.policy.exists() or not folder.best.exists() else folder.best
        trusted = folder.record.exists() and not folder.downloaded.exists()
    if not path.is_file():
        raise InputError(f"There is no policy at {path}. Give a run's folder or a .safetensors file from one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = dict(json.loads((file.metadata() or {}).get(_KEY, "{}")))
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not a policy file ({error}). Get a fresh copy.") from error
    check_format(description.get("format"), path)
    if missing := [key for key, kind in _FIELDS.items() if not isinstance(description.get(key), kind)]:
        raise InputError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}. Get a fresh copy.")
    return PolicyFile(path, description, weights, trusted)
