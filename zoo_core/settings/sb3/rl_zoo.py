"""Reads a hyperparameter file of RL Baselines3 Zoo as a preset."""

import re
from collections.abc import Mapping
from typing import Any

from zoo_core.api import AlgorithmSpec
from zoo_core.api.errors import unknown
from zoo_core.registry import references
from zoo_core.registry.text import format_call
from zoo_core.settings.sb3.translation import Translation, class_name

_MARKS = {"n_timesteps", "policy"}
_ATARI_OPTIONS = {
    "noop_max": "noop_max",
    "frame_skip": "frame_skip",
    "screen_size": "size",
    "terminal_on_life_loss": "life_loss",
    "clip_reward": "clip_rewards",
}


def is_rl_zoo(document: Mapping[str, Any], own_fields: Mapping[str, Any]) -> bool:
    """Whether it is a table of entries by environment, or one such entry."""
    if document.keys() & own_fields.keys():
        return False
    if all(isinstance(entry, dict) for entry in document.values()):
        return any(
            _MARKS & entry.keys() or re.search(r"-v\d+$|^(atari|default)$", name) for name, entry in document.items()
        )
    return bool(_MARKS & document.keys())


def as_preset(document: Mapping[str, Any], spec: AlgorithmSpec, env_id: str) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `Preset`, and what the user should be told about them."""
    entry, notes = _entry_for(document, env_id)
    steps, wrappers, frames = (entry.pop(name, None) for name in ("n_timesteps", "env_wrapper", "frame_stack"))
    chain, missing = _chain(wrappers, frames)
    if arguments := entry.pop("env_kwargs", None):
        missing.append(f"env_kwargs={arguments} (pass them with --env-arg)")
    config_class, mapping = references.load(spec.config), references.load(spec.sb3)
    translation = Translation(entry, config_class.model_fields, mapping)
    config_class.parse(translation.config, spec.name)
    if missing := [*missing, *translation.missing]:
        notes.append(f"these have no equivalent, and are left out: {'; '.join(missing)}")
    if mapping is None:
        notes.append(f"{spec.name} has no counterpart in Stable-Baselines3, so settings left unset keep our defaults")
    return {"config": translation.config, "steps": steps, "preprocess": chain or None}, notes + translation.differences


def _entry_for(document: Mapping[str, Any], env_id: str) -> tuple[dict[str, Any], list[str]]:
    if _MARKS & document.keys():
        return dict(document), []
    name = env_id.rpartition(":")[2]
    if name in document:
        return dict(document[name]), []
    if "atari" in document and re.match(r"ALE/|\w+(NoFrameskip|Deterministic)-v\d$", name):
        return dict(document["atari"]), []
    others = [key for key in document if _unversioned(key) == _unversioned(name)]
    others = others or [key for key in document if key == "default"]
    is_registered_id = re.search(r"-v\d+$", name)
    if not (others := others or (list(document) if len(document) == 1 and not is_registered_id else [])):
        raise unknown("entry", name or "for this environment", document, "Add one, or one named `default`.")
    return dict(document[others[-1]]), [f"it has no entry for {name or 'this environment'}, so {others[-1]} is used"]


def _unversioned(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def _chain(wrappers: Any, frames: Any) -> tuple[list[str], list[str]]:
    """Our preprocessors, and the wrappers that have none. A wrapper's name is never imported."""
    chain, missing = [], []
    for wrapper in wrappers if isinstance(wrappers, list) else [wrappers] if wrappers else []:
        name, options = next(iter(wrapper.items())) if isinstance(wrapper, dict) and wrapper else (wrapper, None)
        options = options if isinstance(options, dict) else {}
        if class_name(name) == "AtariWrapper":
            ours = {_ATARI_OPTIONS[key]: value for key, value in options.items() if key in _ATARI_OPTIONS}
            chain.append(format_call("atari", {**ours, "frames": frames or 1}))
            missing += [f"AtariWrapper: {key}={value}" for key, value in options.items() if key not in _ATARI_OPTIONS]
            frames = None
        elif class_name(name) == "TimeLimit" and options.keys() == {"max_episode_steps"}:
            chain.append(format_call("time-limit", {"steps": options["max_episode_steps"]}))
        else:
            missing.append(f"env_wrapper={name} (give a wrapper with --preprocess)")
    return chain + ([format_call("frame-stack", {"frames": frames})] if frames not in (None, 1) else []), missing
