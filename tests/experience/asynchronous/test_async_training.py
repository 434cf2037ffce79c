"""Whole runs with `asynchronous`, and the pieces that must follow a row from one column to another."""

import json

import numpy as np
import pytest
from numpy.testing import assert_equal

import zoo_core
from paced_workers import Odometer, Paced
from replay_worlds import SCALAR, chain
from small_worlds import Comings
from tiny_runs import TINY, contents, lines_of, outcome, rewind, trained
from zoo_core.api import InputError
from zoo_core.envs.goals.bit_flipping import BitFlipping
from zoo_core.experience import Replay, ReplayConfig, RewardScaler
from zoo_core.experience.asynchronous.rollout import side_by_side, stamped
from zoo_core.settings.run import RunSettings
from zoo_core.training.planning.run import plan_run

DQN = TINY["dqn"] | {"asynchronous": True, "num_envs": 3, "fragment_steps": 5, "buffer_size": 1000}
UNEVEN = {"executor": Paced, "workers": 3, "accel": False}


def batch_of(*columns):
    return side_by_side([stamped(rollout, 0, slice(row, row + 1)) for row, rollout in columns])


def stateless(rollout):
    rollout.states = rollout.successor_states = np.zeros((len(rollout.rewards), 1, 0), np.float32)
    return rollout


def shuffled_batches():
    """Row 1 is paid 1, 2, 4, 8, 16 and 32 in one episode, and row 0 is paid 100 twice."""
    first, second = stateless(chain([1, 2])), stateless(chain([4, 8], start=2))
    third, other = stateless(chain([16, 32], start=4, terminated=[1])), stateless(chain([100, 100], start=50))
    return batch_of((1, first), (1, second)), batch_of((1, third), (0, other))


def test_replay_links_a_rows_steps_across_columns_and_batches():
    config = ReplayConfig(n_step=3, gamma=1, buffer_size=20)
    replay = Replay(config, SCALAR, 2, np.random.default_rng(0), episodes=True)
    for batch in shuffled_batches():
        replay.add(batch)
    drawn = replay.sample(200)
    found = dict(zip(drawn.observations[:, 0].tolist(), drawn.returns.tolist(), strict=True))
    assert found == {0: 7, 1: 14, 2: 28, 3: 56, 4: 48, 5: 32, 50: 200, 51: 100}
    assert replay.sample_episodes(1).rewards[:, 0].tolist() == [1, 2, 4, 8, 16, 32]


def test_the_reward_scaler_follows_a_rows_return():
    scaler, (first, second) = RewardScaler(2, gamma=1), shuffled_batches()
    scaler(first)
    assert scaler.returns.tolist() == [0, 15]
    scaler(second)
    assert scaler.returns.tolist() == [200, 0]
    assert scaler.moments[1] == pytest.approx(np.mean([1, 3, 7, 15, 31, 63, 100, 200]))


@pytest.mark.parametrize(("train_every", "updates", "max_lag"), [(4, 1, 99), (1, 2, 99), (32, 3, 99), (4, 1, 1)])
def test_the_updates_are_those_of_a_synchronous_run_of_as_many_steps(train_every, updates, max_lag, tmp_path):
    config = DQN | {"train_every": train_every, "updates_per_train": updates, "max_lag": max_lag}
    trainer = trained("dqn", Odometer, tmp_path, 200, config | {"learning_starts": 10}, **UNEVEN)
    steps, a_round = trainer.context.steps, 3 * train_every
    assert trainer.updates == updates * len([end for end in range(a_round, steps + 1, a_round) if end >= 10])
    assert (trainer.replay.added < steps) == (max_lag == 1)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert {f"async/{name}" for name in ("lag", "queue", "learner_waiting", "workers_waiting")} < last.keys()


