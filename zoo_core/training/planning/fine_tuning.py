"""Starting from the weights of a saved policy."""

import logging
from fnmatch import fnmatchcase
from pathlib import Path

from zoo_core.api import ActorCriticConfig, Config, InputError
from zoo_core.envs.readings import DECLARED
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.run import RunSettings
from zoo_core.settings.urls import is_url
from zoo_core.storage.policy_file import read_policy
from zoo_core.storage.trust import check_saved

_log = logging.getLogger("zoo")


def with_saved_network(settings: RunSettings) -> RunSettings:
    """The settings with the network that the weights of `init_from` belong to, unless the user chose another."""
    if (location := settings.init_from) is None:
        return settings
    if is_url(location):
        raise InputError("--init-from takes a file or a folder on this machine, not a URL. Download the policy first.")
    file = read_policy(location)
    config = Algorithm.find(settings.algorithm).config_class
    inherited = network_fields(config) - settings.config.keys()
    saved = {"read_as": [DECLARED], **file.description["config"]}  # format 1 saved none
    network = {key: value for key, value in saved.items() if key in inherited}
    check_saved({"config": network}, file.path, file.trusted)
    if (afresh := settings.init_except) is None:
        bases = reversed(config.__mro__)  # so that a subclass may name another weight
        weights = {key: name for base in bases for key, name in vars(base).get("initial_weights", {}).items()}
        afresh = tuple(name for key, name in weights.items() if key in settings.config)
    else:
        for pattern in afresh:
            if not any(fnmatchcase(name, pattern) for name in file.weights):
                _log.warning(
                    f"{pattern!r} in init_except matches none of the saved weights: {', '.join(file.weights)}."
                )
    location = str(Path(location).expanduser().resolve())
    return settings.replace(config=network | settings.config, init_from=location, init_except=afresh)


def network_fields(config: type[Config]) -> set[str]:
    """Those that the class and its bases declare. Of a class that declares none, those named as `ActorCritic`'s."""
    declaring = [base for base in config.__mro__ if issubclass(base, Config) and "network_fields" in vars(base)]
    undeclared = set(config.model_fields).difference(*(base.model_fields for base in declaring))
    return (undeclared & set(ActorCriticConfig.model_fields)).union(*(base.network_fields for base in declaring))
