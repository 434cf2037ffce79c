"""Activation functions and losses, with their gradients."""

import math
from typing import Any

from zoo_core.accel.graph import FLOAT, Value
from zoo_core.accel.operators.arithmetic import clamp, expm1, log1p
from zoo_core.accel.operators.reductions import average, total
from zoo_core.accel.operators.table import Out, promoting, rule

_NONE, _MEAN = 0, 1  # PyTorch's codes for `reduction`.
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _sigmoid(x: Value) -> Value:
    # ONNX Runtime's Sigmoid rounds small results to zero, and their logarithm would be infinite.
    return ((-x).map("Exp") + 1).map("Reciprocal")


def _log_sigmoid(x: Value) -> Value:
    return x.map("Min", 0) - log1p((-x.map("Abs")).map("Exp"))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return (x * beta > threshold).where(x, log1p((x * beta).map("Exp")) / beta)


def _threshold_backward(gradient: Value, x: Value, threshold: float) -> Value:
    if threshold == 0 and gradient.op == "Gemm" and x.dtype == FLOAT:
        # A step function, several times faster than Where. It is kept to the gradients of linear layers because
        # elsewhere, as in sqrt(relu(x)), a healthy gradient may be infinite just where the step is zero.
        return gradient * x.map("HardSigmoid", alpha=3e38, beta=0.0)
    return x.map("LessOrEqual", threshold).where(gradient.like(0), gradient)


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        return x.map("Elu", alpha=float(alpha)) * scale
    return (x > 0).where(x, expm1(x * input_scale) * alpha) * scale


