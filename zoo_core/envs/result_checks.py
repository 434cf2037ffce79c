"""Checks what an environment returns against its spaces and Gymnasium's types. Harmless other forms pass."""

from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from zoo_core.envs.spaces import KeyPath, name_of

_LARGEST = float(np.finfo(np.float32).max)
_FLAGS = (bool, np.bool_)
_NUMBERS = (float, int, np.floating, np.integer)
_STEP = "(observation, reward, terminated, truncated, info)"
_BOUND_SLACK = 1e-3
_FEW_NUMBERS = 32


class Misfit(Exception):
    """`what` completes "The environment gave ...", and `remedy` is a sentence."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__(what, remedy)
        self.what, self.remedy = what, remedy

    def __str__(self) -> str:
        return f"{self.what}. {self.remedy}"


class ResultCheck:
    """Raises `Misfit`. The usual forms cost a few comparisons, and only the others are looked into."""

    def __init__(self, space: spaces.Space) -> None:
        self._leaves = [_Leaf(path, leaf) for path, leaf in _array_leaves(space, ())]
        self._shape: Any = space.shape if isinstance(space, spaces.Box) else None
        self._dtype: Any = space.dtype

    def reset(self, result: Any) -> tuple[Any, Mapping[str, Any]]:
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise Misfit(f"{_shown(result)} from reset()", "Return (observation, info) on every path.")
        observation, info = result
        if not (type(observation) is ndarray and observation.shape == self._shape and observation.dtype == self._dtype):
            self._observation(observation)
        return observation, info if type(info) is dict else _info(info)

    def step(self, result: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        """The result, with its reward a float, its flags bools and its info a mapping."""
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            if isinstance(result, Misfit):  # what a check beneath the preprocessors raised in place of a result
                raise result from None
            raise Misfit(f"{_shown(result)} from step()", f"Return {_STEP} on every path.") from None
        if not (type(observation) is ndarray and observation.shape == self._shape and observation.dtype == self._dtype):
            self._observation(observation)
        if type(reward) is not float:
            reward = float(reward) if isinstance(reward, _NUMBERS) else _reward(reward)
        if not -_LARGEST <= reward <= _LARGEST:
            if isfinite(reward):
                raise Misfit(f"a reward of {reward:g}, too large for float32", "Scale it down.")
            raise Misfit("a reward that is NaN or infinite", "Look for a division by zero or the logarithm of zero.")
        if terminated is not False:
            terminated = _flag("terminated", terminated)
        if truncated is not False:
            truncated = _flag("truncated", truncated)
        return observation, reward, terminated, truncated, info if type(info) is dict else _info(info)

    def out_of_bounds(self, observation: Any) -> str | None:
        """For an observation that has passed: what in it lies well outside its bounds, if anything."""
        return next(filter(None, (leaf.out_of_bounds(observation) for leaf in self._leaves)), None)

    def _observation(self, observation: Any) -> None:
        for leaf in self._leaves:
            leaf.check(observation)


class _Leaf:
    def __init__(self, path: KeyPath, space: Any) -> None:
        self._path, self._space = path, space
        self._shape, self._dtype = space.shape, np.dtype(space.dtype)
        self._sides = _long_sides(space.shape)
        self._name = f"the part {name_of(path)!r}" if path else "it"
        self._plain = () if space.shape or isinstance(space, spaces.Box) else (int, self._dtype.type)
        few = isinstance(space, spaces.Box) and space.low.size <= _FEW_NUMBERS
        self._bounds = list(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)) if few else []

    def check(self, observation: Any) -> None:
        value = self._find(observation) if self._path else observation
        if type(value) in self._plain:
            return
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._misfit(f"is no array ({error})", "Return a NumPy array of the space's shape.") from error
        if array.dtype.kind not in "biuf":
            array = self._as_numbers(value, array)
        # Axes of length 1 change no element's place. Any other reshaping, or broadcasting, would hide a slip.
        if array.shape != self._shape and _long_sides(array.shape) != self._sides:
            transposed = sorted(array.shape) == sorted(self._shape)
            remedy = f"{'Transpose it' if transposed else 'Return that shape'}, or correct `observation_space`."
            raise self._misfit(f"has shape {array.shape}, not {self._shape}", remedy)
        if self._dtype.kind != "f" and array.dtype != self._dtype and not np.can_cast(array.dtype, self._dtype):
            with np.errstate(invalid="ignore"):
                changed = array.astype(self._dtype) != array
            if changed.any():
                raise self._misfit(
                    f"holds {array[changed].flat[0]:g}, which is no {self._dtype}",
                    f"Return whole numbers that {self._dtype} can hold, or declare a Box of float32.",
                )

    def out_of_bounds(self, observation: Any) -> str | None:
        space = self._space
        if not isinstance(space, spaces.Box | spaces.MultiBinary):
            return None
        value = self._find(observation)
        if self._bounds and type(value) is ndarray:  # For a few numbers, Python is quicker than NumPy.
            pairs = zip(value.ravel().tolist(), self._bounds, strict=True)
            if all(low <= number <= high for number, (low, high) in pairs):
                return None
        array = np.asarray(value, np.float64).reshape(self._shape)
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, 1)
        outside = (array < low) | (array > high)
        if not outside.any():
            return None
        values, low, high = (np.broadcast_to(each, self._shape)[outside].astype(float) for each in (array, low, high))
        excess = np.maximum(low - values, values - high) / np.maximum(np.abs(values), 1)
        if excess[worst := excess.argmax()] < _BOUND_SLACK:
            return None
        where = f" in {name_of(self._path)!r}" if self._path else ""
        return f"{values[worst]:g}{where}, outside its bounds of {low[worst]:g} to {high[worst]:g}"

    def _find(self, observation: Any) -> Any:
        try:
            for key in self._path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise self._misfit("is missing", "Return every part of `observation_space` at every step.") from None
        return observation

    def _as_numbers(self, value: Any, array: np.ndarray) -> np.ndarray:
        if array.dtype == object and all(isinstance(each, (*_NUMBERS, np.bool_)) for each in array.flat):
            return array.astype(np.float64)
        raise self._misfit(f"is {_shown(value)}, not numbers", "Return a NumPy array of real numbers.")

    def _misfit(self, problem: str, remedy: str) -> Misfit:
        return Misfit(f"an observation that does not fit its space: {self._name} {problem}", remedy)


def _array_leaves(space: spaces.Space, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    """Other kinds of leaf are passed over, since a preprocessor may drop them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _array_leaves(child, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space


def _long_sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def _single_number(value: Any) -> float | None:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return None
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None


def _reward(value: Any) -> float:
    if (number := _single_number(value)) is not None:
        return number
    if hasattr(value, "__float__") and not getattr(value, "shape", ()) and not np.iscomplexobj(value):
        return float(value)  # a Decimal or a Fraction
    raise Misfit(f"the reward {_shown(value)}", "Return a single float.")


def _flag(name: str, value: Any) -> bool:
    if isinstance(value, _FLAGS):
        return bool(value)
    if (number := _single_number(value)) in (0, 1):
        return bool(number)
    raise Misfit(f"{_shown(value)} for `{name}`", f"Return True or False, in the order {_STEP}.")


def _info(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    if value is None or (isinstance(value, str | list | tuple) and not value):
        return {}
    raise Misfit(f"{_shown(value)} for `info`", "Return a dict, which may be empty.")


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)} values"
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."
