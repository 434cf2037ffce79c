"""Hindsight replay, on a walk whose observations show which step of which episode they are."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from tiny_runs import TINY, outcome, rewind, trained
from zoo_core.api import InputError
from zoo_core.envs.goals.bit_flipping import BitFlipping
from zoo_core.envs.goals.judge import GoalField
from zoo_core.envs.observations import ObservationCodec
from zoo_core.experience import Replay

HER = TINY["dqn"] | {"her": True, "learning_starts": 10_000, "prioritized": False, "gamma": 0.5}
FAR = 99


class Walk(gymnasium.Env):
    """Episode e passes 10 e + 1 to 10 e + 4 on the way to a goal that it never reaches. Odd ones end in a crash."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1e4, (1,), np.float64) for key in ("achieved_goal", "desired_goal", "observation")}
    )
    episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.place = 10 * self.episode
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        ended, info = self.place % 10 == 4, {"cost": self.place % 10}
        reward = self.reward(np.array([self.place]), np.array([FAR]), info)
        return self.observe(), reward, ended and self.episode % 2 == 1, ended, info

    def observe(self):
        return dict(zip(self.observation_space, np.array([[self.place], [FAR], [-self.place]], float), strict=True))

    def reward(self, achieved, desired, info):
        return -abs(achieved - desired).item()

    def compute_reward(self, achieved, desired, info):
        return self.reward(achieved, desired, info)

    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) == 0)


def variant(**members):
    return type("Variant", (Walk,), members)


def replayed(folder, env=Walk, steps=80, **changes):
    """Each distinct (place, goal, next place, return, discount) in replay, with its share of the samples."""
    trainer = trained("dqn", env, folder, steps, HER | changes, accel=False)
    batch = trainer.replay.sample(20_000)
    (place, goal, rest), (next_place, next_goal, next_rest) = batch.observations.T, batch.successors.T
    np.testing.assert_equal((next_goal, rest, next_rest), (goal, -place, -next_place))
    rows, counts = np.unique(np.c_[place, goal, next_place, batch.returns, batch.discounts], axis=0, return_counts=True)
    return dict(zip(map(tuple, rows.tolist()), counts / 20_000, strict=True))


