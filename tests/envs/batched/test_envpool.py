import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_equal

from executors.toy_envs import Walk, source_of, trace
from zoo_core.api import InputError
from zoo_core.envs.batched.envpool import EnvPoolFactory, EnvPoolVectorEnv
from zoo_core.envs.batched.vector import LocalVectorEnv
from zoo_core.preprocessors.basic import RewardClip

pytest.importorskip("envpool")


def pool(env, indices=range(4), **settings):
    opened = source_of(env, EnvPoolFactory(), **settings).open(indices)
    assert isinstance(opened, EnvPoolVectorEnv)
    opened.reset()
    return opened


def test_every_transition_is_one_that_gymnasium_makes():
    env, twin = pool("CartPole-v1", max_episode_steps=20), gymnasium.make("CartPole-v1").unwrapped
    rng, lengths, endings = np.random.default_rng(0), np.zeros(4, int), set()
    for actions in rng.integers(2, size=(150, 4, 1)):
        before = env.observations.copy()
        episodes = env.step(actions)
        lengths += 1
        for row in range(4):
            twin.reset()
            twin.state = before[row]
            successor, reward, terminated, _, _ = twin.step(actions[row, 0])
            np.testing.assert_allclose(env.successors[row], successor, atol=1e-5)
            assert env.rewards[row] == reward
            assert env.truncated[row] == (lengths[row] == 20)
            assert env.terminated[row] == (terminated and lengths[row] < 20)
        ended = env.terminated | env.truncated
        assert_equal(env.resets, ended)
        assert episodes == [(row, lengths[row], lengths[row], {}) for row in np.flatnonzero(ended)]
        assert (abs(env.observations[ended]) <= 0.05).all()
        assert_equal(env.observations[~ended], env.successors[~ended])
        endings.update(env.truncated[ended].tolist())
        lengths[ended] = 0
    assert endings == {True, False}


def test_real_actions_are_scaled_and_whole_number_observations_are_one_hot():
    env, twin = pool("Pendulum-v1", [0]), gymnasium.make("Pendulum-v1").unwrapped
    cosine, sine, speed = env.observations[0]
    twin.state = np.array([np.arctan2(sine, cosine), speed])
    env.step(np.array([[0.5]], np.float32))
    np.testing.assert_allclose(env.successors[0], twin.step([1.0])[0], atol=1e-5)
    assert_equal(pool("FrozenLake-v1").observations, np.eye(16)[[0] * 4])


def test_seeds_attach_to_copies():
    whole = pool("CartPole-v1").observations
    assert len(np.unique(whole, axis=0)) == 4
    assert_equal(pool("CartPole-v1", [2, 3]).observations, whole[2:])
    assert not np.isin(pool("CartPole-v1", seed=4).observations, whole).any()


def test_a_resume_begins_episodes_that_were_not_seen_before():
    env, resumed = pool("CartPole-v1"), pool("CartPole-v1")
    first = env.observations.copy()
    trace(env, 5)
    resumed.load_state_dict(env.state_dict())
    assert resumed.resets.all()
    assert not np.isin(resumed.observations, first).any()
    assert not EnvPoolFactory.restorable


def test_evaluation_uses_gymnasium():
    source = source_of("CartPole-v1", EnvPoolFactory())
    assert isinstance(source.for_evaluation({}).open([0]), LocalVectorEnv)


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        (Walk, {}, "cannot run a Python environment"),
        ("zoo/HiddenVelocityCartPole-v1", {}, "cannot run zoo/Hidden"),
        ("CartPole-v1", {"chain": (RewardClip(),)}, r"cannot apply preprocessors \(RewardClip\)"),
        ("CartPole-v1", {"sutton_barto_reward": True}, "with the arguments.*sutton_barto_reward"),
        ("CartPole-v1", {"info_keys": ("speed",)}, "info values.*speed"),
    ],
)
def test_what_it_cannot_honour_is_refused(env, settings, reason):
    with pytest.raises(InputError, match=f"{reason}.*out --env-factory envpool"):
        pool(env, **settings)
