"""How a training process uses Python's garbage collector."""

import contextlib
import gc
import time
from collections.abc import Iterator

from zoo_core.api import InputError

_COLLECTING_SHARE = 0.02


class _Heap:
    """A full collection walks every object that torch made on import, which takes as long as many updates.

    So what exists before a run is frozen, and what the run made is collected when it ends.
    """

    def __init__(self) -> None:
        self._runs = 0
        self._next_full_collection = 0.0

    @contextlib.contextmanager
    def for_run(self) -> Iterator[None]:
        if self._runs and (start := time.monotonic()) >= self._next_full_collection:
            gc.collect()  # Garbage from between runs would otherwise be frozen again by each of them.
            self._next_full_collection = start + (time.monotonic() - start) / _COLLECTING_SHARE
        self._runs += 1
        gc.freeze()
        try:
            yield
            gc.collect()
        except BaseException as error:
            if not isinstance(error, InputError):  # its traceback holds on to the run for now
                self._next_full_collection = 0.0
            raise
        finally:
            gc.unfreeze()

    def freeze_imports(self) -> None:
        """The first run of a process has imported a good deal more by the time that it is built."""
        if self._runs == 1:
            gc.freeze()


heap = _Heap()
