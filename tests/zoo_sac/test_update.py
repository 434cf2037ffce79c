"""One update of SAC, against the paper's equations."""

import copy

import numpy as np
import pytest
import torch

from tiny_runs import TINY, trained


def test_critics_learn_the_soft_value_of_the_lower_target_which_then_follows_them(tmp_path):
    config = TINY["sac"] | {"temperature": 2, "learn_temperature": False, "tau": 0.25, "priority_alpha": 1}
    trainer = trained("sac", "Pendulum-v1", tmp_path, 104, config | {"batch_size": 64}, accel=False)
    network = trainer.network
    trainer.target.twins[0][1].bias.data += 3
    trainer.target.twins[1][1].bias.data -= 3
    batch = copy.deepcopy(trainer.replay).sample(64, trainer.context.progress)
    noise = torch.tensor(copy.deepcopy(trainer.rng).standard_normal((2, 64, 1), np.float32))
    with torch.no_grad():
        observations, next_obs = (network.normalizer(torch.tensor(x)) for x in (batch.observations, batch.successors))
        actions, log_probs = network.actor(next_obs, noise[0])
        soft_values = (trainer.target(next_obs, actions)[1] - 2 * log_probs).numpy()
        values = network.critics(observations, torch.tensor(batch.actions)).numpy()
    errors, before = values - (batch.returns + batch.discounts * soft_values), trainer.target_parameters.values.clone()

    metrics = trainer.update()
    assert batch.weights.min() < 0.9
    assert metrics["critic_loss"] == pytest.approx(np.mean(batch.weights * errors**2), rel=1e-4)
    priorities = trainer.replay.state_dict()["contents"]["priorities"]["leaves"]
    latest = dict(zip(batch.ids, abs(errors).mean(0), strict=True))  # a transition may be drawn twice
    assert priorities[list(latest)] == pytest.approx(list(latest.values()), abs=1e-4)
    expected = 0.75 * before + 0.25 * trainer.critic_optimizer.parameters.values
    torch.testing.assert_close(trainer.target_parameters.values, expected)
