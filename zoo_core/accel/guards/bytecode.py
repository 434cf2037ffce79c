"""What a piece of code can ask of the objects that it is given, judged from its instructions."""

import dis
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

ANY, AS_TENSOR = "any", "as tensor"
"""Uses of a value. The others are ".name", for an attribute, and `(key,)`, for the item with a constant key."""
ANY_USE = frozenset([ANY])

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_NO_EFFECT = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "KW_NAMES", "NOP")
_TO_TENSOR = ("from_numpy", "as_tensor", "tensor")
_REFLECTION = {"vars", "__dict__", "attrgetter", "methodcaller", "__getattribute__"}


@dataclass(frozen=True, eq=False)
class Reader:
    """The names that some code mentions. It may read less than this says, but never more."""

    attributes: tuple[str, ...] = ()
    globals: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    narrow_uses: tuple[tuple[str, frozenset[Any]], ...] = ()
    reflects: bool = False
    """Whether it computes the names of attributes, and so may read any."""

    def attributes_for(self, uses: frozenset[Any]) -> tuple[tuple[str, ...], bool]:
        """The attributes that it may read of a value with these uses, and whether it may read any other too."""
        # A value that is only ever asked for attributes cannot come to stand behind another name.
        if all(isinstance(use, str) and use[0] == "." for use in uses):
            return tuple(sorted(sys.intern(use[1:]) for use in uses)), False
        return self.attributes, self.reflects

    def uses(self, name: str) -> frozenset[Any]:
        return next((uses for each, uses in self.narrow_uses if each == name), ANY_USE)


@lru_cache(maxsize=4096)
def reader_of(code: CodeType) -> Reader:
    steps = [part for step in dis.get_instructions(code) if step.opname not in _NO_EFFECT for part in _parts(step)]
    attributes = {each for each in code.co_consts if isinstance(each, str) and each.isidentifier()}
    attributes |= {name for each in code.co_consts if isinstance(each, tuple) for name in each if isinstance(name, str)}
    uses: dict[str, set[Any]] = defaultdict(set, {name: {ANY} for name in attributes})
    scope: set[str] = set()
    imports, reflects = set(), False
    for index, step in enumerate(steps):
        kind, name = step.opname, step.argval
        if kind == "IMPORT_NAME":
            imports |= {name, name.partition(".")[0]}
        elif step.opcode in dis.hasname:
            (scope if kind.endswith(("GLOBAL", "NAME")) else attributes).add(name)
            reflects |= name in _REFLECTION
            if name in ("getattr", "hasattr", "setattr"):
                reflects |= not _has_constant_name(steps, index)
        elif step.opcode not in (*dis.haslocal, *dis.hasfree) or kind in ("MAKE_CELL", "STORE_FAST", "LOAD_CLOSURE"):
            continue
        uses[name].add(_use(steps, index))
    if by_name := scope & {"globals", "locals", "eval"}:
        scope |= attributes
    narrow = tuple((name, frozenset(found)) for name, found in uses.items() if ANY not in found and not by_name)
    return Reader(tuple(sorted(attributes)), tuple(sorted(scope)), tuple(sorted(imports)), narrow, reflects)


def _parts(step: dis.Instruction) -> list[dis.Instruction]:
    """From Python 3.13 on, one instruction may load or store two variables."""
    kinds = re.findall("LOAD_FAST|STORE_FAST", step.opname)
    if len(kinds) < 2:
        return [step]
    return [step._replace(opname=kind, argval=name) for kind, name in zip(kinds, step.argval, strict=True)]


def _has_constant_name(steps: list[dis.Instruction], index: int) -> bool:
    """Whether the call that starts here is like `getattr(a.b, "name")`, with at most a simple third argument."""
    name = _end_of_path(steps, index + 1) + 1
    end = name + 1
    if end < len(steps) and steps[end].opname.startswith((*_VARIABLE_LOADS, *_CONSTANT_LOADS)):
        end = _end_of_path(steps, end) + 1
    return (
        end < len(steps) and (steps[name].opname, steps[end].opname) == ("LOAD_CONST", "CALL") and steps[end].argval > 1
    )


def _end_of_path(steps: list[dis.Instruction], start: int) -> int:
    """The last step of `a.b.c`."""
    while start + 2 < len(steps) and steps[start + 1].opname in _ATTRIBUTE_LOADS:
        start += 1
    return min(start, len(steps) - 2)


def _use(steps: list[dis.Instruction], index: int) -> Any:
    """What becomes of the value that this step loads."""
    if not steps[index].opname.startswith((*_ATTRIBUTE_LOADS, *_VARIABLE_LOADS)) or index + 2 >= len(steps):
        return ANY
    first, second = steps[index + 1 : index + 3]
    if first.opname in _ATTRIBUTE_LOADS:
        return ANY if first.argval in _REFLECTION else f".{first.argval}"
    if first.opname in _CONSTANT_LOADS and (second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"):
        return (first.argval,) if isinstance(first.argval, int | str) else ANY
    start = index
    while steps[start].opname in _ATTRIBUTE_LOADS:
        start -= 1
    loads = (*_ATTRIBUTE_LOADS, *_VARIABLE_LOADS, *_CONSTANT_LOADS)
    following = next(step for step in [*steps[index + 1 :], steps[-1]] if step is steps[-1] or step.opname not in loads)
    is_first_argument = steps[start].opname.startswith(_VARIABLE_LOADS) and steps[start - 1].argval in _TO_TENSOR
    return AS_TENSOR if is_first_argument and following.opname in ("CALL", "CALL_KW") else ANY
