"""Parameters and gradients in flat buffers, so that an optimiser step or a target update is one vector operation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.bursts import assign, burst_step, launch
from zoo_core.accel.bursts.tape import recording
from zoo_core.api import InputError, RunError


class FlatParameters:
    """Moves `parameters` into one float32 vector, `values`, with `gradients` laid out alike.

    Each parameter, and its `.grad`, becomes a view of these vectors, so the modules keep working as before.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(dict.fromkeys(parameters))
        if not self.parameters:
            raise InputError("There are no parameters to train. Pass `module.parameters()` of a module that has some.")
        device = self.parameters[0].device
        if any(each.dtype != torch.float32 or each.device != device for each in self.parameters):
            raise InputError("Parameters must be float32 and on one device. Call `module.to(device, torch.float32)`.")
        self.values = torch.empty(sum(each.numel() for each in self.parameters), dtype=torch.float32, device=device)
        self.gradients = torch.zeros_like(self.values)
        self.gradient_views: list[Tensor] = []
        offset = 0
        for parameter in self.parameters:
            # empty_like keeps a dense layout, such as channels-last, and compacts any other.
            layout = (parameter.shape, torch.empty_like(parameter).stride(), offset)
            parameter.data = self.values.as_strided(*layout).copy_(parameter.detach())
            parameter.grad = self.gradients.as_strided(*layout)
            self.gradient_views.append(parameter.grad)
            offset += parameter.numel()
        self._pairs = list(zip(self.parameters, self.gradient_views, strict=True))
        self._offsets = self._current_offsets()

    def attach_gradients(self) -> None:
        """Make each `.grad` a view of `gradients` again, since `zero_grad()` sets it to None."""
        for parameter, view in self._pairs:
            if parameter.grad is not view and parameter.requires_grad:
                parameter.grad = view

    def gather_gradients(self) -> None:
        """Bring into `gradients` what `backward()` has put in new `.grad` tensors after a `zero_grad()`."""
        for parameter, view in self._pairs:
            if (gradient := parameter.grad) is not view and gradient is not None:
                break
        else:
            return
        for parameter, view in self._pairs:
            if parameter.grad is None:
                view.zero_()
            elif parameter.grad is not view:
                parameter.grad = view.copy_(parameter.grad.detach().to_dense())
        self.attach_gradients()

    @burst_step
    def copy_from(self, other: "FlatParameters") -> None:
        """Take the values of a network of the same shape."""
        self._check_match(other)
        assign(self._array, other._array) if self.values.is_cpu else self.values.copy_(other.values)

    @burst_step
    def blend_from(self, other: "FlatParameters", tau: float) -> None:
        """Move the fraction `tau` of the way towards the values of a network of the same shape."""
        self._check_match(other)
        if not self.values.is_cpu:
            self.values.lerp_(other.values, tau)
            return
        from zoo_core.accel.blending import blend  # numba takes a while to load.

        launch(blend, self._array, other._array, np.asarray(tau))

    @property
    def _array(self) -> np.ndarray:
        return self.values.numpy()

    def check_attached(self) -> None:
        """Raise if a parameter has left `values`, since changing `values` would then silently do nothing."""
        if tape := recording():
            tape.parameters.append(self)
        if self._current_offsets() != self._offsets:
            raise RunError(
                "A parameter was moved out of its FlatParameters. Move the module to its device first, "
                "then make one FlatParameters for it and share that."
            )

    def _condition(self) -> list[Any]:
        """All that a step of a burst would otherwise have to look at again before it runs."""
        pairs = self._pairs
        return [*self._current_offsets(), *[(p.requires_grad, p.grad is view or p.grad is None) for p, view in pairs]]

    def _current_offsets(self) -> list[int]:
        start = self.values.data_ptr()
        return [address and address - start for address in map(Tensor.data_ptr, self.parameters)]

    def _check_match(self, other: "FlatParameters") -> None:
        if self._offsets != other._offsets or self.values.shape != other.values.shape:
            raise InputError("The two networks have different shapes. Make the target with `copy.deepcopy(network)`.")
        self.check_attached()
        other.check_attached()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling separates views from their base, so a copy gathers its parameters afresh.
        return FlatParameters, (self.parameters,)
