import numpy as np
import pytest
from scipy import stats

from zoo_core.experiments.analysis.fitness import Fitness, align, fitness
from zoo_core.experiments.analysis.statistics import (
    Estimate,
    holm,
    iqm_estimate,
    mean_estimate,
    p_value_of_drop,
    performance_profile,
    probability_of_improvement,
)


def arrays(*rows):
    return [np.array(row, dtype=float) for row in rows]


def test_the_mean_has_a_student_interval():
    # The deviation is 1 and t(2) is 4.3027.
    estimate = mean_estimate([1, 2, 3])
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((2, -0.48414, 4.48414), abs=1e-5)


@pytest.mark.parametrize(
    ("strata", "expected"),
    [
        ([[1, 2, 3, 100]], 2.5),
        ([[0, 1, 2, 6, 100]], (0.75 * 1 + 2 + 0.75 * 6) / 2.5),
        ([[0, 10], [1, 2, 3, 4]], 2.5),  # 0 and 10 each weigh a quarter
        ([[0, 0], [4, 8, 8, 8, 8, 8]], (4 / 12 + 8 / 6) * 2),
    ],
)
def test_interquartile_mean_on_small_cases(strata, expected):
    assert iqm_estimate(arrays(*strata)).value == pytest.approx(expected)


def test_interquartile_mean_matches_scipy():
    scores = np.random.default_rng(0).lognormal(size=(4, 5))
    assert iqm_estimate(list(scores)).value == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))


def test_the_bootstrap_never_mixes_environments():
    estimate = iqm_estimate(arrays([0, 0, 0], [1, 1, 1]))
    assert (estimate.low, estimate.high) == pytest.approx((0.5, 0.5))


def test_one_seed_gives_no_interval():
    assert mean_estimate([3]) == iqm_estimate(arrays([3])) == Estimate(3)
    assert probability_of_improvement(arrays([3]), arrays([1, 2])) == Estimate(1)


def test_probability_of_improvement_counts_pairs():
    # First environment: 2 wins and a tie in 4 pairs. Second: none in 4.
    estimate = probability_of_improvement(arrays([1, 3], [0, 0]), arrays([1, 2], [5, 6]))
    assert estimate.value == pytest.approx(2.5 / 8)
    a, b = np.random.default_rng(0).integers(5, size=(2, 9))
    assert probability_of_improvement([a], [b]).value == pytest.approx(stats.mannwhitneyu(a, b).statistic / 81)


def test_a_clean_sweep_of_two_seeds_proves_nothing():
    estimate = probability_of_improvement(arrays([3, 4]), arrays([1, 2]))
    assert estimate.low < 0.5 < estimate.value == estimate.high == 1


def test_the_profile_is_the_share_above_each_threshold():
    share, low, high = performance_profile(arrays([0, 1, 2], [1, 3, 5]), np.array([-1, 1, 4, 5]))
    assert share == pytest.approx([1, 3 / 6, 1 / 6, 0])
    assert (low[2], high[2]) == pytest.approx(tuple(stats.binomtest(1, 6).proportion_ci(method="wilson")))


def test_the_test_of_a_drop_is_welchs():
    before, after = arrays([5, 7, 9, 8], [1, 6, 2])
    expected = stats.ttest_ind(after, before, equal_var=False, alternative="less").pvalue
    assert p_value_of_drop(before, after) == pytest.approx(expected)
    high, low = arrays([500] * 3, [9] * 3)
    assert [p_value_of_drop(*pair) for pair in [(high, low), (high, high), (low, high)]] == [0, 0.5, 1]


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.gamma(2, size=size) / 1.4,
}


@pytest.mark.parametrize(("envs", "seeds", "shape"), [(1, 5, "normal"), (3, 3, "normal"), (4, 10, "skewed")])
def test_intervals_cover_the_truth_about_95_times_in_100(envs, seeds, shape):
    rng = np.random.default_rng(100)

    def draw(count, shift=0.0):
        return list(SHAPES[shape](rng, (envs, count)) + np.arange(envs)[:, None] / 2 + shift)

    population = np.array(draw(100_000))
    truth = {
        "mean": population[0].mean(),
        "iqm": stats.trim_mean(population, 0.25, axis=None),
        "beats": (np.array(draw(100_000, 0.5)) > population).mean(),
        "profile": (population > 1).mean(),
    }
    hits = dict.fromkeys(truth, 0)
    for _ in range(400):
        sample = draw(seeds)
        estimates = {
            "mean": mean_estimate(sample[0]),
            "iqm": iqm_estimate(sample),
            "beats": probability_of_improvement(draw(seeds, 0.5), sample),
            "profile": Estimate(*(bound[0] for bound in performance_profile(sample, np.array([1])))),
        }
        for name, estimate in estimates.items():
            hits[name] += estimate.low <= truth[name] <= estimate.high
    coverage = {name: count / 400 for name, count in hits.items()}
    assert all(0.91 <= share <= 0.99 for share in coverage.values()), coverage


STEPS = np.array([0.0, 10, 20, 40])


def test_the_fitness_of_a_run():
    # s = 0, 4, 2, 8
    result = fitness([(STEPS, np.array([1.0, 5, 3, 9]))], random_return=1)
    assert result.strength == 3.5
    assert result.efficiency == pytest.approx((0.4 + 0.1 + 0.2) / (0.1 + 0.05 + 0.025))
    assert result.stability == pytest.approx(1 - 2 / 14)
    assert result.consistency is None


def test_the_fitness_of_a_trial():
    # The means are 0, 4, 4, 8 and the deviations 0, 2, 2, 0.
    result = fitness([(STEPS, s) for s in arrays([0, 2, 6, 8], [0, 4, 4, 8], [0, 6, 2, 8])], random_return=0)
    assert (result.strength, result.stability, result.consistency) == pytest.approx((4, 1 - 4 / 48, 1 - 2 * 4 / 16))


def test_ratios_are_undefined_without_positive_strength():
    result = fitness([(STEPS, s) for s in arrays([0, 1, -1, 0], [0, -1, 1, 0])], random_return=0)
    assert (result.strength, result.stability, result.consistency) == (0, None, None)
    assert fitness([(STEPS, STEPS)], random_return=None) == Fitness()


def test_curves_are_aligned_without_extrapolating():
    points, values = align([arrays([0, 10, 20], [0, 1, 2]), arrays([0, 8, 12, 16], [0, 8, 12, 16])])
    assert points.tolist() == [0, 10, 16]
    assert values.tolist() == [[0, 1, 1.6], [0, 10, 16]]
