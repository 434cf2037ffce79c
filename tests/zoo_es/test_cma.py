import numpy as np
import pytest

import zoo_core
from tiny_runs import TINY, outcome, rewind, tiny_run
from zoo_core.api import InputError
from zoo_es.cma import CMA, DiagonalCovariance, FullCovariance, Rates
from zoo_es.config import ESConfig
from zoo_es.noise import NoiseTable, Perturbations

FORMS = ("full", "diagonal")
SCALES = np.logspace(0, 6, 8)
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((8, 8)))[0]
FUNCTIONS = {
    "sphere": lambda x: np.square(x).sum(1),
    "ellipsoid": lambda x: np.square(x) @ SCALES,
    "rotated ellipsoid": lambda x: np.square(x @ ROTATION) @ SCALES,
    "rosenbrock": lambda x: (100 * np.square(x[:, 1:] - x[:, :-1] ** 2) + np.square(1 - x[:, :-1])).sum(1),
}


def build(size=8, **settings):
    noise = NoiseTable.generate(np.random.default_rng(0), 200_000, size)
    return CMA(ESConfig(**{"population": 10, "sigma": 0.5} | settings), np.full(size, 0.5, np.float32), noise)


def generation(strategy, function, rng):
    population = strategy.sample(rng)
    points = population.weights(strategy.noise) if isinstance(population, Perturbations) else population
    strategy.evolve(population, -(values := function(points.astype(np.float64))))
    return points, values


def test_the_constants_are_the_tutorials():
    rates = Rates(10, 10, diagonal=False)
    assert rates.good[::-1][:6] == pytest.approx([0.4563, 0.2708, 0.1622, 0.0852, 0.0255, 0], abs=1e-4)
    found = rates.step_path, rates.damping, rates.shape_path, rates.rank_one, rates.rank_mu, rates.bad.sum()
    assert found == pytest.approx((0.2844, 1.2844, 0.2950, 0.01528, 0.02355, 1.6489), rel=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_generations_equal_the_equations_written_out(form):
    strategy, rng, n = build(4, covariance=form), np.random.default_rng(1), 4
    rates = strategy.rates
    cs, cc, c1, cmu, w = (
        rates.step_path,
        rates.shape_path,
        rates.rank_one,
        rates.rank_mu,
        (rates.good - rates.bad)[::-1],
    )
    mean, sigma, cov, ps, pc, mueff = np.full(n, 0.5), 0.5, np.eye(n), 0, 0, 1 / np.square(w[:5]).sum()
    chi, stalls = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)), set()
    for g in range(1, 13):
        points, values = generation(strategy, lambda x: np.square(x - 15) @ [1, 3, 9, 27], rng)
        y = (points[values.argsort()] - mean) / sigma
        variances, axes = np.linalg.eigh(cov)
        whiten, step = axes / np.sqrt(variances) @ axes.T, w[:5] @ y[:5]
        ps = (1 - cs) * ps + np.sqrt(cs * (2 - cs) * mueff) * whiten @ step
        stalls.add(h := np.linalg.norm(ps) / np.sqrt(1 - (1 - cs) ** (2 * g)) < (1.4 + 2 / (n + 1)) * chi)
        pc = (1 - cc) * pc + h * np.sqrt(cc * (2 - cc) * mueff) * step
        cov = (1 + c1 * (1 - h) * cc * (2 - cc) - c1 - cmu * w.sum()) * cov + c1 * np.outer(pc, pc)
        for weight, own in zip(w, y, strict=True):
            cov += cmu * weight * (1 if weight > 0 else n / np.square(whiten @ own).sum()) * np.outer(own, own)
        cov = cov if form == "full" else np.diag(np.diag(cov))
        mean, sigma = mean + sigma * step, sigma * np.exp(cs / rates.damping * (np.linalg.norm(ps) / chi - 1))
    assert stalls == {True, False}
    assert (*strategy.mean, strategy.sigma) == pytest.approx((*mean, sigma), rel=1e-3)
    found = strategy.covariance.matrix.numpy() if form == "full" else np.diag(strategy.covariance.variances)
    assert found == pytest.approx(cov, abs=1e-3)


