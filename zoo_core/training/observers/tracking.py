"""What the observers for experiment trackers share."""

import contextlib
import hashlib
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from zoo_core.api import Observer, RunInfo
from zoo_core.settings.run import RunSettings
from zoo_core.storage.folder import RunFolder
from zoo_core.training.monitoring.history import read_lines

PROJECT = "zoo-core"
Outcome = Literal["finished", "stopped", "failed"]


class Tracker(Observer, ABC):
    """Keeps one tracked run for each of ours, however often that is resumed, with each step sent once."""

    def start(self, run: RunInfo) -> None:
        self._run, self._earlier_error = run, sys.exception()
        self._sent = self.open(run, _identity(run.settings, run.directory))
        for line in lines_so_far(run):
            self.record(int(line.pop("step")), line)

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        # A resume repeats the steps since its checkpoint, and a tracker cannot take back what it has.
        if step > self._sent:
            self.send(step, metrics)
            self._sent = step

    def close(self) -> None:
        error = None if sys.exception() is self._earlier_error else sys.exception()
        folder, files = RunFolder(self._run.directory), []
        with contextlib.suppress(OSError, ValueError):  # the folder has moved
            if json.loads(folder.record.read_bytes()).get("id") == self._run.settings.get("id"):
                files = [folder.record, *sorted(folder.path.glob("*.safetensors"))]
        self.finish(files, "finished" if error is None else "failed" if isinstance(error, Exception) else "stopped")

    @abstractmethod
    def open(self, run: RunInfo, identity: str) -> int:
        """Begin or continue the tracked run. Gives the last step that it has, or -1."""

    @abstractmethod
    def send(self, step: int, metrics: Mapping[str, float]) -> None: ...

    @abstractmethod
    def finish(self, files: Sequence[Path], outcome: Outcome) -> None:
        """`files` are the run's record and its policies."""


def lines_so_far(run: RunInfo) -> list[dict[str, float]]:
    return [line for line in read_lines(RunFolder(run.directory).metrics) if line["step"] <= run.start_step]


def flat_settings(run: RunInfo) -> dict[str, Any]:
    """The run's settings under names such as `config.gamma`. Each value is a number, a flag or text."""
    return dict(_flatten({key: value for key, value in run.settings.items() if key in RunSettings.model_fields}, ""))


def _flatten(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) and "name" in item for item in value):
            value = {item["name"]: item for item in value}  # a roster's agents and environments
        if isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, int | float | str) else json.dumps(value)


def _identity(record: Mapping[str, Any], directory: Path) -> str:
    """A run of format 1 has no id, and is known by its folder."""
    return record.get("id") or hashlib.sha256(bytes(directory.resolve())).hexdigest()[:32]
