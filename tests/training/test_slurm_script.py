"""The batch script of the docs, with real signals and stand-ins for Slurm's commands."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tiny_runs import contents

pytestmark = pytest.mark.slow
PAGE = Path(__file__).parents[2] / "docs" / "platforms.md"
STAND_INS = {
    "srun": 'echo $$ >step; exec "$@"',
    "scontrol": 'echo "$@" >>scontrol.log',
    "zoo": f'exec "{sys.executable}" -m zoo_core "$@"',
}


def job(folder, task, number=None):
    """Its exit status. Slurm sends `number` to the job's step, here once that has logged some more training."""
    script = re.search(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", PAGE.read_text(), re.DOTALL)[1]
    assert "--signal=USR1@" in script
    for name, text in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    log = folder / "runs/hopper/metrics.jsonl"
    logged = log.stat().st_size if log.exists() else 0
    variables = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    with subprocess.Popen(["bash", "-c", script.replace("ppo Hopper-v5", task)], cwd=folder, env=variables) as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size > logged):
            time.sleep(0.05)
        if number:
            os.kill(int((folder / "step").read_text()), number)
    return process.returncode


def test_a_warned_job_requeues_and_carries_on_and_a_cancelled_one_does_not(tmp_path):
    task, run = "a2c CartPole-v1 --workers 1 --threads 1 --no-accel", tmp_path / "runs/hopper"
    assert job(tmp_path, task, signal.SIGUSR1) == 138
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7\n"
    first = contents(run / "policy.safetensors")[1]["steps"]
    assert job(tmp_path, task, signal.SIGTERM) == 143
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7\n"
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert steps == sorted(set(steps))
    assert 0 < first < contents(run / "policy.safetensors")[1]["steps"]


def test_a_job_that_fails_says_so_and_is_not_requeued(tmp_path):
    assert job(tmp_path, "no-such-algorithm CartPole-v1") == 2
    assert not (tmp_path / "scontrol.log").exists()
