"""Learning from datasets: cloning, IQL on mixed data, and PPO going on from a clone.

    python benchmarks/offline.py [ROW]... [--work DIR]

Experts are the policies of one PPO run for each environment. Every seed records a dataset of its own. An
offline run is judged by its final policy, since choosing the best one would take an environment.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from saved_results import load_results, save_result

import zoo_core

SEEDS, TEACHER_SEED, SCORED_EPISODES = range(5), 1000, 50
CARTPOLE, LANDER, PENDULUM = "CartPole-v1", "LunarLander-v3", "Pendulum-v1"
SOLVED, MOST_STEPS, ROLLOUT = 230, 500_000, 4096
PLAIN = {"threads": 1, "workers": 1, "tensorboard": False}


class Bench:
    def __init__(self, teachers: Path, runs: Path) -> None:
        self.teachers, self.runs = teachers, runs

    def teacher(self, env: str, near: float | None = None) -> Path:
        """The final policy, or the first of the snapshots that score within a fifth of `near`, or else the nearest."""
        folder = self.teachers / env
        if not (folder / "policy.safetensors").exists():
            saving = f"save-policy(every={2 * ROLLOUT if env == LANDER else 1600})"
            zoo_core.train("ppo", env, out=folder, seed=TEACHER_SEED, eval_every=0, callbacks=saving, **PLAIN)
        if near is None:
            return folder / "policy.safetensors"
        if not (chosen := folder / f"near-{near}.json").exists():
            gaps = {}
            for path in sorted((folder / "policies").iterdir()):
                gaps[path.name] = abs(score(path, 10) - near)
                if gaps[path.name] < abs(near) / 2:  # worth a closer look
                    gaps[path.name] = abs(score(path) - near)
                    if gaps[path.name] < abs(near) / 5:
                        break
            chosen.write_text(json.dumps(min(gaps, key=gaps.__getitem__)))
        return folder / "policies" / json.loads(chosen.read_text())

    def record(self, seed: int, env: str, *parts: tuple[Any, int]) -> tuple[Path, list[list[float]]]:
        """A dataset of so many episodes of each policy, and their returns."""
        out = self.new_folder()
        options = {"out": out, "seed": seed, "append": True}
        return out, [list(zoo_core.record(policy, env, episodes=n, **options).returns) for policy, n in parts]

    def train(self, algorithm: str, env: str, seed: int, **settings: Any) -> zoo_core.RunResult:
        return zoo_core.train(algorithm, env, out=self.new_folder(), seed=seed, **PLAIN | {"eval_every": 0} | settings)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.runs))


def score(policy: Any, episodes: int = SCORED_EPISODES) -> float:
    return zoo_core.evaluate(policy, episodes=episodes).mean_return


def cloning(env: str, episodes: int) -> Callable[[Bench, int], dict[str, float]]:
    def row(bench: Bench, seed: int) -> dict[str, float]:
        data, (returns,) = bench.record(seed, env, (bench.teacher(env), episodes))
        return {"data": statistics.fmean(returns), "bc": score(bench.train("bc", env, seed, dataset=data))}

    return row


def mixed_pendulum(bench: Bench, seed: int) -> dict[str, float]:
    parts = {"random": ("random", 100), "middling": (bench.teacher(PENDULUM, -700), 100)}
    parts["good"] = bench.teacher(PENDULUM), 10
    data, returns = bench.record(seed, PENDULUM, *parts.values())
    row = {name: statistics.fmean(own) for name, own in zip(parts, returns, strict=True)}
    row["data"] = statistics.fmean(value for own in returns for value in own)
    return row | {name: score(bench.train(name, PENDULUM, seed, dataset=data)) for name in ("bc", "iql")}


def to_solve(bench: Bench, seed: int, **settings: Any) -> zoo_core.RunResult:
    """PPO's own preset, until an evaluation reaches the mark. A run that never does counts as its whole budget."""
    evaluation = {"eval_every": 4 * ROLLOUT, "eval_episodes": 10, "stop_at_return": SOLVED}
    return bench.train("ppo", LANDER, seed, steps=MOST_STEPS, **evaluation, **settings)


def from_scratch(bench: Bench, seed: int) -> dict[str, float]:
    run = to_solve(bench, seed)
    return {"steps": run.env_steps, "solved": run.ended_by == "return"}


def hasty_controller(observation: np.ndarray) -> int:
    """Gymnasium's own controller, told that every speed is 75% of what it is. It crashes about half the time."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    discrete = SimpleNamespace(unwrapped=SimpleNamespace(continuous=False))
    return heuristic(discrete, observation * [1, 1, 0.75, 0.75, 1, 0.75, 1, 1])


def from_clone(bench: Bench, seed: int) -> dict[str, float]:
    """A collapse would show in the policies after the first rollouts, which play the same episodes as the clone."""
    data, (returns,) = bench.record(seed, LANDER, (hasty_controller, 100))
    clone = bench.train("bc", LANDER, seed, dataset=data, steps=5000, config={"entropy_coefficient": 0.4})
    run = to_solve(bench, seed, init_from=clone, callbacks=f"save-policy(every={ROLLOUT})")
    early = [score(path, 20) for path in sorted((run.run_dir / "policies").iterdir())[:4]]
    lowest = float(np.nanmin(zoo_core.read_metrics(run)["eval/return"]))
    row = {"data": statistics.fmean(returns), "clone": score(clone, 20)}
    row |= {f"after_rollout_{number}": value for number, value in enumerate(early, 1)}
    return row | {"lowest_evaluation": lowest, "steps": run.env_steps, "solved": run.ended_by == "return"}


ROWS = {
    "bc-cartpole": cloning(CARTPOLE, 20),
    "bc-lander": cloning(LANDER, 100),
    "iql-pendulum": mixed_pendulum,
    "ppo-from-clone": from_clone,
    "ppo-from-scratch": from_scratch,
}


def save(name: str, seed: int, run: dict[str, float]) -> None:
    runs = dict(sorted((load_results("offline").get(name, {}).get("seeds", {}) | {str(seed): run}).items()))
    medians = {key: statistics.median(each[key] for each in runs.values() if key in each) for key in run}
    save_result("offline", name, {"median": medians, "seeds": runs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Of {', '.join(ROWS)}; by default all.")
    parser.add_argument("--work", type=Path, help="A folder in which the demonstrators are kept between calls.")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="Only those of 0 to 4 are saved.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.work or Path(folder), Path(folder))
        for name in arguments.rows or ROWS:
            for seed in arguments.seeds:
                run = {key: round(value, 1) for key, value in ROWS[name](bench, seed).items()}
                print(name, seed, run, flush=True)
                if seed in SEEDS:
                    save(name, seed, run)


if __name__ == "__main__":
    main()
