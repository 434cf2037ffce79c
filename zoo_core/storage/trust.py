"""Saved files never cause code to be imported by surprise."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from zoo_core.api import InputError
from zoo_core.registry import references
from zoo_core.registry.text import parse_call

_KINDS = {"algorithm": "algorithm", "env_factory": "env factory", "executor": "executor"}
_IMPORTABLE = re.compile(r"(?!cuda:)([^\W\d][\w.]+|.*\.py):(?!//).+")


def check_saved(saved: Mapping[str, Any], source: object, trusted: bool) -> None:
    """Refuse saved settings that name local code which may not, or cannot, be loaded."""
    for key, reference in _local_pieces(saved):
        remedy = "Pass it with --env" if key == "env" else f"Pass it again as `{key}` from Python"
        remedy += ", with all the other arguments" * key.endswith("env_args")
        if references.is_placeholder(reference):
            raise InputError(f"{source} was made with a Python object as its {key}, which is not saved. {remedy}.")
        if not trusted:
            raise InputError(
                f"{source} names {reference!r} as its {key}, and that is not among the installed plugins. If it is a "
                f"plugin's, install that; code that a file names is never imported unasked. {remedy}, or add "
                "--trust-code."
            )
        file = reference.rpartition(":")[0]
        if key == "env" and references.is_file_reference(reference) and not os.path.exists(file):
            raise InputError(f"{source} was made with {file}, which is not there any more. {remedy}.")


def _local_pieces(saved: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if (roster := saved.get("roster")) is not None:
        for key in ("agents", "envs", "bodies"):
            entries = roster.get(key) if isinstance(roster, dict) else ""
            for entry in () if entries in ("outer", "inner") else _items(entries):
                if not isinstance(entry, dict):
                    raise InputError(f"The saved settings are damaged: {entry!r} should be a table. Get a fresh copy.")
                yield from _local_pieces(entry)
    env = saved.get("env")
    if isinstance(env, str) and (":" in env or references.is_placeholder(env)):
        yield "env", env
    named: list[tuple[str, str, Any]] = [(key, kind, saved.get(key)) for key, kind in _KINDS.items()]
    named += [("observers", "observer", item) for item in _items(saved.get("observers"))]
    for key, kind in (("preprocess", "preprocessor"), ("callbacks", "callback")):
        for item in _items(saved.get(key)):
            whole = not isinstance(item, str) or references.is_placeholder(item)
            named.append((key, kind, item if whole else parse_call(item)[0]))
    # A plugin may load any of its settings, so any that looks like a reference counts.
    for key, value in dict(saved.get("config") or {}).items():
        for item in _strings(value) if key != "read_as" else ():  # it has the keys of an observation
            if key == "encoder" or references.is_placeholder(item) or ":" in item:
                named.append((key, "encoder", item))
    yield from ((key, reference) for key, kind, reference in named if references.is_local(kind, reference))
    for key in ("env_args", "eval_env_args"):
        # Some environments import what an argument names, as those that wrap another by its id do.
        items = _strings(saved.get(key))
        yield from ((key, item) for item in items if references.is_placeholder(item) or _IMPORTABLE.fullmatch(item))


def _items(value: Any) -> list[Any]:
    if value is None or isinstance(value, list | tuple):
        return list(value or ())
    raise InputError(f"The saved settings are damaged: {value!r} should be a list. Get a fresh copy.")


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
