"""Signals and time limits, also in the middle of a long step or evaluation."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import zoo_core
from small_envs import Drift
from tiny_runs import OFFLINE, TINY, At, contents, outcome, tiny_run
from zoo_core.training import loop, watchdog

TESTS = Path(__file__).parents[1]


def send(*numbers):
    return [At({32: lambda: [signal.raise_signal(number) for number in numbers]})]


@pytest.mark.parametrize("names", ["SIGHUP", "SIGUSR1", "SIGHUP SIGHUP", "SIGUSR1 SIGTERM", "SIGTERM SIGHUP"])
def test_a_notice_checkpoints_and_is_no_second_signal(tmp_path, names):
    numbers = [getattr(signal, name) for name in names.split()]
    with pytest.raises(zoo_core.Interrupted) as stop:
        tiny_run(tmp_path, checkpoint_every=None, observers=send(*numbers))
    assert (stop.value.exit_status, stop.value.result.env_steps) == (128 + numbers[0], 32)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-000000000032.zip"]
    assert {signal.getsignal(number) for number in numbers} == {signal.SIG_DFL}


@pytest.mark.parametrize(("number", "handler"), [(signal.SIGHUP, signal.SIG_IGN), (signal.SIGUSR1, lambda *_: None)])
def test_nohup_and_a_programs_own_handler_are_left_alone(tmp_path, number, handler):
    before = signal.signal(number, handler)
    try:
        assert tiny_run(tmp_path, observers=send(number)).ended_by == "steps"
    finally:
        signal.signal(number, before)


def test_a_closed_terminal_leaves_a_checkpoint(tmp_path):
    ours, theirs = pty.openpty()
    own_terminal = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    words = f"-m zoo_core train pg CartPole-v1 --steps 1e9 --workers 1 --no-accel --out {tmp_path}".split()
    with subprocess.Popen([sys.executable, "-c", own_terminal, *words], stdin=theirs, cwd=TESTS) as process:
        os.close(theirs)
        shown = b""
        while b"steps/s" not in shown:
            shown += os.read(ours, 4096)
        os.close(ours)
    assert process.returncode == 128 + signal.SIGHUP
    assert contents(tmp_path / "policy.safetensors")[1]["steps"] > 0
    assert list((tmp_path / "checkpoints").glob("*.zip"))


class Stalling(Drift):
    """After so many steps of all its training, or of all its evaluation copies, it signals and takes for ever."""

    stall = None

    def __init__(self, evaluating=False, **arguments):
        super().__init__(**arguments)
        self.evaluating = evaluating

    def step(self, action):
        if (stall := Stalling.stall) and stall["evaluating"] == self.evaluating:
            stall["after"] -= 1
            if stall["after"] < 0:
                Stalling.stall = None
                stall["then"]()
                for _ in range(6000):
                    time.sleep(0.01)
                raise AssertionError("The work was not abandoned")
        return super().step(action)


@pytest.fixture
def stalling(monkeypatch):
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 0.0)
    monkeypatch.setattr(watchdog, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(loop, "_LONG_STEP_SECONDS", 0.0)
    monkeypatch.setattr(loop, "_COPIED_BYTES_A_SECOND", 1e30)
    monkeypatch.setattr(Stalling, "stall", None)
    return {
        "env": Stalling,
        "accel": True,
        "eval_env_args": {"evaluating": True},
        "eval_every": 100,
        "eval_episodes": 1,
    }


def stall(evaluating, after):
    Stalling.stall = {"evaluating": evaluating, "after": after, "then": lambda: signal.raise_signal(signal.SIGTERM)}


@pytest.mark.parametrize(
    "algorithm", ["dqn", *(pytest.param(n, marks=pytest.mark.slow) for n in TINY if n not in ("dqn", *OFFLINE))]
)
def test_abandoned_steps_and_evaluations_resume_exactly(tmp_path, stalling, algorithm, caplog):
    whole = tiny_run(tmp_path / "whole", algorithm, steps=600, **stalling).run_dir
    with pytest.raises(zoo_core.Interrupted) as stop:
        tiny_run(tmp_path / "run", algorithm, steps=600, observers=[At({"start": lambda: stall(False, 0)})], **stalling)
    assert stop.value.result.env_steps == 0
    for evaluating, after in ((True, 0), (True, 0), (False, 30)):
        begin = At({"start": lambda e=evaluating, a=after: stall(e, a)})
        with pytest.raises(zoo_core.Interrupted):
            zoo_core.resume(tmp_path / "run", env=Stalling, observers=[begin])
    zoo_core.resume(tmp_path / "run", env=Stalling, observers=[])
    assert (caplog.text.count("The step in progress"), caplog.text.count("The evaluation in progress")) == (2, 2)
    assert outcome(tmp_path / "run") == outcome(whole)
    assert contents(tmp_path / "run/best.safetensors") == contents(whole / "best.safetensors")


def test_a_run_stopped_in_its_last_evaluation_is_not_finished(tmp_path, stalling):
    whole = tiny_run(tmp_path / "whole", **stalling)
    Stalling.stall = {"evaluating": True, "after": 0, "then": lambda: signal.raise_signal(signal.SIGTERM)}
    with pytest.raises(zoo_core.Interrupted) as stop:
        tiny_run(tmp_path / "run", **stalling)
    assert (stop.value.result.env_steps, stop.value.result.eval_return) == (96, None)
    assert zoo_core.resume(tmp_path / "run", env=Stalling).eval_return == whole.eval_return
    assert outcome(tmp_path / "run") == outcome(whole.run_dir)


def test_a_time_limit_ends_a_long_step(tmp_path, stalling):
    def begin():
        Stalling.stall = {"evaluating": False, "after": 0, "then": lambda: None}

    result = tiny_run(tmp_path, max_time=0.2, observers=[At({"start": begin})], **stalling)
    assert (result.ended_by, result.env_steps) == ("time", 0)
    zoo_core.load_policy(tmp_path)


def test_work_that_swallows_its_abandonment_is_abandoned_all_the_same(stalling):
    def stubborn():
        try:
            for _ in range(6000):
                time.sleep(0.01)
        except BaseException:
            return "half done"

    shown = []
    with watchdog.Watchdog(lambda: shown.append(1), lambda: True) as watching, pytest.raises(watchdog.Abandoned):
        watching.run(stubborn, may_abandon=True)
    assert shown
