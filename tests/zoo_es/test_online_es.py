import contextlib
import warnings

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import zoo_core
from tiny_runs import TINY, tiny_run
from zoo_core.experiments.random_play import measure_random_play
from zoo_core.inference.saved_policy import SavedPolicy, open_policy
from zoo_core.settings.run import RunSettings
from zoo_core.training.context import RunContext
from zoo_core.training.planning.run import plan_run
from zoo_es.config import OnlineESConfig
from zoo_es.foraging import Foraging
from zoo_es.ledger import Ledger, top_weights
from zoo_es.noise import NoiseTable
from zoo_es.online import OnlineEvolution


@pytest.mark.parametrize(
    ("fitnesses", "fraction", "ranks"),
    [
        ([5, 1, 9, 7, 2, 3], 0.5, [1, 0, 3, 2, 0, 0]),
        ([7, 7, 90, 7, 2, 3], 0.3, [1, 1, 2, 1, 0, 0]),
        ([0, 0, 1, 0], 0.5, [0, 0, 1, 0]),
        ([4, 4, 4], 0.5, [0, 0, 0]),
    ],
)
def test_the_top_rows_are_weighted_by_dense_rank(fitnesses, fraction, ranks):
    assert top_weights(np.array(fitnesses), fraction) * sum(ranks) == pytest.approx(ranks)


@pytest.mark.parametrize(("combine", "fitness"), [("min", 1), ("mean", 3)])
def test_a_row_is_judged_once_it_has_had_all_its_lives(combine, fitness):
    rng = np.random.default_rng(0)
    ledger = Ledger(OnlineESConfig(lives=3, combine=combine), NoiseTable.generate(rng, 1000, 4), rng)
    *same, other = (ledger.birth() for _ in range(4))
    assert len(set(same)) == 1
    for (ticket, _), lifetime in ((same[0], 2), (other, 50), (same[1], 1)):
        ledger.death(ticket, lifetime)
    assert not ledger.judged
    ledger.death(same[2][0], 6)
    assert ledger.judged == [(same[0][1], fitness)]


def test_a_body_keeps_its_weights_for_life_and_the_ledger_stays_small():
    config = {"hidden": [], "least_rows": 4, "update_ticks": 1, "noise_size": 1000}
    world = {"population": 16, "size": 20, "food": 4, "ponds": 2, "hunger": 5}
    settings = RunSettings.parse({"algorithm": "online-es", "env": Foraging, "env_args": world, "config": config})
    plan = plan_run(settings).first_body
    with contextlib.closing(RunContext(plan)) as context:
        trainer, updates = OnlineEvolution(plan.config, context), 0
        for _ in range(300):
            weights, alive, mean = trainer.weights.copy(), trainer.ages > 0, trainer.network.vector()
            updates += trainer.step().updates
            assert np.array_equal(trainer.weights[alive], weights[alive])
            for newborn in (trainer.weights[~alive] - mean) / plan.config.sigma:
                assert np.abs(trainer.noise.rows(np.arange(1000 - len(mean) + 1)) - newborn).max(axis=1).min() < 1e-3
            state = trainer.ledger.state_dict()
            assert len(state["_lives"]) + len(state["judged"]) <= trainer.env.rows + 5
    assert updates > 50


def test_the_foraging_world_passes_pettingzoos_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*possible_agents")  # births are unbounded
        parallel_api_test(Foraging(population=20), num_cycles=200)
        parallel_seed_test(lambda: Foraging(population=5), num_cycles=60)


def test_a_forager_that_follows_its_greater_need_lives_to_old_age_and_one_that_stays_starves():
    def lifetimes(choose):
        world, ages = Foraging(population=32, max_age=200), []
        observations, _ = world.reset(seed=0)
        for _ in range(200):
            acted, before = list(world.agents), world.ages.copy()
            observations, _, dead, cut, _ = world.step({name: choose(observations[name]) for name in acted})
            ages += [age + 1 for name, age in zip(acted, before, strict=True) if dead[name] or cut[name]]
            assert len(world.agents) == 32
        return ages

    def walk(seen):
        across, down = seen[2:4] if seen[0] < seen[1] else seen[4:]
        return (1 if across > 0 else 2) if abs(across) > abs(down) else (3 if down > 0 else 4)

    assert np.median(lifetimes(lambda seen: 0)) == 40
    assert np.median(lifetimes(walk)) == 200


@pytest.mark.slow
def test_it_triples_the_lifetime_in_the_foraging_world(tmp_path):
    result = zoo_core.train("online-es", "zoo_es.foraging:Foraging", steps=5_000, eval_every=0, out=tmp_path)
    chance = measure_random_play(SavedPolicy(open_policy(tmp_path), True, {}).open_source(), 1_000, 1)
    assert result.train_return > 3 * chance


@pytest.mark.parametrize("change", [{"lives": 5}, {"noise_size": 100}])
def test_a_resume_may_change_how_lives_are_counted_and_drawn(change, tmp_path):
    config = TINY["online-es"] | {"lives": 2, "least_rows": 4, "max_lifetime": 3}
    before = tiny_run(tmp_path, "online-es", config=config, steps=80, checkpoint_every=None)
    assert zoo_core.resume(tmp_path, steps=400, config=change).updates > before.updates + 2
