"""Steps in machine code against their twin: the same environments, stepped from Python."""

import dataclasses
import logging

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_equal

import zoo_core
from compiled_envs import Shop, canvas, field
from executors.toy_envs import source_of
from zoo_core import CompiledEnv
from zoo_core.accel import Accelerator
from zoo_core.api import ActorCriticConfig, Extra, RunError
from zoo_core.envs.actions import random_actions
from zoo_core.envs.batched.rows import step_arrays
from zoo_core.envs.compiled import batch
from zoo_core.envs.compiled.classic_control import CompiledFactory
from zoo_core.envs.compiled.env import generator_address
from zoo_core.envs.compiled.seeding import seed_generator
from zoo_core.experience import LocalCollector
from zoo_core.nets import ActorCritic
from zoo_core.preprocessors.basic import RewardScale, TimeLimit


def with_twin(source, rows=3):
    env = source.open(range(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "obstacle", lambda copy: "it is the twin")
        twin = source.open(range(rows))
    assert (type(env), isinstance(twin, batch.CompiledBatch)) == (batch.CompiledBatch, False)
    return env, twin


def step_both(env, twin, steps):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(steps):
        actions = random_actions(env.spaces.action, env.rows, env.masks, rng) * (1 + env.spaces.action.continuous)
        episodes += (ended := env.step(actions))
        assert ended == twin.step(actions)
        for name in step_arrays(env.spaces, 1):
            ours, theirs = getattr(env, name), getattr(twin, name)
            rows = env.active | env.resets if name not in ("active", "resets") else slice(None)
            assert_equal(ours[rows], theirs[rows], name)
    return episodes


def test_a_generator_is_seeded_as_numpy_seeds_it():
    generator = np.random.default_rng()
    for seed in (0, 1, 2**31 - 1, 2**32 - 1, *np.random.default_rng(0).integers(2**31, size=300).tolist()):
        generator.integers(9, dtype=np.int32)  # leaves half of a draw
        seed_generator(generator_address(generator), seed, np.zeros(12, np.int64))
        assert generator.bit_generator.state == np.random.default_rng(seed).bit_generator.state


@pytest.mark.parametrize(
    ("make", "chain"), [(Shop, ()), (field, (TimeLimit(steps=4),)), (canvas, ())], ids=["shop", "field", "canvas"]
)
def test_steps_resets_and_saved_states_equal_those_in_python(make, chain, monkeypatch):
    monkeypatch.setattr(batch, "_SEEDS_AHEAD", 3)
    env, twin = with_twin(source_of(make, chain=chain, info_keys=("sold", "empty", "stock", "absent")))
    env.reset(), twin.reset()
    assert len(step_both(env, twin, 70)) > 15
    assert_equal(early := env.state_dict(), twin.state_dict())
    step_both(env, twin, 30)
    env.load_state_dict(early), twin.load_state_dict(early)
    step_both(env, twin, 30)

    env.play([5, 6]), twin.play([5, 6])
    assert len(step_both(env, twin, 14)) == 2
    env.play([7, 8, 9]), twin.play([7, 8, 9])
    step_both(env, twin, 2)
    assert env.abandon() == twin.abandon() != []


def test_a_trainer_can_change_one_copy():
    env, twin = with_twin(source_of(Shop))
    for each in (env, twin):
        each.reset()
        each.set_attr("capacity", 9, copies=[1])
    step_both(env, twin, 20)
    assert env.get_attr("capacity") == [5, 9, 5]
    assert env.get_attr("day") == twin.get_attr("day")


def test_extra_fields_are_recorded():
    env, twin = with_twin(source_of(Shop))
    for each in (env, twin):
        each.record_extras({"sold": Extra("info"), "number": Extra("episode")})
        each.reset()
    step_both(env, twin, 20)
    assert_equal(env.extras, twin.extras)
    assert env.extras["number"].all()


def test_a_whole_rollout_is_one_call_and_equals_the_one_in_python():
    torch.manual_seed(0)
    source = source_of(Shop, info_keys=("sold",))
    policy = ActorCritic(ActorCriticConfig(recurrent=True, recurrent_size=4, hidden=[8]), source.spaces)
    ours, twin = (LocalCollector(env, policy, Accelerator(), np.random.default_rng(0)) for env in with_twin(source))
    calls, loop = [], ours.env._loop
    ours.env._loop = lambda *args: calls.append(args[2]) or loop(*args)
    for steps in (300, 60, 60):  # the last has no power of two, at which a trace is checked
        calls.clear()
        assert_equal(dataclasses.asdict(ours.collect(steps)), dataclasses.asdict(twin.collect(steps)))
    assert calls == [60]


def test_a_preprocessor_is_applied_from_python_with_a_warning(caplog):
    with caplog.at_level(logging.WARNING, "zoo"):
        env = source_of("Acrobot-v1", CompiledFactory(), chain=(RewardScale(factor=3),)).open([0])
    env.reset(), env.step(np.zeros((1, 1), np.int64))
    assert env.rewards[0] == -3
    assert "stepped from Python, which is slower: it is wrapped in" in caplog.text


def test_a_subclass_keeps_its_own_step():
    class Taxed(Shop):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -7.0, *rest

    env = source_of(Taxed).open(range(2))
    env.reset(), env.step(np.zeros((2, 1), np.int64))
    assert env.rewards.tolist() == [-7, -7]


def spoil(env, action):
    env.t += 1
    fault = env.fault if env.t == 40 else 0
    reward = np.inf if fault == 1 else env.table[3 * (fault == 2)]
    return (np.nan if fault == 3 else 5 if fault == 4 else 0), reward, False


def spoilt(fault):
    return CompiledEnv(
        lambda env: 0,
        spoil,
        observation_space=spaces.Discrete(2),
        action_space=spaces.Discrete(2),
        state={"t": 0},
        parameters={"fault": fault, "table": np.ones(3)},
        action_mask=lambda env: (env.fault != 5 or env.t < 40, False),
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "gave a reward that is NaN or infinite"),
        (2, r"raised IndexError at .*test_compiled_batch.py, line \d+ \(`reward = "),
        (3, "gave an observation with a value that int64 cannot hold"),
        (4, "gave an observation that is outside its space"),
        (5, "gave an action_mask that allows no action"),
    ],
)
def test_a_fault_in_mid_rollout_names_its_copy_and_step(fault, message):
    env = source_of(spoilt, fault=0).open([4, 7])
    env.set_attr("fault", fault, copies=[7])
    policy = ActorCritic(ActorCriticConfig(hidden=[8]), env.spaces)
    with pytest.raises(RunError, match=f"copy 7, at step 40 of its episode, {message}"):
        LocalCollector(env, policy, Accelerator(), np.random.default_rng(0)).collect(50)


