"""Starting from the weights of a saved policy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.api import ActorCriticConfig, InputError
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings
from zoo_core.settings.urls import is_url
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.trust import check_saved


def fine_tuning(settings: RunSettings, location: str) -> tuple[RunSettings, Mapping[str, Any]]:
    """The first weights, and the settings with the network that they belong to, unless the user chose another."""
    if is_url(location):
        raise InputError("--init-from takes a file or a folder on this machine, not a URL. Download the policy first.")
    file = read_policy(location)
    known = Algorithm.find(settings.algorithm).config_class.model_fields
    network = {
        key: value
        for key, value in file.description["config"].items()
        if key in ActorCriticConfig.model_fields and key in known and key not in settings.config
    }
    check_saved({"config": network}, file.path, file.trusted)
    changed = settings.replace(config=network | settings.config, init_from=str(Path(location).expanduser().resolve()))
    return changed, file.weights
