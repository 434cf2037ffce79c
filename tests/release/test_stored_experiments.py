"""Experiments that a release began, and that Ctrl-C stopped in the middle of a run, can be finished."""

import logging
import shutil

import pytest

from release.stored import FIXTURES, FORMATS, read
from tiny_runs import lines_of
from zoo_core.experiments import run_experiment
from zoo_core.experiments.analysis.records import find_runs
from zoo_core.experiments.analysis.trials import sort_into_trials


@pytest.fixture(
    params=[pytest.param(each, id=each.name, marks=[pytest.mark.slow] * (each != FIXTURES)) for each in FORMATS]
)
def experiments(request):
    return request.param / "experiments"


@pytest.fixture
def finish(experiments, tmp_path, caplog):
    """Finishes a copy, and checks that what was there is kept and that the stopped run went on from its checkpoint."""

    def finish(name):
        old, new = experiments / name, shutil.copytree(experiments / name, tmp_path / name)
        with caplog.at_level(logging.INFO, "zoo"):
            result = run_experiment(experiments / f"{name}.toml", out=new)
        assert not result.failures
        finished = [outcome.parent for outcome in old.rglob("outcome.json")]
        assert finished
        for file in (file for run in finished for file in run.rglob("*.*")):
            assert (new / file.relative_to(old)).read_bytes() == file.read_bytes()
        (stopped,) = {run.parent.relative_to(old) for run in old.rglob("run.json") if run.parent not in finished}
        before, after = lines_of(old / stopped), lines_of(new / stopped)
        assert f"Resuming at step {before[-1]['step']:,}" in caplog.text
        assert after[: len(before)] == before
        assert after[-1]["step"] > before[-1]["step"]
        return result

    return finish


def assert_has_saved_settings(run, saved, **changes):
    record = read(run / "run.json")
    assert {key: record["config"][key] for key in saved["config"]} == saved["config"] | changes
    for key in ("steps", "preprocess", "eval_every", "eval_episodes"):
        assert record[key] == saved[key]


def test_a_comparison_finishes_with_the_settings_that_it_saved(experiments, finish):
    result = finish("comparison")
    trials = read(experiments / "comparison" / "experiment.json")["trials"]
    for algorithm in ("ppo", "dqn"):
        for seed in (0, 1):
            (run,) = result.directory.glob(f"*/{algorithm}-*/seed-{seed}")
            assert_has_saved_settings(run, trials[f"{algorithm} on CartPole-v1"])
    assert len(result.report.data["runs"]) == 4
    assert sorted(trial.name for trial in sort_into_trials(find_runs([result.directory]).records)) == ["dqn", "ppo"]
    assert not run_experiment(experiments / "comparison.toml", out=result.directory).failures


def test_a_search_keeps_its_candidates_and_finds_a_winner(experiments, finish):
    result = finish("search")
    before, after = (read(folder / "search.json") for folder in (experiments / "search", result.directory))
    assert [candidate["state"] for candidate in after["candidates"]] == ["complete"] * 6
    for old, new in zip(before["candidates"], after["candidates"][:4], strict=True):
        assert new["config"] == old["config"]
        assert old["value"] is None or new["value"] == old["value"]
    saved = read(experiments / "search" / "experiment.json")["trials"]["ppo on CartPole-v1"]
    for candidate in after["candidates"]:
        run = result.directory / "candidates" / f"{candidate['number']:03d}" / "seed-0"
        assert_has_saved_settings(run, saved, **candidate["config"])
    assert after["candidates"][after["winner"]]["value"] == max(each["value"] for each in after["candidates"])
    assert result.preset.is_file()
