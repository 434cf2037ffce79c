"""Runs a function in plain PyTorch. Traces are recorded from this code and checked against it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.capture.structure import builder, flatten
from zoo_core.api import InputError

if TYPE_CHECKING:
    from zoo_core.accel.flat import FlatParameters


class Outcome(NamedTuple):
    """What a function returned and, for a loss, one gradient a parameter (None where it has none)."""

    result: Any
    gradients: list[Tensor | None]


@dataclass(frozen=True)
class EagerFunction:
    """`fn` with NumPy arrays in and out. With `flat`, `fn` is a loss whose gradient is written there."""

    fn: Callable[..., Any]
    flat: "FlatParameters | None"
    device: str

    @property
    def name(self) -> str:
        return function_name(self.fn)

    def __call__(self, *args: Any) -> Any:
        result, gradients = self.evaluate(args, self.tensors(args))
        if self.flat is not None:
            self.flat.attach_gradients()
            for view, gradient in zip(self.flat.gradient_views, gradients, strict=True):
                view.zero_() if gradient is None else view.copy_(gradient)
        leaves: list[Any] = []
        flatten(result, leaves)
        return builder(result)(np.array(to_numpy(leaf), order="C") for leaf in leaves)

    def tensors(self, args: tuple[Any, ...]) -> list[Tensor]:
        """Copy the arrays in `args`: `fn` may then change them, and rounding cannot depend on their alignment."""
        leaves: list[Any] = []
        flatten(args, leaves)
        return [self._copy(leaf) for leaf in leaves]

    def evaluate(self, args: tuple[Any, ...], tensors: list[Tensor]) -> Outcome:
        """Call `fn` with `tensors` in place of the arrays in `args`, and write nothing."""
        with torch.set_grad_enabled(self.flat is not None):
            result = self.fn(*builder(args)(iter(tensors)))
        if self.flat is None:
            return Outcome(result, [])
        loss, aux = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError("A loss function must return a scalar tensor or `(loss, aux)`. Is a `.mean()` missing?")
        wanted = [parameter for parameter in self.flat.parameters if parameter.requires_grad]
        found = {}
        if wanted and loss.requires_grad:
            found = dict(zip(wanted, torch.autograd.grad(loss, wanted, allow_unused=True), strict=True))
        return Outcome((loss, aux), [found.get(parameter) for parameter in self.flat.parameters])

    def _copy(self, leaf: Any) -> Tensor:
        if not isinstance(leaf, Tensor):
            # PyTorch takes neither read-only arrays nor negative strides.
            usable = isinstance(leaf, np.ndarray) and leaf.flags.writeable and min(leaf.strides, default=0) >= 0
            leaf = torch.from_numpy(leaf if usable else np.array(leaf))
        return leaf.detach().to(self.device, copy=True, memory_format=torch.contiguous_format)


def function_name(fn: Callable[..., Any]) -> str:
    """The function as its author knows it."""
    while isinstance(fn, partial):
        fn = fn.func
    if isinstance(fn, MethodType) and not isinstance(fn.__self__, type):
        return f"{type(fn.__self__).__name__}.{fn.__name__}"
    name = getattr(fn, "__qualname__", type(fn).__name__).rpartition("<locals>.")[2]
    if name == "<lambda>":
        return f"The lambda at {Path(fn.__code__.co_filename).name}:{fn.__code__.co_firstlineno}"
    return name


def to_numpy(leaf: Any) -> np.ndarray:
    """View a tensor or a NumPy value as an array, with no copy on the CPU."""
    return leaf.numpy(force=True) if isinstance(leaf, Tensor) else np.asarray(leaf)
