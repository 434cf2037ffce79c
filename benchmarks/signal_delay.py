"""The longest that training keeps a signal waiting, with settings that make each compiled loop long. POSIX only.

A timer signals every 10 ms of CPU time, and the figure is the longest CPU time between two calls of its handler.
"""

import argparse
import signal
import tempfile
import time
from typing import Any

from saved_results import save_result

import zoo_core
from zoo_core.api import Observer, RunInfo

LONG_BURST = {"learning_starts": 100, "train_every": 200}
ROWS: dict[str, tuple[str, str, int, dict[str, Any]]] = {
    "rollout": ("a2c", "Acrobot-v1", 1_200_000, {"num_envs": 1, "rollout_steps": 600_000, "hidden": [16]}),
    "epoch": ("ppo", "CartPole-v1", 80_000, {"num_envs": 8, "rollout_steps": 5000, "minibatch_size": 2, "epochs": 1}),
    "replay": ("dqn", "CartPole-v1", 400, LONG_BURST | {"updates_per_train": 30_000}),
    "turns": ("sac", "Pendulum-v1", 600, {"learning_starts": 100, "updates_per_train": 10, "hidden": [64, 64]}),
    "generation": ("es", "Acrobot-v1", 1_500_000, {"population": 2000}),
}


class Stopwatch(Observer):
    def start(self, run: RunInfo) -> None:
        self.longest, self._last = 0.0, time.process_time()
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)

    def _tick(self, *_: Any) -> None:
        now = time.process_time()
        self.longest, self._last = max(self.longest, now - self._last), now

    def close(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    for row in parser.parse_args().rows:
        (algorithm, env, steps, config), stopwatch = ROWS[row], Stopwatch()
        fixed = {"env_factory": "compiled", "preset": "none", "workers": 1, "threads": 1, "eval_every": 0}
        with tempfile.TemporaryDirectory() as out:
            zoo_core.train(algorithm, env, steps=steps, config=config, observers=[stopwatch], out=out, **fixed)
        save_result("signal_delay", row, round(stopwatch.longest, 2))
        print(f"{row}: {stopwatch.longest:.2f} s", flush=True)


if __name__ == "__main__":
    main()
