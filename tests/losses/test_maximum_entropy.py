import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from zoo_core.losses import soft_values, squashed_sample, temperature_losses


def test_squashed_densities_equal_pytorchs():
    means, log_stds, noise = torch.randn(3, 50, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2
    actions, log_probs = squashed_sample(means, log_stds, noise)
    reference = TransformedDistribution(Normal(means, log_stds.exp()), TanhTransform())
    torch.testing.assert_close(actions, (means + log_stds.exp() * noise).tanh())
    torch.testing.assert_close(log_probs, reference.log_prob(actions).sum(1))


@pytest.mark.parametrize("mean", [-60.0, 60.0])
def test_a_saturated_action_has_a_finite_density(mean):
    action, log_prob = squashed_sample(tensor([[mean]]), torch.zeros(1, 1), torch.zeros(1, 1))
    assert action.abs().item() == 1
    assert log_prob.item() == pytest.approx(120 - 1.386294 - 0.918939)


def test_soft_values_take_the_lower_critic_and_add_entropy():
    assert soft_values(tensor([[1.0, 5.0], [3.0, 4.0]]), tensor([-2.0, 2.0]), tensor(0.5)).tolist() == [2, 3]


@pytest.mark.parametrize(("log_prob", "gradient"), [(3.0, -2), (1.0, 0), (-1.0, 2)])
def test_the_temperature_rises_when_entropy_is_too_low(log_prob, gradient):
    log_temperature, log_probs = tensor([0.5], requires_grad=True), tensor([log_prob], requires_grad=True)
    temperature_losses(log_temperature, log_probs, -1).sum().backward()
    assert log_temperature.grad.item() == gradient
    assert log_probs.grad is None
