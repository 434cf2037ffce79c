"""What an author who knows PyTorch would write."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from tiny_runs import lines_of, trained
from zoo_core.api import InputError, Policy, Report, Trainer
from zoo_core.experience import OffPolicyLoop
from zoo_dqn.trainer import DQN


class Normalized(Policy):
    def __init__(self, spaces):
        super().__init__(None, spaces)
        self.layers = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 1))

    def forward(self, observations, masks, state, noise):
        return self.layers(observations), state


@pytest.mark.parametrize("accel", [False, True])
def test_a_collector_acts_in_evaluation_mode_and_leaves_the_modes_as_they_were(accel, tmp_path):
    class Acting(Trainer):
        def __init__(self, config, context):
            super().__init__(config, context)
            self.network, self.own = context.new_policy(), Normalized(context.spaces)
            self.own.layers[2].eval()
            self.collector = context.collector(self.own, 1)

        def step(self):
            self.own.layers[0](torch.arange(6.0).reshape(2, 3))  # learning moves the statistics
            twin = copy.deepcopy(self.own).eval()
            rollout = self.collector.collect(4)
            expected = twin.layers(torch.tensor(rollout.observations[:, 0])).detach().numpy()
            np.testing.assert_allclose(rollout.actions[:, 0], expected, atol=1e-5)
            return Report(env_steps=4, updates=1)

    layers = trained("td3", "Pendulum-v1", tmp_path, 20, trainer=Acting, accel=accel).own.layers
    assert [layer.training for layer in layers] == [True, True, False]
    assert layers[0].num_batches_tracked == 5


@pytest.mark.parametrize("in_a_burst", [False, True])
def test_metrics_may_be_tensors_that_require_gradients(in_a_burst, tmp_path):
    class Reporting(DQN):
        def step(self):
            def update():
                return {"own": torch.ones(1, requires_grad=True) * 3}

            run = self.context.accel.burst(update).series() if in_a_burst else lambda count: [update()]
            return OffPolicyLoop(self.config, self.context, self.collector, self.replay).run(run)

    trained("dqn", "CartPole-v1", tmp_path, 100, trainer=Reporting)
    assert lines_of(tmp_path)[-1]["train/own"] == 3


def test_a_report_holds_plain_numbers():
    metrics = Report(env_steps=1, updates=1, metrics={"a": torch.ones(1, requires_grad=True), "b": np.ones(1)}).metrics
    assert [(type(value), value) for value in metrics.values()] == [(float, 1)] * 2
    with pytest.raises(InputError, match=r"'loss' has the shape \[2\].*mean"):
        Report(env_steps=1, updates=1, metrics={"loss": torch.ones(2)})
