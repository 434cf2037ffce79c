import contextlib
import dataclasses
import functools
import tomllib

import gymnasium
import numpy as np
import pytest

import zoo_core
from small_worlds import Comings, Guessing, Nim
from tiny_runs import CONTINUOUS_ONLY, EVERY, OFFLINE, TINY, outcome, rewind
from zoo_core.accel import Accelerator
from zoo_core.api import InputError, Policy, Preprocessor, RunError, Stateful
from zoo_core.envs.actions import random_actions
from zoo_core.experience import LocalCollector
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings
from zoo_core.storage.checkpoints import read_state, write_state
from zoo_es.foraging import Foraging

SMALL_FORAGING = functools.partial(Foraging, population=5, size=12, food=4, ponds=2, hunger=4, thirst=6)
QUIET = {"preset": "none", "tensorboard": False, "eval_episodes": 2, "eval_max_steps": 20}


def source_of(env, **settings):
    return examine_env(RunSettings.parse({"env": env, **settings})).source


class Counting(Policy):
    """Its memory is the number of steps that it has taken."""

    state_size = 1

    def forward(self, observations, masks, state, noise):
        return (state * 0).long(), state + 1


def trajectories(rollout):
    """For each row, the lists of (observation, reward, successor, ending) between resets."""
    found = []
    for row in range(rollout.active.shape[1]):
        steps = []
        for t in np.flatnonzero(rollout.active[:, row]):
            ending = "died" if rollout.terminated[t, row] else "cut" if rollout.truncated[t, row] else ""
            assert rollout.states[t, row] == len(steps)
            seen, led_to = rollout.observations[t, row].tolist(), rollout.successors[t, row].tolist()
            steps.append((seen, rollout.rewards[t, row], led_to, ending))
            if rollout.resets[t, row]:
                found.append(steps)
                steps = []
    return found


def life(number, start, end, ending):
    return [([number, t], 10 * number + t + 1, [number, t + 1], ending * (t + 1 == end)) for t in range(start, end)]


@pytest.mark.parametrize("listed", [True, False])
def test_a_death_a_birth_and_a_cut_off_give_one_trajectory_for_each_copy_episode_and_agent(listed):
    source = source_of(Comings, env_args={"listed": listed})
    env, policy = source.open(range(2)), Counting(None, source.spaces)
    rollout = LocalCollector(env, policy, Accelerator(enabled=False), np.random.default_rng(0)).collect(10)
    lives = [life(1, 0, 2, "died"), life(2, 0, 5, "cut"), life(3, 3, 5, "cut")]
    assert sorted(trajectories(rollout)) == sorted(lives * 4)
    assert sorted((episode.score, episode.length) for episode in rollout.episodes) == sorted(
        [(23, 2), (115, 5), (69, 2)] * 4
    )
    assert rollout.env_steps == 20


def test_each_body_has_preprocessors_of_its_own():
    with contextlib.closing(source_of(Comings, preprocess="frame-stack(frames=2),reward-scale").open([0])) as env:
        env.reset()
        for _ in range(3):
            env.step(np.zeros((env.rows, 1), np.int64))
        assert env.observations[env.active].tolist() == [[3, 3, 3, 3], [2, 2, 2, 3]]
        assert env.rewards[1] == pytest.approx(2.3)


def test_a_time_limit_cuts_the_whole_world_off():
    env = source_of(Comings, preprocess="time-limit(steps=4)").open([0])
    env.play([0])
    episodes = [episode for _ in range(4) for episode in env.step(np.zeros((3, 1), np.int64))]
    assert [episode.length for episode in episodes] == [2, 1, 4]
    assert env.truncated.tolist() == [True, True, False]
    assert not env.active.any()


def test_actions_reach_the_world_as_the_preprocessors_make_them():
    class Recorded(Guessing):
        def step(self, actions):
            played.append(actions)
            return super().step(actions)

    played = []
    env = source_of(Recorded, ids="seeker_*", preprocess="action-subset(actions=[2, 1])").open([0])
    env.reset()
    env.step(np.array([[0], [1]]))
    assert (played[-1]["seeker_0"], played[-1]["seeker_1"]) == (2, 1)


class Delayed(Stateful, gymnasium.Wrapper):
    """Plays the action before the one that it is given, and pays for each time that an action has passed through."""

    saved = ("last", "count")
    last = count = 0

    def step(self, action):
        action, self.last, self.count = self.last, int(action), self.count + 1
        observation, _, *rest = self.env.step(action)
        return observation, self.count + action / 2, *rest


class Delay(Preprocessor):
    def wrap(self, env, *, training):
        return Delayed(env)


