"""The saved policies that a run starts from. It keeps copies, since their own runs may train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from zoo_core.api import InputError
from zoo_core.settings.plan import RunPlan
from zoo_core.storage.files import atomic_write
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.record import digest


@dataclass(frozen=True)
class StartingPolicy:
    data: bytes
    entry: Mapping[str, Any]
    """For `started_from` in the run's record."""

    @property
    def weights(self) -> dict[str, Tensor]:
        return safetensors.torch.load(self.data)


def read_starting_policies(
    plan: RunPlan, folder: RunFolder, recorded: Sequence[Mapping[str, Any]] = ()
) -> dict[str, StartingPolicy]:
    """By agent: those of `init_from` and the frozen ones. A run that starts again must find those that it recorded."""
    sources = {name: next(iter(bodies.values())).settings.init_from for name, bodies in plan.agents.items()}
    roster = plan.settings.roster
    sources |= {str(each.name): each.policy for each in (roster.agents if roster else ()) if each.name in plan.frozen}
    digests = {entry["agent"] or "": entry["sha256"] for entry in recorded}
    found = {}
    for name, source in ((name, source) for name, source in sources.items() if source):
        file = read_policy(kept if (kept := folder.initial_of(name)).exists() else source)
        data = plan.frozen[name].file if name in plan.frozen else Path(file.path).read_bytes()
        if digests.get(name, digest(data)) != digest(data):
            raise InputError(
                f"{file.path} has changed since this run started from it. Put the old one back, or begin a new run."
            )
        origin = {key: file.description.get(key) for key in ("run", "steps")}
        entry = {"agent": name or None, "file": str(file.path), "sha256": digest(data), **origin}
        found[name] = StartingPolicy(data, entry)
    return found


def keep_copies(policies: Mapping[str, StartingPolicy], folder: RunFolder) -> None:
    for name, policy in policies.items():
        if not (path := folder.initial_of(name)).exists():
            with atomic_write(path) as file:
                file.write(policy.data)
