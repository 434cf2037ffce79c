"""Each algorithm's defaults beside Stable-Baselines3's, on the environments of default_tasks.py.

    python benchmarks/defaults.py {zoo,sb3} [--tasks NAME...] [--algorithms NAME...]
    python benchmarks/defaults.py --table

Both sides get the same steps and seeds, and their final policies play the same 30 episodes.
"""

import argparse
import tempfile
from statistics import mean, median

import torch
from default_tasks import TASKS, Task
from saved_results import load_results, save_result

SEEDS = (0, 1, 2)
EPISODES = range(1000, 1030)


def mean_return(env, act) -> float:
    returns = []
    for seed in EPISODES:
        observation, total, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
        returns.append(total)
    return float(f"{mean(returns):.4g}")


def zoo(algorithm: str, task: Task, seed: int) -> float:
    import zoo_core

    with tempfile.TemporaryDirectory() as out:
        quiet = {"eval_every": 0, "tensorboard": False, "threads": 1, "workers": 1}
        zoo_core.train(algorithm, task.make, steps=task.steps[algorithm], seed=seed, out=out, **quiet)
        agent = zoo_core.load_policy(out)
    return mean_return(agent.wrap(task.make()), agent.act)


def sb3(algorithm: str, task: Task, seed: int) -> float:
    import stable_baselines3

    # Its default buffer of a million pictures would not fit in memory. This one never fills either.
    room = {} if algorithm == "ppo" else {"buffer_size": 2 * task.steps[algorithm]}
    model = getattr(stable_baselines3, algorithm.upper())(task.sb3_policy, task.make(), seed=seed, **room)
    model.learn(task.steps[algorithm])
    return mean_return(task.make(), lambda observation: model.predict(observation, deterministic=True)[0][()])


def random_return(task: Task) -> float:
    env = task.make()
    env.action_space.seed(0)
    return mean_return(env, lambda _: env.action_space.sample())


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def print_table() -> None:
    results = load_results("defaults")
    print("| Environment | Random | Algorithm | Steps | zoo-core | SB3 |\n" + "|---" * 6 + "|")
    for name, task in TASKS.items():
        for algorithm, steps in task.steps.items():
            sides = [results.get(f"{side} {algorithm} {name}") for side in ("zoo", "sb3")]
            shown = [
                f"{rounded(median(s))} ({rounded(min(s))} to {rounded(max(s))})" if s else "not run" for s in sides
            ]
            print("|", " | ".join([name, rounded(random_return(task)), algorithm, f"{steps:,}", *shown]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("side", nargs="?", choices=["zoo", "sb3"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--algorithms", nargs="+", default=["ppo", "dqn", "sac"])
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options = parser.parse_args()
    if options.table or not options.side:
        print_table()
        return
    torch.set_num_threads(1)
    for name in options.tasks:
        for algorithm in filter(TASKS[name].steps.__contains__, options.algorithms):
            scores = [{"zoo": zoo, "sb3": sb3}[options.side](algorithm, TASKS[name], seed) for seed in SEEDS]
            print(options.side, algorithm, name, scores, flush=True)
            save_result("defaults", f"{options.side} {algorithm} {name}", scores)


if __name__ == "__main__":
    main()
