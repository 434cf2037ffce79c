"""Names for settings, trials and their folders."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

_LONGEST_FOLDER = 80


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def describe(values: Mapping[str, Any]) -> str:
    """`learning_rate=0.001 hidden=[64,64]`"""
    return " ".join(f"{key.removeprefix('config.')}={_shown(value)}" for key, value in values.items())


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def short_name(reference: str) -> str:
    """A `file.py:name` without its folder."""
    return re.sub(r"^.*[/\\](?=[^/\\]*\.py:)", "", reference)


def folder_name(name: str) -> str:
    """Safe on any file system, and different for different names even where case is ignored."""
    safe = re.sub(r"[^\w.=-]+", "_", name)[:_LONGEST_FOLDER].strip("._-")
    while len(safe.encode()) > 2 * _LONGEST_FOLDER:
        safe = safe[:-1]
    return f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")


def task_name(settings: Mapping[str, Any]) -> str:
    """The environment as it is evaluated. With none, the dataset. Only runs that agree on this are compared."""
    arguments = {**settings.get("env_args", {}), **settings.get("eval_env_args", {})}
    ids = {"ids": ",".join(settings["ids"])} if settings.get("ids") else {}
    env = settings["env"] or re.split(r"[/\\]", str(settings.get("dataset")).rstrip("/\\"))[-1]
    name = f"{short_name(env)} {describe(dict(sorted(arguments.items())) | ids)}".strip()
    return with_objective(name, settings.get("objective"))


def with_objective(task: str, objective: str | None) -> str:
    return f"{task} ({objective})" if objective else task
