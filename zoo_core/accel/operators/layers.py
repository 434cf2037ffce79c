"""Matrix products and normalisation layers."""

from typing import Any

from zoo_core.accel.graph import Value
from zoo_core.accel.operators.reductions import average, total
from zoo_core.accel.operators.table import Out, rule


def _untransposed(x: Value) -> tuple[Value, int]:
    """A matrix that Gemm can read without a node in between, and whether it must read it transposed."""
    if x.op == "Transpose":
        return x.inputs[0], 1
    if x.op == "Reshape" and 1 in x.shape and x.inputs[0].shape == x.shape[::-1]:
        return x.inputs[0], 1
    return x, 0


@rule("mm")
def _product(out: Out, left: Value, right: Value, *bias: Value) -> Value:
    (left, flip_left), (right, flip_right) = _untransposed(left), _untransposed(right)
    return left.node("Gemm", right, *bias, shape=out.shape, transA=flip_left, transB=flip_right)


@rule("addmm")
def _linear(out: Out, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    if not left.size:
        return bias * beta
    return _product(out, left * alpha, right, *([bias.unexpanded() * beta] if beta else []))


@rule("bmm", "mv", "dot")
def _batched_product(out: Out, left: Value, right: Value) -> Value:
    return left.node("MatMul", right, shape=out.shape)


@rule("baddbmm")
def _batched_linear(out: Out, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    return _batched_product(out, left, right) * alpha + (bias * beta if beta else 0)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return x * (weight or 1) + (bias or 0)


@rule("native_layer_norm")
def _layer_norm(out: list[Out], x: Value, shape: list[int], weight: Any, bias: Any, eps: float) -> list[Value]:
    axes = range(x.ndim - len(shape), x.ndim)
    mean = average(x, axes, True)
    scale = (average((x - mean) * (x - mean), axes, True) + eps).map("Sqrt").map("Reciprocal")
    return [_affine((x - mean) * scale, weight, bias), mean, scale]


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    out: list[Out], gradient: Value, x: Value, shape: list[int], mean: Value, scale: Value, weight: Any, *unused: Any
) -> list[Value]:
    rows, axes = range(x.ndim - len(shape)), range(x.ndim - len(shape), x.ndim)
    normal, inner = (x - mean) * scale, gradient * (weight or 1)
    slope = (inner - average(inner, axes, True) - normal * average(inner * normal, axes, True)) * scale
    return [slope, *[total(each, rows) if rows else each for each in (gradient * normal, gradient)]]


@rule("native_batch_norm")
def _batch_norm(
    out: list[Out], x: Value, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, rate: float, eps: float
) -> list[Value]:
    if training:
        raise NotImplementedError("batch statistics")
    channels = (x.shape[1], *[1] * (x.ndim - 2))
    weight, bias, mean, variance = (each and each.reshape(channels) for each in (weight, bias, mean, variance))
    return [_affine((x - mean) / (variance + eps).map("Sqrt"), weight, bias), mean, variance]
