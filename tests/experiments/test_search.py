import json

import pytest

import zoo_core
from zoo_core.experiments import run_experiment, worker
from zoo_core.training import loop


@pytest.fixture
def search(spec):
    space = {"rate": {"low": 1e-3, "high": 0.3, "log": True}, "repeats": {"low": 1, "high": 2}, "trouble": ["a", "b"]}
    return spec | {"seeds": 2, "config": {"rate": 1e-3}, "search": {"trials": 9, "batch": 3, "space": space}}


def candidates(folder):
    return json.loads((folder / "search.json").read_text())["candidates"]


def test_a_search_mends_a_poor_setting_on_fresh_seeds(tmp_path, search):
    result = run_experiment(search, out=tmp_path / "out")
    data, tried = result.report.data, candidates(result.directory)
    assert data["seeds"] == [2, 3, 4, 5, 6]
    assert data["rankings"][0]["winner"] == "aim tuned"
    assert {type(candidate["config"]["repeats"]) for candidate in tried} == {int}

    pruned = [candidate["number"] for candidate in tried if candidate["state"] == "pruned"]
    assert min(pruned) >= 3
    assert not (result.directory / "candidates" / f"{pruned[0]:03d}" / "seed-1").exists()

    settings = {key: search[key] for key in ("eval_episodes", "accel")}
    alone = zoo_core.train(
        search["algorithm"], search["env"], preset=result.preset, seed=2, out=tmp_path / "a", **settings
    )
    assert alone.eval_return == data["runs"][0]["final_return"]


@pytest.mark.slow
def test_neither_a_break_nor_when_pruning_is_noticed_changes_a_search(tmp_path, search, monkeypatch):
    search["search"]["final_seeds"] = 1
    run_experiment(search, out=tmp_path / "unbroken")

    monkeypatch.setattr(loop, "_UPDATE_SECONDS", 0)
    train, calls = worker._train, []

    def break_once(*arguments):
        calls.append(arguments)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(worker, "_train", break_once)
    with pytest.raises(KeyboardInterrupt):
        run_experiment(search, out=tmp_path / "broken")
    run_experiment(search, out=tmp_path / "broken")
    assert candidates(tmp_path / "broken") == candidates(tmp_path / "unbroken")
    assert any(json.loads(path.read_text())["pruned"] for path in (tmp_path / "broken").rglob("outcome.json"))


def test_a_failed_candidate_does_not_end_the_search(tmp_path, search):
    search["search"] = {"trials": 8, "prune": False, "final_seeds": 1, "space": {"trouble": ["raise", "a"]}}
    result = run_experiment(search, out=tmp_path)
    states = {(candidate["config"]["trouble"], candidate["state"]) for candidate in candidates(tmp_path)}
    assert states == {("raise", "failed"), ("a", "complete")}
    assert not result.failures
    assert "trouble: a" in result.preset.read_text()
