"""Cuts the budgets of whatever is trained, evaluated or recorded, so that examples can give realistic ones."""

import contextlib
import dataclasses
import functools
from unittest import mock

from zoo_core.experiments import experiment, planning, random_play
from zoo_core.experiments.analysis.regression import MIN_SEEDS
from zoo_core.inference import playing, recording
from zoo_core.testing.checks import algorithms, learning
from zoo_core.training import launch

STEPS = 256
EPISODES = 2
RECORDED_EPISODES = 10
TRIALS = 2


@contextlib.contextmanager
def small_budgets():
    wrappers = [
        (launch, "plan_run", _short_run),
        (planning, "plan_run", _short_run),
        (experiment, "run_spec", _small_experiment),
        (playing, "evaluate", functools.partial(_few_episodes, EPISODES)),
        (recording, "record", functools.partial(_few_episodes, RECORDED_EPISODES)),
        # The checks of `zoo check` that train to a score or start processes have tests of their own.
        (learning, "_learn", _left_out),
        (algorithms, "workers", _left_out),
    ]
    with contextlib.ExitStack() as stack:
        for module, name, wrapper in wrappers:
            original = getattr(module, name)
            wrapped = functools.update_wrapper(functools.partial(wrapper, original), original)
            stack.enter_context(mock.patch.object(module, name, wrapped))
        stack.enter_context(mock.patch.object(random_play, "MOST_EPISODES", EPISODES))
        yield


def _short_run(plan_run, settings, begun=None):
    _refuse_clusters(settings)
    most = STEPS + (launch._latest(begun)[1].steps if begun else 0)
    changes = {
        "steps": min(settings.steps or most, most),
        "eval_every": STEPS // 2 if settings.eval_every is None else min(settings.eval_every, STEPS // 2),
        "eval_episodes": min(settings.eval_episodes or EPISODES, EPISODES),
        "workers": min(settings.workers or 1, 2),
        "executor": "inline" if settings.executor in (None, "process") else settings.executor,
        "threads": 1,
    }
    if roster := settings.roster:
        envs = [_capped(env, steps=most, episodes=EPISODES) for env in roster.envs]
        changes["roster"] = roster.model_copy(update={"envs": tuple(envs)})
    return plan_run(settings.replace(**changes), begun)


def _small_experiment(run_spec, spec, *arguments):
    _refuse_clusters(spec.parallel)
    small = dataclasses.replace(
        spec,
        seeds=spec.seeds[: 1 if spec.search else MIN_SEEDS],  # which --baseline needs
        search=spec.search and _capped(spec.search, trials=TRIALS, batch=TRIALS, final_seeds=TRIALS),
        parallel=spec.parallel.model_copy(update={"executor": "inline"}),
    )
    result = run_spec(small, *arguments)
    assert not result.failures, result.failures[0].error
    return result


def _few_episodes(most, play, *arguments, episodes=None, **options):
    return play(*arguments, episodes=most if episodes is None else min(episodes, most), **options)


def _left_out(*_):
    return "left out"


def _capped(config, **limits):
    given = {key: value for key in limits if (value := getattr(config, key)) is not None}
    return config.model_copy(update={key: min(value, limits[key]) for key, value in given.items()})


def _refuse_clusters(placement):
    assert placement.address is None, "It needs a cluster: mark it not run."
    assert placement.executor != "ray", "It needs a cluster: mark it not run."
