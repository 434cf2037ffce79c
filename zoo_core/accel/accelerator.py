"""The entry to the fast path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from zoo_core.accel.eager import EagerFunction
from zoo_core.accel.flat import FlatParameters


@dataclass(frozen=True)
class Accelerator:
    """Turns PyTorch functions into fast ones that take and return NumPy arrays.

    When not `enabled`, or on a device other than the CPU, the same calls run in plain PyTorch.
    """

    enabled: bool = True
    device: str = "cpu"

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `fn` to run without gradients."""
        return self._wrap(fn, None)

    def gradient(self, loss_fn: Callable[..., Any], flat: FlatParameters) -> Callable[..., tuple[Any, Any]]:
        """Wrap `loss_fn` so that a call overwrites `flat.gradients` and returns `(loss, aux)`."""
        return self._wrap(loss_fn, flat)

    def _wrap(self, fn: Callable[..., Any], flat: FlatParameters | None) -> Callable[..., Any]:
        eager = EagerFunction(fn, flat, self.device)
        if not self.enabled or torch.device(self.device).type != "cpu":
            return eager
        from zoo_core.accel.capture.traced import TracedFunction  # The eager path never loads the compiler.

        return TracedFunction(eager)
