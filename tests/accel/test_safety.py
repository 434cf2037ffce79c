"""A trace is right or it is dropped with one line of explanation, and rounding alone never drops it."""

import logging
import tracemalloc
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.accel.capture import trace
from zoo_core.accel.capture.traced import MAX_TRACES
from zoo_core.accel.codegen.schedule import flattened
from zoo_core.accel.eager import EagerFunction
from zoo_core.accel.ir.operators import RULES

X = np.array([[1, -2], [3, 4]], np.float32)


def warmed(fn, *args):
    """After 16 calls the next self-check is far off, so only a guard can notice a change."""
    fast = Accelerator().function(fn)
    for _ in range(16):
        fast(*args)
    assert fast.traced
    return fast


def assert_eager_result(fast, fn, x=X):
    np.testing.assert_allclose(fast(x), Accelerator(enabled=False).function(fn)(x), rtol=1e-5, atol=1e-6)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        self.register_buffer("shift", torch.zeros(2))
        self.plain, self.array = torch.ones(2), np.ones(2)

    def forward(self, x):
        y = self.layers(x - self.shift) * self.plain + torch.as_tensor(self.array, dtype=torch.float32)
        return y if self.training else -y


CHANGES = {
    "weight in place": lambda net: net.layers[0].weight.data.add_(1),
    "buffer in place": lambda net: net.shift.add_(1),
    "array in place": lambda net: net.array.fill(3),
    "storage swapped": lambda net: setattr(net.layers[0].weight, "data", torch.eye(2)),
    "flattened": lambda net: FlatParameters(net.parameters()).values.fill_(0.1),
    "shared": lambda net: net.share_memory().shift.add_(1),
    "parameter replaced": lambda net: setattr(net.layers[0], "bias", nn.Parameter(torch.ones(2))),
    "buffer replaced": lambda net: setattr(net, "shift", torch.ones(2)),
    "attribute replaced": lambda net: setattr(net, "plain", torch.zeros(2)),
    "array replaced": lambda net: setattr(net, "array", np.zeros(2)),
    "layer replaced": lambda net: net.layers.__setitem__(0, nn.Linear(2, 2)),
    "activation replaced": lambda net: net.layers.__setitem__(1, nn.ReLU()),
    "mode": lambda net: net.eval(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: net.forward, lambda net: lambda x: net(x)])
def test_the_next_call_sees_a_change_and_stays_traced(change, wrap):
    torch.manual_seed(0)
    net = Scaled()
    fast = warmed(wrap(net), X)
    before = fast(X)
    CHANGES[change](net)
    assert_eager_result(fast, net)
    assert not np.allclose(fast(X), before)
    assert fast.traced


def test_switching_modes_reuses_traces():
    net = Scaled()
    fast = Accelerator().function(net)
    for step in range(3 * MAX_TRACES):
        assert_eager_result(fast, net.train(step % 2 == 0))
    assert fast.traced


class Trainer:
    def __init__(self):
        self.history = [[{"step": step} for step in range(200)] for _ in range(200)]
        self.net = Scaled()
        self.flat = FlatParameters(self.net.parameters())
        self.snapshot = self.net.state_dict()
        self.act, self.learn = Accelerator().function(self.forward), Accelerator().gradient(self.loss, self.flat)

    def forward(self, x):
        return self.net(x)

    def loss(self, x):
        return self.net(x).sum()


def test_the_rest_of_a_trainer_neither_hides_nor_disturbs_its_network():
    trainer = Trainer()
    for _ in range(2 * MAX_TRACES + 1):
        trainer.snapshot = trainer.net.state_dict()
        trainer.act(X)
        trainer.learn(X)
    trainer.net.shift = torch.ones(2)
    assert_eager_result(trainer.act, trainer.forward)
    assert trainer.act.traced
    assert trainer.learn.traced


