"""What every asynchronous collector offers, and the one that needs no workers of its own."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import Any

from zoo_core.api import Collector, EnvAccess, EnvCall, InputError
from zoo_core.experience.asynchronous.rollout import AsyncRollout, from_state, stamped


class AsyncCollector(EnvAccess, ABC):
    """A `Collector` whose rollouts were made with weights that may be a few calls of `collect` old."""

    rows: int

    def __init__(self) -> None:
        self.version = 0
        """The calls of `collect` so far. The next one publishes the policy's weights under this number."""
        self._steps: int | None = None
        self._figures: dict[str, tuple[float, int]] = {}

    def collect(self, steps: int) -> AsyncRollout:
        """Publish the current weights, and give `rows` columns of `steps` steps, waiting for them if need be."""
        if self._steps not in (None, steps):
            raise InputError(
                f"This asynchronous collector has asked its workers for rollouts of {self._steps} steps, and cannot "
                f"give one of {steps}. Keep to one length, or set asynchronous=false."
            )
        rollout, self._steps = self._next(steps), steps
        self._note("lag", self.version - float(rollout.versions.mean()))
        self.version += 1
        return rollout

    def metrics(self) -> dict[str, float]:
        """The `async/` figures since the last call. The core logs them after each `Trainer.step()`."""
        figures, self._figures = self._figures, {}
        return {f"async/{name}": total / count for name, (total, count) in figures.items()}

    def state_dict(self) -> dict[str, Any]:
        """That of a synchronous collector with some additions, so that a resume may change the kind of collector."""
        return self._state() | {"version": self.version}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.version = state.get("version", 0)
        self._load(state)
        for request in state.get("missed", ()):
            self.dispatch(EnvCall(*request))

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _next(self, steps: int) -> AsyncRollout: ...

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, state: Mapping[str, Any]) -> None: ...

    def _note(self, name: str, value: float) -> None:
        total, count = self._figures.get(name, (0.0, 0))
        self._figures[name] = total + value, count + 1


class RolloutQueue(deque[AsyncRollout]):
    """Whole rollouts that wait their turn under a fixed lag."""

    def state_dict(self) -> dict[str, Any]:
        return {"queue": [dict(vars(rollout)) for rollout in self]}

    def load(self, state: Mapping[str, Any], lag: int) -> None:
        saved = state.get("queue", [])
        self.clear()
        self.extend(map(from_state, copy.deepcopy(saved[max(0, len(saved) - lag) :])))

    def keep_length(self, steps: int) -> None:
        """A resume may have changed the length of a rollout."""
        if self and len(self[0].rewards) != steps:
            self.clear()


class InTurnCollector(AsyncCollector):
    """Acts only while the learner waits, with a synchronous collector, and hands each rollout over `lag` calls later.

    It gives the very rollouts and checkpoints of `OrderedCollector`.
    """

    def __init__(self, inner: Collector, lag: int) -> None:
        super().__init__()
        self.rows, self._inner, self._lag, self._queue = inner.rows, inner, lag, RolloutQueue()

    def dispatch(self, request: EnvCall) -> list[tuple[int, Any]]:
        return self._inner.dispatch(request)

    def close(self) -> None:
        self._inner.close()

    def _next(self, steps: int) -> AsyncRollout:
        self._queue.keep_length(steps)
        while len(self._queue) <= self._lag:
            rollout = stamped(self._inner.collect(steps), self.version, slice(0, self.rows))
            self._queue.append(copy.deepcopy(rollout) if self._lag else rollout)
        return self._queue.popleft()

    def _state(self) -> dict[str, Any]:
        return self._inner.state_dict() | self._queue.state_dict()

    def _load(self, state: Mapping[str, Any]) -> None:
        self._inner.load_state_dict(state)
        self._queue.load(state, self._lag)
