"""The worker's side of every executor: it holds the object, runs calls and reports what they raise."""

import pickle
import random
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from zoo_core.api import InputError, RunError, ZooError

BUILD, CLOSE = "<build>", "<close>"

WORKER_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
}


class Failure(NamedTuple):
    """An exception as text, because exceptions often cannot be unpickled."""

    trace: str
    message: str | None
    """Set for a `ZooError`, which is already meant to be read."""
    bad_input: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        trace = "".join(traceback.format_exception(error)).rstrip()
        return cls(trace, str(error) if isinstance(error, ZooError) else None, isinstance(error, InputError))

    def error(self, index: int) -> ZooError:
        report = f"Worker {index} failed:\n{self.trace}"
        if self.message is None:
            return RunError(report)
        error = InputError(self.message) if self.bad_input else RunError(self.message)
        error.add_note(report)
        return error


class Host:
    def __init__(self) -> None:
        self._object: Any = None
        self._torch_seed: int | None = None

    def call(self, method: str, args: tuple[Any, ...]) -> Any:
        """The call's result, or its `Failure`."""
        try:
            self._seed_torch()
            if method == BUILD:
                return self._build(*args)
            if method == CLOSE:
                return self._close()
            return getattr(self._object, method)(*args)
        except (Exception, SystemExit) as error:
            return Failure.of(error)

    def answer(self, request: bytes | bytearray) -> bytes:
        """`call`, between pickles."""
        try:
            return cloudpickle.dumps(self.call(*pickle.loads(request)))
        except Exception as error:
            return cloudpickle.dumps(Failure.of(error))

    def _build(self, builder: Callable[[], Any], seed: int, index: int) -> None:
        for_python, for_numpy, self._torch_seed = map(
            int, np.random.SeedSequence(seed, spawn_key=(index,)).generate_state(3)
        )
        random.seed(for_python)
        np.random.seed(for_numpy)
        self._seed_torch()
        self._object = builder()

    def _seed_torch(self) -> None:
        """Torch takes seconds to import, so it is seeded only once the worker's own code has loaded it."""
        if self._torch_seed is not None and "torch" in sys.modules:
            sys.modules["torch"].default_generator.manual_seed(self._torch_seed)
            self._torch_seed = None

    def _close(self) -> None:
        closing, self._object = self._object, None
        if hasattr(closing, "close"):
            closing.close()
