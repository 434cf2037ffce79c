"""TQC, and SAC on a discrete choice, against their papers' equations."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from tiny_runs import TINY, trained
from zoo_core.losses import expected_soft_values, truncated_quantiles
from zoo_core.testing.audit import VECTOR, RandomEnv

MASKED = partial(RandomEnv, VECTOR, Discrete(4), True)  # three of the four are allowed


def test_truncation_pools_the_critics_before_it_drops():
    quantiles = torch.tensor([[[1.0, 2, 3], [0, 9, 1]], [[6, 5, 4], [8, 2, 3]]])
    assert truncated_quantiles(quantiles, 1).tolist() == [[1, 2, 3, 4], [0, 1, 2, 3]]
    assert truncated_quantiles(quantiles, 0).shape == (2, 6)


def test_expected_soft_values_leave_out_forbidden_options():
    values = torch.tensor([[[1.0, 8, 100]], [[2, 4, 100]]])
    soft, log_probs = expected_soft_values(values, torch.tensor([[0, math.log(3), -1e9]]), torch.tensor(2.0))
    entropy = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    assert (soft.item(), log_probs.item()) == pytest.approx((0.25 * 1 + 0.75 * 4 + 2 * entropy, -entropy))


def next_update(trainer):
    """The batch and the noise that the next update will draw, and its normalised inputs."""
    size = trainer.config.batch_size
    batch = copy.deepcopy(trainer.replay).sample(size, trainer.context.progress)
    noise = torch.tensor(copy.deepcopy(trainer.rng).standard_normal((2, size, 1), np.float32))
    return batch, noise, *(trainer.network.normalizer(torch.tensor(x)) for x in (batch.observations, batch.successors))


def test_tqc_regresses_on_the_kept_quantiles_and_its_actor_sees_them_all(tmp_path):
    config = TINY["tqc"] | {"temperature": 2, "learn_temperature": False, "critics": 3, "dropped_quantiles": 1}
    trainer = trained("tqc", "Pendulum-v1", tmp_path, 104, config | {"priority_alpha": 1}, accel=False)
    network = trainer.network
    for twin in trainer.target.twins:
        twin[1].bias.data.normal_(0, 3, generator=torch.Generator().manual_seed(len(twin)))
    batch, noise, observations, next_obs = next_update(trainer)
    with torch.no_grad():
        actions, log_probs = network.actor(next_obs, noise[0])
        following = trainer.target(next_obs, actions).numpy()
        quantiles = network.critics(observations, torch.tensor(batch.actions)).numpy()
        actions, own_log_probs = network.actor(observations, noise[1])
    terms = []
    for critic, row, index in np.ndindex(quantiles.shape):
        for kept in sorted(following[:, row].ravel())[:12]:
            target = batch.returns[row] + batch.discounts[row] * (kept - 2 * log_probs[row].item())
            error = target - quantiles[critic, row, index]
            huber = error**2 / 2 if abs(error) < 1 else abs(error) - 0.5
            terms.append(batch.weights[row] * abs((index + 0.5) / 5 - (error < 0)) * huber)

    metrics = trainer.update()
    assert metrics["critic_loss"] == pytest.approx(np.mean(terms), rel=1e-4)
    expected = 2 * own_log_probs.mean() - network.critics(observations, actions).mean()
    assert metrics["actor_loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_discrete_sac_sums_over_the_allowed_options(tmp_path):
    config = TINY["sac"] | {"temperature": 2, "target_entropy_ratio": 0.25}
    trainer = trained("sac", MASKED, tmp_path, 104, config, accel=False)
    network = trainer.network
    network.actor.head.outputs.bias.data += torch.arange(4)
    trainer.target.heads[1].bias.data += torch.tensor([3, -3, 3, -3])
    batch, _, observations, next_obs = next_update(trainer)
    temperature = network.actor.log_temperature.exp().item()

    def chances(inputs, masks):
        weights = network.actor(inputs, None).logits.exp().detach().numpy() * masks
        probabilities = weights / weights.sum(1, keepdims=True)
        return probabilities, -(probabilities * np.log(probabilities + ~masks)).sum(1)

    def soft_values(critics, inputs, probabilities, entropy):
        return (probabilities * critics(inputs).detach().numpy().min(0)).sum(1) + temperature * entropy

    following = soft_values(trainer.target, next_obs, *chances(next_obs, batch.successor_masks))
    values = network.critics(observations).detach().numpy()[:, np.arange(8), batch.actions[:, 0]]
    errors, (probabilities, entropy) = (
        values - batch.returns - batch.discounts * following,
        chances(observations, batch.masks),
    )

    metrics = trainer.update()
    assert metrics["critic_loss"] == pytest.approx(np.mean(batch.weights * errors**2), rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(
        -soft_values(network.critics, observations, probabilities, entropy).mean(), rel=1e-4
    )
    assert network.actor.log_temperature.grad.item() == pytest.approx(entropy.mean() - 0.25 * math.log(3), rel=1e-4)


@pytest.mark.parametrize(("algorithm", "env"), [("tqc", "Pendulum-v1"), ("sac", MASKED)], ids=["tqc", "discrete"])
def test_updates_run_in_machine_code(algorithm, env, tmp_path):
    assert trained(algorithm, env, tmp_path, 600)._burst.compiled_turns > 20
