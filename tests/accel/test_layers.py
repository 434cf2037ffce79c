"""Convolutions, pooling, recurrent layers, attention, normalisation, random draws and calls to PyTorch."""

import logging

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import distributions as D
from torch import nn

from eager_twin import compare
from layer_cases import LAYERS, compare_layer
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.accel.sequences import unroll

X = np.array([[1, -2], [3, 4], [0.5, 2]], np.float32)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("name", LAYERS)
def test_layer_matches_eager(name):
    compare_layer(*LAYERS[name])


@settings(max_examples=12)
@given(
    pairs(1, 5), pairs(1, 3), pairs(0, 2), pairs(1, 2), st.integers(1, 2), pairs(1, 9), pairs(5, 11), st.integers(1, 3)
)
def test_any_convolution(kernel, stride, padding, dilation, groups, channels, image, rows):
    dilation = [gap if step == 1 else 1 for gap, step in zip(dilation, stride, strict=True)]
    assume(all(image[n] + 2 * padding[n] > dilation[n] * (kernel[n] - 1) for n in range(2)))
    inputs, outputs = (each * groups for each in channels)
    compare_layer(lambda: nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups), (rows, inputs, *image))


def test_pooling_sends_nan_and_ties_where_pytorch_does():
    compare(lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), [(2, 2, 5, 6)], draws=["ties", *["special"] * 4])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_unrolling_clears_the_state_at_episode_ends(kind):
    layer, count = kind(3, 4), 2 if kind is nn.LSTM else 1

    def case(inputs, state, resets):
        return unroll(layer, inputs, state.chunk(count, 1), resets)

    def resets(random):
        return [random.random((6, 2)) < 0.3]

    compare(case, [(12, 3), (2, 4 * count)], draws=["small"] * 5, arguments=resets, module=layer)


def test_the_code_of_a_sequence_does_not_grow_with_its_length():
    layer = nn.LSTM(4, 16)
    fast = Accelerator().gradient(lambda x: layer(x)[0].square().mean(), FlatParameters(layer.parameters()))
    short, long = (fast.compile(np.ones((steps, 8, 4), np.float32)).program.module.text for steps in (12, 96))
    assert len(long) < 1.2 * len(short)


def test_a_transformer_acts_in_generated_code():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).eval()
    fast, eager = (Accelerator(enabled).function(layer) for enabled in (True, False))
    for seed in range(3):
        x = np.random.default_rng(seed).random((2, 5, 8), np.float32)
        np.testing.assert_allclose(fast(x), eager(x), atol=1e-5)
    assert fast.batch_invariant


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("totals", torch.zeros(3, 2))

    def forward(self, x):
        before = self.totals * 1
        self.totals[:, 0] += x[:, 1]
        return before, self.totals.t() + 0, self.totals[1]


class Drawing(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.generator = draw, torch.Generator().manual_seed(1)

    def forward(self, x):
        return self.draw(x, self.generator)


STATEFUL = {
    "dropout": nn.Dropout,
    "batch norm": lambda: nn.BatchNorm1d(2),
    "a buffer": Counting,
    "randn_like": lambda: Drawing(lambda x, _: x + torch.randn_like(x.t()).t() * torch.randn_like(x)),
    "rsample": lambda: Drawing(lambda x, _: D.Normal(x, x.exp()).rsample()),
    "a choice": lambda: Drawing(lambda x, _: D.Categorical(logits=x).sample()),
    "an unused draw": lambda: Drawing(lambda x, _: (torch.rand(5), x + torch.rand(2))[1]),
    "own generator": lambda: Drawing(lambda x, generator: x * torch.rand(3, 2, generator=generator)),
    "lstm with dropout": lambda: nn.LSTM(2, 3, 2, dropout=0.5),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_random_numbers_and_state_advance_once_a_call(name, caplog):
    def run(enabled):
        torch.manual_seed(0)
        module = STATEFUL[name]()
        fast = Accelerator(enabled).function(module)
        results = [fast(X + step) for step in range(7)]
        assert not enabled or fast.traced
        return results, dict(module.state_dict()), torch.get_rng_state()

    torch.testing.assert_close(run(True), run(False), rtol=1e-5, atol=1e-6)
    assert not caplog.records


def test_training_with_random_draws_resumes_bit_for_bit():
    def train(interruptions):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
        flat = FlatParameters(net.parameters())
        for step in range(10):
            if step in interruptions:
                fast = Accelerator().gradient(lambda x: D.Normal(net(x), 1).rsample().square().mean(), flat)
            fast(X)
            flat.values.sub_(flat.gradients, alpha=0.1)
        assert fast.traced
        return dict(net.state_dict())

    torch.testing.assert_close(train({0}), train({0, 3, 4}), rtol=0, atol=0)


def test_an_operator_without_a_rule_is_called_in_pytorch_and_reported(caplog):
    def case(x, y):
        return (
            D.Beta(x.exp(), y.exp()).entropy(),
            (x.t() * 2).cumprod(0).detach(),
            (x + y).lgamma_().tanh(),
            x.half() * 2,
        )

    with caplog.at_level(logging.DEBUG, "zoo"):
        fast = compare(case, [(3, 4), (3, 4)], draws=["small"] * 3, compiled=False)
    assert not fast.batch_invariant
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.DEBUG
    assert "kernels on 1 thread." in message
    assert "cumprod is called in PyTorch, as it has no rule." in message


def test_a_large_depthwise_convolution_is_left_to_pytorch():
    layer = nn.Conv2d(32, 32, 3, groups=32).to(memory_format=torch.channels_last)
    fast = compare(lambda x: layer(x.tanh()).mean(0), [(8, 32, 32, 32)], draws=["small"], module=layer, compiled=False)
    assert [call.name for call in fast.compile().program.pytorch_calls] == ["convolution", "convolution_backward"]


def test_an_error_in_a_pytorch_operator_is_its_own():
    fast = Accelerator().function(lambda x: torch.linalg.cholesky(x * 2) + 1)
    for _ in range(3):
        np.testing.assert_allclose(fast(np.eye(2) * 2), np.eye(2) * 2 + 1)
    with pytest.raises(torch.linalg.LinAlgError):
        fast(-np.eye(2))
    assert fast.traced
