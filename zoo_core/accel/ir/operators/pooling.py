"""Pooling. PyTorch sends the 1-D forms through the 2-D ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.operators.indexing import scatter_along
from zoo_core.accel.ir.operators.reductions import extreme, total
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import take


class _Windows(NamedTuple):
    """For each axis of the image, [windows, elements] coordinates. Those outside the image stand for nothing."""

    rows: np.ndarray
    columns: np.ndarray

    def positions(self, strides: Sequence[int]) -> np.ndarray:
        """[height, width, window height, window width]."""
        return self.rows[:, None, :, None] * strides[0] + self.columns[None, :, None, :] * strides[1]

    def inside(self, image: Sequence[int], margins: Sequence[int] = (0, 0)) -> np.ndarray:
        flags = [
            (each >= -margin) & (each < size + margin) for each, size, margin in zip(self, image, margins, strict=True)
        ]
        return _Windows(*flags).positions((1, 1)) == 2

    def read(self, x: Value, fill: float) -> Value:
        """Each window's elements, on two more axes."""
        inside, planes = self.inside(x.shape[-2:]), x.layout.pick(range(x.ndim - 2))
        positions = np.where(inside, self.positions(x.layout.strides[-2:]), 0)
        if inside.all() and (regular := Layout.fitting(positions)):
            return x.restride(Layout(planes.shape + regular.shape, planes.strides + regular.strides, planes.offset))
        starts = x.graph.constant(planes.positions().reshape(*planes.shape, 1, 1, 1, 1))
        return x.graph.constant(inside).where(take(x.base, starts + x.graph.constant(positions)), fill)


def _pair(setting: Any) -> list[int]:
    return np.broadcast_to(setting, 2).tolist()


def _sliding(counts: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> _Windows:
    settings = zip(counts, *map(_pair, (kernel, stride or kernel, padding, dilation)), strict=True)
    return _Windows(*[np.arange(n)[:, None] * step + np.arange(k) * gap - edge for n, k, step, edge, gap in settings])


def _adaptive(counts: Sequence[int], image: Sequence[int]) -> _Windows:
    tables = []
    for count, size in zip(counts, image, strict=True):
        starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        table = starts[:, None] + np.arange((ends - starts).max())
        tables.append(np.where(table < ends[:, None], table, -1))
    return _Windows(*tables)


def _maximum(x: Value, windows: _Windows) -> list[Value]:
    """The maxima, and where in its plane each lies: the first, or else the last NaN."""
    elements, area = windows.read(x, -math.inf), math.prod(x.shape[-2:])
    peaks = extreme("Max", elements, [-2, -1], True)
    places = x.graph.constant(np.where(windows.inside(x.shape[-2:]), windows.positions((x.shape[-1], 1)), area))
    ranks = elements.map("IsNaN").where(-1 - places, elements.map("Equal", peaks).where(places, area))
    first = extreme("Min", ranks, [-2, -1])
    return [peaks, (first < 0).where(-1 - first, first)]


@rule("max_pool2d_with_indices")
def _max_pool(
    out: list[Out], x: Value, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> list[Value]:
    return _maximum(x, _sliding(out[0].shape[-2:], kernel, stride, padding, dilation))


@rule("adaptive_max_pool2d")
def _adaptive_max_pool(out: list[Out], x: Value, size: Any) -> list[Value]:
    return _maximum(x, _adaptive(size, x.shape[-2:]))


def _added_to_planes(x: Value, places: Value, slopes: Value) -> Value:
    planes, area = math.prod(x.shape[:-2]), math.prod(x.shape[-2:])
    places, slopes = (each.expand(slopes.shape).reshape((planes, slopes.size // planes)) for each in (places, slopes))
    return scatter_along(x.like(0).expand((planes, area)), 1, places, slopes, "Add")


@rule("max_pool2d_with_indices_backward", "adaptive_max_pool2d_backward")
def _max_pool_backward(out: Out, gradient: Value, x: Value, *settings: Any) -> Value:
    return _added_to_planes(x, settings[-1], gradient)


def _averaging(
    counts: Sequence[int],
    image: Sequence[int],
    kernel: Any = None,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> tuple[_Windows, Any]:
    """The windows, which adapt if there is no kernel, and what each one's sum is divided by."""
    windows = _adaptive(counts, image) if kernel is None else _sliding(counts, kernel, stride, padding)
    return windows, divisor or windows.inside(image, _pair(padding if count_padding else 0)).sum((-2, -1))


@rule("avg_pool2d")
def _average_pool(out: Out, x: Value, *settings: Any) -> Value:
    windows, divisors = _averaging(out.shape[-2:], x.shape[-2:], *settings)
    return total(windows.read(x, 0), [-2, -1]) / divisors


@rule("_adaptive_avg_pool2d")
def _adaptive_average_pool(out: Out, x: Value, size: Any) -> Value:
    return _average_pool(out, x)


@rule("avg_pool2d_backward", "_adaptive_avg_pool2d_backward")
def _average_pool_backward(out: Out, gradient: Value, x: Value, *settings: Any) -> Value:
    windows, divisors = _averaging(gradient.shape[-2:], x.shape[-2:], *settings)
    inside = windows.inside(x.shape[-2:])
    shares = (gradient / divisors).reshape((*gradient.shape, 1, 1))
    places = x.graph.constant(np.where(inside, windows.positions((x.shape[-1], 1)), 0))
    return _added_to_planes(x, places, x.graph.constant(inside).where(shares, 0))
