"""Times a training run from the end of its warm-up, the same way for every library."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Timing(NamedTuple):
    seconds: float
    steps: int
    updates: int

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


class EndedEarly(Exception):
    """The run's budget ended before its time did. Raise the row's `warm_up`."""


class _TimeIsUp(BaseException):
    """Not an `Exception`, which a library might catch on behalf of its callbacks."""


class Stopwatch:
    """Train inside `with`, and call `mark` between rounds of learning. That ends the block once the time is up."""

    timing: Timing

    def __init__(self, warm_up: int, seconds: float) -> None:
        self._warm_up, self._seconds = warm_up, seconds
        self._start: Timing | None = None

    def mark(self, steps: int, count_updates: Callable[[], int]) -> None:
        """Updates are counted before the clock is read, since on JAX that waits for them to finish."""
        start = self._start
        if start is None and steps >= self._warm_up:
            updates = count_updates()
            self._start = Timing(time.perf_counter(), steps, updates)
        elif start and time.perf_counter() - start.seconds >= self._seconds:
            updates = count_updates()
            self.timing = Timing(time.perf_counter() - start.seconds, steps - start.steps, updates - start.updates)
            raise _TimeIsUp

    def __enter__(self) -> "Stopwatch":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None:
            raise EndedEarly
        return kind is _TimeIsUp
