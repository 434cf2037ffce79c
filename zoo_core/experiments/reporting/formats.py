"""Numbers as a reader wants them."""

import math

from zoo_core.experiments.analysis.statistics import Estimate


def number(value: float | None) -> str:
    """About three significant digits, and never fewer than the whole part has."""
    if value is None:
        return "undefined"
    size = abs(value)
    if size >= 1e9 or 0 < size < 1e-3:
        return f"{value:.2e}"
    return f"{value:,.{0 if size >= 100 or size == 0 else 2 - math.floor(math.log10(size))}f}"


def ratio(value: float | None) -> str:
    return "undefined" if value is None else f"{round(value, 2) + 0.0:,.2f}"


def plus_minus(estimate: Estimate) -> str:
    return "" if estimate.high is None else f"± {number(estimate.high - estimate.value)}"


def interval(estimate: Estimate) -> str:
    return "" if estimate.low is None else f"[{ratio(estimate.low)}, {ratio(estimate.high)}]"


def compact(value: float) -> str:
    """20k, 1.5M"""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0.0:.4g}"
