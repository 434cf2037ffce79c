import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from zoo_core.accel import FlatParameters
from zoo_core.api import InputError, RunError
from zoo_core.nets import optimizer as module
from zoo_core.nets.optimizer import Adam


@pytest.fixture(params=["cpu", "other devices"])
def width(request, monkeypatch):
    """Runs a test on both kernels. The one for other devices takes tensors, so it can run here too."""
    if request.param != "cpu":
        monkeypatch.setattr(
            module, "_step_arrays", lambda *a: module._step_tensors(*map(torch.from_numpy, a[:4]), *a[4:])
        )
    return 50


def network(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, width), nn.Linear(width, width), nn.Linear(width, 2))


def take_steps(optimizer, seeds):
    for seed in seeds:
        optimizer.parameters.gradients.normal_(generator=torch.Generator().manual_seed(seed))
        optimizer.step(0.01)


@pytest.mark.parametrize("max_norm", [None, 0.5, 1e6])
@pytest.mark.parametrize("settings", [{}, {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}])
def test_matches_pytorch_and_leaves_frozen_parameters_alone(width, max_norm, settings):
    ours = network(width)
    ours[1].bias.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    optimizer = Adam(ours.parameters(), max_grad_norm=max_norm, **settings)
    reference = torch.optim.Adam(theirs.parameters(), **settings)
    for step in range(1, 11):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            if mine.requires_grad:
                other.grad = mine.grad.normal_().clone()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or np.inf)
        reference.param_groups[0]["lr"] = 0.01 / step
        reference.step()
        assert optimizer.step(0.01 / step) == pytest.approx(norm.item(), rel=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-6, rtol=1e-5)


def test_resumes_bit_for_bit(width):
    whole, resumed = Adam(network(width).parameters()), Adam(network(width).parameters())
    take_steps(whole, range(3))
    state = whole.state_dict()
    resumed.parameters.copy_from(whole.parameters)
    take_steps(whole, range(3, 6))
    resumed.load_state_dict(state)
    take_steps(resumed, range(3, 6))
    assert torch.equal(whole.parameters.values, resumed.parameters.values)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(width, bad):
    optimizer = Adam(network(width).parameters(), max_grad_norm=1.0)
    before = optimizer.parameters.values.clone()
    optimizer.parameters.gradients.fill_(1)[5] = bad
    with pytest.raises(RunError, match="learning_rate"):
        optimizer.step(0.1)
    assert torch.equal(optimizer.parameters.values, before)
    assert optimizer.state_dict()["steps"] == 0


def test_refuses_what_would_train_nothing_or_the_wrong_thing():
    with pytest.raises(InputError, match="another size"):
        Adam(network(4).parameters()).load_state_dict(Adam(network(5).parameters()).state_dict())
    with pytest.raises(InputError, match="frozen"):
        Adam(network(4).requires_grad_(False).parameters())
    net = network(4)
    optimizer = Adam(net.parameters())
    FlatParameters(net.parameters())
    with pytest.raises(RunError, match="moved out"):
        optimizer.step(0.1)


def test_a_small_update_imports_nothing_slow():
    script = """
import sys, numpy, torch
from zoo_core.accel import Accelerator
from zoo_core.nets.optimizer import Adam
net = torch.nn.Linear(2, 2)
optimizer = Adam(net.parameters())
Accelerator().gradient(lambda x: net(x).square().mean(), optimizer.parameters)(numpy.ones((3, 2), "f"))
optimizer.step(0.1)
print([name for name in ("torch._dynamo", "sympy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
