"""The loop that algorithms with a replay buffer share: act, store, update so often, log."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from zoo_core.accel.bursts import Series
from zoo_core.api import Collector, Context, Episode, Report, Rollout
from zoo_core.experience.asynchronous.collector import AsyncCollector

if TYPE_CHECKING:
    from zoo_core.experience.replay import Replay
    from zoo_core.experience.replay_config import OffPolicyConfig
    from zoo_core.nets import Normalizer


@dataclass(frozen=True)
class OffPolicyLoop:
    """One `Trainer.step()` of an off-policy algorithm. It has no state of its own, so there is nothing to save."""

    config: OffPolicyConfig
    context: Context
    collector: Collector
    replay: Replay
    normalizer: Normalizer | None = None

    def run(
        self,
        run_updates: Series | Callable[[int], Sequence[Mapping[str, Any]]],
        *,
        steps: int = 256,
        before_acting: Callable[[float], None] | None = None,
        normalize_each_rollout: bool = False,
        reducers: Mapping[str, Callable[[Any], Any]] | None = None,
    ) -> Report:
        """Act and learn in turn for at least `steps` environment steps, or until the budget is spent.

        `run_updates(count)` makes all the updates that are due. It is a burst's `series()`, or a function that gives a
        list of their metrics. The report has the mean of each metric, or what `reducers` makes of its values.
        `before_acting(progress)` can set the exploration. The normaliser is updated once at the end, which is cheaper,
        unless `normalize_each_rollout`.
        """
        config, context, replay = self.config, self.context, self.replay
        normalizer = self.normalizer if self.normalizer is not None and self.normalizer.enabled else None
        steps = max(1, min(steps, context.total_steps - context.steps))
        if config.her:
            replay.connect(context, self.collector)
        asynchronous = isinstance(self.collector, AsyncCollector)
        taken = updates = 0
        episodes: list[Episode] = []
        logs: list[Mapping[str, Any]] = []
        seen, learning = [], False
        while taken < steps:
            if before_acting is not None:
                before_acting((context.steps + taken) / context.total_steps)
            rollout = self.collector.collect(config.fragment_steps if asynchronous else config.train_every)
            replay.add(rollout)
            taken += rollout.env_steps
            episodes += rollout.episodes
            if normalizer is not None:
                observed = rollout.observations[rollout.active]
                seen.append(replay.as_replayed(observed) if config.her else observed)
                if normalize_each_rollout:
                    normalizer.update(seen.pop())
            if learning := learning or replay.added >= config.learning_starts:
                due = config.updates_per_train
                if asynchronous and not (due := due * self._rounds_due(rollout, context.steps + taken)):
                    continue
                logs += run_updates(due) or ()
                updates += due
        if normalizer is not None and seen:
            normalizer.update(np.concatenate(seen))

        # An update may leave a metric out, as when the actor learns less often than the critics.
        names = dict.fromkeys(name for log in logs for name in log)
        columns: Mapping[str, Any] = {name: [_detached(log[name]) for log in logs if name in log] for name in names}
        if isinstance(run_updates, Series):
            columns = run_updates.metrics()
        metrics = dict(replay.metrics(context.progress))
        metrics |= {name: float((reducers or {}).get(name, np.mean)(values)) for name, values in columns.items()}
        return Report(env_steps=taken, updates=updates, episodes=episodes, metrics=metrics)

    def _rounds_due(self, rollout: Rollout, steps: int) -> int:
        """The rounds of learning that a synchronous run would make in this rollout's steps, which end at `steps`."""
        config, a_round = self.config, self.config.num_envs * self.config.train_every
        surplus = self.replay.added - config.learning_starts
        learning = surplus + 1 if surplus < np.count_nonzero(rollout.active) else rollout.env_steps
        return steps // a_round - (steps - min(learning, rollout.env_steps)) // a_round


def _detached(value: Any) -> Any:
    return value.numpy(force=True) if isinstance(value, Tensor) else value
