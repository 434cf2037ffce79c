"""Asynchronous collection on a simulator that sleeps for uneven times, and what a batch costs the learner.

    python benchmarks/asynchronous.py [CASE...] [--rllib PYTHON] [--save]
    python benchmarks/asynchronous.py --table

Each case is one real run, timed after its warm-up. The Ray cases share a cluster of three nodes on loopback, of which
`impala-ray` kills one after it has been timed. `make .venv/rllib/.done` sets up an interpreter that has RLlib.
"""

import argparse
import contextlib
import functools
import secrets
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from asynchronous_parts.cluster import NODES, local_cluster
from asynchronous_parts.probe import Probe, Script
from asynchronous_parts.simulator import STEP_SECONDS
from saved_results import load_results, save_result
from speed_sides.process import Side

from zoo_core.api import Workers
from zoo_core.executors.ray_session import closed_variables, cluster_folder

WORKERS, ROLLOUT_STEPS = 16, 20
TARGET = 0.8
RLLIB = {"rllib": "RLlib's", "rllib-tuned": "RLlib's, tuned"}
Record = Callable[[str, dict[str, Any]], None]


class Case(NamedTuple):
    algorithm: str
    executor: str
    steps: int = ROLLOUT_STEPS
    asynchronous: bool = True
    workers: int | None = None
    env: str = "Sleepy"


CASES = {
    "impala-one": Case("impala", "process", workers=1),
    "dqn-one": Case("dqn", "process", 16, workers=1),
    "impala-process": Case("impala", "process"),
    "dqn-process": Case("dqn", "process", 16),
    "impala-process-sync": Case("impala", "process", asynchronous=False),
    "dqn-process-sync": Case("dqn", "process", 4, asynchronous=False),
    "images-process": Case("impala", "process", workers=2, env="SleepyScreen"),
    "images-ray": Case("impala", "ray", workers=2, env="SleepyScreen"),
    "impala-ray-sync": Case("impala", "ray", asynchronous=False),
    "dqn-ray": Case("dqn", "ray", 16),
    "dqn-ray-long": Case("dqn", "ray", 50),
    "impala-ray-long": Case("impala", "ray", 50),
    "impala-ray": Case("impala", "ray"),  # last, since it leaves the cluster a node short
}


def lose_node(probe: Probe, seconds: float, nodes: Workers) -> Script:
    nodes.send(0, "kill_one")
    killed, logged, steps = time.perf_counter(), len(probe.metrics), probe.totals["steps"]
    while not probe.metrics[-1]["async/lost_rollouts"]:
        yield
    noticed = time.perf_counter() - killed
    yield from probe.warm_up(batches=0)
    while probe.metrics[-1]["async/workers"] < len(probe.last_batch):
        yield
    recovered = time.perf_counter() - killed
    loss = {"noticed": noticed, "recovered": recovered, "rate_meanwhile": (probe.totals["steps"] - steps) / recovered}
    loss["fewest_workers"] = min(line["async/workers"] for line in probe.metrics[logged:])
    yield from probe.warm_up()
    loss["rate_after"] = (yield from probe.window(seconds / 2))["rate"]
    loss |= {"lost_rollouts": probe.metrics[-1]["async/lost_rollouts"], "breaks": probe.totals["breaks"]}
    return {name: round(value, 1) for name, value in loss.items()}


def run_case(name: str, workers: int, seconds: float, cluster: Callable[[], Workers], record: Record) -> None:
    def script(probe: Probe) -> Script:
        yield from probe.warm_up()
        figures = yield from probe.window(seconds)
        # One worker's step() can span many batches, and then the costs of a batch are not measured well.
        record(name, {"workers": workers} | (figures if workers > 1 else {"rate": figures["rate"]}))
        if name == "impala-ray":
            record("node-killed", (yield from lose_node(probe, seconds, cluster())))
        return figures

    case = CASES[name]
    workers = case.workers or workers
    config: dict[str, Any] = {"asynchronous": case.asynchronous, "num_envs": workers}
    if case.algorithm == "dqn":  # an update for every four steps, as by default
        config |= {"updates_per_train": workers, "learning_starts": 32, "epsilon_spread": 7}
        config["fragment_steps" if case.asynchronous else "train_every"] = case.steps
    else:
        config["rollout_steps"] = case.steps
    address = cluster().map("address")[0] if case.executor == "ray" else None
    settings = {"workers": workers, "executor": case.executor, "address": address}
    Probe(script).run(case.algorithm, f"asynchronous_parts.simulator:{case.env}", config, **settings)


