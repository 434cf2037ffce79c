"""A file that the user named: refused before the work if it cannot be written, and absent unless the work succeeds."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from zoo_core.api import InputError, RunError
from zoo_core.storage.files import PARTIAL_SUFFIX


@contextlib.contextmanager
def output_file(name: str | Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `name` when the block ends well."""
    path = Path(name).expanduser().absolute()
    partial = Path(f"{path}{PARTIAL_SUFFIX}")
    made: list[Path] = []
    try:
        try:
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give the name of a file.")
            made = [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(b"")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from error
        try:
            yield partial
            partial.replace(path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise RunError(f"Could not write {path}: {error.strerror}. Make room, or choose another place.") from error
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()
        raise
