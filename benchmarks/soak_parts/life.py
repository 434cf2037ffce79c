"""One life of a run: a forked process that trains or resumes, and reports to the soak as it goes."""

import ctypes
import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psutil

import zoo_core
from zoo_core.api import Observer, RunInfo

_FORK = multiprocessing.get_context("fork")
_PR_SET_CHILD_SUBREAPER = 36
PATIENCE_SECONDS = 300


class Reporter(Observer):
    """Reports each checkpoint. At each of `steps` it waits for the soak, which then lets it run into a fault."""

    def __init__(self, pipe: Any, steps: Sequence[int]) -> None:
        self._pipe, self._steps = pipe, list(steps)

    def start(self, run: RunInfo) -> None:
        self._pipe.send(("start", run.start_step))
        self.record(run.start_step, {})

    def record(self, step: int, metrics: Mapping[str, float]) -> None:
        while self._steps and step >= self._steps[0]:
            self._pipe.send(("due", self._steps.pop(0)))
            self._pipe.recv()

    def checkpoint(self, step: int) -> None:
        self._pipe.send(("checkpoint", step))


class Life:
    def __init__(self, work: Callable[[list[Observer]], Any], steps: Sequence[int] = ()) -> None:
        self.pipe, theirs = _FORK.Pipe()
        self.process = _FORK.Process(target=_live, args=(work, theirs, steps))
        self.process.start()
        theirs.close()

    def next_report(self) -> tuple[str, Any]:
        """The last one is `finished`, `interrupted`, `failed` or `died`."""
        if not self.pipe.poll(PATIENCE_SECONDS):
            self.process.kill()
            raise AssertionError("it hangs")
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            return "died", None

    def ending(self) -> tuple[str, Any]:
        while (report := self.next_report())[0] in ("start", "checkpoint"):
            pass
        self.process.join()
        return report


def _live(work: Callable[[list[Observer]], Any], pipe: Any, steps: Sequence[int]) -> None:
    logging.getLogger("zoo").setLevel(logging.ERROR)
    try:
        pipe.send(("finished", work([Reporter(pipe, steps)]).env_steps))
    except zoo_core.Interrupted as stop:
        pipe.send(("interrupted", stop.result.env_steps))
    except Exception as error:
        pipe.send(("failed", f"{type(error).__name__}: {error}"))
    # Without any tidying up at exit, which would hide what the run itself left behind.
    pipe.send(("left", [child.pid for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]))
    os._exit(0)


def adopt_orphans() -> None:
    """The workers of a killed run then become children of this process, where they can be counted."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def orphans(known: set[int]) -> list[int]:
    """Those that do not end by themselves within a few seconds. They are then killed."""
    children = [child for child in psutil.Process().children(recursive=True) if child.pid not in known]
    alive = psutil.wait_procs(children, timeout=10)[1]
    for child in alive:
        child.kill()
    return [child.pid for child in alive]


def pause_for_work(pid: int, seconds: float, unless: Callable[[], bool]) -> None:
    """Until that process has computed for so long, so that a fault lands alike on a busy machine."""
    clock, limit = (~pid << 3) | 2, time.monotonic() + 1  # as clock_getcpuclockid makes it
    begun = time.clock_gettime(clock)
    while time.clock_gettime(clock) - begun < seconds and time.monotonic() < limit and not unless():
        time.sleep(0.0005)
