"""The driver's side of every executor: calls in flight, deadlines and the replacement of lost workers."""

import contextlib
import logging
import math
import pickle
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from zoo_core.api import Executor, InputError, RunError, Workers
from zoo_core.executors.arrays import ArrayHandle, Broadcast
from zoo_core.executors.host import BUILD, CLOSE, Failure

_log = logging.getLogger("zoo")

START_SECONDS = 120.0
"""Added to the deadline while a worker is built, since imports alone can outlast a call."""
CLOSE_SECONDS = 5.0


class WorkerLost(Exception):
    """Its text completes "Worker 3 ..."."""


def used_up(index: int, reason: str, restarts: int) -> str:
    return (
        f"Worker {index} {reason}, and its {restarts} replacements are used up. Look for a crash or a hang in the "
        "environment, a lack of memory, or a deadline that is too short."
    )


class _Call(NamedTuple):
    request: Any
    started: float
    allowed: float


class Pool(Workers):
    """A subclass says how to launch, reach and stop one worker."""

    def __init__(self, executor: Executor, builders: Sequence[Callable[[], Any]], seed: int) -> None:
        self._deadline = math.inf if executor.deadline is None else executor.deadline
        self._restarts = executor.restarts
        self._replaced = [0] * len(builders)
        self._calls: dict[int, _Call] = {}  # oldest first, so that no worker is starved
        self._launched: set[int] = set()
        self.builds = [self.encode(BUILD, (builder, seed, index)) for index, builder in enumerate(builders)]

    @abstractmethod
    def launch(self, index: int) -> None: ...

    @abstractmethod
    def transmit(self, index: int, request: Any, attached: Broadcast | None = None) -> None:
        """Hand over a request. If the worker is gone, `fetch` reports it."""

    @abstractmethod
    def ready(self, indices: list[int], timeout: float | None) -> list[int]:
        """Those that have answered or died, in the given order; it may give none before the timeout."""

    @abstractmethod
    def fetch(self, index: int) -> Any:
        """The answer of a ready worker, or `WorkerLost`."""

    @abstractmethod
    def stop(self, index: int) -> None: ...

    def read_ahead(self, index: int) -> None:
        """Prepare a worker that was just launched for a `Pipeline`, which sends calls before the last is answered."""

    def broadcast(self, array: np.ndarray) -> Broadcast:
        """Only a pool whose workers run beside the driver has this, and can carry a `Pipeline`."""
        raise NotImplementedError

    def encode(self, method: str, args: tuple[Any, ...]) -> Any:
        try:
            return cloudpickle.dumps((method, args))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"Something that the workers need cannot be sent to them ({error}). Open files, connections and "
                "locks inside the environment's constructor, or run with --workers 1."
            ) from error

    def build(self) -> None:
        """Launch and build every worker, side by side."""
        try:
            for index in range(len(self)):
                self._begin_build(index)
            while self._calls:
                self.receive()
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self.builds)

    def send(self, index: int, method: str, *args: Any) -> None:
        if index not in self._launched:
            raise RuntimeError(f"There is no running worker {index}")
        if index in self._calls:
            raise RuntimeError(f"Worker {index} already has a call in flight: receive it first")
        self._begin(index, self.encode(method, args), self._deadline)

    def receive(self, index: int | None = None) -> tuple[int, Any]:
        if not self._calls or (index is not None and index not in self._calls):
            raise RuntimeError("There is no call in flight to receive")
        while True:
            chosen, answered = self._first(list(self._calls) if index is None else [index])
            call = self._calls.pop(chosen)
            try:
                return chosen, self._result(chosen, call, answered)
            except WorkerLost as loss:
                self._replace(chosen, call, str(loss))

    def map(self, method: str, arguments: Sequence[Sequence[Any]] | None = None) -> list[Any]:
        for index in range(len(self)):
            self.send(index, method, *(arguments[index] if arguments is not None else ()))
        # In the order they finish, so that one worker's error does not wait for the others.
        results = dict(self.receive() for _ in range(len(self)))
        return [results[index] for index in range(len(self))]

    def close(self) -> None:
        try:
            self._close_objects()
        finally:
            self._calls.clear()
            while self._launched:
                self.stop(self._launched.pop())

    def _close_objects(self) -> None:
        """Let each worker finish its call and close its object, for a few seconds at most."""
        request, limit = self.encode(CLOSE, ()), time.monotonic() + CLOSE_SECONDS
        for index in self._launched - self._calls.keys():
            self._begin(index, request, CLOSE_SECONDS)
        while self._calls and (left := limit - time.monotonic()) > 0:
            for index in self.ready(list(self._calls), left):
                call = self._calls.pop(index)
                with contextlib.suppress(WorkerLost):
                    answer = self.fetch(index)
                    if call.request is not request:
                        self._begin(index, request, CLOSE_SECONDS)
                    elif isinstance(answer, Failure):
                        _log.warning("While closing: %s", answer.error(index))

    def _begin(self, index: int, request: Any, allowed: float) -> None:
        self._calls[index] = _Call(request, time.monotonic(), allowed)
        self.transmit(index, request)

    def _begin_build(self, index: int) -> None:
        self.launch(index)
        self._launched.add(index)
        self._begin(index, self.builds[index], self._deadline + START_SECONDS)

    def _first(self, indices: list[int]) -> tuple[int, bool]:
        """The first worker to answer or to pass its deadline, and whether it answered."""
        while True:
            due, urgent = min((self._calls[i].started + self._calls[i].allowed, i) for i in indices)
            left = max(due - time.monotonic(), 0.0)
            ready = self.ready(indices, None if left == math.inf else left)
            if left == 0:  # checked before the others' answers, or busy neighbours would hide a hung worker
                return urgent, bool(self.ready([urgent], 0.0))
            if ready:
                return ready[0], True

    def _result(self, index: int, call: _Call, answered: bool) -> Any:
        if not answered:
            raise WorkerLost(f"gave no answer within {call.allowed:g} s")
        answer = self.fetch(index)
        if isinstance(answer, Failure):
            raise answer.error(index)
        return answer

    def _replace(self, index: int, call: _Call, reason: str) -> None:
        self._launched.remove(index)
        self.stop(index)
        if self._replaced[index] >= self._restarts:
            raise RunError(used_up(index, reason, self._restarts))
        self._replaced[index] += 1
        _log.warning("Worker %d %s. Replacing it (%d of %d).", index, reason, self._replaced[index], self._restarts)
        self._begin_build(index)
        if call.request is not self.builds[index]:
            self.receive(index)
            self._begin(index, call.request, call.allowed)


class PoolExecutor(Executor):
    """Keeps the pools and arrays that it hands out, to release them all on `close`."""

    def __init__(self, *, address: str | None = None, deadline: float | None = None, restarts: int = 3) -> None:
        if address is not None and not self.remote:
            raise InputError("--address names a cluster, but this executor runs on one machine. Add --executor ray.")
        super().__init__(address=address, deadline=deadline, restarts=restarts)
        self._pools: list[Pool] = []
        self._handles: list[ArrayHandle] = []

    @abstractmethod
    def unbuilt_pool(self, builders: Sequence[Callable[[], Any]], seed: int) -> Pool: ...

    def start(self, builders: Sequence[Callable[[], Any]], *, seed: int = 0) -> Workers:
        self._pools.append(pool := self.unbuilt_pool(builders, seed))
        pool.build()
        return pool

    def _new_handle(self) -> ArrayHandle:
        self._handles.append(handle := ArrayHandle())
        return handle

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            while self._handles:
                closing.callback(self._handles.pop().release)
            while self._pools:
                closing.callback(self._pools.pop().close)
