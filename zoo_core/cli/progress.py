"""A live bar on a terminal, and plain lines in a log."""

import contextlib
import os
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from zoo_core.training.monitoring.monitor import Monitor, RunResult

if TYPE_CHECKING:
    from rich.progress import Progress

_FIRST_LINE_SECONDS, _LINE_SECONDS = 2.0, 10.0


class TerminalMonitor(Monitor):
    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None
        self._next_line = 0.0
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError):
                self._bar.stop()

    def update(self, status: RunResult) -> None:
        with contextlib.suppress(OSError):  # a terminal or a pipe that has closed must not cost the checkpoint
            self._show(status)

    waiting = update

    def _show(self, status: RunResult) -> None:
        now = time.monotonic()
        self._next_line = self._next_line or now + _FIRST_LINE_SECONDS
        self._first = self._first or (now, status.steps)
        text = self._describe(status, now - self._first[0], status.steps - self._first[1])
        if sys.stderr.isatty() or self._bar is not None:
            self._bar = self._bar or _start_bar(status.total_steps)
            self._bar.update(self._bar.task_ids[0], completed=status.steps, description=text, refresh=True)
        elif status.ended_by or now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            print(f"{status.step_unit} {status.steps:,} of {status.total_steps:,}  {text}", file=sys.stderr, flush=True)

    def abort(self, signal_number: int) -> None:
        if self._bar is not None:
            os.write(2, b"\x1b[?25h\n")  # show the cursor again
        os._exit(128 + signal_number)

    @staticmethod
    def _describe(status: RunResult, seconds: float, steps: int) -> str:
        returns = {"return": status.train_return, "eval": status.eval_return}
        returns |= {"objective": status.eval_objective} if status.eval_objective != status.eval_return else {}
        pieces = [
            f"{name} {value:,.{1 if abs(value) >= 10 else 2}f}" for name, value in returns.items() if value is not None
        ]
        if not steps and seconds >= 1:
            pieces.append(f"{timedelta(seconds=round(seconds))} into the first step")
        elif steps:
            left = max(0, status.total_steps - status.steps) * seconds / steps
            pieces.append(f"{status.steps / status.train_seconds:,.0f} {status.step_unit}s/s")
            pieces += [] if status.ended_by else [f"{timedelta(seconds=round(left))} left"]
        return "  ".join(pieces)


def _start_bar(total: int) -> "Progress":
    from rich.console import Console  # A run that writes to a log does not wait for these.
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (BarColumn(bar_width=16), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False)
    bar.add_task("", total=total)
    bar.start()
    return bar
