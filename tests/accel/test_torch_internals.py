"""Each private name of PyTorch that we use still means what we take it to."""

import subprocess
import sys
import traceback

import pytest
import torch

from zoo_core.accel import torch_internals


def test_the_operator_mode_sees_forward_and_backward():
    seen, x = [], torch.ones(2, requires_grad=True)
    with torch_internals.OperatorMode(lambda op, args, kwargs: seen.append(str(op)) or op(*args, **kwargs)):
        x.tanh().sum().backward()
    assert {"aten.tanh.default", "aten.tanh_backward.default"} <= set(seen)


def test_recording_imports_neither_dynamo_nor_sympy():
    program = """
import sys, numpy, torch
from zoo_core.accel import Accelerator, FlatParameters
layer = torch.nn.GRU(2, 2)
Accelerator().gradient(lambda x: layer(x)[0].sum(), FlatParameters(layer.parameters()))(numpy.ones((2, 2), "f"))
print(sorted({"torch._dynamo", "sympy", "onnxruntime"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_schemas_say_which_arguments_change():
    assert torch_internals.written_arguments(torch.ops.aten.add_.Tensor) == ((0, "self"),)
    assert torch_internals.written_arguments(torch.ops.aten.add.Tensor) == ()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, kernels may stay on one thread")
def test_pytorchs_openmp_library_can_be_reached():
    assert torch_internals.openmp_functions("GOMP_parallel")["GOMP_parallel"]
    assert torch_internals.openmp_functions("GOMP_parallel", "no_such_function") == {}


def test_modules_keep_their_members_and_hooks_where_the_guards_look():
    layer, called = torch.nn.Linear(1, 1), []
    assert {*torch_internals.MODULE_TABLES, *torch_internals.MODULE_HOOKS} <= set(vars(layer))
    assert set(torch_internals.GLOBAL_HOOKS) <= set(vars(torch.nn.modules.module))
    layer.weight.register_hook(print)
    assert list(getattr(layer.weight, torch_internals.TENSOR_HOOKS).values()) == [print]
    layer.register_forward_hook(lambda *_: called.extend(each.name for each in traceback.extract_stack()[-4:-1]))
    layer(torch.ones(1))
    assert tuple(called) == torch_internals.MODULE_CALLS
