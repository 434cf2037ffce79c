import sys
from importlib.metadata import distributions

import pytest

from zoo_core.api import InputError, hooks
from zoo_core.registry import references
from zoo_core.registry.discovery import KINDS, Registry, installed

GOOD = """
from zoo_core.api import AlgorithmSpec, hookimpl
API_VERSION = 1
@hookimpl
def zoo_algorithms():
    return [AlgorithmSpec(name="mine", trainer="a:b", policy="a:b", config="a:b")]
"""


@pytest.fixture
def registry_of(tmp_path, monkeypatch):
    def build(**manifests):
        for name, source in manifests.items():
            info = tmp_path / f"{name}-1.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (info / "entry_points.txt").write_text(f"[zoo.plugins]\nplugin = {name}\n")
            (tmp_path / f"{name}.py").write_text(source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        monkeypatch.syspath_prepend(tmp_path)
        return Registry(point for found in distributions(path=[str(tmp_path)]) for point in found.entry_points)

    return build


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(3)", "SystemExit"),
        (GOOD.replace("zoo_algorithms", "zoo_algorithm"), "unknown hook 'zoo_algorithm'"),
        (GOOD.replace("API_VERSION = 1", "API_VERSION = 7"), "needs plugin API 7, and this zoo-core has API 1"),
        (GOOD.replace("API_VERSION = 1", ""), "states no API version"),
        (GOOD.replace("return [", "return ['text', "), "gave a str, not a AlgorithmSpec"),
    ],
)
def test_a_broken_plugin_is_listed_and_the_others_work(registry_of, source, reason):
    registry = registry_of(a_broken=source, b_good=GOOD)
    assert registry.find("algorithm", "mine").distribution == "b-good"
    (broken,) = registry.broken
    assert broken.distribution == "a-broken"
    assert reason in broken.error
    with pytest.raises(InputError, match="did not load"):
        registry.find("algorithm", "other")


def test_two_providers_are_both_named_and_the_distribution_settles_it(registry_of):
    registry = registry_of(first=GOOD, second_one=GOOD)
    with pytest.raises(InputError, match="first:mine or second-one:mine"):
        registry.find("algorithm", "mine")
    assert registry.find("algorithm", "Second_One:mine").distribution == "second-one"


def test_zoo_plugins_limits_what_loads(monkeypatch):
    monkeypatch.setenv("ZOO_PLUGINS", "zoo_pg")
    assert [entry.spec.name for entry in installed().entries("algorithm")] == ["mappo", "pg", "ppo"]
    assert installed().find("preprocessor", "none")


def test_every_hook_is_used_by_a_built_in_and_every_target_resolves():
    assert {hook for hook, _ in KINDS.values()} == {name for name in dir(hooks) if name.startswith("zoo_")}
    assert not installed().broken
    for kind in KINDS:
        assert installed().entries(kind)
        for entry in installed().entries(kind) if kind != "env package" else ():  # those are optional
            assert callable(references.load(entry.spec.trainer if kind == "algorithm" else entry.spec.target))


def test_file_references(tmp_path):
    file = tmp_path / "mes idées" / "pieces.py"
    file.parent.mkdir()
    file.write_text("answer = 42")
    assert references.load(f"{file}:answer") == 42
    with pytest.raises(InputError, match="Did you mean 'answer'"):
        references.load(f"{file}:anser")
    with pytest.raises(InputError, match="There is no file"):
        references.load(f"{tmp_path}/absent.py:answer")
