"""Extra fields, sequences and whole episodes from replay, against the naive twin."""

import copy
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

import zoo_core
from extra_worlds import Course
from replay_worlds import SCALAR, World, chain
from tiny_runs import TINY, lines_of, outcome
from zoo_core.api import Extra, InputError
from zoo_core.experience import Replay, ReplayConfig

FIELDS = {"pair": Extra("info", (2,), "float64"), "cut": Extra("policy", dtype="bool")}
ARRAYS = ("observations", "masks", "actions", "successors", "successor_masks")


def replay_of(spaces=SCALAR, rows=1, extras=None, episodes=True, **config):
    config = ReplayConfig(**{"buffer_size": 50, **config})
    return Replay(config, spaces, rows, np.random.default_rng(0), extras=extras, episodes=episodes)


def fill(replay, world, lengths):
    for steps in lengths:
        rollout = world.rollout(steps)
        rollout.extras = {"pair": np.stack([rollout.rewards, -rollout.rewards], -1), "cut": rollout.truncated}
        replay.add(rollout)


def moves_from(move):
    return [move, *(moves_from(move.next) if move.next else [])]


def assert_sequences_are_the_twins(batch, world):
    for column, first in enumerate(batch.ids[0]):
        moves = moves_from(world.history[first])
        for step in range(len(batch.ids)):
            move, real = moves[min(step, len(moves) - 1)], step < len(moves)
            assert world.history[batch.ids[step, column]] is move
            for name in ARRAYS:
                assert_equal(getattr(batch, name)[step, column], getattr(move, name))
            assert batch.active[step, column] == real
            assert batch.rewards[step, column] == move.rewards * real
            assert batch.terminated[step, column] == (move.terminated and real)
            assert batch.extras["pair"][step, column].tolist() == [move.rewards, -move.rewards]
            assert batch.extras["cut"][step, column] == move.truncated


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 3), st.integers(8, 40), st.lists(st.integers(3, 20), min_size=2, max_size=5))
def test_sequences_episodes_and_fields_are_the_twins(seed, rows, capacity, lengths):
    world = World(seed, rows=rows)
    replay = replay_of(world.spaces, rows, FIELDS, buffer_size=capacity, n_step=3, prioritized=bool(seed % 2))
    fill(replay, world, lengths)
    assert_sequences_are_the_twins(replay.sample_sequences(6, 4), world)

    ids = replay.sample(6).ids
    windows = [moves_from(world.history[index])[:3] for index in ids]
    assert replay.extras(ids)["pair"][:, 0].tolist() == [window[0].rewards for window in windows]
    assert replay.extras(ids, last=True)["pair"][:, 0].tolist() == [window[-1].rewards for window in windows]

    followers = {id(move.next) for move in world.history}
    held = list(enumerate(world.history))[replay.added - len(replay) :]
    episodes = {index: moves_from(move) for index, move in held if id(move) not in followers}
    whole = {index: len(moves) for index, moves in episodes.items() if moves[-1].terminated or moves[-1].truncated}
    assert replay.has_episodes == bool(whole)
    if whole:
        batch = replay.sample_episodes(200)
        assert dict(zip(batch.ids[0], batch.active.sum(0), strict=True)) == whole
        assert_sequences_are_the_twins(replay.sample_episodes(3, steps=5), world)


def test_episodes_are_drawn_evenly_whatever_their_length():
    replay = replay_of(buffer_size=12)
    replay.add(chain(range(14), terminated=[2, 3], truncated=[11]))
    batch = replay.sample_episodes(2000)
    assert batch.rewards.shape == (8, 2000)
    assert Counter(batch.rewards.sum(0).tolist()) == pytest.approx({3: 1000, 60: 1000}, abs=70)


def test_a_sequence_is_drawn_and_weighed_by_the_priority_of_its_first_step():
    replay = replay_of(prioritized=True, priority_alpha=1)
    replay.add(chain([0, 0]))
    replay.update_priorities(np.array([0, 1]), np.array([3.0, 1.0]))
    batch = replay.sample_sequences(4, 2)
    assert batch.ids.tolist() == [[0, 0, 0, 1], [1, 1, 1, 1]]
    assert batch.weights == pytest.approx([1 / 3, 1 / 3, 1 / 3, 1])


@pytest.mark.parametrize("steps", [5, 30])
def test_a_restored_buffer_has_the_fields_and_the_episodes(steps):
    world = World(1, stops=0.25)
    original, restored = (replay_of(world.spaces, 2, FIELDS, buffer_size=40) for _ in range(2))
    fill(original, world, [steps])
    restored.load_state_dict(copy.deepcopy(original.state_dict()))
    assert_equal(restored.state_dict(), original.state_dict())
    fill(restored, copy.deepcopy(world), [8])
    fill(original, world, [8])
    assert_equal(tuple(restored.sample_episodes(30)), tuple(original.sample_episodes(30)))


def test_mistakes_are_named_and_change_nothing():
    replay, plain = replay_of(extras=FIELDS), replay_of(episodes=False, buffer_size=2)
    plain.add(chain([1, 2, 3]))
    with pytest.raises(InputError, match=r"extra field 'pair', but the rollout has none of shape \(1, 1, 2\)"):
        replay.add(chain([1]))
    assert replay.added == 0
    with pytest.raises(InputError, match="Wait until `has_episodes`"):
        replay.sample_episodes(1)
    with pytest.raises(InputError, match="episodes=True"):
        plain.sample_episodes(1)
    with pytest.raises(InputError, match="holds the ids from 1 up to 3"):
        plain.sequences([0], 2)
    with pytest.raises(InputError, match="saved without its episodes and extras"):
        replay.load_state_dict(plain.state_dict())
    with pytest.raises(InputError, match="no extra field 'other'"):
        replay_of(extras={"other": Extra("copy")}).load_state_dict(replay.state_dict())
    with pytest.raises(InputError, match="A replay buffer of"):
        replay_of(extras={"huge": Extra("info", (10**6,))}, buffer_size=10**7)


def test_the_example_in_the_docs_trains_in_workers_and_resumes_exactly(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "data-path.md").read_text()
    (tmp_path / "idea.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    options = {"config": TINY["dqn"], "steps": 768, "accel": False, "eval_every": 0, "tensorboard": False}
    options |= {"checkpoint_every": 256, "keep_checkpoints": "all", "executor": "inline", "workers": 2}
    folder = zoo_core.train(f"{tmp_path}/idea.py:spec", Course, out=tmp_path / "run", **options).run_dir
    expected, lines = outcome(folder), lines_of(folder)
    assert [line["train/level"] for line in lines] == [2, 3, 4]
    assert all(0.2 < line["train/won"] < 0.5 for line in lines)
    for later in [*sorted((folder / "checkpoints").iterdir())[1:], folder / "policy.safetensors"]:
        later.unlink()
    zoo_core.resume(folder, env=Course, trust_code=True)
    assert outcome(folder) == expected
