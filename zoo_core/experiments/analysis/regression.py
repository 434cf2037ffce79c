"""Whether results are clearly worse than an earlier experiment's."""

from collections.abc import Sequence
from dataclasses import dataclass

from zoo_core.experiments.analysis.statistics import holm, p_value_of_drop
from zoo_core.experiments.analysis.trials import Trial

MIN_SEEDS = 3
FALSE_ALARM_RATE = 0.05


@dataclass(frozen=True)
class Comparison:
    name: str
    env: str
    baseline_return: float
    final_return: float
    p_value: float
    """One-sided, adjusted for the number of comparisons."""
    regressed: bool


def compare(baseline: Sequence[Trial], trials: Sequence[Trial]) -> list[Comparison]:
    """One for each trial that both sides ran with enough seeds."""
    earlier = {(trial.name, trial.task): trial for trial in baseline if len(trial.runs) >= MIN_SEEDS}
    pairs = [
        (before, after)
        for after in trials
        if (before := earlier.get((after.name, after.task))) and len(after.runs) >= MIN_SEEDS
    ]
    drops = [p_value_of_drop(before.sign * before.finals, after.sign * after.finals) for before, after in pairs]
    p_values = holm(drops).tolist() if pairs else []
    return [
        Comparison(
            after.name, after.task, float(before.finals.mean()), float(after.finals.mean()), p, p < FALSE_ALARM_RATE
        )
        for (before, after), p in zip(pairs, p_values, strict=True)
    ]
