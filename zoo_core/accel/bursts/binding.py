"""A few numba calls on fixed arrays as one call of machine code, which spares numba's look at each argument."""

from collections.abc import Callable
from threading import get_ident
from typing import Any

import numpy as np

from zoo_core.accel.bursts.tape import WATCHED, Instruction, NotCompilable, Tape, watching
from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.assembly import Function
from zoo_core.accel.codegen.target import host


def bind_launches(work: Callable[[], Any]) -> tuple[Callable[[], None], Any] | None:
    """Call `work` without running its `launch`es. Gives a function that runs them, and what `work` returned.

    Nothing is guarded: the caller must know that the same arrays and numbers are still meant. Gives None if `work`
    cannot be recorded.
    """
    if get_ident() in WATCHED:  # by a burst, whose own watch this one would end
        return None
    tape, f = Tape(set()), Function()
    tape.in_step = True
    try:
        with watching(tape):
            result = work()
    except NotCompilable:
        return None
    pointees: list[Any] = []

    def at(item: Any) -> str:
        pointees.append(item)
        return f.let(f"load ptr, ptr {f.address('%table', 'ptr', len(pointees) - 1)}")

    for instruction in tape.instructions:
        assert isinstance(instruction, Instruction)
        if status := instruction.emit(f, at):
            f.return_if(f.let(f"icmp ne i64 {status}, 0"), status)
    code = native.load(f.as_module(), host())
    table = np.array([each if isinstance(each, int) else each.ctypes.data for each in pointees], np.uintp)
    return native.as_function(code.address, table.ctypes.data, False, (code, table, pointees, tape)), result
