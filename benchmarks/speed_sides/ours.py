"""zoo-core on a speed row. Only the public API is used, so that any checkout can be timed."""

import tempfile
from typing import Any

from speed_rows import Row

import zoo_core
from speed_sides.stopwatch import Stopwatch, Timing
from zoo_core.api import Observer


def train(row: Row, **settings: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        zoo_core.train(
            row.algorithm,
            row.env,
            steps=200 * row.warm_up,  # observers hear of every 200th part of a run
            config=row.ours,
            preset="none",
            eval_every=0,
            tensorboard=False,
            out=folder,
            **row.settings,
            **settings,
        )


def time_row(row: Row, seconds: float, threads: int, workers: int) -> Timing:
    class Clock(Observer):
        def record(self, step, metrics):
            stopwatch.mark(step, lambda: metrics["train/updates"])

    with Stopwatch(row.warm_up, seconds) as stopwatch:
        train(row, threads=threads, workers=workers, observers=[Clock()])
    return stopwatch.timing
