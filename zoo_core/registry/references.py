"""Turns `module:name` and `file.py:name` into objects, and objects into text that can be saved."""

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from zoo_core.api.errors import InputError, ZooError, missing_extra, unknown
from zoo_core.registry.discovery import KINDS, installed
from zoo_core.registry.files import load_file

_PLACEHOLDER = "<python> "


def is_file_reference(reference: Any) -> bool:
    return isinstance(reference, str) and reference.rpartition(":")[0].endswith(".py")


def absolute(reference: Any) -> Any:
    """A file reference that works from any folder. Anything else passes through."""
    if not is_file_reference(reference):
        return reference
    path, _, name = reference.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{name}"


def placeholder(value: Any) -> str:
    """What stands in a saved file for a Python object, which has to be passed again."""
    return _PLACEHOLDER + getattr(value, "__qualname__", type(value).__qualname__)


def short_name(reference: Any) -> str:
    """The name without its file or module."""
    if isinstance(reference, str):
        source, _, name = reference.rpartition(":")
        # Every PettingZoo module calls its makers the same.
        generic = source and name in ("env", "parallel_env", "raw_env")
        return re.split(r"[./\\]", source.removesuffix(".py"))[-1] if generic else name
    if hasattr(type(reference), "unwrapped"):  # an environment itself
        return getattr(getattr(reference, "spec", None), "id", type(reference.unwrapped).__name__)
    return getattr(reference, "__name__", type(reference).__name__)


def is_placeholder(reference: Any) -> bool:
    return isinstance(reference, str) and reference.startswith(_PLACEHOLDER)


def is_local(kind: str, reference: Any) -> bool:
    """Whether this text names code outside the installed plugins."""
    if not isinstance(reference, str):
        return False
    return is_placeholder(reference) or (":" in reference and not installed().providers(kind, reference))


def load(reference: Any) -> Any:
    """The object that a reference names. An object passes through."""
    if not isinstance(reference, str):
        return reference
    if is_placeholder(reference):
        raise InputError(
            f"{reference.removeprefix(_PLACEHOLDER)} was a Python object and is not saved. Pass it again from Python."
        )
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f"{reference!r} does not name an object. Write file.py:name or module:name.")
    value: Any = load_module(source)
    for attribute in name.split("."):
        if not hasattr(value, attribute):
            raise unknown(f"name in {source}:", attribute, [key for key in dir(value) if not key.startswith("_")])
        value = getattr(value, attribute)
    return value


def find(kind: str, reference: Any) -> Any:
    """The spec of an installed plugin's name; otherwise the local object itself."""
    if isinstance(reference, str) and not is_local(kind, reference):
        if reference.endswith(".py"):
            raise InputError(f"Say which {kind} in the file to use: {reference}:NAME")
        return installed().find(kind, reference).spec
    return load(reference)


def find_target(kind: str, reference: Any) -> Any:
    """Like `find`, but gives the object that a spec points to."""
    found = find(kind, reference)
    return load(vars(found)["target"]) if isinstance(found, KINDS[kind][1]) else found


def load_module(source: str) -> ModuleType:
    try:
        return load_file(Path(source).expanduser().resolve()) if source.endswith(".py") else _import(source)
    except ZooError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "pettingzoo":
            raise missing_extra(source, "multiagent") from error
        if isinstance(error, ModuleNotFoundError) and error.name == source and (siblings := _siblings(source)):
            raise unknown("module", source, siblings, "Check the installed version of its package.") from error
        remedy = "Install what is missing." if isinstance(error, ImportError) else "Mend it; --debug shows where."
        raise InputError(f"Could not import {source}: {type(error).__name__}: {error}. {remedy}") from error


def _siblings(name: str) -> list[str]:
    package = name.rpartition(".")[0]
    places = getattr(sys.modules.get(package), "__path__", ())
    return [f"{package}.{module.name}" for module in pkgutil.iter_modules(places)] if places else []


def _import(name: str) -> ModuleType:
    # The `zoo` command, unlike `python`, starts without the current folder on its path.
    top = name.partition(".")[0]
    if top not in sys.modules and importlib.util.find_spec(top) is None and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)
