"""Fused element-wise work, as plain data that can be hashed, so that equal kernels are compiled once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.codegen.assembly import Function, Vector, kind_of, splat
from zoo_core.accel.codegen.kernels import arithmetic, tiles
from zoo_core.accel.ir.layout import Layout


class Term(NamedTuple):
    """One operator on earlier terms. Beside those of the graph there are three.

    "Load" reads the kernel's operand `detail` through `layout`. "Number" holds its bytes in `detail`. "Sum" stands for
    the result of the product that the expression ends.
    """

    op: str
    dtype: np.dtype
    inputs: tuple[int, ...] = ()
    detail: Any = None
    layout: Layout | None = None


class Expression(NamedTuple):
    terms: tuple[Term, ...]
    results: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.terms[self.results[-1]].dtype

    @property
    def layouts(self) -> list[Layout]:
        return [term.layout for term in self.terms if term.layout is not None]

    def with_layouts(self, layouts: Sequence[Layout]) -> "Expression":
        fresh = iter(layouts)
        return self._replace(terms=tuple(t if t.layout is None else t._replace(layout=next(fresh)) for t in self.terms))

    def evaluate(self, f: Function, tile: tiles.Tile, total: Vector | None = None) -> list[Vector]:
        vectors: list[Vector] = []
        for term in self.terms:
            operands = [vectors[n] for n in term.inputs]
            source = self.terms[term.inputs[-1]].dtype if term.inputs else term.dtype
            if term.layout is not None:
                vector = tiles.load(f, pointer(term.detail), term.dtype, term.layout, tile)
            elif term.op == "Number":
                vector = splat(np.frombuffer(term.detail, term.dtype)[0], kind_of(term.dtype), tile.lanes)
            elif term.op == "Sum" and total is not None:
                vector = total
            elif term.op == "Take":
                vector = tiles.gather(f, pointer(term.detail), term.dtype, operands[0])
            elif term.op == "Checked":
                vector = arithmetic.check_range(f, operands[0], term.detail)
            elif term.op == "Reinterpret":
                vector = f.convert("bitcast", operands[0], kind_of(term.dtype))
            elif term.op == "Cast":
                vector = arithmetic.cast(f, operands[0], source, term.dtype)
            else:
                vector = arithmetic.apply(f, term.op, operands, source)
            vectors.append(vector)
        return [vectors[n] for n in self.results]


def pointer(operand: int) -> str:
    """The register that holds the address of a kernel's operand."""
    return f"%operand{operand}"


RESULT = "%result"
