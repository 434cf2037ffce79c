import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_equal

from zoo_core.api import LEARNING_BOUNDARY, InputError
from zoo_core.envs.gymnasium_factory import GymnasiumFactory
from zoo_core.envs.wrappers import prepare
from zoo_core.preprocessors.atari import Atari, AtariPixel, AtariRam, PointEpisodes
from zoo_core.preprocessors.choice import choose

pytest.importorskip("ale_py")
STILL = {"noop_max": 0, "fire": False}
FIRE, UP, DOWN = 1, 2, 3


def raw(env_id="PongNoFrameskip-v4", **args):
    return GymnasiumFactory().make(env_id, args)


def game(*chain, env_id="PongNoFrameskip-v4", training=True, **args):
    env, keeper = prepare(raw(env_id, **args), chain, training)
    return env, keeper, env.reset(seed=0)[0]


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v4", "Pong-v0"])
def test_every_kind_of_id_is_recognised_and_skips_four_frames(env_id):
    env = raw(env_id)
    assert choose(env)[0] == "atari"
    env = Atari().wrap(env, training=True)
    first, info = env.reset(seed=0)
    frames = [info["episode_frame_number"]] + [env.step(0)[4]["episode_frame_number"] for _ in range(10)]
    assert np.diff(frames).tolist() == [4] * 10
    assert (first.shape, first.dtype) == ((4, 84, 84), np.uint8)
    assert (first == first[0]).all()


def test_other_environments_get_other_preprocessors():
    assert choose(raw("ALE/Pong-v5", obs_type="ram"))[0] == "atari-ram"
    assert choose(raw("MountainCar-v0"))[0] == "none"
    assert choose(gymnasium.wrappers.ResizeObservation(raw(), (64, 64)))[0] == "none"


def test_a_game_that_is_not_plain_is_refused():
    for env in (raw("CartPole-v1"), raw(continuous=True), game(Atari())[0]):
        with pytest.raises(InputError, match="first in the chain"):
            Atari().wrap(env, training=True)


def test_a_frameskip_argument_is_not_silently_overridden():
    env = raw("ALE/Pong-v5", frameskip=2)
    with pytest.raises(InputError, match=r"frame_skip=2"):
        Atari().wrap(env, training=True)
    env = Atari(frame_skip=2, **STILL).wrap(env, training=True)
    env.reset(seed=0)
    assert env.step(0)[4]["episode_frame_number"] == 2


def test_pixels_and_memory_are_those_of_the_bare_emulator():
    pixels, memory, bare = game(AtariPixel(**STILL))[0], game(AtariRam(**STILL))[0], raw()
    bare.reset(seed=0)
    pooled = 0
    for action in np.random.default_rng(0).integers(6, size=40):
        screens = [bare.step(action)[0][34:194:2, ::2] for _ in range(4)]
        seen = pixels.step(action)[0]
        assert_equal(seen[-1], np.maximum(screens[2], screens[3]))
        assert_equal(memory.step(action)[0][-1], bare.unwrapped.ale.getRAM())
        pooled += (seen[-1] != screens[3]).any()
    assert pooled
    assert (seen.shape, seen.dtype) == ((4, 80, 80, 3), np.uint8)


def test_an_episode_follows_from_its_seed_without_loading_the_game(monkeypatch):
    env = game(AtariRam(), env_id="ALE/Breakout-v5")[0]
    monkeypatch.setattr(env.unwrapped, "load_game", lambda: pytest.fail("the game was loaded again"))
    actions = np.random.default_rng(0).integers(4, size=60)
    plays = [np.array([env.reset(seed=seed)[0]] + [env.step(a)[0] for a in actions]) for seed in (1, 2, 1)]
    assert_equal(plays[0], plays[2])
    assert (plays[0] != plays[1]).any()
    waits = {env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(20)}
    assert len(waits) > 8
    assert waits <= set(range(1, 30))


@pytest.mark.parametrize(("env_id", "share"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_actions_stick_as_often_as_the_id_says(env_id, share):
    given = []
    env = raw(env_id)
    spy = gymnasium.wrappers.TransformAction(env, lambda action: given.append(action) or action, env.action_space)
    env = AtariRam(frame_skip=1, **STILL).wrap(spy, training=True)
    env.reset(seed=0)
    env.step(0)
    for _ in range(1000):
        env.step(DOWN if given[-1] == UP else UP)
    assert np.mean(np.diff(given) == 0) == pytest.approx(share, abs=share / 5)
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0


@pytest.mark.parametrize("training", [True, False])
def test_lives_and_clipping_count_only_in_training_and_never_end_the_game(training):
    env, keeper, _ = game(AtariRam(), env_id="SpaceInvadersNoFrameskip-v4", training=training)
    rewards, boundaries, over = [], [], False
    while not over:
        _, reward, over, _, info = env.step(FIRE)
        rewards.append(reward)
        boundaries += [info["lives"]] * info.get(LEARNING_BOUNDARY, False)
    assert boundaries == ([2, 1] if training else [])
    assert keeper.score >= 5 * np.count_nonzero(rewards) > 0
    assert sum(rewards) == (np.count_nonzero(rewards) if training else keeper.score)


@pytest.mark.parametrize("training", [True, False])
def test_a_point_is_a_boundary_in_training_and_the_game_goes_on(training):
    env, keeper, _ = game(AtariRam(), PointEpisodes(), training=training)
    for _ in range(120):
        _, reward, terminated, truncated, info = env.step(0)
        assert info.get(LEARNING_BOUNDARY, False) == (training and reward != 0)
        assert not terminated
        assert not truncated
    assert keeper.score <= -2
