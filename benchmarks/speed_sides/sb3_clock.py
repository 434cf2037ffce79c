"""The stopwatch as a callback of Stable-Baselines3, which SBX takes too."""

from collections.abc import Callable
from typing import Any

from speed_rows import Row
from stable_baselines3.common.callbacks import BaseCallback

from speed_sides.stopwatch import Stopwatch, Timing


def time_learning(model: Any, row: Row, seconds: float, count_updates: Callable[[], int], **options: Any) -> Timing:
    class Clock(BaseCallback):
        def _on_rollout_start(self):
            stopwatch.mark(model.num_timesteps, count_updates)

        def _on_step(self):
            return True

    with Stopwatch(row.warm_up, seconds) as stopwatch:
        model.learn(10**9, callback=Clock(), **options)
    model.env.close()
    return stopwatch.timing
