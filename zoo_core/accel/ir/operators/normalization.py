"""Layer, batch and group normalisation."""

from collections.abc import Sequence
from typing import Any

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.operators.reductions import average, total
from zoo_core.accel.ir.operators.table import Out, rule


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = average(x, axes, True)
    return mean, average((x - mean) * (x - mean), axes, True)


def _scale(variance: Value, eps: float) -> Value:
    return 1 / (variance + eps).map("Sqrt")


def _through_moments(gradient: Value, normal: Value, scale: Value, axes: Sequence[int]) -> Value:
    """The gradient of the input, given that of the normalised input."""
    return (gradient - average(gradient, axes, True) - normal * average(gradient * normal, axes, True)) * scale


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return x * (weight or 1) + (bias or 0)


@rule("native_layer_norm")
def _layer_norm(out: list[Out], x: Value, shape: list[int], weight: Any, bias: Any, eps: float) -> list[Value]:
    mean, variance = _moments(x, range(x.ndim - len(shape), x.ndim))
    return [_affine((x - mean) * _scale(variance, eps), weight, bias), mean, _scale(variance, eps)]


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    out: list[Out], gradient: Value, x: Value, shape: list[int], mean: Value, scale: Value, weight: Any, *unused: Any
) -> list[Value]:
    rows, axes = range(x.ndim - len(shape)), range(x.ndim - len(shape), x.ndim)
    normal = (x - mean) * scale
    slope = _through_moments(gradient * (weight or 1), normal, scale, axes)
    return [slope, *[total(each, rows) if rows else each for each in (gradient * normal, gradient)]]


def _by_channel(x: Value, *vectors: Any) -> list[Any]:
    return [each.reshape((x.shape[1], *[1] * (x.ndim - 2))) if each and each.size else None for each in vectors]


@rule("native_batch_norm")
def _batch_norm(
    out: list[Out], x: Value, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, rate: float, eps: float
) -> list[Value]:
    weight, bias, mean, variance = _by_channel(x, weight, bias, mean, variance)
    updated = []
    if training:
        count, running = x.size // x.shape[1], (mean, variance)
        mean, variance = _moments(x, [0, *range(2, x.ndim)])
        fresh = (mean, variance * (count / (count - 1)))
        updated = [new * rate + old * (1 - rate) for old, new in zip(running, fresh, strict=True) if old]
    return [_affine((x - mean) * _scale(variance, eps), weight, bias), mean, _scale(variance, eps), *updated]


@rule("native_batch_norm_backward")
def _batch_norm_backward(out: list[Out], gradient: Value, x: Value, *arguments: Any) -> list[Value]:
    weight, running_mean, running_variance, mean, scale = _by_channel(x, *arguments[:5])
    training, eps = arguments[5:7]
    if not training:
        mean, scale = running_mean, _scale(running_variance, eps)
    axes, normal, inner = [0, *range(2, x.ndim)], (x - mean) * scale, gradient * (weight or 1)
    slope = _through_moments(inner, normal, scale, axes) if training else inner * scale
    return [slope, total(gradient * normal, axes), total(gradient, axes)]


@rule("native_group_norm")
def _group_norm(
    out: list[Out], x: Value, weight: Any, bias: Any, rows: int, channels: int, area: int, groups: int, eps: float
) -> list[Value]:
    grouped = x.reshape((rows, groups, channels // groups, area))
    mean, variance = _moments(grouped, [2, 3])
    normal = ((grouped - mean) * _scale(variance, eps)).reshape(x.shape)
    return [_affine(normal, *_by_channel(x, weight, bias)), mean, _scale(variance, eps)]


@rule("native_group_norm_backward")
def _group_norm_backward(
    out: list[Out], gradient: Value, x: Value, mean: Value, scale: Value, weight: Any, *sizes: Any
) -> list[Value]:
    rows, channels, area, groups = sizes[:4]
    shape = (rows, groups, channels // groups, area)
    mean, scale = (each.reshape((rows, groups, 1, 1)) for each in (mean, scale))
    gradient, normal = gradient.reshape(shape), (x.reshape(shape) - mean) * scale
    inner = gradient * (weight.reshape((*shape[1:3], 1)) if weight else 1)
    return [_through_moments(inner, normal, scale, [2, 3]), total(gradient * normal, [0, 3]), total(gradient, [0, 3])]
