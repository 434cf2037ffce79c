"""Estimates with 95% intervals that keep their coverage with the few seeds that RL can afford.

`strata` holds one array for each environment, with one score for each seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtr, stdtrit

_UPPER = 0.975
_Z = float(ndtri(_UPPER))
_RESAMPLES = 2000

Strata = Sequence[np.ndarray]


@dataclass(frozen=True)
class Estimate:
    """The bounds are None where one seed gives no measure of spread."""

    value: float
    low: float | None = None
    high: float | None = None


def mean_band(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis and the half-width of its Student t interval, which is NaN for one sample."""
    count, mean = len(samples), samples.mean(axis=0)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    return mean, stdtrit(count - 1, _UPPER) * samples.std(axis=0, ddof=1) / np.sqrt(count)


def mean_estimate(samples: ArrayLike) -> Estimate:
    mean, half = map(float, mean_band(np.asarray(samples, dtype=float)))
    return Estimate(mean) if np.isnan(half) else Estimate(mean, mean - half, mean + half)


def interquartile_mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean of the middle half, by weight, of the last axis. A score that straddles a quartile counts in part."""
    order = np.argsort(scores, axis=-1)
    ends = np.cumsum(weights[order], axis=-1) / weights.sum()
    inside = np.diff(np.clip(ends, 0.25, 0.75), axis=-1, prepend=0.25)
    return 2 * (inside * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1)


def _weights(strata: Strata) -> np.ndarray:
    """Each environment counts the same, however many seeds it has."""
    return np.concatenate([np.full(len(scores), 1 / len(scores) / len(strata)) for scores in strata])


def iqm_estimate(strata: Strata) -> Estimate:
    """The interquartile mean, with a t interval on its stratified bootstrap standard error.

    The usual percentile interval cannot reach past the scores seen, so it is far too narrow with few seeds.
    """
    weights, sizes = _weights(strata), np.array([len(scores) for scores in strata])
    value = float(interquartile_mean(np.concatenate(strata), weights))
    if sizes.min() < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resamples = np.concatenate([rng.choice(scores, (_RESAMPLES, len(scores))) for scores in strata], axis=1)
    # Resampling n of n understates a variance by (n - 1) / n.
    error = interquartile_mean(resamples, weights).std() * np.sqrt(np.mean(sizes / (sizes - 1)))
    # Only spread between the quartiles moves the estimate, so only that earns degrees of freedom.
    quartiles = np.quantile(np.concatenate(strata), [0.25, 0.75])
    variances = np.array([np.clip(scores, *quartiles).var(ddof=1) for scores in strata]) / sizes
    half = float(stdtrit(_degrees_of_freedom(variances, sizes), _UPPER) * error)
    return Estimate(value, value - half, value + half)


def _degrees_of_freedom(variances: np.ndarray, sizes: np.ndarray) -> float:
    """Welch and Satterthwaite's, for a sum of means with these variances."""
    if not variances.any():
        return float(sizes.min() - 1)
    return float(1 / ((variances / variances.sum()) ** 2 / (sizes - 1)).sum())


def performance_profile(strata: Strata, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score above each threshold, and the bounds of Wilson's interval for it."""
    weights = _weights(strata)
    share = np.minimum((np.concatenate(strata) > thresholds[:, None]) @ weights, 1)
    slack = _Z**2 * (weights**2).sum()
    centre, half = share + slack / 2, np.sqrt(slack * share * (1 - share) + slack**2 / 4)
    return share, (centre - half) / (1 + slack), (centre + half) / (1 + slack)


def probability_of_improvement(first: Strata, second: Strata) -> Estimate:
    """The chance that a run of `first` beats a run of `second` in a random environment. A tie counts half.

    The interval is Newcombe's score interval for the Mann-Whitney statistic. Unlike a bootstrap, it does not shrink
    to a point when one side wins every pairing.
    """
    pairs = list(zip(first, second, strict=True))
    value = float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in pairs]))
    if min(min(len(a), len(b)) for a, b in pairs) < 2:
        return Estimate(value)
    truth = np.linspace(0, 1, 2001)
    overlap = (1 - truth) / (2 - truth) + truth / (1 + truth)
    spread = sum((1 + ((len(a) + len(b)) / 2 - 1) * overlap) / (len(a) * len(b)) for a, b in pairs)
    variance = truth * (1 - truth) * spread / len(pairs) ** 2
    plausible = np.append(truth[(value - truth) ** 2 <= _Z**2 * variance], value)
    return Estimate(value, float(plausible.min()), float(plausible.max()))


def p_value_of_drop(before: np.ndarray, after: np.ndarray) -> float:
    """Welch's one-sided test that `after` has the lower mean."""
    sizes = np.array([len(before), len(after)])
    variances = np.array([before.var(ddof=1), after.var(ddof=1)]) / sizes
    change = after.mean() - before.mean()
    if np.isclose(after.mean(), before.mean(), rtol=1e-9, atol=0):
        return 0.5
    if not variances.any():
        return float(change > 0)
    return float(stdtr(_degrees_of_freedom(variances, sizes), change / np.sqrt(variances.sum())))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """P-values adjusted so that a threshold bounds the chance of any false alarm among them."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
