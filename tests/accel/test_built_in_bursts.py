"""The built-in trainers' updates run in machine code, and give what the same calls give from Python."""

import numpy as np
import pytest

from tiny_runs import TINY, lines_of, trained
from zoo_core.accel import Accelerator, Burst
from zoo_pg.trainer import PolicyGradient

CASES = {
    "ppo": ("ppo", "CartPole-v1", {"recurrent": False, "minibatch_size": 6, "epochs": 3}),
    "recurrent ppo": ("ppo", "CartPole-v1", {"minibatch_size": 12, "sequence_steps": 4, "epochs": 3}),
    "pg stopping early": ("pg", "Pendulum-v1", {"max_kl": 1e-5, "epochs": 6}),
    "impala": ("impala", "Pendulum-v1", {"rollout_steps": 4}),
    "a2c": ("a2c", "Pendulum-v1", {"rollout_steps": 4}),
    "a3c": ("a3c", "CartPole-v1", {"rollout_steps": 4}),
    "prioritized dqn": ("dqn", "CartPole-v1", {"updates_per_train": 3}),
    "plain dqn": ("dqn", "CartPole-v1", {"prioritized": False, "tau": 0.5, "optimizer": "rmsprop"}),
    "qr-dqn": ("qr-dqn", "CartPole-v1", {}),
    "rainbow": ("rainbow", "CartPole-v1", {}),
    "pqn": ("pqn", "CartPole-v1", {}),
    "sac": ("sac", "Pendulum-v1", {"updates_per_train": 3}),
    "td3": ("td3", "Pendulum-v1", {"updates_per_train": 3, "policy_delay": 3}),
    "recurrent bc": ("bc", "CartPole-v1", {}),
    "iql": ("iql", "Pendulum-v1", {}),
}


@pytest.mark.parametrize(("algorithm", "env", "config"), CASES.values(), ids=CASES)
def test_a_burst_changes_nothing_but_the_speed(algorithm, env, config, tmp_path, monkeypatch):
    outcomes, bursts = [], []
    for enabled in (False, True):
        monkeypatch.setattr(
            Accelerator, "burst", lambda _, update, on=enabled: bursts.append(Burst(update, on)) or bursts[-1]
        )
        trainer = trained(algorithm, env, folder := tmp_path / str(enabled), 600, TINY[algorithm] | config)
        outcomes.append([each.numpy() for each in trainer.network.state_dict().values()] + lines_of(folder))
    np.testing.assert_equal(*outcomes)
    assert bursts[0].compiled_turns == 0
    assert bursts[1].compiled_turns > 20


def test_max_kl_ends_the_epochs(tmp_path):
    def updates(max_kl):
        config = TINY["pg"] | {"max_kl": max_kl, "epochs": 6, "learning_rate_schedule": "constant"}
        return trained("pg", "CartPole-v1", tmp_path / str(max_kl), 160, config).optimizer.state_dict()["steps"]

    assert (updates(None), updates(100.0)) == (120, 120)
    assert 10 <= updates(1e-6) < 60


def test_explained_variance_is_that_of_the_whole_rollout_before_learning(tmp_path):
    expected, found = [], []

    class Measured(PolicyGradient):
        def prepare(self, rollout):
            batch = super().prepare(rollout)
            values = self.fast_value(batch.observations, rollout.states.reshape(16, 0))
            expected.append(1 - np.var(batch.returns - values) / np.var(batch.returns))
            return batch

        def step(self):
            found.append((report := super().step()).metrics["explained_variance"])
            return report

    trained("pg", "CartPole-v1", tmp_path, 160, trainer=Measured)
    assert found == pytest.approx(expected, abs=1e-4)
    assert np.ptp(found) > 0.01
