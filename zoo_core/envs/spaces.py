"""Walks Gymnasium spaces, and writes them as plain data for saved files."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from zoo_core.api import InputError

KeyPath = tuple[Any, ...]
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: spaces.Space, role: str, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every leaf with its keys. Dict keys are sorted, so equal spaces always give the same order."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], role, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, role, (*path, index))
    elif isinstance(space, _LEAVES):
        yield path, space
    else:
        where = f" at {name_of(path)!r}" if path else ""
        raise InputError(
            f"The {role} space has a {type(space).__name__}{where}, which is not supported. Wrap the environment so "
            "that it uses only Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict: --preprocess "
            "takes any wrapper, such as gymnasium.wrappers:FilterObservation(filter_keys=[...])."
        )


def name_of(path: KeyPath) -> str:
    return "/".join(map(str, path)) or "observation"


def choices_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The (first values, numbers of options) of a leaf that holds whole numbers, flattened."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.start], np.int64), np.array([space.n], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(np.int64).ravel(), space.nvec.astype(np.int64).ravel()
    low, high = (0, 1) if isinstance(space, spaces.MultiBinary) else (space.low, space.high)
    first = np.broadcast_to(low, space.shape).astype(np.int64).ravel()
    sizes = np.broadcast_to(high, space.shape).astype(np.float64).ravel() - first + 1
    return first, np.minimum(sizes, 2**62).astype(np.int64)


def to_data(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, to_data(space[key])] for key in sorted(space.spaces, key=str)]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "items": [to_data(child) for child in space.spaces]}
    common = {"shape": [int(side) for side in space.shape], "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **common, "low": _compact(space.low), "high": _compact(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **common}
    first, sizes = choices_of(space)
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"type": kind, **common, "start": first.tolist(), "sizes": sizes.tolist()}


def from_data(data: Mapping[str, Any]) -> spaces.Space:
    kind = data["type"]
    if kind == "Dict":
        return spaces.Dict([(key, from_data(child)) for key, child in data["items"]])
    if kind == "Tuple":
        return spaces.Tuple([from_data(child) for child in data["items"]])
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
    if kind == "Box":
        low, high = (np.resize(np.array(data[side], dtype), shape) for side in ("low", "high"))
        return spaces.Box(low, high, shape, dtype.type)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    if kind == "Discrete":
        return spaces.Discrete(data["sizes"][0], start=data["start"][0], dtype=dtype.type)
    return spaces.MultiDiscrete(np.reshape(data["sizes"], shape), dtype.type, start=np.reshape(data["start"], shape))


def _compact(bound: np.ndarray) -> list[Any]:
    flat = bound.ravel()
    return list((flat[:1] if (flat == flat[:1]).all() else flat).tolist())
