import json
from pathlib import Path

import pytest

AIMING = Path(__file__).with_name("aiming.py")


@pytest.fixture
def spec():
    return {
        "algorithm": f"{AIMING}:AIM",
        "env": f"{AIMING}:Target",
        "steps": 100,
        "seeds": 3,
        "eval_every": 20,
        "eval_episodes": 1,
        "accel": False,
        "parallel": {"executor": "inline"},
    }


@pytest.fixture
def zoo():
    """Runs a command here, and gives its exit status and its JSON."""
    from typer.testing import CliRunner

    from zoo_core.cli.app import app

    def call(*words):
        result = CliRunner().invoke(app, [*map(str, words), "--json"])
        return result.exit_code, json.loads(result.stdout)

    return call


@pytest.fixture
def write_run(tmp_path):
    """Writes a finished run whose evaluations, 100 steps apart, are `returns`."""

    def write(folder, algorithm, seed, returns, env="World-v0", random_return=0.0, **settings):
        run = tmp_path / folder / f"seed-{seed}"
        run.mkdir(parents=True)
        record = {"format": 1, "algorithm": algorithm, "env": env, "seed": seed, "steps": 100 * len(returns)}
        record |= {"env_args": {}, "eval_env_args": {}, "env_factory": "gymnasium", "preprocess": []}
        record |= {"eval_max_steps": 1000, "versions": {"torch": "2.6.0"}, **settings}
        (run / "run.json").write_text(json.dumps(record))
        lines = [{"step": 100 * n, "eval/return": value, "time/seconds": n / 2} for n, value in enumerate(returns, 1)]
        (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (run.parent / "trial.json").write_text(json.dumps({"random_return": random_return}))
        return run

    return write
