"""The reference as Markdown, from the code. A page calls for a function here with `<!-- generated: NAME -->`."""

import importlib
import inspect
import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from zoo_core.api import ActorCriticConfig, Config
from zoo_core.cli.app import app
from zoo_core.cli.commands.catalogue import describe_settings
from zoo_core.experience import AsyncConfig, NoiseConfig
from zoo_core.experiments.spec import Outline, Parallel, Range, Search
from zoo_core.nets import OptimizerConfig
from zoo_core.registry import references
from zoo_core.registry.discovery import installed
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.presets import Preset, shipped_presets
from zoo_core.settings.roster import AgentEntry, BodyEntry, EnvEntry, Roster
from zoo_core.settings.run import RunSettings, plain

PINNED_API = Path(__file__).parents[1] / "tests" / "release" / "public_api.txt"
PACKAGES = [
    "zoo_core",
    *(f"zoo_core.{name}" for name in ("api", "nets", "losses", "experience", "accel", "caching")),
    *(f"zoo_core.{name}" for name in ("experiments", "testing")),
    "zoo_es.strategies",
]
_SETTINGS: dict[str, tuple[str, type[Config]]] = {
    "## A run": ("These are the arguments of `zoo_core.train`, and keys of a spec and of `run.json`.", RunSettings),
    "## A preset": ("A [preset file](../training.md#presets) has these keys.", Preset),
    "## An experiment": ("A [spec](../experiments.md) has these keys beside those of a run.", Outline),
    "### `parallel`": ("", Parallel),
    "### `search`": ("", Search),
    "### A range in `search.space`": ("", Range),
    "## Several agents": (
        "These take the place of `algorithm` in [a run of several agents](../multi-agent.md).",
        Roster,
    ),
    "### An entry of `agents`": ("", AgentEntry),
    "### An entry of `envs`": ("", EnvEntry),
    "### An entry of `bodies`": ("", BodyEntry),
}
_SHARED_SETTINGS = {
    name for c in (ActorCriticConfig, AsyncConfig, NoiseConfig, OptimizerConfig) for name in c.model_fields
}
_NAMED_PIECES = {
    "encoder": ("Encoders", "--set encoder=NAME"),
    "env factory": ("Environment factories", "--env-factory NAME"),
    "executor": ("Executors", "--executor NAME"),
    "observer": ("Observers", "--observer NAME"),
    "callback": ("Callbacks", "--callback NAME"),
}


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def commands() -> str:
    zoo: Any = typer.main.get_command(app)
    summaries = [
        (f"[`zoo {name}`](#zoo-{name})", command.help.splitlines()[0]) for name, command in zoo.commands.items()
    ]
    blocks = [_table(("Command", "What it does"), summaries), _parameters(zoo)]
    for name, command in zoo.commands.items():
        arguments = [_typed(p) if p.required else f"[{_typed(p)}]" for p in command.params if _is_argument(p)]
        usage = " ".join(["zoo", name, *arguments, "[FLAGS]"])
        blocks += [f"## zoo {name}", f"```text\n{usage}\n```", inspect.cleandoc(command.help), _parameters(command)]
    return _joined(blocks)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _typed(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return str(value)
    flags = " / ".join((*parameter.opts, *parameter.secondary_opts))
    return flags if parameter.is_flag else f"{flags} {value}"


def _parameters(command: Any) -> str:
    rows = []
    for parameter in command.params:
        notes = [parameter.help or ""]
        if parameter.multiple:
            notes.append("It can be repeated.")
        if parameter.required and not _is_argument(parameter):
            notes.append("It is required.")
        elif parameter.default is not None and not isinstance(parameter.default, bool):
            notes.append(f"By default {_code(parameter.default)}.")
        rows.append((_code(_typed(parameter)), " ".join(notes)))
    return _table(("Argument or flag", "Meaning"), rows)


def settings() -> str:
    blocks = []
    for heading, (introduction, config) in _SETTINGS.items():
        blocks += [heading, introduction, _settings_table(config)]
    blocks += ["## Preprocessors", 'Give their parameters as in `--preprocess "frame-stack(frames=2)"`.']
    for entry in installed().entries("preprocessor"):
        chosen = f" It is chosen unasked for {entry.spec.matches}." if entry.spec.matches else ""
        table = _settings_table(references.load(entry.spec.target))
        blocks += [f"### {entry.spec.name}", f"{entry.spec.summary}.{chosen}", table]
    for kind, (title, flag) in _NAMED_PIECES.items():
        rows = [(_code(entry.spec.name), entry.spec.summary) for entry in installed().entries(kind)]
        blocks += [f"## {title}", f"Choose one with `{flag}`.", _table(("Name", "What it is"), rows)]
    return _joined(blocks)


def algorithms() -> str:
    found = [Algorithm.find(installed().shortest_name(entry)) for entry in installed().entries("algorithm")]
    blocks = [
        _table(("Algorithm", "What it is"), [(f"[{a.spec.name}](#{a.spec.name})", a.spec.summary) for a in found])
    ]
    for algorithm in found:
        spec = algorithm.spec
        own_first = sorted(algorithm.config_class.model_fields, key=_SHARED_SETTINGS.__contains__)
        blocks += [f"## {spec.name}", f"{spec.summary}.", _settings_table(algorithm.config_class, own_first)]
        if presets := [_preset_row(name, preset) for name, preset in shipped_presets(spec).items()]:
            blocks += [f"### Presets of {spec.name}", _table(("Preset", "Chosen for", "What it sets"), presets)]
    return _joined(blocks)


def _preset_row(name: str, preset: Preset) -> tuple[str, str, str]:
    uses = [*map(_code, preset.envs), *(f"any run with the preprocessor {_code(p)}" for p in preset.preprocessors)]
    unless = f", unless you give {' or '.join(map(_code, preset.unless))}" if preset.unless else ""
    values = preset.model_dump(exclude={"envs", "preprocessors", "unless", "config"}, exclude_none=True) | preset.config
    sets = [_code(f"{key}={json.dumps(plain(value), separators=(',', ':'))}") for key, value in values.items()]
    return _code(name), ", ".join(uses) + unless if uses else "Only when named", " ".join(sets)


def python() -> str:
    blocks, promised = [], set(PINNED_API.read_text("utf-8").splitlines())
    for package in PACKAGES:
        module = importlib.import_module(package)
        blocks += [f"## `{package}`", inspect.getdoc(module) or ""]
        for name in sorted(module.__all__, key=str.lower):
            blocks += _member(f"{package}.{name}", getattr(module, name), promised)
    return _joined(blocks)


def _member(path: str, value: Any, promised: Container[str]) -> Iterator[str]:
    """An instruction to mkdocstrings. Of a class it shows only what releases promise to keep."""
    if not inspect.isclass(value):
        yield f"::: {path}"
        return
    fields = value.model_fields if issubclass(value, Config) else {}
    # The pinned API leaves out inherited fields, whose base may not be public, and the class variables of Config.
    unpinned = value.__class_vars__ if value is Config else getattr(value, "__dataclass_fields__", ())
    unpinned = [name for name in unpinned if not name.startswith("_")]
    names = (name for cls in reversed(value.__mro__) for name in (*inspect.get_annotations(cls), *vars(cls)))
    members = [n for n in dict.fromkeys(names) if (f"{path}.{n}" in promised or n in unpinned) and n not in fields]
    yield f"::: {path}\n    options: {json.dumps({'members': members, 'inherited_members': members})}"
    if issubclass(value, Config) and fields:
        yield f"`{value.__name__}` has these settings:"
        yield _settings_table(value)


def _settings_table(config: type[Config], names: Iterable[str] | None = None) -> str:
    described, rows = describe_settings(config), []
    for name in described if names is None else names:
        setting = described[name]
        default = "unset" if setting["default"] is None else _code(json.dumps(setting["default"]))
        choices = ", ".join(map(_code, setting["range"].split("|"))) if "|" in setting["range"] else setting["range"]
        meaning = setting["meaning"] + f" *Allowed: {choices}.*" * bool(choices)
        rows.append((_code(name), "required" if config.model_fields[name].is_required() else default, meaning))
    return _table(("Setting", "Default", "Meaning"), rows)


def _code(value: Any) -> str:
    return f"`{value}`"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return re.sub(r"(`[^`]*`)|\|", lambda match: match[1] or r"\|", " ".join(text.split()))
