"""A run's folder: claiming it, locking it, and the names of what it holds."""

import contextlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo_core.api import InputError, RunError
from zoo_core.settings.run import RunSettings
from zoo_core.settings.urls import is_url
from zoo_core.storage.files import PARTIAL_SUFFIX, atomic_write, check_format
from zoo_core.storage.lock import LOCK_FILES, FolderLock
from zoo_core.storage.moves import relocated


class FolderLostError(RunError):
    """The folder that a run claimed is gone, or now holds something else."""


class RunFolder:
    """Its paths go by name, which may pass to another folder. So a run writes only through `own()`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.policy = path / "policy.safetensors"
        self.best = path / "best.safetensors"
        self.checkpoints = path / "checkpoints"
        self.downloaded = path / "DOWNLOADED"
        """Marks a run that came from elsewhere, whose local code is not trusted."""
        self.identity: str | None = None
        """Of the record that was last read or written. A run that began in format 1 has none."""
        self._has_record = self._discarded = False
        self._made: list[Path] = []
        self._places: list[str] = []
        self._lock: FolderLock | None = None

    @property
    def is_own(self) -> bool:
        """Whether it is a run that was not downloaded, so that the local code it names is the user's."""
        return self.record.exists() and not self.downloaded.exists()

    def policy_of(self, agent: str) -> Path:
        """The only agent of a run has no name."""
        return self.path / f"policy.{agent}.safetensors" if agent else self.policy

    def best_of(self, agent: str) -> Path:
        return self.path / f"best.{agent}.safetensors" if agent else self.best

    def kept_of(self, name: str, agent: str) -> Path:
        """A policy that a callback has saved."""
        return self.path / "policies" / (f"{name}.{agent}.safetensors" if agent else f"{name}.safetensors")

    def initial_of(self, agent: str) -> Path:
        """The run's copy of the saved policy that an agent started from."""
        return self.path / (f"initial.{agent}.safetensors" if agent else "initial.safetensors")

    def policies(self) -> list[Path]:
        return sorted(self.path.glob("policy*.safetensors"))

    @classmethod
    def claim(cls, out: str | Path | None, name: str) -> "RunFolder":
        """An empty folder for a new run: `out`, or the next free `runs/NAME-N`."""
        if is_url(out):
            raise InputError("--out takes a folder on this machine, not a URL. To mirror the run there, use --upload.")
        if out is not None:
            folder = cls(Path(out).expanduser().absolute())
            folder._make(exist_ok=True)
            folder.require_empty()
            return folder
        stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100]
        for number in itertools.count(1):
            folder = cls(Path("runs", f"{stem}-{number}").absolute())
            if folder._make(exist_ok=False):
                break
        return folder

    def require_empty(self) -> None:
        if self.record.exists():
            raise InputError(f"{self.path} already holds a run. Choose another --out, or carry on with `zoo resume`.")
        if any(entry.name not in LOCK_FILES and entry.suffix != PARTIAL_SUFFIX for entry in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty. Choose a new or empty folder for --out.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._lock = lock = FolderLock(self.path)
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            for partial in filter(Path.is_file, self.path.rglob(f"*{PARTIAL_SUFFIX}")):  # a dataset's is a folder
                partial.unlink()
            yield
        finally:
            in_place, self._lock = lock.location() == self.path, None
            lock.release()
            if self._discarded and in_place:  # only now, since Windows does not delete a lock that is held
                with contextlib.suppress(OSError):
                    (self.path / LOCK_FILES[0]).unlink(missing_ok=True)
                    for made in self._made:
                        made.rmdir()

    def is_in_use(self) -> bool:
        try:
            if self.path.exists():
                FolderLock(self.path).release()
        except InputError:
            return True
        except OSError:
            pass
        return False

    def own(self) -> "RunFolder":
        """The folder that was locked, wherever it is now, having checked that it still holds this run."""
        lock = self._lock
        folder = RunFolder(lock.anchor if lock else self.path)
        try:
            intact = lock is None or lock.is_anchored()
            if intact and self._has_record:
                intact = json.loads(folder.record.read_bytes()).get("id") == self.identity
        except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
            intact = False
        if not intact:
            raise FolderLostError(
                f"{self.path} was removed or replaced while the run was training, so the run has stopped. If you have "
                "its files elsewhere, carry on there with `zoo resume`."
            )
        folder.identity = self.identity
        return folder

    def renew_lock(self) -> None:
        if self._lock is not None:
            try:
                self._lock.renew()
            except InputError as error:
                raise FolderLostError(f"The lock of {self.path} was deleted, and another process took it.") from error

    def location(self) -> Path:
        """Its path, which a locked folder keeps track of."""
        return (self._lock and self._lock.location()) or self.path

    def require_own(self, identity: Any, file: Path) -> None:
        """Refuse a file of the folder that carries another identity than the record."""
        if identity != self.identity:
            raise InputError(f"{file} belongs to another run than {self.record} does. Move it out of that folder.")

    def write_record(self, record: Mapping[str, Any]) -> None:
        try:
            with atomic_write(self.own().record) as file:
                file.write(json.dumps(record, indent=2).encode() + b"\n")
        except OSError as error:
            raise self._unwritable(error) from error
        self.identity, self._has_record = record.get("id"), True

    def read_record(self) -> dict[str, Any]:
        """With the paths of its project's files as they are now."""
        try:
            record = dict(json.loads(self.record.read_bytes()))
            check_format(record.get("format"), self.record)
            # The past stays as it was written.
            past = {key: record[key] for key in ("folder", "started_from", "changes") if key in record}
            moves = [change["from"] for change in record.get("changes", ()) if change["key"] == "folder"]
        except (FileNotFoundError, NotADirectoryError) as error:
            raise InputError(f"{self.path} is not a run: it has no run.json. Give a run's own folder.") from error
        except OSError as error:
            raise InputError(f"Could not read {self.record}: {error.strerror}. Try again once it can be.") from error
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.record} is damaged ({error}). Restore it from a copy.") from error
        self.identity, self._has_record = record.get("id"), True
        self._places = [place for place in (record.get("folder"), *reversed(moves)) if isinstance(place, str)]
        return self.relocated(record) | past

    def relocated(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """Something that this run saved, with its paths as they are now. The record must have been read."""
        return relocated(saved, self._places, self.path)

    def read_settings(self) -> dict[str, Any]:
        return settings_in(self.read_record())

    def discard(self) -> None:
        """Undo `claim`, for a locked run that never took a step."""
        with contextlib.suppress(FolderLostError, OSError):
            for entry in self.own().path.iterdir():
                if entry.name not in LOCK_FILES:
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            self._discarded = True

    def _make(self, exist_ok: bool) -> bool:
        try:
            self._made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(*(() if exist_ok else (FileExistsError,))):
                self.path.mkdir(exist_ok=exist_ok)
                return True
        except OSError as error:
            raise self._unwritable(error) from error
        return False

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"Cannot write to {self.path}: {error.strerror}. Choose a folder that you can write to.")


def settings_in(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key in RunSettings.model_fields}
