"""Whether a learner leaves out the rows in which nobody lives, as in a world whose agents come and go."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo_core.api import Collector, Rollout, Trainer
from zoo_core.registry import references
from zoo_core.testing.case import Violation
from zoo_core.testing.trial import AlgorithmUnderTest, difference, weights_of

_ROUNDS = 2


def inactive_rows(subject: AlgorithmUnderTest, make: Callable[..., Any]) -> str | None:
    """What stands in the rows of a rollout that are not `active` has no effect on the weights."""
    if (first := _weights(subject, make, 1)) is None:
        return "does not apply: it takes no collector of several rows from its context"
    if change := difference(first, _weights(subject, make, 2) or {}):
        raise Violation(
            f"Between two runs that differ only in their inactive rows, {change}.",
            "A loss, a normaliser or a statistic counts every row. Weigh by `rollout.active`, as `sample_weights` "
            "does, or select `rollout.observations[rollout.active]`.",
        )
    return None


def _weights(subject: AlgorithmUnderTest, make: Callable[..., Any], filling: int) -> dict[str, np.ndarray] | None:
    spec = subject.spec
    vacated: list[Any] = []

    def build(config: Any, context: Any) -> Trainer:
        def collector(*args: Any, **kwargs: Any) -> Any:
            if (made := new_collector(*args, **kwargs)).rows > 1:
                vacated.append(made := _LastRowVacant(made, filling))
            return made

        new_collector, context.collector = context.collector, collector
        return references.load(spec.trainer)(config, context)

    watched = dataclasses.replace(subject, reference=dataclasses.replace(spec, trainer=build))
    with watched.trial(make, least_copies=2) as trial:
        if not vacated:
            return None
        trial.learn(_ROUNDS)
        return weights_of(trial.trainer.policy())


class _LastRowVacant:
    """A collector whose last row is never active, and holds observations and actions that depend on `filling`."""

    def __init__(self, collector: Collector, filling: int) -> None:
        self._collector, self._filling = collector, filling

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collector, name)

    def collect(self, steps: int) -> Rollout:
        rollout = self._collector.collect(steps)
        for array in (rollout.active, rollout.rewards, rollout.terminated, rollout.truncated, *rollout.extras.values()):
            array[:, -1] = 0
        rollout.observations[:, -1] = rollout.successors[:, -1] = self._filling
        rollout.actions[:, -1] = self._filling - 1
        return rollout
