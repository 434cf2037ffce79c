"""Walks a shape one vector at a time, and loads and stores such vectors through any strides.

A tile at an edge is a narrower vector, so no access reaches past the elements that it is for.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zoo_core.accel.codegen.assembly import Function, Index, Vector, integers, splat, stored_kind
from zoo_core.accel.ir.layout import Layout, Shape

_WIDEST_SHUFFLE = 64


class Tile(NamedTuple):
    """A box of elements, whose lanes are in row-major order."""

    starts: tuple[Index, ...] = ()
    extents: Shape = ()

    @property
    def lanes(self) -> int:
        return math.prod(self.extents)

    def then(self, inner: "Tile") -> "Tile":
        return Tile(self.starts + inner.starts, self.extents + inner.extents)


Visit = Callable[[Tile, list[Vector]], list[Vector]]


def extents_for(shape: Shape, lanes: int) -> Shape:
    """The tile that fills a vector best: short last axes whole, and a power of two of the axis before them."""
    extents: list[int] = []
    for size in reversed(shape):
        extent = size if size <= lanes else 1 << (lanes.bit_length() - 1)
        extents.insert(0, extent)
        lanes = lanes // size if 2 * size < lanes else 1
    return tuple(extents)


def walk(
    f: Function, shape: Shape, extents: Shape, visit: Visit, carried: Sequence[Vector] = (), shared: int | None = None
) -> list[Vector]:
    """Visit every tile in order. Threads divide the axis `shared` among them, by the arguments `part` and `parts`."""

    def descend(outer: Tile, carried: list[Vector]) -> list[Vector]:
        axis = len(outer.starts)
        if axis == len(shape):
            return visit(outer, carried)
        extent = extents[axis]
        whole, rest = divmod(shape[axis], extent)

        def body(n: Index, carried: list[Vector]) -> list[Vector]:
            return descend(outer.then(Tile((f.index([(n, extent)]),), (extent,))), carried)

        edge = outer.then(Tile((whole * extent,), (rest,)))
        if axis != shared:
            carried = f.loop(0, whole, body, carried) if whole else carried
            return descend(edge, carried) if rest else carried
        following = f.index([("%part", 1)], 1)
        start, stop = (f.let(f"udiv i64 {f.index([(part, whole)])}, %parts") for part in ("%part", following))
        with f.when(f.let(f"icmp ult i64 {start}, {stop}")):
            f.loop(start, stop, body)
        if rest:
            with f.when(f.let("icmp eq i64 %part, 0")):
                descend(edge, [])
        return []

    return descend(Tile(), list(carried))


def locate(f: Function, pointer: str, kind: str, layout: Layout, starts: Sequence[Index]) -> str:
    return f.address(pointer, kind, f.index(zip(starts, layout.strides, strict=True), layout.offset))


def load(f: Function, pointer: str, dtype: np.dtype, layout: Layout, tile: Tile) -> Vector:
    kind, offsets = stored_kind(dtype), _offsets(layout, tile)
    first = min(offsets)
    span = max(offsets) - first + 1
    start = locate(f, pointer, kind, layout._replace(offset=layout.offset + first), tile.starts)
    offsets = [offset - first for offset in offsets]
    if span > max(_WIDEST_SHUFFLE, tile.lanes):
        return gather(f, start, dtype, integers(offsets, "i32" if span < 2**31 else "i64"))
    # Two loads of a power of two, which may overlap, cover any span.
    width = 1 << (span.bit_length() - 1)
    head = load_run(f, start, kind, width)
    tail = load_run(f, f.address(start, kind, span - width), kind, width) if span > width else None
    picks = [offset if offset < width else offset - span + 2 * width for offset in offsets]
    return _from_memory(f, f.shuffle(head, picks, tail), dtype)


def load_run(f: Function, address: str, kind: str, lanes: int) -> Vector:
    return Vector(f.let(f"load <{lanes} x {kind}>, ptr {address}, align 1"), kind, lanes)


def gather(f: Function, pointer: str, dtype: np.dtype, positions: Vector) -> Vector:
    kind, lanes = stored_kind(dtype), positions.lanes
    result = Vector("poison", kind, lanes)
    name = f.call(
        result.type,
        f"llvm.masked.gather.{result.suffix}.v{lanes}p0",
        *_lane_addresses(f, pointer, kind, positions),
        (result.type, result.name),
    )
    return _from_memory(f, result._replace(name=name), dtype)


def store(f: Function, pointer: str, layout: Layout, tile: Tile, vector: Vector) -> None:
    vector = f.convert("zext", vector, "i8") if vector.kind == "i1" else vector
    start, offsets = locate(f, pointer, vector.kind, layout, tile.starts), _offsets(layout, tile)
    if offsets == list(range(vector.lanes)):
        f.do(f"store {vector}, ptr {start}, align 1")
    else:
        addresses = _lane_addresses(f, start, vector.kind, integers(offsets, "i64"))
        f.call("void", f"llvm.masked.scatter.{vector.suffix}.v{vector.lanes}p0", (vector.type, vector.name), *addresses)


def _offsets(layout: Layout, tile: Tile) -> list[int]:
    return Layout(tile.extents, layout.strides).positions().ravel().tolist()


def _lane_addresses(f: Function, pointer: str, kind: str, positions: Vector) -> list[tuple[str, str]]:
    """The addresses, alignment and mask that LLVM's gather and scatter take."""
    every = splat(1, "i1", positions.lanes)
    addresses = f.let(f"getelementptr {kind}, ptr {pointer}, {positions}")
    return [(f"<{positions.lanes} x ptr>", addresses), ("i32", "1"), (every.type, every.name)]


def _from_memory(f: Function, vector: Vector, dtype: np.dtype) -> Vector:
    return f.binary("icmp ne", vector, 0) if dtype.kind == "b" else vector
