"""Decides which values get memory, and makes the kernels that compute them with the rest folded in."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from zoo_core.accel.codegen.kernels.expressions import Expression, Term
from zoo_core.accel.codegen.kernels.loops import Kernel, Map, Reduce, Scatter, Transpose
from zoo_core.accel.codegen.kernels.products import LONGEST_PASS, Product
from zoo_core.accel.ir.graph import Value
from zoo_core.accel.ir.layout import Layout, merge_axes

_DEEPEST_EXPRESSION = 48
_SHORT_AXIS = 8


class Launch(NamedTuple):
    kernel: Kernel
    operands: list[Value]


class _Use(NamedTuple):
    """A loop nest reads a value at these positions."""

    nest: tuple[Value, int]
    layout: Layout


class Fusion:
    """`stored` lists, in order, the values that `results` need in memory. `launches` says how to compute each."""

    def __init__(self, results: Sequence[Value]) -> None:
        values = [value for value in results[0].graph.needed_by(results) if value.op != "View"]
        self._pinned = {value.base for value in results}
        self._uses: dict[Value, set[_Use]] = defaultdict(set)
        self._depths: Counter[Value] = Counter()
        self._inlined: set[Value] = set()
        for value in reversed(values):
            self._place(value)
        kept = [value for value in values if value not in self._inlined and value.number is None]
        kept += [value for value in self._pinned if value.number is not None]
        self._absorbed: set[Value] = set()
        self.launches = {value: self._launches(value) for value in kept}
        self.stored = [value for value in kept if value not in self._absorbed]

    def _place(self, value: Value) -> None:
        """All its users have been placed. Compute it inside their loops, or give it loops of its own."""
        if value.is_elementwise and self._can_inline(value):
            self._inlined.add(value)
            nests = [(use, _computed_from(value)) for use in self._uses[value]]
        else:
            self._depths[value] = 0
            groups = enumerate(_nests(value))
            nests = [(_Use((value, n), Layout.contiguous(group[0].shape)), group) for n, group in groups]
        for use, operands in nests:
            for operand in operands:
                self._uses[operand.base].add(_Use(use.nest, _through(use.layout, operand)))
                self._depths[operand.base] = max(self._depths[operand.base], self._depths[value] + 1)
        self._pinned.update(operand.base for operand in _read_whole(value))

    def _can_inline(self, value: Value) -> bool:
        uses = self._uses[value]
        if value in self._pinned or self._depths[value] > _DEEPEST_EXPRESSION:
            return False
        if sum(use.layout.size for use in uses) > value.size and (value.size > 1 or len(uses) > 1):
            return False  # Some element would be computed twice.
        return all(
            (use.nest[0].op == "Reduce" or not _is_transposing(use.layout))
            and all(use.layout.through(operand.layout) for operand in _computed_from(value))
            for use in uses
        )

    def _launches(self, value: Value) -> list[Launch]:
        whole = Layout.contiguous(value.shape)
        if value.is_elementwise:
            return [self._ending_a_product(value) or _map(self._expression([value], value), whole)]
        if value.op == "Assemble":
            pieces = zip(value.inputs, value.attributes["layouts"], strict=True)
            return [_map(self._expression([piece]), layout) for piece, layout in pieces]
        if value.op == "Reduce":
            return [_reduce(self._expression(value.inputs), value)]
        if value.op == "Product":
            return [Launch(_product(value), [operand.base for operand in value.inputs])]
        if value.op == "Scatter":
            start, positions, source = value.inputs
            expression, operands = self._expression([positions, source])
            kernel = Scatter(expression, positions.shape, value.attributes["combine"])
            return [_map(self._expression([start]), whole), Launch(kernel, operands)]
        return []

    def _ending_a_product(self, value: Value) -> Launch | None:
        """Fold the value's work into a product that nothing else reads."""
        only_use = {_Use((value, 0), Layout.contiguous(value.shape))}
        for source in self._expression([value], value)[1]:
            if source.op != "Product" or source in self._pinned or self._uses[source] != only_use:
                continue
            kernel = _product(source)
            if source.size != value.size or math.prod(kernel.depth) > LONGEST_PASS:
                continue
            expression, operands = self._expression([value], value, source)
            layouts = [Layout.contiguous(kernel.shape).through(layout) for layout in expression.layouts]
            if all(layouts):
                self._absorbed.add(source)
                ending = expression.with_layouts([layout for layout in layouts if layout])
                return Launch(replace(kernel, ending=ending), operands)
        return None

    def _expression(
        self, results: Sequence[Value], own: Value | None = None, product: Value | None = None
    ) -> tuple[Expression, list[Value]]:
        """The terms for `results`, and the stored values that they read. `own` is the value being computed."""
        operands = [operand.base for operand in product.inputs] if product else []
        terms: dict[Term, int] = {}
        known: dict[tuple[Value, Layout], int] = {}

        def slot(value: Value) -> int:
            if value not in operands:
                operands.append(value)
            return operands.index(value)

        def term_for(value: Value, layout: Layout) -> Term:
            if value is product:
                return Term("Sum", value.dtype)
            if value.number is not None:
                return Term("Number", value.dtype, detail=value.array.tobytes())
            if value is not own and value not in self._inlined:
                return Term("Load", value.dtype, detail=slot(value), layout=layout)
            inputs = tuple(read(operand.base, _through(layout, operand)) for operand in _computed_from(value))
            if value.op == "Take":
                return Term("Take", value.dtype, inputs, slot(value.inputs[1]))
            return Term(value.op, value.dtype, inputs, value.attributes.get("size"))

        def read(value: Value, layout: Layout) -> int:
            if (value, layout) not in known:
                term = term_for(value, layout)
                is_copy = term.op == "Copy"
                known[value, layout] = term.inputs[0] if is_copy else terms.setdefault(term, len(terms))
            return known[value, layout]

        found = tuple(read(value.base, value.layout) for value in results)
        return Expression(tuple(terms), found), operands


