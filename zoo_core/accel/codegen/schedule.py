"""The steps of a program in order, and the buffer that each one reads and writes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.codegen.fusion import Fusion, Launch, copying
from zoo_core.accel.codegen.kernels.loops import Kernel, Transpose
from zoo_core.accel.ir.graph import LEAVES, Value
from zoo_core.accel.ir.layout import Layout
from zoo_core.accel.ir.primitives import Body, Foreign


@dataclass(eq=False)
class Buffer:
    """`array` is the memory. A temporary buffer has none until the schedule is complete."""

    size: int
    array: Any = None


class Location(NamedTuple):
    """A place in a buffer, in bytes. Inside a loop it moves by `stride` at each turn."""

    buffer: Buffer
    offset: int = 0
    stride: int = 0


class Run(NamedTuple):
    """A kernel, with its result and then its operands."""

    kernel: Kernel
    locations: list[Location]
    packs: bool = False
    """Whether it only transposes weights, into a buffer that keeps them from one run to the next."""


class Repeat(NamedTuple):
    turns: int
    steps: list["Step"]


class Invoke(NamedTuple):
    """A call out of generated code, with its operands and then its results."""

    foreign: Foreign
    operands: list[Value]
    locations: list[Location]


Step = Run | Repeat | Invoke


class Schedule:
    """Computes each value of `outputs` into the array paired with it, and makes the calls in `effects`.

    An array that the graph also reads is written last, when nothing can fail any more.
    """

    def __init__(
        self,
        outputs: Sequence[tuple[Value, np.ndarray]],
        effects: Sequence[Value],
        allocate: Callable[[int], Any],
        keeps_packed: bool = False,
    ) -> None:
        self._places: dict[Value, Location] = {}
        roots = [*effects, *[value for value, _ in outputs]]
        read = [value.array for value in roots[0].graph.needed_by(roots) if value.op == "Memory"]
        direct, late = [], []
        for value, array in outputs:
            place, layout = Location(Buffer(array.nbytes, array)), Layout.of(array.shape, _strides(array))
            if layout.is_contiguous and not any(np.may_share_memory(array, each) for each in read):
                direct.append((value, place))
            else:
                late.append((value.copy() if value.base.op in LEAVES else value, layout, place))
        self.steps = self._compute(direct, [*effects, *[value for value, _, _ in late]])
        self.steps += [self._run(copying(value, layout), place) for value, layout, place in late]
        if keeps_packed:
            self._keep_packed(allocate)
        self._allocate(allocate)

    def _compute(self, outputs: Sequence[tuple[Value, Location]], also: Sequence[Value] = ()) -> list[Step]:
        results = list(also)
        for value, place in outputs:
            base = value.base
            is_whole = value.layout.is_contiguous and value.size == base.size
            if not is_whole or base.op in (*LEAVES, "Result") or base in self._places:
                base = value.graph.node("Copy", [value], value.shape, value.dtype, output=len(results))
            self._places[base] = place
            results.append(base)
        fusion, steps = Fusion(results), []
        for value in fusion.stored:
            if value.op == "Loop":
                steps += self._loop(value, value.attributes["body"])
            elif value.op == "Call":
                steps.append(self._call(value, value.attributes["foreign"]))
            steps += [self._run(launch, self._place(value)) for launch in fusion.launches[value]]
        return steps

    def _place(self, value: Value) -> Location:
        """Where a value's first element lies."""
        base = value.base
        if base not in self._places:
            self._places[base] = Location(Buffer(_bytes(base), base.array))
        place = self._places[base]
        return place._replace(offset=place.offset + value.layout.offset * value.dtype.itemsize)

    def _run(self, launch: Launch, result: Location) -> Run:
        return Run(launch.kernel, [result, *map(self._place, launch.operands)])

    def _results(self, node: Value, kinds: Sequence[tuple[Sequence[int], np.dtype]]) -> list[Location]:
        return [self._place(node.graph.node("Result", [node], *kind, index=n)) for n, kind in enumerate(kinds)]

    def _call(self, node: Value, foreign: Foreign) -> Invoke:
        places = [*map(self._place, node.inputs), *self._results(node, foreign.results)]
        return Invoke(foreign, list(node.inputs), places)

    def _loop(self, node: Value, body: Body) -> list[Step]:
        def entry(place: Location, value: Value, first: int) -> Location:
            """The entry of a stack that is `first` at the first turn."""
            return Location(
                place.buffer, place.offset + first * _bytes(value), (-1 if body.reverse else 1) * _bytes(value)
            )

        first = body.steps - 1 if body.reverse else 0
        before, after = (first + 1, first) if body.reverse else (0, 1)
        stacks, given = self._results(node, body.result_kinds), iter(node.inputs)
        steps: list[Step] = []
        outputs = []
        for state, following in zip(body.states, body.next_states, strict=True):
            history = stacks.pop(0)
            self._places[state] = entry(history, state, before)
            start = copying(next(given), Layout.contiguous(state.shape))
            steps.append(self._run(start, self._places[state]._replace(stride=0)))
            outputs.append((following, entry(history, state, after)))
        self._places |= {each: entry(self._place(next(given)), each, first) for each in body.slices}
        self._places |= {each: self._place(next(given)) for each in body.constants}
        outputs += [(value, entry(stack, value, first)) for value, stack in zip(body.outputs, stacks, strict=True)]
        return [*steps, Repeat(body.steps, self._compute(outputs))]

    def _keep_packed(self, allocate: Callable[[int], Any]) -> None:
        weights = {place.buffer for value, place in self._places.items() if value.op == "Memory"}
        writers = Counter(step.locations[0].buffer for step in flattened(self.steps) if isinstance(step, Run))
        for n, step in enumerate(self.steps):
            if isinstance(step, Run) and isinstance(step.kernel, Transpose):
                result, source = (place.buffer for place in step.locations)
                if source in weights and result.array is None and writers[result] == 1:
                    result.array, self.steps[n] = allocate(result.size), step._replace(packs=True)

    def _allocate(self, allocate: Callable[[int], Any]) -> None:
        """A buffer whose last step is past serves the next value of its size, which keeps the cache warm."""
        used = [list(dict.fromkeys(buffers(step))) for step in self.steps]
        last = {buffer: n for n, group in enumerate(used) for buffer in group if buffer.array is None}
        free: dict[int, list[np.ndarray]] = defaultdict(list)
        for n, group in enumerate(used):
            for buffer in group:
                if buffer.array is None:
                    buffer.array = free[buffer.size].pop() if free[buffer.size] else allocate(buffer.size)
            for buffer in group:
                if last.get(buffer) == n:
                    free[buffer.size].append(buffer.array)


def flattened(steps: Sequence[Step]) -> Iterator[Run | Invoke]:
    for step in steps:
        yield from flattened(step.steps) if isinstance(step, Repeat) else [step]


def buffers(*steps: Step) -> Iterator[Buffer]:
    return (place.buffer for step in flattened(steps) for place in step.locations)


def _bytes(value: Value) -> int:
    return value.size * value.dtype.itemsize


def _strides(array: np.ndarray) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
