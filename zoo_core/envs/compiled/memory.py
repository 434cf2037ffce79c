"""The block of memory that holds one compiled environment, which Python and machine code both read and write."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from zoo_core.api import InputError

_WORD = 8
_NUMBERS = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}


class Field(NamedTuple):
    """State is held in the block itself. A table is held as its address and its shape, so `shape` is only zeros."""

    kind: Literal["state", "parameter", "table"]
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int


class Memory:
    """The block begins with the `state`, so that one copy restores it. Names with an underscore are the core's own."""

    def __init__(self, state: Mapping[str, Any], parameters: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        self.fields: dict[str, Field] = {}
        self._size = 0
        for name, value in state.items():
            self._add(name, "state", _checked(name, value))
        self.state_names, state_words = tuple(state), self._size // _WORD
        for name, value in parameters.items():
            array = _checked(name, value)
            self._add(name, "table" if array.ndim else "parameter", array)
        own = {**own, "_initial": np.zeros(state_words, np.int64)}
        for name, value in own.items():
            self._add(name, "state", np.asarray(value))
        self.fields["_state"] = self.fields["_initial"]._replace(offset=0)

        self._block = np.zeros(self._size // _WORD, np.int64)
        self.address: int = self._block.ctypes.data
        self.views = {name: self._view(field) for name, field in self.fields.items()}
        self._tables: dict[str, np.ndarray] = {}
        for name, value in {**state, **parameters, **own}.items():
            self[name] = value
        self["_initial"] = self["_state"]

    def __getitem__(self, name: str) -> Any:
        view = self._tables[name] if name in self._tables else self.views[name]
        return view if view.ndim else view.item()

    def __setitem__(self, name: str, value: Any) -> None:
        field, given = self.fields[name], np.asarray(value)
        fits = given.ndim == len(field.shape) if field.kind == "table" else given.shape == field.shape
        array = _converted(given, field.dtype) if fits else None
        if array is None:
            shape = f"in {len(field.shape)} dimensions" if field.kind == "table" else f"of shape {field.shape}"
            raise InputError(
                f"The environment's `{name}` holds {field.dtype} {shape}, so it cannot be {value!r:.100}. Declare "
                "it with a value of the kind that it is to hold, such as 1.0 for a real number."
            )
        if field.kind == "table":
            self._tables[name] = array
        self.views[name][...] = (array.ctypes.data, *array.shape) if field.kind == "table" else array

    def _add(self, name: str, kind: Any, array: np.ndarray) -> None:
        if kind == "table":
            self.fields[name] = Field(kind, array.dtype, (0,) * array.ndim, self._size)
            self._size += _WORD * (1 + array.ndim)
        else:
            self.fields[name] = Field(kind, array.dtype, array.shape, self._size)
            self._size += _WORD * math.ceil(array.nbytes / _WORD)

    def _view(self, field: Field) -> np.ndarray:
        if field.kind == "table":
            return np.ndarray(1 + len(field.shape), np.int64, self._block, field.offset)
        return np.ndarray(field.shape, field.dtype, self._block, field.offset)


def _checked(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal lengths
        array = np.asarray(None)
    if array.dtype.kind not in _NUMBERS:
        raise InputError(
            f"The environment's `{name}` is {value!r:.100}, but compiled code takes only numbers, flags and arrays of "
            "them. Turn it into one of those, or keep it as an ordinary attribute if only Python uses it."
        )
    if not array.ndim:
        return array.astype(_NUMBERS[array.dtype.kind])
    return array.astype(np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("="), copy=False)


def _converted(given: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """None if that would lose more than a real number's last digits."""
    if given.dtype.kind not in _NUMBERS:
        return None
    with np.errstate(invalid="ignore"):
        array = np.require(given, dtype, ["C", "A"])
    return array if dtype.kind == "f" or dtype == given.dtype or np.array_equal(array, given) else None
