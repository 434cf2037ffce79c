import json
import subprocess
import sys
import tomllib

import pytest

from plugin_tutorial import ROOT


def test_names_follow_from_the_one_given(zoo, tmp_path):
    result = zoo("new-plugin", "My-Algo", "--json")
    folder = tmp_path / "My-Algo"
    names = {"name": "My-Algo", "package": "zoo_my_algo", "distribution": "zoo-my-algo"}
    assert json.loads(result.stdout) == {"directory": str(folder), **names}
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["entry-points"] == {"zoo.plugins": {"zoo_my_algo": "zoo_my_algo.manifest"}}


def test_the_code_is_tidy(zoo, tmp_path):
    assert "pip install -e ./tidy" in zoo("new-plugin", "tidy").stdout
    for command in (["check", "--ignore", "I"], ["format", "--check"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--no-cache", "--config", ROOT / "pyproject.toml", tmp_path]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["../up", "two words", "9lives", "a--b", "x" * 41, 'a"b', "ppo", "core", "inline"])
def test_a_bad_or_taken_name_writes_nothing(zoo, tmp_path, name):
    assert zoo("new-plugin", name).exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_overwritten(zoo, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for out in (".", "README.md", "README.md/below"):
        result = zoo("new-plugin", "fresh", "--out", out)
        assert (result.exit_code, "--out" in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_its_own_tests_pass(install, tmp_path):
    install()
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path / "plugin", capture_output=True, text=True)
    assert "20 passed" in done.stdout, done.stdout
