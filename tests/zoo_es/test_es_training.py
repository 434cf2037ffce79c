import json
import os
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from safetensors.numpy import load_file

import zoo_core
from zoo_core.api import InputError, Preprocessor
from zoo_core.executors.ray_session import session
from zoo_es.scoring import Outcomes
from zoo_es.strategies import Strategy
from zoo_es.trainer import Evolution

SMALL = {"population": 6, "hidden": (5,), "noise_size": 5000}


def train(out, env="CartPole-v1", steps=1, config=None, **settings):
    quiet = {"preset": "none", "eval_every": 0, "tensorboard": False, "workers": 1}
    return zoo_core.train("es", env, out=out, steps=steps, config=SMALL | (config or {}), **quiet | settings)


def weights(run):
    return {name: array.tobytes() for name, array in load_file(run.run_dir / "policy.safetensors").items()}


def logged(run):
    return json.loads((run.run_dir / "metrics.jsonl").read_text().splitlines()[-1])


class Counter(gymnasium.Env):
    """Shows 1000 + the step and pays 2 a step, for `length` steps. Tells `resets` of each episode it is given."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=3, resets=None, actions=None):
        self.length, self.resets, self.actions = length, resets, actions

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        if self.resets is not None:
            self.resets.append((seed, options and options["task"]))
        return np.array([1000], np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.actions is not None:
            self.actions.append(float(action[0]))
        return np.array([1000 + self.steps], np.float32), 2.0, self.steps == self.length, False, {}


def dying_cartpole(fuse):
    """Kills the first worker process that gets 40 steps into a copy while `fuse` exists."""
    driver = os.getpid()

    class Dying(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 40 and os.getpid() != driver:
                try:
                    os.unlink(fuse)
                    os._exit(9)
                except FileNotFoundError:
                    pass
            return self.env.step(action)

    return lambda: Dying(gymnasium.make("CartPole-v1"))


VARIED = {"steps": 3000, "config": {"episodes": 2, "action_noise": 0.05}}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"), **VARIED)


@pytest.mark.parametrize(("workers", "num_envs"), [(4, 128), (1, 1), (2, 5), (7, 128)])
def test_neither_shares_nor_batches_change_a_bit(tmp_path, alone, workers, num_envs):
    config = VARIED["config"] | {"num_envs": num_envs}
    run = train(tmp_path, steps=3000, config=config, workers=workers, executor="inline")
    assert weights(run) == weights(alone)
    assert (run.env_steps, run.train_return) == (alone.env_steps, alone.train_return)


def test_real_actions_and_unranked_fitnesses_keep_every_bit_too(tmp_path):
    config = {"strategy": "ars", "hidden": (35,), "max_episode_steps": 30}
    one, three = (
        train(tmp_path / str(count), "Pendulum-v1", 700, config, workers=count, executor="inline") for count in (1, 3)
    )
    assert weights(one) == weights(three)


@pytest.mark.slow
def test_processes_give_the_same_weights_even_if_one_is_killed(tmp_path, alone):
    (fuse := tmp_path / "fuse").touch()
    run = train(tmp_path / "run", dying_cartpole(str(fuse)), **VARIED, workers=2, executor="process")
    assert not fuse.exists()
    assert weights(run) == weights(alone)


@pytest.mark.slow
def test_ray_gives_the_same_weights(tmp_path, alone):
    with session(pytest.importorskip("ray"), None):
        assert weights(train(tmp_path, **VARIED, workers=2, executor="ray")) == weights(alone)


@pytest.mark.parametrize("strategy", ["openai", "ars", "snes"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, strategy):
    config = {"strategy": strategy, "action_noise": 0.05}
    half = train(tmp_path / "parts", steps=500, config=config)
    before = weights(half)
    resumed = zoo_core.resume(half.run_dir, steps=2500)
    assert weights(resumed) == weights(train(tmp_path / "whole", steps=2500, config=config)) != before


def test_it_learns_cartpole(tmp_path):
    settings = {"steps": 100_000, "eval_every": 5000, "eval_episodes": 3, "stop_at_return": 475}
    assert zoo_core.train("es", "CartPole-v1", out=tmp_path, seed=100, tensorboard=False, **settings).best_return >= 475


def test_fitness_is_preprocessed_and_scores_are_raw_and_only_real_steps_count(tmp_path):
    class Halve(Preprocessor):
        def wrap(self, env, *, training):
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward / 2)

    run = train(tmp_path, Counter, config={"episodes": 2, "num_envs": 5}, preprocess=[Halve()])
    assert run.env_steps == 6 * 2 * 3
    assert (logged(run)["train/fitness_mean"], logged(run)["episode/return"]) == (3, 6)
    statistics = load_file(run.run_dir / "policy.safetensors")["normalizer.statistics"]
    assert statistics[:, 0] == pytest.approx([36, 1001, 24])


def test_members_that_have_ended_take_no_more_steps(tmp_path):
    run = train(tmp_path, steps=1, config={"sigma": 1})
    assert logged(run)["train/fitness_std"] > 0
    assert run.env_steps == pytest.approx(6 * logged(run)["train/fitness_mean"])


def test_an_endless_episode_stops_at_the_cap_and_says_so(tmp_path, caplog):
    endless = partial(Counter, length=None)
    run = train(tmp_path / "chosen", endless, steps=100, config={"max_episode_steps": 10})
    assert (run.env_steps, logged(run)["train/capped"], logged(run)["episode/return"]) == (120, 6, 20)
    assert "stopped" not in caplog.text
    assert train(tmp_path / "default", endless, steps=20_001, config={"population": 2}).env_steps == 40_000
    assert caplog.text.count("2 training episodes were stopped at 10,000 steps") == 1


def test_members_share_seeds_which_change_each_generation(tmp_path):
    resets = []
    train(tmp_path, lambda: Counter(resets=resets), steps=72, config={"episodes": 2})
    first, second = resets[-24:-12], resets[-12:]
    assert (first, second) == (first[:2] * 6, second[:2] * 6)
    assert len(set(first + second)) == 4


def test_action_noise_has_its_spread_and_is_shared(tmp_path):
    actions = []
    config = {"action_noise": 3, "sigma": 1e-6, "population": 2}
    train(tmp_path, lambda: Counter(length=400, actions=actions), config=config)
    first, second = np.reshape(actions[-800:], (2, 400))
    assert first == pytest.approx(second, abs=1e-3)
    assert first.std() == pytest.approx(3, rel=0.15)


@pytest.fixture
def problems(tmp_path, monkeypatch):
    folder = tmp_path / "set [1]" / "problems"
    folder.mkdir(parents=True)
    for name in ("a.cnf", "b.cnf", "c.cnf", "held.cnf", ".DS_Store"):
        (folder / name).touch()
    monkeypatch.chdir(folder.parent)
    return folder


@pytest.mark.parametrize("tasks", ["problems", "problems/", "problems/*.cnf", "**/*.cnf", Path("problems")])
def test_every_member_gets_the_same_tasks_and_none_that_is_held_out(tmp_path, problems, tasks):
    resets = []
    config = {"tasks": tasks, "tasks_per_generation": 2, "eval_tasks": "problems/held.cnf"}
    train(tmp_path / "run", lambda: Counter(resets=resets), steps=360, config=config)
    generations = [resets[-120:][start : start + 12] for start in range(0, 120, 12)]
    assert all(games == games[:2] * 6 and games[0][1] != games[1][1] for games in generations)
    assert {task for _, task in resets[-120:]} == {str(problems / f"{name}.cnf") for name in "abc"}


def test_evaluation_plays_the_held_out_tasks_and_the_policy_outlives_them(tmp_path, problems, caplog):
    resets = []
    config = {"tasks": "problems", "eval_tasks": "problems/[ah]*"}
    run = train(tmp_path / "run", lambda: Counter(resets=resets), config=config, eval_every=1, eval_episodes=1)
    assert [Path(task).name for _, task in resets[-2:]] == ["a.cnf", "held.cnf"]
    shutil.rmtree(problems)
    assert zoo_core.evaluate(run.run_dir, env=Counter, episodes=1).mean_return == 6
    assert "held-out tasks" in caplog.text


def test_a_task_run_resumes_from_another_folder(tmp_path, problems, monkeypatch):
    whole, parts, config = [], [], {"tasks": "problems/*.cnf", "tasks_per_generation": 2}
    train(tmp_path / "whole", lambda: Counter(resets=whole), steps=108, config=config)
    train(tmp_path / "parts", Counter, config=config)
    monkeypatch.chdir(tmp_path)
    zoo_core.resume("parts", steps=108, env=lambda: Counter(resets=parts))
    assert parts[-24:] == whole[-24:]


def test_a_function_draws_tasks(tmp_path):
    resets = []
    config = {"tasks": lambda rng, count: [{"size": n} for n in range(count)], "tasks_per_generation": 2}
    run = train(tmp_path, lambda: Counter(resets=resets), config=config)
    assert [task for _, task in resets[-12:]] == [{"size": 0}, {"size": 1}] * 6
    assert zoo_core.evaluate(run.run_dir, env=Counter, episodes=1).mean_return == 6


def test_the_documented_strategy_trains_from_a_file(tmp_path):
    page = (Path(__file__).parents[2] / "docs/algorithms/es.md").read_text()
    (tmp_path / "cem.py").write_text(page.split('```python title="cem.py"\n')[1].split("```")[0])
    config = {"strategy": f"{tmp_path / 'cem.py'}:CrossEntropy", "population": 21, "hidden": ()}
    run = train(tmp_path / "run", steps=20_000, config=config, workers=2, executor="inline")
    assert logged(run)["episode/return"] > 100


class Misshapen(Strategy):
    def sample(self, rng):
        return np.zeros((4, 2))

    def evolve(self, population, fitnesses):
        pass


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"strategy": "sens"}, "Did you mean 'snes'"),
        ({"strategy": dict}, "not a strategy class"),
        ({"strategy": Strategy}, "Define evolve and sample"),
        ({"strategy": Misshapen}, r"array of shape \(members, 37\)"),
        ({"population": 5}, "must be made even"),
        ({"population": 10**6, "episodes": 10**4}, "Lower `num_envs`, `population` or `episodes`"),
        ({"noise_size": 10**13}, "Lower `noise_size`"),
        ({"tasks": "nowhere/*.cnf"}, "`tasks` matches no file"),
        ({"eval_tasks": "nowhere"}, "`eval_tasks` matches no file"),
        ({"tasks": [1, 2], "eval_tasks": [2, 1]}, "none is left"),
        ({"tasks": 3}, "a folder, a glob or a list"),
        ({"tasks": lambda: [1]}, r"function \(rng, count\)"),
        ({"tasks": lambda rng, count: "a.cnf"}, "gave 'a.cnf'"),
        ({"eval_tasks": lambda rng, count: [1]}, "cannot draw them from a function"),
    ],
)
def test_bad_settings_get_one_clear_message(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path, config=config)


def test_a_free_worker_takes_the_next_piece_and_pieces_shrink():
    trainer = Evolution.__new__(Evolution)
    sent, busy = [], {}

    class Workers(list):
        def send(self, worker, method, members, trials):
            sent.append((worker, len(members)))
            busy[worker] = members[:, 0]

        def receive(self, index=None):
            own = busy.pop(worker := max(busy))  # worker 0 is slow
            return worker, Outcomes(own, own, own, own, own, [])

    trainer.workers, trainer._one_by_one = Workers([0, 1]), True
    trainer.strategy = SimpleNamespace(noise=SimpleNamespace(width=1))
    assert trainer.score(np.arange(16)[:, None], None).returns.tolist() == list(range(16))
    assert sent == [(0, 4), (1, 3), (1, 2), *[(1, 1)] * 7]
