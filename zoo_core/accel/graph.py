"""A graph of ONNX operators that simplifies itself as it is built, since every node costs about a microsecond."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int, ...]
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


@dataclass(eq=False, repr=False)
class Value:
    """A tensor in a graph: the result of `op`, or a leaf. "Constant" and "Memory" leaves hold an `array`.

    A node with several results is read through "Result" values, which have an `index` attribute.
    """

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
    def number(self) -> Any:
        """The one number that fills this value, if it is such a constant, else None."""
        core = self.unexpanded()
        return core.array.item() if core.op == "Constant" and core.size == 1 else None

    def unexpanded(self) -> "Value":
        return self.inputs[0] if self.op == "Expand" else self

    def node(
        self, op: str, *others: "Value", shape: Sequence[int], dtype: DTypeLike | None = None, **kw: Any
    ) -> "Value":
        """The result of the ONNX operator `op` on this value and `others`, with attributes `kw`."""
        return self.graph.node(op, (self, *others), tuple(shape), np.dtype(dtype or self.dtype), kw)

    def like(self, other: Any) -> "Value":
        """A number or a value, in this value's dtype."""
        return other.cast(self.dtype) if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def integers(self, *numbers: int) -> "Value":
        return self.graph.literal(np.array(numbers, INT))

    def map(self, op: str, *others: Any, **attributes: Any) -> "Value":
        """An elementwise operator on this value and `others`, which take its dtype."""
        operands = [self, *map(self.like, others)]
        return self.graph.elementwise(op, operands, BOOL if op in _PREDICATES else self.dtype, attributes)

    def cast(self, dtype: DTypeLike) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.unexpanded().op == "Constant":
            return self.graph.constant(self.unexpanded().array.astype(dtype)).expand(self.shape)
        return self.graph.elementwise("Cast", [self], dtype, {"to": dtype})

    def expand(self, shape: Sequence[int]) -> "Value":
        core, shape = self.unexpanded(), tuple(shape)
        if core.size == math.prod(shape):
            return core.reshape(shape)
        return core.node("Expand", self.integers(*shape), shape=shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if self.op == "Reshape":
            return self.inputs[0].reshape(shape)
        if self.op == "Constant":
            return self.graph.literal(self.array.reshape(shape))
        if self.op == "Memory":
            return self.graph.memory(self.array.reshape(shape))
        if self.op == "Expand" and self.inputs[0].size == 1:
            return self.inputs[0].reshape(()).expand(shape)
        return self.node("Reshape", self.integers(*shape), shape=shape)

    def permute(self, order: Sequence[int]) -> "Value":
        shape = [self.shape[axis] for axis in order]
        if self.op == "Transpose":
            return self.inputs[0].permute([self.attributes["perm"][axis] for axis in order])
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        return self.node("Transpose", shape=shape, perm=tuple(order))

    def where(self, chosen: "Value", otherwise: Any) -> "Value":
        """`chosen` where this value is true, else `otherwise`, in the dtype of `chosen`."""
        otherwise = chosen.like(otherwise)
        if self.op == "Not":
            return self.inputs[0].where(otherwise, chosen)
        if chosen.dtype == BOOL:
            return self.map("And", chosen).map("Or", (~self).map("And", otherwise))
        if chosen.number and otherwise.number == 0 and math.isfinite(chosen.number):
            return (self.cast(chosen.dtype) * chosen)._spread(otherwise)
        return self.graph.elementwise("Where", [self, chosen, otherwise], chosen.dtype, {})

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
        if self.dtype == BOOL:
            return self.map("And", other)
        if self.number is not None and other.number is None:
            return other * self
        if other.number == 1:
            return self._spread(other)
        if other.number is not None and self.op == "Mul" and self.inputs[1].number == -1:
            return (self.inputs[0] * -other.number)._spread(self)._spread(other)
        return self.map("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        other = self.like(other)
        return self._spread(other) if other.number == 1 else self.map("Div", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self * -1

    def __invert__(self) -> "Value":
        return self.inputs[0] if self.op == "Not" else self.map("Not")

    def __lt__(self, other: Any) -> "Value":
        return self.map("Less", other)

    def __gt__(self, other: Any) -> "Value":
        return self.map("Greater", other)


class Graph:
    """Makes values, each only once: asking again for the same computation returns the same value."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}

    def needed_by(self, outputs: Sequence[Value]) -> list[Value]:
        """The values that `outputs` depend on, each after its inputs."""
        needed = set(outputs)
        for value in reversed(self._values.values()):
            if value in needed:
                needed.update(value.inputs)
        return [value for value in self._values.values() if value in needed]

    def node(self, op: str, inputs: tuple[Value, ...], shape: Shape, dtype: np.dtype, attributes: dict) -> Value:
        key = (op, inputs, *attributes.items())
        return self._values.setdefault(key, Value(self, op, shape, dtype, inputs, attributes))

    def elementwise(self, op: str, operands: list[Value], dtype: np.dtype, attributes: dict[str, Any]) -> Value:
        """Broadcasting is put off until after the operator, where the next one can usually skip it too."""
        cores = tuple(operand.unexpanded() for operand in operands)
        value = self.node(op, cores, np.broadcast_shapes(*[core.shape for core in cores]), dtype, attributes)
        return value.expand(np.broadcast_shapes(*[operand.shape for operand in operands]))

    def constant(self, data: Any, dtype: DTypeLike | None = None) -> Value:
        """A copy of `data`. If it is one number throughout, that is kept as a scalar, which the shortcuts look for."""
        with np.errstate(over="ignore"):
            array = np.array(data, dtype, order="C")
        if array.size > 1 and (array == array.flat[0]).all():
            return self.literal(np.array(array.flat[0])).expand(array.shape)
        return self.literal(array)

    def literal(self, array: np.ndarray) -> Value:
        return self._leaf("Constant", array, array.tobytes())

    def memory(self, array: np.ndarray) -> Value:
        """A contiguous array that is read in place on every run."""
        return self._leaf("Memory", array, array.ctypes.data)

    def _leaf(self, op: str, array: np.ndarray, identity: Hashable) -> Value:
        key = (op, identity, array.shape, array.dtype)
        return self._values.setdefault(key, Value(self, op, array.shape, array.dtype, array=array))
