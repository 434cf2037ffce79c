"""Compiles LLVM IR, loads the machine code into this process, and makes it callable from Python."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from zoo_core.accel.codegen.assembly import DIVIDED_BY_ZERO, OUT_OF_RANGE
from zoo_core.accel.codegen.target import Target, host
from zoo_core.caching import store

# A built-in function whose `self` is (the address of its fields, things to keep alive). A call through ctypes takes
# longer than a small network does.
_CALLER = f"""
%Fields = type {{ptr, ptr, i64, ptr, ptr, ptr}}
@range = constant [19 x i8] c"index out of range\\00"
@zero = constant [25 x i8] c"integer division by zero\\00"
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @PyErr_SetString(ptr, ptr)
declare void @Py_IncRef(ptr)
define ptr @entry(ptr %self, ptr %unused) {{
  %first = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %address = call ptr @PyLong_AsVoidPtr(ptr %first)
  %fields = load %Fields, ptr %address
  %code = extractvalue %Fields %fields, 0
  %table = extractvalue %Fields %fields, 1
  %long = extractvalue %Fields %fields, 2
  switch i64 %long, label %unlocked [i64 0, label %locked]
unlocked:
  %thread = call ptr @PyEval_SaveThread()
  %slow = call i64 %code(ptr %table)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %done
locked:
  %quick = call i64 %code(ptr %table)
  br label %done
done:
  %status = phi i64 [%slow, %unlocked], [%quick, %locked]
  switch i64 %status, label %raised [
    i64 0, label %fine  i64 {OUT_OF_RANGE}, label %index  i64 {DIVIDED_BY_ZERO}, label %division
  ]
fine:
  %None = extractvalue %Fields %fields, 3
  call void @Py_IncRef(ptr %None)
  ret ptr %None
index:
  %IndexError = extractvalue %Fields %fields, 4
  call void @PyErr_SetString(ptr %IndexError, ptr @range)
  br label %raised
division:
  %ZeroDivisionError = extractvalue %Fields %fields, 5
  call void @PyErr_SetString(ptr %ZeroDivisionError, ptr @zero)
  br label %raised
raised:
  ret ptr null
}}
"""
_NO_ARGUMENTS = 4  # METH_NOARGS
_OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "small"}
PROGRAMS_A_LINKER = 128
"""A linker keeps 10 kB for each program that it has ever loaded. LLVM frees it with the last of its programs."""
_numbers = count()


class Code:
    """Loaded machine code, which lives as long as this object. `address` is that of its function `entry`."""

    def __init__(self, machine_code: bytes) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(machine_code).add_current_process().export_symbol("entry")
        for name, address in openmp().items() if "torch" in sys.modules else ():  # A worker may run code without it.
            builder.import_symbol(name, address)
        number = next(_numbers)
        self._library = builder.link(_linker(number // PROGRAMS_A_LINKER), f"program{number}")
        self.address: int = self._library["entry"]


def assemble(text: str, target: Target) -> bytes:
    """An object file. The IR is already vectorised and tiled, so LLVM's optimiser would only add to the wait."""
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


@lru_cache(maxsize=256)
def load(text: str, target: Target) -> Code:
    key = store.key_of(text, target, llvmlite.__version__, llvm.llvm_version_info, _OPTIONS)
    if (machine_code := store.read(key)) is None:
        store.write(key, machine_code := assemble(text, target))
    return Code(machine_code)


def as_function(address: int, table: int, releases_lock: bool, keep_alive: Any) -> Callable[[], None]:
    """A Python function that calls `address(table)` and raises for its status."""
    fields = (ctypes.c_uint64 * 6)(address, table, releases_lock, *map(id, (None, IndexError, ZeroDivisionError)))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    method = _method()
    owner = (ctypes.addressof(fields), fields, keep_alive)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), owner, None)


@cache
def openmp() -> dict[str, int]:
    """Kernels share PyTorch's OpenMP threads, since two pools would fight over the cores."""
    from zoo_core.accel.torch_internals import openmp_functions

    return openmp_functions("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _method() -> _Method:
    code = load(_CALLER, host())
    method = _Method(b"run", code.address, _NO_ARGUMENTS, None)
    # Never freed, because a function still reads its definition while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((method, code)))
    return method


@lru_cache(maxsize=1)
def _linker(_generation: int) -> llvm.LLJIT:
    # JITLink keeps a program's code and constants together, which the small code model needs.
    return llvm.create_lljit_compiler(_machine(host()), use_jit_link=True)


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, **_OPTIONS)
