import copy
import ctypes
import inspect
import math
import pickle
import random
import re
import runpy
import signal
import threading
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_equal

import compiled_envs
from compiled_envs import Shop
from plugin_tutorial import ROOT
from zoo_core import CompiledEnv
from zoo_core.api import InputError, RunError
from zoo_core.envs.compiled.classic_control import CompiledFactory

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")
CLASSICS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


def start(env):
    return env.x


def made(step, reset=start, **changes):
    declaration = {
        "observation_space": spaces.Box(-9, 9, (2,)),
        "action_space": spaces.Discrete(9),
        "state": {"x": np.zeros(2), "count": 0},
        "parameters": {"table": np.arange(3.0), "gain": 2},
    }
    return CompiledEnv(reset, step, **declaration | changes)


def line_of(function):
    """The number of its line that is marked."""
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if "# here" in line)


@pytest.mark.parametrize("make", [Shop, compiled_envs.field, compiled_envs.canvas])
def test_it_passes_gymnasiums_checker(make):
    check_env(make(), skip_render_check=True)


def test_it_gives_what_its_functions_give_in_plain_python():
    env, twin = Shop(limit=None), Shop()
    for seed in range(20):
        twin.np_random, twin.stock, twin.sold, twin.empty, twin.recent = np.random.default_rng(seed), 2, 0, 0, (0, 0)
        assert_equal(env.reset(seed=seed)[0], np.float32(compiled_envs.open_shop(twin)))
        ended = False
        while not ended:
            observation, *outcome, info = env.step(order := int(twin.stock < 3))
            seen, *expected = compiled_envs.trade(twin, order)
            assert_equal((observation, outcome), (np.float32(seen), expected))
            mask = compiled_envs.room_for(twin)
            assert_equal(info, {"sold": twin.sold, "empty": twin.empty, "stock": twin.stock, "action_mask": mask})
            ended = any(outcome[1:])


def test_state_and_parameters_are_attributes_and_options_last_one_episode():
    env = Shop(capacity=4, limit=2, render_mode="rgb_array")
    assert env.reset(seed=0)[0][0] == 0.5
    assert env.render()[0, 0, 0] == 2
    assert_equal(env.reset(options={"capacity": 8, "prices": [7] * 9})[0][:2], [0.25, 7])
    assert (env.reset(seed=0)[0][0], len(env.prices)) == (0.5, 16)
    env.capacity = 2
    assert env.reset(seed=0)[0][0] == 1
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    with pytest.raises(InputError, match=r"`capacity` holds int64.*cannot be 2\.5"):
        env.capacity = 2.5
    with pytest.raises(InputError, match="capacity"):
        env.reset(options={"capacty": 1})
    for action in (4, 0.5, [1, 2]):
        with pytest.raises(InputError, match="is not in Discrete"):
            env.step(action)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alike_and_apart(duplicate):
    env = Shop()
    env.reset(seed=1), env.step(1)
    env.capacity = 7
    twin = duplicate(env)
    assert_equal([env.step(1) for _ in range(5)], [twin.step(1) for _ in range(5)])


@pytest.mark.slow
def test_stable_baselines_trains_on_it():
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_checker import check_env

    check_env(Shop())
    model = sb3.PPO("MlpPolicy", Shop(), n_steps=64, n_epochs=1, seed=0).learn(128)
    assert 0 < max(episode["l"] for episode in model.ep_info_buffer) <= 13


def test_a_change_to_a_helper_or_a_constant_is_compiled_anew():
    def env_with(bonus, factor):
        helpers = types.ModuleType("helpers")
        exec(f"BONUS = {bonus}\ndef pay(action): return action + BONUS", vars(helpers))
        env = made(lambda env, action: (env.x, factor * helpers.pay(action), False))
        env.reset()
        return env

    assert [env_with(*each).step(1)[1] for each in ((1, 1), (2, 1), (2, 3), (1, 1))] == [2, 3, 9, 2]


def with_a_file(env, action):
    with open("notes") as file:  # here
        return env.x, len(file.read()), False


