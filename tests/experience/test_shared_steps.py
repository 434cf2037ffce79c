"""Workers that act for their own rows give the rollouts of one process, and act only where they can."""

import dataclasses
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from numpy.testing import assert_equal

from executors.toy_envs import Walk, breakable, source_of
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import ActorCriticConfig
from zoo_core.envs.batched.parallel import ParallelVectorEnv
from zoo_core.executors.process import ProcessExecutor
from zoo_core.experience import LocalCollector
from zoo_core.experience.acting.shared_steps import SharedSteps
from zoo_core.nets import ActorCritic


class Leaning(ActorCritic):
    """Its actions also depend on a Python number, on their row's place and, if `mixes`, on the other rows."""

    lean, mixes = 0.0, False

    def forward(self, observations, masks, state, noise):
        observations = observations - observations.mean(0) if self.mixes else observations
        actions, state = super().forward(observations, masks, state, noise)
        return actions + self.lean * torch.arange(len(actions))[:, None], state


@pytest.fixture
def pair():
    """Makes two collectors of one policy: in one process, and in several."""
    with closing(ProcessExecutor()) as executor:

        def make(source, kind=ActorCritic, workers=2, **config):
            torch.manual_seed(0)
            policy = kind(ActorCriticConfig(hidden=[8], recurrent_size=4, **config), source.spaces)
            policy.flat = FlatParameters(policy.parameters())
            envs = source.open(range(5)), ParallelVectorEnv(source, 5, executor, workers)
            return [LocalCollector(env, policy, Accelerator(), np.random.default_rng(1)) for env in envs]

        yield make


def agree(alone, shared, steps):
    """Gives whether the workers acted. Then the weights and the normaliser move."""
    rollout = alone.collect(steps)
    assert_equal(dataclasses.asdict(shared.collect(steps)), dataclasses.asdict(rollout))
    assert_equal(shared.state_dict(), alone.state_dict())
    alone.policy.flat.values.add_(torch.randn_like(alone.policy.flat.values), alpha=0.1)
    alone.policy.normalizer.update(rollout.observations[-1])
    return isinstance(shared._actor._bound, SharedSteps)


def test_masked_recurrent_rollouts_equal_those_of_one_process(pair):
    alone, shared = pair(source_of(Walk), workers=3, recurrent=True)
    assert [agree(alone, shared, steps) for steps in (20, 20, 2, 30, 30)] == [True, True, False, True, True]
    assert shared._actor._bound.reached == 30
    assert_equal(shared.env._numbers.current, [copy.episode for copy in alone.env._copies])


def test_workers_follow_a_change_in_python_and_leave_mixed_rows_to_the_driver(pair):
    alone, shared = pair(source_of("Pendulum-v1", max_episode_steps=9), Leaning)
    for lean, mixes in [(0.0, False), (0.1, False), (0.0, False), (0.1, True)]:
        alone.policy.lean, alone.policy.mixes = lean, mixes
        assert agree(alone, shared, 20) is not mixes
    shared.env.send_to(0, lambda env, kept: "torch" in sys.modules)
    assert shared.env.receive_from(0) is False


def test_a_lost_share_is_cut_off_where_its_stretch_began(pair, tmp_path, caplog):
    source, trigger = breakable(tmp_path)
    _, shared = pair(source, recurrent=True)
    for _ in range(2):
        shared.collect(20)
    shown = shared.env.observations.copy()
    trigger.write_text("exit")
    rollout = shared.collect(20)
    assert "[2, 3, 4] were lost" in caplog.text
    assert_equal(rollout.observations[0], shown)
    assert_equal(rollout.successors[0, 2:], shown[2:])
    assert (rollout.truncated & rollout.resets & (rollout.rewards == 0))[0, 2:].all()
    assert not rollout.truncated[1, 2:].any()
    assert not rollout.states[1, 2:].any()
    going_on = ~rollout.resets[:-1]
    assert_equal(rollout.observations[1:][going_on], rollout.successors[:-1][going_on])
    assert len(rollout.episodes) == rollout.resets.sum() - 3


WEIGHT, TABLE = torch.randn(4, 4), torch.randn(9, 4)


@pytest.mark.parametrize(
    ("function", "apart"),
    [
        (lambda x: (x @ WEIGHT).softmax(1).argmax(1), True),
        (lambda x: torch.cat([x, x.sum(1, keepdim=True)], 1).T.contiguous().T, True),
        (lambda x: TABLE[(x > 0).long()].flatten(1), True),
        (lambda x: torch.conv1d(x[:, None], WEIGHT[:, None, :2]), True),
        (lambda x: x.gather(1, x.argmax(1, keepdim=True)), True),
        (lambda x: x.gather(0, x.argmax(0, keepdim=True)).expand(4, 4), False),
        (lambda x: x / x.max(), False),
        (lambda x: WEIGHT @ x, False),
        (lambda x: x.T, False),
        (lambda x: x.roll(1, 0), False),
        (lambda x: x[x[:, 0].argsort()], False),
        (lambda x: x.lgamma(), False),
    ],
)
def test_the_proof_that_rows_stay_apart(function, apart):
    assert Accelerator().function(function).compile(np.ones((4, 4), np.float32)).keeps_rows_apart() is apart
