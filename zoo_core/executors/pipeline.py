"""Workers that are given several calls ahead, so that they carry on while the driver is busy."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo_core.executors.arrays import Broadcast
from zoo_core.executors.host import CLOSE, Failure
from zoo_core.executors.pool import CLOSE_SECONDS, START_SECONDS, PoolExecutor, WorkerLost

_log = logging.getLogger("zoo")


class Lost(NamedTuple):
    """Stands for the answers to all of a worker's open calls."""

    reason: str
    """It completes "Worker 3 ..."."""
    replaced: bool
    """Whether a new worker is being built. It can be given calls at once."""


class _Call(NamedTuple):
    allowed: float
    is_build: bool
    attached: Broadcast | None


class Pipeline:
    """Each worker answers its calls in order. Nothing here waits for one worker, not even for its replacement."""

    def __init__(self, executor: PoolExecutor, builders: Sequence[Callable[[], Any]], seed: int) -> None:
        self._pool, self._restarts = executor.unbuilt_pool(builders, seed), executor.restarts
        self._deadline = math.inf if executor.deadline is None else executor.deadline
        self._replaced = [0] * len(builders)
        self._second_try: set[int] = set()
        self._calls: dict[int, deque[_Call]] = {}
        self._since: dict[int, float] = {}
        try:
            for index in range(len(builders)):
                self._build(index)
        except BaseException:
            self.close()
            raise

    def broadcast(self, array: np.ndarray) -> Broadcast:
        """A copy of these bytes, which goes to a machine once however many of its workers' calls it is attached to."""
        return self._pool.broadcast(array)

    def send(self, index: int, method: str, *args: Any, attached: Broadcast | None = None, slow: bool = False) -> None:
        """Add a call. During it, the worker can read `attached.handle`. A `slow` one has a longer deadline."""
        call = _Call(self._deadline + START_SECONDS * slow, False, attached)
        self._begin(index, self._pool.encode(method, args), call)

    def silence(self, index: int) -> float:
        """The seconds for which a worker has been on its current call, as far as the driver knows."""
        return time.monotonic() - self._since[index] if self._calls.get(index) else 0.0

    def poll(self, timeout: float) -> list[tuple[int, Any]]:
        """Some (index, result, `Failure` or `Lost`). It may give none before the timeout, or while others are ready."""
        left = {index: calls[0].allowed - self.silence(index) for index, calls in self._calls.items() if calls}
        if not left:
            return []
        late = [index for index in left if left[index] <= 0 and not self._pool.ready([index], 0.0)]
        if late:
            return [(i, self.give_up(i, f"gave no answer within {self._calls[i][0].allowed:g} s")) for i in late]
        events: list[tuple[int, Any]] = []
        for index in self._pool.ready(list(left), max(0.0, min(timeout, *left.values()))):
            try:
                answer = self._pool.fetch(index)
            except WorkerLost as loss:
                events.append((index, self.give_up(index, str(loss))))
                continue
            self._since[index] = time.monotonic()
            if not self._calls[index].popleft().is_build:
                events.append((index, answer))
            elif isinstance(answer, Failure):
                raise answer.error(index)
        return events

    def give_up(self, index: int, reason: str) -> Lost:
        """Stop a worker, and begin to replace it if it has replacements left."""
        unbuilt = self._calls.pop(index)[0].is_build
        self._pool.stop(index)
        if unbuilt and index in self._second_try:  # a cluster may place it on a node that is not yet known to be dead
            self._second_try.remove(index)
            self._build(index)
            return Lost(reason, True)
        if replaced := self._replaced[index] < self._restarts:
            self._replaced[index] += 1
            self._second_try.add(index)
            _log.warning("Worker %d %s. Replacing it (%d of %d).", index, reason, self._replaced[index], self._restarts)
            self._build(index)
        return Lost(reason, replaced)

    def close(self) -> None:
        """Let each worker finish its calls and close its object, for a few seconds at most."""
        try:
            self._restarts, limit = 0, time.monotonic() + CLOSE_SECONDS
            for index, calls in self._calls.items():
                self._calls[index] = deque(call._replace(is_build=False) for call in calls)
                self.send(index, CLOSE)
            while any(self._calls.values()) and (left := limit - time.monotonic()) > 0:
                for index, answer in self.poll(left):
                    if isinstance(answer, Failure) and not self._calls[index]:
                        _log.warning("While closing: %s", answer.error(index))
        finally:
            while self._calls:
                self._pool.stop(self._calls.popitem()[0])

    def _build(self, index: int) -> None:
        self._pool.launch(index)
        self._calls[index] = deque()
        self._pool.read_ahead(index)
        self._begin(index, self._pool.builds[index], _Call(self._deadline + START_SECONDS, True, None))

    def _begin(self, index: int, request: Any, call: _Call) -> None:
        if not self._calls[index]:
            self._since[index] = time.monotonic()
        self._calls[index].append(call)
        self._pool.transmit(index, request, call.attached)