def test_a_choice_that_does_not_exist_is_an_error():
    env = source_of(Shop).open([0])
    env.reset()
    with pytest.raises(RunError, match=r"chose \[4\], which is not in Discrete\(4\)"):
        env.step(np.array([[4]]))


SMALL = {"hidden": [8]}
REPLAY = SMALL | {"batch_size": 8, "learning_starts": 50, "train_every": 16}
RUNS = {
    "ppo": (Shop, SMALL | {"num_envs": 4, "rollout_steps": 25, "epochs": 1}),
    "pg": ("MountainCarContinuous-v0", SMALL | {"num_envs": 2, "rollout_steps": 50}),
    "a2c": ("Acrobot-v1", SMALL),
    "a3c": ("CartPole-v1", SMALL | {"recurrent_size": 4}),
    "dqn": (Shop, REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "es": (Shop, SMALL | {"population": 8, "noise_size": 10_000}),
    "online-es": ("CartPole-v1", SMALL | {"num_envs": 4, "least_rows": 4, "noise_size": 10_000}),
}


def train(algorithm, folder, steps=600, workers=1):
    env, config = RUNS[algorithm]
    settings = {
        "preset": "none",
        "env_factory": "compiled",
        "eval_every": 300,
        "eval_episodes": 2,
        "tensorboard": False,
    }
    zoo_core.train(algorithm, env, config=config, steps=steps, workers=workers, out=folder, **settings)
    return weights(folder)


def weights(folder):
    return {name: each.numpy() for name, each in zoo_core.load_policy(folder).policy.state_dict().items()}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", RUNS)
def test_every_algorithm_learns_the_same_weights_as_with_steps_in_python(algorithm, tmp_path, monkeypatch):
    in_machine_code = train(algorithm, tmp_path / "a")
    monkeypatch.setattr(batch, "obstacle", lambda copy: "it is the twin")
    assert_equal(in_machine_code, train(algorithm, tmp_path / "b"))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_two_workers_give_the_weights_of_one(algorithm, tmp_path):
    assert_equal(train(algorithm, tmp_path / "a"), train(algorithm, tmp_path / "b", workers=2))
