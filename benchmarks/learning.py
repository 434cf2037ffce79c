"""Trains with the shipped presets and scores each run afresh, for the learning table.

    python benchmarks/learning.py ppo CartPole-v1      # one cell; leave out the environment or both for more
    python benchmarks/learning.py --table

Each run adds a line to results/learning.jsonl. A run that is there already with the same settings is skipped.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

RESULTS = Path(__file__).parent / "results" / "learning.jsonl"
HIDDEN = "zoo/HiddenVelocityCartPole-v1"
POLICY_GRADIENT = {
    "CartPole-v1": (495, 100_000),
    "Pendulum-v1": (-200, 100_000),
    HIDDEN: (450, 200_000),
    "Acrobot-v1": (-85, 1_000_000),
    "LunarLander-v3": (230, 1_000_000),
}
ACTOR_CRITIC = {
    "CartPole-v1": (475, 500_000),
    "Acrobot-v1": (-95, 500_000),
    HIDDEN: (300, 1_000_000),
    "LunarLander-v3": (150, 1_000_000),
}
TARGETS: dict[str, dict[str, tuple[int, int]]] = {
    "pg": POLICY_GRADIENT,
    "ppo": {**POLICY_GRADIENT, "Hopper-v5": (2000, 1_000_000)},
    "dqn": {
        "CartPole-v1": (495, 50_000),
        "Acrobot-v1": (-85, 100_000),
        "MountainCar-v0": (-115, 120_000),
        "LunarLander-v3": (200, 300_000),
    },
    "a2c": ACTOR_CRITIC,
    "a3c": ACTOR_CRITIC,
    "es": {
        "CartPole-v1": (495, 500_000),
        "Acrobot-v1": (-95, 2_000_000),
        "Pendulum-v1": (-250, 4_000_000),
        "LunarLander-v3": (200, 5_000_000),
        "Swimmer-v5": (300, 3_000_000),
    },
    "sac": {"Pendulum-v1": (-175, 20_000)},
}
"""The (return to reach, step budget) of each cell."""


def seeds_of(env: str) -> range:
    return range(3 if env.endswith("-v5") else 5)


def recorded() -> dict[tuple[str, str, int], dict]:
    lines = map(json.loads, RESULTS.read_text().splitlines()) if RESULTS.exists() else ()
    return {(line["algorithm"], line["env"], line["seed"]): line for line in lines}


def run(algorithm: str, env: str, seed: int, stop_at_return: float | None) -> None:
    import zoo_core
    from zoo_core.runs.algorithms import Algorithm
    from zoo_core.runs.presets import find_preset

    preset = find_preset(Algorithm.find(algorithm).spec, None, env)
    budget = TARGETS[algorithm][env][1]
    # A preset that needs less than the budget runs as a user would get it.
    steps = min(budget, preset[1].steps or budget) if preset else budget
    setup = {"steps": steps, "stop_at_return": stop_at_return, "config": preset[1].config if preset else {}}
    if recorded().get((algorithm, env, seed), {}).get("setup") == setup:
        return
    with tempfile.TemporaryDirectory() as folder:
        result = zoo_core.train(
            algorithm,
            env,
            seed=seed,
            steps=steps,
            stop_at_return=stop_at_return,
            workers=2 if algorithm == "a3c" else 1,
            threads=1,
            tensorboard=False,
            out=folder,
        )
        scores = {
            name: round(zoo_core.evaluate(Path(folder, f"{file}.safetensors"), episodes=20, seed=seed).mean_return, 1)
            for name, file in (("best", "best"), ("final", "policy"))
        }
    line = {"algorithm": algorithm, "env": env, "seed": seed, **scores, "env_steps": result.env_steps}
    print(line, flush=True)
    with RESULTS.open("a") as file:
        file.write(json.dumps({**line, "setup": setup}) + "\n")


def print_table() -> None:
    lines = recorded()
    print("| Algorithm | Environment | Target | Steps used | Best | Final | Best of each seed | Final of each seed |")
    print("|---|---|---|---|---|---|---|---|")
    for algorithm, cells in TARGETS.items():
        for env, (target, budget) in cells.items():
            runs = [lines[key] for seed in seeds_of(env) if (key := (algorithm, env, seed)) in lines]
            cells_shown = ["not run", "", "", "", ""]
            if len(runs) == len(seeds_of(env)) and all(line["setup"] == runs[0]["setup"] for line in runs):
                steps, best, final = (statistics.median(r[key] for r in runs) for key in ("env_steps", "best", "final"))
                stop = runs[0]["setup"]["stop_at_return"]
                cells_shown = [
                    f"{steps / 1000:,.0f}k" + ("" if stop is None else f" (stops at {stop:g})"),
                    f"**{best:,.0f}**" + ("" if best >= target else " (miss)"),
                    f"{final:,.0f}",
                    *(", ".join(f"{line[key]:.0f}" for line in runs) for key in ("best", "final")),
                ]
            print("|", " | ".join([algorithm, env, f"{target:,} at {budget // 1000:,}k", *cells_shown]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algorithm", nargs="?", choices=list(TARGETS))
    parser.add_argument("envs", nargs="*")
    parser.add_argument("--stop-at-return", type=float, help="end a run once its own evaluation reaches this")
    parser.add_argument("--table", action="store_true", help="print the results so far")
    options = parser.parse_args()
    if options.table:
        print_table()
        return
    for algorithm in [options.algorithm] if options.algorithm else TARGETS:
        for env in options.envs or TARGETS[algorithm]:
            for seed in seeds_of(env):
                run(algorithm, env, seed, options.stop_at_return)


if __name__ == "__main__":
    main()
