"""One update of DQN, against the same arithmetic in NumPy."""

import copy

import numpy as np
import pytest
import torch

from actor_critic_worlds import Uneven
from tiny_runs import TINY, trained


@pytest.mark.parametrize("double", [True, False])
def test_an_update_weighs_its_errors_and_makes_them_priorities(double, tmp_path):
    config = TINY["dqn"] | {"double": double, "batch_size": 64, "priority_alpha": 1, "huber_delta": 100}
    trainer = trained("dqn", Uneven, tmp_path, 104, config, accel=False)
    trainer.target.head.bias.data += torch.tensor([9.0, 0, 0])  # so that the two networks choose differently
    trainer.network.q.head.bias.data += torch.tensor([0, 5.0, 9.0])
    twin = copy.deepcopy(trainer.replay)
    batch = twin.sample(64, trainer.context.progress)

    def values_of(q, observations):
        return q(trainer.network.normalizer(torch.tensor(observations))).detach().numpy()

    rows, next_values = np.arange(64), values_of(trainer.target, batch.successors)
    scores = values_of(trainer.network.q, batch.successors) if double else next_values
    chosen = np.where(batch.successor_masks, scores, -np.inf).argmax(1)
    targets = batch.returns + batch.discounts * next_values[rows, chosen]
    expected = values_of(trainer.network.q, batch.observations)[rows, batch.actions[:, 0]] - targets

    loss, _, errors, _ = trainer.update(1e-3)
    assert errors == pytest.approx(expected, abs=1e-4)
    assert batch.weights.min() < 0.5
    assert loss == pytest.approx(np.mean(batch.weights * expected**2 / 2), rel=1e-4)
    priorities = trainer.replay.state_dict()["contents"]["priorities"]["leaves"]
    assert priorities[batch.ids] == pytest.approx(abs(expected), abs=1e-4)
