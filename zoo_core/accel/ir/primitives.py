"""The values that are not element-wise. With those of `graph`, they are all that code generation must know."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core.accel.ir.graph import INT, Graph, Value
from zoo_core.accel.ir.layout import Layout, Shape, inverse

_LONGEST_SERIAL_SUM = 16
_LANES = 16  # Only for weighing two ways to do a product, which give the same bits.


def reduce(op: str, x: Value, axes: Sequence[int]) -> Value:
    """Combine along `axes`, which go, with "Add", "Mul", "Max" or "Min".

    The order of the terms follows from the reduced axes alone, so a row's result does not depend on its batch.
    """
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        return x.reshape([x.shape[axis] for axis in kept])
    interleaved = x.ndim - 1 in axes and count > _LONGEST_SERIAL_SUM
    order = x.layout.pick(kept).memory_order()
    x = x.permute([*[kept[n] for n in order], *sorted(axes)])
    return x.graph.node("Reduce", [x], x.shape[: len(kept)], x.dtype, combine=op, interleaved=interleaved).permute(
        inverse(order)
    )


def product(left: Value, right: Value, batch: int = 0, depth: int = 1) -> Value:
    """[*batch, *rows, *depth] times [*batch, *depth, *columns], where `batch` and `depth` count axes.

    Each element adds its terms one by one in order, however the work is tiled, transposed or shared by threads.
    """
    if left.dtype.kind != "f":
        raise NotImplementedError("a product of integers")
    row_axes, column_axes = left.ndim - batch - depth, right.ndim - batch - depth
    if _cheaper_transposed(left, right, batch, depth):
        flipped = _product(_rotate(right, batch, depth), _rotate(left, batch, row_axes), batch, depth)
        result = _rotate(flipped, batch, column_axes)
        # A few columns are as well off lying transposed, since the work that follows then runs along the rows.
        return result if math.prod(right.shape[batch + depth :]) < _LANES // 2 else result.contiguous()
    return _product(left, right, batch, depth)


def _rotate(x: Value, start: int, count: int) -> Value:
    """Move the `count` axes from `start` to the end."""
    return x.permute([*range(start), *range(start + count, x.ndim), *range(start, start + count)])


def _streams(right: Value, first_column: int) -> bool:
    """Whether vectors can be loaded along the columns as they lie."""
    return right.layout.pick(range(first_column, right.ndim)).is_contiguous


def _cheaper_transposed(left: Value, right: Value, batch: int, depth: int) -> bool:
    rows, terms = math.prod(left.shape[batch : left.ndim - depth]), math.prod(left.shape[left.ndim - depth :])
    columns = math.prod(right.shape[batch + depth :])

    def cost(rows: int, columns: int, streams: bool) -> float:
        """In vector multiplications. Transposing a vector costs about as much as five."""
        vectors = -(-columns // _LANES)
        return terms * vectors * (rows + (0 if streams else 5))

    flipped = _rotate(left, batch, left.ndim - batch - depth)
    back = 5 * columns * -(-rows // _LANES) if rows > 1 else 0
    direct = cost(rows, columns, _streams(right, batch + depth))
    return cost(columns, rows, _streams(flipped, batch + depth)) + back < 0.9 * direct


def _product(left: Value, right: Value, batch: int, depth: int) -> Value:
    if not _streams(right, batch + depth):
        right = right.copy()
    shape = (*left.shape[: left.ndim - depth], *right.shape[batch + depth :])
    return left.graph.node("Product", [left, right], shape, left.dtype, batch=batch, depth=depth)


def assemble(shape: Sequence[int], pieces: Sequence[tuple[Value, Layout]]) -> Value:
    """A tensor made by writing each piece, in turn, to its positions. Together they must cover it."""
    values = [value.expand(layout.shape) for value, layout in pieces if layout.size]
    layouts = tuple(layout for _, layout in pieces if layout.size)
    if any(layout.bounds[0] < 0 or layout.bounds[1] >= math.prod(shape) for layout in layouts):
        raise ValueError("a piece lies outside its tensor")
    return values[0].graph.node("Assemble", values, shape, values[0].dtype, layouts=layouts)


def checked(index: Value, size: int, wrap: bool = False) -> Value:
    """An index into an axis of `size`. One out of range stops the run. With `wrap`, -1 is the last."""
    if index.dtype.kind != "i" or not size:
        raise NotImplementedError("an index that is not an integer, or an empty axis")
    index = index.cast(INT)
    return ((index < 0).where(index + size, index) if wrap else index).map("Checked", size=size)


def take(x: Value, positions: Value) -> Value:
    """The elements of `x`, read as one long row, at `positions`, which must be in range."""
    order = positions.layout.memory_order()
    x = x.contiguous()
    positions = (positions + x.layout.offset).permute(order)
    return x.graph.node("Take", [positions, x.base], positions.shape, x.dtype).permute(inverse(order))


def scatter(x: Value, positions: Value, source: Value, combine: str | None = None) -> Value:
    """`x` with each element of `source` in turn put at, or combined into, its position, which must be in range."""
    source = source.cast(x.dtype).expand(positions.shape)
    return x.graph.node("Scatter", [x, positions, source], x.shape, x.dtype, combine=combine)


@dataclass(eq=False)
class Body:
    """One turn of a loop, as a graph of its own."""

    states: list[Value]
    slices: list[Value]
    constants: list[Value]
    next_states: list[Value]
    outputs: list[Value]
    steps: int
    reverse: bool

    @property
    def result_kinds(self) -> list[tuple[Shape, np.dtype]]:
        """The shape and dtype of each history and each stack."""
        histories = [((self.steps + 1, *each.shape), each.dtype) for each in self.states]
        return histories + [((self.steps, *each.shape), each.dtype) for each in self.outputs]


Step = Callable[[list[Value], list[Value], list[Value]], tuple[list[Value], list[Value]]]


def loop(
    step: Step, states: Sequence[Value], sequences: Sequence[Value], constants: Sequence[Value], reverse: bool = False
) -> tuple[list[Value], list[Value]]:
    """Run `step(states, slices, constants)`, which gives the next states and outputs, along the first axis.

    Returns each state's history and each output's stack. A history has one more entry than there are steps: the
    initial state comes first, or last if `reverse`.
    """
    inner, steps = Graph(), sequences[0].shape[0]
    given = [*states, *sequences, *constants]
    graph = given[0].graph
    shapes = [each.shape for each in states] + [each.shape[1:] for each in sequences] + [c.shape for c in constants]
    arguments = [inner.node("Argument", [], shapes[n], each.dtype, index=n) for n, each in enumerate(given)]
    first, second = len(states), len(states) + len(sequences)
    groups = arguments[:first], arguments[first:second], arguments[second:]
    next_states, outputs = step(*groups)
    # Asking for the same loop again, as a backward pass does for what the forward pass saved, runs it only once.
    body = graph.shared((step, *given, reverse), Body(*groups, next_states, [*dict.fromkeys(outputs)], steps, reverse))
    if [(each.shape, each.dtype) for each in body.next_states] != [(each.shape, each.dtype) for each in states]:
        raise ValueError("a loop's state must keep its shape and dtype")
    node = graph.node("Loop", [each.contiguous() for each in given], (), INT, body=body)
    results = [graph.node("Result", [node], *kind, index=n) for n, kind in enumerate(body.result_kinds)]
    stacks = dict(zip(dict.fromkeys(outputs), results[first:], strict=True))
    return results[:first], [stacks[each] for each in outputs]


@dataclass(eq=False)
class Foreign:
    """Work done outside generated code. `bind(operands, results)` gives a function that does it on those arrays."""

    name: str
    reason: str
    bind: Callable[[list[np.ndarray], list[np.ndarray]], Callable[[], None]]
    results: list[tuple[Shape, np.dtype]]


def call(graph: Graph, foreign: Foreign, operands: Sequence[Value]) -> tuple[Value, list[Value]]:
    """The call itself, and its results."""
    # The function is bound to fixed addresses, but a caller may bind an input to another buffer.
    operands = [each.base.copy().view(each.layout) if each.base.op == "Input" else each for each in operands]
    node = graph.node("Call", operands, (), INT, foreign=foreign)
    return node, [graph.node("Result", [node], *kind, index=n) for n, kind in enumerate(foreign.results)]
