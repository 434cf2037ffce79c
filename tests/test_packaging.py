"""Real installs, all in one new virtual environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest

from plugin_tutorial import ROOT, blocks, write_block
from zoo_core.experiments.suites import list_suites
from zoo_core.registry.discovery import installed

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="runs shell commands")]

BUILT_IN = sorted(e.spec.name for e in installed().entries("algorithm") if e.distribution == "zoo-core")
TRAIN_ALL = """
import io, json, logging, os, sys
os.environ |= {"PATH": "", "ZOO_CACHE_DIR": os.path.abspath("cache")}  # no C compiler, and nothing compiled earlier
import zoo_core
from zoo_core.settings.algorithms import Algorithm
assert zoo_core.__file__.startswith(sys.prefix), zoo_core.__file__
found = {}
logging.getLogger("zoo").setLevel("DEBUG")
for name in sys.argv[1:]:
    logging.getLogger("zoo").handlers = [logging.StreamHandler(log := io.StringIO())]
    env = "CartPole-v1" if "discrete" in Algorithm.find(name).spec.supports.actions else "Pendulum-v1"
    result = zoo_core.train(name, env, steps=1200, workers=1, eval_episodes=1)
    found[name] = [result.updates, json.loads((result.run_dir / "run.json").read_text())["preset"], log.getvalue()]
print(json.dumps(found))
"""


class Venv:
    def __init__(self, folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        self.environ = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "ZOO_PLUGINS")}
        self.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.bin = folder / "bin"

    def run(self, program, *args, cwd=None):
        command = [self.bin / program if program != "sh" else "sh", *args]
        done = subprocess.run(command, cwd=cwd or self.bin.parent, env=self.environ, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def listed(self):
        found = json.loads(self.run("zoo", "list", "--json"))
        assert found.pop("broken") == []
        return {kind: [row["name"] for row in rows] for kind, rows in found.items()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("zoo_core", "plugins"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")]:
        shutil.copy(path, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    environ = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Test"]):
        subprocess.run([*git, *command], cwd=folder, env=environ, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Venv(tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="module")
def wheel(bare, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    bare.run("pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("zoo_core-*.whl"))


@pytest.fixture(scope="module")
def venv(bare, wheel):
    # The same PyTorch as here: left to itself, pip may fetch a CUDA build of several gigabytes.
    torch = f"torch=={metadata.version('torch').partition('+')[0]}"
    bare.run("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", torch, wheel)
    return bare


def assert_every_built_in_works(venv, folder):
    listed = venv.listed()
    assert listed["algorithms"] == BUILT_IN
    assert listed["suites"] == list(list_suites())
    online = [name for name in BUILT_IN if not installed().find("algorithm", name).spec.supports.offline]
    trained = json.loads(venv.run("python", "-c", TRAIN_ALL, *online, cwd=folder))
    assert all(trained[name][0] > 0 for name in online), trained
    assert not [name for name in online if "runs in plain PyTorch" in trained[name][2]]
    assert all("runs in machine code" in trained[name][2] for name in ("ppo", "dqn", "sac", "td3"))
    assert "'datasets' extra" in venv.run("sh", "-c", "! zoo train bc --dataset demos 2>&1", cwd=folder)
    assert [trained[name][1] for name in ("ppo", "dqn", "es", "sac", "td3")] == ["cartpole"] * 4 + ["pendulum"]


def test_the_wheel_holds_every_file_of_the_core_and_the_plugins(wheel, repository):
    wanted = {
        path.relative_to(base).as_posix()
        for base, pattern in ((repository, "zoo_core/**/*"), (repository / "plugins", "**/*"))
        for path in base.glob(pattern)
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_the_wheel_trains_every_built_in_with_no_extras(venv, tmp_path):
    packages = {row["name"].lower() for row in json.loads(venv.run("pip", "list", "--format=json"))}
    assert not packages & {"ray", "ale-py", "optuna", "scipy", "pytest", "mujoco", "envpool"}
    assert_every_built_in_works(venv, tmp_path)


def test_the_tutorial_installs_trains_resumes_and_uninstalls_a_plugin(venv, tmp_path):
    before, shown = venv.listed(), []
    assert "my-algo" not in before["algorithms"]
    for language, text in blocks():
        if language == "python":
            write_block(text, tmp_path)
        else:
            shown.append(venv.run("sh", "-ec", text, cwd=tmp_path))
    assert "zoo-my-algo" in shown[0]
    assert "my-algo: 19 passed" in shown[0]
    assert "my-algo " not in shown[-1].partition("Found existing")[0]

    def metrics(run):
        return [json.loads(line) for line in (tmp_path / "runs" / run / "metrics.jsonl").read_text().splitlines()]

    assert metrics("first")[-1]["step"] >= 40_000
    assert max(line.get("eval/return", 0) for line in metrics("first")) > 150  # random play scores about 22
    assert json.loads((tmp_path / "runs/first/run.json").read_text())["preset"] == "cartpole"
    assert list((tmp_path / "runs/first").rglob("events.out.tfevents.*"))
    assert (tmp_path / "first.onnx").stat().st_size
    assert max(line.get("episode/length", 0) for line in metrics("pieces")) <= 15
    assert int((tmp_path / "runs/pieces/last-step.txt").read_text()) >= 2000
    assert metrics("idea")[-1]["step"] >= 2000
    assert venv.listed() == before


def test_a_plugin_that_is_not_editable_needs_no_source_folder(venv, tmp_path):
    venv.run("zoo", "new-plugin", "kept", cwd=tmp_path)
    venv.run("pip", "install", "./kept", cwd=tmp_path)
    shutil.rmtree(tmp_path / "kept")
    assert list(json.loads(venv.run("zoo", "describe", "kept", "--json"))["presets"]) == ["cartpole", "check"]
    venv.run("pip", "uninstall", "-y", "zoo-kept")
    assert "kept" not in venv.listed()["algorithms"]


def test_the_curiosity_example_installs_and_passes_its_checks(venv, tmp_path):
    venv.run("pip", "install", shutil.copytree(ROOT / "examples" / "curiosity", tmp_path / "curiosity"))
    try:
        assert "passed" in venv.run("zoo", "check", "curious-ppo", cwd=tmp_path)
    finally:
        venv.run("pip", "uninstall", "-y", "zoo-curiosity")


def test_an_install_from_a_git_url_trains_every_built_in(venv, repository, tmp_path):
    venv.run("pip", "uninstall", "-y", "zoo-core")
    assert not (venv.bin / "zoo").exists()
    venv.run("pip", "install", "--no-compile", f"git+{repository.as_uri()}")
    assert_every_built_in_works(venv, tmp_path)
