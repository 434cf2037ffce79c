"""`run.json` is true, and a project can be moved with its runs."""

import hashlib
import json
import math
import shutil
import sys

import pytest
import torch

import zoo_core
from leagues import GUESSING, QUIET, RIVALS, agent
from leagues import outcome as league_outcome
from tiny_runs import TINY, outcome, tiny_run
from zoo_core.api import InputError, Observer
from zoo_core.experiments import run_experiment
from zoo_core.storage.moves import relocated
from zoo_core.storage.policy_file import read_policy

ENV = """import gymnasium
from {rules} import LIMIT

def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=LIMIT)
"""


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def changes_of(folder):
    return [tuple(change.values()) for change in record_of(folder)["changes"]]


class Dies(Observer):
    def record(self, step, metrics):
        raise KeyboardInterrupt


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder := tmp_path / "project").mkdir()
    rules = f"rules_{hashlib.sha256(bytes(tmp_path)).hexdigest()[:8]}"
    (folder / "env.py").write_text(ENV.format(rules=rules))
    (folder / f"{rules}.py").write_text("LIMIT = 5\n")
    return folder


def test_each_change_is_recorded_with_its_step(tmp_path):
    tiny_run(tmp_path, steps=32, keep_checkpoints="all")
    assert changes_of(tmp_path) == []
    zoo_core.resume(tmp_path, steps=64, config={"learning_rate": 0.5})
    zoo_core.resume(tmp_path, steps=96)
    assert changes_of(tmp_path) == [
        (32, "steps", 32, 64),
        (32, "config.learning_rate", 0.001, 0.5),
        (64, "steps", 64, 96),
    ]
    for step in (48, 64, 80, 96):
        (tmp_path / f"checkpoints/step-{step:012d}.zip").unlink()
    zoo_core.resume(tmp_path)
    assert [change[0] for change in changes_of(tmp_path)] == [32, 32, 32]


def test_a_change_in_a_league_names_its_agent(tmp_path):
    zoo_core.train(agents=RIVALS, env=GUESSING, steps=16, out=tmp_path, **QUIET)
    zoo_core.resume(tmp_path, steps=64, config={"hider.clip": 0.1})
    assert [change[1:] for change in changes_of(tmp_path)] == [
        ("roster.agents.hider.config.clip", 0.2, 0.1),
        ("steps", 16, 64),
    ]


def test_another_version_is_recorded_and_said(tmp_path, caplog):
    record = record_of(tiny_run(tmp_path, steps=16).run_dir)
    (tmp_path / "run.json").write_text(json.dumps(record | {"versions": record["versions"] | {"torch": "1.0"}}))
    zoo_core.resume(tmp_path, steps=32)
    assert (16, "versions.torch", "1.0", record["versions"]["torch"]) in changes_of(tmp_path)
    assert "last trained with torch 1.0" in caplog.text


@pytest.mark.parametrize("pattern", ["env.py", "rules_*.py"])
def test_an_edited_local_file_is_recorded_and_said_once(project, pattern, caplog):
    run = tiny_run(project / "run", env=f"{project}/env.py:make", env_args={}, steps=16).run_dir
    digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in project.glob("*.py")}
    assert record_of(run)["local_files"] == digests
    with (file := next(project.glob(pattern))).open("a") as text:
        text.write("# edited\n")
    zoo_core.resume(run, steps=32)
    zoo_core.resume(run, steps=48)
    assert caplog.text.count("has changed since") == 1
    assert (16, f"local_files.{file}", digests[str(file)], record_of(run)["local_files"][str(file)]) in changes_of(run)


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_project_can_be_moved_or_copied_again_and_again(project, tmp_path, move, caplog):
    run = tiny_run(project / "runs/a", env=f"{project}/env.py:make", env_args={}, steps=16, eval_every=16).run_dir
    first = (run / "best.safetensors").read_bytes()
    for steps, place in ((32, tmp_path / "deeper/down/project"), (48, tmp_path / "third")):
        place.parent.mkdir(parents=True, exist_ok=True)
        project = move(project, place)
        run = place / "runs/a"
        assert zoo_core.evaluate(run, episodes=1).lengths == [5]
        zoo_core.resume(run, steps=steps)
        assert record_of(run)["env"] == f"{place}/env.py:make"
        (run / "best.safetensors").write_bytes(first)
        assert read_policy(run / "best.safetensors").description["env"] == f"{place}/env.py:make"
    assert {change[1] for change in changes_of(run)} == {"steps", "folder"}
    assert "has changed" not in caplog.text


