"""Workers that are plain objects in the driver."""

import copy
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo_core.api import Published
from zoo_core.executors.arrays import Broadcast
from zoo_core.executors.host import Host
from zoo_core.executors.pool import Pool, PoolExecutor


class InlineExecutor(PoolExecutor):
    """Runs each call as it is sent. Nothing can interrupt a call here, so there is no deadline."""

    def unbuilt_pool(self, builders: Sequence[Callable[[], Any]], seed: int) -> Pool:
        return _InlinePool(self, builders, seed)

    def publish(self, array: np.ndarray) -> Published:
        handle = self._new_handle()
        handle.bind(array.copy())
        return handle


class _InlinePool(Pool):
    def __init__(self, executor: InlineExecutor, builders: Sequence[Callable[[], Any]], seed: int) -> None:
        super().__init__(executor, builders, seed)
        self._hosts: dict[int, Host] = {}
        self._random: dict[int, _GlobalRandom] = {}
        self._answers: dict[int, Any] = {}

    def encode(self, method: str, args: tuple[Any, ...]) -> Any:
        return method, _copied(args)

    def launch(self, index: int) -> None:
        self._hosts[index], self._random[index] = Host(), _GlobalRandom()

    def transmit(self, index: int, request: Any, attached: Broadcast | None = None) -> None:
        drivers = _GlobalRandom()
        self._random[index].restore()
        try:
            self._answers[index] = _copied(self._hosts[index].call(*request))
        except BaseException:  # an interrupt: no answer will come
            del self._calls[index]
            raise
        finally:
            self._random[index] = _GlobalRandom()
            drivers.restore()

    def ready(self, indices: list[int], timeout: float | None) -> list[int]:
        return indices

    def fetch(self, index: int) -> Any:
        return self._answers.pop(index)

    def stop(self, index: int) -> None:
        del self._hosts[index]


def _copied(value: Any) -> Any:
    """A copy, as another process would get. What cannot be copied, such as a live connection, still works here."""
    try:
        return copy.deepcopy(value)
    except TypeError:
        return value


class _GlobalRandom:
    """The global random streams at one moment. Each worker has its own, as it would in a process."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._torch = sys.modules["torch"].get_rng_state() if "torch" in sys.modules else None

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._torch is not None:
            sys.modules["torch"].set_rng_state(self._torch)
