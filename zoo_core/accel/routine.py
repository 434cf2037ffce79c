"""Copies between fixed arrays, and calls of compiled programs, strung together as one call of machine code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.accel.codegen import native
from zoo_core.accel.codegen.assembly import OUT_OF_RANGE
from zoo_core.accel.codegen.target import host

# The table is a header and then one entry for each move or call. A call is an entry with no rows.
_INTERPRETER = f"""
%Header = type {{ptr, i64, i64, i64}}
%Entry = type {{ptr, i64, ptr, i64, i64, i64, ptr}}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
define i64 @entry(ptr %table) {{
start:
  %header = load %Header, ptr %table
  %counter = extractvalue %Header %header, 0
  %steps = extractvalue %Header %header, 1
  %advance = extractvalue %Header %header, 2
  %count = extractvalue %Header %header, 3
  %entries = getelementptr %Header, ptr %table, i64 1
  %step = load i64, ptr %counter
  %within = icmp ult i64 %step, %steps
  br i1 %within, label %next, label %beyond
next:
  %index = phi i64 [0, %start], [%following, %row], [%following, %call]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %read, label %done
read:
  %following = add i64 %index, 1
  %place = getelementptr %Entry, ptr %entries, i64 %index
  %entry = load %Entry, ptr %place
  %source = extractvalue %Entry %entry, 0
  %source_stride = extractvalue %Entry %entry, 1
  %target = extractvalue %Entry %entry, 2
  %target_stride = extractvalue %Entry %entry, 3
  %size = extractvalue %Entry %entry, 4
  %rows = extractvalue %Entry %entry, 5
  %flags = extractvalue %Entry %entry, 6
  %source_offset = mul i64 %step, %source_stride
  %target_offset = mul i64 %step, %target_stride
  %sources = getelementptr i8, ptr %source, i64 %source_offset
  %targets = getelementptr i8, ptr %target, i64 %target_offset
  switch i64 %rows, label %row [i64 0, label %call]
call:
  %status = call i64 %source(ptr %target)
  switch i64 %status, label %failed [i64 0, label %next]
row:
  %number = phi i64 [0, %read], [%next_number, %test], [%next_number, %copy]
  %left = icmp ult i64 %number, %rows
  br i1 %left, label %test, label %next
test:
  %next_number = add i64 %number, 1
  %flag_place = getelementptr i8, ptr %flags, i64 %number
  %flag = load i8, ptr %flag_place
  switch i8 %flag, label %copy [i8 0, label %row]
copy:
  %offset = mul i64 %number, %size
  %from = getelementptr i8, ptr %sources, i64 %offset
  %to = getelementptr i8, ptr %targets, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  br label %row
done:
  %then = add i64 %step, %advance
  store i64 %then, ptr %counter
  ret i64 0
failed:
  ret i64 %status
beyond:
  ret i64 {OUT_OF_RANGE}
}}
"""
_ALWAYS = np.ones(1, bool)


class Move(NamedTuple):
    """`target[...] = source`. An array with one axis more than the other is read or written at the current step."""

    source: np.ndarray
    target: np.ndarray
    where: np.ndarray | None = None
    """One flag for each row: only the flagged rows are copied."""


class Call(NamedTuple):
    """`address(table)`, as a `Program` is called. `owner` keeps the code and its buffers alive."""

    address: int
    table: np.ndarray
    owner: Any


class Routine:
    """`run()` makes the moves and calls in order, at step `counter[0]`, and then adds `advance` to the counter.

    Machine code does the same by calling `int64 (*address)(void *table)` on `table.ctypes.data`. That gives 0, or the
    status of the first call that failed. Arrays that do not match in shape and dtype are refused with a ValueError.
    """

    def __init__(self, entries: Sequence[Move | Call], counter: np.ndarray, steps: int, advance: int = 0) -> None:
        rows = [row for entry in entries if (row := _table_row(entry, steps))]
        header = [counter.ctypes.data, steps, advance, len(rows)]
        self.table = np.array([*header, *(word for row in rows for word in row)], np.uintp)
        code = native.load(_INTERPRETER, host())
        self.address = code.address
        self.run = native.as_function(self.address, self.table.ctypes.data, False, (code, self.table, entries, counter))


def _table_row(entry: Move | Call, steps: int) -> tuple[int, ...]:
    if isinstance(entry, Call):
        return entry.address, 0, entry.table.ctypes.data, 0, 0, 0, 0
    source, target, where = entry
    if not (isinstance(source, np.ndarray) and isinstance(target, np.ndarray)):
        raise ValueError("only arrays can be moved")
    axes = min(source.ndim, target.ndim)
    places, slices = [], []
    for array in (source, target):
        if array.ndim > axes and len(array) < steps:
            raise ValueError(f"an array has fewer than {steps} steps")
        places += [array.ctypes.data, array.strides[0] if array.ndim > axes else 0]
        slices.append(array[0, ...] if array.ndim > axes else array)
    read, written = slices
    if (read.shape, read.dtype) != (written.shape, written.dtype) or not all(s.flags.c_contiguous for s in slices):
        raise ValueError(f"{read.dtype} of shape {read.shape} cannot be moved into {written.dtype} {written.shape}")
    if where is None:
        where = _ALWAYS
    elif where.shape != read.shape[:1] or where.dtype != bool or not where.flags.c_contiguous:
        raise ValueError("a move needs one flag for each row")
    return (*places, read.nbytes // len(where), len(where), where.ctypes.data) if read.size else ()
