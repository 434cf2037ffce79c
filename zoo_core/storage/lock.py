"""Holds a folder for one process, and keeps hold of it when it is renamed."""

import contextlib
import errno
import os
import sys
from pathlib import Path

import filelock

from zoo_core.api import InputError

_LOCK, _MARKER = LOCK_FILES = (".lock", ".owner")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class FolderLock:
    """Making one takes it. The system releases it when its process ends, however it ends."""

    def __init__(self, path: Path) -> None:
        self._descriptor: int | None = None
        self._status = path.stat()
        self.anchor = path
        """On Linux, a path that leads to this very folder whatever it is renamed to. Elsewhere, its first path."""
        self._path = path
        self._take()
        if sys.platform == "linux":
            self._descriptor = os.open(path, os.O_RDONLY)
            self.anchor = Path(f"/proc/self/fd/{self._descriptor}")

    def is_anchored(self) -> bool:
        return os.path.samestat(self.anchor.stat(), self._status)

    def location(self) -> Path | None:
        """Where the folder is now, if that can be told."""
        for path in (self._path, self.anchor.resolve()):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if os.path.samestat(path.stat(), self._status):
                    return path
        return None

    def renew(self) -> None:
        """A lock whose file was deleted, as by a cleaner of old files, keeps nobody out. Take it again."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat((self.anchor / self._name).stat(), self._file_status):
                return
        self._lock.release()
        self._take()

    def release(self) -> None:
        try:
            self._lock.release()
        finally:
            if self._descriptor is not None:
                os.close(self._descriptor)

    def _take(self) -> None:
        try:
            self._acquire(filelock.FileLock(self.anchor / _LOCK, fallback_to_soft=False), "")
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            # As on some cluster file systems. filelock clears the marker of a dead process on the same machine.
            hint = f" This file system has no locks: if that process was killed, delete {self._path / _MARKER}."
            self._acquire(filelock.SoftFileLock(self.anchor / _MARKER), hint)

    def _acquire(self, lock: filelock.BaseFileLock, hint: str) -> None:
        try:
            lock.acquire(timeout=0.2 if hint else 0)  # a dead process's marker goes at the first attempt
        except filelock.Timeout:
            raise InputError(f"Another process is using {self._path}. Wait for it to end, or stop it.{hint}") from None
        self._lock, self._name = lock, Path(lock.lock_file).name
        self._file_status = (self.anchor / self._name).stat()
