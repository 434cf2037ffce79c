"""Tuned settings for an algorithm and an environment, shipped as data in the plugin or kept in a user's file."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from zoo_core.api import AlgorithmSpec, Config
from zoo_core.api.errors import blaming, unknown
from zoo_core.settings.documents import read_document
from zoo_core.settings.run import RunSettings
from zoo_core.settings.sb3.rl_zoo import as_preset, is_rl_zoo

_RUN_FIELDS = ("steps", "preprocess", "eval_every", "eval_episodes", "eval_max_steps")


class Preset(Config):
    envs: tuple[str, ...] = Field(
        (), description="In a plugin's presets, patterns of the environment ids that it is chosen for."
    )
    preprocessors: tuple[str, ...] = Field(
        (), description="It is also chosen for any run that has one of these preprocessors."
    )
    unless: tuple[str, ...] = Field(
        (),
        description="It is not chosen if the user gives any of these: `preprocess`, a setting of the algorithm or an "
        "argument of the environment.",
    )
    config: dict[str, Any] = Field({}, description="The algorithm's settings.")
    steps: PositiveInt | None = Field(None, description="How many steps to train for.")
    preprocess: tuple[str, ...] | None = Field(
        None, description="The preprocessors that wrap the environment, innermost first."
    )
    eval_every: PositiveInt | None = Field(None, description="How many steps lie between evaluations.")
    eval_episodes: PositiveInt | None = Field(None, description="How many episodes an evaluation plays.")
    eval_max_steps: PositiveInt | None = Field(None, description="Cut an evaluation episode off after this many steps.")

    def apply(self, settings: RunSettings) -> RunSettings:
        """Fill in what the user left unset."""
        unset = {name: getattr(self, name) for name in _RUN_FIELDS if getattr(settings, name) is None}
        return settings.replace(config={**self.config, **settings.config}, **unset)


class TranslatedPreset(Preset):
    """From a file of RL Baselines3 Zoo."""

    warnings: tuple[str, ...] = ()


def shipped_presets(spec: AlgorithmSpec) -> dict[str, Preset]:
    if spec.presets is None:
        return {}
    package, _, name = spec.presets.partition(":")
    with resources.as_file(resources.files(package) / name) as path:
        return {key: Preset.parse(table, f"preset {key}") for key, table in read_document(path).items()}


def find_preset(
    spec: AlgorithmSpec, wanted: str | None, env_id: str, chain: Sequence[str] = (), given: Sequence[str] = ()
) -> tuple[str, Preset] | None:
    """The named preset, or with no name the first that matches."""
    if wanted == "none":
        return None
    shipped = shipped_presets(spec)
    if wanted is None:
        forms = (env_id, env_id.rpartition(":")[2])
        for name, preset in shipped.items():
            if set(given) & set(preset.unless):
                continue
            named = any(fnmatchcase(form, pattern) for pattern in preset.envs for form in forms)
            if named or set(chain) & set(preset.preprocessors):
                return name, preset
        return None
    if wanted in shipped:
        return wanted, shipped[wanted]
    path = Path(wanted).expanduser()
    if path.suffix or path.is_file():
        return str(path.resolve()), _read_preset(path, spec, env_id)
    raise unknown(f"{spec.name} preset", wanted, [*shipped, "none"])


def _read_preset(path: Path, spec: AlgorithmSpec, env_id: str) -> Preset:
    document = read_document(path)
    if not is_rl_zoo(document, Preset.model_fields):
        return Preset.parse(document, f"preset {path}")
    with blaming(str(path)):
        fields, warnings = as_preset(document, spec, env_id)
        return TranslatedPreset.parse({**fields, "warnings": [f"{path}: {text}." for text in warnings]}, "RL Zoo")
