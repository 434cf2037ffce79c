"""Settings that change with `Context.progress`, which runs from 0 to 1."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

_Shape = Literal["constant", "linear", "cosine"]
_Points = tuple[tuple[float, float], ...]
_MOST_POINTS = 1000


def _read_schedule(value: Any) -> Any:
    if isinstance(value, str):
        if (name := value.strip().lower()) in get_args(_Shape):
            return name
        value = [point.split(":") for point in value.strip("[]{} ").split(",") if point.strip()]
    try:
        pairs = value.items() if isinstance(value, Mapping) else value
        pairs = (pair.split(":") if isinstance(pair, str) else pair for pair in pairs)
        points = tuple((float(progress), float(factor)) for progress, factor in pairs)
    except (TypeError, ValueError):
        raise ValueError("it should be constant, linear, cosine or points") from None
    if not 0 < len(points) <= _MOST_POINTS:
        raise ValueError(f"it should have from 1 to {_MOST_POINTS:,} points")
    shares, factors = zip(*points, strict=True)
    if not all(0 <= share <= 1 for share in shares) or any(a > b for a, b in itertools.pairwise(shares)):
        raise ValueError("the points should be in order of progress, which is the share of the run from 0 to 1")
    if not all(0 <= factor < math.inf for factor in factors):
        raise ValueError("the factors should be finite and not negative")
    if max(factors) < 1:  # such as 0:3e-4, which would otherwise train at a tiny rate in silence
        raise ValueError("points hold factors of the setting, not its values: make the largest 1, and set the setting")
    return points


Schedule = Annotated[
    _Shape | _Points,
    BeforeValidator(_read_schedule),
    Field(description="`linear` and `cosine` fall to 0. Points are PROGRESS:FACTOR, as in `0:0,0.1:1,1:0.1`."),
]
"""The type of a `..._schedule` field of a config."""


def linear_schedule(start: float, end: float, progress: float, fraction: float = 1.0) -> float:
    """Goes from `start` to `end` over the first `fraction` of the run, and stays there (Mnih et al. 2015)."""
    return end + max(0.0, 1 - progress / fraction) * (start - end)


def scheduled(value: float, schedule: Schedule, progress: float) -> float:
    """A setting under its `..._schedule`: linear (Mnih et al. 2016), cosine (Loshchilov and Hutter 2017) or points."""
    if schedule == "linear":
        return linear_schedule(value, 0.0, progress)
    if schedule == "cosine":
        return value * (1 + math.cos(math.pi * min(progress, 1))) / 2
    if isinstance(schedule, tuple | list):
        import numpy as np  # A config imports this module, and must stay light.

        shares, factors = zip(*schedule, strict=True)
        return value * float(np.interp(progress, shares, factors))
    return value
