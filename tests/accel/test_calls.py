"""The calling convention, which is the same traced and eager."""

import copy
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.api import InputError

X = np.array([[1, 2], [3, 4]], np.float32)


class Pair(NamedTuple):
    first: object
    second: object


@pytest.fixture(params=[True, False], ids=["traced", "eager"])
def accel(request, caplog):
    yield pickle.loads(pickle.dumps(Accelerator(enabled=request.param)))
    assert not caplog.get_records("call")


def test_nested_arguments_and_results(accel):
    def fn(pair, named, nothing, scale, word):
        assert nothing is None
        return {"sum": pair.first + named["x"][0] * scale, word: Pair(pair.second * 2, None)}

    fast = accel.function(fn)
    for number in range(5):
        result = fast(Pair(X, np.float32(number)), {"x": [torch.ones(2)]}, None, 3, "rest")
        np.testing.assert_array_equal(result["sum"], X + 3, strict=True)
        assert result["rest"] == Pair(2 * number, None)
        assert isinstance(result["rest"].first, np.ndarray)


def test_constants_and_dtypes_are_part_of_the_signature(accel):
    fast = accel.function(lambda x, scale: x * scale)
    for _ in range(3):
        for x, scale in [(X, 2), (X, 3), (X[0], 2), (X.astype(int), 2), (X.astype(int), 2.0), (X, True)]:
            np.testing.assert_array_equal(fast(x, scale), (torch.tensor(x) * scale).numpy(), strict=True)


def test_results_may_be_inputs_constants_repeats_or_empty(accel):
    fast = accel.function(lambda x, state: (x, state, torch.ones(2), x + 1, x + 1, torch.cat([x, state], 1)))
    for step in range(4):
        results = fast(X + step, np.zeros((2, 0), np.float32))
        expected = X + step, np.zeros((2, 0)), [1, 1], X + step + 1, X + step + 1, X + step
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, value)
            result[...] = -1
    assert accel.function(lambda x: None)(X) is None


def test_the_caller_owns_results_and_arguments(accel):
    weight = torch.ones(2)
    fast = accel.function(lambda x: (x.add_(1), weight))
    x = X.copy()
    results = [fast(x * step) for step in range(4)]
    fast(x)[1][:] = 0
    assert [result[0][0, 0] for result in results] == [1, 2, 3, 4]
    assert x.tolist() == X.tolist()
    assert weight.tolist() == [1, 1]


def test_any_memory_layout_is_accepted(accel):
    fast = accel.function(lambda x: x.view(-1) * 1.5)
    for x in (X, X.T, X[::-1], np.broadcast_to(X[0], (2, 2)), np.asfortranarray(X)):
        np.testing.assert_array_equal(fast(x), x.ravel() * 1.5)


def test_gradients_are_overwritten_for_the_given_parameters_only(accel):
    used, unused, frozen, other = (nn.Parameter(torch.tensor([1.0, 2.0])) for _ in range(4))
    flat = FlatParameters([used, unused, frozen.requires_grad_(False)])
    fast = accel.gradient(lambda x: ((x * used * frozen * other).sum(), {"top": x.max()}), flat)
    for step in range(1, 5):
        flat.gradients.fill_(9)
        assert fast(X * step) == (52 * step, {"top": 4 * step})
        assert flat.gradients.tolist() == [4 * step, 24 * step, 0, 0, 0, 0]
    assert other.grad is None
    with torch.no_grad():
        assert accel.gradient(lambda: unused.sum(), flat)() == (3, None)
    assert flat.gradients.tolist() == [0, 0, 1, 1, 0, 0]


def test_channels_last_parameters_keep_their_layout(accel):
    weight = nn.Parameter(torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last))
    flat = FlatParameters([weight])
    assert weight.is_contiguous(memory_format=torch.channels_last)
    accel.gradient(lambda: weight.square().sum() / 2, flat)()
    assert torch.equal(flat.gradients, flat.values)
    assert torch.equal(weight.grad, weight)


def test_bad_calls_say_what_is_wrong(accel):
    flat = FlatParameters(nn.Linear(2, 2).parameters())
    with pytest.raises(InputError, match="scalar"):
        accel.gradient(lambda x: x, flat)(X)
    with pytest.raises(InputError, match="cannot take or return a set"):
        accel.function(lambda x: x)({1})
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        accel.function(nn.Linear(3, 3))(X)
    with pytest.raises(InputError, match="float32"):
        FlatParameters(nn.Linear(2, 2).double().parameters())


def test_errors_in_the_data_are_pytorchs_own_and_keep_the_trace(accel):
    fast = accel.function(lambda x, i: torch.distributions.Normal(0, x).stddev[i])
    for _ in range(2):
        assert fast(X[0], np.array([1])) == 2
        with pytest.raises(IndexError):
            fast(X[0], np.array([2]))
        with pytest.raises(ValueError, match="scale"):
            fast(-X[0], np.array([1]))


def test_target_networks_copy_and_blend():
    network = nn.Linear(2, 1)
    target = copy.deepcopy(network).requires_grad_(False)
    source, flat = FlatParameters(network.parameters()), FlatParameters(target.parameters())
    source.values.fill_(4)
    flat.copy_from(source)
    source.values.fill_(8)
    flat.blend_from(source, 0.25)
    assert target.weight.tolist() == [[5, 5]]
    with pytest.raises(InputError, match="different shapes"):
        flat.copy_from(FlatParameters(nn.Linear(3, 1).parameters()))


def test_a_pickled_function_and_its_parameters_stay_joined():
    network = nn.Linear(2, 1)
    fast = Accelerator().function(network)
    fast(X)
    fast, flat = pickle.loads(pickle.dumps((fast, FlatParameters(network.parameters()))))
    flat.values.fill_(1)
    assert fast(X).tolist() == [[4], [8]]


TRAIN = """
import hashlib, sys, numpy as np, torch
from torch import nn
from zoo_core.accel import Accelerator
from zoo_core.nets.optimizer import Adam
torch.manual_seed(0)
torch.set_num_threads(2)
net = nn.Sequential(nn.Linear(5, 200), nn.ReLU(), nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 3))
optimizer, random, clutter = Adam(net.parameters(), max_grad_norm=0.1), np.random.default_rng(0), []
for step in range(20):
    if step % int(sys.argv[1]) == 0:
        clutter.append(np.zeros(step + int(sys.argv[1])))
        loss = Accelerator().gradient(lambda x: (net(x).logsumexp(1) / x.std()).mean(), optimizer.parameters)
    loss(random.random((67, 5), np.float32))
    optimizer.step(0.01)
print(loss.traced and "onnxruntime" not in sys.modules, hashlib.sha256(optimizer.parameters.values.numpy()).hexdigest())
"""


@pytest.mark.slow
def test_training_is_bit_identical_between_processes_however_often_it_is_traced():
    once, often = (subprocess.check_output([sys.executable, "-c", TRAIN, every], text=True) for every in ("99", "3"))
    assert once == often
    assert once.startswith("True")
