import pytest
import torch
from torch import nn

from zoo_core.accel import FlatParameters
from zoo_core.api import ActionLayout, NetworkConfig, ObservationLayout, Part, Spaces
from zoo_core.nets import TwinCritics, hard_update, polyak_update, target_network

SPACES = Spaces(ObservationLayout((Part("x", (3,)),)), ActionLayout(bounded=(True, True)))


def test_a_target_moves_only_when_it_is_updated():
    online = nn.Linear(1, 1, bias=False)
    nn.init.constant_(online.weight, 2)
    parameters = FlatParameters(online.parameters())
    target, target_parameters = target_network(online)
    parameters.values.fill_(10)
    assert target(torch.ones(1)).item() == 2
    polyak_update(target_parameters, parameters, 0.25)
    assert target(torch.ones(1)).item() == 4
    hard_update(target_parameters, parameters)
    assert (target(torch.ones(1)).item(), online.weight.item()) == (10, 10)


@pytest.mark.parametrize(("options", "shape"), [({}, (2, 5)), ({"critics": 3, "outputs": 7}, (3, 5, 7))])
def test_critics_differ_and_read_the_action(options, shape):
    torch.manual_seed(0)
    critics = TwinCritics(NetworkConfig(), SPACES, hidden=(16,), **options)
    observations = torch.randn(5, 3)
    values = critics(observations, torch.zeros(5, 2))
    assert values.shape == shape
    assert (values[0] != values[1]).all()
    assert (values != critics(observations, torch.ones(5, 2))).all()
