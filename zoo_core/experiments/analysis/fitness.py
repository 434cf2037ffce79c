"""How high, how early, how steadily and how repeatably a policy beats random play."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Series = tuple[np.ndarray, np.ndarray]
"""When each evaluation took place, and its result."""


@dataclass(frozen=True)
class Fitness:
    """None stands for undefined."""

    strength: float | None = None
    efficiency: float | None = None
    stability: float | None = None
    consistency: float | None = None


def align(curves: Sequence[Series]) -> Series:
    """Common points, and a row of values for each curve. Nothing is extrapolated.

    Seeds of an algorithm that works in whole episodes are evaluated at slightly different steps.
    """
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if start > end:
        return np.array([np.mean([x[-1] for x, _ in curves])]), np.array([y[-1:] for _, y in curves])
    points = np.unique(np.clip(min((x for x, _ in curves), key=len), start, end))
    return points, np.array([np.interp(points, x, y) for x, y in curves])


def fitness(curves: Sequence[Series], random_return: float | None) -> Fitness:
    """The fitness of one run, or of a trial's runs together, from evaluation returns by step."""
    if random_return is None:
        return Fitness()
    runs = [(steps, returns - random_return) for steps, returns in curves]
    efficiencies = [np.average(s[t > 0], weights=1 / t[t > 0]) for t, s in runs if t[-1] > 0]
    drops = sum(np.maximum(-np.diff(s), 0).sum() for _, s in runs)
    consistency = None
    if len(runs) > 1:
        by_seed = align(runs)[1]
        consistency = _one_less(2 * by_seed.std(axis=0, ddof=1).sum(), by_seed.mean(axis=0).sum())
    return Fitness(
        strength=float(np.mean([s.mean() for _, s in runs])),
        efficiency=float(np.mean(efficiencies)) if efficiencies else None,
        stability=_one_less(drops, sum(s.sum() for _, s in runs)),
        consistency=consistency,
    )


def _one_less(loss: float, total_strength: float) -> float | None:
    return float(1 - loss / total_strength) if total_strength > 0 else None
