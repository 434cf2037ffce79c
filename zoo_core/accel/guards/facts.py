"""Statements about Python objects, and their translation into one generated test."""

import ctypes
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, np.number, np.bool_)
MISSING = object()

# These versions count the changes of a dict in its fourth word (PEP 509). Others test each fact in full.
_HAS_STAMPS = (
    sys.implementation.name == "cpython"
    and sys.version_info < (3, 13)
    and sys.maxsize > 2**32
    and not sysconfig.get_config_var("Py_TRACE_REFS")
)
_WORD = 8


class Fact(NamedTuple):
    """`template` is an expression about `objects`. It is always one of our own, and holds nothing of the user's."""

    label: str
    template: str
    objects: tuple[Any, ...]
    stamp: int = 0
    """The address of a word, inside the first object, that changes before the fact can."""


def broken(facts: Iterable[Fact]) -> list[Fact]:
    """The facts that no longer hold."""
    return [fact for fact in facts if not _holds(fact)]


def _holds(fact: Fact) -> bool:
    try:
        return bool(_compile_template(fact.template)(*fact.objects))
    except Exception:  # What it speaks of is gone.
        return False


@cache
def _compile_template(template: str) -> Callable[..., Any]:
    return eval(f"lambda *v: {template.format(*[f'v[{index}]' for index in range(template.count('{') + 1)])}")


def equal(label: str, place: str, objects: tuple[Any, ...], value: Any, stamp: int = 0) -> Fact:
    """The expression `place` still gives `value`. An equal number or string will do, as a schedule may assign one."""
    if isinstance(value, PLAIN_TYPES) and not isinstance(value, bool | None):
        return Fact(label, f"((now := {place}) is {{}} or {{}}(now, {{}}))", (*objects, value, _alike, value), stamp)
    return Fact(label, f"{place} is {{}}", (*objects, value), stamp)


def _alike(now: Any, then: Any) -> bool:
    # As text, NaN equals itself and the two zeros differ.
    return type(now) is type(then) and ((now == then and bool(now)) or repr(now) == repr(then))


def type_stamp(item: Any) -> int:
    return id(item) + _WORD if _HAS_STAMPS else 0


def cell_stamp(cell: Any) -> int:
    return id(cell) + 2 * _WORD if _HAS_STAMPS else 0


def dict_stamp(holder: dict) -> int:
    return id(holder) + 3 * _WORD if _HAS_STAMPS else 0


def stamp_reader(stamps: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """`memory[indices]` reads all the stamps in one step, and no other word. Their objects must be kept alive."""
    start = min(stamps)
    words = ctypes.cast(start, ctypes.POINTER(ctypes.c_uint64))
    memory = np.ctypeslib.as_array(words, ((max(stamps) - start) // _WORD + 1,))
    memory.flags.writeable = False
    return memory, (np.array(stamps, np.intp) - start) // _WORD


def compile_test(facts: Iterable[Fact], otherwise: Callable[[], bool] = bool) -> Callable[[], bool]:
    """A function that gives True if all the facts hold, and `otherwise()` if not."""
    objects: list[Any] = [otherwise]
    terms = []
    for fact in facts:
        terms.append(fact.template.format(*[f"v{len(objects) + index}" for index in range(len(fact.objects))]))
        objects += fact.objects
    source = " and ".join(terms) or "True"
    names = {f"v{index}": item for index, item in enumerate(objects)}
    exec(f"def test():\n try:\n  if {source}: return True\n except Exception: pass\n return v0()", names)
    return names["test"]
