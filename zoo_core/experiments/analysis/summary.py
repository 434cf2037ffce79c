"""Everything that a report says, worked out once for the table, the files and the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from zoo_core.experiments.analysis.fitness import Fitness, align, fitness
from zoo_core.experiments.analysis.statistics import (
    Estimate,
    iqm_estimate,
    mean_band,
    mean_estimate,
    performance_profile,
    probability_of_improvement,
)
from zoo_core.experiments.analysis.trials import Trial, grouped

MIN_SEEDS = 5
"""With fewer, nothing is called better than anything else."""
MOST_PAIRED = 12
"""Pairs grow with the square, so only this many of the leaders are compared with each other."""
_CURVE_POINTS = 100


@dataclass(frozen=True)
class Curve:
    """The bounds are NaN for a single seed."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Scale:
    """The returns that count as a score of 0 and of 1 in an environment."""

    random: float | None
    top: float
    top_is_reference: bool

    def scores(self, returns: np.ndarray, sign: int = 1) -> np.ndarray | None:
        if self.random is None or sign * self.top <= sign * self.random:
            return None
        return (returns - self.random) / (self.top - self.random)


@dataclass(frozen=True)
class Result:
    trial: Trial
    final: Estimate
    scores: np.ndarray | None
    fitness: Fitness
    run_fitness: Sequence[Fitness]
    seconds: float
    by_steps: Curve
    by_seconds: Curve

    @property
    def score(self) -> float | None:
        return None if self.scores is None else float(self.scores.mean())


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    tasks: int
    seeds: int
    probability: Estimate

    @property
    def winner(self) -> str | None:
        low, high = self.probability.low, self.probability.high
        if self.seeds < MIN_SEEDS or low is None or high is None or low <= 0.5 <= high:
            return None
        return self.first if low > 0.5 else self.second


@dataclass(frozen=True)
class Ranking:
    """Those that ran in all of these environments, highest interquartile mean first."""

    tasks: Sequence[str]
    iqm: Mapping[str, Estimate]
    profiles: Mapping[str, Curve]
    winner: str | None
    verdict: str


@dataclass(frozen=True)
class Summary:
    results: Mapping[str, Sequence[Result]]
    """By environment, best final figure first."""
    scales: Mapping[str, Scale]
    rankings: Sequence[Ranking]
    names: Sequence[str]
    """Leaders first."""
    pairs: Sequence[Pair]

    @property
    def all_results(self) -> list[Result]:
        return [result for results in self.results.values() for result in results]


Table = Mapping[str, Mapping[str, Result]]
"""Results by name, then by environment."""


def summarise(trials: Sequence[Trial], random_returns: Mapping[str, float | None]) -> Summary:
    results, scales = {}, {}
    table: dict[str, dict[str, Result]] = {}
    for task, members in grouped(trials, lambda trial: trial.task).items():
        references = [run.reference for trial in members for run in trial.runs if run.reference is not None]
        best = max if members[0].sign > 0 else min
        top = best(references or [float(trial.finals.mean()) for trial in members])
        scales[task] = Scale(random_returns.get(task), top, bool(references))
        results[task] = sorted(
            (_result(trial, scales[task]) for trial in members), key=lambda r: -r.trial.sign * r.final.value
        )
        for result in results[task]:
            table.setdefault(result.trial.name, {})[task] = result
    names = sorted(table, key=lambda name: -np.mean([result.score or 0 for result in table[name].values()]))
    pairs = [pair for first, second in combinations(names[:MOST_PAIRED], 2) if (pair := _pair(table, first, second))]
    return Summary(results, scales, _rankings(table), names, pairs)


def _result(trial: Trial, scale: Scale) -> Result:
    curves = [(run.steps, run.returns) for run in trial.runs]
    # Seeds are paired by step on both axes, so the curve against time ends at the same final return.
    steps, returns = align(curves)
    seconds = align([(run.steps, run.seconds) for run in trial.runs])[1].mean(axis=0)
    shown = np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).round().astype(int))
    mean, half = mean_band(returns[:, shown])
    gains = [(x, trial.sign * y) for x, y in curves]
    random = None if scale.random is None else trial.sign * scale.random
    return Result(
        trial=trial,
        final=mean_estimate(trial.finals),
        scores=scale.scores(trial.finals, trial.sign),
        fitness=fitness(gains, random),
        run_fitness=[fitness([curve], random) for curve in gains],
        seconds=float(np.mean([run.seconds[-1] for run in trial.runs])),
        by_steps=Curve(steps[shown], mean, mean - half, mean + half),
        by_seconds=Curve(seconds[shown], mean, mean - half, mean + half),
    )


def _pair(table: Table, first: str, second: str, among: Sequence[str] = ()) -> Pair | None:
    tasks = among or [task for task in table[first] if task in table[second]]
    if not tasks:
        return None
    sides = ([table[name][task].trial for task in tasks] for name in (first, second))
    ours, theirs = ([trial.sign * trial.finals for trial in side] for side in sides)
    return Pair(first, second, len(tasks), min(map(len, ours + theirs)), probability_of_improvement(ours, theirs))


def _rankings(table: Table) -> list[Ranking]:
    """An average over different environments compares nothing, so each set of environments has its own ranking."""
    scored = {
        name: {task: result.scores for task, result in row.items() if result.scores is not None}
        for name, row in table.items()
    }
    task_sets = dict.fromkeys(tuple(row) for row in scored.values() if row)
    rankings = []
    for tasks in sorted(task_sets, key=len, reverse=True):
        strata = {name: [row[task] for task in tasks] for name, row in scored.items() if row.keys() >= set(tasks)}
        iqm = dict(sorted(((name, iqm_estimate(s)) for name, s in strata.items()), key=lambda item: -item[1].value))
        everything = np.concatenate([scores for row in strata.values() for scores in row])
        thresholds = np.linspace(min(0, everything.min()), max(1, everything.max()), 2 * _CURVE_POINTS + 1)
        profiles = {name: Curve(thresholds, *performance_profile(strata[name], thresholds)) for name in iqm}
        rankings.append(Ranking(tasks, iqm, profiles, *_verdict(table, list(iqm), tasks)))
    return rankings


def _verdict(table: Table, names: Sequence[str], tasks: Sequence[str]) -> tuple[str | None, str]:
    leader, *others = names
    pairs = [pair for other in others if (pair := _pair(table, leader, other, tasks))]
    if not pairs:
        return None, f"Only {leader} ran here, so there is nothing to compare it with."
    if (seeds := min(pair.seeds for pair in pairs)) < MIN_SEEDS:
        return None, f"Too few seeds to name a winner: {seeds}, where at least {MIN_SEEDS} are needed."
    if close := [pair.second for pair in pairs if pair.winner != leader]:
        rivals = ", ".join(close[:3]) + (f" and {len(close) - 3} more" if close[3:] else "")
        return None, f"No clear winner: {leader} has the highest score, but does not clearly beat {rivals}."
    return leader, f"{leader} has the highest score, and clearly beats {'every other' if others[1:] else others[0]}."
