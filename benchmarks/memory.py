"""The memory estimate beside the measured peak, and the growth of a process over many runs. Linux only.

Each measurement is a forked process. Its peak is the high-water mark of its resident memory, less what it had at first.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from saved_results import save_result
from soak_parts.cases import CASES

import zoo_core
from zoo_core.api import Observer
from zoo_core.experiments import run_experiment
from zoo_core.settings.run import RunSettings
from zoo_core.training.launch import start_run
from zoo_core.training.monitoring.monitor import Monitor
from zoo_core.training.planning.memory import estimate_memory
from zoo_core.training.planning.run import plan_run

IN_EPOCHS = ("ppo", "pg", "pqn")
ON_POLICY = (*IN_EPOCHS, "a2c", "a3c", "impala")
OFF_POLICY = ("dqn", "qr-dqn", "rainbow", "sac", "tqc", "td3", "ddpg")
DISTRIBUTIONAL = ("qr-dqn", "rainbow", "tqc")
ALGORITHMS = (*ON_POLICY, *OFF_POLICY, "es", "online-es")
SHAPES = ("wide", "images", "batch")


class Still(gymnasium.Env):
    """Shows one observation for ever, so that it costs no time."""

    def __init__(self, shape: tuple[int, ...], continuous: bool) -> None:
        image = len(shape) == 3
        self.observation_space = gymnasium.spaces.Box(0, 255 if image else 1, shape, np.uint8 if image else np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,)) if continuous else gymnasium.spaces.Discrete(4)
        self.observation_space.seed(0)
        self.shown, self.age = self.observation_space.sample(), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.age = 0
        return self.shown, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.age += 1
        return self.shown, 1.0, False, self.age == 20, {}


def settings_of(algorithm: str, shape: str, scale: float) -> dict[str, Any]:
    """Two rounds of learning, since the second call of a compiled function is also made in PyTorch."""
    observed = {"wide": (round(20_000 * scale),), "images": (84, 84, 3), "batch": (8,)}[shape]
    rows = {"wide": 512, "images": round(16 * scale) * 32, "batch": round(2048 * scale) * 32}[shape]
    config: dict[str, Any] = {} if shape == "images" else {"hidden": [64, 64]}
    if algorithm in ON_POLICY:
        config |= {"num_envs": rows // 32 if algorithm == "a3c" else 32}
        config |= {"rollout_steps": rows // config["num_envs"]}
        if algorithm in IN_EPOCHS:
            config |= {"epochs": 1, "minibatch_size": rows // (4 if shape == "wide" else 1)}
        steps = 2 * rows
    elif algorithm in OFF_POLICY:
        config |= {"batch_size": rows // (2 if shape == "wide" else 1), "learning_starts": 500, "train_every": 250}
        if shape == "batch" and algorithm in DISTRIBUTIONAL:  # a row takes many times as much
            config["batch_size"] //= 8
        steps = 1000
    else:
        copies = rows // {"wide": 16, "images": 16, "batch": 64}[shape]
        config |= {"num_envs": copies, "noise_size": 2**23} | ({"population": copies} if algorithm == "es" else {})
        steps = 21 * copies
    arguments = {"shape": observed, "continuous": algorithm in ("sac", "tqc", "td3", "ddpg")}
    fixed = {"preset": "none", "preprocess": "none", "workers": 1, "threads": 1, "eval_every": 0}
    return {"algorithm": algorithm, "env": Still, "env_args": arguments, "config": config, "steps": steps, **fixed}


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def peak(algorithm: str, shape: str, scale: float) -> dict[str, float]:
    settings = RunSettings.parse(settings_of(algorithm, shape, scale))
    estimate = estimate_memory(plan_run(settings)).total() / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = megabytes("VmRSS")
    with tempfile.TemporaryDirectory() as scratch:
        start_run(settings, scratch, Monitor())
    measured = megabytes("VmHWM") - before
    ratio = round(estimate / measured, 2)
    return {"scale": scale, "estimate": round(estimate), "measured": round(measured), "ratio": ratio}


class Gauge(Observer):
    def close(self) -> None:
        with Path(os.environ["RESIDENT_LOG"]).open("a") as file:
            print(round(megabytes("RssAnon")), file=file)


def growth(way: str, runs: int) -> dict[str, Any]:
    """Megabytes at the end of every tenth of the runs. Each run has a network of its own, so it compiles anew."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RESIDENT_LOG"] = str(log := Path(scratch, "resident"))
        small = {"steps": 128, "eval_every": 0, "checkpoint_every": None, "observers": [f"{__file__}:Gauge"]}
        if way == "train":
            for number in range(runs):
                settings = CASES[("a2c", "dqn")[number % 2]].settings | small
                config = settings["config"] | {"hidden": [8 + number // 2]}
                shutil.rmtree(zoo_core.train(**settings | {"config": config}, out=Path(scratch, "run")).run_dir)
        else:
            spec = CASES["a2c"].settings | small | {"seeds": runs, "parallel": {"runs": 1, "executor": "process"}}
            run_experiment(spec, out=Path(scratch, "experiment"))
        resident = list(map(int, log.read_text().split()))
    return {"runs": len(resident), "megabytes": resident[runs // 10 - 1 :: runs // 10]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="*", choices=ALGORITHMS, default=ALGORITHMS)
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=SHAPES)
    parser.add_argument("--scale", type=float, default=0.75, help="The estimates were fitted at 1 and 1.25.")
    parser.add_argument("--loops", nargs="*", choices=("train", "worker"), default=("train", "worker"))
    parser.add_argument("--runs", type=int, default=500)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    with tempfile.TemporaryDirectory() as scratch:  # so that no measurement includes the imports
        zoo_core.train(**CASES["a2c"].settings | {"steps": 50, "eval_every": 0}, out=scratch)
    rows = {f"{a} {s}": (peak, a, s, arguments.scale) for a in arguments.algorithms for s in arguments.shapes}
    rows |= {f"{way} loop": (growth, way, arguments.runs) for way in arguments.loops}
    for name, (measure, *given) in rows.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            save_result("memory", name, result := process.submit(measure, *given).result())
        print(name, result, flush=True)


if __name__ == "__main__":
    main()
