import copy
import logging
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replay_worlds import SCALAR, World, chain
from zoo_core.accel import Accelerator
from zoo_core.api import ActionLayout, InputError, ObservationLayout, Part, RunError, Spaces
from zoo_core.experience import Replay, ReplayConfig, TransitionStorage
from zoo_core.experience.replay import storage

ATARI = Spaces(ObservationLayout((Part("screen", (4, 84, 84), "uint8"),), frames=4), ActionLayout((6,)))


def make(spaces=SCALAR, rows=1, **settings):
    return Replay(ReplayConfig(**{"buffer_size": 16, **settings}), spaces, rows, np.random.default_rng(0))


def by_id(replay, field, progress=1.0):
    batch = replay.sample(512, progress)
    return dict(sorted(zip(batch.ids.tolist(), field(batch).tolist(), strict=True)))


def leaves(replay):
    return replay.state_dict()["contents"]["priorities"]["leaves"].tolist()


def assert_matches(replay, world):
    batch = replay.sample(200)
    assert set(batch.ids) == set(range(len(world.history) - len(replay), len(world.history)))
    for index, position in zip(*np.unique(batch.ids, return_index=True), strict=True):
        for found, expected in zip(batch, world.expected(index, replay.config.n_step, 0.5), strict=False):
            assert found is None if expected is None else np.array_equal(found[position], expected)


@settings(deadline=None, derandomize=True, max_examples=120)
@given(
    seed=st.integers(0, 10_000),
    capacity=st.sampled_from([1, 2, 3, 5, 12]),
    n=st.integers(1, 4),
    prioritized=st.booleans(),
    shape=st.fixed_dictionaries(
        {
            "rows": st.integers(1, 3),
            "frames": st.sampled_from([1, 2, 4]),
            "dtype": st.sampled_from(["uint8", "float32"]),
            "padding": st.sampled_from(["repeat", "zeros"]),
            "masked": st.booleans(),
        }
    ),
)
def test_gives_what_a_naive_twin_gives(seed, capacity, n, prioritized, shape):
    world = World(seed, **shape)
    replay = make(world.spaces, world.rows, buffer_size=capacity, n_step=n, gamma=0.5, prioritized=prioritized)
    for steps in (4, 1, 9, 2, 1):
        replay.add(world.rollout(steps))
        assert len(replay) == min(capacity, len(world.history))
        if world.history:
            assert_matches(replay, world)


@pytest.mark.parametrize("prioritized", [False, True])
def test_the_oldest_leave_early_when_short_episodes_use_up_the_frames(monkeypatch, prioritized):
    monkeypatch.setattr(storage, "_SPARE_BYTES", 0)
    world = World(0, rows=1, frames=2, padding="zeros", stops=0.9)
    replay = make(world.spaces, n_step=3, gamma=0.5, prioritized=prioritized)
    for _ in range(40):
        replay.add(world.rollout(3))
        assert_matches(replay, world)
    assert 0 < len(replay) < 16


def test_each_frame_is_stored_once():
    world = World(0, rows=2, frames=4, stops=0)
    kept = TransitionStorage(world.spaces, 100, 2)
    for _ in range(10):
        kept.add(world.rollout(3))
    assert len(kept.state_dict()["pool"]) == 60 + 2
    assert TransitionStorage.nbytes(ATARI, 100_000, 8) < 780e6


@pytest.mark.parametrize(("ending", "targets"), [("truncated", [3.5, 5]), ("terminated", [1.5, 1])])
def test_a_window_stops_at_the_end_of_an_episode(ending, targets):
    replay = make(n_step=3, gamma=0.5)
    replay.add(chain([1, 1, 1000, 1000], **{ending: [1]}))
    found = by_id(replay, lambda batch: batch.returns + batch.discounts * 8)
    assert [found[0], found[1]] == targets


@pytest.mark.parametrize(("start", "returns", "successor"), [(2, 1000, 3), (50, 0, 2)])
def test_a_window_runs_on_into_the_next_rollout_only_if_it_follows(start, returns, successor):
    replay = make(n_step=3, gamma=1)
    replay.add(chain([0, 0]))
    replay.add(chain([1000], start=start))
    assert by_id(replay, lambda batch: batch.returns)[0] == returns
    assert by_id(replay, lambda batch: batch.successors)[0] == [successor]


def test_a_newcomer_gets_the_highest_priority_with_alpha_applied_once():
    replay = make(prioritized=True, priority_alpha=0.5)
    replay.add(chain([0, 0]))
    replay.update_priorities([0], [-100.0])
    replay.add(chain([0]))
    assert leaves(replay) == [10, 1, 10]


@pytest.mark.parametrize(("progress", "weight"), [(0, 0.5), (1, 0.25), (7, 0.25)])
def test_importance_weights_follow_beta(progress, weight):
    replay = make(prioritized=True, priority_alpha=1, priority_beta=0.5)
    replay.add(chain([0, 0]))
    replay.update_priorities([0, 1], [1.0, 4.0])
    assert by_id(replay, lambda batch: batch.weights, progress) == {0: 1, 1: weight}


@pytest.mark.parametrize("capacity", [1, 2, 3, 5])
@pytest.mark.parametrize(("prioritized", "alpha"), [(True, 0), (True, 0.6), (True, 1), (False, 0)])
def test_frequencies_match_the_exact_ones(capacity, prioritized, alpha):
    replay = make(buffer_size=capacity, prioritized=prioritized, priority_alpha=alpha)
    replay.add(chain([0] * 7))
    ids, errors = np.arange(7 - capacity, 7), np.arange(1.0, capacity + 1)
    replay.update_priorities(ids, errors)
    drawn = np.concatenate([replay.sample(7).ids.copy() for _ in range(3000)])
    assert [np.mean(drawn == each) for each in ids] == pytest.approx(errors**alpha / sum(errors**alpha), abs=0.012)


