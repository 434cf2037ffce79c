import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from zoo_core.cli.app import app

ZOO = [sys.executable, "-m", "zoo_core"]
SMALL = ["--set", "num_envs=2", "--set", "rollout_steps=8", "--set", "epochs=1", "--eval-episodes", "1"]


@pytest.fixture
def zoo(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            app([str(argument) for argument in arguments], prog_name="zoo")
        return end.value.code, *capfd.readouterr()

    return run


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["train", "--help"], ["describe", "ppo"]])
def test_light_commands_import_nothing_heavy(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *ZOO[1:], *arguments], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "gymnasium"}


def test_list_and_describe(zoo):
    listed = json.loads(zoo("list", "--json")[1])
    assert {"pg", "ppo"} <= {row["name"] for row in listed["algorithms"]}
    assert "an image larger than" in zoo("list", "preprocessors")[1]
    gamma = json.loads(zoo("describe", "ppo", "--json")[1])["settings"]["gamma"]
    assert gamma == {"default": 0.99, "range": ">= 0, <= 1", "meaning": "Discount of future rewards."}
    assert "frames" in zoo("describe", "frame-stack")[1]


def test_train_resume_and_eval_print_one_json_value(zoo, tmp_path):
    (tmp_path / "loud.py").write_text(
        "import os, gymnasium\ndef make(limit):\n    print('hello'); os.write(1, b'from C')\n"
        "    return gymnasium.make('CartPole-v1', max_episode_steps=limit)"
    )
    status, out, err = zoo("train", "pg", "loud.py:make", "--env-arg", "limit=3", "--steps", "3.2e1", *SMALL, "--json")
    result = json.loads(out)
    assert (status, result["env_steps"], result["updates"], result["eval_return"]) == (0, 32, 2, 3)
    assert "hello" in err
    assert "Preset: none" in err
    assert json.loads(zoo("resume", result["run_dir"], "--steps", "48", "--json")[1])["env_steps"] == 48
    assert json.loads(zoo("eval", result["run_dir"], "--episodes", "2", "--json")[1])["returns"] == [3, 3]


def test_the_summary_says_what_to_type(zoo):
    _, out, err = zoo("train", "ppo", "CartPole-v1", "--steps", "16", *SMALL, "--out", "my [run]")
    assert "zoo eval 'my [run]'" in out
    assert "Preset: cartpole" in err
    assert "step 16 of 16" in err
    assert "\x1b" not in err


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "ppp", "CartPole-v1"],
        ["train", "ppo", "CartPole-v1", "--set", "gamma"],
        ["train", "ppo", "CartPole-v1", "--steps", "many"],
        ["resume", "nowhere"],
        ["eval", "nowhere"],
        ["list", "things"],
        ["describe", "nothing"],
    ],
)
def test_bad_input_is_one_line_and_status_2(zoo, arguments, tmp_path):
    status, out, err = zoo(*arguments)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert not list(tmp_path.iterdir())


def test_a_crash_is_status_1_with_a_traceback_on_request(zoo, tmp_path):
    (tmp_path / "crash.py").write_text(
        "from small_envs import Counter\nclass Crash(Counter):\n    def step(self, action):\n"
        "        1 / (self.episode - 9)\n        return super().step(action)"
    )
    status, _, err = zoo("train", "pg", "crash.py:Crash", *SMALL, "--env-arg", "length=5")
    assert status == 1
    assert "crash.py, line 4" in err
    assert "Traceback" not in err
    assert "Traceback" in zoo("train", "pg", "crash.py:Crash", *SMALL, "--env-arg", "length=5", "--debug")[2]


def test_a_terminal_shows_a_bar_and_ctrl_c_gives_130(tmp_path):
    screen, terminal = pty.openpty()
    command = [*ZOO, "train", "ppo", "CartPole-v1", "--steps", "1e9", "--workers", "1", "--out", tmp_path, *SMALL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        shown = b""
        while b"steps/s" not in shown:
            shown += os.read(screen, 4096)
        run.send_signal(signal.SIGINT)
        assert b"zoo resume" in run.stdout.read()
    os.close(screen)
    assert run.returncode == 130
    assert b"\x1b[" in shown
    assert list((tmp_path / "checkpoints").iterdir())
