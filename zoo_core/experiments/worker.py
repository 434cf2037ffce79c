"""Trains one run after another in a process that starts only once."""

import contextlib
import copy
import shutil
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import gymnasium

from zoo_core.api import ZooError
from zoo_core.experiments import layout
from zoo_core.experiments.analysis.records import read_evaluations
from zoo_core.experiments.naming import folder_name
from zoo_core.experiments.planning import PlannedTrial
from zoo_core.settings.objective import Objective
from zoo_core.storage.folder import RunFolder
from zoo_core.training.launch import resume_run, start_run
from zoo_core.training.monitoring.monitor import Monitor, RunResult
from zoo_core.training.signals import Interrupted

ATTEMPTS = 2
"""An executor repeats the call of a worker that died. A run that kills this many has failed."""
_LOCK_SECONDS = 20.0
# Python objects and credentials are not saved with a run, so a resume is given them again.
_PASSED_AGAIN = (
    "algorithm",
    "env",
    "roster",
    "dataset",
    "config",
    "preprocess",
    "env_args",
    "eval_env_args",
    "env_factory",
    "observers",
    "callbacks",
    "upload",
)


@dataclass(frozen=True)
class Job:
    trial: PlannedTrial
    seed: int
    is_hopeless: Callable[[Sequence[float]], bool] | None = None
    """Given the objective's values so far, as `objective_curve` has them."""

    @property
    def folder(self) -> Path:
        return self.trial.folder / f"seed-{self.seed}"

    def objective_curve(self, run_dir: Path) -> list[float]:
        """A cost is negated, so that higher is better."""
        objective = Objective.parse(self.trial.settings.objective)
        return (objective.sign * read_evaluations(RunFolder(run_dir).metrics, objective.tag)[1]).tolist()

    def __str__(self) -> str:
        return f"{self.trial.name} on {self.trial.task}, seed {self.seed}"


@dataclass(frozen=True)
class Outcome:
    seconds: float = 0.0
    final_return: float | None = None
    pruned: bool = False
    error: str | None = None
    trace: str = ""
    signal: int | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The run's folder without its checkpoints, from a machine that cannot see the experiment's."""


class _Pruned(Exception):
    """Its argument is where the run's folder is now."""


class _JobMonitor(Monitor):
    def __init__(self, job: Job, root: Path) -> None:
        self._job, self._stop = job, root / layout.STOP
        self._evaluations = 0
        self._stopping = False

    def update(self, status: RunResult) -> None:
        if status.ended_by is not None:
            return
        self.waiting(status)
        if (
            self._job.is_hopeless
            and (due := status.steps // self._job.trial.resolved["eval_every"]) > self._evaluations
        ):
            self._evaluations = due
            if self._job.is_hopeless(self._job.objective_curve(status.run_dir)):
                raise _Pruned(status.run_dir)

    def waiting(self, status: RunResult) -> None:
        if not self._stopping and self._stop.exists():
            self._stopping = True
            signal.raise_signal(signal.SIGTERM)

    def abort(self, signal_number: int) -> None:
        if not self._stop.exists():  # a scheduler's signal and the driver's request are one request, not two
            super().abort(signal_number)


class Worker:
    def __init__(self, root: Path, token: str) -> None:
        self._root, self._token = root, token

    def run(self, job: Job) -> Outcome:
        shared = (self._root / layout.EXPERIMENT).exists()
        scratch = Path(tempfile.gettempdir(), f"zoo-{self._token}-{folder_name(str(job.folder))}")
        root = self._root if shared else scratch
        folder = root / job.folder
        attempts = folder.with_suffix(f".{self._token}.attempts")
        attempts.parent.mkdir(parents=True, exist_ok=True)
        with attempts.open("ab") as file:
            file.write(b".")
        if attempts.stat().st_size > ATTEMPTS:
            outcome = Outcome(error=f"Its process died {ATTEMPTS} times. Look for a crash or a lack of memory.")
        else:
            outcome = _train(job, root)
        for stale in folder.parent.glob(f"{folder.name}.*.attempts"):
            stale.unlink()
        if shared:
            return outcome
        # The outcome goes last, since it marks the run as complete.
        paths = sorted(filter(Path.is_file, folder.rglob("*")), key=lambda path: path.name == layout.OUTCOME)
        paths = [path for path in paths if path.parent != RunFolder(folder).checkpoints]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            for empty in job.folder.parents:
                (root / empty).rmdir()
        return replace(outcome, files=files)


def _train(job: Job, root: Path) -> Outcome:
    folder, began = RunFolder(root / job.folder), time.monotonic()
    settings = job.trial.settings.replace(seed=job.seed, callbacks=copy.deepcopy(job.trial.settings.callbacks))
    if settings.upload:
        place, mark, query = settings.upload.partition("?")
        settings = settings.replace(upload=f"{place.rstrip('/')}/{job.folder.as_posix()}{mark}{query}")
    if (registration := job.trial.registration) is not None:
        gymnasium.registry.setdefault(registration.id, registration)
    try:
        _wait_for_lock(folder)
        if folder.record.exists():
            again = {key: value for key in _PASSED_AGAIN if (value := getattr(settings, key))}
            result = resume_run(folder.path, again, True, _JobMonitor(job, root))
        else:
            result = start_run(settings, folder.path, _JobMonitor(job, root))
        outcome, folder = Outcome(final_return=result.eval_objective), RunFolder(result.run_dir)
    except _Pruned as pruned:
        outcome, folder = Outcome(pruned=True), RunFolder(pruned.args[0])
    except Interrupted as stop:
        return Outcome(signal=stop.exit_status - 128)
    except (Exception, SystemExit) as error:
        message = str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}"
        return Outcome(error=message, trace=traceback.format_exc())
    seconds = time.monotonic() - began
    layout.write_json(folder.path / layout.OUTCOME, {"seconds": seconds, "pruned": outcome.pruned})
    return replace(outcome, seconds=seconds)


def _wait_for_lock(folder: RunFolder) -> None:
    """The workers of a killed experiment outlive it by a moment."""
    limit = time.monotonic() + _LOCK_SECONDS
    while folder.is_in_use() and time.monotonic() < limit:
        time.sleep(0.05)
