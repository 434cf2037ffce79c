"""MLflow with a local store and W&B offline, each in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import zoo_core

pytestmark = pytest.mark.slow

# The run is interrupted, loses its newest checkpoint as if it had been killed, and is resumed with a new rate.
TRAIN = """
import json, os, pathlib, signal, sys, zoo_core
from zoo_core.api import Observer

class Interrupt(Observer):
    def record(self, step, metrics):
        if step == 48:
            os.kill(os.getpid(), signal.SIGINT)

def train(tracker):
    config = {"num_envs": 2, "rollout_steps": 8, "epochs": 1, "hidden": [8], "learning_rate": 0.001}
    settings = dict(steps=80, workers=1, accel=False, preset="none", eval_every=0, checkpoint_every=32, config=config)
    try:
        zoo_core.train("ppo", "CartPole-v1", out="run", observers=[tracker, Interrupt()], **settings)
    except zoo_core.Interrupted:
        yield
    max(pathlib.Path("run/checkpoints").iterdir()).unlink()
    zoo_core.resume("run", observers=[tracker], config={"learning_rate": 0.002})
    yield
"""


def run_program(folder, text, **variables):
    environ = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "WANDB_"))}
    command = [sys.executable, "-c", TRAIN + textwrap.dedent(text)]
    done = subprocess.run(command, cwd=folder, env=environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "switched off" not in done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_mlflow_gets_one_run_with_its_settings_metrics_and_policy(tmp_path):
    program = """
    statuses = []
    for _ in train("mlflow"):
        import mlflow
        client = mlflow.MlflowClient()
        (run,) = client.search_runs([client.get_experiment_by_name("zoo-core").experiment_id])
        statuses.append(run.info.status)
    print(json.dumps({
        "statuses": statuses, "params": run.data.params, "tags": run.data.tags,
        "entropy": [[point.step, point.value] for point in client.get_metric_history(run.info.run_id, "train/entropy")],
        "policy": client.download_artifacts(run.info.run_id, "policy.safetensors", "."),
        "telemetry": os.environ["MLFLOW_DISABLE_TELEMETRY"],
    }))
    """
    found = run_program(tmp_path, program)
    assert found["statuses"] == ["KILLED", "FINISHED"]
    assert (found["params"]["config.learning_rate"], found["tags"]["now.config.learning_rate"]) == ("0.001", "0.002")
    assert [step for step, _ in found["entropy"]] == [16, 32, 48, 64, 80]
    assert found["entropy"][-1][1] == zoo_core.read_metrics(tmp_path / "run")["train/entropy"][-1]
    assert (tmp_path / found["policy"]).read_bytes() == (tmp_path / "run" / "policy.safetensors").read_bytes()
    assert found["telemetry"] == "true"
    assert (tmp_path / "mlflow.db").exists()


def offline_records(path):
    """W&B's log is in LevelDB's format: blocks of 32 KiB, whose pieces each have a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pending = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if (room := -place % 32768) in range(1, 7):
            place += room
            continue
        length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pending += data[place + 7 : (place := place + 7 + length)]
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def test_wandb_gets_one_run_with_its_settings_metrics_and_policy(tmp_path):
    program = """
    list(train("wandb"))
    print(json.dumps(os.environ["WANDB_ERROR_REPORTING"]))
    """
    folders = {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    assert run_program(tmp_path, program, WANDB_MODE="offline", **folders) == "false"
    logs = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for log in logs for record in offline_records(log)]

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    assert len(logs) == 2
    assert len({run.run_id for run in of("run")}) == 1
    lines = [{item.key or item.nested_key[0]: json.loads(item.value_json) for item in h.item} for h in of("history")]
    assert [line["_step"] for line in lines] == [16, 32, 48, 64, 80]
    assert lines[-1]["train/entropy"] == zoo_core.read_metrics(tmp_path / "run")["train/entropy"][-1]
    rates = [item.value_json for config in of("config") for item in config.update if item.key == "config.learning_rate"]
    assert rates == ["0.001", "0.002"]
    (policy,) = [entry for entry in of("artifact")[-1].manifest.contents if entry.path == "policy.safetensors"]
    assert (tmp_path / policy.local_path).read_bytes() == (tmp_path / "run" / "policy.safetensors").read_bytes()
    assert [end.exit_code for end in of("exit")] == [255, 0]
