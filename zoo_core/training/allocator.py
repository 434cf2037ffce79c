"""How a training process treats its memory: the C library's allocator, and Python's garbage collector."""

import contextlib
import ctypes
import gc
import platform
import time
from collections.abc import Iterator

from zoo_core.api import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK, _MOST_KEPT = 32 << 20, 256 << 20
_COLLECTING_SHARE = 0.02


def keep_freed_memory() -> None:
    """Fresh pages are faulted in one by one, which takes a good part of a convolution's time. For glibc only."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
        mallopt(_TRIM_THRESHOLD, _MOST_KEPT)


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
