"""A graph of tensors that simplifies itself as it is built.

Every value but a "View" is a contiguous tensor. A view reads another value through strides, and is how all reshaping,
transposing, slicing and broadcasting is said. The operands of an element-wise value have its own shape. The other
kinds of value are in `primitives`.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zoo_core.accel.ir.layout import Layout, Shape

BOOL, INT, FLOAT, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)
DTYPES = {BOOL, INT, FLOAT, DOUBLE, *map(np.dtype, (np.uint8, np.int8, np.int16, np.int32))}
LEAVES = {"Constant", "Memory", "Input", "Argument"}
_STRUCTURED = {"View", "Reduce", "Product", "Assemble", "Scatter", "Loop", "Call", "Result"}
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"}


@dataclass(eq=False, repr=False)
class Value:
    """A tensor in a graph: the result of `op`, or a leaf. Constants, memory and inputs hold an `array`."""

    graph: "Graph"
    op: str
    shape: Shape
    dtype: np.dtype
    inputs: tuple["Value", ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    array: Any = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_elementwise(self) -> bool:
        return self.op not in LEAVES and self.op not in _STRUCTURED

    @property
    def base(self) -> "Value":
        """The contiguous value that holds the elements."""
        return self.inputs[0] if self.op == "View" else self

    @property
    def layout(self) -> Layout:
        """Where the elements lie in `base`."""
        return self.attributes["layout"] if self.op == "View" else Layout.contiguous(self.shape)

    @property
    def number(self) -> Any:
        """The one number that fills this value, if it is such a constant, else None."""
        is_number = self.base.op == "Constant" and self.base.size == 1 and self.dtype in DTYPES
        return self.base.array.item() if is_number else None

    def view(self, layout: Layout) -> "Value":
        """The elements at these positions of this value, read as one long row."""
        if not layout.size:
            return self.graph.constant(np.empty(layout.shape, self.dtype))
        if layout.bounds[0] < 0 or layout.bounds[1] >= self.size:
            raise ValueError("a view reaches outside its tensor")
        if self.op == "View":
            direct = layout.through(self.layout)
            return self.copy().view(layout) if direct is None else self.base.view(direct)
        if layout == self.layout:
            return self
        return self.graph.node("View", [self], layout.shape, self.dtype, layout=layout)

    def restride(self, layout: Layout) -> "Value":
        """A view of `base`, for a layout that was derived from this value's."""
        return self.base.view(layout)

    def copy(self) -> "Value":
        return self.graph.node("Copy", [self], self.shape, self.dtype)

    def contiguous(self) -> "Value":
        return self if self.layout.is_contiguous else self.copy()

    def reshape(self, shape: Sequence[int]) -> "Value":
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.shape} cannot be reshaped to {shape}")
        return self.view(Layout.contiguous(shape))

    def expand(self, shape: Sequence[int]) -> "Value":
        if tuple(shape) == self.shape:
            return self
        if math.prod(shape) == self.size:
            return self.reshape(shape)
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"{self.shape} cannot be broadcast to {shape}")
        layout = self.layout
        return self.restride(Layout.of(shape, (0,) * (len(shape) - self.ndim) + layout.strides, layout.offset))

    def permute(self, order: Sequence[int]) -> "Value":
        return self.restride(self.layout.pick(order))

    def transpose(self, first: int = -2, second: int = -1) -> "Value":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def cut(self, axis: int, picked: range) -> "Value":
        return self.restride(self.layout.cut(axis, picked))

    def chunk(self, count: int, axis: int) -> list["Value"]:
        length = self.shape[axis] // count
        return [self.cut(axis, range(n * length, (n + 1) * length)) for n in range(count)]

    def like(self, other: Any) -> "Value":
        """A number or a value, in this value's dtype."""
        return other.cast(self.dtype) if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def map(self, op: str, *others: Any, **attributes: Any) -> "Value":
        """An element-wise operator on this value and `others`, which take its dtype."""
        operands = [self, *map(self.like, others)]
        return self.graph.elementwise(op, operands, BOOL if op in _PREDICATES else self.dtype, **attributes)

    def cast(self, dtype: DTypeLike) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.number is not None:
            with np.errstate(all="ignore"):
                return self.graph.constant(self.base.array.reshape(()).astype(dtype)).expand(self.shape)
        return self.graph.elementwise("Cast", [self], dtype)

    def where(self, chosen: "Value", otherwise: Any) -> "Value":
        """`chosen` where this value is true, else `otherwise`, in the dtype of `chosen`."""
        return self.graph.elementwise("Where", [self, chosen, chosen.like(otherwise)], chosen.dtype)

    def sigmoid(self) -> "Value":
        return 1 / ((-self).map("Exp") + 1)

    def tanh(self) -> "Value":
        return self.map("Tanh")

    def _spread(self, other: "Value") -> "Value":
        return self.expand(np.broadcast_shapes(self.shape, other.shape))

    def __add__(self, other: Any) -> "Value":
        other = self.like(other)
        if self.number == 0:
            return other._spread(self)
        if other.number == 0:
            return self._spread(other)
        return self.map("Or" if self.dtype == BOOL else "Add", other)

    def __sub__(self, other: Any) -> "Value":
        other = self.like(other)
        return self._spread(other) if other.number == 0 else self.map("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        other = self.like(other)
        if self.number == 1:
            return other._spread(self)
        if other.number == 1:
            return self._spread(other)
        return self.map("And" if self.dtype == BOOL else "Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        other = self.like(other)
        return self._spread(other) if other.number == 1 else self.map("Div", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self.map("Neg")

    def __invert__(self) -> "Value":
        return self.map("Not")

    def __lt__(self, other: Any) -> "Value":
        return self.map("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.map("Greater", other)


class Graph:
    """Makes values, each only once: asking again for the same computation returns the same value."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}
        self._shared: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, item: Any) -> Any:
        """The first item that was given for `key`."""
        return self._shared.setdefault(key, item)

    def needed_by(self, outputs: Sequence[Value]) -> list[Value]:
        """The values that `outputs` depend on, each after its inputs."""
        needed = set(outputs)
        for value in reversed(self._values.values()):
            if value in needed:
                needed.update(value.inputs)
        return [value for value in self._values.values() if value in needed]

    def node(self, op: str, inputs: Sequence[Value], shape: Sequence[int], dtype: DTypeLike, **options: Any) -> Value:
        value = Value(self, op, tuple(shape), np.dtype(dtype), tuple(inputs), options)
        if op not in ("Call", "Result", "View", "Copy"):
            if any(each.dtype not in DTYPES for each in (value, *inputs)):
                raise NotImplementedError("a dtype that generated code lacks")
            if not all(each.size for each in (value, *inputs)):
                raise NotImplementedError("an empty operand")
        return self._values.setdefault((op, value.inputs, value.shape, value.dtype, *options.items()), value)

    def elementwise(self, op: str, operands: Sequence[Value], dtype: np.dtype, **attributes: Any) -> Value:
        """The work is done in the memory order of the operands, and once along any axis that all of them repeat."""
        shape = np.broadcast_shapes(*[operand.shape for operand in operands])
        operands = [operand.expand(shape) for operand in operands]
        layouts = [operand.layout for operand in operands]
        axes = [axis for axis in range(len(shape)) if any(layout.strides[axis] for layout in layouts)]
        if full := [layout for layout in layouts if all(layout.strides[axis] for axis in axes)]:
            axes = [axis for axis in full[0].memory_order() if axis in axes]
        cores = [operand.restride(layout.pick(axes)) for operand, layout in zip(operands, layouts, strict=True)]
        value = self.node(op, cores, cores[0].shape, dtype, **attributes)
        strides = dict(zip(axes, value.layout.strides, strict=True))
        return value.view(Layout.of(shape, [strides.get(axis, 0) for axis in range(len(shape))]))

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """A copy of `data`. If it is one number throughout, that is kept as a scalar, which needs no memory."""
        with np.errstate(over="ignore"):
            array = np.array(data, dtype, order="C")
        if array.size > 1 and array.tobytes() == array.flat[0].tobytes() * array.size:
            return self.constant(array.flat[0]).expand(array.shape)
        return self._leaf("Constant", array, array.tobytes())

    def iota(self, shape: Sequence[int], axis: int) -> Value:
        """Each element's index along `axis`."""
        strides = [0] * len(shape)
        strides[axis] = 1
        return self.constant(np.arange(shape[axis])).view(Layout.of(shape, strides))

    def input(self, array: np.ndarray) -> Value:
        """A contiguous array that the caller fills before each run."""
        return self._leaf("Input", array, array.ctypes.data)

    def memory(self, array: np.ndarray) -> Value:
        """An array with no negative stride that is read in place on every run, such as a parameter."""
        layout = Layout.of(array.shape, [stride // array.itemsize for stride in array.strides])
        span = np.lib.stride_tricks.as_strided(array, (layout.bounds[1] + 1,), (array.itemsize,))
        return self._leaf("Memory", span, array.ctypes.data).view(layout)

    def _leaf(self, op: str, array: np.ndarray, identity: Hashable) -> Value:
        key = (op, identity, array.shape, array.dtype)
        return self._values.setdefault(key, Value(self, op, array.shape, array.dtype, array=array))
