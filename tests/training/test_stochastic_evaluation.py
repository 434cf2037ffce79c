import gymnasium
import numpy as np
import pytest

import zoo_core
from tiny_runs import TINY


class Alternate(gymnasium.Env):
    """Nothing tells the steps apart, and only a change of action ends the episode."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.actions.append(action)
        return np.ones(1, np.float32), -1.0, len(set(self.actions)) == 2, len(self.actions) == 50, {}


@pytest.mark.parametrize("stochastic", [False, True])
def test_likeliest_actions_that_get_stuck_are_noted_and_evaluation_can_sample(tmp_path, caplog, stochastic):
    settings = {"steps": 128, "config": TINY["pg"], "tensorboard": False, "eval_stochastic": stochastic}
    result = zoo_core.train("ppo", Alternate, out=tmp_path, **settings)
    assert result.eval_return > -6 if stochastic else result.eval_return == -50
    assert caplog.text.count("--stochastic") == (not stochastic)