@pytest.mark.parametrize(
    ("strategy", "goals"),
    [("future", lambda step: range(step + 1, 5)), ("final", lambda _: [4]), ("episode", lambda _: range(1, 5))],
)
def test_each_strategy_gives_its_goals_with_their_rewards_and_endings(strategy, goals, tmp_path):
    found = replayed(tmp_path, steps=16, her_strategy=strategy, her_goals=64, n_step=2)
    expected = set()
    for place in (0, 1, 2, 3, 10, 11, 12, 13):
        for goal in (place // 10 * 10 + each for each in goals(place % 10)):
            expected.add((place, goal, place + 1, -abs(place + 1 - goal), 0 if place in (goal - 1, 13) else 0.5))
    assert {row for row in found if row[1] != FAR} == expected
    assert {(0, FAR, 2, -98 - 97 / 2, 0.25), (3, FAR, 4, -95, 0.5), (12, FAR, 14, -86 - 85 / 2, 0)} < found.keys()


def test_the_real_goal_is_one_among_the_others_and_the_only_one_until_the_episode_ends(tmp_path):
    found = replayed(tmp_path, steps=6, her_goals=3, num_envs=1, train_every=1)
    assert sum(share for row, share in found.items() if row[1] != FAR) == pytest.approx(4 / 6 * 3 / 4, abs=0.02)
    assert {row[1] for row in found if row[0] >= 10} == {FAR}


def test_a_small_buffer_never_gives_the_goals_of_another_episode(tmp_path):
    found = replayed(tmp_path, steps=23, buffer_size=5, her_strategy="episode", her_goals=32, num_envs=1, train_every=1)
    assert {row[:2] for row in found if row[1] != FAR} == {(42, 43), (42, 44), (43, 43), (43, 44)}


def test_an_endless_episode_is_relabelled_in_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr("zoo_core.experience.replay.hindsight._LONGEST_STRETCH", 2)
    found = replayed(tmp_path, steps=8, her_strategy="final")
    assert {row[:2] for row in found if row[1] != FAR} == {(0, 2), (1, 2), (2, 4), (3, 4)}


def test_info_reaches_compute_reward_when_it_is_named(tmp_path):
    costly = variant(reward=lambda _, achieved, desired, info: -info["cost"])
    with pytest.raises(InputError, match=r"reads info\[.cost.\].*her_info.*cost"):
        replayed(tmp_path / "a", costly)
    assert all(row[3] == -(row[2] % 10) for row in replayed(tmp_path / "b", costly, her_info="cost", n_step=1))


def not_implemented(*_):
    raise NotImplementedError


def test_without_compute_terminated_the_real_endings_stay(tmp_path, caplog):
    found = replayed(tmp_path, variant(compute_terminated=not_implemented), n_step=1)
    assert caplog.text.count("cannot recompute endings") == 1
    assert {row[0] for row in found if row[4] == 0} == {13, 33, 53, 73, 93}


UNLIKE = spaces.Dict(dict(Walk.observation_space) | {"desired_goal": spaces.Discrete(100)})
REFUSED = {
    "no goals": ("CartPole-v1", "needs Dict observations with the keys"),
    "no compute_reward": (variant(compute_reward=not_implemented), "compute_reward.*it has none"),
    "rewards changed by a wrapper": (
        lambda: gymnasium.wrappers.TransformReward(Walk(), lambda reward: reward / 2),
        "gives -98 where its step gave -49",
    ),
    "stacked goals": (lambda: gymnasium.wrappers.FrameStackObservation(Walk(), 2), "in stacked frames"),
    "several rewards": (variant(compute_reward=lambda *_: np.ones(2)), "one finite number"),
    "unlike goals": (
        variant(observation_space=UNLIKE, observe=lambda self: Walk.observe(self) | {"desired_goal": FAR}),
        "read differently",
    ),
}


@pytest.mark.parametrize(("env", "message"), REFUSED.values(), ids=REFUSED)
def test_an_environment_that_cannot_judge_goals_is_refused(env, message, tmp_path):
    with pytest.raises(InputError, match=message):
        replayed(tmp_path, env)


def test_one_wrong_answer_is_a_warning(tmp_path, caplog):
    replayed(tmp_path, variant(compute_terminated=lambda _, achieved, *rest: achieved.item() % 10 == 2))
    assert caplog.text.count("compute_terminated gives 1 where its step gave 0") == 1


def test_the_normaliser_sees_the_other_goals_and_sequences_are_refused(tmp_path):
    trainer = trained("dqn", Walk, tmp_path, 80, HER, accel=False)
    assert trainer.network.normalizer(torch.tensor([[0.0, 20, 0]]))[0, 1].abs() < 3  # the real goal never varies
    with pytest.raises(InputError, match="replays sequences"):
        trainer.replay.sample_sequences(2, 2)
    with pytest.raises(InputError, match=r"replay\.connect"):
        Replay(trainer.config, trainer.context.spaces, 2, np.random.default_rng(0)).add(None)


@pytest.mark.parametrize(
    ("goal", "read_as"),
    [
        (spaces.Discrete(5, start=-2), ()),
        (spaces.MultiDiscrete([[2, 3], [4, 2]]), ()),
        (spaces.Box(0, 255, (8, 9, 3), np.uint8), ("image",)),
        (spaces.Box(3, 50, (4,), np.int64), ("tokens",)),
        (
            spaces.Dict(
                a=spaces.Box(-1, 1, (2, 3)), b=spaces.Tuple([spaces.MultiBinary(3), spaces.Box(0, 255, (3,), np.uint8)])
            ),
            (),
        ),
    ],
)
def test_a_goal_is_decoded_as_the_environment_gave_it(goal, read_as):
    space = spaces.Dict({"achieved_goal": goal, "desired_goal": copy.deepcopy(goal)}, seed=0)
    codec, samples = ObservationCodec(space, read_as=read_as), [space.sample() for _ in range(3)]
    batch = np.zeros((3, *codec.layout.shape), codec.layout.dtype)
    for row, sample in enumerate(samples):
        codec.writer(batch)(row, sample)
    for key in space:
        found = GoalField(codec, key).decode(batch)
        np.testing.assert_equal(found, [sample[key] for sample in samples])
        assert all(each in goal for each in found)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_is_compiled_and_resumes_exactly_with_any_workers(workers, tmp_path):
    config, env = TINY["dqn"] | {"her": True}, "zoo/BitFlipping-v0"
    assert trained("dqn", env, tmp_path / "a", 600, config)._burst.compiled_turns > 20
    settings = {"preset": "none", "threads": 1, "eval_every": 0, "tensorboard": False, "checkpoint_every": 200}
    zoo_core.train(
        "dqn", env, out=tmp_path / "b", steps=600, config=config, workers=workers, keep_checkpoints="all", **settings
    )
    rewind(tmp_path / "b")
    zoo_core.resume(tmp_path / "b")
    assert outcome(tmp_path / "b")[0][0] == outcome(tmp_path / "a")[0][0]


def test_bit_flipping_scores_a_match():
    env = BitFlipping(6)
    observation = env.reset(seed=0)[0]
    wrong = np.flatnonzero(observation["achieved_goal"] != observation["desired_goal"])
    assert [env.step(bit)[1:3] for bit in wrong] == [(0, False)] * (len(wrong) - 1) + [(1, True)]


@pytest.mark.slow
@pytest.mark.parametrize(("her", "least", "most"), [(True, 0.9, 1), (False, 0, 0.2)])
def test_hindsight_solves_bit_flipping(her, least, most, tmp_path):
    run = zoo_core.train("dqn", "zoo/BitFlipping-v0", config={"her": her}, out=tmp_path, workers=1, threads=1).run_dir
    assert least <= zoo_core.evaluate(run, episodes=100).mean_return <= most
