"""Peak memory of a short and a ten times longer run, and the share of a run that checkpoints take. POSIX only."""

import json
import os
import subprocess
import sys
import tempfile
import time


def peak_megabytes(steps: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "zoo_core", "train", "ppo", "CartPole-v1", f"--steps={steps}", "--out", folder]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The run failed")
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def checkpoint_cost(algorithm: str, env: str, steps: int, **config: object) -> dict[str, float]:
    """A run writes one checkpoint at its end, and one every few minutes before that."""
    import zoo_core
    from zoo_core.api import Observer
    from zoo_core.training.loop import CHECKPOINT_SECONDS

    times = {}

    class Clock(Observer):
        def record(self, step, metrics):
            times["last figures"] = time.perf_counter()

        def checkpoint(self, step):
            times["written"] = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        result = zoo_core.train(
            algorithm, env, steps=steps, config=config, eval_every=0, observers=[Clock()], out=folder
        )
        size = sum(path.stat().st_size for path in (result.run_dir / "checkpoints").iterdir())
    seconds = times["written"] - times["last figures"]
    return {
        "megabytes": round(size / 1e6, 1),
        "seconds": round(seconds, 3),
        "percent": round(100 * seconds / min(result.train_seconds, CHECKPOINT_SECONDS), 2),
    }


if __name__ == "__main__":
    figures = {
        "peak_megabytes": {steps: peak_megabytes(steps) for steps in (50_000, 500_000)},
        "checkpoint": {
            "ppo CartPole-v1": checkpoint_cost("ppo", "CartPole-v1", 100_000),
            "dqn CartPole-v1": checkpoint_cost("dqn", "CartPole-v1", 50_000),
            # With no updates the buffer fills as fast as it can, which is the worst case for the share.
            "dqn ALE/Pong-v5": checkpoint_cost("dqn", "ALE/Pong-v5", 30_000, learning_starts=30_001),
        },
    }
    print(json.dumps(figures, indent=2))
