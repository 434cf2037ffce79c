"""A file of local pieces notes each time it is imported, so a test sees whether saved text alone brought that about."""

import json
import shutil
import sys

import pytest
import torch
from typer.testing import CliRunner

import zoo_core
from saved_policy_worlds import Sampled, rewrite_policy, short_run
from zoo_core.api import InputError
from zoo_core.cli.app import app
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.remote.download import unusable_addresses

PIECES = """
import pathlib
pathlib.Path(__file__).with_name("imported").touch()

import gymnasium
from zoo_core.api import Observer as observer
from zoo_core.envs.gymnasium_factory import GymnasiumFactory as factory
from zoo_core.executors.inline import InlineExecutor as executor
from zoo_core.nets.encoders import mlp as encoder
from zoo_core.preprocessors.basic import Unchanged as preprocessor
from zoo_es.manifest import zoo_algorithms

algorithm = zoo_algorithms()[0]

def env():
    return gymnasium.make("CartPole-v1")
"""
IN_A_POLICY = ["env", "algorithm", "encoder", "preprocessor", "factory"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return short_run(tmp_path_factory.mktemp("run"), "CartPole-v1", "es", {"encoder": "mlp"})


@pytest.fixture
def run(original, tmp_path, monkeypatch):
    (tmp_path / "local_pieces.py").write_text(PIECES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield shutil.copytree(original, tmp_path / "run")
    sys.modules.pop("local_pieces", None)


def name_in(run, piece, source="local_pieces.py", name=None):
    """Make both saved files of the run name a local piece."""
    record, reference = json.loads((run / "run.json").read_text()), f"{source}:{name or piece}"
    changes = {
        "env": {"env": reference},
        "algorithm": {"algorithm": reference},
        "preprocessor": {"preprocess": [reference]},
        "factory": {"env_factory": reference},
        "observer": {"observers": [reference]},
        "callback": {"callbacks": [f"{reference}(level=1)"]},
        "executor": {"executor": reference},
        "argument": {"env_args": {"env_id": reference}},
    }.get(piece, {"config": record["config"] | {piece: reference}})
    (run / "run.json").write_text(json.dumps(record | changes))
    return rewrite_policy(run / "policy.safetensors", **changes)


def imported(run):
    return (run.parent / "imported").exists()


@pytest.mark.parametrize("source", ["local_pieces.py", "local_pieces"])
@pytest.mark.parametrize("piece", IN_A_POLICY)
def test_a_policy_file_imports_nothing_until_it_is_trusted(run, piece, source):
    file = name_in(run, piece, source)
    for location in (file, run.as_uri(), file.as_uri()):
        with pytest.raises(InputError, match="trust_code=True"):
            zoo_core.evaluate(location)
    assert not imported(run)
    assert len(zoo_core.evaluate(file, episodes=1, trust_code=True).returns) == 1
    assert imported(run)


def test_acting_needs_neither_the_environment_nor_the_strategy(run):
    name_in(run, "strategy")
    agent = zoo_core.load_policy(name_in(run, "env"))
    assert agent.act([0, 0, 0, 0]) in (0, 1)
    assert not imported(run)


def test_the_command_asks_for_env_and_takes_it(run):
    command = ["eval", str(name_in(run, "env")), "--episodes", "1"]
    refused = CliRunner().invoke(app, command)
    assert (refused.exit_code, "--env" in refused.stderr) == (2, True)
    assert CliRunner().invoke(app, [*command, "--env", "CartPole-v1"]).exit_code == 0
    assert not imported(run)


def test_a_run_folder_of_ones_own_is_trusted_and_a_downloaded_one_is_not(run):
    name_in(run, "encoder")
    (run / "DOWNLOADED").touch()
    with pytest.raises(InputError, match="trust_code=True"):
        zoo_core.load_policy(run)
    assert not imported(run)
    (run / "DOWNLOADED").unlink()
    zoo_core.load_policy(run)
    assert imported(run)


@pytest.mark.parametrize("name", [None, "1", "Some-v0"])
@pytest.mark.parametrize("piece", [*IN_A_POLICY, "observer", "callback", "executor", "strategy", "tasks", "argument"])
def test_a_downloaded_run_imports_nothing(run, piece, name):
    name_in(run, piece, "local_pieces", name)
    with pytest.raises(InputError, match="trust_code=True"):
        zoo_core.resume(run.as_uri(), out="copy", steps=10_000)
    assert not imported(run)
    assert not (run.parent / "copy").exists()


@pytest.mark.parametrize("remedy", [["--env", "CartPole-v1"], ["--trust-code"]])
def test_env_or_trust_lets_a_downloaded_run_resume(run, remedy):
    name_in(run, "env")
    result = CliRunner().invoke(app, ["resume", run.as_uri(), "--out", "copy", "--steps", "300", "--json", *remedy])
    assert json.loads(result.stdout)["env_steps"] >= 300
    assert imported(run) == (remedy == ["--trust-code"])


def test_python_objects_are_passed_again(tmp_path):
    run = short_run(tmp_path, Sampled, config={"encoder": torch.nn.Linear(3, 5)})
    with pytest.raises(InputError, match="Python object as its encoder"):
        zoo_core.load_policy(run, trust_code=True)
    with pytest.raises(InputError, match="do not fit"):
        zoo_core.load_policy(run, encoder=torch.nn.Linear(3, 6))
    with pytest.raises(InputError, match="Python object as its env"):
        zoo_core.evaluate(run, encoder=torch.nn.Linear(3, 5))
    assert zoo_core.evaluate(run, Sampled, episodes=1, encoder=torch.nn.Linear(3, 5)).lengths == [12]


def test_a_downloaded_run_reports_to_no_tracker_unasked(tmp_path, caplog):
    folder, saved = RunFolder(tmp_path), {"observers": ["csv", "wandb", "zoo-core:mlflow"]}
    assert unusable_addresses(saved, {}, folder) == {}
    folder.downloaded.touch()
    assert unusable_addresses(saved, {}, folder) == {"observers": ["csv"]}
    assert "does not report to" in caplog.text
    assert unusable_addresses(saved, {"observers": ["wandb"]}, folder) == {}
