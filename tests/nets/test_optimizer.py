import copy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import InputError, RunError
from zoo_core.nets.optimizer import SGD, Adam, AdamW, RMSprop
from zoo_core.nets.optimizer.pytorch import PyTorchOptimizer

NADAM = partial(PyTorchOptimizer, torch.optim.NAdam)
KINDS = [Adam, partial(RMSprop, momentum=0.5), partial(SGD, momentum=0.5), NADAM]


@pytest.fixture(params=["cpu", "other devices"])
def width(request, monkeypatch):
    """Runs a test on both kernels. The one for other devices takes tensors, so it can run here too."""

    def on_tensors(kernel, *args):
        kernel.on_tensors(*map(torch.from_numpy, args[:4]), *args[4:])

    for kind in (Adam, RMSprop, SGD) if request.param != "cpu" else ():
        monkeypatch.setattr(kind, "_kernel", kind._kernel._replace(on_arrays=partial(on_tensors, kind._kernel)))
    return 50


def network(width):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, width), nn.Linear(width, width), nn.Linear(width, 2))


def take_steps(optimizer, seeds):
    for seed in seeds:
        optimizer.parameters.gradients.normal_(generator=torch.Generator().manual_seed(seed))
        optimizer.step(0.01)


@pytest.mark.parametrize("max_norm", [None, 0.5, 1e6])
@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        (Adam, "Adam", {}),
        (Adam, "Adam", {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        (AdamW, "AdamW", {}),
        (RMSprop, "RMSprop", {}),
        (RMSprop, "RMSprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.5, "weight_decay": 0.1}),
        (SGD, "SGD", {}),
        (SGD, "SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        (SGD, "SGD", {"momentum": 0.9, "nesterov": True}),
        (NADAM, "NAdam", {"weight_decay": 0.1}),
    ],
)
def test_matches_pytorch_and_leaves_frozen_parameters_alone(width, max_norm, kind, name, settings):
    ours = network(width)
    ours[1].bias.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    optimizer = kind(ours.parameters(), max_grad_norm=max_norm, **settings)
    reference = getattr(torch.optim, name)(theirs.parameters(), **settings)
    for step in range(1, 11):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            if mine.requires_grad:
                other.grad = mine.grad.normal_().clone()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or np.inf)
        reference.param_groups[0]["lr"] = 0.01 / step
        reference.step()
        assert optimizer.step(0.01 / step) == pytest.approx(norm.item(), rel=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-6, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_resumes_bit_for_bit(width, kind):
    whole, resumed = kind(network(width).parameters()), kind(network(width).parameters())
    take_steps(whole, range(3))
    state = whole.state_dict()
    resumed.parameters.copy_from(whole.parameters)
    take_steps(whole, range(3, 6))
    resumed.load_state_dict(state)
    take_steps(resumed, range(3, 6))
    assert torch.equal(whole.parameters.values, resumed.parameters.values)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_a_gradient_that_is_not_finite_changes_nothing(width, bad, kind):
    optimizer = kind(network(width).parameters(), max_grad_norm=1.0)
    before = optimizer.parameters.values.clone()
    optimizer.parameters.gradients.fill_(1)[5] = bad
    with pytest.raises(RunError, match="learning_rate"):
        optimizer.step(0.1)
    assert torch.equal(optimizer.parameters.values, before)
    assert not optimizer.state_dict().get("steps", optimizer.state_dict().get("state"))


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


@pytest.mark.parametrize(("kind", "name"), [(AdamW, "AdamW"), (RMSprop, "RMSprop"), (SGD, "SGD"), (NADAM, "NAdam")])
def test_groups_and_lr_mean_what_they_do_in_pytorch(width, kind, name):
    def groups(net):
        last = {"params": net[2].parameters(), "lr": 0.002, "weight_decay": 0.5}
        return [last, {"params": net[0].weight, "weight_decay": 0}, {"params": net[1].parameters()}]

    ours, theirs = network(width), network(width)
    optimizer, reference = kind(groups(ours), lr=0.02), getattr(torch.optim, name)(groups(theirs), lr=0.02)
    for _ in range(3):
        for net, each in ((ours, optimizer), (theirs, reference)):
            each.zero_grad()
            sum((parameter - 1).square().sum() for parameter in net.parameters()).backward()
            each.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-6, rtol=1e-5)


def test_a_groups_rate_follows_the_rate_of_the_step():
    weights = [nn.Parameter(torch.zeros(1)) for _ in range(3)]
    optimizer = SGD([{"params": weights[0]}, {"params": weights[1], "lr": 2}, {"params": weights[2], "lr_scale": 3}], 4)
    optimizer.parameters.gradients.fill_(1)
    optimizer.step(0.5)
    assert optimizer.parameters.values.tolist() == [-0.5, -0.25, -1.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: Adam(net), r"module.parameters\(\)"),
        (lambda net: Adam(net.parameters()).step(), "lr="),
        (lambda net: Adam([{"params": net.parameters(), "decay": 1}]), "weight_decay"),
        (lambda net: NADAM([{"params": net.parameters(), "decay": 1}]), "weight_decay"),
        (lambda net: Adam([{"params": net.parameters()}, {"params": net[0].bias}]), "more than one group"),
        (lambda net: Adam([{"params": net[0].bias}, {"params": net[1].bias, "lr": 1}]), "lr_scale"),
        (lambda net: Adam(net.parameters(), betas=(0.9, 1)), "under 1"),
        (lambda net: SGD(net.parameters()).load_state_dict(Adam(net.parameters()).state_dict()), "not SGD"),
        (lambda net: NADAM(net.parameters()).load_state_dict(Adam(net.parameters()).state_dict()), "NAdam"),
        (lambda net: Accelerator().gradient(net, net.parameters()), "optimizer.parameters"),
    ],
)
def test_a_slip_is_answered_with_the_right_call(call, message):
    with pytest.raises(InputError, match=message):
        call(network(4))
