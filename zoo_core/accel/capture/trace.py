"""A function traced for one signature: its program, its buffers, and what must stay true for it to be right."""

from typing import Any

import numpy as np
from torch import Tensor

from zoo_core.accel.capture.checking import check_each_operator, close
from zoo_core.accel.capture.lowering import Lowering
from zoo_core.accel.capture.recording import Recording, Untraceable
from zoo_core.accel.capture.shortcut import Shortcut, shortcut
from zoo_core.accel.capture.structure import copier, flatten
from zoo_core.accel.eager import EagerFunction, Outcome, to_numpy
from zoo_core.accel.graph import Value
from zoo_core.accel.guards import Guard
from zoo_core.accel.runtime import Program, aligned_empty


class Trace:
    """Records `eager` on `args`, or raises Untraceable."""

    def __init__(self, eager: EagerFunction, args: tuple[Any, ...]) -> None:
        self._eager = eager
        inputs = eager.tensors(args)
        lowering = Lowering(inputs)
        recording = Recording(inputs, lowering.execute)
        outcome = recording.run(eager, args)
        self._steps = recording.steps
        self._outside = [to_numpy(tensor) for tensor in recording.outside]
        self._inputs = lowering.inputs
        self._build = copier(outcome.result)

        results = _with_buffers([lowering.value(leaf) for leaf in _leaves(outcome.result)])
        assertions = _with_buffers(list(dict.fromkeys(lowering.assertions)))
        self._results = [array for _, array in results]
        self._assertions = [array for _, array in assertions]
        outputs = [*results, *assertions, *self._gradient_outputs(lowering, outcome)]
        outputs = [(value, array) for value, array in outputs if array.size]
        self.program = Program(outputs) if outputs else None
        self.guard = Guard(recording.outside, eager.flat)
        self.calls = 1

    def run(self, arrays: Any) -> Any:
        """The traced result. Raises if an index is out of range or an assertion of torch.distributions fails."""
        for buffer, array in zip(self._inputs, arrays):  # noqa: B905 (the signature fixes the length)
            buffer[...] = array
        return self._finish()

    def shortcut(self, args: tuple[Any, ...]) -> Shortcut:
        """Runs later calls like this one, as long as the guard holds."""
        return shortcut(args, self._inputs, self.guard.holds, self._finish)

    def _finish(self) -> Any:
        if self.program:
            self.program.run()
        if self._assertions and not all(self._assertions):
            raise ValueError("an argument check failed")
        return self._build(self._results)

    def check(self, args: tuple[Any, ...]) -> None:
        """Raise Untraceable unless eager PyTorch agrees with the run just made on `args`."""
        recording = Recording(self._eager.tensors(args))
        outcome = recording.run(self._eager, args)
        # Comparing the operators themselves catches a change too small to tell from rounding.
        if recording.steps != self._steps:
            raise Untraceable("depends on a Python value that has changed; pass it in, as in np.float32(value)")
        for bound, tensor in zip(self._outside, recording.outside, strict=True):
            if bound.tobytes() != to_numpy(tensor).tobytes():
                raise Untraceable("reads a tensor or an array that has been replaced; update it in place")
        pairs = list(zip(self._results, _leaves(outcome.result), strict=True))
        if self._eager.flat:
            pairs += zip(map(to_numpy, self._eager.flat.gradient_views), outcome.gradients, strict=True)
        if not all(close(found, to_numpy(expected)) for found, expected in pairs if expected is not None):
            check_each_operator(self._eager, args)

    def _gradient_outputs(self, lowering: Lowering, outcome: Outcome) -> list[tuple[Value, np.ndarray]]:
        outputs = []
        views: list[Tensor] = self._eager.flat.gradient_views if self._eager.flat else []
        for view, gradient in zip(views, outcome.gradients, strict=True):
            value = lowering.value(np.zeros(view.shape, np.float32) if gradient is None else gradient)
            in_memory_order = sorted(range(view.ndim), key=view.stride().__getitem__, reverse=True)
            value, array = value.permute(in_memory_order), to_numpy(view).transpose(in_memory_order)
            outputs.append((value, array))
        return outputs


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves


def _with_buffers(values: list[Value]) -> list[tuple[Value, np.ndarray]]:
    return [(value, aligned_empty(value.shape, value.dtype)) for value in values]
