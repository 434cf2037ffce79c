"""Keeps an executor's workers busy with the runs that are still missing."""

import functools
import logging
import signal
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from zoo_core.api import Executor, InputError, Workers
from zoo_core.experiments import layout
from zoo_core.experiments.planning import PlannedTrial
from zoo_core.experiments.progress import Progress
from zoo_core.experiments.spec import Parallel
from zoo_core.experiments.worker import ATTEMPTS, Job, Outcome, Worker
from zoo_core.registry import references
from zoo_core.training.planning.worker_count import usable_cores
from zoo_core.training.signals import Interrupted

_log = logging.getLogger("zoo")


@dataclass(frozen=True)
class Failure:
    run_dir: Path
    error: str


class Runner(ExitStack):
    def __init__(self, root: Path, parallel: Parallel, total: int, cores_a_run: int) -> None:
        super().__init__()
        self.root = root
        self.failures: list[Failure] = []
        name = parallel.executor or ("ray" if parallel.address else "process" if total > 1 else "inline")
        kind = references.find_target("executor", name)
        if not (isinstance(kind, type) and issubclass(kind, Executor)):
            raise InputError(f"{name!r} is not an executor class. Subclass zoo_core.api.Executor.")
        self._executor = kind(address=parallel.address, restarts=ATTEMPTS * total)
        self._slots, self._cores_a_run = 1 if name == "inline" else parallel.runs, cores_a_run
        self.progress = Progress(total)

    def __enter__(self) -> Self:
        stop = self.root / layout.STOP
        stop.unlink(missing_ok=True)
        self.callback(stop.unlink, missing_ok=True)
        self.callback(self._executor.close)  # which gives busy workers a few seconds to write their checkpoints
        self.push(lambda kind, *_: stop.touch() if kind else None)
        if threading.current_thread() is threading.main_thread():
            self.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt) or signal.SIG_DFL)
        return self

    def jobs(self, trial: PlannedTrial) -> list[Job]:
        """The trial's runs. From here on, reports know its folder by name."""
        record = {key: getattr(trial, key) for key in ("name", "task", "random_return", "reference")}
        if layout.read_json(path := self.root / trial.folder / layout.TRIAL) != record:
            layout.write_json(path, record)
        return [Job(trial, seed) for seed in trial.seeds]

    def run_trials(self, trials: Iterable[PlannedTrial]) -> None:
        # Seed by seed: an unfinished experiment then has something on every trial, and so has the time estimate.
        self.run(sorted((job for trial in trials for job in self.jobs(trial)), key=lambda job: job.seed))

    def run(self, jobs: Iterable[Job], follow: Callable[[Job], Iterable[Job]] = lambda _: ()) -> None:
        """Train those that are not complete. `follow` gives further jobs once one has ended."""
        queue: deque[Job] = deque()
        busy: dict[int, Job] = {}

        def add(more: Iterable[Job]) -> None:
            for job in more:
                if earlier := layout.read_json(self.root / job.folder / layout.OUTCOME):
                    self.progress.finish(self.root / job.folder, earlier["seconds"])
                    add(follow(job))
                else:
                    self.progress.waiting[self.root / job.trial.folder] += 1
                    queue.append(job)

        add(jobs)
        while queue or busy:
            workers = self._workers
            for index in range(len(workers)):
                if queue and index not in busy:
                    busy[index] = job = queue.popleft()
                    self.progress.start(self.root / job.folder, job.trial.steps)
                    workers.send(index, "run", job)
            index, outcome = workers.receive()
            self._note(job := busy.pop(index), outcome)
            add(follow(job))

    def is_complete(self, job: Job) -> bool:
        return (self.root / job.folder / layout.OUTCOME).exists()

    @functools.cached_property
    def _workers(self) -> Workers:
        progress = self.progress
        cores = getattr(self._executor, "cores", usable_cores)  # a cluster counts its own
        progress.slots = min(self._slots or max(1, cores() // self._cores_a_run), progress.total - progress.done)
        earlier = f"; {progress.done} are already done" if progress.done else ""
        _log.info(
            f"Runs to train in {self.root}: {progress.total - progress.done}, {progress.slots} at a time{earlier}"
        )
        return self._executor.start([functools.partial(Worker, self.root, uuid.uuid4().hex[:12])] * progress.slots)

    def _note(self, job: Job, outcome: Outcome) -> None:
        folder = self.root / job.folder
        for name, content in outcome.files.items():
            layout.write_file(folder / name, content)
        if outcome.signal is not None:
            raise Interrupted(outcome.signal)
        self.progress.finish(folder, outcome.seconds)
        error_file = folder.with_name(folder.name + layout.ERROR_SUFFIX)
        if outcome.error is not None:
            self.failures.append(Failure(folder, outcome.error))
            layout.write_file(error_file, f"{job} failed: {outcome.error}\n\n{outcome.trace}")
            _log.warning(f"[{self.progress}] {job} failed: {outcome.error} (see {error_file})")
            return
        error_file.unlink(missing_ok=True)
        ending = "done" if outcome.final_return is None else f"return {outcome.final_return:,.2f}"
        _log.info(f"[{self.progress}] {job}: {'pruned' if outcome.pruned else ending}")


def _interrupt(number: int, _frame: Any) -> None:
    raise Interrupted(number)
