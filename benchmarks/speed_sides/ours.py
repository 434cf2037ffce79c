"""zoo-core on a speed row. Only the public API is used, so that any checkout can be timed."""

import contextlib
import tempfile
from typing import Any

from speed_rows import Row

import zoo_core
from speed_sides.stopwatch import EndedEarly, Stopwatch, Timing
from zoo_core.api import Observer

_BUDGETS = (200, 2_000, 20_000)
"""In warm-ups. Observers hear of every 200th part of a run, so it should be no longer than it must be to last."""
_too_short: set[tuple[str, int]] = set()


def train(row: Row, budget: int = _BUDGETS[0], **settings: Any) -> int:
    """Gives the number of weights that it trained."""
    with tempfile.TemporaryDirectory() as folder:
        zoo_core.train(
            row.algorithm,
            row.env,
            steps=budget * row.warm_up,
            config=row.ours,
            preset="none",
            eval_every=0,
            tensorboard=False,
            out=folder,
            **row.settings,
            **settings,
        )
        return sum(each.numel() for each in zoo_core.load_policy(folder).policy.parameters())


def count_weights(row: Row) -> int:
    return train(row, 1, threads=1, workers=1)


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing:
    class Clock(Observer):
        def record(self, step, metrics):
            stopwatch.mark(step, lambda: metrics["train/updates"])

    for budget in _BUDGETS:
        if (repr(row), budget) not in _too_short:
            with contextlib.suppress(EndedEarly):
                with Stopwatch(row.warm_up, seconds) as stopwatch:
                    train(row, budget, threads=threads, workers=workers, observers=[Clock()])
                return stopwatch.timing
            _too_short.add((repr(row), budget))
    raise EndedEarly
