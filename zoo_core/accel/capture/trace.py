"""A function traced for one signature: its program, its buffers, and what must stay true for it to be right."""

import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.accel.capture.checking import check_each_operator, close
from zoo_core.accel.capture.lowering import Lowering
from zoo_core.accel.capture.operators import Untraceable
from zoo_core.accel.capture.recording import Place, Recording
from zoo_core.accel.capture.shortcut import Shortcut, shortcut
from zoo_core.accel.capture.state import Snapshot
from zoo_core.accel.capture.structure import builder, copier, flatten
from zoo_core.accel.codegen.program import Program, aligned_empty
from zoo_core.accel.eager import EagerFunction, Outcome, to_numpy
from zoo_core.accel.guards import Guard
from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.rows import keeps_rows_apart


class Trace:
    """Records `eager` on `args` and compiles it, or raises Untraceable.

    `program` reads the arrays `inputs` and writes `results`, one for each array among the arguments and the results.
    """

    def __init__(self, eager: EagerFunction, args: tuple[Any, ...]) -> None:
        started = time.perf_counter()
        self._eager, self.flat = eager, eager.flat
        inputs = eager.tensors(args)
        lowering = Lowering(inputs)
        recording = Recording(inputs, lowering.execute)
        outcome = recording.run(eager, args)
        self._steps = recording.steps
        self._outside = [to_numpy(tensor) for tensor in recording.outside]
        self._changed = list(recording.changed.values())
        self._build, self.structure = copier(outcome.result), builder(outcome.result)

        self._values = values = [lowering.value(leaf) for leaf in _leaves(outcome.result)]
        self.inputs, self.results = lowering.inputs, [aligned_empty(each.shape, each.dtype) for each in values]
        outputs = [*zip(values, self.results, strict=True), *self._gradient_outputs(lowering, outcome)]
        outputs += [(lowering.value(each), to_numpy(each)) for each in self._written(recording)]
        self.written = [array for _, array in outputs[len(values) :]]
        """The gradients and other tensors that the program changes."""
        keeps_packed = not self.written
        self.program = Program(outputs, lowering.effects, torch.get_num_threads(), keeps_packed)
        self.guard = Guard(recording.outside, eager.flat)
        self.calls = 1
        self.usual_call: Any = None
        self._seconds = time.perf_counter() - started

    def calls_before_check(self) -> int:
        """Calls 2, 4, 8, ... are checked against PyTorch, so whoever runs the program directly must stop short."""
        return (1 << self.calls.bit_length()) - 1 - self.calls

    def fill(self, arrays: Any) -> None:
        for buffer, array in zip(self.inputs, arrays):  # noqa: B905 (the signature fixes the length)
            buffer[...] = array

    def run(self, arrays: Any) -> Any:
        """The traced result. Raises if an index is out of range or an assertion of torch.distributions fails."""
        self.fill(arrays)
        return self._finish()

    def run_checked(self, args: tuple[Any, ...], arrays: Any) -> Any:
        """Like `run`, but unless eager PyTorch agrees, it raises and leaves tensors and generators as they were."""
        before = Snapshot(*self._changed)
        try:
            result = self.run(arrays)
            after = Snapshot(*self._changed)
            written = [to_numpy(each).copy() for each in self._changed if isinstance(each, Tensor)]
        finally:
            before.restore()
        self._check(args, written)
        after.restore()
        return result

    def shortcut(self, args: tuple[Any, ...]) -> Shortcut:
        """Runs later calls like this one, as long as the guard holds."""
        return shortcut(args, self.inputs, self.guard.holds, self._finish)

    def keeps_rows_apart(self) -> bool:
        """Whether each row of the results is sure to follow from that row of the inputs, and nothing else changes."""
        return self.program.batch_invariant and not self.written and keeps_rows_apart(self._values, len(self.inputs[0]))

    def weight_slots(self) -> list[int]:
        """Which of the program's buffers are tensors that it reads in place."""
        read = {id(each.array) for each in self._values[0].graph.needed_by(self._values) if each.op == "Memory"}
        return [slot for slot, buffer in enumerate(self.program.buffers) if id(buffer) in read]

    def report(self) -> str:
        """What was compiled, what went to PyTorch and why, and how long it took."""
        module, shapes = self.program.module, ", ".join(str(list(each.shape)) for each in self.inputs)
        text = f"was compiled for ({shapes}) in {self._seconds:.2f} s: {len(self._steps)} operators became "
        text += f"{len(module.kernels)} kernels on {module.threads} thread{'s' * (module.threads > 1)}."
        for (name, reason), count in Counter((call.name, call.reason) for call in self.program.pytorch_calls).items():
            text += f" {name}{f' ({count} times)' * (count > 1)} is called in PyTorch, as {reason}."
        return text

    def _finish(self) -> Any:
        self.program.run()
        return self._build(self.results)

    def _check(self, args: tuple[Any, ...], written: list[np.ndarray]) -> None:
        recording = Recording(self._eager.tensors(args))
        outcome = recording.run(self._eager, args)
        # Comparing the operators themselves catches a change too small to tell from rounding.
        if recording.steps != self._steps:
            raise Untraceable("depends on a Python value that has changed; pass it in, as in np.float32(value)")
        for bound, tensor in zip(self._outside, recording.outside, strict=True):
            if bound.ctypes.data != tensor.data_ptr() and bound.tobytes() != to_numpy(tensor).tobytes():
                raise Untraceable("reads a tensor or an array that has been replaced; update it in place")
        pairs = [
            *zip(self.results, _leaves(outcome.result), strict=True),
            *zip(written, recording.written, strict=True),
        ]
        if self._eager.flat:
            pairs += zip(map(to_numpy, self._eager.flat.gradient_views), outcome.gradients, strict=True)
        if not all(close(found, to_numpy(expected)) for found, expected in pairs if expected is not None):
            del recording, outcome, pairs  # with a large batch, each holds much memory
            check_each_operator(self._eager, args)

    def _written(self, recording: Recording) -> list[Tensor]:
        written = [each for each in self._changed if isinstance(each, Tensor)]
        for tensor in written:
            overlaps = partial(np.may_share_memory, to_numpy(tensor))
            storages = {Place.of(each).storage for each in recording.outside if overlaps(to_numpy(each))}
            if len(storages) > 1:  # Views are known by their storage, and each `from_numpy` makes another.
                raise Untraceable("changes a NumPy array that it reads through another view; make that change outside")
        return written

    def _gradient_outputs(self, lowering: Lowering, outcome: Outcome) -> list[tuple[Value, np.ndarray]]:
        outputs = []
        views: list[Tensor] = self._eager.flat.gradient_views if self._eager.flat else []
        for view, gradient in zip(views, outcome.gradients, strict=True):
            value = lowering.value(np.zeros(view.shape, np.float32) if gradient is None else gradient)
            order = Place.of(view).layout.memory_order()
            outputs.append((value.permute(order), to_numpy(view).transpose(order)))
        return outputs


def _leaves(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves
