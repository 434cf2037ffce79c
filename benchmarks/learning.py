"""The learning table: runs the suites in learning_suites/ with `zoo bench`, and scores each run afresh.

    python benchmarks/learning.py [SUITE...] [--out DIR] [more flags of zoo bench]
    python benchmarks/learning.py --table

Runs are kept in --out, so the same command again trains only what is missing. learning_curves.py draws what is saved.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median

from saved_results import load_results, save_result

SUITES = Path(__file__).with_name("learning_suites")
HIDDEN = "zoo/HiddenVelocityCartPole-v1"
BITS, MAZE, MINATAR = "zoo/BitFlipping-v0", "PointMaze_UMaze-v3", "MinAtar/Breakout-v1"
DISTRIBUTIONAL = {"CartPole-v1": (495, 100_000), "LunarLander-v3": (230, 300_000), MINATAR: (9, 1_000_000)}
POLICY_GRADIENT = {
    "CartPole-v1": (495, 100_000),
    "Acrobot-v1": (-85, 1_000_000),
    "Pendulum-v1": (-200, 100_000),
    "LunarLander-v3": (230, 1_000_000),
    HIDDEN: (450, 200_000),
}
ACTOR_CRITIC = {
    "CartPole-v1": (475, 500_000),
    "Acrobot-v1": (-95, 500_000),
    "LunarLander-v3": (150, 1_000_000),
    HIDDEN: (300, 1_000_000),
}
SOFT = {"Pendulum-v1": (-175, 20_000), "LunarLanderContinuous-v3": (250, 200_000), "HalfCheetah-v5": (4500, 100_000)}
MEMORY = {"popgym-RepeatPreviousEasy-v0": (0.9, 300_000)}
TARGETS: dict[str, dict[str, tuple[float, int]]] = {
    "pg": POLICY_GRADIENT,
    "ppo": {
        **POLICY_GRADIENT,
        "Hopper-v5": (2000, 1_000_000),
        "MountainCarContinuous-v0": (88, 100_000),
        "MiniGrid-DoorKey-5x5-v0": (0.95, 100_000),
    },
    "ppo-lstm": MEMORY,
    "ppo-gru": MEMORY,
    "a2c": {**ACTOR_CRITIC, "LunarLander-v3": (200, 1_000_000)},
    "a3c": ACTOR_CRITIC,
    "impala": {"CartPole-v1": (495, 500_000), "LunarLander-v3": (200, 2_000_000)},
    "dqn": {
        "CartPole-v1": (495, 50_000),
        "Acrobot-v1": (-85, 100_000),
        "MountainCar-v0": (-115, 120_000),
        "LunarLander-v3": (200, 300_000),
        MINATAR: (9, 1_000_000),
        BITS: (90, 50_000),
    },
    "dqn-without-her": {BITS: (0, 50_000)},
    "qr-dqn": DISTRIBUTIONAL,
    "rainbow": DISTRIBUTIONAL,
    "pqn": {"CartPole-v1": (495, 500_000), MINATAR: (9, 5_000_000)},
    "es": {
        "CartPole-v1": (495, 500_000),
        "Acrobot-v1": (-95, 2_000_000),
        "Pendulum-v1": (-250, 4_000_000),
        "LunarLander-v3": (200, 5_000_000),
        "Swimmer-v5": (300, 3_000_000),
    },
    "es-cma": {"CartPole-v1": (495, 500_000)},
    "sac": {**SOFT, "MountainCarContinuous-v0": (90, 50_000), "CartPole-v1": (495, 100_000), MAZE: (80, 50_000)},
    "tqc": SOFT,
    "td3": {**SOFT, "LunarLanderContinuous-v3": (200, 300_000)},
    "ddpg": {"Pendulum-v1": SOFT["Pendulum-v1"]},
}
"""The (return to reach, step budget) of each cell."""


def score(trial: Path) -> None:
    """On episodes that had no part in choosing the best policy: 20, or 200 where they are a few steps of luck.

    The score of a task with goals is the percentage of 100 episodes that reach theirs.
    """
    import zoo_core
    from zoo_core.experiments.analysis.records import read_evaluations

    about, found = json.loads((trial / "trial.json").read_text()), {"best": [], "final": [], "steps": []}
    curves = []
    for run in sorted(trial.glob("seed-*/run.json")):
        settings = json.loads(run.read_text())
        episodes = 200 if settings["env"].startswith(("FrozenLake", "Blackjack")) else 20
        has_goals = settings["env"] in (BITS, MAZE)
        for key, name in (("best", "best.safetensors"), ("final", "policy.safetensors")):
            evaluation = zoo_core.evaluate(
                run.with_name(name), episodes=100 if has_goals else episodes, seed=settings["seed"]
            )
            found[key].append(
                sum(each > 0 for each in evaluation.returns) if has_goals else round(evaluation.mean_return, 3)
            )
        steps, returns, _ = read_evaluations(run.with_name("metrics.jsonl"))
        found["steps"].append(int(steps[-1]))
        curves.append({"steps": steps.astype(int).tolist(), "returns": [float(f"{each:.4g}") for each in returns]})
    found |= {"budget": settings["steps"], "random": round(about["random_return"], 2)}
    print(about["name"], about["task"], found, flush=True)
    save_result("learning", cell := f"{about['name']} {about['task']}", found)
    if about["task"] in TARGETS.get(about["name"], ()):
        save_result("learning_curves", cell, curves)


def print_presets(results: dict) -> None:
    print("| Algorithm | Environment | Steps | Best | Final | Best of each seed |\n" + "|---" * 6 + "|")
    for algorithm, cells in TARGETS.items():
        for env, (target, _) in cells.items():
            if found := results.get(f"{algorithm} {env}"):
                digits = 2 if 0 < abs(target) < 20 else 0
                shown = [
                    f"{median(found['steps']) / 1000:,.0f}k",
                    f"**{median(found['best']):,.{digits}f}**",
                    f"{median(found['final']):,.{digits}f}",
                    ", ".join(f"{value:.{digits}f}" for value in found["best"]),
                ]
                print("|", " | ".join([algorithm, env, *shown]), "|")


def print_shortfalls(results: dict) -> None:
    for algorithm, cells in TARGETS.items():
        for env, (target, budget) in cells.items():
            if env == MINATAR and algorithm != "dqn" and (baseline := results.get(f"dqn {env}")):
                target = max(target, median(baseline["best"]))
            if not (found := results.get(f"{algorithm} {env}")):
                print(f"{algorithm} on {env} has not been run.")
            elif (best := median(found["best"])) < target or found["budget"] > budget:
                print(
                    f"{algorithm} on {env} is under its target: "
                    f"{best:g} in {found['budget']:,} steps, against {target:g} in {budget:,}."
                )


def print_defaults(results: dict) -> None:
    cells = {tuple(key.split()): found for key, found in results.items()}
    cells = {(name, env): found for (name, env), found in cells.items() if env not in TARGETS.get(name, ())}
    names = sorted({name for name, _ in cells})
    print("| Environment | Random |", " | ".join(names), "|\n" + "|---" * (len(names) + 2) + "|")
    for env, chance in sorted({env: found["random"] for (_, env), found in cells.items()}.items()):
        scores = [f"{median(cells[name, env]['best']):.4g}" if (name, env) in cells else "" for name in names]
        print("|", " | ".join([env, f"{chance:.4g}", *scores]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--out", type=Path, default=Path("runs", "learning"))
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options, for_bench = parser.parse_known_args()
    if options.table:
        results = load_results("learning")
        for print_part in (print_presets, print_defaults, print_shortfalls):
            print_part(results)
            print()
        return
    for name in options.suites or sorted(path.stem for path in SUITES.glob("*.toml")):
        command = [sys.executable, "-m", "zoo_core", "bench", SUITES / f"{name}.toml", "--out", options.out / name]
        subprocess.run([*command, *for_bench], check=True)
        for trial in sorted((options.out / name).rglob("trial.json")):
            score(trial.parent)


if __name__ == "__main__":
    main()
