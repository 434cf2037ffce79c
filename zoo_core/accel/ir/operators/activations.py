"""Activation functions and losses, with their gradients."""

import math
from typing import Any

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.operators.arithmetic import clamp, expm1, log1p, sign
from zoo_core.accel.ir.operators.indexing import gather, scatter_along
from zoo_core.accel.ir.operators.reductions import average, extreme, total
from zoo_core.accel.ir.operators.table import Out, promoting, rule
from zoo_core.accel.ir.primitives import checked, take

_NONE, _MEAN = 0, 1  # PyTorch's codes for `reduction`.
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


_sigmoid = Value.sigmoid


def _centred(x: Value, dim: int) -> Value:
    return x - extreme("Max", x, dim, True)


def softmax(x: Value, dim: int, *unused: Any) -> Value:
    weights = _centred(x, dim).map("Exp")
    return weights / total(weights, dim, True)


def _safe_softmax(x: Value, dim: int, dtype: Any = None) -> Value:
    """A row that is masked throughout gives zeros."""
    return extreme("Max", x, dim, True).map("Equal", -math.inf).where(x.like(0), softmax(x, dim))


def _log_softmax(x: Value, dim: int, half: bool) -> Value:
    return _centred(x, dim) - total(_centred(x, dim).map("Exp"), dim, True).map("Log")


def _log_sigmoid(x: Value) -> Value:
    return x.map("Min", 0) - log1p((-x.map("Abs")).map("Exp"))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return (x * beta > threshold).where(x, log1p((x * beta).map("Exp")) / beta)


def _threshold_backward(gradient: Value, x: Value, threshold: float) -> Value:
    return x.map("LessOrEqual", threshold).where(gradient.like(0), gradient)


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x > 0).where(x, expm1(x * input_scale) * alpha) * scale


def _elu_backward(gradient: Value, alpha: float, scale: float, input_scale: float, is_result: bool, x: Value) -> Value:
    below = x + alpha * scale if is_result else (x * input_scale).map("Exp") * (alpha * scale)
    return gradient * (x > 0).where(below.like(scale), below * input_scale)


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
    relu=lambda x: x.map("Max", 0),
    threshold_backward=_threshold_backward,
    tanh_backward=lambda gradient, y: gradient * (1 - y * y),
    sigmoid=_sigmoid,
    sigmoid_backward=lambda gradient, y: gradient * (1 - y) * y,
    log_sigmoid_backward=lambda gradient, x, buffer: gradient * _sigmoid(-x),
    softplus=_softplus,
    softplus_backward=lambda g, x, beta, threshold: (x * beta > threshold).where(g, g * _sigmoid(x * beta)),
    leaky_relu=lambda x, slope=0.01: (x > 0).where(x, x * slope),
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
    _softmax=softmax,
    _safe_softmax=_safe_softmax,
    _log_softmax=_log_softmax,
    _prelu_kernel=lambda x, slope: (x > 0).where(x, x * slope),
    _softmax_backward_data=lambda g, y, dim, dtype: g * y - y * total(g * y, [dim], True),
    _log_softmax_backward_data=lambda g, y, dim, dtype: g - y.map("Exp") * total(g, [dim], True),
)


@rule("_prelu_kernel_backward")
def _prelu_backward(out: list[Out], gradient: Value, x: Value, slope: Value) -> list[Value]:
    return [(x > 0).where(gradient, gradient * slope), (x > 0).where(x.like(0), x * gradient)]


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
    slope = clamp(x - target, -beta, beta) / beta if beta else sign(x - target)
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


def _class_weights(x: Value, target: Value, weight: Value | None, ignored: int) -> tuple[Value, Value, Value]:
    """Each row's class as a column of indices, whether the row counts, and its weight."""
    counted = ~target.map("Equal", ignored)
    classes = counted.where(target, 0)
    weights = counted.where(x.like(1) if weight is None else take(weight, checked(classes, weight.size)), 0)
    return classes.reshape((*target.shape, 1)), counted, weights


@rule("nll_loss_forward")
def _nll(out: list[Out], x: Value, target: Value, weight: Any, reduction: int, ignored: int) -> list[Value]:
    classes, counted, weights = _class_weights(x, target, weight, ignored)
    losses = counted.where(-gather(x, -1, classes).reshape(target.shape) * weights, 0)
    if reduction == _NONE and x.ndim == 2:
        return [losses, x.like(0)]
    return [total(losses) / (total(weights) if reduction == _MEAN else 1), total(weights)]


@rule("nll_loss_backward")
def _nll_backward(
    out: Out, gradient: Value, x: Value, target: Value, weight: Any, reduction: int, ignored: int, weight_sum: Value
) -> Value:
    classes, counted, weights = _class_weights(x, target, weight, ignored)
    slopes = counted.where(-gradient * weights / (weight_sum if reduction == _MEAN else 1), 0)
    return scatter_along(x.like(0).expand(x.shape), -1, classes, slopes.reshape(classes.shape))
