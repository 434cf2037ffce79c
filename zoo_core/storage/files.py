"""Writing files so that a crash leaves the old one or the new one, and the version of their formats."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from zoo_core.api import InputError

FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".partial"


class NewerFormatError(InputError):
    pass


def check_format(version: Any, path: Path) -> None:
    if not isinstance(version, int):
        raise InputError(f"{path} has no format version, so zoo-core did not write it. Check the path.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this zoo-core reads up to {FORMAT_VERSION}. Upgrade zoo-core."
        )


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # the rename too must be on disk before an older file is deleted
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):
            os.fsync(folder)
        os.close(folder)
