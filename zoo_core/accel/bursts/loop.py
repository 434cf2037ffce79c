"""A recorded update as machine code that runs it many times."""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo_core.accel.bursts.minibatches import Minibatches
from zoo_core.accel.bursts.steps import copy_bytes
from zoo_core.accel.bursts.tape import Branch, Instruction, NotCompilable, Slot, Tape, map_leaves
from zoo_core.accel.capture.structure import Scope
from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.assembly import OUT_OF_RANGE, Function, Index, Vector
from zoo_core.accel.codegen.program import aligned_empty
from zoo_core.accel.codegen.target import host
from zoo_core.accel.guards import Guard

_TURNS, _FIRST, _DONE, _FAILED = range(4)
_MOST_TURNS, _MOST_RESULT_BYTES = 1024, 1_000_000


class Arguments:
    """The slots that an update is recorded with: a minibatch, if there are any, and then the burst's arguments."""

    def __init__(self, args: tuple[Any, ...], minibatches: Minibatches | None, position: int) -> None:
        self.slots = [_slot_for(each) for each in args]
        self.cells = [(n, each.buffer) for n, each in enumerate(self.slots) if type(each) is Slot]
        self.gathers: list[tuple[int, np.ndarray, int, int]] = []
        """For each column: its position, its buffer, its length, and how many of its rows a minibatch takes."""
        if minibatches is not None:
            example, group = minibatches[position], minibatches.locate(position)[0]
            columns = map_leaves(_slot_for, example)
            self.slots.insert(0, columns)
            self.gathers = [
                (n, slot.buffer, len(minibatches.columns[n]), group[n][0].size)
                for n, slot in enumerate(columns)
                if slot is not None
            ]


def _slot_for(value: Any) -> Any:
    if not isinstance(value, float | np.generic | np.ndarray):
        return value
    array = np.asarray(value)
    if array.dtype.hasobject:
        raise NotCompilable("takes an array of objects")
    return Slot(aligned_empty(array.shape, array.dtype), is_number=type(value) is float)


