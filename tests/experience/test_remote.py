import copy
import dataclasses
from contextlib import closing

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

from executors.toy_envs import Walk, breakable, source_of
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import ActorCriticConfig, InputError
from zoo_core.envs.batched.envpool import EnvPoolFactory
from zoo_core.executors.inline import InlineExecutor
from zoo_core.executors.process import ProcessExecutor
from zoo_core.experience.collector import LocalCollector
from zoo_core.experience.remote import RemoteCollector
from zoo_core.nets import ActorCritic

COPIES = 5


class Twins:
    """One policy, which collects both here and in workers."""

    def __init__(self, source, accel=False, **config):
        torch.manual_seed(0)
        self.source, self.accel = source, Accelerator(enabled=accel)
        self.policy = ActorCritic(ActorCriticConfig(normalize_observations=True, **config), source.spaces)
        self.flat = FlatParameters(self.policy.parameters())

    def local(self):
        return LocalCollector(self.source.open(range(COPIES)), self.policy, self.accel, np.random.default_rng(1))

    def remote(self, workers, executor=None):
        executor = executor or InlineExecutor()
        return RemoteCollector(
            self.source, COPIES, self.policy, self.accel, np.random.default_rng(1), executor, workers
        )

    def agree(self, first, second, steps=7):
        """Both collect the same, and then the weights and the normaliser move."""
        rollout = first.collect(steps)
        assert_equal(dataclasses.asdict(second.collect(steps)), dataclasses.asdict(rollout))
        self.flat.values.add_(torch.randn_like(self.flat.values), alpha=0.05)
        self.policy.normalizer.update(rollout.observations[-1])
        return rollout


@pytest.mark.parametrize(
    ("env", "workers", "settings"),
    [(Walk, 2, {"recurrent": True}), ("Pendulum-v1", 3, {}), ("Pendulum-v1", 9, {"accel": True})],
)
def test_rollouts_and_checkpoints_equal_local_ones(env, workers, settings):
    twins = Twins(source_of(env, **({} if env is Walk else {"max_episode_steps": 9})), **settings)
    local, remote = twins.local(), twins.remote(workers)
    assert_equal(remote.state_dict(), local.state_dict())
    episodes = [len(twins.agree(local, remote, steps).episodes) for steps in (7, 1, 20, 20)]
    assert sum(episodes) > 2 * COPIES
    assert_equal(remote.state_dict(), local.state_dict())


def test_a_checkpoint_resumes_with_any_number_of_workers():
    twins = Twins(source_of(Walk), recurrent=True)
    unbroken, other = twins.remote(2), twins.remote(3)
    unbroken.collect(11)
    other.load_state_dict(copy.deepcopy(unbroken.state_dict()))
    twins.agree(unbroken, other)
    local = twins.local()
    local.load_state_dict(copy.deepcopy(unbroken.state_dict()))
    twins.agree(unbroken, local)


@pytest.mark.slow
def test_a_lost_workers_rollout_is_redone_exactly(tmp_path, caplog):
    source, trigger = breakable(tmp_path)
    twins = Twins(source, recurrent=True)
    with closing(ProcessExecutor()) as executor:
        local, remote = twins.local(), twins.remote(1, executor)
        twins.agree(local, remote)
        trigger.write_text("exit")
        twins.agree(local, remote)
        twins.agree(local, remote)
    assert "exited with code 9" in caplog.text


def test_native_batches_resume_with_new_episodes():
    pytest.importorskip("envpool")
    twins = Twins(source_of("CartPole-v1", EnvPoolFactory()), recurrent=True)
    remote = twins.remote(2)
    twins.agree(twins.local(), remote)
    state = copy.deepcopy(remote.state_dict())
    remote.load_state_dict(state)
    assert not remote.collect(1).states.any()
    with pytest.raises(InputError, match="saved in 2 batches"):
        twins.remote(3).load_state_dict(state)


def test_a_checkpoint_of_more_copies_is_refused():
    twins = Twins(source_of(Walk))
    state = twins.local().state_dict()
    state["env"]["copies"] *= 2
    with pytest.raises(InputError, match="num_envs"):
        twins.remote(2).load_state_dict(state)
