"""Watching a run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunInfo:
    directory: Path
    settings: Mapping[str, Any]
    """The contents of `run.json`."""
    start_step: int
    """0 for a new run. On a resume, anything recorded after this step is about to be replaced."""
    total_steps: int


class Observer:
    """Receives a run's figures. Override what you need."""

    def start(self, run: RunInfo) -> None:
        """Training is about to begin or carry on."""

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        """The figures at a step of the budget, by tag."""

    def record_image(self, step: int, tag: str, png: bytes) -> None:
        """An image that a callback has logged."""

    def checkpoint(self, step: int) -> None:
        """A checkpoint has been written."""

    def close(self) -> None:
        """The run has ended, well or badly, and its files are complete."""
