"""`file.py:name` gives the module that an import would."""

import importlib
import pickle
import sys

import pytest

import zoo_core
from tiny_runs import TINY
from zoo_core.registry import references

ENV = """
import gymnasium, multiprocessing, threading
{imports}
LOCK = threading.Lock()

def work(queue):
    queue.put(LENGTH)

def make(spawn=False):
    if spawn:
        context = multiprocessing.get_context("spawn")
        queue = context.SimpleQueue()
        child = context.Process(target=work, args=(queue,))
        child.start()
        child.join()
        assert not child.exitcode and queue.get() == LENGTH
    with LOCK:
        return gymnasium.make("CartPole-v1", max_episode_steps=LENGTH)
"""


@pytest.fixture(autouse=True)
def _forget_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.startswith(("my_game", "zoo_local", "game_rules")):
            del sys.modules[name]


def project(root, imports, package, length=3):
    folder = root / "my_game"
    folder.mkdir(parents=True)
    (folder / "game_rules.py").write_text(f"LENGTH = {length}")
    (folder / "env.py").write_text(ENV.format(imports=imports))
    if package:
        (folder / "__init__.py").touch()
    return folder / "env.py"


@pytest.mark.parametrize("package", [True, False])
@pytest.mark.parametrize("imports", ["from .game_rules import LENGTH", "from my_game.game_rules import LENGTH"])
def test_a_file_in_a_package_is_that_module(tmp_path, imports, package):
    make = references.load(f"{project(tmp_path, imports, package)}:make")
    assert make().spec.max_episode_steps == 3
    assert make is importlib.import_module("my_game.env").make
    assert pickle.loads(pickle.dumps(make)) is make


def test_a_file_beside_it_is_found_by_its_bare_name(tmp_path):
    file = project(tmp_path, "from game_rules import LENGTH", package=True)
    assert references.load(f"{file}:LENGTH") == 3


def test_files_of_the_same_name_stay_apart(tmp_path):
    files = [project(tmp_path / str(n), "from .game_rules import LENGTH", True, n) for n in (4, 5)]
    assert [references.load(f"{file}:LENGTH") for file in files] == [4, 5]
    (tmp_path / "random.py").write_text("answer = 42")
    assert references.load(f"{tmp_path / 'random.py'}:answer") == 42
    assert hasattr(sys.modules["random"], "shuffle")


def test_an_environment_may_start_processes_in_the_driver_and_in_workers(tmp_path):
    file = project(tmp_path, "from .game_rules import LENGTH", package=True)
    settings = {"steps": 32, "workers": 2, "eval_every": 0, "tensorboard": False, "config": TINY["pg"]}
    result = zoo_core.train("ppo", f"{file}:make", out=tmp_path / "run", env_args={"spawn": True}, **settings)
    assert result.train_return == 3
