"""Checks of what a plugin declares, which run none of it."""

import inspect
import json
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from zoo_core import api
from zoo_core.registry import references
from zoo_core.registry.discovery import GROUP, Registry, installed
from zoo_core.settings.presets import shipped_presets
from zoo_core.settings.run import plain
from zoo_core.testing.case import Violation

_HEAVY = ("torch", "numpy", "gymnasium", "numba", "onnxruntime", "ray", "jax", "tensorflow")
_LOAD_ALONE = """
import sys
name, value, *sys.path[:] = sys.argv[1:]
from importlib.metadata import EntryPoint
from zoo_core.registry.discovery import GROUP, Registry
broken = Registry([EntryPoint(name, value, GROUP)]).broken
print("", *sys.modules, sep="\\n")
sys.exit(broken[0].error if broken else 0)
"""
_LOAD_SECONDS = 120
_BASES = {
    "preprocessor": "Preprocessor",
    "env factory": "EnvFactory",
    "executor": "Executor",
    "observer": "Observer",
    "callback": "Callback",
}


def manifest(kind: str, name: str) -> None:
    """The manifest loads without PyTorch, NumPy or Gymnasium, since every command loads every manifest."""
    wanted = installed().find(kind, name).qualified_name
    points = [p for p in entry_points(group=GROUP) if p.module in sys.modules]  # not those that ZOO_PLUGINS bars
    point = next(point for point in points if Registry([point]).providers(kind, wanted))
    command = [sys.executable, "-c", _LOAD_ALONE, point.name, point.value, *map(str, sys.path)]
    loaded = subprocess.run(command, capture_output=True, text=True, timeout=_LOAD_SECONDS)
    if loaded.returncode:
        raise Violation(
            f"In a new process, {point.value} fails: {loaded.stderr.strip()}", "It relies on an earlier import."
        )
    if heavy := [module for module in _HEAVY if module in loaded.stdout.splitlines()]:
        raise Violation(
            f"Loading {point.value} imports {', '.join(heavy)}.",
            "The manifest, or its package's __init__.py, imports the code that it registers. Name that code by "
            'string, as in "package.module:Class".',
        )


def targets(kind: str, spec: Any) -> None:
    """Everything that the spec names can be imported, and is of the right kind."""
    if kind == "algorithm":
        for role in ("trainer", "policy", "config"):
            _require(references.load(getattr(spec, role)), role.title(), role)
        if spec.supports.recurrence and "recurrent" not in references.load(spec.config).model_fields:
            raise Violation("The spec declares recurrence, but the config has no `recurrent`.", "A wrong `Supports`.")
        return
    if kind == "env package":
        references.load_module(spec.target.partition(":")[0])
        return
    target = references.load(getattr(spec, "target", spec))
    if kind in _BASES:
        _require(target if isinstance(target, type) else type(target), _BASES[kind], "target")
    rule = getattr(spec, "rule", None)
    for function in ([] if kind in _BASES else [target]) + ([references.load(rule)] if rule else []):
        if not callable(function):
            raise Violation(f"{function!r} cannot be called.", "The spec names the wrong attribute.")


def config(spec: api.AlgorithmSpec) -> str:
    """The defaults and every preset are valid, and come back unchanged from JSON, as they must on a resume."""
    presets = shipped_presets(spec)
    for name, values in {"default": {}, **{name: preset.config for name, preset in presets.items()}}.items():
        _round_trip(references.load(spec.config), values, name)
    return f"presets: {', '.join(presets) or 'none'}"


def signatures(spec: Any, base: type) -> None:
    """Each method takes the arguments that the core calls it with."""
    target = references.load(getattr(spec, "target", spec))
    for name, usual in inspect.getmembers(base, inspect.isfunction):
        if name.startswith("_"):
            continue
        arguments = list(inspect.signature(usual).parameters)
        unbound = isinstance(target, type) and inspect.isfunction(inspect.getattr_static(target, name))
        _require_call(getattr(target, name), name, arguments[not unbound :], f"Write {name}({', '.join(arguments)}).")
    if isinstance(target, type):
        _require_call(target, "__init__", [], "The core makes it with no arguments. Give them defaults.")


def _require_call(function: Any, name: str, arguments: list[str], remedy: str) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise Violation(f"{name}() cannot be called as the core calls it: {error}.", remedy) from None


def _round_trip(config_class: type[api.Config], values: Mapping[str, Any], name: str) -> None:
    first = config_class.parse(values, name)
    second = config_class.parse(json.loads(json.dumps(plain(first))), name)
    for field in config_class.model_fields:
        if (before := getattr(first, field)) != (after := getattr(second, field)):
            raise Violation(
                f"In the {name} settings, {field}={before!r} came back as {after!r}.",
                "A validator changes the value each time it runs, or the value is an object that JSON cannot hold.",
            )


def _require(found: Any, base: str, role: str) -> None:
    if not (isinstance(found, type) and issubclass(found, getattr(api, base))):
        raise Violation(f"The {role} is {found!r}.", f"It does not subclass zoo_core.api.{base}.")
