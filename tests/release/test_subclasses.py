"""Every override in a subclass of a built-in trainer takes effect."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import zoo_core
from tiny_runs import lines_of

PLUGIN = Path(__file__).with_name("subclass_plugin.py")
SHARED = {"hidden": [8], "num_envs": 2, "normalize_observations": False, "learning_rate_schedule": "constant"}
CONFIGS = {
    "PPO": SHARED | {"rollout_steps": 16, "minibatch_size": 8, "learning_rate": 0.03},
    "Q_LEARNING": SHARED | {"buffer_size": 1000, "learning_starts": 32, "batch_size": 8, "target_every": 10_000},
}
ZERO = np.zeros(1, np.float32)


class Bandit(gymnasium.Env):
    """Episodes of one step, in which the reward is the action."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return ZERO, {}

    def step(self, action):
        return ZERO, float(action), True, False, {}


@pytest.fixture
def train(tmp_path_factory):
    """Gives the run's folder."""

    def train(name, steps=256, algorithm=None, **config):
        settings = {"steps": steps, "config": CONFIGS[name] | config, "workers": 1, "eval_every": 0}
        out = tmp_path_factory.mktemp("run")
        zoo_core.train(algorithm or f"{PLUGIN}:{name}", Bandit, out=out, tensorboard=False, **settings)
        return out

    return train


def last(run, tag):
    return lines_of(run)[-1][f"train/{tag}"]


def agent_of(run):
    return zoo_core.load_policy(run / "policy.safetensors", trust_code=True)


def policy_of(run):
    return agent_of(run).policy


def test_a_ppo_subclass_that_changes_nothing_learns_as_its_parent(train):
    own, parent = train("PPO"), train("PPO", algorithm="ppo", epochs=3)
    torch.testing.assert_close(policy_of(own).state_dict(), policy_of(parent).state_dict(), rtol=1e-3, atol=1e-4)
    assert agent_of(own).act(ZERO) == 1


def test_ppo_step_diagnose_and_saved(train):
    run = train("PPO", steps=64)
    assert (last(run, "rounds"), last(run, "updates")) == (2, 2 * 3 * 4)
    assert last(run, "twice_the_clip") == pytest.approx(0.4)
    zoo_core.resume(run, steps=96, env=Bandit)
    assert last(run, "rounds") == 3


def test_ppo_prepare(train):
    assert agent_of(train("PPO", favourite=0)).act(ZERO) == 0


def test_ppo_loss(train):
    policy = policy_of(train("PPO", value_target=-3))
    assert policy.value(torch.zeros(1, 1), torch.zeros(1, 0)).item() == pytest.approx(-3, abs=0.2)


def test_ppo_assess(train):
    """Values that are 100 too high give advantages near -100."""
    run = train("PPO", steps=32, value_shift=100, normalize_advantages=False)
    assert last(run, "policy_loss") > 50


def test_ppo_minibatches(train):
    assert last(train("PPO", steps=64, minibatch_limit=1), "updates") == 2 * 3


def test_ppo_scheduled(train):
    run = train("PPO", schedule_scale=0)
    assert (last(run, "learning_rate"), last(run, "twice_the_clip")) == (0, 0)
    assert policy_of(run).value(torch.zeros(1, 1), torch.zeros(1, 0)).item() == 0


def test_a_dqn_subclass_that_changes_nothing_learns_as_its_parent(train):
    own, parent = train("Q_LEARNING"), train("Q_LEARNING", algorithm="dqn", train_every=2)
    torch.testing.assert_close(policy_of(own).state_dict(), policy_of(parent).state_dict(), rtol=1e-3, atol=1e-4)
    assert last(own, "target_gap") > 0.01


def test_dqn_step_update_and_saved(train):
    run = train("Q_LEARNING", rate_scale=0, reported_loss=7)
    assert (last(run, "loss"), last(run, "target_gap")) == (7, 0)
    before = last(run, "updates")
    assert last(run, "own_updates") == last(run, "parent_updates") == before > 50
    zoo_core.resume(run, steps=512, env=Bandit)
    assert last(run, "own_updates") == last(run, "parent_updates") == last(run, "updates") == before + 256 / 4


def test_dqn_epsilon(train):
    """Nothing is learnt and all values tie, so only exploring takes action 1."""
    greedy, exploring = (train("Q_LEARNING", rate_scale=0, fixed_epsilon=value, prioritized=False) for value in (0, 1))
    assert (last(greedy, "epsilon"), last(greedy, "mean_action")) == (0, 0)
    assert last(exploring, "epsilon") == 1
    assert last(exploring, "mean_action") == pytest.approx(0.5, abs=0.25)


def test_dqn_policy_draw_noise(train):
    assert last(train("Q_LEARNING", rate_scale=0, fixed_epsilon=0, forced_action=1), "mean_action") == 1
