import numpy as np
import pytest
import torch
from torch import tensor

from zoo_core.api import ActionLayout, ObservationLayout, Part, Spaces
from zoo_dqn.config import DQNConfig
from zoo_dqn.policy import QPolicy

SPACES = Spaces(ObservationLayout((Part("x", (2,)),)), ActionLayout((4,), masked=True))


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
