import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from small_envs import Counter, opened
from zoo_core.accel import Accelerator
from zoo_core.api import ActorCriticConfig
from zoo_core.experience import LocalCollector, RewardScaler, generalized_advantages, in_blocks, successor_values
from zoo_core.nets import ActorCritic


def collector_of(lengths, **config):
    env = opened(Counter, copies=len(lengths))
    for copy, length in zip(env._copies, lengths, strict=True):
        copy.env.unwrapped.length = length
    policy = ActorCritic(ActorCriticConfig(**config), env.spaces)
    return LocalCollector(env, policy, Accelerator(), np.random.default_rng(0))


@pytest.mark.parametrize(("terminated", "truncated", "target"), [(True, True, 1), (True, False, 1), (False, True, 91)])
def test_one_step_targets(terminated, truncated, target):
    reward, value = np.float32([[1]]), np.float32([[100]])
    advantage = generalized_advantages(reward, value, value, np.array([[terminated]]), np.array([[truncated]]), 0.9, 1)
    assert advantage + value == target


@settings(max_examples=40)
@given(st.integers(1, 8), st.integers(0, 999))
def test_advantages_equal_their_definition(steps, seed):
    rng = np.random.default_rng(seed)
    rewards, values, following = rng.normal(size=(3, steps, 2)).astype(np.float32)
    terminated, truncated = rng.random((2, steps, 2)) < 0.25
    expected = np.zeros((steps, 2))
    for start, row in np.ndindex(steps, 2):
        for t in range(start, steps):
            error = rewards[t, row] + (0 if terminated[t, row] else 0.9 * following[t, row]) - values[t, row]
            expected[start, row] += (0.9 * 0.8) ** (t - start) * error
            if terminated[t, row] or truncated[t, row]:
                break
    found = generalized_advantages(rewards, values, following, terminated, truncated, 0.9, 0.8)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_no_pair_spans_two_episodes_and_values_are_of_true_successors():
    rollout = collector_of([3, 5]).collect(11)
    assert ((rollout.successors - rollout.observations) == [0, 1]).all()
    found = successor_values(rollout, rollout.observations[..., 1], lambda observations, _: observations[:, 1])
    assert np.array_equal(found, rollout.successors[..., 1])


def test_recurrent_state_clears_per_copy_and_unrolls_to_what_was_collected():
    collector = collector_of([3, 5], recurrent=True, recurrent_size=4)
    collector.collect(2)
    rollout = collector.collect(9)
    assert np.array_equal(~rollout.states.any(-1), rollout.observations[..., 1] == 0)
    observations, states, actions, resets = map(
        torch.from_numpy, (rollout.observations, rollout.states, rollout.actions, rollout.resets)
    )
    stepped = collector.policy.assess(observations.flatten(0, 1), None, states.flatten(0, 1))
    unrolled = collector.policy.assess(observations.flatten(0, 1), None, states[0], resets)
    torch.testing.assert_close(unrolled[0].log_prob(actions.flatten(0, 1)), stepped[0].log_prob(actions.flatten(0, 1)))
    torch.testing.assert_close(unrolled[1], stepped[1])


def test_blocks_have_one_size_and_keep_the_order():
    sizes = set()

    def double(values, nothing):
        sizes.add(len(values))
        return 2 * values

    assert in_blocks(double, [np.arange(7), None], 3).tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert sizes == {3}


def test_rewards_are_divided_by_the_spread_of_the_return():
    scaled = RewardScaler(1, gamma=0.5)(collector_of([3]).collect(4))
    np.testing.assert_allclose(scaled, np.full((4, 1), 1 / np.std([1, 1.5, 1.75, 1])), rtol=1e-6)
