"""Settings that change with `Context.progress`, which runs from 0 to 1."""

from typing import Literal


def linear_schedule(start: float, end: float, progress: float, fraction: float = 1.0) -> float:
    """Goes from `start` to `end` over the first `fraction` of the run, and stays there (Mnih et al. 2015)."""
    return end + max(0.0, 1 - progress / fraction) * (start - end)


def scheduled(value: float, schedule: Literal["constant", "linear"], progress: float) -> float:
    """A setting under its `..._schedule`, of which `linear` anneals it to 0 (Mnih et al. 2016)."""
    return linear_schedule(value, 0.0, progress) if schedule == "linear" else value
