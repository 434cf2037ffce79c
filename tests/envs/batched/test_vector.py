import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from small_envs import AnySpaces, Counter, Drift, first_action, opened, source_of
from zoo_core.api import LEARNING_BOUNDARY, InputError, RunError
from zoo_core.envs.batched import vector as vector_module


def test_the_true_successor_is_kept_apart_from_the_reset():
    env = opened(Counter, length=2, info_keys=("success",))
    assert env.step(first_action(env)) == []
    (episode,) = env.step(first_action(env))
    assert (env.successors.tolist(), env.observations.tolist()) == ([[0, 2]], [[1, 0]])
    assert (env.terminated[0], env.truncated[0], env.resets[0]) == (False, True, True)
    assert episode == (0, 2.0, 2, {"success": 1.0})
    env.step(first_action(env))
    assert (env.truncated[0], env.resets[0]) == (False, False)


def test_terminated_wins_over_truncated():
    env = opened(Counter, length=1, ending="both")
    env.step(first_action(env))
    assert (env.terminated[0], env.truncated[0]) == (True, False)


def test_a_learning_boundary_is_no_reset_and_the_score_stays_raw():
    class Lives(Counter):
        def step(self, action):
            return *super().step(action)[:4], {LEARNING_BOUNDARY: self.array[1] == 1}

    env = opened(Lives, "reward-clip", length=2, reward=7.0)
    assert env.step(first_action(env)) == []
    assert (env.terminated[0], env.resets[0], env.rewards[0], env.observations.tolist()) == (True, False, 1, [[0, 1]])
    assert env.step(first_action(env))[0].score == 14


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_non_finite_value_names_copy_step_and_field(field, bad):
    env = opened(Counter, "reward-clip", copies=2, length=99)
    for _ in range(6):
        env.step(first_action(env))
    faulty = env._copies[1].env.unwrapped
    if field == "reward":
        faulty.reward = bad
    else:
        faulty.array[0] = bad
    with pytest.raises(
        RunError, match=rf"copy 1 of Counter, at step 7 of its episode, gave an? {field} that is NaN or infinite"
    ):
        env.step(first_action(env))


def test_seeds_belong_to_copies_and_runs_share_none():
    def starts(seed, indices):
        env = source_of(Drift, seed=seed).open(indices)
        env.reset()
        return env.observations[:, 0].tolist()

    assert starts(0, [0, 1, 2])[2:] == starts(0, [2])
    assert len({*starts(0, range(4)), *starts(1, range(4))}) == 8


def test_played_rows_go_inactive():
    env = source_of(Counter, length=2).open(range(3))
    env.play([5, 6])
    env.step(first_action(env))
    assert env.active.tolist() == [True, True, False]
    assert [episode.row for episode in env.step(first_action(env))] == [0, 1]
    assert not env.active.any()
    env.play([5])
    env.step(first_action(env))
    assert env.abandon() == [(0, 1.0, 1, {})]


@pytest.mark.parametrize("where", ["info", "observation"])
def test_masks_are_found_and_narrowed_by_a_subset(where):
    def make():
        return AnySpaces(spaces.Discrete(2), spaces.Discrete(4, start=-1), mask=where)

    env = opened(make, "action-subset(actions=[2, 0, -1])", "frame-stack(frames=2)")
    assert env.spaces.observation.shape == (4,)
    assert env.masks[0].tolist() == env._copies[0].env.unwrapped.allowed[[3, 1, 0]].astype(bool).tolist()


def test_a_mask_that_allows_nothing_is_refused():
    class Stuck(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": [0, 0]}

    with pytest.raises(InputError, match="allows no action"):
        source_of(Stuck)


class FourValues(Counter):
    def step(self, action):
        return self.array, 0.0, False, {}


class NoSeed(Counter):
    def reset(self):
        return self.array


class WrongShape(Counter):
    observation_space = spaces.Box(0, 1, (3,))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (FourValues, "returns four values from step.*terminated, truncated"),
        (lambda: gymnasium.wrappers.TimeLimit(FourValues(), 5), "returns four values from step"),
        (NoSeed, "takes no seed"),
        (WrongShape, "does not fit its space"),
        (Counter(), "Pass its class"),
        (dict, "gave a dict"),
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("no_such_module:Thing-v0", "Could not import no_such_module"),
        ("my_env.py", "my_env.py:NAME"),
    ],
)
def test_a_bad_environment_gets_one_message(env, message):
    with pytest.raises(InputError, match=message):
        source_of(env)


@pytest.mark.parametrize("form", ["small_envs:Drift", "{file}:make", "{file}:Made-v0", "gymnasium.envs:CartPole-v1"])
def test_every_form_of_env(form, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "import gymnasium\nfrom small_envs import Drift\ndef make(): return Drift()\n"
        "if 'Made-v0' not in gymnasium.registry: gymnasium.register('Made-v0', make)"
    )
    assert source_of(form.format(file=file)).spaces.action.kind == "discrete"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[atari\]"'):
        source_of("ALE/NotInstalled-v5")


class World(Drift):
    """Keeps a counter across resets, so that only a snapshot can restore it."""

    age = 0

    def step(self, action):
        self.age += 1
        self.position += self.age / 1000
        return super().step(action)


class SavedWorld(World):
    def state_dict(self):
        return {"age": self.age, "position": self.position, "left": self.left}

    def load_state_dict(self, state):
        vars(self).update(state)


def restored_twin(make, *preprocess):
    env, twin = (opened(make, *preprocess, copies=2) for _ in range(2))
    rng = np.random.default_rng(0)
    for _ in range(23):
        env.step(rng.integers(2, size=(2, 1)))
    twin.load_state_dict(env.state_dict())
    return env, twin


@pytest.mark.parametrize("make", [Drift, SavedWorld, "CartPole-v1", "FrozenLake-v1"])
def test_copies_come_back_in_mid_episode(make):
    env, twin = restored_twin(make, "frame-stack", "time-limit(steps=9)")
    assert not twin.resets.any()
    for _ in range(30):
        assert env.step(first_action(env)) == twin.step(first_action(twin))
        assert np.array_equal(env.observations, twin.observations)


@pytest.mark.parametrize(("make", "cap"), [(World, 1000), (Drift, 0)])
def test_a_copy_that_cannot_come_back_says_so(make, cap, caplog, monkeypatch):
    monkeypatch.setattr(vector_module, "MAX_LOGGED_ACTIONS", cap)
    with caplog.at_level(logging.WARNING, "zoo"):
        _, twin = restored_twin(make)
    assert twin.resets.any()
    assert "begin new episodes" in caplog.text
    assert ("over 0 actions" in caplog.text, "did not come back" in caplog.text) == (cap == 0, cap != 0)
