"""Kills runs with SIGKILL at random moments, resumes them, and compares each with an unbroken run. POSIX only."""

import argparse
import json
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import zoo_core

SMALL = {"hidden": [16]}
REPLAY = SMALL | {"batch_size": 16, "learning_starts": 100, "train_every": 8, "n_step": 3, "prioritized": True}
RUNS = {
    "pg": ("Pendulum-v1", SMALL | {"num_envs": 2, "rollout_steps": 32, "epochs": 2}),
    "ppo": ("CartPole-v1", SMALL | {"num_envs": 2, "rollout_steps": 64, "epochs": 1, "recurrent": True}),
    "a2c": ("Taxi-v4", SMALL),
    "a3c": ("CartPole-v1", SMALL | {"recurrent_size": 8}),
    "dqn": ("CartPole-v1", REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "es": ("CartPole-v1", SMALL | {"population": 8, "noise_size": 10_000}),
    "online-es": ("CartPole-v1", SMALL | {"num_envs": 4, "least_rows": 4, "noise_size": 10_000}),
}


def train(algorithm: str, folder: Path) -> None:
    env, config = RUNS[algorithm]
    zoo_core.train(
        algorithm,
        env,
        config=config,
        preset="none",
        steps=2000,
        workers=1,
        eval_every=700,
        eval_episodes=1,
        checkpoint_every=100,
        out=folder,
    )


def outcome(folder: Path) -> tuple[bytes, list[dict]]:
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    figures = [{tag: value for tag, value in line.items() if not tag.startswith("time/")} for line in lines]
    return (folder / "policy.safetensors").read_bytes(), figures


def run_until(algorithm: str, folder: Path, seconds: float | None) -> tuple[bool, float]:
    """Whether the run was killed, `seconds` after its folder came to be, and how long it had run."""
    process = multiprocessing.get_context("fork").Process(target=train, args=(algorithm, folder))
    process.start()
    while process.is_alive() and not (folder / "run.json").exists():
        time.sleep(0.001)
    start = time.perf_counter()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode > 0:
        raise SystemExit(f"{algorithm} failed")
    return process.exitcode < 0, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    wanted, rng = parser.parse_args().kills, random.Random(0)
    counts = {"kills": 0, "in_mid_checkpoint": 0, "identical": 0}
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, seconds = {}, {}
        for algorithm in RUNS:
            train(algorithm, Path(scratch, algorithm))
            unbroken[algorithm] = outcome(Path(scratch, algorithm))
            seconds[algorithm] = run_until(algorithm, Path(scratch, f"timed-{algorithm}"), None)[1]
        while counts["kills"] < wanted:
            algorithm, folder = list(RUNS)[counts["kills"] % len(RUNS)], Path(tempfile.mkdtemp(dir=scratch))
            if not run_until(algorithm, folder, rng.uniform(0, seconds[algorithm]))[0]:
                continue
            counts["kills"] += 1
            counts["in_mid_checkpoint"] += any(folder.glob("checkpoints/*.partial"))
            zoo_core.resume(folder)
            if outcome(folder) == unbroken[algorithm]:
                counts["identical"] += 1
            else:
                print(f"Kill {counts['kills']}: {algorithm} differs from its unbroken run")
    print(json.dumps(counts))
    raise SystemExit(counts["identical"] != counts["kills"])


if __name__ == "__main__":
    main()
