"""A compiled function as a step of a burst."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zoo_core.accel.bursts.steps import copy_bytes
from zoo_core.accel.bursts.tape import Address, NotCompilable, Slot, Tape, map_leaves
from zoo_core.accel.capture.trace import Trace
from zoo_core.accel.codegen.assembly import Function
from zoo_core.accel.codegen.program import aligned_empty


def refuse_numbers(args: tuple[Any, ...]) -> None:
    """A Python number is a constant of a trace, so one that changes cannot be given to it."""

    def check(leaf: Any) -> None:
        if type(leaf) is Slot and leaf.is_number:
            raise NotCompilable("gives a compiled function a Python number that changes; make it a np.float32")

    map_leaves(check, args)


def record_call(tape: Tape, trace: Trace, arrays: list[np.ndarray], call_again: Callable[[], Any]) -> Any:
    """The program reads the buffers of its arguments in place, and writes results that belong to this call alone."""
    if not all(each.flags.c_contiguous for each in arrays):
        raise NotCompilable("gives a compiled function an array that is not contiguous")
    if any(np.may_share_memory(each, written) for each in arrays for written in trace.written):
        raise NotCompilable("gives a compiled function an array that the function changes")
    program, results = trace.program, [aligned_empty(each.shape, each.dtype) for each in trace.results]
    inputs, outputs = list(zip(trace.inputs, arrays, strict=True)), list(zip(trace.results, results, strict=True))
    table = program.table.copy()
    # A call to PyTorch is bound to the trace's own buffers, so such a program needs copies.
    for own, other in [] if program.pytorch_calls else [*inputs, *outputs]:
        if (slot := program.slot(own)) is not None:
            table[slot] = other.ctypes.data

    def emit(f: Function, at: Address) -> str:
        for own, other in inputs if program.pytorch_calls else ():
            copy_bytes(f, at(own), at(other), own.nbytes)
        status = f.let(f"call i64 {at(program.address)}(ptr {at(table)})")
        for own, other in outputs if program.pytorch_calls else ():
            copy_bytes(f, at(other), at(own), own.nbytes)
        return status

    tape.add(emit, call_again)
    tape.traces.append(trace)
    return trace.structure(iter(results))
