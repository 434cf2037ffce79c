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


class Scope:
    """The globals of generated Python, whose source holds only our templates and numbered names."""

    def __init__(self, **names: Any) -> None:
        self.names = names

    def name_for(self, value: Any) -> str:
        self.names[name := f"v{len(self.names)}"] = value
        return name

    def source_of(self, tree: Any, leaf_source: Callable[[Any], str]) -> str:
        """An expression that builds the tuples, lists and dicts of `tree` around the expressions for its leaves."""
        if isinstance(tree, dict):
            pairs = (f"{self.name_for(key)}: {self.source_of(item, leaf_source)}, " for key, item in tree.items())
            return "{" + "".join(pairs) + "}"
        if not isinstance(tree, tuple | list):
            return leaf_source(tree)
        items = "(" + "".join(f"{self.source_of(item, leaf_source)}, " for item in tree) + ")"
        return items if type(tree) is tuple else f"{self.name_for(getattr(type(tree), '_make', type(tree)))}({items})"


def copier(tree: Any) -> Callable[[Sequence[np.ndarray]], Any]:
    """Like `builder`, with copies of the arrays in a list. It is one generated expression, for speed."""
    scope, numbers = Scope(), count()

    def leaf_source(leaf: Any) -> str:
        return f"arrays[{next(numbers)}].copy()" if isinstance(leaf, ARRAY_TYPES) else scope.name_for(leaf)

    return eval(f"lambda arrays: {scope.source_of(tree, leaf_source)}", scope.names)
