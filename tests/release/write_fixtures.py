"""Writes the fixtures of a new format, once, just before its release.

Add to `RUNS` whatever the format stores that earlier ones did not, and then run this in `tests`:

    python -m release.write_fixtures
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from gymnasium.vector.utils import batch_space, iterate

import zoo_core
from release.stored import FIXTURES, agent_actions, network_outputs
from zoo_core.experiments import run_experiment
from zoo_core.registry.discovery import installed
from zoo_core.storage.files import FORMAT_VERSION
from zoo_core.training.loop import Run

TESTS = Path(__file__).resolve().parents[1]
SHARED = {"steps": 128, "eval_every": 32, "eval_episodes": 2, "eval_max_steps": 200, "keep_checkpoints": 1}
SHARED |= {"preset": "none", "workers": 1, "threads": 1, "tensorboard": False}
SMALL = {"hidden": [4], "activation": "tanh"}
ROLLOUTS = SMALL | {"num_envs": 2, "rollout_steps": 8}
EPOCHS = ROLLOUTS | {"minibatch_size": 8, "epochs": 2}
REPLAY = SMALL | {"batch_size": 8, "buffer_size": 64, "learning_starts": 32, "train_every": 8, "n_step": 2}
OFFLINE = SMALL | {"batch_size": 8, "updates_per_report": 16, "held_out": 0.25}
GRU = {"recurrent": True, "recurrent_size": 3, "memory": "gru"}
COLOURED = {"noise_beta": 1, "noise_steps": 30}
LINEAR = {"hidden": [], "population": 4, "noise_size": 200, "max_episode_steps": 16}
CARTPOLE, PENDULUM, OWN = "CartPole-v1", "Pendulum-v1", "release.stored_code"
LONG = {"steps": 512, "eval_every": 256}
"""A step of an off-policy trainer is a few hundred of the environment's."""

RUNS = {
    "pg": ("pg", PENDULUM, EPOCHS | COLOURED | {"optimizer": "sgd(momentum=0.9)", "clip_schedule": "0:1,1:0.5"}, {}),
    "mappo": ("mappo", "small_worlds:Guessing", EPOCHS | {"share_actor": False}, {"ids": ["seeker_*"]}),
    "a2c": ("a2c", CARTPOLE, ROLLOUTS | {"optimizer": "rmsprop", "critic_hidden": [3]}, {"workers": 2}),
    "a3c": ("a3c", CARTPOLE, ROLLOUTS | {"recurrent_size": 2}, {"workers": 2, "executor": "inline"}),
    "impala": ("impala", CARTPOLE, ROLLOUTS | {"deterministic": True}, {"workers": 2, "executor": "process"}),
    "dqn": ("dqn", "zoo/BitFlipping-v0", REPLAY | {"her": True}, LONG | {"env_args": {"bits": 3}}),
    "qr-dqn": ("qr-dqn", CARTPOLE, REPLAY | {"quantiles": 3, "asynchronous": True, "fragment_steps": 8}, LONG),
    "rainbow": (
        "rainbow",
        CARTPOLE,
        REPLAY | {"head_size": 8, "atoms": 5, "v_min": -5, "v_max": 20},
        LONG | {"preprocess": ["frame-stack(frames=2)"]},
    ),
    "pqn": ("pqn", CARTPOLE, EPOCHS | {"optimizer": "adamw", "parameter_groups": {"*.bias": {"lr_scale": 2}}}, {}),
    "sac": ("sac", PENDULUM, REPLAY | {"random_steps": 300}, LONG),
    "tqc": ("tqc", PENDULUM, REPLAY | {"quantiles": 3, "dropped_quantiles": 1, "prioritized": True}, LONG),
    "td3": ("td3", PENDULUM, REPLAY | COLOURED, LONG),
    "ddpg": ("ddpg", PENDULUM, REPLAY | {"save_replay": False}, LONG),
    "es": ("es", CARTPOLE, LINEAR | {"strategy": "cma"}, {}),
    "online-es": ("online-es", CARTPOLE, SMALL | {"num_envs": 2, "least_rows": 2, "noise_size": 200}, {}),
    "bc": ("bc", CARTPOLE, OFFLINE | GRU | {"sequence_steps": 4}, {"dataset": "dataset"}),
    "iql": ("iql", None, OFFLINE, {"dataset": "dataset"}),
    "ppo": ("ppo", CARTPOLE, EPOCHS | GRU | {"optimizer": "nadam"}, {"env_factory": "compiled", "init_from": "bc"}),
    "discrete-sac": ("sac", CARTPOLE, REPLAY | {"buffer_size": 128}, LONG | {"dataset": "dataset"}),
    "diagonal-cma": ("es", PENDULUM, LINEAR | {"strategy": "cma", "covariance": "diagonal"}, {}),
    "self-play": ("ppo", "small_worlds:Nim", EPOCHS, {}),
    "callbacks": (
        "ppo",
        f"{OWN}:Depot",
        EPOCHS | {"read_as": {"words": "tokens"}},
        {
            "callbacks": [f"{OWN}:Curriculum", "early-stopping(patience=9)", "save-policy(every=50)"],
            "objective": "min:info/fuel",
        },
    ),
    "extra-fields": (
        f"{OWN}:episodic_dqn",
        f"{OWN}:GridDepot",
        REPLAY | {"convs": [[2, 3, 2]], "buffer_size": 32},
        LONG,
    ),
}
"""The algorithm, the environment, its config and other settings. Each is stopped half-way."""
LEAGUE = {
    "env": "small_worlds:Guessing",
    "agents": [
        {"name": "seekers", "algorithm": "mappo", "config": EPOCHS, "ids": "seeker_*", "preset": "none"},
        {"name": "hider", "algorithm": "pqn", "config": EPOCHS, "ids": "hider_0", "preset": "none"},
    ],
}
EXPERIMENTS = {"comparison": 3, "search": 3}
"""Their specs are those of format 1. Each is stopped in this run of its own, counted from 1."""


