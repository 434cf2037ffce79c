"""A run's folder: claiming it, locking it, and the names of what it holds."""

import contextlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from zoo_core.api import InputError
from zoo_core.settings.run import RunSettings
from zoo_core.settings.urls import is_url
from zoo_core.storage.files import FORMAT_VERSION, PARTIAL_SUFFIX, atomic_write, check_format
from zoo_core.storage.machine import hardware, versions

_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.policy = path / "policy.safetensors"
        self.best = path / "best.safetensors"
        self.checkpoints = path / "checkpoints"
        self.downloaded = path / "DOWNLOADED"
        """Marks a run that came from elsewhere, whose local code is not trusted."""
        self._made: list[Path] = []

    @property
    def is_own(self) -> bool:
        """Whether it is a run that was not downloaded, so that the local code it names is the user's."""
        return self.record.exists() and not self.downloaded.exists()

    def policy_of(self, agent: str) -> Path:
        """The only agent of a run has no name."""
        return self.path / f"policy.{agent}.safetensors" if agent else self.policy

    def best_of(self, agent: str) -> Path:
        return self.path / f"best.{agent}.safetensors" if agent else self.best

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
        if any(entry.name != _LOCK and entry.suffix != PARTIAL_SUFFIX for entry in self.path.iterdir()):
            raise InputError(f"{self.path} is not empty. Choose a new or empty folder for --out.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process ends, however it ends."""
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is using {self.path}. Wait for it to end, or stop it.") from None
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            for partial in self.path.rglob(f"*{PARTIAL_SUFFIX}"):
                partial.unlink()
            yield
        finally:
            lock.release()

    def write_record(self, settings: dict[str, Any]) -> dict[str, Any]:
        machine = {"versions": versions(), "hardware": hardware(settings["device"])}
        record = {"format": FORMAT_VERSION, **settings, **machine}
        try:
            with atomic_write(self.record) as file:
                file.write(json.dumps(record, indent=2).encode() + b"\n")
        except OSError as error:
            raise self._unwritable(error) from error
        return record

    def read_settings(self) -> dict[str, Any]:
        try:
            record = dict(json.loads(self.record.read_bytes()))
        except OSError as error:
            raise InputError(f"{self.path} is not a run: it has no run.json. Give a run's own folder.") from error
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.record} is damaged ({error}). Restore it from a copy.") from error
        check_format(record.get("format"), self.record)
        return {key: value for key, value in record.items() if key in RunSettings.model_fields}

    def discard(self) -> None:
        """Undo `claim`, for a run that never took a step."""
        for entry in self.path.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for made in self._made:
            with contextlib.suppress(OSError):
                made.rmdir()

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
