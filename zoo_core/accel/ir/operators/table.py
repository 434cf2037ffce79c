"""The table of rules.

A rule takes `out`, PyTorch's own result as an array (or a list of them), for its shape and dtype only, and then the
operator's arguments with values in place of tensors. What it returns is cast and broadcast to match `out`. In-place
operators share the rule of their plain form. After its results, a rule gives the new value of any other argument that
the operator changes. If a rule raises, that one operator is called in PyTorch.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Out = np.ndarray
RULES: dict[str, Callable[..., Any]] = {}
_Rule = TypeVar("_Rule", bound=Callable[..., Any])


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def promoting(**functions: Callable[..., Any]) -> None:
    """Register elementwise rules that need no `out`. The first argument arrives in the dtype of the result."""
    for name, function in functions.items():
        RULES[name] = lambda out, x, *args, _function=function, **kwargs: _function(x.cast(out.dtype), *args, **kwargs)
