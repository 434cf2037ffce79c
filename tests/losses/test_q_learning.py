import pytest
from torch import tensor

from zoo_core.losses import huber, q_targets

VALUES = tensor([[2.0, 8.0, 4.0]])


@pytest.mark.parametrize(
    ("discount", "choosing", "masks", "target"),
    [
        (0.5, VALUES, None, 5),
        (0.5, tensor([[0.0, 1.0, 9.0]]), None, 3),
        (0.5, VALUES, tensor([[True, False, True]]), 3),
        (0.5, tensor([[0.0, 1.0, 9.0]]), tensor([[True, False, False]]), 2),
        (0.0, VALUES, tensor([[False, False, False]]), 1),
    ],
    ids=["plain", "double", "masked", "double and masked", "ended with nothing allowed"],
)
def test_targets(discount, choosing, masks, target):
    assert q_targets(tensor([1.0]), tensor([discount]), VALUES, choosing, masks).tolist() == [target]


def test_huber_and_its_slope():
    errors = tensor([-5.0, -1.0, 0.0, 0.5, 3.0], requires_grad=True)
    losses = huber(errors, 2.0)
    losses.sum().backward()
    assert losses.tolist() == [8, 0.5, 0, 0.125, 4]
    assert errors.grad.tolist() == [-2, -1, 0, 0.5, 2]
