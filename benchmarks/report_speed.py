"""Times `zoo report` over 500 made-up runs of a realistic size. Exits with 1 if it takes 30 seconds or more."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TARGET_SECONDS = 30
ENVS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "MountainCarContinuous-v0")
SHAPES = {"10 algorithms x 5 environments x 10 seeds": (10, 5, 10), "a grid of 100 settings x 5 seeds": (100, 1, 5)}
STEPS, LINES, EVALUATIONS = 1_000_000, 200, 20


def write_runs(root: Path, algorithms: int, envs: int, seeds: int) -> None:
    """Outside any experiment, so that the report has to measure random play too."""
    rng = np.random.default_rng(0)
    for algorithm, env, seed in itertools.product(range(algorithms), ENVS[:envs], range(seeds)):
        (folder := root / f"{algorithm}-{env}-{seed}").mkdir()
        record = {"format": 1, "algorithm": f"algorithm-{algorithm}", "env": env, "seed": seed, "steps": STEPS}
        record |= {"env_args": {}, "eval_env_args": {}, "env_factory": "gymnasium", "preprocess": []}
        (folder / "run.json").write_text(json.dumps(record | {"eval_max_steps": 10_000}))
        with (folder / "metrics.jsonl").open("w") as metrics:
            for line in range(1, LINES + 1):
                figures = {f"train/figure_{number}": rng.random() for number in range(12)}
                if line % (LINES // EVALUATIONS) == 0:
                    figures["eval/return"] = line * (1 + algorithm / algorithms) + rng.normal(0, 20)
                print(json.dumps({"step": line * STEPS // LINES, "time/seconds": line, **figures}), file=metrics)


def main() -> int:
    slowest = 0.0
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), *shape)
            start = time.perf_counter()
            command = [sys.executable, "-c", "from zoo_core.cli import main; main()", "report", folder, "--json"]
            printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            seconds = time.perf_counter() - start
        print(f"{name}: {len(json.loads(printed)['runs'])} runs in {seconds:.1f} s (target: under {TARGET_SECONDS} s)")
        slowest = max(slowest, seconds)
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
