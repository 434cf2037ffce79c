"""A progress bar for Jupyter. It is plain HTML that is updated in place, so it needs no widget extension."""

import sys
import time
from html import escape
from typing import Any

from zoo_core.training.monitoring.monitor import Monitor, RunResult

_UPDATE_SECONDS = 0.5


def python_monitor() -> Monitor:
    """For `train` and `resume`: a bar in a notebook, and nothing elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return NotebookMonitor() if getattr(shell, "kernel", None) else Monitor()


class NotebookMonitor(Monitor):
    def __init__(self) -> None:
        self._handle: Any = None
        self._next_update = 0.0

    def update(self, status: RunResult) -> None:
        from IPython.display import display

        if (now := time.monotonic()) < self._next_update and not status.ended_by:
            return
        self._next_update = now + _UPDATE_SECONDS
        text = _describe(status)
        bar = f'<progress value="{status.steps}" max="{status.total_steps}"></progress> {escape(text)}'
        shown = {"text/html": bar, "text/plain": text}
        if self._handle is None:
            self._handle = display(shown, raw=True, display_id=True)
        else:
            self._handle.update(shown, raw=True)

    waiting = update


def _describe(status: RunResult) -> str:
    pieces = [f"{status.step_unit} {status.steps:,} of {status.total_steps:,}"]
    returns = {"return": status.train_return, "eval": status.eval_return}
    pieces += [f"{name} {value:,.2f}" for name, value in returns.items() if value is not None]
    if status.eval_return is None and status.eval_objective is not None:
        pieces.append(f"objective {status.eval_objective:,.4g}")
    if status.train_seconds:
        speed = status.steps / status.train_seconds
        pieces.append(f"{speed:,.0f} {status.step_unit}s/s")
        if speed and not status.ended_by:
            pieces.append(f"{max(0, status.total_steps - status.steps) / speed:,.0f} s left")
    return ", ".join(pieces)
