"""Settings that make each built-in algorithm do everything that it does within a few hundred steps."""

import atexit
import dataclasses
import functools
import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest
import safetensors

import zoo_core
from zoo_core.api import Observer
from zoo_core.registry import references
from zoo_core.registry.discovery import installed

ON_POLICY = {"num_envs": 2, "rollout_steps": 8, "hidden": [4]}
REPLAY = {"hidden": [4], "batch_size": 8, "buffer_size": 200, "learning_starts": 50, "n_step": 3, "prioritized": True}
TINY = {
    "pg": ON_POLICY | {"minibatch_size": 8, "epochs": 2},
    "ppo": ON_POLICY | {"minibatch_size": 16, "epochs": 1, "recurrent": True, "recurrent_size": 4},
    "mappo": ON_POLICY | {"minibatch_size": 8, "epochs": 2},
    "a2c": ON_POLICY,
    "a3c": ON_POLICY | {"recurrent_size": 4},
    "impala": ON_POLICY | {"deterministic": True, "recurrent": True, "recurrent_size": 4},
    "dqn": REPLAY | {"num_envs": 2, "target_every": 10},
    "qr-dqn": REPLAY | {"num_envs": 2, "target_every": 10, "quantiles": 3},
    "rainbow": REPLAY | {"num_envs": 2, "target_every": 10, "hidden": [], "head_size": 4, "atoms": 5},
    "pqn": ON_POLICY | {"minibatch_size": 8, "epochs": 2},
    "sac": REPLAY | {"train_every": 8},
    "tqc": REPLAY | {"train_every": 8, "quantiles": 5, "noise_beta": 1, "noise_steps": 30},
    "td3": REPLAY | {"train_every": 8, "random_steps": 600, "noise_beta": 1, "noise_steps": 30},
    "ddpg": REPLAY | {"train_every": 8},
    "es": {"hidden": [4], "population": 4, "noise_size": 1000},
    "online-es": {"hidden": [4], "num_envs": 2, "lives": 1, "least_rows": 2, "update_ticks": 8, "noise_size": 1000},
    "bc": {"hidden": [4], "batch_size": 8, "updates_per_report": 16, "recurrent": True, "recurrent_size": 4}
    | {"sequence_steps": 4},
    "iql": {"hidden": [4], "batch_size": 8, "updates_per_report": 16},
}

CONTINUOUS_ONLY = ("td3", "ddpg", "tqc")
OFFLINE = ("bc", "iql")
QUICK = ("ppo", "dqn", "es")
"""One of each family. The costlier tests of the others are in the slow suite."""
EVERY = [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in TINY]


def spec_of(algorithm, **changes):
    spec = next(entry.spec for entry in installed().entries("algorithm") if entry.spec.name == algorithm)
    return dataclasses.replace(spec, **changes)


@functools.cache
def _datasets_folder():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="zoo-datasets-"), ignore_errors=True)
    return Path(folder)


@functools.cache
def _random_play(env, env_args):
    out = tempfile.mkdtemp(dir=_datasets_folder())
    return str(zoo_core.record("random", env, episodes=4, out=out, env_args=dict(env_args)).path)


def dataset_for(algorithm, env, env_args=None):
    """The settings that an offline algorithm needs in addition."""
    return {"dataset": _random_play(env, tuple((env_args or {}).items()))} if algorithm in OFFLINE else {}


def trained(algorithm, env, out, steps, config=None, *, trainer=None, **settings):
    """The live trainer at the end of a run of a built-in algorithm, or of `trainer` in its place."""
    made = []

    class Watched(trainer or references.load(spec_of(algorithm).trainer)):
        def __init__(self, config, context):
            super().__init__(config, context)
            made.append(self)

    settings = {"preset": "none", "workers": 1, "threads": 1, "eval_every": 0, "tensorboard": False, **settings}
    settings = settings if "dataset" in settings else settings | dataset_for(algorithm, env, settings.get("env_args"))
    spec = spec_of(algorithm, trainer=Watched)
    zoo_core.train(spec, env, out=out, steps=steps, config=TINY[algorithm] if config is None else config, **settings)
    return made[-1]


def lines_of(folder):
    """`metrics.jsonl` without the figures that depend on the clock."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    timed = re.compile("time/|async/(?!lag)")
    return [{tag: value for tag, value in line.items() if not timed.match(tag)} for line in lines]


def contents(policy):
    """Every tensor of a policy file, bit for bit, and all its metadata but the run's identity."""
    with safetensors.safe_open(policy, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        description = json.loads(file.metadata()["zoo"]) | {"run": None}
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}, description


def outcome(folder):
    return contents(folder / "policy.safetensors"), lines_of(folder)


def rewind(folder):
    """Leave a finished run as if it had been killed while it wrote its first checkpoint's policies."""
    first, *later = sorted((folder / "checkpoints").iterdir())
    assert later
    for path in (*later, *folder.glob("policy*.safetensors")):
        path.unlink()
    step, metrics = int(first.stem.removeprefix("step-")), folder / "metrics.jsonl"
    lines = metrics.read_text().splitlines(keepends=True)
    metrics.write_text("".join(line for line in lines if json.loads(line)["step"] <= step))


def tiny_run(out, algorithm="pg", **changes):
    """Six steps of `pg`, each with a log line and a checkpoint."""
    settings = {
        "env": "small_envs:Drift",
        "env_args": {"continuous": algorithm in ("sac", "pg", *CONTINUOUS_ONLY)},
        "config": changes.get("config") or TINY[algorithm],
        "steps": 96,
        "workers": 1,
        "eval_every": 0,
        "checkpoint_every": 16,
        "tensorboard": False,
        "accel": False,
    }
    settings |= dataset_for(algorithm, settings["env"], settings["env_args"])
    return zoo_core.train(algorithm, out=out, **settings | changes)


class At(Observer):
    """Does something at the start, or at given steps before their checkpoints are written."""

    def __init__(self, actions):
        self.actions = actions

    def start(self, run):
        self.actions.get("start", lambda: None)()

    def record(self, step, metrics):
        self.actions.get(step, lambda: None)()
