"""DQN and SAC through the whole core, on environments whose right values are known."""

import json
import logging

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from zoo_core.api import InputError, Observer

ACTIONS = {"dqn": spaces.Discrete(3, start=-1), "sac": spaces.Box(0, 4, (1,))}
SMALL = {"hidden": (16,), "batch_size": 32, "learning_starts": 64, "num_envs": 2, "train_every": 1}


class Steady(gymnasium.Env):
    """One state that pays 1 whatever is done, and stops every 5 steps."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, algorithm):
        self.action_space = ACTIONS[algorithm]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.ones(1, np.float32), 1.0, False, self.time == 5, {}


class Locked(Steady):
    """As Steady, but one action is never allowed. Its value must not leak into targets."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([1, 0, 1])}

    def step(self, action):
        assert action in (-1, 1)
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, -1.0, terminated, truncated, {"action_mask": np.array([1, 0, 1])}


class Cue(gymnasium.Env):
    """A dark or a bright picture asks for the lowest or the highest action. A perfect episode scores 0."""

    def __init__(self, algorithm, nested):
        picture = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        self.action_space, self.nested = ACTIONS[algorithm], nested
        self.observation_space = spaces.Dict(picture=picture, spare=spaces.Box(0, 1, (2,))) if nested else picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bright = self.np_random.integers(2)
        picture = np.full((8, 8, 3), 255 * self.bright, np.uint8)
        self.seen = {"picture": picture, "spare": np.zeros(2, np.float32)} if self.nested else picture
        return self.seen, {}

    def step(self, action):
        level = action[0] / 4 if np.ndim(action) else (action + 1) / 2
        return self.seen, -abs(float(level) - self.bright), True, False, {}


class Crash(Observer):
    def checkpoint(self, step):
        raise KeyboardInterrupt


def train(algorithm, env, out, steps, config=None, **settings):
    settings = {"preset": "none", "workers": 1, "threads": 1, "eval_every": 0, "tensorboard": False, **settings}
    return zoo_core.train(algorithm, env, out=out, steps=steps, config=SMALL | (config or {}), **settings)


def metrics(out):
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("algorithm", "env", "config", "value"),
    [
        ("dqn", Steady, {"target_every": 10}, 10),
        ("dqn", Steady, {"target_every": 1, "tau": 0.3, "n_step": 1, "double": False, "prioritized": False}, 10),
        ("dqn", Locked, {"target_every": 10, "dueling": False}, -10),
        ("sac", Steady, {"tau": 0.2, "n_step": 2, "temperature": 1e-4, "learn_temperature": False}, 10),
    ],
)
def test_values_bootstrap_through_a_time_limit(tmp_path, caplog, algorithm, env, config, value):
    config = {"gamma": 0.9, "learning_rate": 0.02, "normalize_observations": False, **config}
    result = train(algorithm, lambda: env(algorithm), tmp_path, 2000, config)
    assert metrics(tmp_path)[-1]["train/q"] == pytest.approx(value, abs=0.2)
    assert (result.env_steps, result.updates) == (2000, 969)
    assert "plain PyTorch, which is slower" not in caplog.text


@pytest.mark.parametrize(("algorithm", "nested"), [("dqn", False), ("dqn", True), ("sac", True)])
def test_learns_from_pictures(tmp_path, algorithm, nested):
    config = {"convs": ((4, 4, 4),), "learning_rate": 0.01} | ({"temperature": 0.01} if algorithm == "sac" else {})
    result = train(algorithm, lambda: Cue(algorithm, nested), tmp_path, 400, config, eval_every=400, eval_episodes=20)
    assert result.eval_return > -0.1


def test_sac_holds_its_entropy_at_the_target(tmp_path):
    config = {"target_entropy": -0.5, "learning_rate": 0.01, "temperature": 0.3, "encoder": "mlp"}
    train("sac", lambda: Cue("sac", False), tmp_path, 1600, config)
    assert metrics(tmp_path)[-1]["train/entropy"] == pytest.approx(-0.5, abs=0.15)


def test_dqn_logs_its_schedules(tmp_path):
    config = {"buffer_size": 2048, "epsilon_fraction": 1, "epsilon_end": 0.2}
    train("dqn", "CartPole-v1", tmp_path, 1024, config)
    lines = metrics(tmp_path)
    assert [line["train/epsilon"] for line in lines] == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.01)
    assert [line["train/beta"] for line in lines] == pytest.approx([0.4, 0.55, 0.7, 0.85])
    assert [line["train/replay_fill"] for line in lines] == [0.125, 0.25, 0.375, 0.5]
    assert all(line["train/td_error"] > 0 for line in lines)


def stop_halfway(algorithm, env, out, config):
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, env, out, 1000, config, checkpoint_every=500, observers=(Crash(),))


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, algorithm, env):
    config = {"buffer_size": 300, "prioritized": True, "n_step": 3}
    train(algorithm, env, tmp_path / "whole", 1000, config)
    stop_halfway(algorithm, env, tmp_path / "broken", config)
    zoo_core.resume(tmp_path / "broken", observers=())
    whole, broken = (zoo_core.load_policy(tmp_path / name).policy.state_dict() for name in ("whole", "broken"))
    torch.testing.assert_close(whole, broken, rtol=0, atol=0)


def test_an_unsaved_buffer_is_refilled_before_learning_goes_on(tmp_path, caplog):
    stop_halfway("dqn", "CartPole-v1", tmp_path, {"save_replay": False})
    with caplog.at_level(logging.WARNING, "zoo"):
        result = zoo_core.resume(tmp_path, observers=())
    assert "refilled" in caplog.text
    assert result.updates == 500 - 2 * 31


@pytest.mark.parametrize(("algorithm", "env"), [("dqn", "Pendulum-v1"), ("tqc", "CartPole-v1")])
def test_the_wrong_kind_of_action_is_refused(tmp_path, algorithm, env):
    with pytest.raises(InputError, match="continuous"):
        train(algorithm, env, tmp_path, 100)
