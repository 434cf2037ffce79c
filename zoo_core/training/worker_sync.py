"""Keeps a league's workers in step with the driver: their environments hold copies of its clocks and opponents."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from zoo_core.api import Episode, Executor, Policy, Published, Workers
from zoo_core.envs.batched.mixed import Clock

Counts = Sequence[tuple[int, int, list[Episode]]]
"""For each clock, the steps and episodes that one call added, and the episodes that it finished."""


class LeagueState:
    """What changes inside an agent's environments from outside."""

    def __init__(self, clocks: Sequence[Clock], opponents: Sequence[Policy]) -> None:
        self.clocks, self.opponents = clocks, opponents
        self.waiting: list[Counts] = []
        self._stepping = False

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        """Clocks move only during a trainer's step. Work that a checkpoint receives early waits for the next one."""
        self._stepping = True
        try:
            self.count()
            yield
        finally:
            self._stepping = False

    @contextlib.contextmanager
    def stretch(self, copies: int, steps: int) -> Iterator[int]:
        """How many of `steps` the copies can take with no budget spent before the last, as one process would see it.

        The clocks stand still meanwhile, so that a lost worker's replacement starts from the counts that it did.
        """
        stepping, self._stepping = self._stepping, False
        try:
            yield min([steps, *(clock.steps_to_spend(copies) for clock in self.clocks if not clock.spent)])
        finally:
            self._stepping = stepping
        self.count()

    def count(self, *received: Counts) -> None:
        self.waiting += received
        while self._stepping and self.waiting:
            for clock, (steps, episodes, finished) in zip(self.clocks, self.waiting.pop(0), strict=True):
                clock.steps += steps
                clock.episodes += episodes
                clock.finished += finished


class SyncingExecutor(Executor):
    """Each call takes the clocks and the opponents' weights along, and brings back what the clocks counted."""

    def __init__(self, inner: Executor, state: LeagueState) -> None:
        super().__init__(address=inner.address, deadline=inner.deadline, restarts=inner.restarts)
        self._inner, self._state = inner, state

    def start(self, builders: Sequence[Callable[[], Any]], *, seed: int = 0) -> Workers:
        # In one pickle, so that the worker's `state` holds the very objects that its environments do.
        synced = [partial(_SyncedWorker, builder, self._state) for builder in builders]
        return _SyncingWorkers(self._inner.start(synced, seed=seed), self._state)

    def publish(self, array: np.ndarray) -> Published:
        return self._inner.publish(array)

    def close(self) -> None:
        self._inner.close()


class _SyncingWorkers(Workers):
    def __init__(self, inner: Workers, state: LeagueState) -> None:
        self._inner, self._state = inner, state

    def __len__(self) -> int:
        return len(self._inner)

    def send(self, index: int, method: str, *args: Any) -> None:
        times = [(clock.steps, clock.episodes, clock.stopped) for clock in self._state.clocks]
        weights = [{k: v.numpy(force=True) for k, v in each.state_dict().items()} for each in self._state.opponents]
        self._inner.send(index, "call", times, weights, method, args)

    def receive(self, index: int | None = None) -> tuple[int, Any]:
        index, (result, counted) = self._inner.receive(index)
        self._state.count(counted)
        return index, result

    def close(self) -> None:
        self._inner.close()


class _SyncedWorker:
    def __init__(self, builder: Callable[[], Any], state: LeagueState) -> None:
        self._worker, self._state = builder(), state

    def call(
        self, times: list[tuple[int, int, bool]], weights: list[dict[str, Any]], method: str, args: tuple[Any, ...]
    ) -> Any:
        for opponent, arrays in zip(self._state.opponents, weights, strict=True):
            opponent.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        pairs = list(zip(self._state.clocks, times, strict=True))
        for clock, time in pairs:
            clock.set(*time)
        result = getattr(self._worker, method)(*args)
        return result, [(clock.steps - time[0], clock.episodes - time[1], clock.finished) for clock, time in pairs]

    def close(self) -> None:
        if hasattr(self._worker, "close"):
            self._worker.close()
