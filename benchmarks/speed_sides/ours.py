"""zoo-core on a speed row."""

import tempfile
import time

from speed_rows import Row, Timing

import zoo_core
from zoo_core.api import Observer


def time_row(row: Row, threads: int, workers: int) -> Timing:
    marks = []

    class Clock(Observer):
        def record(self, step, metrics):
            if step >= row.warm_up:
                marks.append((step, time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        result = zoo_core.train(
            row.algorithm,
            row.env,
            steps=row.steps,
            config=row.ours,
            preset="none",
            threads=threads,
            workers=workers,
            eval_every=0,
            tensorboard=False,
            observers=[Clock()],
            out=folder,
            **row.settings,
        )
    return Timing((marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1]), result.env_steps, result.updates)
