import copy

import numpy as np
import pytest
import torch

from actor_critic_worlds import Constant, Uneven, naive_loss

RAW = {"normalize_returns": False, "gamma": 0.9, "gae_lambda": 0.7, "entropy_coefficient": 0.1}


def sharpened(trainer):
    """A new policy is near uniform, whatever its state, and would hide a wrong one."""
    trainer.network.actor.outputs.weight.data *= 300
    return trainer


def assert_naive_gradient(trainer, rollout):
    twin = copy.deepcopy(trainer.network)
    gradients = torch.autograd.grad(naive_loss(twin, rollout, trainer.config), list(twin.parameters()))
    trainer.learner.fill_gradients(rollout)
    expected = torch.cat([gradient.flatten() for gradient in gradients])
    torch.testing.assert_close(trainer.optimizer.parameters.gradients, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("accel", [False, True])
@pytest.mark.parametrize("recurrent", [False, True])
def test_the_gradient_equals_a_naive_one_over_both_kinds_of_ending_and_the_rollouts_edge(build, recurrent, accel):
    trainer = sharpened(build("a2c", Uneven, {**RAW, "recurrent": recurrent, "rollout_steps": 4}, accel=accel))
    seen = set()
    for _ in range(12):
        rollout = trainer.collector.collect(4)
        seen.add((rollout.truncated[:-1].any(), rollout.truncated[-1].any()))
        assert_naive_gradient(trainer, rollout)
    assert seen >= {(False, False), (True, False), (False, True)}


def test_the_state_clears_for_each_copy_and_carries_over_between_rollouts(build):
    trainer = sharpened(build("a2c", Uneven, {"recurrent": True}))
    first = copy.deepcopy(trainer.collector.collect(7))
    second = trainer.collector.collect(7)
    states, resets = np.concatenate([first.states, second.states]), np.concatenate([first.resets, second.resets])
    assert (resets[:, 0] != resets[:, 1]).any()
    assert second.states[0].any()
    np.testing.assert_array_equal(~states[1:].any(2), resets[:-1])

    observations, masks, actions, met_with = (
        torch.from_numpy(array).flatten(0, 1)
        for array in (second.observations, second.masks, second.actions, second.states)
    )
    collected, _ = trainer.network.assess(observations, masks, met_with)
    recomputed, _ = trainer.network.assess(observations, masks, met_with[:2], torch.from_numpy(second.resets))
    torch.testing.assert_close(recomputed.log_prob(actions), collected.log_prob(actions))


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_row_with_no_body_carries_no_weight(build, recurrent):
    trainer = sharpened(build("a2c", Uneven, {**RAW, "recurrent": recurrent}))
    rollout = trainer.collector.collect(7)
    after_death = np.flatnonzero(rollout.resets[:, 1])[0] + 1
    rollout.active[after_death:, 1] = False
    rollout.rewards[after_death:, 1] = 1e4
    assert_naive_gradient(trainer, rollout)


def test_a_step_that_is_terminated_and_truncated_does_not_bootstrap(build):
    trainer = build("a2c", Constant, RAW, env_args={"length": 1, "terminates": True})
    trainer.network.critic.weight.data.zero_()
    trainer.network.critic.bias.data.fill_(100)
    assert trainer.step().metrics["value_loss"] == pytest.approx((100 - 1) ** 2)


@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
def test_the_value_of_an_endless_reward_is_learnt_through_cut_offs(build, algorithm):
    config = {**RAW, "recurrent": False, "learning_rate": 0.05, "normalize_observations": False, "max_grad_norm": 40}
    trainer = build(algorithm, Constant, config)
    for _ in range(200):
        trainer.step()
    assert trainer.network.value(torch.ones(1, 1), torch.zeros(1, 0)).item() == pytest.approx(10, abs=0.05)
