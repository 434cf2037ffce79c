"""Every use of a private name of PyTorch. `tests/accel/test_torch_internals.py` fails when one moves."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

MODULE_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_HOOKS = tuple(f"_global{name}" for name in MODULE_HOOKS)
MODULE_CALLS = ("_wrapped_call_impl", "_call_impl", "inner")
"""The functions between calling a module and its `forward`."""
TENSOR_HOOKS = "_backward_hooks"


class OperatorMode(TorchDispatchMode):
    """Sends each operator that PyTorch executes, forward and backward, to `handle(op, args, kwargs)`."""

    def __init__(self, handle: Callable[[Any, tuple, dict[str, Any]], Any]) -> None:
        super().__init__()
        self._handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports torch._dynamo, which takes seconds.

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return self._handle(op, args, kwargs or {})


@cache
def written_arguments(op: Any) -> tuple[tuple[int, str], ...]:
    """The position and name of each argument that an operator says it changes."""
    arguments = enumerate(op._schema.arguments)
    return tuple((n, each.name) for n, each in arguments if each.alias_info and each.alias_info.is_write)


def openmp_functions(*names: str) -> dict[str, int]:
    """Addresses in the OpenMP library that PyTorch is linked to, or nothing if it lacks one of these."""
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in names):
        return {}
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}
