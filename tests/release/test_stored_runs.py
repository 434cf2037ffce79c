"""A stored run of any format scores as it did, takes up all that its checkpoint holds, and trains on."""

import logging
import re
import shutil
from collections.abc import Mapping

import numpy as np
import pytest

import zoo_core
from release import write_fixtures
from release.stored import FORMATS, read
from tiny_runs import lines_of
from zoo_core.storage.checkpoints import read_state, state_as_bytes
from zoo_core.training.loop import Run

RUNS = [record.parent for folder in FORMATS for record in sorted(folder.glob("*/run.json"))]
QUICK = ("format-2/callbacks", "format-2/dqn", "format-2/es", "format-2/td3", "format-2/bc", "format-2/mappo")
RETIRED = re.compile(r".*/env/envs/\d+/rng/.*")
"""In format 1 the opponents in all copies of a world shared one random stream. Each copy now has its own."""


def name_of(run):
    return f"{run.parent.name}/{run.name}"


def numbers_in(state, path=""):
    """Each array and number of a checkpoint, with its place."""
    if isinstance(state, Mapping | list | tuple):
        for key, item in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from numbers_in(item, f"{path}/{key}")
    elif hasattr(state, "shape"):
        yield path, np.asarray(state).tobytes() if np.ndim(state) else state.item()
    elif isinstance(state, int | float):
        yield path, state


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "returns"),
    [
        pytest.param(folder / name, returns, id=f"{folder.name}/{name}")
        for folder in FORMATS
        for name, returns in read(folder / "returns.json").items()
    ],
)
def test_a_run_scores_as_it_did(run, returns):
    assert zoo_core.evaluate(run, episodes=2, trust_code=True).returns == pytest.approx(returns, rel=0.01)


@pytest.mark.parametrize(
    ("stored", "changes"),
    [
        *(pytest.param(run, {}, id=name_of(run), marks=pytest.mark.slow) for run in RUNS),
        *(pytest.param(run, {"accel": False}, id=f"{name_of(run)}-plain") for run in RUNS if name_of(run) in QUICK),
    ],
)
def test_a_run_resumes_with_all_that_its_checkpoint_holds(stored, changes, tmp_path, monkeypatch, caplog):
    run = shutil.copytree(stored.parent, tmp_path / "runs") / stored.name  # with any dataset that lies beside it
    checkpoint, before = read_state(max((stored / "checkpoints").iterdir())), lines_of(run)
    progress, budget = checkpoint["standing"], read(run / "run.json")["steps"]
    restored, train = tmp_path / "restored.zip", Run.train

    def note_state_and_train(self, *args):
        restored.write_bytes(state_as_bytes(self.state_dict()))
        return train(self, *args)

    monkeypatch.setattr(Run, "train", note_state_and_train)
    steps = None if progress["ended_by"] == "signal" else max(budget, progress["steps"]) + 50
    with caplog.at_level(logging.INFO, "zoo"):
        result = zoo_core.resume(run, steps=steps, **changes)

    # A migration may move a value, but must not lose it.
    kept = {value for _, value in numbers_in(read_state(restored))}
    assert [path for path, value in numbers_in(checkpoint) if value not in kept and not RETIRED.fullmatch(path)] == []
    assert f"Resuming at {result.step_unit} {progress['steps']:,}" in caplog.text
    assert (result.ended_by, result.updates > progress["updates"]) == ("steps", True)
    assert lines_of(run)[: len(before)] == before


def test_the_present_format_has_fixtures_which_are_never_written_again(monkeypatch):
    monkeypatch.setattr(write_fixtures, "write_runs", lambda: pytest.fail("run write_fixtures before the release"))
    with pytest.raises(SystemExit, match="never written again"):
        write_fixtures.main()