class LongNim(Stateful, Nim):
    """Has snapshots, and takes any move."""

    saved = ("agents", "left", "agent_selection", "_cumulative_rewards", "terminations", "truncations", "infos")

    def __init__(self):
        super().__init__(stones=60)


@pytest.mark.parametrize(("world", "settings"), [(Guessing, {"ids": "seeker_*"}), (LongNim, {})])
def test_a_wrapper_sees_each_step_once(world, settings):
    env, rewards = source_of(world, preprocess=[Delay()], **settings).open([0]), []
    env.reset()
    for action in (1, 0, 1, 1):
        env.step(np.full((env.rows, 1), action))
        rewards += set(env.rewards.tolist())
    assert rewards == [1, 2.5, 3, 4.5]


def test_sticky_actions_stick_as_often_as_asked():
    class Sticky(Preprocessor):
        def wrap(self, env, *, training):
            return gymnasium.wrappers.StickyAction(env, 0.25)

    class Recorded(Guessing):
        def step(self, actions):
            played.append(actions["hider_0"])
            return super().step(actions)

    played = []
    env = source_of(Recorded, ids="hider_0", env_args={"rounds": 2000}, preprocess=[Sticky()]).open([0])
    env.reset()
    for _ in range(1500):
        env.step(np.array([[(played[-1] + 1) % 3 if played else 0]]))
    assert np.mean(np.diff(played) == 0) == pytest.approx(0.25, abs=0.04)


def test_a_snapshot_holds_the_step_that_a_rival_is_in_the_middle_of(tmp_path):
    class Rival:
        state_size = 0

        def act(self, observations, masks, state, rng):
            return observations.argmax(1)[:, None] // 2 % 2, state

    def play(env, steps):
        return [(env.step(np.zeros((4, 1), np.int64)), env.observations.argmax(1).tolist()) for _ in range(steps)]

    source = dataclasses.replace(source_of(LongNim, preprocess=[Delay()]), rival=Rival())
    original, restored = source.open(range(4)), source.open(range(4))
    original.reset()
    play(original, 3)
    write_state(tmp_path / "state.zip", original.state_dict())
    restored.load_state_dict(read_state(tmp_path / "state.zip"))
    assert play(restored, 6) == play(original, 6)
    np.testing.assert_equal(restored.state_dict(), original.state_dict())


def test_a_preprocessor_that_skips_frames_is_refused():
    class Skip(Preprocessor):
        def wrap(self, env, *, training):
            return gymnasium.wrappers.MaxAndSkipObservation(env, 2)

    env = source_of(Comings, preprocess=[Skip()]).open([0])
    env.reset()
    with pytest.raises(InputError, match="skips or repeats steps"):
        env.step(np.zeros((3, 1), np.int64))


def test_too_many_agents_name_the_flag():
    with pytest.raises(RunError, match=r"more than 1 agents are alive at once\. Raise --max-agents"):
        source_of(Comings, max_agents=1).open([0]).reset()


def test_in_a_turn_based_game_the_policy_takes_either_seat_and_sees_only_its_turns():
    env, rng = source_of(Nim).open(range(8)), np.random.default_rng(0)
    env.reset()
    assert env.rows == 8
    assert {7} < set(env.observations.argmax(1)) <= {5, 6, 7}
    for _ in range(30):
        before, actions = env.observations.argmax(1), random_actions(env.spaces.action, 8, env.masks, rng)
        episodes = env.step(actions)
        left, after = before - actions[:, 0] - 1, env.successors.argmax(1)
        assert (np.isin(left - after, [1, 2]) | (left == 0)).all()
        assert env.rewards.tolist() == np.where(left == 0, 1, np.where(after == 0, -1, 0)).tolist()
        assert [episode.row for episode in episodes] == np.flatnonzero(after == 0).tolist()


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        (Comings, {}),
        (Guessing, {"ids": "hider_0"}),
        (Nim, {}),
        (SMALL_FORAGING, {"preprocess": "frame-stack(frames=2),time-limit(steps=9)"}),
    ],
)
@pytest.mark.parametrize("steps", [1, 3, 8])
def test_a_restored_world_goes_on_as_the_original_does(tmp_path, world, settings, steps):
    def play(env, count):
        rng, shown = np.random.default_rng(count), []
        for _ in range(count):
            episodes = env.step(random_actions(env.spaces.action, env.rows, env.masks, rng))
            arrays = (env.observations, env.successors, env.rewards, env.active, env.terminated, env.truncated)
            shown.append([episodes, *(array.tolist() for array in arrays)])
        return shown

    original, restored = (source_of(world, **settings).open(range(2)) for _ in range(2))
    original.reset()
    play(original, steps)
    write_state(tmp_path / "state.zip", original.state_dict())
    restored.load_state_dict(read_state(tmp_path / "state.zip"))
    assert not restored.resets.any()
    assert play(restored, 12) == play(original, 12)


