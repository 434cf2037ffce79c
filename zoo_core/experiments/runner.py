"""Keeps an executor's workers busy with the runs that are still missing."""

import functools
import logging
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from zoo_core.api import InputError, RunError, Workers
from zoo_core.executors.ray import RayExecutor
from zoo_core.experiments import layout
from zoo_core.experiments.planning import PlannedTrial
from zoo_core.experiments.progress import Progress
from zoo_core.experiments.spec import Parallel
from zoo_core.experiments.worker import ATTEMPTS, Job, Outcome, Worker
from zoo_core.storage.files import PARTIAL_SUFFIX
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.record import edited_files
from zoo_core.training.planning.placement import executor_class
from zoo_core.training.planning.worker_count import usable_cores
from zoo_core.training.signals import Interrupted, interrupt, stop_requests

_log = logging.getLogger("zoo")
PATIENCE_SECONDS = 10.0
"""How long a stopped experiment waits for a run that is not writing anything."""


@dataclass(frozen=True)
class Failure:
    run_dir: Path
    error: str


class Runner(ExitStack):
    def __init__(self, folder: RunFolder, parallel: Parallel, total: int, cores_a_run: int, device: str) -> None:
        super().__init__()
        self._folder = folder
        self._busy: dict[int, Job] = {}
        self.failures: list[Failure] = []
        self._edited: set[str] = set()
        name = parallel.executor or ("ray" if parallel.address else "process" if total > 1 else "inline")
        self._executor = executor_class(name)(address=parallel.address, restarts=ATTEMPTS * total)
        if isinstance(self._executor, RayExecutor):
            self._executor.device = device
        self._slots, self._cores_a_run = 1 if name == "inline" else parallel.runs, cores_a_run
        self.progress = Progress(total)

    def __enter__(self) -> Self:
        stop = self._folder.own().path / layout.STOP
        stop.unlink(missing_ok=True)
        self.enter_context(stop_requests(interrupt, first=interrupt))
        self.callback(stop.unlink, missing_ok=True)
        self.callback(self._executor.close)
        self.push(lambda kind, *_: self._stop_runs(stop) if kind else None)
        return self

    @property
    def root(self) -> Path:
        """Workers know the folder by its name, so the experiment cannot follow it to another."""
        self._folder.own()
        if (place := self._folder.location()) != self._folder.path:
            raise RunError(f"{self._folder.path} was renamed while its runs trained. Carry on with --out {place}.")
        return place

    def _stop_runs(self, stop: Path) -> None:
        """Ask the runs in progress to checkpoint, and wait for as long as any of them is writing."""
        with suppress(OSError):
            stop.touch()
        runs = [RunFolder(stop.parent / job.folder) for job in self._busy.values()]
        limit = time.monotonic() + PATIENCE_SECONDS
        while runs := [run for run in runs if run.is_in_use()]:
            if any(any(run.path.rglob(f"*{PARTIAL_SUFFIX}")) for run in runs):
                limit = time.monotonic() + PATIENCE_SECONDS
            elif time.monotonic() > limit:
                return
            time.sleep(0.05)

    def jobs(self, trial: PlannedTrial) -> list[Job]:
        """The trial's runs. From here on, reports know its folder by name."""
        record = {key: getattr(trial, key) for key in ("name", "task", "random_return", "reference")}
        saved = layout.read_json(path := self.root / trial.folder / layout.TRIAL)
        jobs = [Job(trial, seed) for seed in trial.seeds]
        if "random_return" in saved and any(map(self.is_complete, jobs)):
            record["random_return"] = saved["random_return"]  # the environment may have been edited since they ran
        if saved != record:
            layout.write_json(path, record)
        return jobs

    def run_trials(self, trials: Iterable[PlannedTrial]) -> None:
        # Seed by seed: an unfinished experiment then has something on every trial, and so has the time estimate.
        self.run(sorted((job for trial in trials for job in self.jobs(trial)), key=lambda job: job.seed))

    def run(self, jobs: Iterable[Job], follow: Callable[[Job], Iterable[Job]] = lambda _: ()) -> None:
        """Train those that are not complete. `follow` gives further jobs once one has ended."""
        queue: deque[Job] = deque()
        busy = self._busy

        def add(more: Iterable[Job]) -> None:
            for job in more:
                if earlier := layout.read_json(self.root / job.folder / layout.OUTCOME):
                    self._warn_of_edits(RunFolder(self.root / job.folder))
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

    def _warn_of_edits(self, finished: RunFolder) -> None:
        try:
            record = finished.read_record()
        except InputError:  # the report says which runs it cannot read
            return
        for path in edited_files(record):
            if path not in self._edited:
                self._edited.add(path)
                _log.warning(
                    f"{path} has changed since some of these runs finished. They are not trained again, so the report "
                    "has results of the old code. Choose another --out to train them all with the new."
                )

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
        figure = job.trial.settings.objective or "return"
        ending = "done" if outcome.final_return is None else f"{figure} {outcome.final_return:,.2f}"
        _log.info(f"[{self.progress}] {job}: {'pruned' if outcome.pruned else ending}")