def test_a_run_that_moves_alone_keeps_its_file_or_names_the_remedy(project, tmp_path):
    tiny_run(project / "runs/a", env=f"{project}/env.py:make", env_args={}, steps=16)
    run = (project / "runs/a").rename(tmp_path / "a")
    zoo_core.resume(run, steps=32)
    project.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"project/env\.py, which is not there any more\. Pass it with"):
        zoo_core.resume(run, steps=48)


def test_an_experiment_moves_with_its_project(project, tmp_path):
    spec = {"algorithm": "pg", "env": "env.py:make", "config": TINY["pg"], "steps": 16, "seeds": 1, "eval_every": 0}
    (project / "spec.json").write_text(json.dumps(spec))
    run_experiment(project / "spec.json", out=project / "out")
    next(project.rglob("outcome.json")).unlink()
    moved = project.rename(tmp_path / "moved")
    assert not run_experiment(moved / "spec.json", out=moved / "out").failures
    assert len(list(moved.rglob("outcome.json"))) == 1


def test_only_the_files_of_a_project_are_relocated(tmp_path):
    (tmp_path / "prices.csv").touch()
    (tmp_path / "steps.py").touch()
    saved = ["C:\\work\\prices.csv", "C:\\work\\steps.py:Scale(by=2)", "C:\\work\\absent", "/", "/tmp", "text", 3]
    assert relocated(saved, ["C:\\work\\runs\\a"], tmp_path / "runs/a") == [
        str(tmp_path / "prices.csv"),
        f"{tmp_path}/steps.py:Scale(by=2)",
        *saved[2:],
    ]


def test_a_run_starts_again_from_the_weights_that_it_first_had(tmp_path):
    source = tiny_run(tmp_path / "source", steps=32).run_dir
    whole = tiny_run(tmp_path / "whole", init_from=source).run_dir
    digest = hashlib.sha256((source / "policy.safetensors").read_bytes()).hexdigest()
    origin = {"file": str(source / "policy.safetensors"), "sha256": digest, "run": record_of(source)["id"], "steps": 32}
    assert record_of(whole)["started_from"] == [{"agent": None, **origin}]
    with pytest.raises(KeyboardInterrupt):
        tiny_run(tmp_path / "killed", init_from=source, observers=[Dies()])
    zoo_core.resume(source, steps=64)
    without_copy = shutil.copytree(tmp_path / "killed", tmp_path / "without", ignore=shutil.ignore_patterns("initial*"))
    zoo_core.resume(tmp_path / "killed", observers=[])
    assert outcome(tmp_path / "killed") == outcome(whole)
    with pytest.raises(InputError, match="has changed since this run started from it"):
        zoo_core.resume(without_copy, observers=[])


@pytest.mark.slow
def test_a_league_starts_again_with_the_frozen_policy_that_it_first_had(tmp_path):
    source = zoo_core.train(agents=RIVALS, env=GUESSING, steps=16, out=tmp_path / "source", **QUIET).run_dir
    frozen = {"name": "hider", "policy": source / "policy.hider.safetensors", "ids": "hider_0"}
    settings = {"agents": [agent("pg", ids="seeker_*"), frozen], "env": GUESSING, "steps": 32, **QUIET}
    zoo_core.train(**settings, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        zoo_core.train(**settings, out=tmp_path / "killed", observers=[Dies()])
    shutil.rmtree(source)
    zoo_core.resume(tmp_path / "killed", observers=[])
    assert league_outcome(tmp_path / "killed") == league_outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("algorithm", "setting", "weight", "given"),
    [("sac", "temperature", "actor.log_temperature", 0.0), ("pg", "initial_log_std", "actor.log_std", 1.0)],
)
def test_a_given_setting_wins_over_the_saved_weight(tmp_path, algorithm, setting, weight, given):
    source = tiny_run(tmp_path / "source", algorithm, config=TINY[algorithm] | {setting: 1.0}).run_dir
    learnt, still = read_policy(source).weights, TINY[algorithm] | {"learning_rate": 1e-30}
    assert not math.isclose(learnt[weight].item(), given, abs_tol=1e-5)
    for name, config, expected in (("given", {setting: 1.0}, given), ("unsaid", {}, learnt[weight].item())):
        run = tiny_run(tmp_path / name, algorithm, config=still | config, init_from=source, steps=16).run_dir
        again = run_experiment(run / "run.json", out=tmp_path / f"{name}-again").directory
        for weights in (read_policy(run).weights, read_policy(next(again.rglob("seed-0"))).weights):
            assert weights[weight].item() == pytest.approx(expected, abs=1e-7)
            assert all(torch.allclose(weights[key], learnt[key]) for key in learnt if key.endswith(".weight"))
