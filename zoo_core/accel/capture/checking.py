"""Tells a wrong trace from one that merely rounds differently."""

from collections import deque
from typing import Any

import numpy as np

from zoo_core.accel.capture.lowering import Lowering
from zoo_core.accel.capture.operators import Operator, Untraceable, tensors_in
from zoo_core.accel.capture.recording import Recording
from zoo_core.accel.capture.state import Snapshot
from zoo_core.accel.codegen.program import Program, aligned_empty
from zoo_core.accel.eager import EagerFunction, to_numpy

_TOLERANCE = 1e-4


def close(found: np.ndarray, expected: np.ndarray, scale: float = 0.0) -> bool:
    """Equal but for rounding at the size of the largest element, or at `scale` if that is larger."""
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    margin = _TOLERANCE * max(_magnitude(expected), scale, 1e-3)
    return np.allclose(found, expected, rtol=0, atol=margin, equal_nan=True)


def check_each_operator(eager: EagerFunction, args: tuple[Any, ...]) -> None:
    """Raise Untraceable unless every operator agrees with PyTorch *when both are given the same operands*.

    Final results can differ a lot through no fault: a last bit may tip an argmax, a ReLU or a clip. So the eager
    call is repeated with the traced result put in place of each operator's own, and no difference can grow.
    """
    traced = _traced_results(eager, args)

    def execute(op: Operator, args: tuple, kwargs: dict[str, Any]) -> Any:
        scale = max((_magnitude(to_numpy(each)) for each in tensors_in(args)), default=0.0)
        result = op.call(*args, **kwargs)
        for index, tensor in enumerate(op.products(result, args, kwargs)):
            found, expected = traced.popleft(), to_numpy(tensor)
            if not _unspecified(op.name, index) and not close(found, expected, scale):
                raise Untraceable(f"gives another result when traced, starting at the operator {op.name}")
            if not op.is_view:
                expected[...] = found
        return result

    Recording(eager.tensors(args), execute).run(eager, args)


def _traced_results(eager: EagerFunction, args: tuple[Any, ...]) -> deque[np.ndarray]:
    """Those of every operator, in order."""
    inputs = eager.tensors(args)
    lowering = Lowering(inputs)
    for array, tensor in zip(lowering.inputs, inputs, strict=True):
        array[...] = to_numpy(tensor)
    recording = Recording(inputs, lowering.execute)
    recording.run(eager, args)
    outputs = [(value, aligned_empty(value.shape, value.dtype)) for value in lowering.results]
    before = Snapshot(*recording.changed.values())
    del recording  # it holds as much memory as the outputs are about to
    Program(outputs, lowering.effects).run()
    before.restore()
    return deque(array for _, array in outputs)


def _unspecified(name: str, index: int) -> bool:
    """Whether PyTorch leaves this result open: fresh memory, or the order of equal elements."""
    return "empty" in name or (name in ("topk", "sort") and index == 1)


def _magnitude(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0)) if array.dtype.kind == "f" else 0.0
