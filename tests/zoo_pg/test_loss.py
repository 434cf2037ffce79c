"""The whole loss of a rollout, against one worked out a sample at a time with torch.distributions."""

import copy

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from actor_critic_worlds import Uneven
from tiny_runs import TINY, trained
from zoo_pg.batches import mean_and_variance
from zoo_pg.trainer import PolicyGradient

CONFIG = TINY["pg"] | {"entropy_coefficient": 0.3, "value_coefficient": 0.7, "normalize_returns": False}


def test_the_loss_has_every_term_and_leaves_out_masked_actions_and_inactive_rows(tmp_path):
    class Checked(PolicyGradient):
        def step(self):
            self.rollout = self.collector.collect(8)
            return super().step()

    trainer = trained("pg", Uneven, tmp_path, 16, CONFIG, trainer=Checked, accel=False)
    rollout, network = trainer.rollout, trainer.network
    rollout.active[5:, 1] = False
    batch, old = trainer.prepare(rollout), copy.deepcopy(network)
    network.actor.outputs.bias.data += torch.tensor([0.5, -0.5, 1.0])

    def assess(policy, observation, mask):
        distribution, value = policy.assess(torch.tensor(observation)[None], None, torch.zeros(1, 0))
        return Categorical(logits=distribution.logits[0, : mask.sum()]), value.item()

    terms = []
    for t, row in np.argwhere(rollout.active):
        seen, action = (rollout.observations[t, row], rollout.masks[t, row]), torch.tensor(rollout.actions[t, row, 0])
        (before, _), (now, value) = assess(old, *seen), assess(network, *seen)
        ratio = (now.log_prob(action) - before.log_prob(action)).exp().item()
        advantage, target = batch.advantages[2 * t + row], batch.returns[2 * t + row]
        surrogate = min(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
        penalties = 1.5 * kl_divergence(before, now).item() - 0.3 * now.entropy().item()
        terms.append(-surrogate + 0.7 * (value - target) ** 2 + penalties)
    loss, _ = trainer.fast_gradient(np.float32(0.2), np.float32(1.5), *batch)
    assert not rollout.masks[rollout.active].all()
    assert loss == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1,), (7, 3), (128, 8)])
def test_mean_and_variance_have_numpys_bits(shape, dtype):
    values = np.random.default_rng(0).normal(3, 2, shape).astype(dtype)
    assert mean_and_variance(values) == (values.mean(), values.var())
    assert mean_and_variance(values[:0]) == (0, 0)
