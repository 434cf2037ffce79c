import errno
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import zoo_core
from small_envs import Drift
from tiny_runs import CONTINUOUS_ONLY, EVERY, TINY, contents, dataset_for, lines_of, outcome, rewind
from zoo_core.api import InputError, Observer, RunError
from zoo_core.registry.discovery import installed
from zoo_core.storage.folder import RunFolder

TESTS = Path(__file__).parents[1]
FIXTURES = TESTS / "fixtures" / "format-1"


def settings_of(algorithm="pg", **changes):
    return {
        "algorithm": algorithm,
        "env": "small_envs:Drift",
        "env_args": {"continuous": algorithm in ("sac", "pg", *CONTINUOUS_ONLY)},
        "config": TINY[algorithm],
        "steps": 1200,
        "workers": 1,
        "eval_every": 300,
        "eval_episodes": 2,
        "checkpoint_every": 500,
        **dataset_for(algorithm, "small_envs:Drift"),
    } | changes


class Signal(Observer):
    """Sends this process signals at a step."""

    def __init__(self, step, *numbers):
        self.step, self.numbers = step, list(numbers)

    def record(self, step, metrics):
        while step >= self.step and self.numbers:
            os.kill(os.getpid(), self.numbers.pop())


def interrupt(folder, step=700, **changes):
    with pytest.raises(zoo_core.Interrupted) as stop:
        zoo_core.train(**settings_of(**changes), out=folder, observers=[Signal(step, signal.SIGTERM)])
    return stop.value


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return outcome(zoo_core.train(**settings_of(), out=tmp_path_factory.mktemp("unbroken")).run_dir)


def test_every_algorithm_is_covered():
    assert set(TINY) == {entry.spec.name for entry in installed().entries("algorithm")}


@pytest.mark.parametrize(
    ("algorithm", "workers"),
    [
        *(pytest.param(*each.values, 1, marks=each.marks) for each in EVERY),
        *(pytest.param(n, 2, marks=pytest.mark.slow) for n in ("ppo", "dqn", "es")),
    ],
)
def test_a_killed_run_resumes_byte_for_byte(algorithm, workers, tmp_path):
    settings = settings_of(algorithm, workers=workers)
    script = (
        "import json, os, sys, zoo_core, zoo_core.api\n"
        "class Kill(zoo_core.api.Observer):\n"
        "    def record(self, step, metrics):\n"
        "        if step > 750: os.kill(os.getpid(), 9)\n"
        "zoo_core.train(**json.loads(sys.argv[1]), out=sys.argv[2], observers=[Kill()])"
    )
    command = [sys.executable, "-c", script, json.dumps(settings), tmp_path / "killed"]
    assert subprocess.run(command, cwd=TESTS, check=False).returncode == -signal.SIGKILL
    assert list((tmp_path / "killed" / "checkpoints").iterdir())
    moved = (tmp_path / "killed").rename(tmp_path / "moved")
    zoo_core.resume(moved, observers=[])
    whole = zoo_core.train(**settings_of(algorithm), out=tmp_path / "whole").run_dir
    assert outcome(moved) == outcome(whole)
    assert contents(moved / "best.safetensors") == contents(whole / "best.safetensors")

    events = EventAccumulator(str(moved), size_guidance={"tensors": 0}).Reload()
    steps = [event.step for event in events.Tensors("train/updates")]
    assert steps == [line["step"] for line in lines_of(moved) if "train/updates" in line]


@pytest.mark.parametrize("algorithm", EVERY)
def test_evaluating_and_checkpointing_change_nothing_that_is_learnt(algorithm, tmp_path):
    often = zoo_core.train(**settings_of(algorithm, steps=600, eval_every=70, checkpoint_every=90), out=tmp_path / "a")
    never = zoo_core.train(**settings_of(algorithm, steps=600, eval_every=0), out=tmp_path / "b")
    assert outcome(often.run_dir)[0] == outcome(never.run_dir)[0]


def test_an_environment_on_global_randomness_repeats_however_often_it_is_evaluated(tmp_path):
    class Noisy(Drift):
        def step(self, action):
            self.position += np.random.normal()
            return super().step(action)

    runs = [
        zoo_core.train(
            **settings_of(env=Noisy, steps=100, eval_every=every, seed=seed), out=tmp_path / f"{every}-{seed}"
        )
        for every, seed in [(0, 0), (20, 0), (0, 1)]
    ]
    assert runs[0].train_return == runs[1].train_return != runs[2].train_return


def test_global_randomness_carries_on_from_the_checkpoint(tmp_path):
    class Draws(Observer):
        def record(self, step, metrics):
            drawn.setdefault(step, []).append(np.random.random())

    drawn = {}
    zoo_core.train(**settings_of(steps=64, checkpoint_every=32, eval_every=0), observers=[Draws()], out=tmp_path)
    rewind(tmp_path)
    zoo_core.resume(tmp_path, observers=[Draws()])
    assert len(drawn[64]) == 2
    assert drawn[64][0] == drawn[64][1]


def test_a_first_signal_checkpoints(tmp_path, unbroken):
    stop = interrupt(tmp_path)
    assert (stop.exit_status, stop.result.env_steps, stop.result.ended_by) == (143, 704, "signal")
    assert (tmp_path / "checkpoints" / "step-000000000704.zip").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with pytest.raises(InputError, match="Pass it again as `observers`"):
        zoo_core.resume(tmp_path)
    zoo_core.resume(tmp_path, observers=[])
    assert outcome(tmp_path) == unbroken


