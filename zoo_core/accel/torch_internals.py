"""Every use of a private name of PyTorch. `tests/accel/test_torch_internals.py` fails when one moves."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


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


def gradient_hooks(tensor: torch.Tensor) -> dict[int, Any]:
    return dict(tensor._backward_hooks or {})


def openmp_functions(*names: str) -> dict[str, int]:
    """Addresses in the OpenMP library that PyTorch is linked to, or nothing if it lacks one of these."""
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in names):
        return {}
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}
