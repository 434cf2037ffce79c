"""The CPU time and the peak memory of loading a dataset, at a million and at ten million transitions.

The steps have LunarLander's shapes, in episodes of 1,000. Each size is loaded in a new process.
"""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from saved_results import save_result

import zoo_core
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.run import plan_run

SIZES, EPISODE_STEPS = (1_000_000, 10_000_000), 1000


def write(folder: Path, steps: int) -> Path:
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((steps, 8), np.float32), rng.integers(4, size=steps), rng.standard_normal(steps)
    ends = np.arange(steps) % EPISODE_STEPS == EPISODE_STEPS - 1
    return zoo_core.create_dataset(folder, *arrays, ends, action_space=gymnasium.spaces.Discrete(4))


def peak_bytes() -> int:
    """Linux's own figure, since `ru_maxrss` is handed down from the parent process."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load(warm_up: Path, dataset: Path) -> dict[str, float]:
    """Planning a run reads, checks and encodes every episode. A small dataset first takes the imports out."""
    plan_run(RunSettings.parse({"algorithm": "bc", "dataset": warm_up}))
    before, start = peak_bytes(), time.process_time()
    data = plan_run(RunSettings.parse({"algorithm": "bc", "dataset": dataset})).first_body.dataset
    seconds, kept = time.process_time() - start, sum(each.nbytes for each in vars(data).values() if each is not None)
    return {
        "cpu_seconds": round(seconds, 2),
        "peak_mb": round((peak_bytes() - before) / 1e6),
        "kept_mb": round(kept / 1e6),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        warm_up = write(Path(folder, "warm-up"), 2 * EPISODE_STEPS)
        for steps in SIZES:
            dataset = write(Path(folder, str(steps)), steps)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                result = pool.apply(load, (warm_up, dataset))
            print(f"{steps:,}", result, flush=True)
            save_result("offline", f"loading-{steps}", result)


if __name__ == "__main__":
    main()
