"""Each optimiser's step, as a numba loop for the CPU and in tensor operations for other devices.

A step takes the flat values, gradients and moments; the spans to update, each with a row of `settings` that begins
with the scale of its rate; the gradient's limit; and cells for the rate, the count of steps and the gradient's norm.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from zoo_core.caching.kernels import in_place, inner


class Kernel(NamedTuple):
    on_arrays: Callable[..., None]
    on_tensors: Callable[..., None]


def _begin(limit: float, steps: ndarray, norm: ndarray) -> float:
    """Counts the step, and gives the factor that clips the gradient."""
    if not math.isfinite(norm[0]):
        raise FloatingPointError
    steps[0] += 1
    factor = np.float32(limit) / (norm[0] + 1e-6)
    return factor if factor < 1 else 1.0


# Reassociation lets the sum be vectorised. Its order is fixed at compile time, so it repeats exactly.
@inner(fastmath={"reassoc"})
def _norm(vector: ndarray) -> float:
    total = 0.0
    for index in range(vector.size):
        total += vector[index] * vector[index]
    return math.sqrt(total)


@inner(inline="always")
def _flushed(moment: Any) -> Any:
    """The moments of a dead unit decay into denormal numbers, which some processors handle very slowly."""
    return np.float32(0) if abs(moment) < np.float32(1e-30) else moment


def _adam_factors(row: ndarray, clip: float, learning_rate: float, steps: float) -> tuple:
    rate, decay, first, second, eps, decoupled = learning_rate * row[0], row[1], row[2], row[3], row[4], row[5]
    single = np.float32
    return (
        single(clip),
        single(0 if decoupled else decay),
        single(1 - rate * decay if decoupled else 1),
        single(1 - first),
        single(1 - second),
        single(rate / (1 - first**steps)),
        single((1 - second**steps) ** -0.5),
        single(eps),
    )


@inner(error_model="numpy")
def _adam_span(values: ndarray, gradients: ndarray, means: ndarray, squares: ndarray, factors: tuple) -> None:
    clip, decay, shrink, mean_rate, square_rate, rate, unbias, eps = factors
    for index in range(values.size):
        gradient = gradients[index] * clip + decay * values[index]
        mean = means[index] + mean_rate * (gradient - means[index])
        square = squares[index] + square_rate * (gradient * gradient - squares[index])
        values[index] = values[index] * shrink - rate * mean / (np.sqrt(square) * unbias + eps)
        means[index], squares[index] = _flushed(mean), _flushed(square)


def _adam_tensors(values: Tensor, gradients: Tensor, means: Tensor, squares: Tensor, factors: tuple) -> None:
    clip, decay, shrink, mean_rate, square_rate, rate, unbias, eps = factors
    gradient = gradients * clip + decay * values
    means.lerp_(gradient, mean_rate)
    squares.lerp_(gradient * gradient, square_rate)
    values.mul_(shrink).addcdiv_(means, squares.sqrt() * unbias + eps, value=-rate)


def _rmsprop_factors(row: ndarray, clip: float, learning_rate: float, steps: float) -> tuple:
    single = np.float32
    rate = single(learning_rate * row[0])
    return single(clip), rate, single(row[1]), single(1 - row[2]), single(row[3]), single(row[4])


@inner(error_model="numpy")
def _rmsprop_span(values: ndarray, gradients: ndarray, velocities: ndarray, squares: ndarray, factors: tuple) -> None:
    clip, rate, decay, square_rate, eps, momentum = factors
    for index in range(values.size):
        gradient = gradients[index] * clip + decay * values[index]
        square = squares[index] + square_rate * (gradient * gradient - squares[index])
        velocity = momentum * velocities[index] + gradient / (np.sqrt(square) + eps)
        values[index] -= rate * velocity
        velocities[index], squares[index] = _flushed(velocity), _flushed(square)


def _rmsprop_tensors(values: Tensor, gradients: Tensor, velocities: Tensor, squares: Tensor, factors: tuple) -> None:
    clip, rate, decay, square_rate, eps, momentum = factors
    gradient = gradients * clip + decay * values
    squares.lerp_(gradient * gradient, square_rate)
    values.sub_(velocities.mul_(momentum).addcdiv_(gradient, squares.sqrt() + eps), alpha=rate)


def _sgd_factors(row: ndarray, clip: float, learning_rate: float, steps: float) -> tuple:
    return np.float32(clip), np.float32(learning_rate * row[0]), np.float32(row[1]), np.float32(row[2]), row[3] > 0


@inner()
def _sgd_span(values: ndarray, gradients: ndarray, velocities: ndarray, _: ndarray, factors: tuple) -> None:
    clip, rate, decay, momentum, nesterov = factors
    for index in range(values.size):
        gradient = gradients[index] * clip + decay * values[index]
        velocity = momentum * velocities[index] + gradient
        values[index] -= rate * (gradient + momentum * velocity if nesterov else velocity)
        velocities[index] = _flushed(velocity)


def _sgd_tensors(values: Tensor, gradients: Tensor, velocities: Tensor, _: Tensor, factors: tuple) -> None:
    clip, rate, decay, momentum, nesterov = factors
    gradient = gradients * clip + decay * values
    velocities.mul_(momentum).add_(gradient)
    values.sub_(gradient + momentum * velocities if nesterov else velocities, alpha=rate)


def _kernel(factors: Any, update_arrays: Any, update_tensors: Any) -> Kernel:
    def step_with(norm_of: Any, begin: Any, factors_of: Any, update: Any) -> Callable[..., None]:
        def step(
            values: Any,
            gradients: Any,
            first: Any,
            second: Any,
            spans: ndarray,
            settings: ndarray,
            limit: float,
            learning_rate: ndarray,
            steps: ndarray,
            norm: ndarray,
        ) -> None:
            norm[0] = norm_of(gradients)
            clip = begin(limit, steps, norm)
            for index in range(len(spans)):
                span = slice(spans[index, 0], spans[index, 1])
                own = factors_of(settings[index], clip, learning_rate[0], float(steps[0]))
                update(values[span], gradients[span], first[span], second[span], own)

        return step

    on_tensors = step_with(lambda gradients: gradients.norm().item(), _begin, factors, update_tensors)
    return Kernel(in_place()(step_with(_norm, inner()(_begin), inner()(factors), update_arrays)), on_tensors)


ADAM = _kernel(_adam_factors, _adam_span, _adam_tensors)
RMSPROP = _kernel(_rmsprop_factors, _rmsprop_span, _rmsprop_tensors)
SGD = _kernel(_sgd_factors, _sgd_span, _sgd_tensors)
