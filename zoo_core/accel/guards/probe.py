"""Watches one call in plain PyTorch, to learn which Python state it reads and whether it changes any."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from zoo_core.accel.guards.bytecode import Reader, reader_of
from zoo_core.accel.guards.facts import Fact, broken
from zoo_core.accel.guards.survey import Survey, is_library, unchanged
from zoo_core.accel.torch_internals import GLOBAL_HOOKS, MODULE_CALLS, MODULE_HOOKS

_MODULE_CALL = Reader(attributes=("forward", *MODULE_HOOKS), globals=GLOBAL_HOOKS)
_OUTSIDE_WORLD = {"time", "posix", "nt", "io", "_io", "_socket", "_random", "select", "_sqlite3", "_queue"}
_OUTSIDE_CALLS = {"print", "input", "open", "start_new_thread", "start_joinable_thread"}
_OUTSIDE_CALLS |= {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_STANDARD = sys.stdlib_module_names | {"typing_extensions"}  # which puts functions of its own into `typing`
_SEEDING = {"manual_seed", "seed", "set_state"}
_USER, _LIBRARY, _IGNORED, _IMPORTING = range(4)


class Probe:
    """A context around one call of `fn`. Afterwards, `obstacle` says why a trace cannot stand in for it, if so.

    The interpreter reports each Python function as it starts. All that the function can reach through the names in
    its code is noted then. If a note is no longer true at the end, the call has changed that state.
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.facts: list[Fact] = []
        self.shared_arrays: list[np.ndarray] = []
        self.tensors: list[torch.Tensor] = []
        self.obstacle = ""
        self.only_cached = False
        """Whether all that the call changed was to fill in a `cached_property`, so that it is safe to repeat."""
        self.ignored: set[tuple[int, str]] = set()
        """Attributes to leave out, each by the id of its object's `__dict__` and its name."""
        self.is_noting = False
        self._cached: set[tuple[int, int]] = set()
        self._survey = Survey()
        self._survey.visit(fn, Reader(), "the function", lasting=True)
        self._survey.visit(torch.default_generator, Reader(), "the generator", lasting=True)
        self._frames: list[tuple[int, Reader | None]] = []
        self._torch_state: list[tuple[Any, Any]] = []

    def __enter__(self) -> "Probe":
        # A collection runs finalisers and callbacks at chance moments, and they are no part of the function.
        self._collects = gc.isenabled()
        gc.disable()
        self._profiler: Any = sys.getprofile()
        sys.setprofile(self._observe)
        return self

    def __exit__(self, *error: object) -> None:
        if sys.getprofile() != self._observe:
            self.obstacle = self.obstacle or "could not be watched to its end"
        sys.setprofile(self._profiler if callable(self._profiler) else None)
        if self._collects:
            gc.enable()
        if hasattr(self._profiler, "enable"):  # cProfile's hook is not a Python function.
            self._profiler.enable()
        survey, lasting = self._survey, self._survey.lasting()
        self.facts = [fact for owner in lasting for key, fact in survey.facts[owner].items() if key not in self.ignored]
        self.shared_arrays = _of(lasting, survey.shared_arrays)
        self.tensors = _of(lasting, survey.tensors)
        self._torch_state = _of(lasting, survey.torch_state)
        if not self.obstacle and (changed := broken(self.facts + _of(lasting, survey.call_facts))):
            self.only_cached = all(tuple(map(id, fact.objects)) in self._cached for fact in changed)
            self.obstacle = f"changes Python state (`{changed[0].label}`); make that change outside"
        self.obstacle = self.obstacle or next(iter(_of(lasting, survey.obstacles)), "")
        del self._survey

    @contextmanager
    def allowing_draws(self) -> Iterator[None]:
        """What is drawn from random generators inside does not count as a change."""
        facts = self._survey.call_facts
        intact = {owner: fact for owner, fact in facts.items() if not broken([fact])}
        try:
            yield
        finally:
            for owner, fact in intact.items():
                facts[owner] = unchanged(fact.label, *fact.objects[:2])

    def swap_torch_state(self) -> None:
        """Undo what the call did to tensors and PyTorch's generators, so that a trace can do it. Again, to redo it."""
        earlier = self._torch_state
        self._torch_state = [
            (each, each.get_state() if isinstance(each, torch.Generator) else each.clone()) for each, _ in earlier
        ]
        # Where two tensors share a storage, the first copy made is the true one.
        for (each, copy), (_, now) in reversed(list(zip(earlier, self._torch_state, strict=True))):
            if isinstance(each, torch.Generator):
                each.set_state(copy)
            elif each.nbytes() == copy.nbytes() and not torch.equal(_as_bytes(now), _as_bytes(copy)):
                each.copy_(copy)

    def _observe(self, frame: FrameType, event: str, arg: Any) -> None:
        if self.obstacle:
            return
        self.is_noting = True
        try:
            if event == "call":
                self._start(frame)
            elif event == "return" and self._frames:
                self._finish(frame, arg)
            elif event == "c_call" and self._frames:
                self._call_builtin(arg, self._frames[-1][0])
        except Exception as error:  # An odd object must not break the user's call.
            self.obstacle = self.obstacle or f"cannot be watched ({error})"
        self.is_noting = False

    def _start(self, frame: FrameType) -> None:
        caller = self._frames[-1][0] if self._frames else _IGNORED
        module, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        role = _role(module, caller)
        self._frames.append((role, None))
        if role in (_IGNORED, _IMPORTING):
            return
        self._survey.start(frame.f_code)
        variables, reader = frame.f_locals, reader_of(frame.f_code)
        if frame.f_code is cached_property.__get__.__code__ and variables["instance"] is not None:
            self._cached.add((id(vars(variables["instance"])), id(sys.intern(variables["self"].attrname))))
            self._survey.visit(variables["self"], Reader(attributes=("func",)), "self")
            return
        if module == "torch.autograd" and name == "backward":
            self.obstacle = "calls backward(); use `accel.gradient`"
        if module == nn.Module.__module__ and name in MODULE_CALLS:
            self._survey.visit_globals(frame.f_globals, _MODULE_CALL)
            self._survey.visit(variables["self"], _MODULE_CALL, type(variables["self"]).__name__)
            return
        if module == nn.Module.__module__ and name in ("__getattr__", "__setattr__"):
            self._survey.visit(variables["self"], Reader(attributes=(variables["name"],)), "self")
            return
        self._frames[-1] = role, reader
        if role == _USER:
            self._survey.visit_globals(frame.f_globals, reader)
        for label, item in list(variables.items()):
            self._survey.visit(item, reader, label)

    def _finish(self, frame: FrameType, result: Any) -> None:
        role, reader = self._frames.pop()
        if reader and role == _USER:  # For objects that reached it inside a container that a callee filled.
            for label, item in list(frame.f_locals.items()):
                self._survey.visit(item, reader, label)
        if self._frames and (caller := self._frames[-1][1]):
            self._survey.visit(result, caller, f"{frame.f_code.co_name}()")

    def _call_builtin(self, fn: Any, role: int) -> None:
        owner = getattr(fn, "__self__", None)
        if role != _IMPORTING and isinstance(owner, torch.Generator) and fn.__name__ in _SEEDING:
            self.obstacle = "seeds a generator; do that outside"
        module = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
        if role == _USER and (module in _OUTSIDE_WORLD or fn.__qualname__ in _OUTSIDE_CALLS):
            self.obstacle = self.obstacle or f"calls {fn.__qualname__}(), which a trace would skip; do that outside"


def _role(module: str, caller: int) -> int:
    if caller == _IMPORTING or module.startswith(("importlib._bootstrap", "_frozen_importlib")):
        return _IMPORTING
    if module.startswith("zoo_core.accel."):
        return _IGNORED
    if is_library(module):
        return _LIBRARY
    if module.partition(".")[0] in _STANDARD and caller != _USER:
        return _IGNORED  # A library's own bookkeeping.
    return _USER


def _of(owners: list[int], table: dict[int, Any]) -> list[Any]:
    """The entries of these owners, in the order in which they were made."""
    wanted = set(owners)
    return [entry for owner, entry in table.items() if owner in wanted]


def _as_bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)
