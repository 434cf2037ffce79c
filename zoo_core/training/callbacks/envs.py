"""Reaches an agent's environments, whether they are in a collector or its trainer opened them, here or in workers.

A trainer need not save the environments that it opens, and a lost worker loses them. So changes to them are logged
here, and each is numbered, so that an environment that has restored a change by itself does not make it twice.
"""

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from zoo_core.api import EnvAccess, EnvCall, EnvSource, InputError, Spaces, VectorEnv, Workers
from zoo_core.storage.checkpoints import check_state

Answers = list[tuple[int, Any]]


class TrackedSource:
    """Knows the environments that were opened from it. A copy that goes to a worker starts with none."""

    def __init__(self, source: EnvSource) -> None:
        self.source = source
        self.changes: list[EnvCall] = []
        self.is_copy = False
        self._opened: list[weakref.ref[VectorEnv]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"changes": [], "is_copy": True, "_opened": []}

    @property
    def spaces(self) -> Spaces:
        return self.source.spaces

    def open(self, indices: Sequence[int], *, native: bool = True) -> VectorEnv:
        env = self.source.open(indices, native=native)
        for change in self.changes:
            env.dispatch(change)
        self._opened = [*(each for each in self._opened if each() is not None), weakref.ref(env)]
        return env

    def dispatch(self, request: EnvCall) -> Answers:
        return [answer for each in self._opened if (env := each()) is not None for answer in env.dispatch(request)]

    def catch_up(self, changes: Sequence[EnvCall]) -> None:
        done = self.changes[-1].number if self.changes else 0
        for change in changes:
            if change.number > done:
                self.dispatch(change)
        self.changes = list(changes)


class _TrackedWorker:
    def __init__(self, builder: Callable[[], Any], source: TrackedSource) -> None:
        # An inline worker that could not be copied shares the driver's source, which reaches its environments already.
        self._worker, self._source = builder(), source if source.is_copy else TrackedSource(source)

    def call(self, changes: Sequence[EnvCall], method: str, args: tuple[Any, ...]) -> Any:
        self._source.catch_up(changes)
        return getattr(self._worker, method)(*args)

    def dispatch(self, changes: Sequence[EnvCall], request: EnvCall) -> Answers:
        self._source.catch_up(changes)
        self._source.changes += [request] if request.remember else []
        return self._source.dispatch(request)

    def close(self) -> None:
        if hasattr(self._worker, "close"):
            self._worker.close()


class _TrackedWorkers(Workers):
    def __init__(self, inner: Workers, source: TrackedSource) -> None:
        self._inner, self._source = inner, source
        self._busy: set[int] = set()
        self._held: dict[int, Any] = {}
        """Results that were received early, to clear the way for a call to the environments."""
        self._closed = False

    def __len__(self) -> int:
        return len(self._inner)

    def send(self, index: int, method: str, *args: Any) -> None:
        self._inner.send(index, "call", self._source.changes, method, args)
        self._busy.add(index)

    def receive(self, index: int | None = None) -> tuple[int, Any]:
        for ready in self._held:
            if index in (None, ready):
                return ready, self._held.pop(ready)
        index, result = self._inner.receive(index)
        self._busy.discard(index)
        return index, result

    def dispatch(self, request: EnvCall) -> Answers:
        while self._busy:
            index, self._held[index] = self._inner.receive(self._busy.pop())
        answers, errors = [], []
        indices = range(0 if self._closed else len(self))
        for index in indices:
            self._inner.send(index, "dispatch", self._source.changes, request)
        for index in indices:
            try:
                answers += self._inner.receive(index)[1]
            except Exception as error:  # every answer is taken, so that the workers can still make a checkpoint
                errors.append(error)
        if errors:
            raise errors[0]
        return answers

    def close(self) -> None:
        self._closed = True
        self._inner.close()


class TrackedEnvs:
    """All of one agent's environments for training, or all of those for evaluation."""

    def __init__(self, source: EnvSource) -> None:
        self.source = TrackedSource(source)
        self.collectors: list[EnvAccess] = []
        """These restore their environments' changes by themselves."""
        self._workers: list[_TrackedWorkers] = []
        self._numbered = 0

    def start_workers(self, start: Callable[..., Workers], builders: Sequence[Callable[[], Any]]) -> Workers:
        # In one pickle, so that a worker's source is the very object that its builder opens environments from.
        tracked = [partial(_TrackedWorker, builder, self.source) for builder in builders]
        self._workers.append(workers := _TrackedWorkers(start(tracked), self.source))
        return workers

    def dispatch(self, request: EnvCall) -> Answers:
        changes = self.source.changes
        answers = [answer for collector in self.collectors for answer in collector.dispatch(request)]
        if request.remember:
            self._numbered += 1
            request = request._replace(number=self._numbered)
        answers += self.source.dispatch(request)
        answers += [answer for workers in self._workers for answer in workers.dispatch(request)]
        if request.remember:
            replaced = ("set", request.name, request.copies) if request.kind == "set" else None
            # Back to the last call only, which may have read the value.
            start = next((n + 1 for n in reversed(range(len(changes))) if changes[n].kind == "call"), 0)
            later = [each for each in changes[start:] if (each.kind, each.name, each.copies) != replaced]
            changes[start:] = [*later, copy.deepcopy(request)]
        return answers

    def state_dict(self) -> dict[str, Any]:
        return {"changes": list(map(tuple, self.source.changes)), "numbered": self._numbered}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """After the trainer's own state."""
        self._numbered = state["numbered"]
        self.source.catch_up([EnvCall(*change) for change in state["changes"]])


class CallbackEnvs(EnvAccess):
    """A call is taken to change the environment, since forgetting one would spoil a resume in silence."""

    def __init__(self, parts: Sequence[TrackedEnvs], on_change: Callable[[EnvCall, int], None]) -> None:
        self._parts, self._on_change = parts, on_change

    def call(
        self, name: str, /, *args: Any, copies: Iterable[int] | None = None, remember: bool = True, **kwargs: Any
    ) -> list[Any]:
        return super().call(name, *args, copies=copies, remember=remember, **kwargs)

    def dispatch(self, request: EnvCall) -> Answers:
        if request.remember:
            try:
                check_state({request.name: (request.args, request.kwargs)})
            except InputError as error:
                raise InputError(
                    f"What is passed to {request.name!r} is kept for a resume, so it must be numbers, text, arrays, or "
                    "lists and dicts of them. For a call that changes nothing, pass remember=False."
                ) from error
        answers = [answer for part in self._parts for answer in part.dispatch(request)]
        if not answers and request.copies is None:
            raise InputError(f"The algorithm has opened no environments from its context to reach {request.name!r} in.")
        if request.remember:
            self._on_change(request, len(self._parts[0].source.changes))
        return answers
