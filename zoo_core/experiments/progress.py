"""How far an experiment has come, and how long the rest will take."""

import re
import time
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from zoo_core.storage.folder import RunFolder

_TAIL_BYTES = 8192
_TELLING_SHARE = 0.03
"""Before this much of a run, its pace is mostly start-up."""


class Progress:
    """The runner writes to it, and any thread may read it."""

    def __init__(self, total: int, slots: int = 1) -> None:
        self.total, self.slots, self.done = total, slots, 0
        self.waiting: Counter[Path] = Counter()
        """How many runs of each trial have yet to start, where that is known."""
        self._active: dict[Path, tuple[float, int, float]] = {}
        self._seconds: dict[Path, list[float]] = defaultdict(list)

    def start(self, run: Path, steps: int) -> None:
        self.waiting[run.parent] -= 1
        self._active[run] = (time.monotonic(), steps, _share_done(run, steps))

    def finish(self, run: Path, seconds: float | None) -> None:
        self._active.pop(run, None)
        self.done += 1
        if seconds:
            self._seconds[run.parent].append(seconds)

    @property
    def fraction(self) -> float:
        partly = sum(_share_done(run, steps) for run, (_, steps, _) in self._active.copy().items())
        return min(1.0, (self.done + partly) / self.total)

    @property
    def seconds_left(self) -> float | None:
        """Algorithms differ widely in speed, so a run is expected to take as long as others of its own trial."""
        expected = {trial: fmean(seconds) for trial, seconds in self._seconds.copy().items() if seconds}
        active = {}
        for run, (began, steps, share_at_start) in self._active.copy().items():
            share = _share_done(run, steps)
            active[run] = 1 - share
            if share > share_at_start + _TELLING_SHARE:
                expected.setdefault(run.parent, (time.monotonic() - began) / (share - share_at_start))
        if not expected:
            return None
        typical, waiting = fmean(expected.values()), self.waiting.copy()
        rests = [rest * expected.get(run.parent, typical) for run, rest in active.items()]
        unplanned = max(0, self.total - self.done - len(active) - waiting.total())
        queued = sum(count * expected.get(trial, typical) for trial, count in waiting.items()) + unplanned * typical
        return max([(sum(rests) + queued) / self.slots, *rests])

    def __str__(self) -> str:
        left = self.seconds_left if self.done < self.total else None
        return f"{self.done}/{self.total} runs" + ("" if left is None else f", {timedelta(seconds=round(left))} left")


def _share_done(run: Path, steps: int) -> float:
    try:
        with RunFolder(run).metrics.open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            return min(1.0, int(re.findall(rb'\{"step": (\d+)', file.read())[-1]) / steps)
    except (OSError, IndexError):
        return 0.0