def copying(value: Value, destination: Layout) -> Launch:
    """Write a stored value through `destination`."""
    load = Term("Load", value.dtype, detail=0, layout=value.layout)
    return _map((Expression((load,), (0,)), [value.base]), destination)


def _computed_from(value: Value) -> Sequence[Value]:
    """The operands that an element-wise value reads element by element."""
    return value.inputs[:1] if value.op == "Take" else value.inputs


def _nests(value: Value) -> list[Sequence[Value]]:
    """For each loop nest of a stored value, the operands that it reads element by element."""
    if value.op == "Assemble":
        return [[piece] for piece in value.inputs]
    if value.op == "Scatter":
        return [value.inputs[:1], value.inputs[1:]]
    return [_computed_from(value)] if value.is_elementwise or value.op == "Reduce" else []


def _read_whole(value: Value) -> Sequence[Value]:
    """The operands that must be in memory."""
    return value.inputs[1:] if value.op == "Take" else () if _nests(value) else value.inputs


def _through(layout: Layout, operand: Value) -> Layout:
    found = layout.through(operand.layout)
    assert found is not None, "only values whose operands can be reached through strides are inlined"
    return found


def _is_transposing(layout: Layout) -> bool:
    shape, strides, _ = merge_axes([layout])[0]
    return bool(shape) and shape[-1] >= _SHORT_AXIS and abs(strides[-1]) >= _SHORT_AXIS and 1 in strides


def _map(fused: tuple[Expression, list[Value]], destination: Layout) -> Launch:
    expression, operands = fused
    destination, *layouts = merge_axes([destination, *expression.layouts], destination.memory_order())
    if (
        [term.op for term in expression.terms] == ["Load"]
        and expression.dtype.itemsize <= 8
        and destination.strides[-1:] == (1,)
    ):
        source, last = layouts[0], len(destination.shape) - 1
        if (
            source.strides[-1] not in (-1, 0, 1)
            and 1 in source.strides
            and min(source.shape[-1], source.shape[source.strides.index(1)]) > 2
        ):
            along = source.strides.index(1)
            order = [*[axis for axis in range(last) if axis != along], along, last]
            return Launch(Transpose(expression.dtype, source.pick(order), destination.pick(order)), operands)
    return Launch(Map(expression.with_layouts(layouts), destination), operands)


def _reduce(fused: tuple[Expression, list[Value]], value: Value) -> Launch:
    expression, operands = fused
    layouts = [Layout.contiguous(value.inputs[0].shape), *expression.layouts]
    reduced = range(value.ndim, value.inputs[0].ndim)
    kept = merge_axes(layouts, range(value.ndim))
    # Merging axes would change which terms share a lane, and whether they merge can depend on the batch.
    interleaved = value.attributes["interleaved"]
    inner = [layout.pick(reduced) for layout in layouts] if interleaved else merge_axes(layouts, reduced)
    joined = [_join(first, second) for first, second in zip(kept, inner, strict=True)]
    kernel = Reduce(
        expression.with_layouts(joined[1:]), value.attributes["combine"], kept[0].shape, inner[0].shape, interleaved
    )
    return Launch(kernel, operands)


def _product(value: Value) -> Product:
    left, right = (operand.layout for operand in value.inputs)
    batch, depth = value.attributes["batch"], value.attributes["depth"]
    rows = len(left.shape) - batch - depth
    columns = math.prod(right.shape[batch + depth :])

    def merged(first: Layout, second: Layout, may_vanish: bool = False) -> list[Layout]:
        pair = merge_axes([first, second])
        return pair if pair[0].shape or may_vanish else [Layout((1,), (0,), each.offset) for each in pair]

    down = left.pick(range(batch, batch + rows))
    groups = [
        merged(left.pick(range(batch)), right.pick(range(batch)), may_vanish=True),
        merged(down, Layout(down.shape, (0,) * rows)),
        [Layout((columns,), (0,)), Layout((columns,), (1,))],
        merged(left.pick(range(batch + rows, len(left.shape))), right.pick(range(batch, batch + depth))),
    ]
    left, right = (_join(*layouts) for layouts in zip(*groups, strict=True))
    terms = groups[-1][0].shape
    return Product(value.dtype, left.shape[: -len(terms)], terms, left, right)


def _join(*layouts: Layout) -> Layout:
    """The axes of all, from the offset of the first."""
    return Layout(
        sum((each.shape for each in layouts), ()), sum((each.strides for each in layouts), ()), layouts[0].offset
    )
