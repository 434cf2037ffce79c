import pytest
import torch
from torch import tensor

from zoo_core.losses import categorical_projection, quantile_huber


def test_quantile_huber_on_literals():
    # The levels are 1/4 and 3/4. The first quantile is 0.5 and 4 too low, and the second 1.5 too high and 2 too low.
    quantiles = tensor([[0.0, 2.0]], requires_grad=True)
    loss = quantile_huber(quantiles, tensor([[0.5, 4.0]]), 1.0)
    assert loss.tolist() == [(0.125 / 4 + 3.5 / 4 + 1 / 4 + 1.5 * 3 / 4) / 4]
    loss.backward()
    assert quantiles.grad.tolist() == [[(-0.5 / 4 - 1 / 4) / 4, (1 / 4 - 3 / 4) / 4]]


def test_quantile_huber_has_the_gradient_of_its_definition_and_leaves_the_targets_fixed():
    generator = torch.Generator().manual_seed(0)
    quantiles = torch.randn(2, 3, 5, generator=generator, requires_grad=True)
    targets = torch.randn(3, 7, generator=generator, requires_grad=True)
    errors = targets[:, None] - quantiles[..., None]
    weights = (tensor([0.1, 0.3, 0.5, 0.7, 0.9])[:, None] - (errors < 0).float()).abs()
    expected = (weights * torch.nn.functional.huber_loss(errors, 0 * errors, "none", 0.7)).mean((2, 3))
    found = quantile_huber(quantiles, targets, 0.7)
    torch.testing.assert_close(found, expected)
    found.sum().backward()
    torch.testing.assert_close(quantiles.grad, torch.autograd.grad(expected.sum(), quantiles)[0])
    assert targets.grad is None


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-1.0, 4.0], [0.25, 0, 0.75]),
        ([0.0, 0.0], [0, 1, 0]),
        ([-0.5, 1.0], [0.125, 0.125 + 0.5625, 0.1875]),
        ([-9.0, 9.0], [0.25, 0, 0.75]),
    ],
    ids=["on the ends", "on an atom", "between uneven atoms", "beyond the ends"],
)
def test_categorical_projection_on_literals(values, expected):
    found = categorical_projection(tensor([values]), tensor([[0.25, 0.75]]), tensor([-1.0, 0.0, 4.0]))
    assert found.tolist() == [expected]
