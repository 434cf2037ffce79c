"""Trains zoo-core and Stable-Baselines3 on the same work, in turns, and prints the ratios of their speeds.

    python benchmarks/speed.py [ROW...] [--repeats N] [--save]

Each side first tries its thread and worker counts and keeps the fastest. Run it on an idle machine.
"""

import argparse
import itertools
import json
import multiprocessing
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from speed_rows import ROWS, Row

RESULTS = Path(__file__).parent / "results" / "speed.json"


class Timing(NamedTuple):
    rate: float
    """Environment steps a second, after the warm-up."""
    steps: int
    updates: int


def time_ours(row: Row, threads: int, workers: int) -> Timing:
    import zoo_core
    from zoo_core.api import Observer

    marks = []

    class Clock(Observer):
        def record(self, step, metrics):
            if step >= row.warm_up:
                marks.append((step, time.perf_counter()))

    with tempfile.TemporaryDirectory() as folder:
        result = zoo_core.train(
            row.algorithm,
            row.env,
            steps=row.steps,
            config=row.ours,
            preset="none",
            threads=threads,
            workers=workers,
            eval_every=0,
            tensorboard=False,
            observers=[Clock()],
            out=folder,
            **row.settings,
        )
    return Timing((marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1]), result.env_steps, result.updates)


def time_peer(row: Row, threads: int, workers: int) -> Timing:
    import ale_py  # noqa: F401
    import sb3_contrib
    import stable_baselines3
    import torch
    from sb3_contrib.common.vec_env import AsyncEval
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    evolves = row.peer_class == "ARS"
    kind = SubprocVecEnv if workers > 1 and not evolves else DummyVecEnv
    if "NoFrameskip" in row.env:
        env = VecFrameStack(make_atari_env(f"ale_py:{row.env}", row.copies, 0, vec_env_cls=kind), 4)
    else:
        env = make_vec_env(row.env, row.copies, 0, vec_env_cls=kind)
    learner = getattr(stable_baselines3, row.peer_class, None) or getattr(sb3_contrib, row.peer_class)
    model = learner(env=env, seed=0, device="cpu", **{"policy": "MlpPolicy", **row.peer})
    updates, options = [], {}
    if not evolves:
        optimizer = model.critic.optimizer if row.peer_class == "SAC" else model.policy.optimizer
        optimizer.register_step_post_hook(lambda *_: updates.append(1))
    elif workers > 1:
        options["async_eval"] = AsyncEval([lambda: make_vec_env(row.env)] * workers, model.policy)

    marks = []

    def mark(*_):
        if not marks and model.num_timesteps > row.warm_up:
            marks.append((model.num_timesteps if evolves else row.warm_up, time.perf_counter()))
        return True

    if evolves:
        update = model._do_one_update
        model._do_one_update = lambda *args: mark() and update(*args)
    model.learn(row.steps, callback=None if evolves else mark, **options)
    rate = (model.num_timesteps - marks[0][0]) / (time.perf_counter() - marks[0][1])
    env.close()
    return Timing(rate, model.num_timesteps, len(updates))


def measure(row: Row, repeats: int, sides: dict[str, Callable[..., Timing]]) -> dict:
    choices = list(itertools.product(row.threads, row.workers))
    best = {
        name: max(choices, key=lambda choice, run=run: run(row, *choice).rate) if len(choices) > 1 else choices[0]
        for name, run in sides.items()
    }
    pairs = [[run(row, *best[name]) for name, run in sides.items()] for _ in range(repeats)]
    for ours, peer in pairs:
        # A generation of whole episodes has no fixed length, so evolution's counts cannot be made equal.
        if row.algorithm != "es" and ours[1:] != peer[1:]:
            raise SystemExit(f"The two sides did different work: {ours} against {peer}")
    return {
        "ours": [round(ours.rate) for ours, _ in pairs],
        "peer": [round(peer.rate) for _, peer in pairs],
        "ratios": [round(ours.rate / peer.rate, 2) for ours, peer in pairs],
        "threads_and_workers": best,
        "steps": pairs[0][0].steps,
        "updates": pairs[0][0].updates,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", action="store_true", help="update results/speed.json")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")
    spawn = multiprocessing.get_context("spawn")
    # A process for each side, so that neither inherits the other's thread pools.
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as peer:
        sides = {
            "ours": lambda *args: ours.submit(time_ours, *args).result(),
            "peer": lambda *args: peer.submit(time_peer, *args).result(),
        }
        print("| Row | zoo-core | Stable-Baselines3 | Ratio | Range | Target |\n|---|---|---|---|---|---|")
        for name in options.rows or ROWS:
            found = measure(ROWS[name], options.repeats, sides)
            rates = [f"{statistics.median(found[side]):,.0f}" for side in sides]
            ratios = found["ratios"]
            cells = [f"**{statistics.median(ratios):.1f}x**", f"{min(ratios):.1f} to {max(ratios):.1f}"]
            print("|", " | ".join([name, *rates, *cells, f"{ROWS[name].target}x"]), "|", flush=True)
            if options.save:
                saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
                lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in (saved | {name: found}).items()]
                RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
