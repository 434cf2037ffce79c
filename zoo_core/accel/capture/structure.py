"""Takes nested arguments and results apart into arrays, and puts them together again."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor

from zoo_core.api import InputError

ARRAY_TYPES = (np.ndarray, np.generic, Tensor)
_CONSTANT_TYPES = (type(None), bool, int, float, str)


def flatten(tree: Any, leaves: list[Any]) -> tuple[Any, ...]:
    """Append the arrays in `tree` to `leaves`, and return everything else about it: nesting, shapes and constants."""
    if isinstance(tree, ARRAY_TYPES):
        leaves.append(tree)
        return tree.shape, tree.dtype
    if isinstance(tree, _CONSTANT_TYPES):
        return type(tree), tree.hex() if isinstance(tree, float) else tree  # NaN equals itself; the zeros differ.
    if isinstance(tree, tuple | list):
        return type(tree), *[flatten(item, leaves) for item in tree]
    if isinstance(tree, dict):
        return dict, *[(key, flatten(item, leaves)) for key, item in tree.items()]
    raise InputError(
        f"An accelerated function cannot take or return a {type(tree).__name__}. "
        "Use arrays, numbers, strings and None, or tuples, lists and dicts of them."
    )


def builder(tree: Any) -> Callable[[Iterator[Any]], Any]:
    """Return a function that makes a copy of `tree` with its arrays drawn from an iterator."""
    if isinstance(tree, ARRAY_TYPES):
        return next
    if isinstance(tree, dict):
        named = [(key, builder(item)) for key, item in tree.items()]
        return lambda leaves: {key: build(leaves) for key, build in named}
    if isinstance(tree, tuple | list):
        make = getattr(type(tree), "_make", type(tree))
        parts = [builder(item) for item in tree]
        return lambda leaves: make([build(leaves) for build in parts])
    return lambda leaves: tree


def copier(tree: Any) -> Callable[[Sequence[np.ndarray]], Any]:
    """Like `builder`, with copies of the arrays in a list. It is one generated expression, for speed."""
    scope: dict[str, Any] = {}
    numbers = count()

    def named(value: Any) -> str:
        scope[name := f"v{len(scope)}"] = value
        return name

    def source(item: Any) -> str:
        if isinstance(item, ARRAY_TYPES):
            return f"arrays[{next(numbers)}].copy()"
        if isinstance(item, dict):
            return "{" + "".join(f"{named(key)}: {source(value)}, " for key, value in item.items()) + "}"
        if not isinstance(item, tuple | list):
            return named(item)
        items = "(" + "".join(f"{source(each)}, " for each in item) + ")"
        return items if type(item) is tuple else f"{named(getattr(type(item), '_make', type(item)))}({items})"

    return eval(f"lambda arrays: {source(tree)}", scope)
