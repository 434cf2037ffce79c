"""Persistent workers, without saying where they run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from numpy import ndarray


class Published(Protocol):
    """A small, picklable handle on an array."""

    def get(self) -> ndarray:
        """Return the array, which is read-only."""


class Workers(ABC):
    """Objects that live in workers. Each has at most one call in flight.

    A call that raises becomes a `RunError` with the worker's index and traceback. A worker that dies or passes the
    deadline is built again and its call repeated, a bounded number of times.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def send(self, index: int, method: str, *args: Any) -> None:
        """Start `method(*args)` on one worker's object. The arguments are copied before this returns."""

    @abstractmethod
    def receive(self, index: int | None = None) -> tuple[int, Any]:
        """Wait for that worker's call, or for whichever finishes first, and return (index, result)."""

    def map(self, method: str, arguments: Sequence[Sequence[Any]] | None = None) -> list[Any]:
        """Call a method of every worker, each with its own arguments, and return the results in the workers' order."""
        for index in range(len(self)):
            self.send(index, method, *(arguments[index] if arguments is not None else ()))
        return [self.receive(index)[1] for index in range(len(self))]

    @abstractmethod
    def close(self) -> None:
        """Stop the workers, after calling `close()` on each object that has it."""


class Executor(ABC):
    """Starts workers in some place, such as other processes or a cluster.

    `address` names a cluster. A worker that is silent for `deadline` seconds is replaced, as is one that dies, up to
    `restarts` times.
    """

    remote: ClassVar[bool] = False
    """Whether messages may cross a network, so that one for every environment step would be too slow."""

    def __init__(self, *, address: str | None = None, deadline: float | None = None, restarts: int = 3) -> None:
        self.address = address
        self.deadline = deadline
        self.restarts = restarts

    @abstractmethod
    def start(self, builders: Sequence[Callable[[], Any]], *, seed: int = 0) -> Workers:
        """Start a worker for each builder, which makes the worker's object. `seed` seeds their global random state."""

    @abstractmethod
    def publish(self, array: ndarray) -> Published:
        """Share a large array that never changes, without a copy for each worker."""

    @abstractmethod
    def close(self) -> None:
        """Stop all workers and release all arrays."""
