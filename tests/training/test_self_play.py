import dataclasses
import json
import math

import numpy as np
import pytest

import zoo_core
from leagues import QUIET
from small_worlds import Nim
from tiny_runs import TINY, contents, lines_of, outcome, rewind
from zoo_core.api import InputError
from zoo_core.inference.rating import Match, Ratings, fit_elo
from zoo_core.settings.examining import examine_env
from zoo_core.settings.run import RunSettings


class Dice:
    """A rival that remembers how often it has moved, and draws its moves."""

    state_size = 1

    def act(self, observations, masks, state, rng):
        return (masks[:, 1:] & (rng.random((len(masks), 1)) < 1 / (2 + state))).astype(np.int64), state + 1


def against_dice(game=Nim, **settings):
    return dataclasses.replace(examine_env(RunSettings.parse({"env": game, **settings})).source, rival=Dice())


def test_a_copy_plays_the_same_in_any_batch_and_can_be_moved_to_another():
    def last_copy(env, steps):
        return [(env.step(np.zeros((env.rows, 1), np.int64)), env.observations[-1].argmax())[1] for _ in range(steps)]

    source = against_dice(env_args={"stones": 30})
    together, alone, moved = source.open(range(3)), source.open([2]), source.open([1, 2])
    together.reset()
    alone.reset()
    assert last_copy(alone, 17) == last_copy(together, 17)
    moved.load_state_dict({"copies": together.state_dict()["copies"][1:]})
    assert last_copy(moved, 40) == last_copy(together, 40)


def test_the_winner_has_the_higher_return_whatever_its_sign():
    class Generous(Nim):
        def step(self, action):
            super().step(action)
            if action is not None and not self.left:
                self._cumulative_rewards = {name: 5 + each for name, each in self._cumulative_rewards.items()}

    env, scores = against_dice(Generous).open(range(8)), {}
    env.play(range(8))
    while env.active.any():
        scores |= {episode.row: episode.score for episode in env.step(np.zeros((8, 1), np.int64))}
    assert set(scores.values()) == {4, 6}
    assert env.points() == [float(scores[row] == 6) for row in range(8)]


def test_ratings_are_those_of_elos_formula():
    assert fit_elo([1], [0], [10], [11]).tolist() == pytest.approx([0, 400])
    truth = np.array([0, 700, -150, 2400])
    first, second = np.triu_indices(4, 1)
    points = 50 / (1 + 10 ** ((truth[second] - truth[first]) / 400))
    assert fit_elo(first, second, points, [50] * 6).tolist() == pytest.approx(truth, abs=1e-3)


def test_a_rating_stays_finite_and_grows_by_beating_those_who_beat_others():
    ratings = Ratings()
    assert ratings.rate([Match(0, 5, 10)]) == 0
    assert ratings.rate([Match(0, 10, 10)]) == pytest.approx(400 * math.log10(10.5 / 0.5), abs=0.1)
    ratings.keep([Match(0, 90, 99), Match(1, 9, 99)])
    assert ratings.rate([Match(1, 90, 99)]) == pytest.approx(1_150, abs=50)


@pytest.mark.slow
def test_the_rating_rises_as_the_policy_learns(tmp_path):
    config = {"num_envs": 16, "rollout_steps": 16, "learning_rate": 0.005, "epochs": 4}
    settings = QUIET | {"eval_every": 256, "eval_episodes": 32}
    zoo_core.train("ppo", Nim, env_args={"stones": 10}, out=tmp_path, steps=3_000, config=config, **settings)
    rated = [line for line in lines_of(tmp_path) if "eval/rating" in line]
    assert rated[-1]["eval/rating"] > rated[0]["eval/rating"] + 150
    assert rated[-1]["eval/pool_score"] > 0.6


def test_an_evaluation_that_an_unbroken_run_lacks_changes_no_later_rating(tmp_path):
    settings = QUIET | {"config": TINY["pg"], "steps": 96, "eval_every": 32, "accel": False, "eval_episodes": 8}
    zoo_core.train("pg", Nim, out=tmp_path / "whole", **settings)
    zoo_core.train("pg", Nim, out=tmp_path / "broken", max_time=1e-9, **settings)
    zoo_core.resume(tmp_path / "broken", env=Nim, max_time=1000)
    whole, broken = (
        {line["step"]: line["eval/rating"] for line in lines_of(tmp_path / name) if "eval/rating" in line}
        for name in ("whole", "broken")
    )
    assert broken == whole | {16: broken[16]}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "es"])
def test_workers_change_nothing(tmp_path, algorithm):
    config = TINY[algorithm] | ({"num_envs": 3} if algorithm == "ppo" else {"action_noise": 0.5})
    settings = QUIET | {"config": config, "steps": 240, "eval_every": 80, "checkpoint_every": 100}
    for workers in (1, 2):
        zoo_core.train(algorithm, "small_worlds:Nim", out=tmp_path / str(workers), workers=workers, **settings)
    assert json.loads((tmp_path / "2" / "run.json").read_text())["workers"] == 2
    assert outcome(tmp_path / "2") == outcome(tmp_path / "1")
    rewind(tmp_path / "2")
    zoo_core.resume(tmp_path / "2", workers=1)
    assert outcome(tmp_path / "2") == outcome(tmp_path / "1")


def test_the_rating_can_be_the_objective(tmp_path):
    settings = QUIET | {"config": TINY["pg"], "steps": 96, "eval_every": 16, "accel": False, "eval_episodes": 8}
    result = zoo_core.train("pg", Nim, out=tmp_path / "nim", objective="eval/rating", **settings)
    ratings = {line["step"]: line["eval/rating"] for line in lines_of(result.run_dir) if "eval/rating" in line}
    assert len(set(ratings.values())) > 1
    assert (result.eval_objective, result.best_objective) == (ratings[96], max(ratings.values()))
    assert ratings[contents(result.run_dir / "best.safetensors")[1]["steps"]] == result.best_objective
    with pytest.raises(InputError, match="plays itself"):
        zoo_core.train("pg", "CartPole-v1", out=tmp_path / "alone", objective="rating", **settings)
