"""A run that a callback steers resumes bit for bit, wherever its environments are."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import leagues
import zoo_core
from curriculum_world import Curriculum
from tiny_runs import TINY, lines_of, outcome, rewind
from zoo_core.api import Callback

LADDER, CURRICULUM = "curriculum_world:Ladder", "curriculum_world:Curriculum"
QUIET = {"tensorboard": False, "eval_episodes": 2, "eval_every": 150, "workers": 1, "accel": False}


def train(out, algorithm, **changes):
    settings = {"env_args": {"continuous": algorithm == "sac"}, "config": TINY[algorithm], "callbacks": [CURRICULUM]}
    settings |= {"steps": 900, "checkpoint_every": 400, "log_info": ["level", "bonus"], **QUIET}
    return zoo_core.train(algorithm, LADDER, out=out, **settings | changes).run_dir


def changes_of(folder):
    return json.loads((folder / "run.json").read_text())["changes"]


@pytest.mark.parametrize("algorithm", ["pg", "a2c", "a3c", "dqn", "sac", "es", "online-es"])
def test_a_curriculum_resumes_exactly(algorithm, tmp_path):
    folder = train(tmp_path, algorithm, executor="inline")
    unbroken, changes, lines = outcome(folder), changes_of(folder), lines_of(folder)
    assert len({line["info/level"] for line in lines if "info/level" in line}) > 1
    bonuses = [line["eval_info/bonus"] for line in lines if "eval_info/bonus" in line]
    assert bonuses == list(range(len(bonuses)))
    assert changes[-1]["callback"] == "Curriculum"
    rewind(folder)
    zoo_core.resume(folder)
    assert outcome(folder) == unbroken
    assert changes_of(folder) == changes


def test_settings_that_keep_changing_leave_the_updates_compiled_and_exact(tmp_path, caplog):
    unbroken = outcome(folder := train(tmp_path, "pg", accel=True))
    assert sum(change["key"] == "config.entropy_coefficient" for change in changes_of(folder)) > 10
    rewind(folder)
    zoo_core.resume(folder)
    assert outcome(folder) == unbroken
    assert "plain PyTorch" not in caplog.text


def test_a_time_limit_adds_no_evaluation_that_callbacks_hear_of(tmp_path):
    unbroken = outcome(train(tmp_path / "unbroken", "pg"))
    folder = train(tmp_path / "broken", "pg", max_time=1e-6)
    zoo_core.resume(folder, max_time=None)
    assert outcome(folder)[0] == unbroken[0]
    assert lines_of(folder)[1:] == unbroken[1][1:]


def test_a_league_resumes_exactly(tmp_path):
    agents = [leagues.agent("pg"), leagues.agent("es"), leagues.agent("a3c")]
    settings = {"steps": 400, "checkpoint_every": 500, "callbacks": [CURRICULUM], "executor": "inline", **QUIET}
    unbroken = leagues.outcome(zoo_core.train(agents=agents, env=LADDER, out=tmp_path, **settings).run_dir)
    assert {change["key"] for change in changes_of(tmp_path)} >= {"roster.agents.es.config.learning_rate"}
    rewind(tmp_path)
    zoo_core.resume(tmp_path)
    assert leagues.outcome(tmp_path) == unbroken


def test_what_a_callback_changed_stays_when_it_is_removed(tmp_path, caplog):
    rewind(folder := train(tmp_path, "es"))
    zoo_core.resume(folder, callbacks=["none"])
    assert "carries on without it" in caplog.text
    assert lines_of(folder)[-1]["info/bonus"] >= 0.5


class LosesAWorker(Curriculum):
    processes = ()

    def on_step(self, run):
        super().on_step(run)
        if run.steps > 300 and not self.processes:
            self.processes = set(run.envs.call("process", remember=False))
            os.kill(min(self.processes - {os.getpid()}), signal.SIGKILL)  # the driver may step a share itself


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["pg", "es", "a3c"])
def test_changes_reach_workers_and_their_replacements(algorithm, tmp_path, caplog):
    class Reads(Callback):
        def on_end(self, run):
            self.levels, self.bonuses = run.envs.get_attr("level"), run.envs.get_attr("bonus")

    callbacks = curriculum, reads = LosesAWorker(), Reads()
    train(tmp_path, algorithm, workers=2, executor="process", callbacks=callbacks)
    assert len(curriculum.processes) == 2
    assert "Replacing it" in caplog.text
    assert set(reads.levels) == {curriculum.level % 5}
    assert reads.bonuses[0] > 0.5
    assert set(reads.bonuses[1:]) == {0.5}


@pytest.mark.slow
def test_a_curriculum_that_is_killed_at_random_ends_on_the_same_weights(tmp_path):
    steps, chance = 12_000, random.Random(0)
    unbroken = train(tmp_path / "unbroken", "pg", steps=steps, accel=True, eval_every=1000, checkpoint_every=100)
    folder, zoo = tmp_path / "killed", [sys.executable, "-m", "zoo_core"]
    command = [*zoo, "train", "pg", LADDER, "--out", str(folder), "--steps", str(steps), "--callback", CURRICULUM]
    command += [f"--set={key}={value}" for key, value in TINY["pg"].items()]
    command += ["--env-arg=continuous=false", "--log-info=level", "--log-info=bonus", "--eval-episodes=2"]
    command += ["--eval-every=1000", "--workers=1", "--checkpoint-every=100"]
    path = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])

    def reached():
        return max((int(each.stem[5:]) for each in folder.glob("checkpoints/*.zip")), default=0)

    for mark in sorted(chance.sample(range(500, steps // 2), 4)):
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}) as process:
            start = reached()
            while process.poll() is None and reached() <= max(mark, start):
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.05))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        command = [*zoo, "resume", str(folder)]
    zoo_core.resume(folder)
    assert outcome(folder) == outcome(unbroken)
    assert changes_of(folder) == changes_of(unbroken)
