"""What we write, as Minari itself reads it."""

import functools
import json

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import zoo_core
from dataset_worlds import COMPOSITE, NESTED, counting, planned
from saved_policy_worlds import CHOICE, VECTOR, Sampled, make_lively, short_run
from small_envs import Counter
from zoo_core.api import InputError
from zoo_core.cli.app import app


def episodes_in(folder):
    return list(minari.MinariDataset(folder / "data").iterate_episodes())


def test_the_command_records_a_function_and_minari_opens_it(tmp_path):
    (tmp_path / "my rules.py").write_text("def lean(observation):\n    return int(observation[2] > 0)\n")
    arguments = [f"{tmp_path}/my rules.py:lean", "--env", "CartPole-v1", "--episodes", "3", "--json"]
    shown = json.loads(CliRunner().invoke(app, ["record", *arguments, "--out", str(tmp_path / "my demos")]).stdout)
    dataset = minari.MinariDataset(tmp_path / "my demos" / "data")
    assert (dataset.spec.dataset_id, dataset.total_steps) == ("my-demos-v0", sum(shown["lengths"]))
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    for episode, score in zip(dataset, shown["returns"], strict=True):
        assert episode.actions.tolist() == (episode.observations[:-1, 2] > 0).tolist()
        assert episode.rewards.sum() == score
        assert episode.terminations.tolist() == [False] * (len(episode) - 1) + [True]
    assert len(set(shown["returns"])) > 1


def test_nested_spaces_images_and_masks_are_stored_exactly(tmp_path):
    seen, env = [], functools.partial(Sampled, NESTED, COMPOSITE, 3, length=5)

    def policy(observation, info):
        seen.append((observation, info["action_mask"]))
        return {"force": [1.5, len(seen) / 2 + 1], "gear": int(info["action_mask"].argmax()) - 1}

    (episode,) = episodes_in(zoo_core.record(policy, env, episodes=1, out=tmp_path).path)
    for step, (observation, mask) in enumerate(seen):
        np.testing.assert_equal(episode.observations["camera"][step], observation["camera"])
        np.testing.assert_equal([part[step] for part in episode.observations["more"]], list(observation["more"]))
        np.testing.assert_equal(episode.infos["action_mask"][step], mask)
    assert episode.actions["force"][:, 1].tolist() == [1.5, 2, 2.5, 3, 3.5]


def test_an_array_that_the_environment_reuses_is_copied(tmp_path):
    (episode,) = episodes_in(zoo_core.record("random", Counter, episodes=1, out=tmp_path).path)
    assert episode.observations[:, 1].tolist() == [0, 1, 2, 3]
    assert (episode.terminations.any(), episode.truncations.tolist()) == (False, [False, False, True])


@pytest.mark.slow
def test_a_saved_policy_is_recorded_beneath_its_preprocessors(tmp_path):
    env, chain = functools.partial(Sampled, VECTOR, spaces.Box(0, 4, (1,))), "frame-stack,bin-actions,reward-scale"
    policy = make_lively(short_run(tmp_path / "run", env, preprocess=chain))
    (episode,) = episodes_in(zoo_core.record(policy, env, episodes=1, out=tmp_path / "data").path)
    assert episode.observations.shape == (13, 3)
    assert {0, 1, 2, 3, 4} >= set(episode.actions.ravel()) != {episode.actions[0, 0]}
    assert episode.rewards.tolist() == episode.actions.ravel().tolist()


def test_a_seed_repeats_and_appending_plays_new_episodes(tmp_path):
    record = functools.partial(zoo_core.record, "random", "Pendulum-v1", episodes=2, max_steps=3)
    first, again, other = record(out=tmp_path / "a"), record(out=tmp_path / "b"), record(out=tmp_path / "c", seed=1)
    assert first.returns == again.returns != other.returns
    with pytest.raises(InputError, match="add to it with `append`"):
        record(out=first)
    with pytest.raises(InputError, match="does not fit"):
        zoo_core.record("random", "CartPole-v1", episodes=1, out=first, append=True)
    more = record(out=first, append=True)
    assert [episode.rewards.sum() for episode in episodes_in(first.path)] == [*first.returns, *more.returns]
    assert not set(more.returns) & set(first.returns)


def test_the_episodes_before_a_failure_are_kept(tmp_path):
    actions = iter([0] * 7 + [5])
    with pytest.raises(InputError, match=r"episode 2, step 1: the action holds 5, outside Discrete\(2\)"):
        zoo_core.record(lambda _: next(actions), Counter, episodes=9, out=tmp_path / "a")
    assert len(episodes_in(tmp_path / "a")) == 2
    with pytest.raises(ZeroDivisionError):
        zoo_core.record(lambda _: 1 / 0, Counter, episodes=9, out=tmp_path / "b" / "c")
    assert not (tmp_path / "b").exists()


