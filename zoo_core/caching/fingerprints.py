"""Describes all that numba freezes into a function's machine code: its bytecode, and the values that it names."""

import dis
import enum
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

_VERSIONED = {"numpy", "numba", "llvmlite", *sys.stdlib_module_names}
"""Packages whose contents are known from the versions in a key."""
_PLAIN = None | bool | int | float | complex | str | bytes | slice | type(...) | np.generic | np.dtype


class NoFingerprint(Exception):
    """The function uses a value in which a change could go unseen."""


class Reference(NamedTuple):
    """A global or an enclosed variable, followed through modules as far as the code goes: `np`, `random`, `rand`."""

    path: tuple[str, ...]
    value: Any
    line: int


def references(function: FunctionType) -> Iterator[Reference]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": {name: cell.cell_contents for name, cell in cells}}
    for code in _nested(function.__code__):
        found = None
        for each in dis.get_instructions(code):
            if each.opname == "EXTENDED_ARG":
                continue
            if found and isinstance(found.value, ModuleType) and each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                found = Reference((*found.path, each.argval), getattr(found.value, each.argval, None), found.line)
                continue
            if found:
                yield found
            scope, line = scopes.get(each.opname), each.positions and each.positions.lineno
            found = Reference((each.argval,), scope[each.argval], line or 0) if scope and each.argval in scope else None


def is_versioned(value: Any) -> bool:
    """Whether a module, a class or a function belongs to Python, NumPy or numba."""
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] in _VERSIONED


def describe(value: Any, seen: list[Any]) -> Any:
    """Plain data that is the same in every process, and differs whenever numba would compile `value` differently."""
    if isinstance(value, enum.Enum):
        return value.name, describe(type(value), seen)
    if isinstance(value, _PLAIN):
        return type(value).__name__, repr(value), value.tobytes() if isinstance(value, np.generic) else None
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", None), [describe(each, seen) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(describe(each, seen)) for each in value)
    if isinstance(value, dict):
        return [(name, describe(each, seen)) for name, each in value.items()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return repr(value.dtype), value.shape, value.strides, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, CodeType):
        names = value.co_varnames, value.co_names, value.co_freevars, value.co_argcount, value.co_firstlineno
        tables = value.co_code, value.co_linetable, value.co_exceptiontable
        return names, tables, describe(value.co_consts, seen)
    if isinstance(value, numba.types.BaseTuple):  # its text leaves out the names of its fields
        return describe((getattr(value, "instance_class", None), tuple(value)), seen)  # type: ignore[arg-type]
    if isinstance(value, numba.types.Dispatcher):
        raise NoFingerprint("it is given a function")
    if isinstance(value, numba.types.Type):
        return repr(value)
    if isinstance(value, ir.Type):  # which intrinsics name
        return str(value)
    return _describe_callable(value, seen)


def _describe_callable(value: Any, seen: list[Any]) -> Any:
    if numba.extending.is_jitted(value):
        return describe((value.py_func, value.targetoptions, value.locals), seen)
    if isinstance(value, ModuleType | type | FunctionType) and is_versioned(value):
        return getattr(value, "__module__", None), getattr(value, "__qualname__", value.__name__)
    if isinstance(value, enum.EnumType):
        return value.__name__, describe({each.name: each.value for each in value}, seen)  # type: ignore[var-annotated]
    if isinstance(value, type) and issubclass(value, tuple | BaseException):
        return value.__module__, value.__qualname__, getattr(value, "_fields", None)
    if isinstance(value, FunctionType):
        if value in seen:
            return seen.index(value)
        seen.append(value)
        return describe((value.__code__, value.__defaults__, [each[:2] for each in references(value)]), seen)
    if type(value).__name__ in ("_Intrinsic", "_ArrayFunctionDispatcher"):
        return describe(value.__wrapped__, seen)
    if isinstance(value, np.ufunc) or (type(value) is type(len) and is_versioned(value)):
        return repr(value)
    raise NoFingerprint(f"it uses a {type(value).__name__}")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
