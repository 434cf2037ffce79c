"""A first Ctrl-C or SIGTERM asks the run to checkpoint and stop; a second stops it at once."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_log = logging.getLogger("zoo")


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `result` says how far it got, unless a second signal cut the checkpoint short."""

    def __init__(self, number: int, result: Any = None) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_status = 128 + number
        self.result = result


@contextlib.contextmanager
def stop_requests(abort: Callable[[int], None]) -> Iterator[list[int]]:
    """Gives a list that the first signal's number is added to. A second signal calls `abort`."""
    received: list[int] = []

    def handle(number: int, _frame: Any) -> None:
        if received:
            abort(number)
        received.append(number)
        with contextlib.suppress(RuntimeError):  # the signal may have come in the middle of a print
            _log.warning("Stopping after this step, with a checkpoint. Signal again to stop at once.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
