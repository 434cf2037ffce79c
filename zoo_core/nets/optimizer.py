"""Adam over flat buffers: clipping and the step are two vector operations, whatever the number of layers."""

import math
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel import FlatParameters
from zoo_core.accel.bursts import assign, burst_step, depends_on, launch, number
from zoo_core.api import InputError, RunError
from zoo_core.caching import njit

__all__ = ["Adam"]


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
        self._steps, self._learning_rate, self._norm = np.zeros(1, np.int64), np.zeros(1), np.zeros(1)
        self._moments = {"mean": torch.zeros_like(values), "square": torch.zeros_like(values)}
        vectors = [values, self.parameters.gradients, *self._moments.values()]
        self._find_trainable()
        # PyTorch's own CPU kernels cost three times as much.
        self._vectors = [vector.numpy() for vector in vectors] if values.is_cpu else vectors

    def _find_trainable(self) -> None:
        self._spans = np.array(_trainable_spans(self.parameters))
        self._trainable = [each.requires_grad for each in self.parameters.parameters]

    def zero_grad(self) -> None:
        """Clear the gradients before a `backward()`. A function from `accel.gradient` overwrites them anyway."""
        self.parameters.gradients.zero_()
        self.parameters.attach_gradients()

    @burst_step
    def step(self, learning_rate: float) -> float:
        """Update the parameters, and return the norm of the gradient before clipping."""
        self.parameters.check_attached()
        self.parameters.gather_gradients()
        if [each.requires_grad for each in self.parameters.parameters] != self._trainable:
            self._find_trainable()
        depends_on(self, "betas", "eps", "weight_decay", "max_grad_norm", "_spans")
        limit = math.inf if self.max_grad_norm is None else self.max_grad_norm
        settings = np.array([limit, self.weight_decay, *self.betas, self.eps], np.float64)
        assign(self._learning_rate, learning_rate)
        arguments = (*self._vectors, self._spans, settings, self._learning_rate, self._steps, self._norm)
        launch(_step_arrays if self.parameters.values.is_cpu else _step_tensors, *arguments, explain=self._diverged)
        return number(self._norm)

    def _diverged(self) -> NoReturn:
        raise RunError(
            f"The gradient is not finite (its norm is {self._norm.item()}), so training has diverged. "
            "Lower `learning_rate`, or scale down very large rewards or observations."
        ) from None

    def state_dict(self) -> dict[str, Any]:
        """The step count and copies of both moments. The weights belong to the network's own state."""
        return {"steps": self._steps.item()} | {
            name: each.numpy(force=True).copy() for name, each in self._moments.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from the state of an optimiser over a network of the same size."""
        if any(np.shape(state[name]) != moment.shape for name, moment in self._moments.items()):
            raise InputError(
                "The saved optimiser is for a network of another size. Use the settings it was saved with."
            )
        self._steps[0] = int(state["steps"])
        for name, moment in self._moments.items():
            moment.copy_(torch.tensor(state[name]))


def _trainable_spans(flat: FlatParameters) -> list[tuple[int, int]]:
    """The stretches of the flat vector that are not frozen, since weight decay must leave frozen ones alone."""
    spans: list[tuple[int, int]] = []
    end = 0
    for parameter in flat.parameters:
        start, end = end, end + parameter.numel()
        if parameter.requires_grad:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    if not spans:
        raise InputError("Every parameter is frozen, so there is nothing to train. Set `requires_grad` on some.")
    return spans


def _step_tensors(
    values: Tensor, gradients: Tensor, means: Tensor, squares: Tensor, spans: np.ndarray, *rest: Any
) -> None:
    settings, learning_rate, steps, norm = rest
    norm[0] = gradients.norm().item()
    scale, decay, mean_rate, square_rate, rate, unbias, eps = _begin_step(settings, learning_rate, steps, norm)
    for start, stop in spans.tolist():
        gradient = gradients[start:stop] * scale + decay * values[start:stop]
        mean = means[start:stop].lerp_(gradient, mean_rate)
        square = squares[start:stop].lerp_(gradient * gradient, square_rate)
        values[start:stop].addcdiv_(mean, square.sqrt() * unbias + eps, value=-rate)


@njit(cache=True)
def _step_arrays(
    values: np.ndarray,
    gradients: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    spans: np.ndarray,
    settings: np.ndarray,
    learning_rate: np.ndarray,
    steps: np.ndarray,
    norm: np.ndarray,
) -> None:
    norm[0] = math.sqrt(_sum_of_squares(gradients))
    factors = _begin_step(settings, learning_rate, steps, norm)
    for start, stop in spans:
        _update(values[start:stop], gradients[start:stop], means[start:stop], squares[start:stop], factors)


@njit(cache=True)
def _begin_step(settings: np.ndarray, learning_rate: np.ndarray, steps: np.ndarray, norm: np.ndarray) -> tuple:
    """Counts the step, and gives its factors in the order that `_update` takes them."""
    if not math.isfinite(norm[0]):
        raise FloatingPointError
    limit, decay, first, second, eps = settings
    steps[0] += 1
    rate, unbias = learning_rate[0] / (1 - first ** float(steps[0])), (1 - second ** float(steps[0])) ** -0.5
    scale, single = min(1.0, np.float32(limit) / (norm[0] + 1e-6)), np.float32
    return (
        single(scale),
        single(decay),
        single(1 - first),
        single(1 - second),
        single(rate),
        single(unbias),
        single(eps),
    )


# Reassociation lets the sum be vectorised. Its order is fixed at compile time, so it repeats exactly.
@njit(cache=True, fastmath={"reassoc"})
def _sum_of_squares(vector: np.ndarray) -> float:
    total = 0.0
    for index in range(vector.size):
        total += vector[index] * vector[index]
    return total


@njit(cache=True, error_model="numpy")
def _update(values: np.ndarray, gradients: np.ndarray, means: np.ndarray, squares: np.ndarray, factors: tuple) -> None:
    scale, decay, mean_rate, square_rate, rate, unbias, eps = factors
    zero, tiny = np.float32(0), np.float32(1e-30)
    for index in range(values.size):
        gradient = gradients[index] * scale + decay * values[index]
        mean = means[index] + mean_rate * (gradient - means[index])
        square = squares[index] + square_rate * (gradient * gradient - squares[index])
        values[index] -= rate * mean / (np.sqrt(square) * unbias + eps)
        # The moments of a dead unit decay into denormal numbers, which some processors handle very slowly.
        means[index] = zero if abs(mean) < tiny else mean
        squares[index] = zero if square < tiny else square
