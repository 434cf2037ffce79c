"""The usual call of a trace as one generated function, since loops over its arguments take longer than it runs."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from zoo_core.accel.bursts.tape import WATCHED
from zoo_core.accel.capture.structure import Scope, flatten

Shortcut = Callable[[Any, Callable[..., Any]], Callable[..., Any]]
"""Given the trace that counts the calls, and the function that takes any other call, makes the function to call."""


def shortcut(
    example: tuple[Any, ...], inputs: Sequence[np.ndarray], ready: Callable[[], bool], finish: Callable[[], Any]
) -> Shortcut:
    """For arguments like `example`, if `ready()`: copy them to `inputs` and give `finish()`."""
    scope = Scope(__name__=__name__, ready=ready, finish=finish, watched=WATCHED)
    named, buffers, numbers = scope.name_for, iter(inputs), count()
    tests: list[str] = []
    copies: list[str] = []

    def match(place: str, item: Any) -> None:
        if item is None:
            tests.append(f"{place} is None")
            return
        name = f"a{next(numbers)}"
        tests.append(f"type({name} := {place}) is {named(type(item))}")
        if isinstance(item, dict):
            tests.append(f"tuple({name}) == {named(tuple(item))}")
            for key, each in item.items():
                match(f"{name}[{named(key)}]", each)
        elif isinstance(item, tuple | list):
            tests.append(f"len({name}) == {len(item)}")
            for index, each in enumerate(item):
                match(f"{name}[{index}]", each)
        elif hasattr(item, "shape"):
            if not isinstance(item, np.generic):  # A scalar's type says it all.
                tests.append(f"{name}.shape == {named(item.shape)} and {name}.dtype is {named(item.dtype)}")
            source = name if isinstance(item, np.ndarray | np.generic) else f"{name}.numpy(force=True)"
            copies.append(f"{named(next(buffers))}[...] = {source}")
        else:
            tests.append(f"{named(flatten)}({name}, None) == {named(flatten(item, []))}")

    for position, argument in enumerate(example):
        match(f"args[{position}]", argument)
    condition = " and ".join(["not watched", f"len(args) == {len(example)}", *tests, "ready()"])
    # No check is due unless the next count is a power of two. An error comes up again in `other`, which deals with it.
    exec(
        f"""
def bind(trace, other):
    def call(*args):
        try:
            if (calls := trace.calls) & (calls + 1) and {condition}:
                {"; ".join([*copies, "result = finish()"])}
                trace.calls = calls + 1
                return result
        except Exception:
            pass
        return other(*args)
    return call
""",
        scope.names,
    )
    return scope.names["bind"]
