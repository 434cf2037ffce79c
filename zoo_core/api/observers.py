"""Watching a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunInfo:
    """What an observer is told about a run as it starts."""

    directory: Path
    settings: Mapping[str, Any]
    """The contents of `run.json`."""
    start_step: int
    """The step that training starts from. On a resume, anything recorded after it is about to be replaced."""
    total_steps: int


class Observer:
    """Receives a run's figures. Override the methods that you need."""

    def start(self, run: RunInfo) -> None:
        """Called when training is about to begin or to carry on."""

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        """Called for each log line, with its step and its figures by tag."""

    def record_image(self, step: int, tag: str, png: bytes) -> None:
        """Called with each image that a callback logs."""

    def checkpoint(self, step: int) -> None:
        """Called when a checkpoint has been written."""

    def close(self) -> None:
        """Called when the run has ended, well or badly, and its files are complete."""
