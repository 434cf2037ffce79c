"""Records the steps of one update without running them.

The update is called with slots in place of its data. A step writes its machine code to the tape and gives more slots.
Nothing else can look inside a slot, so no Python branch or sum can depend on data that changes from turn to turn.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from zoo_core.accel.codegen.assembly import Function
from zoo_core.accel.guards import Probe
from zoo_core.accel.guards.survey import is_library

_Step = TypeVar("_Step", bound=Callable[..., Any])
Address = Callable[[Any], str]
"""Gives a register that holds the address of an array's data, or an address that is given as an integer."""


class NotCompilable(BaseException):
    """Abandons a recording. Not an Exception, so that the update cannot swallow it."""


class Slot:
    """Stands for an array, or with `is_number` a Python number, whose contents exist only while a burst runs."""

    __slots__ = ("buffer", "is_number")

    def __init__(self, buffer: np.ndarray, is_number: bool = False) -> None:
        self.buffer, self.is_number = buffer, is_number

    def __getitem__(self, index: int) -> "Slot":
        if type(index) is not int:
            self._refuse()
        return Slot(self.buffer[index, ...])

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotCompilable("computes with the result of a step in Python")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this, and must not send the update down another branch than its data would."""
        return Slot if is_library(sys._getframe(1).f_globals.get("__name__")) else self._refuse()


_BINARY = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
_CONVERSIONS = ["bool", "int", "float", "index", "array", "format", "str", "iter"]
_OTHER = ["len", "neg", "abs", "round", "eq", "ne", "lt", "le", "gt", "ge", "getattr", "setitem"]
for _name in [*_CONVERSIONS, *_OTHER, *_BINARY, *[f"r{each}" for each in _BINARY]]:
    setattr(Slot, f"__{_name}__", Slot._refuse)


class Hidden(Slot):
    """Stands in an attribute that only `current` and `advance` may read. No step takes it."""


class Instruction(NamedTuple):
    """`emit` may give a status, which is not 0 if the step failed. `explain` then raises what Python would have."""

    emit: Callable[[Function, Address], str | None]
    explain: Callable[[], Any] | None = None


class Branch(NamedTuple):
    """If `condition` holds, run `body`, or with no body end the burst."""

    condition: Callable[[Function, Address], str]
    body: list["Instruction | Branch"] | None


class Tape:
    def __init__(self, seen: set[Any]) -> None:
        self.seen = seen
        self.instructions: list[Instruction | Branch] = []
        self.traces: list[Any] = []
        self.parameters: list[Any] = []
        """The `FlatParameters` that the steps took to be in order."""
        self.attributes: list[tuple[Any, str]] = []
        """What the steps took for constants."""
        self.loads: list[tuple[np.ndarray, Any, str]] = []
        """Cells to fill from attributes before each burst."""
        self.counters: dict[tuple[int, str], tuple[np.ndarray, Any, str]] = {}
        """Cells that are also written back after it."""
        self.in_step = False

    def add(self, emit: Callable[[Function, Address], str | None], explain: Callable[[], Any] | None = None) -> None:
        if not self.in_step:
            raise NotCompilable("does a part of a step's work outside a step")
        self.instructions.append(Instruction(emit, explain))


class Rehearsal:
    """A real turn, watched to learn whether the update changes anything in Python outside its steps."""

    def __init__(self, probe: Probe, seen: set[Any]) -> None:
        self.probe = probe
        self.variables: list[tuple[dict[str, Any], str]] = []
        """The attributes that were named to `current` and `advance`."""
        self.seen = seen
        """The code of the occasional actions that have run while watched."""
        self.waiting: list[tuple[int, int]] = []
        """For each of the others, how many turns it is until it runs, and its period."""

    def note_variable(self, owner: Any, name: str) -> None:
        if name in (holder := getattr(owner, "__dict__", {})):
            self.variables.append((holder, name))
            self.probe.ignored.add((id(holder), name))


WATCHED: dict[int, Tape | Rehearsal] = {}
"""The threads whose update is being watched."""


def recording() -> Tape | None:
    return watch if WATCHED and type(watch := WATCHED.get(get_ident())) is Tape else None


@contextmanager
def watching(watch: Tape | Rehearsal) -> Iterator[None]:
    WATCHED[get_ident()] = watch
    try:
        yield
    finally:
        del WATCHED[get_ident()]


def burst_step(function: _Step) -> _Step:
    """Lets a function be a step of a burst. It must do all its work on data through `launch`, `assign` and their kin.

    When recorded, it gets buffers in place of slots, and each array that it returns becomes a slot.
    """

    @functools.wraps(function)
    def step(*args: Any, **kwargs: Any) -> Any:
        return unwatched(function, args, kwargs) if WATCHED else function(*args, **kwargs)

    step.is_burst_step = True  # type: ignore[attr-defined]
    return cast(_Step, step)


def unwatched(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
    """Call a step. What it changes is the burst's own work, and no side effect of the update."""
    watch = WATCHED.get(thread := get_ident())
    if watch is None or (isinstance(watch, Tape) and watch.in_step):
        return function(*args, **kwargs)
    hook = sys.getprofile()
    sys.setprofile(None)
    try:
        if isinstance(watch, Rehearsal):
            del WATCHED[thread]
            with watch.probe.allowing_draws():
                return function(*args, **kwargs)
        watch.in_step = True
        try:
            result = function(*map_leaves(_buffer, args), **map_leaves(_buffer, kwargs))
        finally:
            watch.in_step = False
        return map_leaves(lambda leaf: Slot(leaf) if isinstance(leaf, np.ndarray) else leaf, result)
    finally:
        WATCHED[thread] = watch
        sys.setprofile(hook)


def depends_on(owner: Any, *names: str) -> None:
    """In a step: the burst must be recorded again if one of these attributes is given another value."""
    if tape := recording():
        tape.attributes += [(owner, name) for name in names]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(type(tree), "_make", type(tree))([map_leaves(change, item) for item in tree])
    return change(tree)


def _buffer(leaf: Any) -> Any:
    return leaf.buffer if type(leaf) is Slot else leaf
