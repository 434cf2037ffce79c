"""The files of an experiment's folder, beside those of its runs."""

import json
from pathlib import Path
from typing import Any

from zoo_core.api import InputError, RunError
from zoo_core.storage.files import atomic_write

EXPERIMENT = "experiment.json"
TRIAL = "trial.json"
OUTCOME = "outcome.json"
"""In a run's folder, once the experiment has no more to do there."""
ERROR_SUFFIX = ".error.txt"
SEARCH = "search.json"
CANDIDATES = "candidates"
PRESET = "preset.yaml"
STOP = ".stop"
"""While this exists, runs write a checkpoint and stop."""


def write_file(path: Path, content: str | bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise RunError(f"Could not write {path}: {error.strerror}. Make room, or choose another --out.") from error


def write_json(path: Path, data: Any) -> None:
    write_file(path, json.dumps(data, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