def unknown_name(env):
    return env.coutn  # here


def through_a_helper(env, action):
    return env.x, unknown_name(env), False


def with_an_import(env, action):
    import os  # here

    return env.x, len(os.sep), False


def with_numpys_randomness(env, action):
    return env.x, np.random.normal(), False  # here


def with_pythons_randomness(env, action):
    return env.x, random.random(), False  # here


def with_a_fraction_in_a_count(env, action):
    env.count += 0.5  # here
    return env.x, 0, False


def with_a_new_array(env, action):
    env.x = env.x + 1  # here
    return env.x, 0, False


def with_a_changed_parameter(env, action):
    env.gain = 3  # here
    return env.x, 0, False


def with_a_changed_table(env, action):
    env.table[0] = 3  # here
    return env.x, 0, False


def with_an_unchecked_index(env, action):
    return env.x, env.table.flat[action], False  # here


@pytest.mark.parametrize(
    ("step", "at_fault", "reason"),
    [
        (with_a_file, None, "open|with"),
        (through_a_helper, unknown_name, "has no `coutn`.*it has x, count, table, gain"),
        (with_an_import, None, "IMPORT"),
        (with_numpys_randomness, None, "env.np_random"),
        (with_pythons_randomness, None, "env.np_random"),
        (with_a_fraction_in_a_count, None, "declared as int64, which cannot hold float64"),
        (with_a_new_array, None, r"env\.x\[:\] ="),
        (with_a_changed_parameter, None, "`gain` is not part of the state"),
        (with_a_changed_table, None, "readonly"),
        (with_an_unchecked_index, None, "cannot be checked"),
    ],
)
def test_code_that_cannot_be_compiled_is_refused_with_its_line(step, at_fault, reason):
    with pytest.raises(
        InputError, match=rf"test_compiled_env\.py, line {line_of(at_fault or step)} .*# here.*({reason})"
    ):
        made(step)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": lambda env, action: (env.x, 0.0)}, r"Return \(observation, reward, terminated\)"),
        ({"step": lambda env, action: (env.x, env.x, False)}, "single numbers"),
        ({"reset": lambda env: (env.x, 1)}, "returns the observation alone"),
        ({"step": lambda env: 0}, r"Write it as def step\(env, action\)"),
        ({"step": math.sin}, "Give a plain function"),
        ({"state": {"x": np.zeros(2), "mode": "hard"}}, "`mode` is 'hard'"),
        ({"state": {"x": [[1], [1, 2]]}}, "only numbers"),
        ({"state": {"x": np.zeros(2), "step": 0}}, "'step' cannot name"),
        ({"state": {"x": np.zeros(2), "gain": 0}}, "in both"),
        ({"info": ["x"]}, "single number"),
        ({"max_episode_steps": 0}, "above 0"),
        ({"observation_space": spaces.Dict(x=spaces.Discrete(2))}, "Use one Box"),
        ({"action_space": spaces.Box(0, 1), "action_mask": start}, "needs discrete actions"),
    ],
)
def test_a_wrong_declaration_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        made(**{"step": lambda env, action: (env.x, 0.0, False)} | changes)


def read(table, index):
    return table[index]  # here


def faulty(env, action):
    reward = read(env.table, action - 1 if action < 5 else 0)
    if action == 5:
        env.x[-3] = 1
    if action == 6:
        reward = 1 / env.count
    if action == 7:
        raise ValueError("sold out")
    return env.x[: 1 if action == 8 else 2], reward, False


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (4, rf"IndexError at .*test_compiled_env\.py, line {line_of(read)} \(`return table\[index\]"),
        (5, r"IndexError at .*env\.x\[-3\] = 1"),
        (6, "ZeroDivisionError at .*reward = 1 / env.count"),
        (7, "ValueError at .*: sold out"),
        (8, r"gave an observation whose shape is not \(2,\)"),
    ],
)
def test_a_fault_while_it_runs_is_an_error_that_names_its_line(action, message):
    env = made(faulty)
    env.reset()
    with pytest.raises(RunError, match=message):
        env.step(action)
    assert env.step(0)[1] == 2