def run_rllib(python: str, workers: int, seconds: float, tuned: bool) -> dict[str, Any]:
    with cluster_folder() as folder:
        variables = closed_variables(folder, secrets.token_hex(32))
        with Side("rllib_impala", variables, python) as side:
            return {"workers": workers, "rate": round(side.call("rate", workers, ROLLOUT_STEPS, seconds, tuned))}


def print_tables(results: dict[str, Any]) -> None:
    print("| Algorithm | Workers on | Collector | Steps a rollout | Steps a second | Of 16 times one worker |")
    print("|---" * 6 + "|")
    rows = [(case, name) for name, case in CASES.items() if case.workers is None]
    for case, name in [*rows, *((Case("impala", "ray"), name) for name in RLLIB)]:
        if found := results.get(name):
            share = found["rate"] / (found["workers"] * results[f"{case.algorithm}-one"]["rate"])
            collector = RLLIB.get(name, "asynchronous" if case.asynchronous else "synchronous")
            missed = " (miss)" * (collector == "asynchronous" and share < TARGET)
            cells = case.executor, collector, str(case.steps), f"{found['rate']:,.0f}", f"{share:.0%}{missed}"
            print(f"| `{case.algorithm}` |", " | ".join(cells), "|")
    print("\n| Run | Steps a rollout | A rollout | Learning from it | Weights | A weight update | Limit, estimated |")
    print("|---" * 7 + "|")
    for name, case in CASES.items():
        if (found := results.get(name)) and case.asynchronous and case.workers != 1:
            steps = found["steps_a_batch"] / found["workers"]
            passing, learning = (found[part] / found["workers"] for part in ("rollouts_ms", "learning_ms"))
            limit = (1000 * STEP_SECONDS * steps - found["weights_ms"]) / (passing + learning)
            weights = f"{found['weight_bytes'] / 1000:,.0f} kB | {found['weights_ms']:.2f} ms"
            workers = f"{float(f'{limit:.2g}'):.0f} workers"
            print(f"| {name} | {steps:.0f} | {passing:.2f} ms | {learning:.2f} ms | {weights} | {workers} |")
    print(f"\nOne of {NODES} nodes killed:", results.get("node-killed", "not run"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join([*CASES, *RLLIB])}; by default all")
    parser.add_argument("--rllib", metavar="PYTHON", help="an interpreter that has ray[rllib]")
    parser.add_argument("--workers", type=int, default=WORKERS)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--save", action="store_true", help="write benchmarks/results/asynchronous.json")
    parser.add_argument("--table", action="store_true", help="print the saved results")
    options = parser.parse_args()
    if options.table:
        print_tables(load_results("asynchronous"))
        return
    known = list(RLLIB) * bool(options.rllib) + list(CASES)
    if unknown := set(options.cases) - set(known):
        parser.error(f"cannot run {', '.join(unknown)}: choose from {', '.join(CASES)}, or RLlib's with --rllib")

    def record(name: str, figures: dict[str, Any]) -> None:
        print(name, figures, flush=True)
        if options.save:
            save_result("asynchronous", name, figures)

    with contextlib.ExitStack() as closing:
        cluster = functools.cache(lambda: closing.enter_context(local_cluster(options.workers)))
        for name in (name for name in known if name in (options.cases or known)):
            if name in RLLIB:
                record(name, run_rllib(options.rllib, options.workers, options.seconds, name == "rllib-tuned"))
            else:
                run_case(name, options.workers, options.seconds, cluster, record)


if __name__ == "__main__":
    main()