def test_a_world_that_ignores_its_seed_begins_new_episodes_and_says_so(caplog):
    class Unseeded(Guessing):
        def reset(self, seed=None, options=None):
            return super().reset(next(seeds))

    seeds = iter(range(100))
    original, restored = (source_of(Unseeded, ids="seeker_*").open([0]) for _ in range(2))
    original.reset()
    restored.load_state_dict(original.state_dict())
    assert restored.resets.all()
    assert restored.active.all()
    assert "did not come back" in caplog.text


@pytest.mark.parametrize("world", [Comings, Nim])
@pytest.mark.parametrize("algorithm", [each for each in EVERY if each.values[0] not in CONTINUOUS_ONLY + OFFLINE])
def test_every_algorithm_trains_a_shared_policy_and_resumes_exactly(tmp_path, algorithm, world):
    steps = 600 if "buffer_size" in TINY[algorithm] else 200  # one of its steps is a long stretch
    settings = {**QUIET, "config": TINY[algorithm], "steps": steps, "workers": 1, "eval_every": 100}
    whole = zoo_core.train(
        algorithm, world, out=tmp_path / "a", checkpoint_every=90, keep_checkpoints="all", **settings
    )
    expected = outcome(whole.run_dir)
    rewind(whole.run_dir)
    zoo_core.resume(whole.run_dir, env=world)
    assert outcome(whole.run_dir) == expected
    assert whole.updates > 0


@pytest.mark.slow
def test_workers_change_nothing(tmp_path):
    settings = {**QUIET, "config": TINY["ppo"], "steps": 64, "ids": "seeker_*"}
    one, two = (zoo_core.train("ppo", Guessing, out=tmp_path / str(n), workers=n, **settings) for n in (1, 2))
    assert outcome(one.run_dir) == outcome(two.run_dir)


def test_self_play_finds_the_winning_moves_of_nim(tmp_path):
    config = {"num_envs": 16, "rollout_steps": 16, "learning_rate": 0.01}
    run = zoo_core.train("ppo", Nim, out=tmp_path, steps=5_000, config=config, **QUIET)
    agent = zoo_core.load_policy(run.run_dir)
    taken = {left: agent.act(left, {"action_mask": [1, left > 1]}) + 1 for left in (1, 2, 4, 5, 7)}
    assert taken == {left: left % 3 for left in taken}


def test_unlike_agents_are_refused_with_a_spec_that_works(tmp_path):
    with pytest.raises(InputError, match="spaces differ") as refusal:
        zoo_core.train("ppo", "small_worlds:Guessing", env_args={"rounds": 2}, out=tmp_path / "refused")
    spec = tomllib.loads(str(refusal.value).partition("\n")[2])
    assert [agent["ids"] for agent in spec["agents"]] == [["seeker_*"], ["hider_*"]]
    run = zoo_core.train(**spec, **QUIET, config=TINY["pg"], steps=16, out=tmp_path / "run")
    assert zoo_core.evaluate(run.run_dir).lengths == [2] * 60


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Guessing, {"ids": "finder_*"}, "No agent's id matches 'finder_\\*'. The ids are seeker_0, seeker_1, hider_0"),
        ("CartPole-v1", {"ids": "a"}, "chooses among the agents of a multi-agent environment"),
        ("CartPole-v1", {"env_factory": "pettingzoo"}, "is a Gymnasium environment"),
        (Nim, {"env_factory": "gymnasium"}, "This is a PettingZoo environment"),
        ("mpe2.simple_spread_v1:parallel_env", {}, "Did you mean 'mpe2.simple_spread_v"),
    ],
)
def test_mistakes_are_named(env, settings, message):
    with pytest.raises(InputError, match=message):
        source_of(env, **settings)


def test_pettingzoos_own_ids_work():
    assert source_of("classic/tictactoe-v3").plays_itself
    assert source_of("mpe/simple_spread-v4").open([0]).rows == 3


@pytest.mark.slow
def test_self_play_seldom_loses_tic_tac_toe_to_chance(tmp_path):
    zoo_core.train("ppo", "classic/tictactoe-v3", steps=60_000, eval_every=0, threads=1, out=tmp_path)
    assert np.mean(np.array(zoo_core.evaluate(tmp_path, episodes=1_000).returns) < 0) < 0.05


def test_evaluation_may_have_more_agents_than_training():
    assert source_of(SMALL_FORAGING).for_evaluation({"population": 9}).open([0]).rows == 9


def test_ids_may_hold_a_character_class():
    assert source_of(Guessing, ids="seeker_[01]").ids == ("seeker_0", "seeker_1")
