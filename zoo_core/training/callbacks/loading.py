"""Makes a run's callbacks from names, `file.py:name`, classes and objects."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from zoo_core.api import Callback, InputError, ZooError, unknown
from zoo_core.registry import references
from zoo_core.registry.text import parse_call

_HOOKS = ("on_start", "on_step", "on_evaluation", "on_end")


def build_callbacks(wanted: Sequence[Any]) -> dict[str, Callback]:
    """By the name under which a checkpoint has each one's state: its class's, numbered if there are several."""
    callbacks: dict[str, Callback] = {}
    for callback in map(_build, wanted):
        name = type(callback).__name__
        count = sum(type(other).__name__ == name for other in callbacks.values())
        callbacks[f"{name} {count + 1}" if count else name] = callback
    return callbacks


def _build(reference: Any) -> Callback:
    is_text = isinstance(reference, str) and not references.is_placeholder(reference)
    name, arguments = parse_call(reference) if is_text else (reference, {})
    callback, shown = references.find_target("callback", name), references.short_name(name)
    if isinstance(callback, Callback):
        if arguments:
            raise InputError(f"{shown} is a callback already, and takes no arguments. Name its class instead.")
        if is_text:  # a file is loaded once, and may serve many runs
            callback = copy.deepcopy(callback)
    elif callable(callback) and (not isinstance(callback, type) or issubclass(callback, Callback)):
        try:
            callback = callback(**arguments)
        except ZooError:
            raise
        except Exception as error:
            raise InputError(
                f"The callback {shown} could not be made: {type(error).__name__}: {error}. Give a subclass of "
                "zoo_core.api.Callback, with its arguments as in NAME(key=value)."
            ) from error
    if not isinstance(callback, Callback):
        raise InputError(f"{shown} is not a callback. Subclass zoo_core.api.Callback.")
    _check_hooks(callback, shown)
    return callback


def _check_hooks(callback: Callback, shown: str) -> None:
    """A misspelt hook would never be called."""
    if not any(getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook) for hook in _HOOKS):
        for name in (name for name in dir(callback) if name.lstrip("_").startswith("on_") and name not in _HOOKS):
            raise unknown(f"hook of {shown}:", name, _HOOKS)
        raise InputError(f"The callback {shown} does nothing. Define one of {', '.join(_HOOKS)}.")
    for hook in _HOOKS:
        try:
            inspect.signature(getattr(callback, hook)).bind(None)
        except TypeError:
            raise InputError(f"{shown}.{hook} has other arguments than it is given. Write {hook}(self, run).") from None
    if isinstance(callback.saved, str) or any(not hasattr(callback, name) for name in callback.saved):
        raise InputError(f"{shown}.saved should be a tuple of the names of attributes that are set in __init__.")
