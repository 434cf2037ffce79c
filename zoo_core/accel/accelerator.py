"""The entry to the fast path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from zoo_core.accel.bursts.burst import Burst
from zoo_core.accel.eager import EagerFunction
from zoo_core.accel.flat import FlatParameters
from zoo_core.api import InputError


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
        if not isinstance(flat, FlatParameters):
            raise InputError(
                f"accel.gradient takes FlatParameters, not a {type(flat).__name__}. Call accel.gradient(loss, "
                "optimizer.parameters) with an optimiser from zoo_core.nets, or pass FlatParameters(net.parameters())."
            )
        return self._wrap(loss_fn, flat)

    def burst(self, update: Callable[..., Any]) -> Burst:
        """Wrap `update`, which calls compiled functions, optimisers and other steps, to run it many times in a call."""
        return Burst(update, self._compiles)

    @property
    def _compiles(self) -> bool:
        return self.enabled and torch.device(self.device).type == "cpu"

    def _wrap(self, fn: Callable[..., Any], flat: FlatParameters | None) -> Callable[..., Any]:
        eager = EagerFunction(fn, flat, self.device)
        if not self._compiles:
            return eager
        from zoo_core.accel.capture.traced import TracedFunction  # The eager path never loads the compiler.

        return TracedFunction(eager)
