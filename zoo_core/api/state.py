"""Saving and restoring an object's attributes, so that no class writes that code itself."""

import copy
import random
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any, ClassVar

from zoo_core.api.errors import InputError

_OBJECTS = "<objects>"
"""Marks a container whose items cannot be rebuilt from their state alone."""


class StateMisfitError(InputError):
    """A saved container of objects has other items than the new one."""


class Stateful:
    """Gives a class `state_dict` and `load_state_dict`. Name in `saved` the attributes that change while training.

    Each may be anything with `state_dict` and `load_state_dict`; a generator of NumPy, PyTorch or `random`; an array,
    a tensor or a parameter; a number, text or None; or a list, tuple, deque or dict of any of these. All but plain data
    are restored in place, so optimisers and compiled functions keep their hold on them. An array whose shape or dtype
    has changed since `__init__` is replaced. A named tuple inside a list or a deque comes back as a plain tuple.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    """The names of the attributes to save. A subclass that sets this replaces the names of its base class."""
    also_saved: ClassVar[tuple[str, ...]] = ()
    """More names, which add to those of the base classes. An older checkpoint may lack them."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state. It shares memory with the live object, so write it out before training goes on."""
        return {name: _state_of(getattr(self, name)) for name in (*self.saved, *_also_saved(self))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        filled: dict[int, Any] = {}
        for name in dict.fromkeys((*self.saved, *(name for name in _also_saved(self) if name in state))):
            current, value = getattr(self, name), state[name]
            # Two attributes may begin as one array, as after `self.best = self.mean`, and part ways later.
            parted = id(current) in filled and _is_plain_array(current) and not _same_array(current, value)
            if (restored := _beside(current, value) if parted else _restored(current, value, name)) is current:
                filled[id(current)] = current
            else:
                setattr(self, name, restored)


def _also_saved(owner: Stateful) -> list[str]:
    """A private name is absent from a subclass that never calls its base's `__init__`."""
    names = (name for cls in reversed(type(owner).__mro__) for name in vars(cls).get("also_saved", ()))
    return [name for name in names if not name.startswith("_") or hasattr(owner, name)]


def _is_torch_generator(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Generator)


def _state_of(value: Any) -> Any:
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if hasattr(value, "bit_generator"):
        return value.bit_generator.state
    if _is_torch_generator(value):
        return value.get_state()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, dict):
        items: Any = {key: _state_of(item) for key, item in value.items()}
    elif isinstance(value, deque):
        items = deque(map(_state_of, value), value.maxlen)
    elif isinstance(value, list | tuple):
        items = (tuple if isinstance(value, tuple) else list)(map(_state_of, value))
    else:
        return value
    return {_OBJECTS: items} if _holds_objects(value) else items


def _restored(current: Any, value: Any, name: str) -> Any:
    """`current` with the saved state put into it, or the plain data that takes its place."""
    if isinstance(value, dict) and list(value) == [_OBJECTS]:
        value = value[_OBJECTS]
        if not _holds_objects(current):
            raise _misfit(name, len(value), "none")
    if hasattr(current, "load_state_dict"):
        current.load_state_dict(value)
    elif hasattr(current, "bit_generator"):
        current.bit_generator.state = value
    elif _is_torch_generator(current):
        current.set_state(value.clone())
    elif isinstance(current, random.Random):
        current.setstate(value)
    elif hasattr(current, "copy_") and (current.requires_grad or _fits(current, value)):
        current.detach().copy_(value)
    elif getattr(current, "ndim", 0) and _fits(current, value):
        current[...] = value
    elif isinstance(current, dict) and isinstance(value, dict):
        return _restored_dict(current, value, name)
    elif isinstance(current, list | deque | tuple) and isinstance(value, list | deque | tuple):
        return _restored_sequence(current, value, name)
    else:
        return _beside(current, value)
    return current


def _is_plain_array(value: Any) -> bool:
    return hasattr(value, "shape") and not _holds_objects(value)


def _fits(array: Any, value: Any) -> bool:
    """Copying into another dtype would round, as when zeros of float32 have since become sums in float64."""
    return hasattr(value, "shape") and (value.shape, str(value.dtype)) == (array.shape, str(array.dtype))


def _same_array(array: Any, value: Any) -> bool:
    return _fits(array, value) and bool((array == _beside(array, value)).all())


def _beside(current: Any, value: Any) -> Any:
    """A tensor that replaces another goes to the same device."""
    return value.to(current.device) if hasattr(current, "copy_") and hasattr(value, "copy_") else value


def _restored_dict(current: dict[Any, Any], value: dict[Any, Any], name: str) -> Any:
    if _holds_objects(current) and current.keys() != value.keys():
        raise _misfit(name, list(value), list(current))
    items = {key: _item(current.get(key), item, name) for key, item in value.items()}
    restored = copy.copy(current)  # keeps the type, and a defaultdict's factory
    restored.clear()
    for key, item in items.items():
        restored[key] = item
    return restored


def _restored_sequence(current: Any, value: Any, name: str) -> Any:
    if _holds_objects(current):
        if len(current) != len(value):
            raise _misfit(name, len(value), len(current))
        value = [_item(own, item, name) for own, item in zip(current, value, strict=True)]
    elif not isinstance(current, deque) and not (hasattr(current, "_make") and len(current) == len(value)):
        return value
    if isinstance(current, deque):
        current.clear()
        current.extend(value)
        return current
    return getattr(current, "_make", type(current))(value)


def _item(current: Any, value: Any, name: str) -> Any:
    """Arrays within a container are replaced, since several items may be one array, as in `[zeros] * 4`."""
    return _beside(current, value) if _is_plain_array(current) else _restored(current, value, name)


def _holds_objects(value: Any) -> bool:
    """Whether it is, or contains, something that saved data cannot stand in for."""
    if isinstance(value, dict | list | deque | tuple) and not hasattr(value, "state_dict"):
        return any(map(_holds_objects, value.values() if isinstance(value, dict) else value))
    is_generator = hasattr(value, "bit_generator") or _is_torch_generator(value) or isinstance(value, random.Random)
    return hasattr(value, "state_dict") or is_generator or (getattr(value, "requires_grad", False) and value.is_leaf)


def _misfit(name: str, saved: Any, own: Any) -> InputError:
    return StateMisfitError(
        f"The checkpoint's `{name}` has {saved} items, and a new trainer's has {own}. Modules and generators are "
        "restored in place, so make them all in __init__, or override load_state_dict() to make the missing ones."
    )
