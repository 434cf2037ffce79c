"""Writes the text of an LLVM function. Only our own templates and numbers reach it, never a name from the user."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np

RAISED, OUT_OF_RANGE, DIVIDED_BY_ZERO = 1, 2, 3
"""What generated code returns in place of 0. RAISED says that a Python exception is set."""

Index = int | str
"""A 64-bit integer: a constant, or the register that holds it."""


class Vector(NamedTuple):
    """A register or a constant with `lanes` elements of the LLVM type `kind`."""

    name: str
    kind: str
    lanes: int

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.kind}>"

    @property
    def is_float(self) -> bool:
        return self.kind in ("float", "double")

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        return f"v{self.lanes}" + {"float": "f32", "double": "f64"}.get(self.kind, self.kind)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def kind_of(dtype: np.dtype) -> str:
    """The type of an element in a register."""
    return "i1" if dtype.kind == "b" else stored_kind(dtype)


def stored_kind(dtype: np.dtype) -> str:
    """The type of an element in memory."""
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"i{8 * dtype.itemsize}")


def splat(number: Any, kind: str, lanes: int) -> Vector:
    if kind in ("float", "double"):
        text = "0x" + struct.pack(">d", np.float32(number) if kind == "float" else number).hex()
    else:
        text = str(int(number))
    return Vector(f"splat ({kind} {text})", kind, lanes)


def integers(numbers: Iterable[int], kind: str) -> Vector:
    items = [f"{kind} {number}" for number in numbers]
    return Vector(f"<{', '.join(items)}>", kind, len(items))


class Function:
    """The body of one function, written from top to bottom."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._block = "start"

    def as_module(self) -> str:
        """End the function with the status 0, and give a module in which it is `entry`."""
        self.do("ret i64 0")
        lines = [self.text("i64 @entry(ptr %table)"), *sorted(self.declarations), "attributes #0 = { nounwind }"]
        return "\n".join(lines)

    def text(self, signature: str) -> str:
        return "\n".join([f"define {signature} #0 {{", "start:", *self._stack, *self._lines, "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self._register()
        self.do(f"{name} = {instruction}")
        return name

    def scratch(self, kind: str, size: int) -> str:
        """Memory on the stack."""
        name = self._register()
        self._stack.append(f"{name} = alloca [{size} x {kind}], align 64")
        return name

    def call(self, returns: str, name: str, *arguments: tuple[str, Any]) -> str:
        """Call a function from outside the module, with (type, value) arguments."""
        self.declarations.add(f"declare {returns} @{name}({', '.join(kind for kind, _ in arguments)})")
        instruction = f"call {returns} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if returns != "void":
            return self.let(instruction)
        self.do(instruction)
        return ""

    def intrinsic(self, name: str, *operands: Vector) -> Vector:
        first = operands[0]
        arguments = [(each.type, each.name) for each in operands]
        return first._replace(name=self.call(first.type, f"llvm.{name}.{first.suffix}", *arguments))

    def binary(self, instruction: str, left: Vector, right: Any) -> Vector:
        """`right` may be a number. A comparison gives booleans."""
        kind = "i1" if "cmp" in instruction else left.kind
        return Vector(self.let(f"{instruction} {left}, {_like(left, right).name}"), kind, left.lanes)

    def multiply_add(self, left: Vector, right: Any, addend: Any) -> Vector:
        return self.intrinsic("fmuladd", left, _like(left, right), _like(left, addend))

    def select(self, condition: Vector, chosen: Any, otherwise: Vector) -> Vector:
        return otherwise._replace(name=self.let(f"select {condition}, {_like(otherwise, chosen)}, {otherwise}"))

    def convert(self, instruction: str, vector: Vector, kind: str) -> Vector:
        return Vector(self.let(f"{instruction} {vector} to <{vector.lanes} x {kind}>"), kind, vector.lanes)

    def shuffle(self, first: Vector, picks: Iterable[int], second: Vector | None = None) -> Vector:
        """Lanes of `first` and `second` laid end to end."""
        if (picks := list(picks)) == list(range(first.lanes)):
            return first
        mask = integers(picks, "i32")
        name = self.let(f"shufflevector {first}, {second or first._replace(name='poison')}, {mask}")
        return Vector(name, first.kind, mask.lanes)

    def index(self, terms: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
        """`constant` plus the sum of index times factor."""
        total: Index = 0
        for index, factor in terms:
            if isinstance(index, int):
                constant += index * factor
            elif factor:
                term = index if factor == 1 else self.let(f"mul nsw i64 {index}, {factor}")
                total = self.let(f"add nsw i64 {total}, {term}") if total else term
        if total and constant:
            return self.let(f"add nsw i64 {total}, {constant}")
        return total or constant

    def address(self, pointer: str, kind: str, index: Index) -> str:
        return self.let(f"getelementptr {kind}, ptr {pointer}, i64 {index}") if index else pointer

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        taken, after = self._label(), self._label()
        self.do(f"br i1 {condition}, label %{taken}, label %{after}")
        self._enter(taken)
        yield
        self.do(f"br label %{after}")
        self._enter(after)

    def return_if(self, condition: str, status: Index) -> None:
        with self.when(condition):
            self.do(f"ret i64 {status}")
            self._enter(self._label())

    def loop(
        self,
        start: Index,
        stop: Index,
        body: Callable[[Index, list[Vector]], list[Vector]],
        carried: Sequence[Vector] = (),
    ) -> list[Vector]:
        """`carried = body(index, carried)` for each index from `start` up to `stop`, which must be larger."""
        if isinstance(start, int) and stop == start + 1:
            return body(start, list(carried))
        before, top, after = self._block, self._label(), self._label()
        self.do(f"br label %{top}")
        self._enter(top)
        index, inside = self._register(), [each._replace(name=self._register()) for each in carried]
        header = len(self._lines)
        results = body(index, inside)
        following = self.let(f"add nsw i64 {index}, 1")
        self.do(f"br i1 {self.let(f'icmp ne i64 {following}, {stop}')}, label %{top}, label %{after}")
        joins = [(index, "i64", start, following)]
        joins += [(a.name, a.type, b.name, c.name) for a, b, c in zip(inside, carried, results, strict=True)]
        self._lines[header:header] = [
            f"{name} = phi {kind} [{first}, %{before}], [{later}, %{self._block}]" for name, kind, first, later in joins
        ]
        self._enter(after)
        return results

    def _register(self) -> str:
        return f"%r{next(self._numbers)}"

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _enter(self, label: str) -> None:
        self.do(f"{label}:")
        self._block = label


def _like(vector: Vector, other: Any) -> Vector:
    return other if isinstance(other, Vector) else splat(other, vector.kind, vector.lanes)
