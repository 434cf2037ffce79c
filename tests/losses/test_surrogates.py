import pytest
import torch

from zoo_core.losses import adapt_kl_coefficient, clipped_surrogate


def test_the_surrogate_stops_paying_beyond_the_clip():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.0], requires_grad=True)
    losses = clipped_surrogate(ratio, torch.tensor([2.0, -2, 2, -2, 2]), torch.tensor(0.25))
    losses.sum().backward()
    assert losses.tolist() == [-2.5, 3, -1, 1.5, -2]
    assert ratio.grad.tolist() == [0, 2, -2, 0, -2]


@pytest.mark.parametrize(("kl", "coefficient"), [(0.021, 3), (0.02, 2), (0.005, 2), (0.0049, 1)])
def test_the_kl_coefficient_adapts(kl, coefficient):
    assert adapt_kl_coefficient(2, kl, target=0.01) == coefficient
