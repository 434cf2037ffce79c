import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_equal

from executors.toy_envs import shown, source_of, trace
from zoo_core.api import EnvRequest, InputError, RunError
from zoo_core.envs.batched.ale import AleFactory, AleVectorEnv, suits
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.preprocessors.actions import ActionSubset
from zoo_core.preprocessors.atari import Atari, AtariPixel, PointEpisodes
from zoo_core.preprocessors.basic import RewardScale
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.run import plan_run

pytest.importorskip("ale_py")


def opened(source, indices=(0,), native=True):
    env = source.open(indices, native=native)
    assert isinstance(env, AleVectorEnv if native else LocalVectorEnv)
    env.reset()
    return env


@pytest.mark.parametrize(
    ("env_id", "chain", "args", "steps"),
    [
        ("SpaceInvadersNoFrameskip-v4", (Atari(noop_max=0),), {}, 900),
        ("Breakout-v4", (Atari(noop_max=0, frame_skip=3, frames=2, life_loss=False),), {}, 400),
        (
            "ALE/Pong-v5",
            (Atari(noop_max=0, fire=False, size=42), PointEpisodes(), ActionSubset(actions=(0, 2, 3))),
            {"repeat_action_probability": 0.0, "max_num_frames_per_episode": 600},
            200,
        ),
    ],
)
def test_the_native_batch_shows_what_the_wrappers_show(env_id, chain, args, steps):
    source = source_of(env_id, AleFactory(), chain=chain, **args)
    native, wrapped = opened(source), opened(source, native=False)
    assert_equal(shown(native), shown(wrapped))
    games, boundaries = [], 0
    for actions in np.random.default_rng(0).integers(source.spaces.action.options, size=(steps, 1, 1)):
        ended = native.step(actions)
        assert ended == wrapped.step(actions)
        ours, theirs = shown(native), shown(wrapped)
        if ended:  # the vector class does not look at the screen on the frame that ends a game
            ours["successors"], theirs["successors"] = ours["successors"][:, :-1], theirs["successors"][:, :-1]
        assert_equal(ours, theirs)
        boundaries += native.terminated[0] and not ended
        games += ended
        if games and not ended:
            break
    assert games
    assert (boundaries >= 2) == chain[0].life_loss


def test_the_native_batch_keeps_the_sticky_actions_of_the_id():
    def copies_agree(env_id):
        env = opened(source_of(env_id, AleFactory(), chain=(Atari(noop_max=0),)), (0, 1))
        for step in range(30):
            env.step(np.full((2, 1), 2 + step % 2))
        return np.array_equal(*env.observations)

    assert copies_agree("PongNoFrameskip-v4")
    assert not copies_agree("ALE/Pong-v5")


def test_seeds_attach_to_copies_and_a_resume_begins_other_games():
    source = source_of("ALE/Breakout-v5", AleFactory(), chain=(Atari(),))
    both, second = opened(source, (0, 1)), opened(source, (1,))

    def play(env):
        for step in range(40):
            env.step(np.full((env.rows, 1), 1 + step % 3))
        return env.observations.copy()

    first_games = play(both)
    assert_equal(play(second)[0], first_games[1])
    both.load_state_dict(both.state_dict())
    assert both.resets.all()
    assert (play(both) != first_games).any()
    for action in (-1, 4):
        with pytest.raises(RunError, match="from 0 to 3"):
            second.step(np.array([[action]]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"preprocessors": None}, "any chain but"),
        ({"preprocessors": (AtariPixel(),)}, "any chain but"),
        ({"preprocessors": (Atari(), RewardScale())}, "any chain but"),
        ({"args": {"mode": 1}}, "mode"),
        ({"env": lambda: None}, "plain id"),
        ({"info_keys": ("lives",)}, "lives"),
    ],
)
def test_what_the_native_batch_cannot_honour_is_left_to_the_wrappers(change, reason):
    request = EnvRequest("ALE/Pong-v5", preprocessors=(Atari(),))
    assert suits(request)
    request = dataclasses.replace(request, **change)
    assert not suits(request)
    with pytest.raises(InputError, match=f"{reason}.*--env-factory gymnasium"):
        AleFactory().make_batch(request, None, [0], 0)


def test_single_games_come_back_in_mid_episode(caplog):
    source = source_of("ALE/Breakout-v5", chain=(Atari(),), max_num_frames_per_episode=200)
    env, restored = opened(source, native=False), source.open([0])
    trace(env, 130)
    restored.load_state_dict(env.state_dict())
    assert not restored.resets.any()
    assert not caplog.records
    assert_equal(trace(restored, 80, seed=1), trace(env, 80, seed=1))


@pytest.mark.parametrize(
    ("algorithm", "env_id", "preset"),
    [("dqn", "ALE/Pong-v5", "pong"), ("dqn", "Breakout-v4", "atari"), ("ppo", "ALE/Pong-v5", "atari")],
)
def test_a_game_needs_no_flags(algorithm, env_id, preset):
    plan = plan_run(RunSettings.parse({"algorithm": algorithm, "env": env_id})).first_body
    assert (plan.settings.preset, plan.settings.env_factory, plan.settings.workers) == (preset, "ale", 1)
    assert plan.source.spaces.observation.frames == 4
    assert "--env-factory gymnasium" in plan.notes[-1]


@pytest.mark.parametrize(
    ("settings", "preset", "shape"),
    [
        ({"env_args": {"obs_type": "ram"}}, "atari-ram", (512,)),
        ({"preprocess": ["atari-pixel"]}, "atari", (12, 80, 80)),
    ],
)
def test_the_pong_preset_gives_way_to_another_view_of_the_game(settings, preset, shape):
    plan = plan_run(RunSettings.parse({"algorithm": "dqn", "env": "ALE/Pong-v5", **settings})).first_body
    assert (plan.settings.preset, plan.settings.env_factory) == (preset, "gymnasium")
    layout = plan.source.spaces.observation
    assert (layout.shape, layout.dtype, layout.frames) == (shape, "uint8", 4)
