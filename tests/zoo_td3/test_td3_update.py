"""Updates of TD3 and DDPG, against the papers' equations."""

import copy

import numpy as np
import pytest
import torch

from tiny_runs import TINY, trained
from zoo_core.losses import smoothed_actions


def test_smoothing_clips_the_noise_and_then_the_action():
    actions = smoothed_actions(torch.tensor([0.0, 0.0, 0.9, -0.9]), torch.tensor([1.0, -4, 1, 10]), 0.2, 0.5)
    assert actions.tolist() == pytest.approx([0.2, -0.5, 1, -0.4])


def learner(algorithm, folder, **config):
    config = TINY[algorithm] | {"batch_size": 64, "priority_alpha": 1, "tau": 0.25, "hidden": [16]} | config
    return trained(algorithm, "Pendulum-v1", folder, 104, config, accel=False)


@pytest.mark.parametrize(("algorithm", "deviation"), [("td3", 0.2), ("ddpg", 0)])
def test_critics_learn_the_lowest_target_at_the_target_actors_action(algorithm, deviation, tmp_path):
    trainer = learner(algorithm, tmp_path)
    network = trainer.network
    assert len(network.critics.twins) == (2 if algorithm == "td3" else 1)
    trainer.target_critics.twins[-1][1].bias.data -= 3
    trainer.target_critics.twins[-1][1].weight.data *= 10
    trainer.target_actor.head.bias.data += 1
    batch = copy.deepcopy(trainer.replay).sample(64, trainer.context.progress)
    noise = torch.tensor(copy.deepcopy(trainer.rng).standard_normal((64, 1), np.float32))
    with torch.no_grad():
        observations, next_obs = (network.normalizer(torch.tensor(x)) for x in (batch.observations, batch.successors))
        actions = (trainer.target_actor(next_obs) + (deviation * noise).clip(-0.5, 0.5)).clip(-1, 1)
        next_values = trainer.target_critics(next_obs, actions).numpy().min(0)
        values = network.critics(observations, torch.tensor(batch.actions)).numpy()
    errors = values - (batch.returns + batch.discounts * next_values)
    assert batch.weights.min() < 0.9
    assert trainer.update(1e-3)["critic_loss"] == pytest.approx(np.mean(batch.weights * errors**2), rel=1e-5)


def test_the_actor_climbs_the_first_critic_and_the_targets_follow_on_every_third_update(tmp_path):
    trainer = learner("td3", tmp_path, policy_delay=3, optimizer="sgd")
    actor, critics = trainer.actor_optimizer.parameters.values, trainer.critic_optimizer.parameters.values
    slow = (actor, trainer.target_actor_parameters.values, trainer.target_critic_parameters.values)
    trainer.updates, before = 0, [each.clone() for each in slow]
    for _ in range(2):
        trainer.update(1e-3)
    assert all(map(torch.equal, slow, before))

    old = copy.deepcopy(trainer.network.actor)
    batch = copy.deepcopy(trainer.replay).sample(64, trainer.context.progress)
    trainer.update(0.01)
    inputs = trainer.network.normalizer(torch.tensor(batch.observations))
    slopes = torch.autograd.grad(trainer.network.critics(inputs, old(inputs))[0].mean(), list(old.parameters()))
    torch.testing.assert_close(-trainer.actor_optimizer.parameters.gradients, torch.cat([s.flatten() for s in slopes]))
    assert not torch.equal(actor, before[0])
    torch.testing.assert_close(slow[1], 0.75 * before[1] + 0.25 * actor)
    torch.testing.assert_close(slow[2], 0.75 * before[2] + 0.25 * critics)


def test_exploring_actions_stay_in_their_range(tmp_path):
    policy = learner("td3", tmp_path, action_noise=0.5).policy()
    inputs = torch.zeros(3, 3), None, torch.zeros(3, 0)
    best = policy(*inputs, None)[0][0].item()
    assert policy(*inputs, torch.tensor([[9.0], [-9], [0.2]]))[0][:, 0].tolist() == pytest.approx([1, -1, best + 0.1])