@pytest.mark.parametrize(
    ("form", "name", "evaluations"),
    [
        ("full", "sphere", 1_500),
        ("full", "ellipsoid", 4_000),
        ("full", "rotated ellipsoid", 4_000),
        ("full", "rosenbrock", 5_000),
        ("diagonal", "sphere", 1_500),
        ("diagonal", "ellipsoid", 2_500),
    ],
)
def test_it_solves_the_usual_functions_in_the_usual_time(form, name, evaluations):
    strategy, rng = build(covariance=form), np.random.default_rng(0)
    assert any(generation(strategy, FUNCTIONS[name], rng)[1].min() < 1e-8 for _ in range(evaluations // 10))


@pytest.mark.parametrize("form", FORMS)
def test_equal_fitnesses_move_nothing_and_ties_do_not_shrink_the_steps(form):
    strategy, rng, lengths = build(covariance=form), np.random.default_rng(0), []
    generation(strategy, lambda x: np.zeros(len(x)), rng)
    assert (*strategy.mean, strategy.sigma) == (0.5,) * 9
    for _ in range(400):
        generation(strategy, lambda x: np.arange(len(x)) // 9, rng)
        lengths.append(np.square(strategy.step_path).mean())
    assert np.mean(lengths) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("size", "population"), [(1, 2), (3, 3), (2, 60)])
def test_it_stays_sound_long_after_it_has_converged(form, size, population):
    strategy, rng = build(size, covariance=form, population=population), np.random.default_rng(0)
    for _ in range(600):
        generation(strategy, lambda x: np.square(x[:, 0]), rng)
    assert abs(strategy.mean[0]) < 1e-6
    assert np.isfinite([*strategy.mean, *np.log(strategy.covariance.spreads), strategy.sigma]).all()


def test_the_form_follows_the_size_and_a_matrix_that_cannot_fit_is_refused():
    assert [type(build(size).covariance) for size in (300, 301)] == [FullCovariance, DiagonalCovariance]
    with pytest.raises(InputError, match="Set covariance=diagonal"):
        build(10**6, covariance="full")


@pytest.mark.parametrize(("form", "other"), [FORMS, pytest.param(*FORMS[::-1], marks=pytest.mark.slow)])
def test_a_run_resumes_exactly_with_other_workers_and_keeps_its_form(tmp_path, form, other):
    config = TINY["es"] | {"strategy": "cma", "covariance": form, "population": 5, "hidden": [16]}
    settings = {
        "env": "CartPole-v1",
        "env_args": {},
        "steps": 1_500,
        "checkpoint_every": 400,
        "keep_checkpoints": "all",
    }
    tiny_run(tmp_path, "es", config=config, **settings)
    expected = outcome(tmp_path)
    rewind(tmp_path)
    for change in ({"covariance": other}, {"sigma": 3}):
        with pytest.raises(InputError, match="init_from"):
            zoo_core.resume(tmp_path, config=change)
    zoo_core.resume(tmp_path, workers=3, executor="inline")
    assert outcome(tmp_path) == expected


def test_ars_may_go_on_from_its_mean(tmp_path):
    steps = tiny_run(tmp_path, "es", config=TINY["es"] | {"strategy": "cma"}).steps
    assert zoo_core.resume(tmp_path, steps=steps + 1, config={"strategy": "ars"}).steps > steps


@pytest.mark.parametrize(
    ("strategy", "rate", "warns"),
    [("cma", 0.05, True), ("snes", 0.1, True), ("cma", None, False), ("ars", 0.05, False)],
)
def test_a_rate_that_suits_another_strategy_gets_a_warning(strategy, rate, warns, tmp_path, caplog):
    tiny_run(tmp_path, "es", config=TINY["es"] | {"strategy": strategy, "learning_rate": rate})
    assert ("set learning_rate=1" in caplog.text) == warns


def test_its_full_name_is_answered_with_the_choices(tmp_path):
    with pytest.raises(InputError, match="Choose openai, ars, snes, cma"):
        tiny_run(tmp_path, "es", config=TINY["es"] | {"strategy": "cma-es"})
