"""A setting that a resume changes takes effect, or the resume says why it cannot."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import leagues
import zoo_core
from tiny_runs import TINY, lines_of, outcome, tiny_run
from zoo_core.api import Callback, Episode, InputError
from zoo_core.cli.app import app
from zoo_core.inference.evaluation import Evaluation

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


def zoo(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_flag_does_what_python_does(tmp_path):
    shutil.copytree(tiny_run(tmp_path / "flag").run_dir, tmp_path / "python")
    flags = ["--set", "learning_rate=0.5", "--set", "learning_rate_schedule=0:1"]
    assert zoo("resume", tmp_path / "flag", "--steps", 128, *flags).exit_code == 0
    zoo_core.resume(tmp_path / "python", steps=128, config={"learning_rate": 0.5, "learning_rate_schedule": [[0, 1]]})
    assert outcome(tmp_path / "flag") == outcome(tmp_path / "python")
    assert lines_of(tmp_path / "flag")[-1]["train/learning_rate"] == 0.5


def test_callbacks_and_objectives_as_flags(tmp_path):
    flags = [f"--set={key}={value}" for key, value in TINY["pg"].items()]
    flags += ["--no-accel", "--steps", 96, "--eval-every", 16, "--eval-episodes", 1, "--objective", "min:length"]
    stopping = "early-stopping(patience=1, min_gain=1000)"
    result = zoo("train", "pg", "CartPole-v1", "--out", tmp_path, *flags, "--callback", stopping)
    assert "Stopped by a callback: 32 steps" in result.output
    assert "Reason: no gain in 1 evaluation\n" in result.output
    assert "Finished: 96 steps" in zoo("resume", tmp_path, "--callback", "save-policy(every=64)").output
    assert [path.name for path in (tmp_path / "policies").iterdir()] == ["step-000000000064.safetensors"]


def test_a_league_takes_changes_for_all_agents_or_for_one(tmp_path):
    agents, config = [leagues.agent("pg"), leagues.agent("a2c")], {"learning_rate_schedule": "constant"}
    zoo_core.train(
        agents=agents, env="CartPole-v1", steps=32, config=config, out=tmp_path, accel=False, **leagues.QUIET
    )
    flags = ["--set", "pg.learning_rate=0.25", "--set", "learning_rate=0.5", "--set", "clip=0.1"]
    assert zoo("resume", tmp_path, "--steps", 64, *flags).exit_code == 0
    last = {tag: value for line in lines_of(tmp_path) for tag, value in line.items()}
    assert (last["train/learning_rate/pg"], last["train/learning_rate/a2c"]) == (0.25, 0.5)
    with pytest.raises(InputError, match=r"shaped by the old a2c\.num_envs"):
        zoo_core.resume(tmp_path, steps=96, config={"a2c.num_envs": 3})


def test_a_released_league_takes_a_setting_that_is_newer_than_it(tmp_path):
    folder = shutil.copytree(FIXTURES / "league", tmp_path / "league")
    steps = 2 * json.loads((folder / "run.json").read_text())["steps"]
    zoo_core.resume(folder, steps=steps, config={"entropy_coefficient_schedule": "0:2"}, accel=False)
    assert [line[tag] for line in lines_of(folder) if (tag := "train/entropy_coefficient/a2c") in line][-1] == 0.002


@pytest.mark.parametrize(
    ("algorithm", "before", "change", "tag", "value"),
    [
        ("sac", {"learn_temperature": False}, {"temperature": 0.25}, "temperature", 0.25),
        (
            "pg",
            {"kl_coefficient": 0},
            {"kl_coefficient": 8, "kl_target": 1000},
            "kl_coefficient",
            pytest.approx(6, abs=2),
        ),
    ],
)
def test_a_setting_that_saved_state_began_from_sets_it_again(algorithm, before, change, tag, value, tmp_path):
    tiny_run(tmp_path, algorithm, config=TINY[algorithm] | before)
    zoo_core.resume(tmp_path, steps=112, config=change)
    assert lines_of(tmp_path)[-1][f"train/{tag}"] == value


@pytest.mark.parametrize(
    ("algorithm", "before", "change", "message"),
    [
        ("pg", {}, {"initial_log_std": 0}, "initial_log_std only sets a weight's first value"),
        ("pg", {}, {"hidden": [5]}, "shaped by the old hidden"),
        ("dqn", {}, {"num_envs": 3}, "shaped by the old num_envs"),
        ("es", {"strategy": "snes"}, {"sigma": 0.5}, "adapts its sigma"),
        ("es", {"strategy": "cma"}, {"strategy": "snes"}, "another `strategy` has adapted"),
        ("es", {"strategy": "cma", "covariance": "diagonal"}, {"strategy": "snes"}, "another `strategy` has adapted"),
        ("pg", {}, {"learning_rat": 1}, "learning_rate"),
    ],
)
def test_a_change_that_cannot_take_effect_says_why(algorithm, before, change, message, tmp_path):
    tiny_run(tmp_path, algorithm, config=TINY[algorithm] | before)
    record = (tmp_path / "run.json").read_bytes()
    with pytest.raises(InputError, match=message):
        zoo_core.resume(tmp_path, steps=100_000, config=change)
    assert (tmp_path / "run.json").read_bytes() == record


@pytest.mark.parametrize(
    ("algorithm", "change", "blamed", "ending"),
    [
        ("pg", {"hidden": [5], "learning_rate": 0.5}, "hidden", "a new run."),
        ("a3c", {"num_envs": 1}, "num_envs", "with `init_from`."),
        ("pg", {"env": "Pendulum-v1", "env_args": {}}, "env or env_args", "a new run."),
    ],
)
def test_a_refused_resume_blames_the_change_and_shows_no_internals(algorithm, change, blamed, ending, tmp_path):
    tiny_run(tmp_path, algorithm, steps=16)
    with pytest.raises(InputError, match=f"^[^(]* shaped by the old {blamed}\\. [^(]*$") as refused:
        zoo_core.resume(tmp_path, steps=32, **change)
    assert str(refused.value).endswith(ending)


def test_a_change_that_does_other_than_it_seems_to_is_named(tmp_path, caplog):
    tiny_run(tmp_path, steps=16, env_args={"continuous": False})
    assert not caplog.text
    zoo_core.resume(tmp_path, steps=32, env_args={}, preset="cartpole", config={"activation": "relu", "memory": "gru"})
    assert "the environment no longer gets continuous" in caplog.text
    assert "`preset` applies only to a new run" in caplog.text
    assert "activation is part of the network" in caplog.text
    assert "memory has no effect without recurrent=true" in caplog.text


def test_a_resume_takes_threads_and_confirms_each_setting(tmp_path):
    tiny_run(tmp_path, steps=16, threads=1, config=TINY["pg"] | {"learning_rate": 0.25})
    output = zoo("resume", tmp_path, "--steps", 32, "--threads", 2, "--set=learning_rate=0.5", "--set=epochs=2").output
    assert {line for line in output.splitlines() if line.startswith("Set ")} == {
        "Set learning_rate to 0.5 (was 0.25)",
        "Set epochs to 2 (as before)",
    }
    assert "threads: 2" in output


class Harder(Callback):
    def on_step(self, run):
        run.log("level", 2)


@pytest.mark.parametrize(("callback", "noted"), [(Harder, True), ("save-policy(every=64)", False)])
def test_eval_says_that_it_leaves_out_what_callbacks_changed(tmp_path, monkeypatch, callback, noted):
    tiny_run(tmp_path, steps=16, threads=1, callbacks=[callback])
    monkeypatch.setattr(zoo_core, "evaluate", lambda *_, **__: Evaluation((Episode(0, 1.0, 1, {}),), 0))
    for path in (tmp_path, tmp_path / "policy.safetensors"):
        assert ("as the run began" in zoo("eval", path).output) == noted
