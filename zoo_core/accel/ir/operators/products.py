"""Matrix products and attention."""

import math

import numpy as np

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.operators.reductions import extreme, total
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import product


def matmul(left: Value, right: Value) -> Value:
    return product(left, right, batch=max(left.ndim - 2, 0))


@rule("mm", "bmm", "mv", "dot")
def _matmul(out: Out, left: Value, right: Value) -> Value:
    return matmul(left, right)


@rule("addmm", "baddbmm", "addmv")
def _linear(out: Out, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    if not left.size:
        return bias * beta if beta else bias.like(0)
    return matmul(left, right) * alpha + (bias * beta if beta else 0)


def _scores(
    query: Value, key: Value, dropout: float, is_causal: bool, mask: Value | None, scale: float | None
) -> tuple[Value, float]:
    if dropout or query.shape[:-2] != key.shape[:-2]:
        raise NotImplementedError("attention with dropout or with grouped queries")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = matmul(query, key.transpose()) * scale + (mask or 0)
    if is_causal:
        scores = query.graph.constant(np.tri(*scores.shape[-2:], dtype=bool)).where(scores, -math.inf)
    return scores, scale


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    out: list[Out],
    query: Value,
    key: Value,
    value: Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    """The result and the log of each row's normaliser. A row that is masked throughout gives zero for both."""
    scores, _ = _scores(query, key, dropout_p, is_causal, attn_mask, scale)
    peak = extreme("Max", scores, -1, True)
    is_masked = peak.map("Equal", -math.inf)
    peak = is_masked.where(peak.like(0), peak)
    weights = (scores - peak).map("Exp")
    normalizer = is_masked.where(peak.like(1), total(weights, -1, True))
    return [matmul(weights, value) / normalizer, normalizer.map("Log") + peak]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    out: list[Out],
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    result: Value,
    log_normalizer: Value,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    scores, scale = _scores(query, key, dropout_p, is_causal, attn_mask, scale)
    weights = (scores - log_normalizer.reshape((*log_normalizer.shape, 1))).map("Exp")
    slopes = weights * (matmul(gradient, value.transpose()) - total(gradient * result, -1, True)) * scale
    return [matmul(slopes, key), matmul(slopes.transpose(), query), matmul(weights.transpose(), gradient)]
