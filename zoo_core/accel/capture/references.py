"""Finds what a function can reach: its closure, its globals, its `self`, and what those hold."""

import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor, nn

PLAIN_TYPES = (type(None), bool, int, float, str, np.generic)
_MAX_OBJECTS, _MAX_ITEMS = 5_000, 256
_MODULE_CONTENTS = {"_modules", "_parameters", "_buffers"}


@dataclass(eq=False)
class Link:
    """`holder[key] is item`, and the link through which `holder` was reached."""

    holder: Any
    key: Any
    item: Any
    parent: "Link | None"


def names_in(fn: Any) -> set[str]:
    """The attributes, globals, closure variables and string keys that the code of a function or module mentions."""
    fn = fn.func if isinstance(fn, partial) else fn
    pending = [getattr(fn.forward if isinstance(fn, nn.Module) else fn, "__code__", None)]
    names: set[str] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, types.CodeType):
            pending += [*item.co_names, *item.co_freevars, *item.co_consts]
        elif isinstance(item, str):
            names.add(item)
    return names


def explore(fn: Any) -> Iterator[Link]:
    """The references within reach of `fn`, up to a budget."""
    seen = {id(fn)}
    queue: deque[tuple[Any, Link | None]] = deque([(fn, None)])
    while queue and len(seen) < _MAX_OBJECTS:
        owner, parent = queue.popleft()
        for holder, key, item in list(islice(_references(owner), _MAX_ITEMS)):
            link = Link(holder, key, item, parent)
            yield link
            if id(item) not in seen and _worth_opening(item):
                seen.add(id(item))
                # Networks go first, so that a large neighbour cannot use up the budget.
                urgent = isinstance(item, nn.Module) or (isinstance(owner, nn.Module) and key in _MODULE_CONTENTS)
                (queue.appendleft if urgent else queue.append)((item, link))


def _worth_opening(item: Any) -> bool:
    if isinstance(item, (*PLAIN_TYPES, Tensor, type, types.ModuleType)):
        return False
    # The function's owner usually holds its traces too, and they change for reasons of their own.
    # A numba kernel leads to hundreds of the compiler's own settings, each of which would be tested on every call.
    # Some C types, such as Box2D's, have no module.
    return not str(getattr(type(item), "__module__", "")).startswith(("zoo_core.accel.", "numba."))


def _references(owner: Any) -> Iterator[tuple[Any, Any, Any]]:
    if isinstance(owner, types.MethodType):
        owner = (owner.__self__, owner.__func__)
    elif isinstance(owner, partial):
        owner = (owner.func, owner.args, owner.keywords)
    if isinstance(owner, types.FunctionType):
        for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            with suppress(ValueError):  # A variable that is not yet assigned.
                yield cell, name, cell.cell_contents
        scope = owner.__globals__
        for name in sorted(names_in(owner) & scope.keys()):
            # Functions from other files would lead through every library.
            if getattr(scope[name], "__globals__", scope) is scope:
                yield scope, name, scope[name]
    elif isinstance(owner, tuple | list):
        yield from ((owner, index, item) for index, item in enumerate(owner))
    elif isinstance(holder := owner if isinstance(owner, dict) else getattr(owner, "__dict__", None), dict):
        yield from ((holder, key, item) for key, item in holder.items())
