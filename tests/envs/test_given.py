"""Instances, batches, and simulators that allow one instance."""

import contextlib
import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from torch import nn

import zoo_core
from tiny_runs import TINY, outcome, rewind, trained
from zoo_core.api import InputError, ZooError
from zoo_core.envs.given.instances import Instance
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings
from zoo_core.testing import env_cases

QUIET = {"preset": "none", "threads": 1, "tensorboard": False, "eval_episodes": 3, "steps": 64}
SMALL = {"hidden": [4], "rollout_steps": 8, "minibatch_size": 8, "epochs": 1}


class Counter(gymnasium.Env):
    """Shows its step, pays `pay` times it, and ends after `length`, by truncation if that is odd."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(3)
    closed, pay = False, 1.0

    def __init__(self, length=2):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert not self.closed
        self.steps += 1
        over, cut = self.steps == self.length, bool(self.length % 2)
        return np.float32([self.steps]), self.pay * self.steps, over and not cut, over and cut, {"at": self.steps}

    def close(self):
        self.closed = True


class Masked(Counter):
    def action_masks(self):
        return np.arange(3) == self.steps % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class MaskInInfo(Counter):
    def reset(self, **how):
        return super().reset(**how)[0], {"action_mask": np.arange(3) == 0}

    def step(self, action):
        assert action == self.steps % 3
        return *super().step(action)[:4], {"action_mask": np.arange(3) == self.steps % 3}


class MaskInObservation(MaskInInfo):
    observation_space = Dict(observation=Counter.observation_space, action_mask=Box(0, 1, (3,), bool))

    def reset(self, **how):
        observation, info = super().reset(**how)
        return {"observation": observation, **info}, {}

    def step(self, action):
        observation, *result, info = super().step(action)
        return {"observation": observation, **info}, *result, {}


def sb3(makers):
    return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)


BATCHES = {mode.value: partial(SyncVectorEnv, autoreset_mode=mode) for mode in AutoresetMode} | {"sb3": sb3}


def batch_of(kind, env=Counter):
    return BATCHES[kind]([partial(env, 2), partial(env, 3)])


def source_of(env, **settings):
    return examine_env(RunSettings.parse({"env": env, **settings})).source


@pytest.mark.parametrize("kind", BATCHES)
def test_every_kind_of_batch_gives_the_true_transitions(kind):
    source = source_of(partial(batch_of, kind), log_info=["at"])
    transitions, episodes = [set(), set()], set()
    with contextlib.closing(source.open(range(2))) as env:
        env.reset()
        for _ in range(12):
            before, active = env.observations.copy(), env.active.copy()
            episodes |= {(e.row, e.score, e.length, e.info["at"]) for e in env.step(np.zeros((2, 1), np.int64))}
            assert not (env.rewards.astype(bool) | env.resets)[~active].any()
            for row in np.flatnonzero(active):
                columns = (before[:, 0], env.rewards, env.successors[:, 0], env.terminated, env.truncated)
                transitions[row].add(tuple(column[row].item() for column in columns))
    assert transitions[0] == {(0, 1, 1, False, False), (1, 2, 2, True, False)}
    assert transitions[1] == {(0, 1, 1, False, False), (1, 2, 2, False, False), (2, 3, 3, False, True)}
    assert episodes == {(0, 3, 2, 2), (1, 6, 3, 3)}


@pytest.mark.parametrize("env", [Masked, MaskInInfo])
@pytest.mark.parametrize("kind", BATCHES)
def test_a_batch_trains_and_is_evaluated_under_its_masks(tmp_path, caplog, kind, env):
    batch = batch_of(kind, env)
    result = zoo_core.train("ppo", batch, out=tmp_path, config=SMALL, **QUIET)
    assert result.eval_return == (3 + 6 + 3) / 3
    assert "a resume begins new episodes" in caplog.text
    assert not any(each.closed for each in batch.envs)


@pytest.mark.parametrize("env", [MaskInInfo, MaskInObservation])
@pytest.mark.parametrize("kind", BATCHES)
def test_a_truncated_episode_keeps_its_last_mask(kind, env):
    with contextlib.closing(source_of(lambda: BATCHES[kind]([partial(env, 5)])).open([0])) as batch:
        batch.reset()
        for _ in range(5):
            batch.step(batch.masks.argmax(1)[:, None])
        assert batch.truncated.all()
        assert batch.successor_masks.tolist() == [[False, False, True]]


def test_a_batch_of_masks_for_logits_is_refused():
    class Additive(Counter):
        def reset(self, **how):
            return super().reset(**how)[0], {"action_mask": np.array([0, 0, -np.inf])}

        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.array([0, 0, -np.inf])}

    with pytest.raises(InputError, match="must hold 1 or True"):
        source_of(partial(batch_of, "NextStep", Additive))


def test_replay_holds_no_step_that_only_reset_a_row(tmp_path):
    config = TINY["dqn"] | {"n_step": 1, "prioritized": False}
    replay = trained("dqn", partial(batch_of, "NextStep"), tmp_path, 120, config).replay
    batch = replay.sample(200, 1.0)
    assert np.array_equal(batch.successors, batch.observations + 1)
    assert np.array_equal(batch.returns, batch.successors[:, 0])


@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_a_native_batch_from_a_function_trains_resumes_and_evaluates(tmp_path, algorithm):
    make = partial(gymnasium.make_vec, "CartPole-v1", 3)
    zoo_core.train(algorithm, make, out=tmp_path, config={"hidden": [4]} if algorithm == "ppo" else TINY["es"], **QUIET)
    assert zoo_core.resume(tmp_path, env=make, steps=1500).env_steps >= 1500
    assert len(zoo_core.evaluate(tmp_path, "CartPole-v1", episodes=4).returns) == 4
    assert len(zoo_core.evaluate(tmp_path, make, episodes=4).returns) == 4


def test_nested_observations_are_encoded_as_single_ones_are():
    def make():
        space = Dict(n=Discrete(10), grid=Box(0, 1, (7, 7, 2), bool), x=Box(0, 9, (1,)))

        def show(x):
            return {"n": int(x[0]), "x": x, "grid": np.arange(98).reshape(7, 7, 2) % (x[0] + 2) == 0}

        return gymnasium.wrappers.TransformObservation(Counter(3), show, space)

    seen = []
    for env in (make, lambda: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP)):
        with contextlib.closing(source_of(env).open(range(2))) as opened:
            opened.reset()
            for _ in range(3):
                opened.step(np.zeros((2, 1), np.int64))
            seen.append((opened.observations.copy(), opened.successors.copy()))
    np.testing.assert_equal(*seen)


def test_a_batch_with_processes_is_used_as_it_is_and_stays_open(tmp_path, caplog):
    with contextlib.closing(AsyncVectorEnv([Counter] * 2)) as batch:
        result = zoo_core.train("ppo", batch, out=tmp_path, config=SMALL, **QUIET)
        assert (result.train_return, result.eval_return) == (3, None)
        assert "with no evaluation" in caplog.text
        assert batch.reset()[0].shape == (2, 1)


class Simulator(gymnasium.vector.VectorEnv):
    """Resets in the step that ends an episode."""

    num_envs, single_observation_space, single_action_space = 2, Box(0, 9, (1,)), Discrete(2)

    def __init__(self, slip):
        self.slip, self.steps = slip, 0
        self.metadata = {} if slip == "mode" else {"autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed=None, options=None):
        return np.zeros((2, 1), np.float32), {}

    def step(self, actions):
        self.steps += 1
        slip = self.slip if self.steps >= 10 else None
        observations = np.full((1, 2) if slip == "rows" else (2, 1), np.nan if slip == "nan" else 0, np.float32)
        rewards = 1.0 if slip == "reward" else np.ones(2)
        observations = np.zeros((3, 1)) if slip == "rows" else observations
        return observations, rewards, np.full(2, slip == "mode"), np.full(2, slip == "final"), {}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ("rows", r"at its step 10, gave an observation .* shape \(3, 1\), not \(2, 1\)"),
        ("nan", "step 10, gave an observation that is NaN or infinite in row 0"),
        ("reward", r"step 10, gave float64 of shape \(\) for `rewards`"),
        ("final", r"step 10, gave no infos\['final_obs'\]"),
        ("mode", "step 11, gave a step that does not fit next-step autoreset.*SAME_STEP"),
    ],
)
def test_a_slip_in_a_batch_is_named(tmp_path, slip, message):
    with pytest.raises(ZooError, match=message):
        zoo_core.train("ppo", Simulator, env_args={"slip": slip}, out=tmp_path, config=SMALL, **QUIET)
    with pytest.raises(AssertionError, match=message):
        env_cases(Simulator, env_args={"slip": slip})[0].run()


def test_what_a_batch_cannot_do_is_refused(tmp_path):
    one, shared = Counter(), batch_of("SameStep")
    for env, settings, message in [
        (batch_of("SameStep"), {"config": {"num_envs": 5}}, "the batch has 2 environments"),
        (batch_of("SameStep"), {"preprocess": "frame-stack"}, "this is a batch"),
        (lambda: SyncVectorEnv([lambda: one] * 2), {}, "one and the same environment"),
        (lambda: shared, {}, "closed or in use"),
    ]:
        with pytest.raises(InputError, match=message):
            zoo_core.train("ppo", env, out=tmp_path, **QUIET, **settings)


def test_an_instance_trains_as_its_maker_would_and_resumes_exactly(tmp_path):
    def make():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 2 * reward)

    for name, env in (("maker", make), ("instance", make())):
        zoo_core.train("ppo", env, out=tmp_path / name, config=TINY["pg"], checkpoint_every=32, **QUIET)
    unbroken = outcome(tmp_path / "instance")
    assert unbroken[1] == outcome(tmp_path / "maker")[1]
    rewind(tmp_path / "instance")
    zoo_core.resume(tmp_path / "instance", env=env)
    assert outcome(tmp_path / "instance") == unbroken
    assert zoo_core.evaluate(tmp_path / "instance", env, episodes=2) == zoo_core.evaluate(
        tmp_path / "maker", make, episodes=2
    )


class Rebuilt(Counter, gymnasium.utils.EzPickle):
    def __init__(self):
        Counter.__init__(self, 100)
        gymnasium.utils.EzPickle.__init__(self)


def test_a_copy_keeps_what_was_set_on_an_environment_that_pickles_by_its_arguments():
    env = Rebuilt()
    env.length = 200
    assert Instance(env)().unwrapped.length == 200


def test_copies_do_not_draw_the_same_numbers_from_a_generator_of_their_own():
    env = Counter()
    env.rng = np.random.default_rng()
    copies = [Instance(env)() for _ in range(3)]
    for seed, each in zip((0, 0, 1), copies, strict=True):
        each.reset(seed=seed)
    first, same_seed, other_seed = (each.unwrapped.rng.random() for each in copies)
    assert first == same_seed != other_seed


def with_a_lock():
    env = Counter()
    env.lock = threading.Lock()
    return env


def with_a_closure():
    env = Counter()
    return gymnasium.wrappers.TransformReward(env, lambda _: env.steps)


@pytest.mark.parametrize(
    ("make", "reason"), [(with_a_lock, "cannot be copied"), (with_a_closure, "behaves differently")]
)
def test_an_instance_that_cannot_be_copied_is_the_only_copy(tmp_path, caplog, make, reason):
    env = make()
    result = zoo_core.train("ppo", env, out=tmp_path / "run", config={"hidden": [4]}, **QUIET)
    assert (result.train_return, result.eval_return, result.env_steps) == (3, None, 1024)
    assert reason in caplog.text
    assert zoo_core.evaluate(tmp_path / "run", env, episodes=3).returns == [3] * 3
    assert not env.unwrapped.closed
    for settings in ({"config": {"num_envs": 2}}, {"eval_every": 10}, {"objective": "length"}):
        with pytest.raises(InputError, match=f"{reason}.*Pass its class"):
            zoo_core.train("ppo", env, out=tmp_path / "other", **QUIET, **settings)


class Licensed(Counter):
    seat = threading.Lock()

    def __init__(self):
        super().__init__()
        if not self.seat.acquire(blocking=False):
            raise OSError(98, "Address already in use")

    def close(self):
        self.seat.release()


def test_a_simulator_with_one_instance_is_told_the_flags_and_evaluates_on_one_copy(tmp_path):
    with pytest.raises(InputError, match=r'already in use.*"num_envs": 1.*eval_every=0'):
        zoo_core.train("ppo", Licensed, out=tmp_path, config=SMALL, **QUIET)
    zoo_core.train("ppo", Licensed, out=tmp_path, config=SMALL | {"num_envs": 1}, eval_every=0, **QUIET)
    assert zoo_core.evaluate(tmp_path, Licensed, episodes=7).returns == [3] * 7


def test_statistics_that_would_be_lost_or_frozen_are_named(tmp_path, caplog):
    encoder = nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4))
    chain = [gymnasium.wrappers.NormalizeObservation]
    zoo_core.train("ppo", Counter, out=tmp_path, config=SMALL | {"encoder": encoder}, preprocess=chain, **QUIET)
    assert "NormalizeObservation keeps statistics that are not saved" in caplog.text
    assert "BatchNorm1d (layer '1') are frozen" in caplog.text