class Loop:
    """`run` makes up to `allowance()` turns. `holds()` must be true first."""

    def __init__(self, tape: Tape, arguments: Arguments, result: Any, guard: Guard) -> None:
        self._guard, self.holds = guard, guard.holds
        self.turns_made = 0
        self._tape, self._arguments, self._result = tape, arguments, result
        self._traces = list(Counter(tape.traces).items())
        # A memoryview is several times quicker to read and write than an array.
        self._counters = [(cell.reshape(1).data, owner, name) for cell, owner, name in tape.counters.values()]
        self._loads = [(cell.reshape(1).data, owner, name) for cell, owner, name in tape.loads] + self._counters
        slots: list[Slot] = []
        map_leaves(lambda leaf: slots.append(leaf) if type(leaf) is Slot else None, result)
        size = sum(slot.buffer.nbytes for slot in slots)
        self._capacity = max(1, min(_MOST_TURNS, _MOST_RESULT_BYTES // max(size, 1)))
        self._stacks = [np.empty((self._capacity, *slot.buffer.shape), slot.buffer.dtype) for slot in slots]
        self._results = _result_reader(result, self._stacks)
        self._control = np.zeros(4, np.int64)
        self._controls = self._control.data
        self._explanations: list[Any] = [None]
        self._columns: list[Callable[[], Any]] = [lambda: None] * len(arguments.gathers)
        # The addresses of each column and of its row numbers come first, and are set for each burst.
        self._pointees: list[Any] = [0] * (2 * len(arguments.gathers))
        code = native.load(self._text(slots), host())
        self._table = np.array(
            [each if isinstance(each, int) else each.ctypes.data for each in self._pointees], np.uintp
        )
        self._run = native.as_function(code.address, self._table.ctypes.data, True, code)

    def allowance(self) -> int:
        """How many turns can pass before a compiled function is due to check itself, in a turn of plain Python."""
        most = self._capacity
        for trace, uses in self._traces:
            most = min(most, trace.calls_before_check() // uses)
        return most

    def gather_from(self, minibatches: Minibatches, group: list[np.ndarray], first: int) -> None:
        self._controls[_FIRST] = first
        previous = None
        for slot, gather in enumerate(self._arguments.gathers):
            # Asking for an address is slow. Columns last for several epochs, and most of them share their rows.
            if (column := minibatches.columns[gather[0]]) is not self._columns[slot]():
                self._columns[slot], self._table[2 * slot] = weakref.ref(column), column.ctypes.data
            if (rows := group[gather[0]]) is not previous:
                previous, address = rows, rows.ctypes.data
            self._table[2 * slot + 1] = address

    def run(self, turns: int, args: tuple[Any, ...]) -> list[Any]:
        """The result of each turn. There are fewer than `turns` if the update stopped the burst."""
        self.begin(args)
        self.extend(turns)
        return self._results(self._end())

    def begin(self, args: tuple[Any, ...]) -> None:
        self._controls[_DONE] = 0
        for n, cell in self._arguments.cells:
            cell[...] = args[n]

    def extend(self, turns: int) -> None:
        """Make more turns, and keep their results after those of the others since `begin`."""
        for cell, owner, name in self._loads:
            cell[0] = getattr(owner, name)
        self._controls[_TURNS] = turns
        try:
            self._run()
        except Exception:
            failed, self._controls[_FAILED] = self._controls[_FAILED], 0
            if explain := self._explanations[failed]:
                try:
                    explain()
                except Exception as error:
                    raise error from None
            raise
        finally:
            for cell, owner, name in self._counters:
                setattr(owner, name, cell[0])

    def stacked(self) -> tuple[int, Any]:
        """The number of turns since `begin`, and their results as one, with a first axis that runs over them."""
        done, stacks = self._end(), iter(self._stacks)
        return done, map_leaves(
            lambda leaf: next(stacks)[:done].copy() if type(leaf) is Slot else np.full(done, leaf), self._result
        )

    def _end(self) -> int:
        done = self._controls[_DONE]
        self.turns_made += done
        for trace, uses in self._traces:
            trace.calls += uses * done
        return done

    def _text(self, slots: list[Slot]) -> str:
        f = Function()

        def at(item: Any) -> str:
            self._pointees.append(item)
            return entry(len(self._pointees) - 1)

        def entry(slot: int) -> str:
            return f.let(f"load ptr, ptr {f.address('%table', 'ptr', slot)}")

        def control(field: int) -> str:
            return f.address(at(self._control), "i64", field)

        def fail_unless_zero(status: str, explain: Any) -> None:
            self._explanations.append(explain)
            with f.when(failed := f.let(f"icmp ne i64 {status}, 0")):
                f.do(f"store i64 {len(self._explanations) - 1}, ptr {control(_FAILED)}")
            f.return_if(failed, status)

        def emit(instructions: Sequence[Instruction | Branch]) -> None:
            for each in instructions:
                if isinstance(each, Instruction):
                    if status := each.emit(f, at):
                        fail_unless_zero(status, each.explain)
                elif each.body is None:
                    f.return_if(each.condition(f, at), 0)
                else:
                    with f.when(each.condition(f, at)):
                        emit(each.body)

        def turn(_: Index, carried: list[Vector]) -> list[Vector]:
            n = f.let(f"load i64, ptr {control(_DONE)}")
            position = f.index([(n, 1), (f.let(f"load i64, ptr {control(_FIRST)}"), 1)])
            for column, gather in enumerate(self._arguments.gathers):
                buffer, length, count = gather[1:]
                rows = f.address(entry(2 * column + 1), "i64", f.index([(position, count)]))
                _gather(f, at(buffer), entry(2 * column), rows, count, buffer.nbytes // count, length)
            emit(self._tape.instructions)
            for slot, stack in zip(slots, self._stacks, strict=True):
                size = slot.buffer.nbytes
                copy_bytes(f, f.address(at(stack), "i8", f.index([(n, size)])), at(slot.buffer), size)
            f.do(f"store i64 {f.index([(n, 1)], 1)}, ptr {control(_DONE)}")
            return []

        f.loop(0, f.let(f"load i64, ptr {control(_TURNS)}"), turn)
        return f.as_module()


def _gather(f: Function, target: str, column: str, rows: str, count: int, size: int, length: int) -> None:
    def copy_row(n: Index, _: list[Vector]) -> list[Vector]:
        row = f.let(f"load i64, ptr {f.address(rows, 'i64', n)}")
        row = f.let(f"select i1 {f.let(f'icmp slt i64 {row}, 0')}, i64 {f.index([(row, 1)], length)}, i64 {row}")
        f.return_if(f.let(f"icmp uge i64 {row}, {length}"), OUT_OF_RANGE)
        copy_bytes(
            f, f.address(target, "i8", f.index([(n, size)])), f.address(column, "i8", f.index([(row, size)])), size
        )
        return []

    f.loop(0, count, copy_row)


def _result_reader(result: Any, stacks: list[np.ndarray]) -> Callable[[int], list[Any]]:
    """Gives each turn's result as the update itself would."""
    scope, remaining = Scope(), iter(stacks)

    def leaf_source(leaf: Any) -> str:
        if type(leaf) is Slot:
            if not leaf.buffer.flags.c_contiguous:
                raise NotCompilable("returns an array that is not contiguous")
            return scope.name_for(next(remaining)) + (".item(n)" if leaf.is_number else "[n, ...].copy()")
        if not isinstance(leaf, None | bool | int | float | str):
            raise NotCompilable(f"returns a {type(leaf).__name__} that no step made")
        return scope.name_for(leaf)

    return eval(f"lambda count: [{scope.source_of(result, leaf_source)} for n in range(count)]", scope.names)
