"""The loop nests for element-wise work, transposition, reduction and scattering."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from zoo_core.accel.codegen.assembly import Function, Vector, kind_of, splat, stored_kind
from zoo_core.accel.codegen.kernels import arithmetic, tiles
from zoo_core.accel.codegen.kernels.expressions import RESULT, Expression, pointer
from zoo_core.accel.codegen.kernels.tiles import Tile
from zoo_core.accel.codegen.target import Target
from zoo_core.accel.ir.graph import DOUBLE, FLOAT
from zoo_core.accel.ir.layout import Layout, Shape

_PARTIAL_SUMS = 16  # The same on every processor.
_LONGEST_FLOAT_SUM = 1024  # A longer one is added in double precision.
_ELEMENT_COST = 16  # Moving an element takes about as long as this many multiplications of a product.


class Kernel(Protocol):
    """A function that reads its operands and writes one result. Equal kernels are the same code."""

    @property
    def work(self) -> int:
        """How much of it threads could share, in multiplications."""

    def emit(self, f: Function, target: Target, threaded: bool) -> None: ...


@dataclass(frozen=True)
class Map:
    expression: Expression
    destination: Layout

    @property
    def work(self) -> int:
        return self.destination.size * (_ELEMENT_COST + len(self.expression.terms))

    def emit(self, f: Function, target: Target, threaded: bool) -> None:
        def visit(tile: Tile, _: list[Vector]) -> list[Vector]:
            tiles.store(f, RESULT, self.destination, tile, *self.expression.evaluate(f, tile))
            return []

        shape = self.destination.shape
        tiles.walk(f, shape, tiles.extents_for(shape, target.lanes), visit, shared=0 if threaded else None)


@dataclass(frozen=True)
class Transpose:
    """A copy whose source runs along the last axis but one, and whose destination runs along the last."""

    dtype: np.dtype
    source: Layout
    destination: Layout

    @property
    def work(self) -> int:
        return self.source.size * _ELEMENT_COST

    def emit(self, f: Function, target: Target, threaded: bool) -> None:
        side = target.vector_bytes // max(self.dtype.itemsize, 4)

        def visit(tile: Tile, _: list[Vector]) -> list[Vector]:
            (*outer, top, left), (*ones, height, width) = tile
            columns = [Tile((*outer, top, f.index([(left, 1)], n)), (*ones, height, 1)) for n in range(width)]
            vectors = [tiles.load(f, pointer(0), self.dtype, self.source, column) for column in columns]
            vectors = [f.shuffle(each, [min(lane, height - 1) for lane in range(side)]) for each in vectors]
            vectors += [vectors[0]._replace(name="poison")] * (side - width)
            for n, row in enumerate(_transposed(f, vectors)[:height]):
                place = Tile((*outer, f.index([(top, 1)], n), left), (*ones, 1, width))
                tiles.store(f, RESULT, self.destination, place, f.shuffle(row, range(width)))
            return []

        shape = self.source.shape
        tiles.walk(f, shape, (1,) * (len(shape) - 2) + (side, side), visit, shared=0 if threaded else None)


def _transposed(f: Function, vectors: list[Vector]) -> list[Vector]:
    """Interleaves within groups of four lanes and then exchanges whole groups, as processors do in one instruction."""
    side = len(vectors)
    group = min(side, 4)

    def exchange(distance: int, picks: list[int], shift: int) -> None:
        for n in range(side):
            if not n & distance:
                first, second = vectors[n], vectors[n + distance]
                vectors[n] = f.shuffle(first, picks, second)
                vectors[n + distance] = f.shuffle(first, [pick + shift for pick in picks], second)

    weave = [lane // group * group + lane % group // 2 + lane % 2 * side for lane in range(side)]
    for distance in (2, 1)[group == 2 :]:
        exchange(distance, weave, group // 2)
    for distance in (4, 8)[: (side // 4).bit_length() - 1 if side > 4 else 0]:
        exchange(distance, [side + lane - distance if lane & distance else lane for lane in range(side)], distance)
    return vectors


@dataclass(frozen=True)
class Reduce:
    """The expression's axes are `kept` and then `reduced`. If `interleaved`, the lanes run along the reduced ones."""

    expression: Expression
    combine: str
    kept: Shape
    reduced: Shape
    interleaved: bool

    @property
    def work(self) -> int:
        return math.prod(self.kept + self.reduced) * _ELEMENT_COST if math.prod(self.kept) > 64 else 0

    def emit(self, f: Function, target: Target, threaded: bool) -> None:
        dtype = self.expression.dtype
        is_long = self.combine == "Add" and dtype == FLOAT and math.prod(self.reduced) > _LONGEST_FLOAT_SUM
        precise = DOUBLE if is_long else dtype
        # Several vectors at once, where loading is all the work, hide the delay of each addition.
        streams = len(self.expression.terms) < 4 and all(
            sum(each.strides[: len(self.kept)][-1:]) == 1 for each in self.expression.layouts
        )
        outer = tiles.extents_for(self.kept, 1 if self.interleaved else target.lanes * (4 if streams else 1))
        inner = tiles.extents_for(self.reduced, _PARTIAL_SUMS if self.interleaved else 1)

        def combine(x: Vector, y: Vector) -> Vector:
            return arithmetic.apply(f, self.combine, [x, y], precise)

        def neutral(lanes: int) -> Vector:
            return splat(_neutral(self.combine, precise), kind_of(precise), lanes)

        def widened(x: Vector, lanes: int) -> Vector:
            return f.shuffle(x, [min(lane, x.lanes) for lane in range(lanes)], neutral(x.lanes))

        def visit(results: Tile, _: list[Vector]) -> list[Vector]:
            def add(terms: Tile, totals: list[Vector]) -> list[Vector]:
                (term,) = self.expression.evaluate(f, results.then(terms))
                term = arithmetic.cast(f, term, dtype, precise) if is_long else term
                return [combine(totals[0], widened(term, totals[0].lanes))]

            lanes = _PARTIAL_SUMS if self.interleaved else results.lanes
            (total,) = tiles.walk(f, self.reduced, inner, add, [neutral(lanes)])
            while total.lanes > results.lanes:
                half = total.lanes // 2
                total = combine(f.shuffle(total, range(half)), f.shuffle(total, range(half, 2 * half)))
            total = arithmetic.cast(f, total, precise, dtype) if is_long else total
            tiles.store(f, RESULT, Layout.contiguous(self.kept), results, total)
            return []

        tiles.walk(f, self.kept, outer, visit, shared=0 if threaded else None)


def _neutral(combine: str, dtype: np.dtype) -> float:
    if combine in ("Add", "Mul"):
        return int(combine == "Mul")
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if combine == "Max" else highest


@dataclass(frozen=True)
class Scatter:
    """The expression gives positions and what goes there. Positions may repeat, so it goes one element at a time."""

    expression: Expression
    shape: Shape
    combine: str | None
    work = 0

    def emit(self, f: Function, target: Target, threaded: bool) -> None:
        dtype, single = self.expression.dtype, Layout((), ())

        def visit(tile: Tile, _: list[Vector]) -> list[Vector]:
            position, element = self.expression.evaluate(f, tile)
            place = f.address(RESULT, stored_kind(dtype), f.let(f"extractelement {position}, i32 0"))
            if self.combine:
                element = arithmetic.apply(
                    f, self.combine, [tiles.load(f, place, dtype, single, Tile()), element], dtype
                )
            tiles.store(f, place, single, Tile(), element)
            return []

        tiles.walk(f, self.shape, (1,) * len(self.shape), visit)
