"""Compares a compiled function, forward and backward, with eager PyTorch."""

import numpy as np
import torch
from torch import nn

from zoo_core.accel import Accelerator, FlatParameters

DRAWS = {
    "uniform": lambda random, size: random.uniform(-3, 3, size),
    "small": lambda random, size: random.uniform(-0.5, 0.5, size),
    "ties": lambda random, size: random.integers(-3, 4, size),
    "special": lambda random, size: random.choice([np.nan, np.inf, -np.inf, 0, 1.5, -2, 0.25, -0.75, 1], size),
}


def floats_in(tree):
    if isinstance(tree, torch.Tensor):
        return [tree] if tree.is_floating_point() else []
    return [leaf for item in tree for leaf in floats_in(item)]


def plain(tree):
    return tree if isinstance(tree, torch.Tensor) else [plain(item) for item in tree]


def compare(case, shapes, seed=0, draws=("uniform",) * 3, arguments=lambda random: [], module=None, compiled=True):
    """`case` takes a parameter of each shape and then the arguments. The third call is not one that checks itself."""
    parameters = [nn.Parameter(torch.zeros(shape)) for shape in shapes]
    flat = FlatParameters([*parameters, *(module.parameters() if module else [])])

    def loss(*args):
        results = case(*parameters, *args)
        terms = [(each.flatten() * torch.linspace(1, 2, each.numel())).sum() for each in floats_in(results)]
        return sum(terms, torch.zeros(())), plain(results)

    fast, eager = (Accelerator(enabled).gradient(loss, flat) for enabled in (True, False))
    random = np.random.default_rng(seed)
    for draw in draws:
        flat.values.copy_(torch.tensor(DRAWS[draw](random, flat.values.shape)))
        args = arguments(random)
        expected = eager(*args)[1], flat.gradients.clone()
        flat.gradients.fill_(7)
        found = fast(*args)[1], flat.gradients
        torch.testing.assert_close(found[0], expected[0], rtol=1e-4, atol=1e-4, equal_nan=True)
        # A gradient is a sum over all the results, so its rounding goes with the largest.
        largest = float(expected[1].nan_to_num(0, 0, 0).abs().max()) if len(flat.values) else 0
        torch.testing.assert_close(found[1], expected[1], rtol=1e-4, atol=1e-4 + 2e-6 * largest, equal_nan=True)
    assert fast.traced
    assert fast.batch_invariant or not compiled, "an operator was left to PyTorch"
    return fast