def test_wild_errors_never_draw_an_empty_slot():
    rng = np.random.default_rng(1)
    replay = make(buffer_size=100, prioritized=True, priority_alpha=1)
    replay.add(chain([0] * 50))
    for _ in range(300):
        batch = replay.sample(32)
        assert batch.ids.max() < 50
        assert batch.weights.min() > 0
        assert batch.weights.max() == 1
        replay.update_priorities(batch.ids, 10 ** rng.uniform(-8, 8, 32) * rng.integers(2, size=32))
    replay.update_priorities(np.arange(50), np.zeros(50))
    assert list(by_id(replay, lambda batch: batch.weights).values()) == [1] * 50


def test_an_update_for_an_overwritten_slot_is_dropped():
    replay = make(buffer_size=3, prioritized=True, priority_alpha=1)
    replay.add(chain([0, 0, 0]))
    replay.add(chain([0, 0]))
    replay.update_priorities([0, 1, 2], [100.0, 100.0, 0.5])
    replay.add(chain([0]))
    assert leaves(replay) == [1, 1, 1]


def test_bad_use_is_refused():
    replay = make(prioritized=True)
    with pytest.raises(InputError, match="Add a rollout"):
        replay.sample(1)
    with pytest.raises(InputError, match="1 rows, but the rollout has 2"):
        replay.add(World(0).rollout(1))
    replay.add(chain([0, 0]))
    with pytest.raises(InputError, match="one error for each id"):
        replay.update_priorities([0, 1], [1.0])
    with pytest.raises(RunError, match="diverged"):
        replay.update_priorities([0, 1], [5.0, np.nan])
    assert leaves(replay) == [1, 1]
    with pytest.raises(IndexError, match="holds only"):
        TransitionStorage(SCALAR, 4, 1).read(np.array([0]), np.array([0]))


@pytest.mark.parametrize("size", [10**9, 10**18])
def test_a_buffer_that_cannot_fit_is_refused_with_a_size_that_would(size):
    with pytest.raises(InputError, match=rf"{size:,} transitions would take [\d,.]+ GB") as refusal:
        make(ATARI, buffer_size=size)
    fitting = int(re.search(r"buffer_size=(\d+)", str(refusal.value))[1])
    assert make(ATARI, buffer_size=fitting).capacity == fitting > 1000


def test_the_default_size_depends_on_the_observations():
    assert make(buffer_size=None).capacity == 1_000_000
    assert make(ATARI, buffer_size=None).capacity == 260_000


@pytest.mark.parametrize("steps", [3, 40])
def test_a_restored_buffer_goes_on_identically(steps):
    world = World(3)
    first, second = (make(world.spaces, 2, n_step=3, prioritized=True) for _ in range(2))
    first.add(world.rollout(steps))
    first.update_priorities(first.sample(5).ids, np.arange(5.0))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for _ in range(12):
        rollout = world.rollout(1)
        first.add(rollout)
        second.add(rollout)
        np.testing.assert_equal(tuple(first.sample(8)), tuple(second.sample(8)))


def test_the_state_is_views_of_the_filled_part():
    replay = make(buffer_size=100_000, prioritized=True)
    replay.add(chain([0] * 5))
    one, two = (replay.state_dict()["contents"] for _ in range(2))
    arrays = [(value, two[name][key]) for name in one for key, value in one[name].items() if np.ndim(value)]
    assert sum(value.nbytes for value, _ in arrays) < 1000
    assert all(np.shares_memory(value, again) for value, again in arrays if value.size)


def test_an_unsaved_buffer_says_so_and_starts_empty(caplog):
    first, second = make(save_replay=False), make(save_replay=False)
    first.add(chain([0] * 5))
    with caplog.at_level(logging.WARNING, "zoo"):
        second.load_state_dict(first.state_dict())
    assert "refilled" in caplog.text
    assert (len(second), second.added) == (0, 0)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    ("steps", "size", "remedy"), [(10, 32, None), (10, 10, None), (10, 9, "at least 10"), (20, 32, "buffer_size=16")]
)
def test_a_buffer_comes_back_at_another_size_only_if_no_slot_moves(steps, size, remedy, prioritized):
    first, second = make(prioritized=prioritized), make(prioritized=prioritized, buffer_size=size)
    first.add(chain(list(range(steps))))
    if remedy:
        with pytest.raises(InputError, match=remedy):
            second.load_state_dict(first.state_dict())
    else:
        second.load_state_dict(first.state_dict())
        assert by_id(second, lambda batch: batch.returns) == {step: step for step in range(steps)}


def test_a_copy_of_a_buffer_saves_its_own_priorities():
    original = make(prioritized=True, priority_alpha=1)
    original.add(chain([0, 0]))
    twin = copy.deepcopy(original)
    twin.update_priorities(np.array([0, 1]), np.array([3.0, 5.0]))
    assert (leaves(original), leaves(twin)) == ([1, 1], [3, 5])


def test_an_update_of_a_burst_may_add_to_the_buffer():
    """The add that binds the arrays, the 16th, falls in the turn that the burst watches, its third."""
    replay, rollout = make(buffer_size=64), chain([1])
    for _ in range(13):
        replay.add(rollout)
    Accelerator().burst(lambda: replay.add(rollout))(20)
    assert replay.added == 33
