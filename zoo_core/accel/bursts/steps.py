"""The elementary steps. Each does its work at once, unless an update is being recorded, when it writes machine code."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from threading import get_ident
from typing import Any

import numpy as np

from zoo_core.accel import numba_internals
from zoo_core.accel.bursts.tape import (
    WATCHED,
    Address,
    Branch,
    Hidden,
    NotCompilable,
    Rehearsal,
    Slot,
    Tape,
    burst_step,
    recording,
    unwatched,
)
from zoo_core.accel.codegen.assembly import OUT_OF_RANGE, Function, Vector
from zoo_core.accel.codegen.kernels import arithmetic, tiles
from zoo_core.accel.ir.graph import DOUBLE, INT
from zoo_core.accel.ir.layout import Layout

_SINGLE = Layout((), ())


class Stop(BaseException):
    """Ends a burst that runs in Python."""


def launch(kernel: Any, *args: Any, explain: Callable[[], Any] | None = None) -> None:
    """In a step: call a numba function that returns nothing, on arrays and constant numbers.

    If it raises, it must have changed nothing, since a burst calls it again to get the error. If it raises
    FloatingPointError, `explain` can raise a better one.
    """
    if not WATCHED or (tape := recording()) is None:
        try:
            kernel(*args)
        except FloatingPointError:
            if explain:
                explain()
            raise
        return
    if not all(type(each) in (np.ndarray, int, float) for each in args):
        raise NotCompilable("gives a kernel something other than arrays, ints and floats")
    entry = numba_internals.entry_point(kernel, args)

    def emit(f: Function, address: Address) -> str:
        fields = [f"ptr {f.scratch('i64', 8)}", f"ptr {f.scratch('ptr', 1)}"]
        for each in args:
            if isinstance(each, np.ndarray):
                fields += numba_internals.array_fields(each, address(each))
            elif isinstance(each, int):
                fields.append(f"i64 {each}")
            else:
                fields.append(f"double 0x{np.array(each, '>d').tobytes().hex()}")
        status = f.let(f"call i32 {address(entry)}({', '.join(fields)})")
        return _status(f, f.let(f"icmp sgt i32 {status}, 0"))

    tape.add(emit, partial(launch, kernel, *args, explain=explain))


def assign(target: np.ndarray, value: Any) -> None:
    """In a step: `target[...] = value`, for a number or for an array like `target`."""
    if not WATCHED or (tape := recording()) is None:
        target[...] = value
        return
    source = np.asarray(value)
    if source.size == target.size == 1:
        tape.add(lambda f, at: _store(f, at, target, _load(f, at, source, target.dtype)))
    elif (
        (source.shape, source.dtype) == (target.shape, target.dtype)
        and source.flags.forc
        and source.strides == target.strides
    ):
        tape.add(lambda f, at: copy_bytes(f, at(target), at(source), target.nbytes))
    else:
        raise NotCompilable("assigns an array of another shape, dtype or layout")


def number(cell: np.ndarray) -> Any:
    """In a step: the Python number in an array of one element, to return."""
    if not WATCHED or recording() is None:
        return cell.item()
    assign(copy := np.empty((), cell.dtype), cell)
    return Slot(copy, is_number=True)


def as_array(value: Any, dtype: Any = None) -> np.ndarray:
    """In a step: `np.asarray`. A recording cannot convert an array, since the copy would not follow its source."""
    array = np.asarray(value, dtype)
    if WATCHED and isinstance(value, np.ndarray) and array is not value and recording():
        raise NotCompilable(f"gives a step {value.dtype} numbers where it needs {array.dtype}")
    return array


def _status(f: Function, failed: str) -> str:
    return f.let(f"select i1 {failed}, i64 {OUT_OF_RANGE}, i64 0")


def copy_bytes(f: Function, target: str, source: str, size: int) -> None:
    f.call("void", "llvm.memmove.p0.p0.i64", ("ptr", target), ("ptr", source), ("i64", size), ("i1", "false"))


@burst_step
def uniform(rng: np.random.Generator, out: np.ndarray) -> np.ndarray:
    """Fill a contiguous float32 or float64 array as `rng.random` does."""
    return _draw(rng, "random_standard_uniform_fill", out) if recording() else rng.random(dtype=out.dtype, out=out)


@burst_step
def standard_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """`rng.standard_normal(shape, np.float32)`."""
    out = np.empty(shape, np.float32)
    return (
        _draw(rng, "random_standard_normal_fill", out) if recording() else rng.standard_normal(shape, np.float32, out)
    )


def _draw(rng: np.random.Generator, name: str, out: np.ndarray) -> np.ndarray:
    """Through NumPy's own C functions, which its guide to extending `numpy.random` shows how to reach."""
    function = getattr(_distributions(), name + "_f" * (out.dtype == np.float32), None)
    if function is None or type(rng) is not np.random.Generator:
        raise NotCompilable("draws from a generator that machine code cannot reach")
    entry = ctypes.cast(function, ctypes.c_void_p).value

    def emit(f: Function, at: Address) -> None:
        state = at(rng.bit_generator.ctypes.bit_generator.value)
        f.do(f"call void {at(entry)}(ptr {state}, i64 {out.size}, ptr {at(out)})")

    _tape().add(emit)
    return out