def endless(env, action):
    while action == 0:
        env.count += 1
    for _ in range(10**18):
        env.x[0] = math.sin(env.x[0] + 1)
    return env.x, 0, False


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("action", [0, 1])
def test_a_signal_gets_into_a_loop_that_never_ends(action):
    def stop(*_):
        raise TimeoutError

    env, before = made(endless), signal.signal(signal.SIGVTALRM, stop)
    env.reset()
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(TimeoutError):
            env.step(action)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert env.count or env.x[0]


def test_another_thread_can_abandon_a_loop_that_never_ends():
    env, thread = made(endless), ctypes.c_ulong(threading.get_ident())
    env.reset()
    threading.Timer(0.2, ctypes.pythonapi.PyThreadState_SetAsyncExc, (thread, ctypes.py_object(TimeoutError))).start()
    with pytest.raises(TimeoutError):
        env.step(0)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[(name, {}) for name in CLASSICS],
        ("CartPole-v1", {"sutton_barto_reward": True}),
        ("Pendulum-v1", {"g": 3}),
        ("MountainCar-v0", {"goal_velocity": 0.03}),
    ],
)
def test_a_classic_task_steps_as_gymnasiums_does_from_the_same_states(name, args):
    env, theirs, rng = CompiledFactory().make(name, args), gymnasium.make(name, **args), np.random.default_rng(0)
    assert (env.observation_space, env.action_space) == (theirs.observation_space, theirs.action_space)
    reach = {"CartPole-v1": [2.5, 3, 0.22, 3], "Pendulum-v1": [9, 8], "Acrobot-v1": [3.1, 3.1, 12.5, 28]}.get(name)
    low, high = (-np.array(reach), reach) if reach else ([-1.2, -0.07], [0.6, 0.07])
    endings = 0
    for seed in range(1000):
        assert_allclose(env.reset(seed=seed)[0], theirs.reset(seed=seed)[0], atol=1e-7)
        env.state = theirs.unwrapped.state = rng.uniform(low, high)
        action = (
            rng.uniform(-3, 3, 1).astype(np.float32) if env.action_space.shape else rng.integers(env.action_space.n)
        )
        ours, expected = env.step(action), theirs.step(action)
        assert_allclose([*ours[0], ours[1]], [*expected[0], expected[1]], rtol=1e-6, atol=1e-6)
        assert ours[2:] == expected[2:]
        endings += ours[2]
    assert bool(endings) == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", CLASSICS)
def test_a_classic_task_has_gymnasiums_time_limit_and_pictures(name):
    env, theirs = (
        CompiledFactory().make(name, {"render_mode": "rgb_array"}),
        gymnasium.make(name, render_mode="rgb_array"),
    )
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.reset(seed=0), theirs.reset(seed=0)
    assert_equal(env.render(), theirs.render())
    action, limit = env.action_space.sample(), theirs.spec.max_episode_steps
    assert [env.step(action)[3] for _ in range(limit)] == [False] * (limit - 1) + [True]


def test_the_factory_names_what_it_has():
    with pytest.raises(InputError, match=r"no compiled version of FrozenLake-v1, only of CartPole-v1"):
        CompiledFactory().make("FrozenLake-v1", {})
    with pytest.raises(InputError, match=r"Could not make Pendulum-v1.*\(gravity\)"):
        CompiledFactory().make("Pendulum-v1", {"gravity": 3})


def test_the_tutorials_two_environments_agree(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "compiled-environments.md").read_text("utf-8")
    for name, code in re.findall(r'^```python title="(.*?)"\n(.*?)^```', page, re.M | re.S):
        (tmp_path / name).write_text(code, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    env = runpy.run_path(str(tmp_path / "compare.py"))["fast"]
    assert env.elapsed == 60
    assert env.render().any(2).sum() == 16 * 8 * env.stock
