"""Workers that are Ray actors, on this machine or a cluster."""

import contextlib
import logging
import math
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from zoo_core.api import InputError, Published
from zoo_core.api.errors import import_extra
from zoo_core.executors.arrays import ArrayHandle, Broadcast
from zoo_core.executors.host import WORKER_ENVIRONMENT, Host
from zoo_core.executors.pool import Pool, PoolExecutor, WorkerLost
from zoo_core.executors.ray_session import HOME_VARIABLES, session
from zoo_core.registry.files import send_files_by_value

_log = logging.getLogger("zoo")
_SHARES = 10_000
"""Ray counts a resource in ten-thousandths."""
_ATTACHED = ArrayHandle("zoo-attached")


class RayExecutor(PoolExecutor):
    remote: ClassVar[bool] = True

    def __init__(self, *, address: str | None = None, deadline: float | None = None, restarts: int = 3) -> None:
        super().__init__(address=address or os.environ.get("RAY_ADDRESS") or None, deadline=deadline, restarts=restarts)
        self.ray = import_extra("ray", extra="ray", purpose="The ray executor")
        self.arrays: list[tuple[ArrayHandle, Any]] = []
        self.device = "cpu"
        """Where the workers' networks run. Ray hides its GPUs from an actor that asks for none."""
        self._connection: contextlib.ExitStack | None = None

    def cores(self) -> int:
        """How many CPUs of the cluster are free."""
        self._connect()
        return int(self.ray.available_resources().get("CPU", 0))

    def gpu_share(self, workers: int) -> float:
        """What each worker asks for, so that all of them fit on the GPUs that are free."""
        if not self.device.startswith("cuda"):
            return 0
        if (free := int(self.ray.available_resources().get("GPU", 0))) < 1:
            raise InputError("The Ray cluster has no free GPU for the workers. Add one, or use --device cpu.")
        return math.floor(_SHARES / math.ceil(workers / free)) / _SHARES

    def unbuilt_pool(self, builders: Sequence[Callable[[], Any]], seed: int) -> Pool:
        send_files_by_value()
        return _RayPool(self, builders, seed)

    def publish(self, array: np.ndarray) -> Published:
        self._connect()
        handle = self._new_handle()
        handle.bind(array.copy())  # not a view of the object store, which goes with the connection
        self.arrays.append((handle, self.ray.put(array)))
        return handle

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.arrays.clear()
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _connect(self) -> None:
        if self._connection is None:
            connection = contextlib.ExitStack()
            connection.enter_context(session(self.ray, self.address))
            self._connection = connection


class _Actor:
    def __init__(self, path: list[str], folder: str, variables: dict[str, str]) -> None:
        os.dup2(2, 1)  # Ray forwards each stream to the driver's, whose standard output may be a JSON document
        os.environ.update(variables)
        sys.path[:0] = [entry for entry in path if entry not in sys.path]
        with contextlib.suppress(OSError):
            os.chdir(folder)
        self._host = Host()

    def answer(self, request: bytes, arrays: list[tuple[ArrayHandle, Any]], attached: np.ndarray | None) -> bytes:
        import ray

        if attached is not None:
            _ATTACHED.bind(attached)
        for handle, reference in arrays:
            handle.bind(ray.get(reference))
        return self._host.answer(request)


class _RayPool(Pool):
    def __init__(self, executor: RayExecutor, builders: Sequence[Callable[[], Any]], seed: int) -> None:
        super().__init__(executor, builders, seed)
        self._executor, self._ray = executor, executor.ray
        self._actor_class = self._ray.remote(_Actor)
        self._actors: dict[int, Any] = {}
        self._answers: dict[int, deque[Any]] = {}
        self._arrays_sent: dict[int, int] = {}
        self._free = executor.cores()
        self._gpu_share = executor.gpu_share(len(self))
        if len(self) > self._free:
            _log.warning(f"The Ray cluster has {self._free} free CPUs, so {len(self)} workers will share them.")

    def launch(self, index: int) -> None:
        # An actor that asks for a CPU waits for ever on a full cluster, as one is after losing a node.
        reserve = index < self._free and index not in self._actors
        options = self._actor_class.options(
            num_cpus=int(reserve),
            num_gpus=self._gpu_share,
            scheduling_strategy="SPREAD",
            enable_task_events=False,  # or both ends report every call to the cluster's head
            runtime_env={"env_vars": WORKER_ENVIRONMENT},
        )
        # The nodes of our own cluster have a private home, but an environment may look for files in the real one.
        local = self._executor.address in (None, "local")
        homes = {name: os.environ[name] for name in HOME_VARIABLES if local and name in os.environ}
        self._actors[index] = options.remote(list(map(str, sys.path)), os.getcwd(), homes)
        self._arrays_sent[index], self._answers[index] = 0, deque()

    def broadcast(self, array: np.ndarray) -> Broadcast:
        """A node's object store fetches an object once for all of its actors."""
        return Broadcast(_ATTACHED, self._ray.put(array))

    def transmit(self, index: int, request: bytes, attached: Broadcast | None = None) -> None:
        arrays = self._executor.arrays[self._arrays_sent[index] :]
        self._arrays_sent[index] += len(arrays)
        self._answers[index].append(self._actors[index].answer.remote(request, arrays, attached and attached.reference))

    def ready(self, indices: list[int], timeout: float | None) -> list[int]:
        answers = [self._answers[index][0] for index in indices]
        ready, _ = self._ray.wait(answers, timeout=1.0 if timeout is None else min(timeout, 1.0), fetch_local=False)
        return [indices[answers.index(answer)] for answer in ready]

    def fetch(self, index: int) -> Any:
        try:
            answer = self._ray.get(self._answers[index].popleft())
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1].strip().partition(". ")[0].rstrip(".")
            raise WorkerLost(f"was lost ({cause})") from None
        return pickle.loads(answer)

    def stop(self, index: int) -> None:
        self._answers.pop(index, None)
        if self._ray.is_initialized():
            self._ray.kill(self._actors[index])
