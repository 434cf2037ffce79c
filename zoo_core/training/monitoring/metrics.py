"""Gathers a run's figures between log lines, and writes `metrics.jsonl`."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from zoo_core.api import Episode, Report, Stateful

RECENT_EPISODES = 100


class MetricAverages(Stateful):
    """Means of everything reported since the last line."""

    saved = ("sums", "recent")

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}
        self.recent: list[float] = []
        self.not_finite: set[str] = set()
        """The tags that have had a value left out."""

    def add(self, report: Report, agent: str = "") -> None:
        for tag, value in report.metrics.items():
            self.add_value(tag if "/" in tag else f"train/{tag}", agent, float(value))
        if report.episodes:
            self.add_episodes(report.episodes, "episode", "info", agent)
            self.recent += [float(episode.score) for episode in report.episodes]
            del self.recent[:-RECENT_EPISODES]

    def add_episodes(self, episodes: Iterable[Episode], group: str, info_group: str, whose: str = "") -> None:
        score, length = f"{group}/return", f"{group}/length"
        for episode in episodes:
            self.add_value(score, whose, float(episode.score))
            self.add_value(length, whose, float(episode.length))
            for key, value in episode.info.items():
                self.add_value(f"{info_group}/{key}", whose, value)

    def take(self) -> dict[str, float]:
        means = {tag: total / count for tag, (total, count) in self.sums.items()}
        self.sums = {}
        return means

    @property
    def recent_return(self) -> float | None:
        return sum(self.recent) / len(self.recent) if self.recent else None

    def add_value(self, tag: str, whose: str, value: float) -> None:
        if math.isfinite(value):  # JSON has no NaN
            entry = self.sums.setdefault(f"{tag}/{whose}" if whose else tag, [0.0, 0])
            entry[0] += value
            entry[1] += 1
        else:
            self.not_finite.add(tag)


class MetricsFile:
    """Opening it drops whatever was written after `step`, so a resumed run repeats no line."""

    def __init__(self, path: Path, step: int) -> None:
        self._file = path.open("a+b")
        self._file.seek(0)
        kept = 0
        for line in self._file:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
            except (ValueError, KeyError, TypeError):
                pass  # somebody's edit: keep it
            kept += len(line)
        self._file.truncate(kept)

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        self._file.write(json.dumps({"step": step, **metrics}).encode() + b"\n")
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
