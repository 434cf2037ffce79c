"""A first signal asks the run to checkpoint and stop. A second Ctrl-C or SIGTERM stops it at once."""

import contextlib
import logging
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from zoo_core.executors.worker import STOP_SIGNALS

_log = logging.getLogger("zoo")
_URGENT = (signal.SIGINT, signal.SIGTERM)
"""The others are notices, which often come twice or just before a SIGTERM."""


class Interrupted(KeyboardInterrupt):
    """Raised when a signal, such as Ctrl-C, has stopped a run.

    `result` is the `RunResult` at its checkpoint, or None if a second signal stopped it before that was written.
    """

    def __init__(self, number: int, result: Any = None) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number
        self.result = result

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        if (folder := getattr(self.result, "run_dir", None)) is None:
            return [f"Interrupted: {self}. zoo_core.resume carries on from the last checkpoint."]
        where = f"{self.result.step_unit} {self.result.steps:,}"
        return [f"Stopped at {where}. To carry on: zoo_core.resume({str(folder)!r})"]


def interrupt(number: int) -> None:
    raise Interrupted(number)


class _Handler:
    def __init__(self, abort: Callable[[int], None], first: Callable[[int], None]) -> None:
        self.received: list[int] = []
        self._abort, self._first = abort, first

    def __call__(self, number: int, _frame: Any) -> None:
        if number in _URGENT and any(earlier in _URGENT for earlier in self.received):
            self._abort(number)
        self.received.append(number)
        _discard_unread_output()
        if len(self.received) == 1:
            self._first(number)


def _announce(_number: int) -> None:
    with contextlib.suppress(RuntimeError):  # the signal may have come in the middle of a print
        _log.warning("Stopping, with a checkpoint. Another Ctrl-C stops at once.")


@contextlib.contextmanager
def stop_requests(abort: Callable[[int], None], first: Callable[[int], None] = _announce) -> Iterator[list[int]]:
    """Gives a list that the signals' numbers are added to."""
    handler = _Handler(abort, first)
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers if _is_ours_to_handle(number)}
    try:
        yield handler.received
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def _is_ours_to_handle(number: int) -> bool:
    """`nohup` ignores SIGHUP, and a program may have its own use for SIGUSR1."""
    handler = signal.getsignal(number)
    return number in _URGENT or handler == signal.SIG_DFL or isinstance(handler, _Handler)


def _discard_unread_output() -> None:
    """Once the terminal has closed, any print, the environment's too, would raise before the checkpoint is written."""
    if hasattr(select, "poll"):
        streams = select.poll()
        for descriptor in (1, 2):
            streams.register(descriptor, 0)
        for descriptor, events in streams.poll(0):
            if events & (select.POLLHUP | select.POLLERR):
                with open(os.devnull, "wb") as nothing:
                    os.dup2(nothing.fileno(), descriptor)
