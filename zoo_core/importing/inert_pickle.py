"""Reads the data in a pickle without unpickling it.

The opcodes are walked with `pickletools`. Where a pickle would import a name or call something, this only notes that it
asks to, so nothing in the file can run.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_OPCODES = 2_000_000
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NO_EFFECT = {"PROTO", "FRAME", "READONLY_BUFFER"}


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle asks for: a name to import, or with `args` a call of that name."""

    name: str
    args: Any = None
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.name


def read_pickle(data: bytes) -> Any:
    """Plain values, with a `Call` for each other object. Raises ValueError if `data` is not a binary pickle."""
    try:
        return _walk(data)
    except (IndexError, KeyError, TypeError, AttributeError) as error:
        raise ValueError("a pickle in it is malformed") from error


def _walk(data: bytes) -> Any:
    stack: list[Any] = []
    below_marks: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > _MOST_OPCODES:
            raise ValueError(f"a pickle in it has over {_MOST_OPCODES:,} items")
        name, marked = opcode.name, []
        if pickletools.markobject in opcode.stack_before:
            marked, stack = stack, below_marks.pop()
        match name:
            case "MARK":
                below_marks.append(stack)
                stack = []
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET" | "FROZENSET":
                stack.append(marked)
            case "TUPLE":
                stack.append(tuple(marked))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(_take(stack, int(name[-1]))))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = _take(stack, 1) if name == "APPEND" else marked
                if isinstance(stack[-1], list):
                    stack[-1] += items
            case "SETITEM" | "SETITEMS":
                items = _take(stack, 2) if name == "SETITEM" else marked
                table = stack[-1].items if isinstance(stack[-1], Call) else stack[-1]
                # Hashing any other key could take unbounded time.
                table |= {key: item for key, item in zip(items[::2], items[1::2], strict=True) if isinstance(key, str)}
            case "GLOBAL":
                stack.append(Call(str(argument).replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(Call(".".join(_take(stack, 2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                target, args, *_ = _take(stack, 3 if name == "NEWOBJ_EX" else 2)
                stack.append(Call(target.name, args))
            case "BINPERSID":
                stack.append(Call("persistent", stack.pop()))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "POP":
                stack.pop()
            case "STOP":
                return stack.pop()
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case _ if name not in _NO_EFFECT and name != "POP_MARK":
                raise ValueError("it is not a binary pickle")
    raise ValueError("a pickle in it is cut short")


def _take(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def as_table(value: Any) -> dict[str, Any]:
    """The entries of a dict or an `OrderedDict`, or the attributes of another object."""
    if isinstance(value, Call):
        value = value.items or value.state
    if not isinstance(value, dict):
        raise ValueError("a table in it is missing")
    return value


def as_array(value: Any) -> np.ndarray:
    """A number, or a NumPy array or scalar of numbers."""
    if isinstance(value, int | float):
        return np.array(value)
    match value:
        case Call(name=name, args=(dtype, bytes(data))) if name.endswith(".scalar"):
            shape, fortran = (), False
        case Call(name=name, args=(bytes(data) | bytearray(data), dtype, shape, order, *_)) if "_frombuffer" in name:
            fortran = order == "F"
        case Call(state=(_, shape, dtype, fortran, bytes(data))):
            pass
        case _:
            raise ValueError("an array in it is missing")
    match dtype:
        case Call(args=(str(code), *_), state=(_, str(byte_order), *_)) if code[:1] in "biuf" and code[1:].isdigit():
            return np.frombuffer(data, byte_order + code).reshape(shape, order="F" if fortran else "C")
    raise ValueError("an array in it does not hold numbers")
