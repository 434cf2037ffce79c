"""Watches long pieces of work from a thread: it shows that they go on, and abandons one that keeps a stop waiting."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

GRACE_SECONDS = 3.0
"""How long a limit or a signal waits for a step or an evaluation to end by itself."""
_TICK_SECONDS = 0.25
T = TypeVar("T")


class Abandoned(BaseException):
    """Whatever the work was changing is now half changed."""


class _Work(NamedTuple):
    began: float
    may_abandon: bool


class Watchdog:
    def __init__(self, show: Callable[[], None], stop_wanted: Callable[[], bool]) -> None:
        """Both are called from the watchdog's thread, and only during a piece of work."""
        self._show, self._stop_wanted = show, stop_wanted
        self._worker = ctypes.c_ulong(threading.get_ident())
        self._work: _Work | None = None
        self._fired = False
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, name="zoo watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing.set()
        self._thread.join()

    def run(self, work: Callable[[], T], may_abandon: bool) -> T:
        """Gives the result of `work`, or raises `Abandoned`."""
        try:
            self._work = _Work(time.monotonic(), may_abandon)
            return work()
        finally:
            with self._lock:
                self._work = None
            self._raise_if_fired()

    def _raise_if_fired(self) -> None:
        """An exception that is still on its way arrives as this is called. One that the work swallowed is repeated."""
        if self._fired:
            raise Abandoned

    def _watch(self) -> None:
        wanted_since = None
        while not self._closing.wait(_TICK_SECONDS):
            with self._lock:
                if (work := self._work) is None or (now := time.monotonic()) - work.began < _TICK_SECONDS:
                    continue
                self._show()
                wanted_since = wanted_since or (now if self._stop_wanted() else None)
                if work.may_abandon and wanted_since and now - wanted_since >= GRACE_SECONDS:
                    # Like Ctrl-C, this reaches any trainer and any environment, and costs their loops nothing.
                    self._fired = True
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(self._worker, ctypes.py_object(Abandoned))
                    return
