"""Convolutions of any rank, as products that read overlapping patches in place.

Results lie channels-last, whatever PyTorch would choose, so that a product's vectors run along the channels.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.layout import Layout, inverse
from zoo_core.accel.ir.operators.reductions import total
from zoo_core.accel.ir.operators.shapes import pad
from zoo_core.accel.ir.operators.table import Out, rule
from zoo_core.accel.ir.primitives import product

_FEW_FILTERS, _LARGE = 4, 2_000_000


class _Geometry(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    @classmethod
    def of(cls, rank: int, stride: list[int], padding: list[int], dilation: list[int], groups: int) -> "_Geometry":
        """One number stands for every axis."""
        return cls(
            stride * (rank // len(stride)), padding * (rank // len(padding)), dilation * (rank // len(dilation)), groups
        )


def _channels_last(x: Value) -> Value:
    return x.permute([0, *range(2, x.ndim), 1])


def _channels_first(x: Value) -> Value:
    return x.permute([0, x.ndim - 1, *range(1, x.ndim - 1)])


def _patches(x: Value, places: Sequence[int], kernel: Sequence[int], geometry: _Geometry) -> Value:
    """[groups, batch, *places, *kernel, channels of a group], from [batch, *image, channels]."""
    (batch, *_, channels), (across, *steps, channel), offset = x.layout
    share = channels // geometry.groups
    moves = [
        step * factor
        for factors in (geometry.stride, geometry.dilation)
        for step, factor in zip(steps, factors, strict=True)
    ]
    shape = [geometry.groups, batch, *places, *kernel, share]
    return x.restride(Layout.of(shape, [share * channel, across, *moves, channel], offset))


def _padded(x: Value, geometry: _Geometry) -> Value:
    return pad(_channels_last(x), [(0, 0), *[(each, each) for each in geometry.padding], (0, 0)])


def _by_group(weight: Value, groups: int) -> Value:
    """[groups, filters of a group, channels of a group, *kernel]."""
    return weight.reshape((groups, weight.shape[0] // groups, *weight.shape[1:]))


def _joined_groups(x: Value) -> Value:
    """[batch, channels, *image], from [groups, batch, *image, channels of a group]."""
    last = x.ndim - 1
    return _channels_first(x.permute([*range(1, last), 0, last]).reshape((*x.shape[1:-1], x.shape[0] * x.shape[-1])))


def _term_order(weight_shape: Sequence[int]) -> list[int]:
    """An order of [*kernel, channels] whose last axis is long, since that makes the innermost loop."""
    rank = len(weight_shape) - 2
    return [rank, *range(rank)] if weight_shape[1] < weight_shape[-1] else list(range(rank + 1))


def _forward(x: Value, weight: Value, places: Sequence[int], geometry: _Geometry) -> Value:
    rank, order = len(places), _term_order(weight.shape)
    patches = _patches(_padded(x, geometry), places, weight.shape[2:], geometry)
    patches = patches.permute([*range(rank + 2), *[rank + 2 + axis for axis in order]])
    terms = [*range(3, rank + 3), 2]
    filters = _by_group(weight, geometry.groups).permute([0, *[terms[axis] for axis in order], 1])
    return _joined_groups(product(patches, filters, batch=1, depth=rank + 1))


def _weight_gradient(gradient: Value, x: Value, shape: Sequence[int], geometry: _Geometry) -> Value:
    rank, places, order = x.ndim - 2, gradient.shape[2:], _term_order(shape)
    patches = _patches(_padded(x, geometry), places, shape[2:], geometry)
    patches = patches.permute([0, *[rank + 2 + axis for axis in order], *range(1, rank + 2)])
    slopes = _channels_last(gradient).reshape(
        (gradient.shape[0], *places, geometry.groups, shape[0] // geometry.groups)
    )
    result = product(patches, slopes.permute([rank + 1, *range(rank + 1), rank + 2]), batch=1, depth=rank + 1)
    *kernel, channels = (1 + axis for axis in inverse(order))
    return result.permute([0, rank + 2, channels, *kernel]).reshape(shape)


def _input_gradient(gradient: Value, weight: Value, image: Sequence[int], geometry: _Geometry) -> Value:
    """The pixels of one stride's block meet the same outputs, each through its own phase of the kernel."""
    stride, padding, dilation, groups = geometry
    if any(step > 1 and gap > 1 for step, gap in zip(stride, dilation, strict=True)):
        raise NotImplementedError("both a stride and a dilation")
    rank, axes, batch = len(image), range(len(image)), gradient.shape[0]
    taps = [-(-weight.shape[2 + n] // stride[n]) for n in axes]
    blocks = [-(-(image[n] + padding[n]) // stride[n]) for n in axes]

    margins = [((taps[n] - 1) * dilation[n], blocks[n] - gradient.shape[2 + n]) for n in axes]
    slopes = pad(_channels_last(gradient), [(0, 0), *margins, (0, 0)])
    slopes = _patches(slopes, blocks, taps, _Geometry([1] * rank, padding, dilation, groups))

    weight = pad(weight, [(0, 0), (0, 0), *[(0, taps[n] * stride[n] - weight.shape[2 + n]) for n in axes]])
    filters = _by_group(weight, groups)
    filters = filters.reshape((*filters.shape[:3], *_interleaved(taps, stride)))
    for n in axes:
        filters = filters.cut(3 + 2 * n, range(taps[n])[::-1])
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    filters = filters.permute([0, *phase_axes[:-1], *tap_axes, 1, phase_axes[-1], 2]).copy()

    # Every phase but the last is a batch axis next to its blocks, so the result comes out as whole rows of pixels.
    ones, outer = [1] * (rank - 1), (groups, batch, *_interleaved(blocks[:-1], stride[:-1]))
    own, shared = slopes.shape[rank + 1 :], filters.shape[rank:]
    slopes = slopes.reshape((groups, batch, *_interleaved(blocks[:-1], ones), *own)).expand(outer + own)
    filters = filters.reshape((groups, 1, *_interleaved(ones, stride[:-1]), *shared)).expand(outer + shared)
    result = product(slopes, filters, batch=len(outer), depth=rank + 1)
    result = result.reshape((groups, batch, *[blocks[n] * stride[n] for n in axes], weight.shape[1]))
    for n in axes:
        result = result.cut(2 + n, range(padding[n], padding[n] + image[n]))
    return _joined_groups(result)


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _leave_if_faster(weight: Value, groups: int, results: int) -> None:
    """With a filter or two in each group, as in a depthwise layer, most lanes of our vectors would be empty."""
    if weight.shape[0] < _FEW_FILTERS * groups and results * math.prod(weight.shape[1:]) > _LARGE:
        raise NotImplementedError("large convolutions with few filters a group, which are faster there")


@rule("convolution")
def _convolution(out: Out, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = settings
    geometry = _Geometry.of(x.ndim - 2, stride, padding, dilation, groups)
    _leave_if_faster(weight, groups, out.size)
    result = (_input_gradient if transposed else _forward)(x, weight, out.shape[2:], geometry)
    return result + (bias.reshape((bias.size, *[1] * (x.ndim - 2))) if bias else 0)


@rule("convolution_backward")
def _convolution_backward(out: list[Any], gradient: Value, x: Value, weight: Value, *settings: Any) -> list[Any]:
    _, stride, padding, dilation, transposed, _, groups, _ = settings
    geometry = _Geometry.of(x.ndim - 2, stride, padding, dilation, groups)
    _leave_if_faster(weight, groups, gradient.size)
    to_input = _forward if transposed else _input_gradient
    outputs, inputs = (x, gradient) if transposed else (gradient, x)
    return [
        None if out[0] is None else to_input(gradient, weight, x.shape[2:], geometry),
        _weight_gradient(outputs, inputs, weight.shape, geometry),
        total(_channels_last(gradient), range(x.ndim - 1)),
    ]