def test_a_second_signal_stops_at_once_and_even_that_run_resumes(tmp_path, unbroken):
    with pytest.raises(zoo_core.Interrupted):
        zoo_core.train(**settings_of(), out=tmp_path, observers=[Signal(100, signal.SIGINT, signal.SIGINT)])
    assert not (tmp_path / "checkpoints").exists()
    zoo_core.resume(tmp_path, observers=[])
    assert outcome(tmp_path) == unbroken


def test_a_full_disk_loses_nothing(tmp_path, unbroken, monkeypatch):
    def fill_up(archive, *args):
        if (tmp_path / "checkpoints" / "step-000000000512.zip").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(archive, *args)

    write = zipfile.ZipFile.writestr
    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "writestr", fill_up)
        with pytest.raises(RunError, match=r"No space left.*zoo resume"):
            zoo_core.train(**settings_of(), out=tmp_path)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 10')
    zoo_core.resume(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, unbroken, caplog):
    interrupt(tmp_path)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    sound = older.read_bytes()
    older.write_bytes(b"")
    with pytest.raises(InputError, match=r"Every checkpoint .* is damaged"):
        zoo_core.resume(tmp_path, observers=[])
    older.write_bytes(sound)
    zoo_core.resume(tmp_path, observers=[])
    assert f"{newest} is damaged" in caplog.text
    assert outcome(tmp_path) == unbroken


def test_a_finished_run_is_left_alone_unless_extended(tmp_path, caplog):
    zoo_core.train(**settings_of(steps=160), out=tmp_path)
    before = outcome(tmp_path)
    assert zoo_core.resume(tmp_path).env_steps == 160
    assert "nothing to do" in caplog.text
    with pytest.raises(InputError, match="already at step 160"):
        zoo_core.resume(tmp_path, steps=100)
    assert outcome(tmp_path) == before
    assert zoo_core.resume(tmp_path, steps=320).env_steps == 320
    lines = lines_of(tmp_path)
    assert lines[:10] == before[1]
    assert lines[10]["train/learning_rate"] == pytest.approx(5e-4)


def test_a_run_from_a_lambda_asks_for_it(tmp_path, unbroken):
    def make(continuous):
        return Drift(continuous)

    interrupt(tmp_path, env=make)
    with pytest.raises(InputError, match="Python object as its env"):
        zoo_core.resume(tmp_path, observers=[])
    with pytest.raises(InputError, match="does not fit"):
        zoo_core.resume(tmp_path, observers=[], env=lambda continuous: Drift())
    zoo_core.resume(tmp_path, observers=[], env=make)
    assert lines_of(tmp_path) == unbroken[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 99}, "format version 99.*Upgrade"), ({"algorithm": "gone"}, "Unknown algorithm 'gone'")],
)
def test_a_run_that_cannot_be_opened_says_why(tmp_path, change, message):
    interrupt(tmp_path, step=16)
    record = tmp_path / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(InputError, match=message):
        zoo_core.resume(tmp_path, observers=[])


def test_a_second_process_is_refused(tmp_path):
    interrupt(tmp_path, step=16)
    with RunFolder(tmp_path).locked():
        second = subprocess.run([sys.executable, "-m", "zoo_core", "resume", tmp_path], capture_output=True, text=True)
    assert second.returncode == 2
    assert "Another process is using" in second.stderr


@pytest.mark.parametrize("algorithm", [name for name in TINY if (FIXTURES / name).is_dir()])
def test_format_1_still_opens(algorithm, tmp_path, caplog):
    """The fixtures were written by the first release. Never write them again: migrate."""
    folder = shutil.copytree(FIXTURES / algorithm, tmp_path / "run")
    before = lines_of(folder)
    expected = json.loads((FIXTURES / "returns.json").read_text())[algorithm]
    assert zoo_core.evaluate(folder / "policy.safetensors", episodes=2).returns == pytest.approx(expected, rel=0.01)
    with caplog.at_level(logging.INFO, "zoo"):
        result = zoo_core.resume(folder, steps=before[-1]["step"] + 50)
    assert f"Resuming at step {before[-1]['step']:,}" in caplog.text
    assert result.updates > before[-1]["train/updates"]
    assert lines_of(folder)[: len(before)] == before


def test_deleted_checkpoints_never_lead_to_overwritten_results(tmp_path):
    zoo_core.train(**settings_of(steps=32), out=tmp_path)
    before = outcome(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(InputError, match="--init-from"):
        zoo_core.resume(tmp_path, steps=64)
    assert outcome(tmp_path) == before


def test_a_kill_after_the_last_checkpoint_still_gives_the_final_policy(tmp_path):
    zoo_core.train(**settings_of(steps=32), out=tmp_path)
    before = outcome(tmp_path)
    (tmp_path / "policy.safetensors").unlink()
    assert zoo_core.resume(tmp_path).ended_by == "steps"
    assert outcome(tmp_path) == before


def test_more_workers_leave_the_inline_executor(tmp_path):
    zoo_core.train(**settings_of(steps=16), out=tmp_path)
    zoo_core.resume(tmp_path, steps=32, workers=2, epochs=1)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["executor"], record["config"]["epochs"]) == ("process", 1)
