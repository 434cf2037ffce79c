import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_es.config import ESConfig
from zoo_es.noise import NoiseTable, Perturbations
from zoo_es.strategies import ARS, BUILT_IN, SNES, OpenAI, centred_ranks, log_utilities

TABLE = NoiseTable(np.array([1, 2, -1, 3, 0.5], np.float32), 2)


def build(kind, mean=(0, 0), noise=TABLE, **settings):
    return kind(ESConfig(**settings), np.array(mean, np.float32), noise)


def pairs(strategy, *offsets):
    return Perturbations.mirrored(strategy.mean, strategy.sigma, np.array(offsets))


def test_mirrored_members_lie_on_both_sides_and_a_share_may_split_a_pair():
    population = Perturbations.mirrored(np.array([10, 20], np.float32), 0.5, np.array([0, 2]))
    expected = [[10.5, 21], [9.5, 19], [9.5, 21.5], [10.5, 18.5]]
    assert population.weights(TABLE).tolist() == expected
    assert population[1:3].weights(TABLE).tolist() == expected[1:3]
    assert TABLE.values.tolist() == [1, 2, -1, 3, 0.5]


def test_every_row_is_drawn_and_a_table_outgrows_the_network():
    assert set(TABLE.draw(np.random.default_rng(0), 100)) == {0, 1, 2, 3}
    assert len(NoiseTable.generate(np.random.default_rng(0), size=5, width=100).values) == 200


def test_ranks_are_centred_and_ties_share_theirs():
    assert centred_ranks(np.array([5, -1e9, 7, 6, 1e9])).tolist() == [-0.25, -0.5, 0.25, 0, 0.5]
    assert centred_ranks(np.array([1, 1, 3])).tolist() == [-0.25, -0.25, 0.5]


@given(st.lists(st.integers(-3, 3), min_size=2, max_size=12), st.sampled_from([centred_ranks, log_utilities]))
def test_shaping_sums_to_zero_keeps_the_order_and_ignores_position(values, shaping):
    fitnesses = np.array(values, float)
    shaped = shaping(fitnesses)
    assert shaped.sum() == pytest.approx(0, abs=1e-12)
    assert (np.diff(shaped[fitnesses.argsort()]) > -1e-12).all()
    assert shaping(fitnesses[::-1]).tolist() == shaped[::-1].tolist()


def test_openai_ascends_the_ranks_and_decays_the_weights():
    strategy = build(OpenAI, learning_rate=0.1, weight_decay=0)
    figures = strategy.evolve(pairs(strategy, 0, 2), np.array([9.0, 0, 1, 2]))
    gradient = (1 * np.array([1, 2]) - 1 / 3 * np.array([-1, 3])) / 4
    assert figures["gradient_norm"] == pytest.approx(np.linalg.norm(gradient))
    assert strategy.mean == pytest.approx([0.1, 0.1])

    decaying = build(OpenAI, mean=(1, -2), learning_rate=0.1)
    decaying.evolve(pairs(decaying, 0, 2), np.zeros(4))
    assert decaying.mean == pytest.approx([0.9, -1.9])


def test_ars_follows_the_best_pairs_in_units_of_their_spread():
    strategy = build(ARS, learning_rate=0.5, top_fraction=0.5)
    strategy.evolve(pairs(strategy, 0, 2), np.array([3.0, 4, 2, 10]))
    assert strategy.mean.tolist() == [1, -3]  # 0.5 * (2 - 10) / 4 * [-1, 3]


def test_snes_takes_the_natural_gradient_of_the_paper():
    strategy = build(SNES, sigma=0.5, sigma_learning_rate=0.2)
    strategy.evolve(pairs(strategy, 0, 2), np.array([4.0, 1, 3, 2]))
    samples = np.array([[1, 2], [-1, -2], [-1, 3], [1, -3]])
    utilities = np.array([np.log(3), 0, np.log(1.5), 0]) / np.log(4.5) - 0.25
    assert strategy.mean == pytest.approx(0.5 * utilities @ samples)
    assert strategy.sigma == pytest.approx(0.5 * np.exp(0.1 * utilities @ (samples**2 - 1)))


@pytest.mark.parametrize("name", BUILT_IN)
def test_equal_fitnesses_move_nothing(name):
    strategy = build(BUILT_IN[name], mean=(1, 2), weight_decay=0)
    strategy.evolve(pairs(strategy, 0, 2), np.full(4, 500.0))
    assert strategy.mean.tolist() == [1, 2]


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_strategy_finds_the_top_of_a_bowl_and_carries_on_from_its_state(name):
    noise, top = NoiseTable.generate(np.random.default_rng(0), 10_000, 5), np.linspace(-1, 1, 5)

    def climb(strategy, generations):
        rng = np.random.default_rng(generations)
        for _ in range(generations):
            population = strategy.sample(rng)
            strategy.evolve(population, -np.square(population.weights(noise) - top).sum(1))
        return strategy.mean.tolist()

    first, second = (build(BUILT_IN[name], np.zeros(5), noise, population=16) for _ in range(2))
    climb(first, 5)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert climb(first, 300) == climb(second, 300) == pytest.approx(top, abs=0.05)
