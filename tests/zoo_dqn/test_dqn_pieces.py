import numpy as np
import pytest
import torch
from torch import tensor

from zoo_core.api import ActionLayout, ObservationLayout, Part, Spaces
from zoo_dqn.config import DQNConfig
from zoo_dqn.losses import huber, q_targets
from zoo_dqn.policy import QPolicy

SPACES = Spaces(ObservationLayout((Part("x", (2,)),)), ActionLayout((4,), masked=True))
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


def policy_with(head, **settings):
    policy = QPolicy(DQNConfig(**settings), SPACES)
    with torch.no_grad():
        policy.q.head.bias.copy_(tensor(head))
    return policy


@pytest.mark.parametrize(("dueling", "values"), [(True, [8, 9, 10, 13]), (False, [1, 2, 3, 6])])
def test_a_dueling_head_centres_advantages_on_the_state_value(dueling, values):
    policy = policy_with([1.0, 2.0, 3.0, 6.0], dueling=dueling)
    if dueling:
        policy.q.state_value.bias.data.fill_(10)
    assert policy.q(torch.zeros(1, 2)).tolist() == [values]


@pytest.mark.parametrize("epsilon", [0, 0.3, 1])
def test_exploration_is_even_over_the_allowed_actions(epsilon):
    policy, rows = policy_with([-7.0, 900.0, 500.0, 0.5]), 20_000
    policy.epsilon = epsilon
    inputs = torch.zeros(rows, 2), tensor([True, False, True, True]).expand(rows, 4), torch.zeros(rows, 0)
    noise = policy.draw_noise(np.random.default_rng(0), 1, rows)
    shares = np.bincount(policy(*inputs, tensor(noise[0]))[0][:, 0], minlength=4) / rows
    assert noise.dtype == np.float32
    assert shares[1] == 0
    assert shares == pytest.approx([epsilon / 3, 0, 1 - 2 * epsilon / 3, epsilon / 3], abs=0.01)
    assert policy(*inputs, None)[0].unique().tolist() == [2]


def test_a_held_action_repeats_its_noise():
    noise = policy_with([0.0] * 4, exploration_hold=3, epsilon_end=1).draw_noise(np.random.default_rng(0), 7, 2)
    assert noise.shape == (7, 2, 4)
    assert (noise[1:] == noise[:-1]).all((1, 2)).tolist() == [True, True, False, True, True, False]
