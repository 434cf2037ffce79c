"""Matrix products, tiled so that a block of the result stays in registers while its terms are added."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from zoo_core.accel.codegen.assembly import Function, Index, Vector, splat, stored_kind
from zoo_core.accel.codegen.kernels import tiles
from zoo_core.accel.codegen.kernels.expressions import RESULT, Expression, pointer
from zoo_core.accel.codegen.kernels.tiles import Tile
from zoo_core.accel.codegen.kernels.transcendentals import INLINE
from zoo_core.accel.codegen.target import Target
from zoo_core.accel.ir.layout import Layout, Shape

LONGEST_PASS = 1024
"""A product with more terms goes over its result several times, so that the operands of each pass stay in the cache."""
_TERMS_A_PASS = 256
_IN_FLIGHT = 8  # Multiplications that a processor needs at once to stay busy.
_CHAINS = 4


@dataclass(frozen=True)
class Product:
    """Operands 0 and 1, whose layouts are over the axes `outer`, rows, columns and `depth`.

    `shape` is the result's: the outer axes, rows and columns. The right operand runs along the columns and is the same
    for every row. `ending` is element-wise work over `shape`, done on each tile while it is at hand.
    """

    dtype: np.dtype
    shape: Shape
    depth: Shape
    left: Layout
    right: Layout
    ending: Expression | None = None

    @property
    def work(self) -> int:
        return math.prod(self.shape + self.depth)

    def emit(self, f: Function, target: Target, threaded: bool) -> None:
        *outer, rows, columns = self.shape
        lanes = target.vector_bytes // self.dtype.itemsize
        height, vectors = _best_tile(rows, -(-columns // lanes), self.work // (rows * columns), target.registers)
        extents = (*[1] * len(outer), height, vectors * lanes)
        # Rows are innermost, so that one panel of the right operand serves them all from the cache.
        order = [*range(len(outer)), len(outer) + 1, len(outer)]
        counts = [self.shape[axis] // extents[axis] for axis in order]
        shared = next((n for n, count in enumerate(counts) if (count % 2 == 0 and count) or count > 8), None)
        shared = counts.index(max(counts)) if shared is None else shared

        def one_pass(start: Index, stop: Index) -> None:
            def visit(tile: Tile, _: list[Vector]) -> list[Vector]:
                tile = Tile(tuple(tile.starts[axis] for axis in order), tuple(tile.extents[axis] for axis in order))
                self._multiply(f, tile, lanes, start, stop)
                return []

            shape, steps = (tuple(each[axis] for axis in order) for each in (self.shape, extents))
            tiles.walk(f, shape, steps, visit, shared=shared if threaded else None)

        length = self.depth[0]
        step = length if math.prod(self.depth) <= LONGEST_PASS else max(_TERMS_A_PASS // math.prod(self.depth[1:]), 1)

        def passes(n: Index, _: list[Vector]) -> list[Vector]:
            stop = f.index([(n, step)], step)
            stop = f.call("i64", "llvm.smin.i64", ("i64", stop), ("i64", length)) if length % step else stop
            one_pass(f.index([(n, step)]), stop)
            return []

        f.loop(0, -(-length // step), passes)

    def _multiply(self, f: Function, tile: Tile, lanes: int, start: Index, stop: Index) -> None:
        kind, (height, width), axes = stored_kind(self.dtype), tile.extents[-2:], len(self.shape)
        columns = [(first, min(lanes, width - first)) for first in range(0, width, lanes)]
        cells = [Tile((row, first), (1, count)) for row in range(height) for first, count in columns]
        left, right, result = (
            tiles.locate(f, address, kind, layout.pick(range(axes)), tile.starts)
            for address, layout in [(pointer(0), self.left), (pointer(1), self.right), (RESULT, self._result)]
        )
        in_result = self._result.pick([axes - 2, axes - 1])
        totals = [splat(0, kind, cell.lanes) for cell in cells]
        if start:
            # Carrying on from the stored sums, rather than adding to them, keeps the order of the terms.
            begun = f.let(f"icmp ne i64 {start}, 0")
            stored = [tiles.load(f, result, self.dtype, in_result, cell) for cell in cells]
            pairs = zip(stored, totals, strict=True)
            totals = [old._replace(name=f.let(f"select i1 {begun}, {old}, {zero}")) for old, zero in pairs]

        def add_term(term: Tile, totals: list[Vector]) -> list[Vector]:
            column, row = (
                tiles.locate(f, address, kind, Layout(self.depth, layout.strides[axes:]), term.starts)
                for address, layout in [(left, self.left), (right, self.right)]
            )
            rights = [tiles.load(f, row, self.dtype, _RUN, Tile((first,), (count,))) for first, count in columns]
            sums: list[Vector] = []
            for n in range(height):
                factor = tiles.load_run(f, f.address(column, kind, n * self.left.strides[axes - 2]), kind, 1)
                spread = {count: f.shuffle(factor, [0] * count) for _, count in columns}
                sums += [f.multiply_add(spread[x.lanes], x, totals[len(sums) + m]) for m, x in enumerate(rights)]
            return sums

        def add_terms(n: Index, totals: list[Vector]) -> list[Vector]:
            first, rest = Tile((n,), (1,)), self.depth[1:]
            return tiles.walk(f, rest, (1,) * len(rest), lambda t, sums: add_term(first.then(t), sums), totals)

        totals = f.loop(start, stop, add_terms, totals)
        if self.ending is not None:
            result, in_result = f.scratch(kind, height * width), Layout.contiguous((height, width))
        for cell, total in zip(cells, totals, strict=True):
            tiles.store(f, result, in_result, cell, total)
        if self.ending is not None:
            self._finish(f, self.ending, tile, result, lanes)

    def _finish(self, f: Function, ending: Expression, tile: Tile, sums: str, lanes: int) -> None:
        """A loop over the tile, since a copy of the work for each register would take long to compile."""
        block = tile.extents[-2:]

        def visit(part: Tile, _: list[Vector]) -> list[Vector]:
            starts = tuple(f.index([(a, 1), (b, 1)]) for a, b in zip(tile.starts[-2:], part.starts, strict=True))
            place = Tile(tile.starts[:-2] + starts, tile.extents[:-2] + part.extents)
            total = tiles.load(f, sums, self.dtype, Layout.contiguous(block), part)
            tiles.store(f, RESULT, self._result, place, *ending.evaluate(f, place, total))
            return []

        # A function such as tanh is one long chain, so several are interleaved to keep the processor busy.
        if block[-1] >= _CHAINS * lanes and any(term.op in INLINE for term in ending.terms):
            lanes *= _CHAINS
        tiles.walk(f, block, tiles.extents_for(block, lanes), visit)

    @property
    def _result(self) -> Layout:
        return Layout.contiguous(self.shape)


_RUN = Layout((0,), (1,))


@cache
def _best_tile(rows: int, vectors: int, repeats: int, registers: int) -> tuple[int, int]:
    """The rows and the vectors in a tile that take least time, counting the time to compile each shape at the edges."""

    def cost(tile: tuple[int, int]) -> float:
        total = 0.0
        for (height, down), (width, across) in product(_pieces(rows, tile[0]), _pieces(vectors, tile[1])):
            each_term = max(height * width, height + width, _IN_FLIGHT) + (height + width) / 4 + 1
            total += down * across * repeats * each_term + 200 + 10 * height * width
        return total

    shapes = product(range(1, min(rows, 12) + 1), range(1, min(vectors, 8) + 1))
    # The sums, a row of the right operand and one factor must leave a register free. LLVM keeps a constant of the
    # ending there, such as ReLU's zero, and would otherwise move a sum to memory, which halves the speed.
    return min((tile for tile in shapes if (tile[0] + 1) * tile[1] + 1 < registers), key=cost)


def _pieces(size: int, step: int) -> list[tuple[int, int]]:
    return [(step, size // step), *([(size % step, 1)] if size % step else [])]
