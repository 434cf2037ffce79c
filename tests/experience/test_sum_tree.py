import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core.api import InputError
from zoo_core.experience import SumTree


@settings(deadline=None, derandomize=True, max_examples=60)
@given(capacity=st.sampled_from([1, 2, 3, 5, 8, 9, 64, 65, 600]), seed=st.integers(0, 10_000))
def test_finds_what_a_cumulative_sum_finds(capacity, seed):
    rng = np.random.default_rng(seed)
    tree, twin = SumTree(capacity), np.zeros(capacity)
    for _ in range(4):
        indices, values = rng.integers(capacity, size=12), rng.integers(4, size=12)
        values[-1] = 1
        tree.set(indices, values)
        for index, value in zip(indices, values, strict=True):
            twin[index] = value
        targets = np.arange(0, twin.sum(), 0.5)
        assert tree.total == twin.sum()
        assert tree.find(targets).tolist() == np.searchsorted(twin.cumsum(), targets, side="right").tolist()


def test_huge_values_leave_no_rounding_behind():
    rng = np.random.default_rng(0)
    tree = SumTree(100)
    for _ in range(200):
        tree.set(rng.integers(50, size=20), 10.0 ** rng.uniform(-8, 8, size=20))
    tree.set(np.arange(50), 0)
    tree.set([17], [1e-8])
    assert tree.total == 1e-8
    assert tree.find([0, 0.5e-8, 1e-8]).tolist() == [17, 17, 17]


def test_a_target_at_the_total_takes_the_last_value_with_weight():
    tree = SumTree(200)
    tree.set([3, 70, 71], [0.1, 0.2, 0.3])
    assert tree.find([tree.total, 2 * tree.total]).tolist() == [71, 71]


@pytest.mark.parametrize(("index", "value"), [(-1, 1), (5, 1), (0, -1), (0, np.nan), (0, np.inf)])
def test_bad_values_are_refused_and_change_nothing(index, value):
    tree = SumTree(5)
    with pytest.raises(InputError):
        tree.set([1, index], [2, value])
    assert tree.total == 0
    with pytest.raises(InputError, match="Set a value first"):
        tree.find([0])