@cache
def _distributions() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


def current(owner: Any, name: str) -> Any:
    """A number that changes between bursts, such as `current(context, "progress")`. It is read as each one starts."""
    return _variable(_read, owner, name) if WATCHED else getattr(owner, name)


def advance(owner: Any, name: str) -> Any:
    """Add 1 to an integer attribute, and give the new count."""
    return _variable(_advance, owner, name)


def _variable(step: Callable[[Any, str], Any], owner: Any, name: str) -> Any:
    if isinstance(watch := WATCHED.get(get_ident()), Rehearsal):
        watch.note_variable(owner, name)
    return unwatched(step, (owner, name), {})


def _read(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if (tape := recording()) is None:
        return value
    value = value.buffer if type(value) is Hidden else np.array(value)
    if value.shape or value.dtype != DOUBLE:
        raise NotCompilable(f"reads `{name}` with current(), but it is not a float")
    tape.loads.append((cell := np.zeros((), DOUBLE), owner, name))
    return Slot(cell, is_number=True)


def _advance(owner: Any, name: str) -> Any:
    if (tape := recording()) is None:
        setattr(owner, name, count := getattr(owner, name) + 1)
        return count
    if type(getattr(owner, name)) is not Hidden or getattr(owner, name).buffer.dtype != INT:
        raise NotCompilable(f"advances `{name}`, which is not a plain integer attribute")
    cell, _, _ = tape.counters.setdefault((id(owner), name), (np.zeros((), INT), owner, name))
    result = np.zeros((), INT)

    def emit(f: Function, at: Address) -> None:
        count = f.binary("add", _load(f, at, cell, INT), 1)
        _store(f, at, cell, count)
        _store(f, at, result, count)

    tape.add(emit)
    return Slot(result, is_number=True)


def every(count: Any, period: int, action: Callable[..., Any], *args: Any) -> None:
    """Call `action(*args)` if `count`, from `advance`, is a multiple of `period`."""
    watch = WATCHED.get(get_ident()) if WATCHED else None
    # Recording calls the action when it is not due. That is harmless only for a step, or for one that was rehearsed.
    code = None if watch is None or hasattr(action, "is_burst_step") else getattr(action, "__code__", action)
    if not isinstance(tape := watch, Tape) or type(count) is not Slot:
        if code and isinstance(watch, Rehearsal) and code not in watch.seen:
            watch.waiting.append((-count % period, period)) if count % period else watch.seen.add(code)
        if count % period == 0:
            action(*args)
        return
    if code and code not in tape.seen:
        raise NotCompilable("has an occasional action that has not yet been watched")
    if type(period) is not int or period < 1 or count.buffer.dtype != INT:
        raise NotCompilable("has a count or a period that is not a positive integer")

    def is_due(f: Function, at: Address) -> str:
        return _truth(f, f.binary("icmp eq", f.binary("srem", _load(f, at, count.buffer, INT), period), 0))

    outer, tape.instructions = tape.instructions, []
    action(*args)
    tape.instructions = [*outer, Branch(is_due, tape.instructions)]


@burst_step
def stop_above(value: Any, limit: Any) -> None:
    """End the burst here if a number exceeds `limit`. This turn then adds nothing to the results."""
    if (tape := recording()) is None:
        if float(value) > float(limit):
            raise Stop
        return
    cells = [np.asarray(each).reshape(()) for each in (value, limit)]

    def exceeds(f: Function, at: Address) -> str:
        return _truth(f, f.binary("fcmp ogt", *[_load(f, at, cell, DOUBLE) for cell in cells]))

    tape.instructions.append(Branch(exceeds, None))


def _tape() -> Tape:
    tape = recording()
    assert tape is not None
    return tape


def _load(f: Function, at: Address, cell: np.ndarray, dtype: np.dtype) -> Vector:
    number = tiles.load(f, at(cell), cell.dtype, _SINGLE, tiles.Tile())
    return number if cell.dtype == dtype else arithmetic.cast(f, number, cell.dtype, dtype)


def _store(f: Function, at: Address, cell: np.ndarray, number: Vector) -> None:
    tiles.store(f, at(cell), _SINGLE, tiles.Tile(), number)


def _truth(f: Function, flag: Vector) -> str:
    return f.let(f"extractelement {flag}, i32 0")
