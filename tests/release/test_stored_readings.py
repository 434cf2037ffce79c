"""Runs of format 1 on a user's own code keep format 1's reading of observations and masks."""

import importlib
import shutil

import numpy as np
import pytest

import zoo_core
from release.stored import FIXTURES, played_actions, read
from tiny_runs import lines_of

RUNS = FIXTURES / "own-code"
STORED = read(RUNS / "results.json")


@pytest.fixture(params=STORED)
def run(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RUNS)
    return shutil.copytree(RUNS / request.param, tmp_path / request.param)


def assert_acts_as_stored(run, tolerance=1e-5):
    stored = STORED[run.name]
    env = getattr(importlib.import_module("first_user"), stored["env"])(**stored["env_args"])
    actions = played_actions(zoo_core.load_policy(run / "policy.safetensors", trust_code=True), env)
    np.testing.assert_allclose(actions, stored["actions"], rtol=0, atol=tolerance)


def test_a_run_scores_and_acts_as_it_did(run):
    returns = zoo_core.evaluate(run / "policy.safetensors", episodes=4, trust_code=True).returns
    assert returns == pytest.approx(STORED[run.name]["returns"], abs=1e-4)
    assert_acts_as_stored(run)


def test_a_checkpoint_gives_the_same_policy(run):
    (run / "policy.safetensors").unlink()
    zoo_core.resume(run)
    assert_acts_as_stored(run)


def test_a_resumed_run_reads_observations_as_it_did(run):
    """At this learning rate the weights stay as the checkpoint has them, so other actions mean another reading."""
    before = lines_of(run)
    result = zoo_core.resume(run, steps=before[-1]["step"] + 16, config={"learning_rate": 1e-12})
    assert result.updates > before[-1]["train/updates"]
    assert lines_of(run)[: len(before)] == before
    # Only that run has running statistics, which 16 more observations move a little.
    assert_acts_as_stored(run, tolerance=0.03 if run.name == "own-encoder" else 1e-5)