@pytest.mark.slow
def test_an_atari_pipeline_is_not_passed_off_as_the_raw_game(tmp_path):
    run = short_run(tmp_path / "run", "ALE/Pong-v5", steps=16, env_factory="gymnasium", preprocess="atari-ram")
    with pytest.raises(InputError, match="raw steps are not those of the environment"):
        zoo_core.record(run, episodes=1, out=tmp_path / "data")


def test_arrays_with_final_observations(tmp_path):
    first, second, _ = episodes_in(counting(tmp_path))
    assert second.observations.tolist() == [[1, step] for step in range(5)]
    assert second.rewards.tolist() == [4, 5, 6, 7]
    assert [first.terminations[-1], first.truncations[-1], second.terminations[-1], second.truncations[-1]] == [
        1,
        0,
        0,
        1,
    ]


def test_a_cut_off_step_with_no_known_successor_is_dropped(tmp_path):
    folder = zoo_core.create_dataset(
        tmp_path, np.arange(5.0)[:, None], [0, 1, 2, 0, 1], [1, 2, 3, 4, 5], [0, 1, 0, 0, 0]
    )
    ended, cut = episodes_in(folder)
    assert (ended.observations.ravel().tolist(), ended.rewards.tolist()) == ([0, 1, 1], [1, 2])
    assert (cut.observations.ravel().tolist(), cut.rewards.tolist(), cut.truncations[-1]) == ([2, 3, 4], [3, 4], True)
    assert minari.MinariDataset(folder / "data").action_space == spaces.Discrete(3)


def test_a_jump_in_the_successors_ends_an_episode(tmp_path, caplog):
    rows, following = [{"x": [value]} for value in (0.0, 1.0, 7.0)], {"x": [[1.0], [2.0], [8.0]]}
    folder = zoo_core.create_dataset(tmp_path, rows, [0, 1, 0], [1, 1, 1], [0, 0, 1], next_observations=following)
    assert [episode.observations["x"].ravel().tolist() for episode in episodes_in(folder)] == [[0, 1, 2], [7, 8]]
    assert "first is in row 1" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, 0, 0, np.nan]}, "row 2, episode 1, step 1: the reward holds nan"),
        ({"actions": [0, 2, 0, 0]}, "episode 0, step 1: the action holds 2, outside"),
        ({"actions": [0, 0.5, 0, 0]}, "episode 0, step 1: the action holds 0.5, which is not a whole number"),
        ({"actions": [0, 0, 0]}, "`actions` has 3 rows, and not 4"),
        ({"observations": np.zeros((4, 2))}, r"step 0: the observation has the shape \(2,\), and its space has \(3,\)"),
        ({"terminations": [0, 2, 0, 1]}, "`terminations` must hold True or 1"),
        ({"masks": [[1, 1, 1]] * 3 + [[1, 0, 1]]}, "episode 1, step 1: the action is one that its action_mask forbids"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_written(tmp_path, change, message):
    arrays = {"observations": np.zeros((4, 3)), "actions": [0] * 4, "rewards": [0] * 4, "terminations": [0, 1, 0, 1]}
    with pytest.raises(InputError, match=message):
        zoo_core.create_dataset(tmp_path / "data", **arrays | change, observation_space=VECTOR, action_space=CHOICE)
    assert not list(tmp_path.iterdir())


def test_arrays_take_the_spaces_of_an_environment(tmp_path):
    folder = zoo_core.create_dataset(tmp_path, np.zeros((2, 3)), [0.5, 1], [0, 0], [0, 1], env="Pendulum-v1")
    assert minari.MinariDataset(folder / "data").action_space == gymnasium.make("Pendulum-v1").action_space


def test_a_recording_knows_an_environment_that_has_no_id(tmp_path, caplog):
    def windy(wind=0):
        return Sampled()

    data = zoo_core.record("random", windy, env_args={"wind": 2}, episodes=1, out=tmp_path)
    planned(data, windy, env_args={"wind": 2})
    assert "was recorded" not in caplog.text
    planned(data, windy)
    assert "the argument 'wind' 2, and in this run it is unset" in caplog.text
    planned(data, Sampled)
    assert "recorded in 'windy', and this run's environment is Sampled" in caplog.text


@pytest.mark.parametrize(("truncations", "warns"), [(None, True), ([0, 0, 0], True), ([0, 0, 1], False)])
def test_arrays_with_no_ending_get_a_warning(tmp_path, caplog, truncations, warns):
    zoo_core.create_dataset(tmp_path, np.zeros((3, 1)), [0, 1, 0], [1, 1, 1], [0, 0, 0], truncations)
    assert ("No step ends an episode" in caplog.text) == warns
