"""Adam over flat buffers: clipping and the step are two vector operations, whatever the number of layers."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import FlatParameters
from zoo_core.api import InputError, RunError

__all__ = ["Adam"]

# Wide networks train on several threads, and PyTorch's kernel would leave its own spinning against the fast path's.
# Numba's needs none, but takes most of a second to load, which a small network would never earn back.
_WIDE = 32_768


class Adam:
    """`clip_grad_norm_` followed by `torch.optim.Adam`, reading `parameters.gradients`."""

    def __init__(
        self,
        parameters: Iterable[Tensor] | FlatParameters,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self.parameters = parameters if isinstance(parameters, FlatParameters) else FlatParameters(parameters)
        self.betas, self.eps, self.weight_decay, self.max_grad_norm = betas, eps, weight_decay, max_grad_norm
        values = self.parameters.values
        self._steps = 0
        self._moments = {"mean": torch.zeros_like(values), "square": torch.zeros_like(values)}
        self._step_tensor = values.new_zeros(())
        self._wide = values.is_cpu and values.numel() > _WIDE
        vectors = (values, self.parameters.gradients, *self._moments.values())
        self._spans = [[vector[span] for vector in vectors] for span in _trainable_spans(self.parameters)]
        self._columns = [list(column) for column in zip(*self._spans, strict=True)]

    def step(self, learning_rate: float) -> float:
        """Update the parameters, and return the norm of the gradient before clipping."""
        self.parameters.check_attached()
        gradients = self.parameters.gradients
        norm = math.sqrt(_kernels()[0](gradients.numpy()) if self._wide else gradients.dot(gradients).item())
        if not math.isfinite(norm):
            raise RunError(
                f"The gradient is not finite (its norm is {norm}), so training has diverged. "
                "Lower `learning_rate`, or scale down very large rewards or observations."
            )
        scale = 1.0 if self.max_grad_norm is None else min(1.0, self.max_grad_norm / (norm + 1e-6))
        self._steps += 1
        (self._step_in_numba if self._wide else self._step_in_torch)(float(learning_rate), scale)
        return norm

    def state_dict(self) -> dict[str, Any]:
        """The step count and copies of both moments. The weights belong to the network's own state."""
        return {"steps": self._steps} | {name: each.numpy(force=True).copy() for name, each in self._moments.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from the state of an optimiser over a network of the same size."""
        if any(np.shape(state[name]) != moment.shape for name, moment in self._moments.items()):
            raise InputError(
                "The saved optimiser is for a network of another size. Use the settings it was saved with."
            )
        self._steps = int(state["steps"])
        for name, moment in self._moments.items():
            moment.copy_(torch.tensor(state[name]))

    def _step_in_torch(self, learning_rate: float, scale: float) -> None:
        values, gradients, means, squares = self._columns
        if scale < 1:
            gradients = [gradient * scale for gradient in gradients]
        # The kernel behind torch.optim.Adam(fused=True), whose import alone takes seconds.
        torch._fused_adam_(
            values,
            gradients,
            means,
            squares,
            [],
            [self._step_tensor.fill_(self._steps)] * len(values),
            lr=learning_rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            eps=self.eps,
            amsgrad=False,
            maximize=False,
        )

    def _step_in_numba(self, learning_rate: float, scale: float) -> None:
        first, second = self.betas
        rate, unbias = learning_rate / (1 - first**self._steps), (1 - second**self._steps) ** -0.5
        settings = np.array([scale, self.weight_decay, 1 - first, 1 - second, rate, unbias, self.eps], np.float32)
        for span in self._spans:
            _kernels()[1](*[vector.numpy() for vector in span], settings)


def _trainable_spans(flat: FlatParameters) -> list[slice]:
    """The stretches of the flat vector that are not frozen, since weight decay must leave frozen ones alone."""
    spans: list[slice] = []
    end = 0
    for parameter in flat.parameters:
        start, end = end, end + parameter.numel()
        if parameter.requires_grad:
            spans.append(slice(spans.pop().start if spans and spans[-1].stop == start else start, end))
    if not spans:
        raise InputError("Every parameter is frozen, so there is nothing to train. Set `requires_grad` on some.")
    return spans


@cache
def _kernels() -> tuple[Callable[..., float], Callable[..., None]]:
    import numba

    # Reassociation lets the sum be vectorised. Its order is fixed at compile time, so it repeats exactly.
    return (
        numba.njit(cache=True, fastmath={"reassoc"})(_sum_of_squares),
        numba.njit(cache=True, error_model="numpy")(_update),
    )


def _sum_of_squares(vector: np.ndarray) -> float:
    total = 0.0
    for index in range(vector.size):
        total += vector[index] * vector[index]
    return total


def _update(
    values: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray, settings: np.ndarray
) -> None:
    scale, decay, mean_rate, square_rate, rate, unbias, eps = settings
    zero, tiny = np.float32(0), np.float32(1e-30)
    for index in range(values.size):
        gradient = gradients[index] * scale + decay * values[index]
        mean = means[index] + mean_rate * (gradient - means[index])
        square = squares[index] + square_rate * (gradient * gradient - squares[index])
        values[index] -= rate * mean / (np.sqrt(square) * unbias + eps)
        # The moments of a dead unit decay into denormal numbers, which some processors handle very slowly.
        means[index] = zero if abs(mean) < tiny else mean
        squares[index] = zero if square < tiny else square
