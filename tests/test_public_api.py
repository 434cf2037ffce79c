"""Pins what programs and plugins may rely on.

A pinned line may only be widened, as by a new optional argument. Run this file to pin additions.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import typer
from pydantic import BaseModel

from zoo_core.cli.app import app
from zoo_core.experiments.spec import Outline
from zoo_core.registry import references
from zoo_core.registry.discovery import KINDS, installed
from zoo_core.settings.roster import AgentEntry, BodyEntry, EnvEntry, Roster
from zoo_core.settings.run import RunSettings

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "zoo_core",
    *(f"zoo_core.{name}" for name in ("api", "accel", "losses", "nets", "experience", "experiments", "testing")),
    "zoo_es.strategies",
]


def public_names():
    for name in MODULES:
        module = importlib.import_module(name)
        yield from ((name, member, getattr(module, member)) for member in module.__all__)


def call_of(function):
    signature = inspect.signature(function)
    public = [parameter for name, parameter in signature.parameters.items() if not name.startswith("_")]
    bare = [parameter.replace(annotation=parameter.empty) for parameter in public]
    return re.sub(r" at 0x\w+", "", str(signature.replace(parameters=bare, return_annotation=signature.empty)))


def lines_of_class(path, cls):
    if issubclass(cls, BaseModel):
        yield from (f"{path}.{field}" for field in cls.model_fields)
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        yield path + call_of(cls)
    members = dict.fromkeys(vars(cls).get("__annotations__", {})) | dict(vars(cls))
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        ours = inspect.isfunction(function) and function.__code__.co_filename.startswith(str(ROOT / ""))
        ours = ours and "site-packages" not in function.__code__.co_filename
        if ours and (not name.startswith("_") or name in ("__init__", "__call__")):
            yield f"{path}.{name}{call_of(function)}"
        elif not name.startswith(("_", "model_")) and not issubclass(cls, BaseModel):
            yield f"{path}.{name}"


def current_lines():
    for module, name, value in public_names():
        path = f"{module}.{name}"
        yield path + (call_of(value) if inspect.isfunction(value) else "")
        if inspect.isclass(value):
            yield from lines_of_class(path, value)
    yield from (f"setting {name}" for name in (*RunSettings.model_fields, *Roster.model_fields))
    for entry in (AgentEntry, EnvEntry, BodyEntry):
        yield from (f"spec {entry.__name__}.{name}" for name in entry.model_fields)
    yield from (f"spec {name}" for name in Outline.model_fields)
    for kind in KINDS:
        for entry in installed().entries(kind):
            yield f"{kind} {entry.spec.name}"
            if kind in ("algorithm", "preprocessor"):
                config = references.load(entry.spec.config if kind == "algorithm" else entry.spec.target)
                yield f"{kind} {entry.spec.name}: {' '.join(config.model_fields)}"
    for name, command in typer.main.get_command(app).commands.items():
        yield f"zoo {name} {' '.join(parameter.opts[0] for parameter in command.params)}"


def test_the_public_surface_is_as_pinned():
    pinned, current = set(PINNED.read_text().splitlines()), set(current_lines())
    assert not pinned - current, "released names have changed or gone"
    assert not current - pinned, "pin the additions: python tests/test_public_api.py"


def test_every_public_name_and_hook_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    names = [name for _, name, _ in public_names()] + [hook for hook, _ in KINDS.values()]
    assert [name for name in names if not re.search(rf"`[\w.@]*\b{name}\b", docs)] == []


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("\n".join(sorted({*kept, *current_lines()})) + "\n")