def test_freezing_a_parameter_is_seen_at_once():
    weight = nn.Parameter(torch.ones(1))
    flat = FlatParameters([weight])
    fast = Accelerator().gradient(lambda: weight.sum(), flat)
    for trainable in (True, True, False, True):
        weight.requires_grad_(trainable)
        fast()
        assert flat.gradients.item() == trainable


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: x.nonzero(), "depends on the data"),
        (lambda x: torch.fft.fft(x).abs(), "complex"),
        (lambda x: x.view(torch.int32), "another dtype"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x * x.max().item(), "reads a tensor's value"),
        (lambda x: x * x.tolist()[0][0], "tolist"),
        (lambda x: torch.tensor(x.numpy() * 2), "numpy"),
        (lambda x: torch.tensor(np.square(x).tolist()), "__array__"),
        (lambda x: torch.tensor([x[0, 0], x[1, 1]]), "torch.stack"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: F.one_hot(x.abs().long()), "num_classes"),
        (lambda x: x.bfloat16().float(), "BFloat16"),
    ],
)
@pytest.mark.filterwarnings("ignore:__array")
def test_what_cannot_be_traced_runs_eagerly_with_one_warning(fn, cause, caplog):
    fast = Accelerator().function(fn)
    for x in (X, -X, X * 2, np.tile(X, 2)):
        assert_eager_result(fast, fn, x)
    assert not fast.traced
    ((logger, level, message),) = caplog.record_tuples
    assert (logger, level) == ("zoo", logging.WARNING)
    assert cause in message
    assert "\n" not in message


def test_the_number_of_traces_is_bounded(caplog):
    fast = Accelerator().function(lambda x, scale: x * scale)
    for scale in range(MAX_TRACES + 3):
        assert fast(X, scale)[0, 0] == scale
        assert fast.traced == (scale < MAX_TRACES)
    assert len(caplog.records) == 1


def test_a_wrong_translation_is_caught_and_named(monkeypatch, caplog):
    monkeypatch.setitem(RULES, "tanh_backward", lambda out, gradient, y: gradient * (1 - y))
    weight = nn.Parameter(torch.ones(1))
    flat = FlatParameters([weight])
    Accelerator().gradient(lambda: weight.tanh().sum(), flat)()
    assert flat.gradients.item() == pytest.approx(1 - np.tanh(1) ** 2)
    assert "tanh_backward" in caplog.text


def test_rounding_at_a_boundary_is_no_alarm(monkeypatch):
    closer_looks = []
    look = trace.check_each_operator
    monkeypatch.setattr(trace, "check_each_operator", lambda *args: closer_looks.append(look(*args)))
    weight = nn.Parameter(torch.ones(500))

    def loss(x):
        noise = (x * weight).tanh().atanh() - x  # Zero but for rounding, so its sign is anyone's guess.
        ties = (noise > 0).float().topk(5).indices
        return noise.relu().sum() + noise.clamp(max=0).mean(), (noise.argmax(), noise / noise.std(), ties)

    fast = Accelerator().gradient(loss, FlatParameters([weight]))
    for seed in range(4):
        fast(np.random.default_rng(seed).random(500, np.float32))
    assert closer_looks
    assert fast.traced


def test_a_layer_is_one_kernel_and_other_networks_get_no_gradient_work():
    actor, critic = (nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2)) for _ in range(2))

    def kernels(fast):
        steps = flattened(fast.compile(np.ones((32, 2), np.float32)).program.steps)
        return [type(step.kernel).__name__ for step in steps]

    # The rest lay the weights out for the product.
    assert kernels(Accelerator().function(actor[:2])) == ["Map", "Product"]
    loss = Accelerator().gradient(lambda x: critic(actor(x)).sum(), FlatParameters(actor.parameters()))
    # Four forward, three back through the layers, and two for the actor's weights.
    assert kernels(loss).count("Product") == 9


@pytest.mark.parametrize(("error", "traced"), [(0, True), (0.02, False)])
def test_a_long_sum_may_round_by_its_length_and_no_more(monkeypatch, caplog, error, traced):
    right = RULES["mm"]
    monkeypatch.setitem(RULES, "mm", lambda *args: right(*args) * (1 + error))
    like_terms = np.full((2, 100_000), 0.3, np.float32)
    fast = Accelerator().function(lambda x: x @ x.T)
    found = fast(like_terms)
    assert fast.traced == traced
    assert ("operator mm" in caplog.text) != traced
    assert found == pytest.approx(9000, rel=2e-3)
    assert not traced or found != pytest.approx(9000, rel=1e-4)


def test_checking_each_operator_holds_a_result_once_however_many_views_it_has():
    def views(x):
        y = x.exp()
        return sum(y.T.T.flatten().view_as(y)[n].sum() for n in range(8))

    x = np.ones((1000, 1000), np.float32)
    check = partial(trace.check_each_operator, EagerFunction(views, None, "cpu"), (x,))
    check()  # so that imports do not count
    tracemalloc.start()  # It sees NumPy's memory, and not PyTorch's.
    try:
        check()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * x.nbytes  # the input and `y`
