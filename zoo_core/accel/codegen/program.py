"""A graph as machine code, bound to the memory that it reads and writes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.module import THREADED_WORK, Module
from zoo_core.accel.codegen.schedule import Invoke, Location, Schedule, flattened
from zoo_core.accel.codegen.target import host
from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.layout import Layout


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return _allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def _allocate(size: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size]


class Program:
    """`run()` computes each value of `outputs` into the array paired with it, and makes the calls in `effects`.

    Machine code does the same by calling `int64 (*address)(void *table)` on `table.ctypes.data`, which gives 0 or one
    of the statuses in `assembly`. It may first point an input or an output elsewhere, at `table[slot(array)]`.
    With `keeps_packed`, a caller that knows the weights to be those of the last run may set the flag `module.PACKED`.
    """

    def __init__(
        self,
        outputs: Sequence[tuple[Value, np.ndarray]],
        effects: Sequence[Value] = (),
        threads: int = 1,
        keeps_packed: bool = False,
    ) -> None:
        target = host()
        outputs = [(value, array) for value, array in outputs if array.size]
        if any((value.shape, value.dtype) != (array.shape, array.dtype) for value, array in outputs):
            raise ValueError("an output does not match its array")
        self.steps = steps = Schedule(outputs, effects, _allocate, keeps_packed).steps if outputs or effects else []
        self.module = module = Module(steps, target, threads if native.openmp() else 1)
        functions = [_bound(call) for call in module.calls]
        self.buffers = [buffer.array for buffer in module.buffers]
        self.table = np.array([*[array.ctypes.data for array in self.buffers], *map(id, functions)], np.uintp)
        code = native.load(module.text, target)
        self.address = code.address
        self.pytorch_calls = [call.foreign for call in module.calls]
        is_long = any(isinstance(step, Invoke) or step.kernel.work >= THREADED_WORK for step in flattened(steps))
        alive = (code, self.table, self.buffers, functions)
        self.run = native.as_function(self.address, self.table.ctypes.data, is_long and not functions, alive)

    @property
    def batch_invariant(self) -> bool:
        """Whether a row is rounded alike in any batch. Generated code promises that, and PyTorch's operators do not."""
        return not self.pytorch_calls

    def slot(self, array: np.ndarray) -> int | None:
        """Where the table holds the address of an input or an output, or None if the program never touches it."""
        return next((n for n, each in enumerate(self.buffers) if each is array), None)


def _bound(call: Invoke) -> Callable[[], None]:
    kinds = [(value.layout, value.dtype) for value in call.operands]
    kinds += [(Layout.contiguous(shape), dtype) for shape, dtype in call.foreign.results]
    arrays = [_array_at(place, *kind) for place, kind in zip(call.locations, kinds, strict=True)]
    return call.foreign.bind(arrays[: len(call.operands)], arrays[len(call.operands) :])


def _array_at(place: Location, layout: Layout, dtype: np.dtype) -> np.ndarray:
    strides = [stride * dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, dtype, place.buffer.array, place.offset, strides)
