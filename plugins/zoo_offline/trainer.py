"""What both algorithms do around their update: hold episodes out, draw minibatches, and report."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from zoo_core.accel import Burst, Minibatches
from zoo_core.api import Context, Report, Trainer
from zoo_core.losses import scheduled
from zoo_core.nets import ActorCritic
from zoo_offline.config import OfflineConfig

_MOST_HELD_OUT_STEPS = 4096
_NORMALIZED_AT_ONCE = 1024
_LEAST_NORMALIZER_COUNT = 100_000
"""Else the first rollouts of `ppo --init-from` outweigh a small dataset, and shift the inputs under the policy."""


class Batch(NamedTuple):
    """Arrays on the way into a loss, and tensors inside it. What an algorithm does not need is None."""

    observations: Any
    masks: Any
    actions: Any
    rewards: Any = None
    terminated: Any = None
    successors: Any = None
    states: Any = None
    resets: Any = None


class OfflineTrainer(Trainer):
    config: OfflineConfig
    network: ActorCritic
    live_settings = ("learning_rate",)

    def __init__(self, config: OfflineConfig, context: Context) -> None:
        super().__init__(config, context)
        assert context.dataset is not None
        self.network = context.new_policy()
        self.rng = context.rng("minibatches")
        self.data, self.held_out = context.dataset.split(config.held_out, context.rng("held-out episodes"))
        self.rows = self.data.rows()
        self.held_out_rows = context.rng("held-out steps").permutation(self.held_out.rows())[:_MOST_HELD_OUT_STEPS]
        self.fast_measure = context.accel.function(self.measure)
        normalizer = self.network.normalizer
        if normalizer.enabled and not normalizer.statistics.any():  # those of --init-from belong to its weights
            for first in range(0, len(self.rows), _NORMALIZED_AT_ONCE):
                normalizer.update(self.data.observations[self.rows[first : first + _NORMALIZED_AT_ONCE]])
            # The count and the sum of squares grow alike, so the mean and the variance stay.
            normalizer.statistics[::2] *= max(1.0, _LEAST_NORMALIZER_COUNT / len(self.rows))

    def step(self) -> Report:
        config, context = self.config, self.context
        count = min(config.updates_per_report, context.total_steps - context.steps)
        learning_rate = scheduled(config.learning_rate, config.learning_rate_schedule, context.progress)
        logs = self._burst(self.draw(count), learning_rate)
        # A deterministic demonstrator would shrink the spread without end, and leave `ppo` nothing to explore with.
        if (log_std := self.network.actor.log_std) is not None:
            log_std.detach().clamp_(min=config.min_log_std)
        metrics = {name: float(np.mean([log[name] for log in logs])) for name in logs[0]}
        metrics |= {f"held_out/{name}": value for name, value in self._held_out_metrics().items()}
        return Report(env_steps=0, updates=count, metrics=metrics | {"learning_rate": learning_rate})

    @abstractmethod
    def update(self, batch: Batch, learning_rate: float) -> Mapping[str, Any]:
        """One update, which gives its metrics."""

    @abstractmethod
    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        """The means that are reported for held-out steps, with `loss` among them."""

    @abstractmethod
    def minibatches(self, groups: list[np.ndarray]) -> Minibatches:
        """Of these [count, size] rows of the dataset."""

    def draw(self, count: int) -> Minibatches:
        return self.minibatches([self.rows[self.rng.integers(len(self.rows), size=(count, self.config.batch_size))]])

    def held_out_minibatches(self) -> Minibatches:
        return self.minibatches(Minibatches.in_groups(self.held_out_rows, self.config.batch_size))

    @cached_property
    def _burst(self) -> Burst:
        return self.context.accel.burst(self.update)

    def _held_out_metrics(self) -> dict[str, float]:
        sums, steps = dict[str, float](), 0
        for batch in self.held_out_minibatches() if len(self.held_out_rows) else ():
            steps += len(batch.actions)
            for name, mean in self.fast_measure(batch).items():
                sums[name] = sums.get(name, 0.0) + float(mean) * len(batch.actions)
        return {name: total / steps for name, total in sums.items()}
