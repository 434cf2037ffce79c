"""`run.json`: a run's identity, its present settings, what it runs with, and every change to those with its step."""

import contextlib
import hashlib
import logging
import os
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo_core.settings.changes import differences
from zoo_core.settings.run import RunSettings
from zoo_core.storage.files import FORMAT_VERSION
from zoo_core.storage.machine import hardware, versions

_log = logging.getLogger("zoo")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def new_record(settings: RunSettings, folder: Path, started_from: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    record = {"format": FORMAT_VERSION, "id": uuid.uuid4().hex, **_present(settings, folder, ())}
    return record | {"started_from": list(started_from), "changes": []}


def amended(record: Mapping[str, Any], settings: RunSettings, folder: Path, step: int) -> dict[str, Any]:
    """The record of a run that carries on from `step` with these settings."""
    present = _present(settings, folder, record.get("local_files", ())) | {"preset": record["preset"]}
    # Training that went past `step` is about to be repeated, under the later settings.
    changes = [change | {"step": min(change["step"], step)} for change in record.get("changes", ())]
    known = [key for key in present if key in record]  # an older record lacks some
    for key, (old, new) in differences({k: record[k] for k in known}, {k: present[k] for k in known}).items():
        table, _, name = key.partition(".")
        if table == "local_files":
            if old is None or new is None:
                continue
            _log.warning(f"{name} has changed since this run last trained. It carries on with the new code.")
        elif table == "versions" and old is not None:
            _log.warning(f"This run last trained with {name} {old}. With {new}, the resume may not be exact.")
        changes.append({"step": step, "key": key, "from": old, "to": new})
    return {**record, "format": FORMAT_VERSION, **present, "changes": changes}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def edited_files(record: Mapping[str, Any]) -> list[str]:
    """The user's own code files that are no longer as the run last had them."""
    known = record.get("local_files", {})
    return [path for path, now in _digests(known).items() if now != known[path]]


def _digests(paths: Iterable[str]) -> dict[str, str]:
    files = {}
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            if path.endswith(".py") and os.path.isfile(path):
                files[path] = digest(Path(path).read_bytes())
    return files


def _present(settings: RunSettings, folder: Path, known_files: Sequence[str]) -> dict[str, Any]:
    files = _digests({*known_files, *_local_code(settings)})
    machine = {"versions": versions(), "hardware": hardware(settings.device)}
    return {**settings.to_data(), **machine, "folder": str(folder.resolve()), "local_files": files}


def _local_code(settings: RunSettings) -> set[str]:
    """The user's own files that the settings name, and those that have been imported from the same folders."""
    own = {Path(file).resolve() for file in _named_files(settings) if _is_local(file)}
    roots = tuple(f"{_import_root(path)}{os.sep}" for path in own)
    loaded = [module for name, module in list(sys.modules.items()) if roots and name != "__main__"]
    beside = (getattr(module, "__dict__", {}).get("__file__") for module in loaded)
    return {*map(str, own), *(f for f in beside if isinstance(f, str) and f.startswith(roots) and _is_local(f))}


def _named_files(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _named_files(item)
    elif hasattr(type(value), "model_fields"):
        yield from _named_files(dict(value))
    elif isinstance(value, str) and ".py:" in value:
        yield os.path.expanduser(value[: value.index(".py:") + len(".py")])
    else:
        module = value.rpartition(":")[0] if isinstance(value, str) else getattr(value, "__module__", "")
        if file := getattr(sys.modules.get(module), "__file__", None):
            yield file


def _import_root(path: Path) -> Path:
    return next(folder for folder in path.parents if folder == folder.parent or not (folder / "__init__.py").exists())


def _is_local(file: str) -> bool:
    """Installed packages, and zoo-core itself, are known by their versions."""
    if _LIBRARY_FOLDERS.intersection(Path(file).parts):
        return False
    return not file.startswith((sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}"))