@contextlib.contextmanager
def ctrl_c_half_way(through_run=1):
    step, runs = Run._step, []

    def step_and_signal(run):
        step(run)
        if run not in runs:
            runs.append(run)
        if len(runs) == through_run and 2 * run.progress.steps >= run.league.total_steps:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(Run, "_step", step_and_signal), contextlib.suppress(KeyboardInterrupt):
        yield
        raise RuntimeError("It finished before it could be stopped.")


def short(values):
    """Seven digits are all that float32 has."""
    if isinstance(values, dict):
        return {key: short(value) for key, value in values.items()}
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return list(map(short, values)) if isinstance(values, list) else type(values)(float(f"{values:.7g}"))


def outputs_of(file, algorithm, env):
    """On a few of the observations that the policy meets."""
    agent = zoo_core.load_policy(file, trust_code=True)
    played = zoo_core.evaluate(file, None if env else CARTPOLE, episodes=2, trajectories=True, trust_code=True)
    space, met = agent._observation_codec.space, []
    for episode in played.trajectories:
        rows = list(iterate(batch_space(space, len(episode) + 1), episode.observations))
        met += rows[:: 1 + len(episode) // 4]
    observations = short(space.to_jsonable(met[:: 1 + len(met) // 12]))
    return {
        "algorithm": algorithm,
        "observations": observations,
        "outputs": short(network_outputs(algorithm, agent, observations)),
        "agent_actions": short(agent_actions(agent, observations)),
    }


def write_runs():
    missing = {entry.spec.name for entry in installed().entries("algorithm") if entry.distribution == "zoo-core"}
    if missing := missing - RUNS.keys():
        raise SystemExit(f"Add a run of {', '.join(sorted(missing))} to RUNS.")
    zoo_core.record("random", CARTPOLE, episodes=3, max_steps=16, out="dataset")
    outputs, returns = {}, {}
    for name, (algorithm, env, config, settings) in RUNS.items():
        with ctrl_c_half_way():
            zoo_core.train(algorithm, env, out=name, config=config, **SHARED | settings)
        file = f"{name}/policy.safetensors"
        outputs[file] = outputs_of(file, "dqn" if ":" in algorithm else algorithm, env)
        if env:
            returns[name] = zoo_core.evaluate(file, episodes=2, trust_code=True).returns
    with ctrl_c_half_way():
        zoo_core.train(out="league", **SHARED | LEAGUE)
    returns["league"] = zoo_core.evaluate("league", episodes=2).returns
    for name, table in (("outputs.json", outputs), ("returns.json", returns)):
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        Path(name).write_text(f"{{\n{lines}\n}}\n")


def write_experiments():
    (folder := Path("experiments")).mkdir()
    for name, stopped in EXPERIMENTS.items():
        spec = shutil.copy(FIXTURES / "experiments" / f"{name}.toml", folder)
        with ctrl_c_half_way(stopped):
            run_experiment(spec, out=folder / name)


def hide_paths(folder):
    """Leave it as a project that was trained in /project, and then moved."""
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        if file.name == ".lock":
            file.unlink()
            continue
        if file.suffix == ".json":
            file.write_text(file.read_text().replace(str(folder), "/project/runs").replace(str(TESTS), "/project"))
        if any(f"{path}/".encode() in file.read_bytes() for path in (folder.parent, TESTS.parent, Path.home())):
            raise RuntimeError(f"{file} names a folder of this machine.")


def main():
    target = FIXTURES.with_name(f"format-{FORMAT_VERSION}")
    if target.exists():
        raise SystemExit(f"{target} exists. Fixtures are never written again: make the code open them.")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, target.name).resolve()).mkdir()
        with contextlib.chdir(folder):
            write_runs()
            write_experiments()
        hide_paths(folder)
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main()
