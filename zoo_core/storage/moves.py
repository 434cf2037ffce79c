"""Finds the files that saved settings name, after their project's folder was moved or copied."""

import operator
import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

_PATH = re.compile(r"(?:/|[A-Za-z]:[\\/])(?:.*?\.py(?=:)|.*)")


def relocated(value: Any, former: Sequence[str], folder: Path) -> Any:
    """`value`, which was saved while `folder` was at one of the `former` places, with its paths as they are now.

    A file that lies where it did relative to the folder wins, so a copy of a project uses its own files.
    """
    if isinstance(value, Mapping):
        return {relocated(key, former, folder): relocated(item, former, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, former, folder) for item in value]
    if not (former and isinstance(value, str) and (match := _PATH.match(value))):
        return value
    path = _pure(match[0]).parts
    origin = max((_pure(place).parts for place in former), key=lambda parts: _shared(parts, path))
    shared, folder = _shared(origin, path), folder.resolve()
    if shared < 2 or origin == folder.parts:  # with only the root in common, it is no part of the project
        return value
    found = os.path.normpath(folder.joinpath(*[".."] * (len(origin) - shared), *path[shared:]))
    # Any folder has ancestors, so one that exists proves little.
    if os.path.isfile(found) or (os.path.exists(found) and not os.path.exists(match[0])):
        return found + value[match.end() :]
    return value


def _pure(path: str) -> PurePath:
    """It may come from another system."""
    return PurePosixPath(path) if path.startswith("/") else PureWindowsPath(path)


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))
