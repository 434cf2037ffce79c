"""The geometry of the page's charts. The template draws them, so every name is escaped in one place.

Positions are percentages of the plot, which lets a chart fit any width while its text keeps its size.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from zoo_core.experiments.analysis.summary import Curve
from zoo_core.experiments.reporting.formats import compact

_MOST_TICKS = 7
_LOG_SPREAD = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def around(cls, values: np.ndarray, margin: float = 0.04) -> "Axis":
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if math.isclose(low, high, rel_tol=1e-6):
            low, high = low - max(1, abs(low) / 10), high + max(1, abs(low) / 10)
        return cls(low - margin * (high - low), high + margin * (high - low))

    def place(self, values: np.ndarray | float) -> np.ndarray:
        return np.round(100 * (np.asarray(values) - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the text of each."""
        rough = (self.high - self.low) / _MOST_TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 2.5, 5, 10, 20) if factor * power >= rough)
        multiples = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(float(self.place(step * multiple)), compact(step * multiple)) for multiple in multiples]


class LogAxis(Axis):
    def place(self, values: np.ndarray | float) -> np.ndarray:
        return Axis(math.log(self.low), math.log(self.high)).place(np.log(values))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        values = [factor * 10.0**power for power in powers for factor in ((1, 3) if len(powers) < 7 else (1,))]
        return [(float(self.place(value)), compact(value)) for value in values if self.low <= value <= self.high]


def time_axis(curves: Mapping[str, Curve]) -> LogAxis | None:
    """Logarithmic, if one slow algorithm would otherwise squeeze the others into a corner."""
    start, ends = min(curve.x[0] for curve in curves.values()), [curve.x[-1] for curve in curves.values()]
    return LogAxis(start / 1.1, max(ends) * 1.1) if start > 0 and max(ends) > _LOG_SPREAD * min(ends) else None


@dataclass(frozen=True)
class Line:
    name: str
    points: str
    band: str
    cuts: str
    """A path along the edges, wherever the band goes on beyond them."""


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]


def line_chart(curves: Mapping[str, Curve], y: Axis, x: Axis | None = None) -> Chart:
    x = x or Axis.around(np.concatenate([*(curve.x for curve in curves.values()), [0]]), margin=0)

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        pairs = zip(x.place(xs).tolist(), (100 - y.place(ys)).tolist(), strict=True)
        return " ".join(f"{across:g},{down:.4g}" for across, down in pairs)

    lines = []
    for name, curve in reversed(list(curves.items())):  # the leader is drawn last, on top
        outline = points(np.append(curve.x, curve.x[::-1]), np.append(curve.low, curve.high[::-1]))
        line = points(np.resize(curve.x, max(2, len(curve.x))), np.resize(curve.value, max(2, len(curve.x))))
        lines.append(Line(name, line, "" if np.isnan(curve.low).any() else outline, _cuts(curve, x, y)))
    return Chart(x, y, lines)


def _cuts(curve: Curve, x: Axis, y: Axis) -> str:
    places, stretches = x.place(curve.x), []
    for edge, beyond in ((0, curve.high > y.high), (100, curve.low < y.low)):
        bounds = np.flatnonzero(np.diff(beyond, prepend=False, append=False)).reshape(-1, 2)
        stretches += [f"M{places[first]:g} {edge}H{places[after - 1]:g}" for first, after in bounds]
    return "".join(stretches)


def return_axis(curves: Mapping[str, Curve], random_return: float | None) -> Axis:
    """Fits the means. Bands from few seeds can be many times wider, so they may run off the edge, which is marked."""
    means = np.concatenate(
        [*(curve.value for curve in curves.values()), [] if random_return is None else [random_return]]
    )
    bounds = np.concatenate([means, *(bound for curve in curves.values() for bound in (curve.low, curve.high))])
    room = Axis.around(means, margin=0.12)
    return Axis.around(np.clip(bounds, room.low, room.high), margin=0.02)
