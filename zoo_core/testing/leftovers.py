"""Finds the processes and threads that a block of code leaves behind."""

import contextlib
import threading
import time
from collections.abc import Iterator

import psutil

from zoo_core.testing.case import Violation

_GRACE_SECONDS = 3.0


@contextlib.contextmanager
def nothing_left(cause: str) -> Iterator[None]:
    before = _running()
    yield
    deadline = time.monotonic() + _GRACE_SECONDS
    while left := [name for key, name in _running().items() if key not in before]:
        if time.monotonic() > deadline:
            raise Violation(f"Still running after close(): {', '.join(left)}.", cause)
        time.sleep(0.05)


def _running() -> dict[object, str]:
    found: dict[object, str] = {thread: f"the thread {thread.name!r}" for thread in threading.enumerate()}
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            # multiprocessing keeps one tracker for the life of the program.
            if child.status() != psutil.STATUS_ZOMBIE and "resource_tracker" not in " ".join(child.cmdline()):
                found[child] = f"process {child.pid} ({child.name()})"
    return found