def _elu_backward(gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = x + alpha * scale if is_result else (x * input_scale).map("Exp") * (alpha * scale)
    return gradient * (x > 0).where(x.like(scale), below * input_scale)


def _gelu_gate(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        return ((x + x * x * x * _GELU_CUBIC) * _GELU_SLOPE).map("Tanh")
    return (x * math.sqrt(0.5)).map("Erf")


def _gelu_backward(gradient: Value, x: Value, approximate: str = "none") -> Value:
    gate = _gelu_gate(x, approximate)
    slope = (1 - gate * gate) * (x * x * (3 * _GELU_CUBIC) + 1) if approximate == "tanh" else (x * x * -0.5).map("Exp")
    return gradient * (gate + 1 + x * slope * _GELU_SLOPE) * 0.5


def _mish_backward(gradient: Value, x: Value) -> Value:
    gate = _softplus(x).map("Tanh")
    return gradient * (gate + x * _sigmoid(x) * (1 - gate * gate))


promoting(
    relu=lambda x: x.map("Relu"),
    threshold_backward=_threshold_backward,
    tanh_backward=lambda gradient, y: gradient * (1 - y * y),
    sigmoid=_sigmoid,
    sigmoid_backward=lambda gradient, y: gradient * (1 - y) * y,
    log_sigmoid_backward=lambda gradient, x, buffer: gradient * _sigmoid(-x),
    softplus=_softplus,
    softplus_backward=lambda g, x, beta, threshold: (x * beta > threshold).where(g, g * _sigmoid(x * beta)),
    leaky_relu=lambda x, slope=0.01: x.map("LeakyRelu", alpha=float(slope)),
    leaky_relu_backward=lambda gradient, x, slope, is_result: (x > 0).where(gradient, gradient * slope),
    elu=_elu,
    celu=lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    elu_backward=_elu_backward,
    gelu=lambda x, approximate="none": x * (_gelu_gate(x, approximate) + 1) * 0.5,
    gelu_backward=_gelu_backward,
    silu=lambda x: x * _sigmoid(x),
    silu_backward=lambda gradient, x: gradient * _sigmoid(x) * (x * (1 - _sigmoid(x)) + 1),
    mish=lambda x: x * _softplus(x).map("Tanh"),
    mish_backward=_mish_backward,
    hardtanh=lambda x, low=-1, high=1: clamp(x, low, high),
    hardtanh_backward=lambda gradient, x, low, high: ((x > low) * (x < high)).where(gradient, 0),
    _softmax=lambda x, dim, half: x.node("Softmax", shape=x.shape, axis=dim),
    _log_softmax=lambda x, dim, half: x.node("LogSoftmax", shape=x.shape, axis=dim),
    _softmax_backward_data=lambda g, y, dim, dtype: g * y - y * total(g * y, [dim], True),
    _log_softmax_backward_data=lambda g, y, dim, dtype: g - y.map("Exp") * total(g, [dim], True),
)


@rule("log_sigmoid_forward")
def _log_sigmoid_forward(out: list[Out], x: Value) -> list[Value]:
    return [_log_sigmoid(x), (-x.map("Abs")).map("Exp")]


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == _NONE else average(losses) if reduction == _MEAN else total(losses)


def _unreduced(gradient: Value, slope: Value, reduction: int, factor: float = 1) -> Value:
    factor /= slope.size if reduction == _MEAN else 1
    return slope * (gradient * factor if gradient.number is None else gradient.number * factor)


def _huber(x: Value, target: Value, delta: float) -> Value:
    clipped = clamp(x - target, -delta, delta)
    return clipped * (x - target - clipped * 0.5)


def _smooth_l1(x: Value, target: Value, reduction: int = _MEAN, beta: float = 1.0) -> Value:
    return _reduced(_huber(x, target, beta) / beta if beta else (x - target).map("Abs"), reduction)


def _smooth_l1_backward(gradient: Value, x: Value, target: Value, reduction: int, beta: float) -> Value:
    slope = clamp(x - target, -beta, beta) / beta if beta else (x - target).map("Sign")
    return _unreduced(gradient, slope, reduction)


def _logit_loss(x: Value, target: Value, weight: Any = None, pos_weight: Any = None, reduction: int = _MEAN) -> Value:
    fit = _log_sigmoid(x) if pos_weight is None else _log_sigmoid(x) * ((pos_weight - 1) * target + 1)
    return _reduced(((1 - x.like(target)) * x - fit) * (1 if weight is None else weight), reduction)


promoting(
    mse_loss=lambda x, target, reduction=_MEAN: _reduced((x - target) * (x - target), reduction),
    mse_loss_backward=lambda gradient, x, target, reduction: _unreduced(gradient, x - target, reduction, 2),
    huber_loss=lambda x, target, reduction=_MEAN, delta=1.0: _reduced(_huber(x, target, delta), reduction),
    huber_loss_backward=lambda g, x, y, reduction, delta: _unreduced(g, clamp(x - y, -delta, delta), reduction),
    smooth_l1_loss=_smooth_l1,
    smooth_l1_loss_backward=_smooth_l1_backward,
    binary_cross_entropy_with_logits=_logit_loss,
)


def _class_weights(x: Value, target: Value, weight: Value | None, ignored: int) -> tuple[Value, Value]:
    """Each row's class as a column of indices, and its weight, which is zero if the row is ignored."""
    counted = ~target.map("Equal", ignored)
    classes = target * counted.cast(target.dtype)
    weights = counted.cast(x.dtype)
    if weight is not None:
        weights = weights * weight.node("Gather", classes, shape=classes.shape)
    return classes.reshape((*target.shape, 1)), weights


@rule("nll_loss_forward")
def _nll(out: list[Out], x: Value, target: Value, weight: Any, reduction: int, ignored: int) -> list[Value]:
    classes, weights = _class_weights(x, target, weight, ignored)
    losses = -x.node("GatherElements", classes, shape=classes.shape, axis=-1).reshape(target.shape) * weights
    if reduction == _NONE and x.ndim == 2:
        return [losses, x.like(0)]
    return [total(losses) / (total(weights) if reduction == _MEAN else 1), total(weights)]


@rule("nll_loss_backward")
def _nll_backward(
    out: Out, gradient: Value, x: Value, target: Value, weight: Any, reduction: int, ignored: int, weight_sum: Value
) -> Value:
    classes, weights = _class_weights(x, target, weight, ignored)
    slopes = (-gradient * weights / (weight_sum if reduction == _MEAN else 1)).reshape(classes.shape)
    return x.like(0).expand(x.shape).node("ScatterElements", classes, slopes, shape=x.shape, axis=-1)
