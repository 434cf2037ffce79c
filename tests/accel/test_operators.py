"""Every operator, forward and backward, against eager PyTorch on data other than what was traced."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from eager_twin import compare
from layer_cases import LAYERS, compare_layer
from operator_cases import CASES, compare_case
from zoo_core.accel import Accelerator, FlatParameters
from zoo_core.accel.ir.operators import RULES

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
SIZES = st.sampled_from([1, 2, 3, 5, 8, 16, 17, 37])
# Defined, or bounded, only for finite numbers.
FINITE_ONLY = {"casts", "Categorical", "Categorical kl", "Normal", "Normal kl", "Bernoulli", "squashed"}
# PyTorch's own answer there depends on an element's position, or on which library it calls.
FINITE_ONLY |= {"gelu", "hardtanh", "relu6", "var_mean along", "std_mean along"}


@pytest.mark.parametrize("name", CASES)
def test_operator_matches_eager(name):
    compare_case(CASES[name], (5, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=4)
@given(shape=st.tuples(SIZES, SIZES), seed=st.integers(0, 2**32))
def test_operator_matches_eager_at_any_size(name, shape, seed):
    compare_case(CASES[name], shape, seed)


@pytest.mark.parametrize("name", sorted(set(CASES) - FINITE_ONLY))
def test_nan_and_infinity_go_where_pytorch_sends_them(name):
    # In PyTorch 2.13, ELU's gradient drops a NaN from the elements that are left over after the last whole vector.
    shape = (8, 8) if name in ("elu", "celu", "selu", "in place") else (5, 3)
    compare_case(CASES[name], shape, draws=["special"] * 6)


@pytest.mark.slow
def test_the_cases_use_every_rule(monkeypatch):
    used = set()
    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, lambda *a, _name=name, _rule=rule, **k: used.add(_name) or _rule(*a, **k))
    for case in CASES.values():
        compare_case(case, (5, 3))
    for layer in LAYERS.values():
        compare_layer(*layer)
    assert set(RULES) - used == set()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_tensors(shape):
    def case(x, y, i):
        return x + y, x.sum(0), x.sum(1), x @ y.t(), x.t() @ y, x.softmax(1), torch.cat([x, y]), i * 2, x.mean()

    compare(case, [shape, shape], arguments=lambda random: [random.random(2, np.float32)])


@pytest.mark.parametrize("function", [torch.exp, torch.log, torch.tanh, torch.erf, torch.sigmoid, torch.log1p])
def test_inline_functions_are_accurate_over_all_of_float32(function):
    bits = np.arange(0, 2**32, 40_009, dtype=np.int64).astype(np.uint32)
    x = np.concatenate([bits.view(np.float32), np.array([0, -0.0, np.inf, -np.inf, 88.7, 88.8, -103], np.float32)])
    fast = Accelerator().function(function)
    np.testing.assert_allclose(fast(x), function(torch.tensor(x).double()).float(), rtol=6e-7, atol=3e-39)
    assert fast.batch_invariant


@pytest.mark.parametrize("function", [F.softplus, F.logsigmoid, torch.expm1])
def test_tails_keep_their_relative_accuracy(function):
    x = np.array([-np.inf, -80, -30, -10, -1e-3, -1e-9, 0, 1e-9, 1e-3, 10, 30, 80, np.inf, np.nan], np.float32)
    fast = Accelerator().function(function)
    np.testing.assert_allclose(fast(x), function(torch.tensor(x)), rtol=1e-5, atol=1e-37)
    assert fast.traced


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_numbers_are_read_from_a_row_of_bytes(dtype):
    numbers = np.array([[1.5, -2e9, 3], [-4, 5e-3, 70_000]]).astype(dtype)
    fast = Accelerator().function(lambda x: x[:, 8:].view(getattr(torch, dtype)))
    np.testing.assert_array_equal(fast(numbers.view(np.uint8)), numbers[:, 8 // numbers.itemsize :], strict=True)
    assert fast.batch_invariant


def test_an_option_that_a_rule_lacks_is_left_to_pytorch():
    fast = Accelerator().function(lambda x: x.round(decimals=1))
    for _ in range(4):  # whole numbers, on which the checks cannot tell it from plain rounding
        fast(np.float32([1, 2]))
    np.testing.assert_array_equal(fast(np.float32([0.26, 1.74])), np.float32([0.3, 1.7]))


def test_a_long_sum_does_not_drift():
    x = np.full((300_000, 2), 0.1, np.float32)
    total, columns = Accelerator().function(lambda x: (x.sum(), x.sum(0)))(x)
    np.testing.assert_allclose([total, *columns], [60_000, 30_000, 30_000], rtol=2e-7)


def test_an_infinite_gradient_stops_at_a_closed_relu():
    x = nn.Parameter(torch.tensor([-1.0, 4.0]))
    flat = FlatParameters([x])
    Accelerator().gradient(lambda: x.relu().sqrt().sum(), flat)()
    assert flat.gradients.tolist() == [0, 0.25]


INDEXED = {
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index_select": lambda x, i: x.index_select(1, i),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 1.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i.expand(2, 2), x[:, :2]),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "embedding": lambda x, i: F.embedding(i, x.t()),
    "cross_entropy": F.cross_entropy,
    "index": lambda x, i: x[:, i],
    "index_put": lambda x, i: x.t().index_put([i], torch.ones(2)),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_raises_as_in_pytorch(name):
    x, good = np.ones((2, 3), np.float32), np.array([0, 2])
    fast, eager = (Accelerator(enabled).function(INDEXED[name]) for enabled in (True, False))
    for wrong in (3, -4, 2**40, -(2**63), *([] if name in ("index", "index_put") else [-1])):
        trace = fast.compile(x, good)
        trace.inputs[1][1] = wrong
        with pytest.raises(IndexError):
            trace.program.run()
        with pytest.raises((IndexError, RuntimeError)) as expected:
            eager(x, np.array([0, wrong]))
        with pytest.raises(expected.type):
            fast(x, np.array([0, wrong]))
    assert fast.batch_invariant


def test_integer_division_never_traps():
    fast = Accelerator().function(lambda x, y: (x // y, x % y))
    assert [each.item() for each in fast(np.array([-7]), np.array([2]))] == [-4, 1]
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        fast(np.array([1]), np.array([0]))
    trace = fast.compile(np.array([-(2**63)]), np.array([-1]))
    trace.program.run()
    assert [each.item() for each in trace.results] == [-(2**63), 0]