@pytest.mark.parametrize("algorithm", ["dqn", pytest.param("td3", marks=pytest.mark.slow)])
def test_a_deterministic_run_is_the_same_with_any_workers_and_after_a_resume(algorithm, tmp_path):
    config = TINY[algorithm] | DQN | {"deterministic": True, "train_every": 16}
    if algorithm == "td3":
        del config["target_every"]
    env = "paced_workers:Odometer" if algorithm == "dqn" else "Pendulum-v1"
    settings = {"steps": 600, "config": config, "checkpoint_every": 250, "keep_checkpoints": 5, "preset": "none"}
    settings |= {"eval_every": 0, "tensorboard": False, "threads": 1, "accel": False}
    zoo_core.train(algorithm, env, out=tmp_path / "alone", workers=1, **settings)
    zoo_core.train(algorithm, env, out=tmp_path / "ahead", workers=3, executor="paced_workers:Paced", **settings)
    weights, lines = contents(tmp_path / "alone" / "policy.safetensors")[0], lines_of(tmp_path / "alone")
    assert lines[-1]["async/lag"] == 2
    assert (outcome(tmp_path / "ahead")[0][0], lines_of(tmp_path / "ahead")) == (weights, lines)
    rewind(tmp_path / "ahead")
    zoo_core.resume(tmp_path / "ahead", workers=2)
    assert (outcome(tmp_path / "ahead")[0][0], lines_of(tmp_path / "ahead")) == (weights, lines)


def test_a_resume_may_switch_between_the_kinds_of_collector(tmp_path):
    settings = {"eval_every": 0, "tensorboard": False, "accel": False, "executor": "paced_workers:Paced", "workers": 2}
    zoo_core.train("impala", "paced_workers:Odometer", out=tmp_path, steps=64, config=TINY["impala"], **settings)
    zoo_core.resume(tmp_path, steps=128, deterministic=False)
    zoo_core.resume(tmp_path, steps=192, asynchronous=False, workers=1, executor="inline")
    assert zoo_core.resume(tmp_path, steps=256, asynchronous=True, deterministic=True).env_steps == 256


def test_hindsight_relabels_whole_episodes_of_each_row(tmp_path):
    config = DQN | {"her": True, "her_strategy": "final", "n_step": 1, "learning_starts": 10_000, "fragment_steps": 3}
    replay = trained("dqn", lambda: BitFlipping(8), tmp_path, 300, config, **UNEVEN).replay
    owners, goal_ids = (replay._hindsight._arrays[name][: replay.added] for name in ("owners", "goal_ids"))
    relabelled = np.flatnonzero(owners)
    assert len(relabelled) > 250
    assert_equal(goal_ids[relabelled, 0], replay._windows.follow(relabelled, 50)[0][-1])


def test_agents_that_come_and_go_train_on_uneven_workers(tmp_path):
    config = TINY["impala"] | {"deterministic": False, "num_envs": 4}
    trainer = trained("impala", Comings, tmp_path, 320, config, **UNEVEN)
    assert trainer.collector.rows == 12
    assert all(np.isfinite(line["train/value_loss"]) for line in lines_of(tmp_path))


def test_each_copy_has_its_own_epsilon_and_a_snapshot_has_one(tmp_path):
    config = DQN | {"epsilon_spread": 2, "epsilon_start": 0.4, "epsilon_end": 0.4}
    trainer = trained("dqn", Odometer, tmp_path, 15, config, accel=False)
    for policy, expected in ((trainer.network, [0.4, 0.4**2, 0.4**3]), (trainer.policy(), [0.4] * 3)):
        noise = policy.draw_noise(np.random.default_rng(0), 20_000, 3)
        assert noise.dtype == np.float32
        assert noise.any(2).mean(0) == pytest.approx(expected, abs=0.01)
    with pytest.raises(InputError, match="set noisy=false or leave out epsilon_spread"):
        trained("rainbow", Odometer, tmp_path / "rainbow", 15, {"epsilon_spread": 2})


@pytest.mark.parametrize(
    ("given", "executor"),
    [({}, "process"), ({"workers": 1}, "inline"), ({"config": {"asynchronous": False}}, "inline")],
)
def test_with_no_number_of_workers_even_one_copy_acts_beside_the_learner(given, executor):
    asked = {"algorithm": "sac", "env": "Pendulum-v1", "config": {"asynchronous": True}} | given
    settings = plan_run(RunSettings.parse(asked)).settings
    assert (settings.workers, settings.executor) == (1, executor)
