import os
import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from executors.toy_envs import Walk, costing, source_of
from zoo_core.api import InputError, Observer, RunError
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.plan import BodyPlan
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning import placement
from zoo_core.training.planning.worker_count import for_independent_work, for_stepping, same_in_workers


@pytest.mark.parametrize(
    ("microseconds", "copies", "steps", "cores", "workers"),
    [
        (15, 8, 10**7, 8, 1),  # a step is cheaper than the gate
        (50, 16, 10**6, 2, 2),
        (50, 16, 10**4, 2, 1),  # the run is over before a worker has paid for its start
        (5000, 1, 10**6, 8, 1),
        (5000, 4, 10**6, 16, 4),
        (5000, 8, 10**6, 6, 4),  # a fifth and a sixth would not shorten the longest share
        (5000, 8, 10**6, 1, 1),
    ],
)
def test_workers_for_stepping(microseconds, copies, steps, cores, workers):
    assert for_stepping(microseconds * 1e-6, copies, steps, cores) == workers


def test_workers_for_independent_work():
    assert [for_independent_work(100e-6, steps, 4) for steps in (10**4, 10**7)] == [1, 4]


class Gambler(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=np.random.randint(1000))


def test_workers_are_not_chosen_where_they_would_fail_or_change_the_result():
    assert same_in_workers(source_of(Walk))
    assert not same_in_workers(source_of(Gambler))
    assert not same_in_workers(source_of(partial(Walk, driver=threading.Lock())))


def placed(source, **settings):
    values = {"algorithm": "ppo", "env": Walk, "steps": 10**6, "config": {"num_envs": 8}, **settings}
    settings = RunSettings.parse(values)
    algorithm = Algorithm.find(settings.algorithm)
    body = BodyPlan(settings, algorithm, algorithm.config_class.parse(settings.config, "test"), source, (), ())
    result, _ = placement.place(settings, {"": {"": body}})
    return result.workers, result.executor


def test_the_choice_follows_the_cost_of_a_step_and_what_the_user_set(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 4)
    cheap, dear = costing(source_of(Walk), 1e-6), costing(source_of(Walk), 1e-2)
    assert placed(cheap) == (1, "inline")
    assert placed(dear) == (4, "process")
    assert placed(costing(source_of(Gambler), 1e-2)) == (1, "inline")
    assert placed(dear, executor="inline") == (1, "inline")
    assert placed(cheap, workers=3) == (3, "process")
    assert placed(cheap, worker_deadline=5) == (1, "process")
    assert placed(cheap, workers=3, address="127.0.0.1:6379") == (3, "ray")
    assert placed(cheap, executor=Faraway) == (4, Faraway)
    with pytest.raises(InputError, match="not an executor class"):
        placed(cheap, executor=Walk)


class Faraway(InlineExecutor):
    remote = True


def weights(out, env=Walk, **settings):
    config = {"num_envs": 5, "rollout_steps": 16, "minibatch_size": 40, "epochs": 1}
    zoo_core.train(
        "ppo", env, out=out, steps=320, config=config, eval_every=0, tensorboard=False, accel=False, **settings
    )
    return load_file(out / "policy.safetensors")


def test_ppo_learns_the_same_weights_wherever_its_environments_step(tmp_path):
    alone = weights(tmp_path / "alone", workers=1)
    np.testing.assert_equal(weights(tmp_path / "processes", workers=3), alone)
    np.testing.assert_equal(weights(tmp_path / "remote", workers=2, executor=Faraway), alone)


def test_a_run_whose_worker_fails_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    trigger = tmp_path / "trigger"
    env = partial(Walk, str(trigger), os.getpid())

    class Saboteur(Observer):
        def checkpoint(self, step):
            trigger.write_text("nan")

    with pytest.raises(RunError, match="Environment copy 2"):
        weights(tmp_path / "broken", env, workers=2, checkpoint_every=160, observers=[Saboteur()])
    trigger.unlink(missing_ok=True)
    assert list((tmp_path / "broken" / "checkpoints").iterdir())
    zoo_core.resume(tmp_path / "broken", env=env, observers=[], workers=3)
    resumed = load_file(tmp_path / "broken" / "policy.safetensors")
    np.testing.assert_equal(resumed, weights(tmp_path / "unbroken", workers=1))


@pytest.mark.slow
def test_global_randomness_differs_between_workers_and_repeats_between_runs():
    def first_observations():
        np.random.seed(0)
        with closing(ProcessExecutor()) as executor:
            env = ParallelVectorEnv(source, 3, executor, 3)
            env.reset()
            return env.observations[:, 0].tolist()

    source = source_of(Gambler)
    first = first_observations()
    assert len(set(first)) == 3
    assert first_observations() == first
