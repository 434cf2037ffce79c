"""Tells a wrong trace from one that merely rounds differently."""

import math
from collections import deque
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from zoo_core.accel.capture.lowering import Lowering
from zoo_core.accel.capture.operators import Operator, Untraceable, tensors_in
from zoo_core.accel.capture.recording import Recording
from zoo_core.accel.capture.state import Snapshot
from zoo_core.accel.codegen.program import Program, aligned_empty
from zoo_core.accel.eager import EagerFunction, to_numpy
from zoo_core.accel.ir.graph import Value
from zoo_core.malloc import release_freed_memory

_TOLERANCE = 1e-4
_ROUNDING = 2.0**-24
"""The most that one addition in float32 is off by. With like terms, a long sum is off the same way at each of them."""
_LOOSEST = 1e-2
"""A sum that loses more is better left to PyTorch, which adds in blocks."""
_BLOCK = 1 << 16


def close(found: np.ndarray, expected: np.ndarray, scale: float = 0.0, terms: int = 1) -> bool:
    """Equal but for the rounding of a sum of `terms`, at the size of the largest element or at `scale` if larger."""
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    margin = min(max(_TOLERANCE, terms * _ROUNDING), _LOOSEST) * max(_magnitude(expected), scale, 1e-3)
    return all(np.allclose(a, b, rtol=0, atol=margin, equal_nan=True) for a, b in _blocks(found, expected))


def check_each_operator(eager: EagerFunction, args: tuple[Any, ...]) -> None:
    """Raise Untraceable unless every operator agrees with PyTorch *when both are given the same operands*.

    Final results can differ a lot through no fault: a last bit may tip an argmax, a ReLU or a clip. So the eager
    call is repeated with the traced result put in place of each operator's own, and no difference can grow.
    """
    release_freed_memory()
    traced = _traced_results(eager, args)

    def execute(op: Operator, args: tuple, kwargs: dict[str, Any]) -> Any:
        scale = max((_magnitude(to_numpy(each)) for each in tensors_in(args)), default=0.0)
        result = op.call(*args, **kwargs)
        for index, tensor in enumerate(op.products(result, args, kwargs)):
            (found, terms), expected = traced.popleft(), to_numpy(tensor)
            if not _unspecified(op.name, index) and not close(found, expected, scale, terms):
                raise Untraceable(f"gives another result when traced, starting at the operator {op.name}")
            if not op.is_view:
                expected[...] = found
        return result

    Recording(eager.tensors(args), execute).run(eager, args)
    release_freed_memory()


def _traced_results(eager: EagerFunction, args: tuple[Any, ...]) -> deque[tuple[np.ndarray, int]]:
    """Those of every operator, in order, each with the length of its longest sum. Views share their memory."""
    inputs = eager.tensors(args)
    lowering = Lowering(inputs)
    for array, tensor in zip(lowering.inputs, inputs, strict=True):
        array[...] = to_numpy(tensor)
    recording = Recording(inputs, lowering.execute)
    recording.run(eager, args)
    before = Snapshot(*recording.changed.values())
    del recording, inputs  # they hold as much memory as the outputs are about to
    release_freed_memory()
    terms: dict[Value, int] = {}
    for value in lowering.results:
        if value.base not in terms:
            terms[value.base] = _longest_sum(value.base, terms)
    outputs = {base: aligned_empty(base.shape, base.dtype) for base in terms if base.op != "Input"}
    Program(list(outputs.items()), lowering.effects).run()
    before.restore()
    return deque((_view(each, outputs.get(each.base, each.base.array)), terms[each.base]) for each in lowering.results)


def _longest_sum(result: Value, earlier: Container[Value]) -> int:
    """Among the products on the way from the results of earlier operators to this one."""
    longest, waiting, seen = 1, [result], {result}
    while waiting:
        value = waiting.pop()
        if value.op == "Product":
            left = value.inputs[0]
            longest = max(longest, math.prod(left.shape[left.ndim - value.attributes["depth"] :]))
        fresh = {each for each in value.inputs if each not in earlier} - seen
        seen |= fresh
        waiting += fresh
    return longest


def _view(value: Value, base: np.ndarray) -> np.ndarray:
    shape, strides, offset = value.layout
    return np.ndarray(shape, value.dtype, base, offset * base.itemsize, [each * base.itemsize for each in strides])


def _unspecified(name: str, index: int) -> bool:
    """Whether PyTorch leaves this result open: fresh memory, or the order of equal elements."""
    return "empty" in name or (name in ("topk", "sort") and index == 1)


def _magnitude(array: np.ndarray) -> float:
    if array.dtype.kind != "f":
        return 0.0
    return max(float(np.abs(block[np.isfinite(block)]).max(initial=0)) for block, _ in _blocks(array, array))


def _blocks(first: np.ndarray, second: np.ndarray) -> Iterable[Any]:
    """Matching pieces, since comparing whole arrays would take several times their memory."""
    if first.size <= _BLOCK:
        return [(first, second)]
    return np.nditer([first, second], ["external_loop", "buffered"], buffersize=_BLOCK)
