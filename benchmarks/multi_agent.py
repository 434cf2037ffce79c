"""Trains each multi-agent example on three seeds, and scores the final policies afresh.

python benchmarks/multi_agent.py [CASE...] [--first-seed N] [--save]

The `spread` cases take minutes. They take --steps, and with --out and --max-time the same command again carries on.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil
from saved_results import save_result

import zoo_core
from zoo_core.api import Observer
from zoo_core.experiments import run_experiment
from zoo_core.experiments.random_play import measure_random_play
from zoo_core.inference.saved_policy import SavedPolicy, open_policy

EXAMPLES = Path(__file__).parents[1] / "examples" / "multi_agent"
FORAGING = "zoo_es.foraging:Foraging"


def chance(policy: Path, episodes: int) -> float:
    return measure_random_play(SavedPolicy(open_policy(policy), True, {}).open_source(), 1_000, episodes)


def against_chance(policy: Path, episodes: int) -> dict:
    """The policy's mean return, and that of random play in its place. Any other agents play at random."""
    return {"trained": zoo_core.evaluate(policy, episodes=episodes).mean_return, "random": chance(policy, episodes)}


def from_spec(name: str, seed: int, out: Path) -> Path:
    run_experiment(EXAMPLES / name, out=out, seeds=[seed], tensorboard=False)
    return next(out.rglob("run.json")).parent


def spread(algorithm: str, seed: int, out: Path, steps: int | None, max_time: float | None) -> dict:
    if out.exists():
        run = zoo_core.resume(out, max_time=max_time)
    else:
        run = zoo_core.train(algorithm, "mpe/simple_spread-v4", seed=seed, out=out, steps=steps, max_time=max_time)
    if run.env_steps < run.total_steps:
        sys.exit(f"{out} has taken {run.env_steps:,} of {run.total_steps:,} steps. Give the same command again.")
    if not (scores := out / "scores.json").exists():
        scores.write_text(json.dumps(against_chance(out, 200) | {"steps": run.env_steps}))
    return json.loads(scores.read_text())


def tag(seed: int, out: Path) -> dict:
    run = from_spec("tag.toml", seed, out)
    scores = {name: against_chance(run / f"policy.{name}.safetensors", 100) for name in ("predators", "prey")}
    return {f"{name} {kind}": value for name, own in scores.items() for kind, value in own.items()}


def tic_tac_toe(seed: int, out: Path) -> dict:
    zoo_core.train("ppo", "classic/tictactoe-v3", seed=seed, out=out, threads=1)
    returns = zoo_core.evaluate(out, episodes=2_000).returns
    return {"lost %": 100 * fmean(r < 0 for r in returns), "won %": 100 * fmean(r > 0 for r in returns)}


def two_clocks(seed: int, out: Path) -> dict:
    parts = zoo_core.evaluate(from_spec("two_clocks.toml", seed, out)).parts["ppo"].parts
    return {name: part.mean_return for name, part in parts.items()}


def foraging(seed: int, out: Path) -> dict:
    lifetimes, megabytes = [], []

    class Watch(Observer):
        def record(self, step, metrics):
            lifetimes.extend([metrics["episode/length"]] if "episode/length" in metrics else [])
            megabytes.append(psutil.Process().memory_info().rss / 1e6)

    start = time.perf_counter()
    zoo_core.train("online-es", FORAGING, seed=seed, out=out, observers=[Watch()])
    seconds, tenth = time.perf_counter() - start, len(lifetimes) // 10
    return {
        "random lifetime": chance(out, 1),
        "first lifetime": fmean(lifetimes[:2]),
        "last lifetime": fmean(lifetimes[-tenth:]),
        "lifetime of the mean": zoo_core.evaluate(out, episodes=1).mean_return,
        "seconds": seconds,
        "MB after a fifth": megabytes[len(megabytes) // 5],
        "MB at the end": megabytes[-1],
    }


CASES = {case.__name__.replace("_", "-"): case for case in (tag, tic_tac_toe, two_clocks, foraging)}
SPREAD = {"spread": "ppo", "spread-mappo": "mappo"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join([*SPREAD, *CASES])}")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="in place of the preset's")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    parser.add_argument("--max-time", type=float, help="seconds that a run may train before the command ends")
    parser.add_argument("--save", action="store_true", help="update results/multi_agent.json")
    options = parser.parse_args()
    for name in options.cases or [*SPREAD, *CASES]:
        runs = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(options.out or folder, f"{name}-{seed}")
                if name in SPREAD:
                    runs.append(spread(SPREAD[name], seed, out, options.steps, options.max_time))
                else:
                    runs.append(CASES[name](seed, out))
        found = {key: [round(run[key], 1) for run in runs] for key in runs[0]}
        print(name, json.dumps(found), flush=True)
        if options.save:
            save_result("multi_agent", name, found)


if __name__ == "__main__":
    main()
