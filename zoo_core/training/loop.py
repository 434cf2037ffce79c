"""The outer loop: budget, evaluation, logs, checkpoints and signals around `Trainer.step()`."""

import contextlib
import gc
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from zoo_core.api import RunError, RunInfo, Stateful
from zoo_core.api.seeding import derive_seed, global_state, separate_globals, set_global_state
from zoo_core.settings.plan import RunPlan
from zoo_core.storage.checkpoints import Checkpoints
from zoo_core.storage.folder import RunFolder
from zoo_core.training.league import League
from zoo_core.training.monitoring.metrics import MetricAverages, MetricsFile
from zoo_core.training.monitoring.monitor import Ending, Monitor, RunResult
from zoo_core.training.monitoring.observers import Observers
from zoo_core.training.planning.roster import worlds_of
from zoo_core.training.signals import Interrupted, stop_requests

_log = logging.getLogger("zoo")
CHECKPOINT_SECONDS = 180.0
CHECKPOINT_SHARE = 0.02
"""Timed checkpoints are spaced out until they take at most this share of the time."""
_LOG_LINES = 200
_LONGEST_LOG_INTERVAL = 10_000
_UPDATE_SECONDS = 0.2


class RunProgress(Stateful):
    """How far a run has come. The names in `saved` are keys of stored checkpoints."""

    saved = ("steps", "updates", "seconds", "logged", "eval_return", "best_return", "ended_by", "tally")

    def __init__(self) -> None:
        self.steps = self.updates = 0
        self.seconds = 0.0
        self.logged = (0, 0.0)
        self.eval_return: float | None = None
        self.best_return: float | None = None
        self.ended_by: Ending | None = None
        self.tally = MetricAverages()

    def result(self, folder: RunFolder, total_steps: int) -> RunResult:
        figures = (self.updates, self.seconds, self.tally.recent_return, self.eval_return, self.best_return)
        return RunResult(folder.path, self.steps, total_steps, *figures, self.ended_by)


class Run(contextlib.ExitStack):
    """Builds everything that a run needs, and takes it all down on exit."""

    def __init__(self, plan: RunPlan, folder: RunFolder, monitor: Monitor) -> None:
        super().__init__()
        self.plan, self.settings, self.folder, self.monitor = plan, plan.settings, folder, monitor
        self.progress = RunProgress()
        self.checkpoints = Checkpoints(folder.checkpoints)
        self._tags: set[str] = set()
        self._warned_of_cap = False

    def build(self, fresh: bool = True) -> None:
        settings = self.settings
        self.observers = Observers(settings)
        self.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(settings.threads or 1)
        self.enter_context(separate_globals(derive_seed(settings.seed, "globals")))
        self.league = League(self.plan, self, fresh)

    def state_dict(self) -> dict[str, Any]:
        return {"standing": self.progress.state_dict(), **self.league.state_dict(), "globals": global_state()}

    def restore(self, state: Mapping[str, Any], finished: bool = False) -> None:
        self.progress.load_state_dict(state["standing"])
        if not finished:
            self.progress.ended_by = None
        self.league.load_state_dict(state)
        set_global_state(state["globals"])

    def train(self, record: Mapping[str, Any]) -> RunResult:
        self.observers.tell("start", RunInfo(self.folder.path, record, self.progress.steps, self.league.total_steps))
        self.callback(self.observers.tell, "close")
        with self._disk():
            self.metrics = MetricsFile(self.folder.metrics, self.progress.steps)
        self.callback(self._close_metrics)
        if not gc.get_freeze_count():
            # A full collection walks every object that torch made on import, which takes as long as many updates.
            gc.freeze()
            self.callback(gc.unfreeze)
        with stop_requests(self.monitor.abort) as signals:
            self._loop(signals)
            self._checkpoint()
        self.monitor.update(result := self._result())
        if signals:
            raise Interrupted(signals[0], result)
        for key in self.settings.log_info:
            if self.progress.tally.recent and not {f"info/{key}", f"eval_info/{key}"} & self._tags:
                _log.warning(f"No episode ended with {key!r} in its info, so --log-info {key} logged nothing.")
        return result

    def _loop(self, signals: list[int]) -> None:
        settings, progress = self.settings, self.progress
        log_every = min(max(self.plan.nominal_steps // _LOG_LINES, 1), _LONGEST_LOG_INTERVAL)
        now = began = time.perf_counter()
        next_update, next_checkpoint = now, now + CHECKPOINT_SECONDS
        while progress.ended_by is None:
            if now >= next_update:
                self.monitor.update(self._result())
                next_update = now + _UPDATE_SECONDS
            before = progress.steps
            self._step()
            now = time.perf_counter()
            if self.league.spent:
                progress.ended_by = "steps"
            elif settings.max_time and now - began >= settings.max_time:
                progress.ended_by = "time"

            metrics = {}
            if progress.ended_by or _passed(settings.eval_every, before, progress.steps):
                metrics = self._evaluate()
            if self._reached_return():
                progress.ended_by = "return"
            if progress.ended_by in ("steps", "return") or _passed(log_every, before, progress.steps):
                metrics |= self._take_metrics()
            if metrics:
                self._record(metrics)

            if signals and progress.ended_by is None:
                progress.ended_by = "signal"
            due = now >= next_checkpoint or _passed(settings.checkpoint_every, before, progress.steps)
            if due and progress.ended_by is None:
                cost = self._checkpoint()
                next_checkpoint = now + max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)

    def _step(self) -> None:
        progress, start = self.progress, time.perf_counter()
        steps, updates = self.league.step(progress.tally)
        progress.seconds += time.perf_counter() - start
        progress.steps += steps
        progress.updates += updates

    def _reached_return(self) -> bool:
        target, progress = self.settings.stop_at_return, self.progress
        if target is None:
            return False
        if self.settings.eval_every:
            return progress.eval_return is not None and progress.eval_return >= target
        enough = len(progress.tally.recent) >= min(self.settings.eval_episodes or 1, 100)
        return enough and (progress.tally.recent_return or 0) >= target

    def _evaluate(self) -> dict[str, float]:
        if not self.settings.eval_every:
            return {}
        progress, evaluation = self.progress, self.league.evaluate()
        progress.eval_return = evaluation.mean_return
        if progress.best_return is None or progress.eval_return >= progress.best_return:
            progress.best_return = progress.eval_return
        with self._disk():
            self.league.save_best(self.folder, progress.steps)
        averages, means = MetricAverages(), dict[str, float]()
        for whose, part in evaluation.by_path():
            averages.add_episodes(part.episodes, "eval", "eval_info", whose)
            means |= {f"eval/return/{whose}".rstrip("/"): part.mean_return} if part.parts else {}
        endless = all(own.keys() <= worlds_of(self.plan.agents) for own in self.plan.agents.values())  # a world may be
        if evaluation.capped and not (self._warned_of_cap or endless):
            self._warned_of_cap = True
            _log.warning(
                f"{evaluation.capped} evaluation episodes were stopped at {self.settings.eval_max_steps:,} steps. "
                "Raise --eval-max-steps, or end episodes with --preprocess time-limit."
            )
        return averages.take() | means | ({"eval/capped": evaluation.capped} if evaluation.capped else {})

    def _take_metrics(self) -> dict[str, float]:
        progress = self.progress
        (steps, seconds), progress.logged = progress.logged, (progress.steps, progress.seconds)
        speed = (progress.steps - steps) / max(progress.seconds - seconds, 1e-9)
        figures = {"train/updates": progress.updates, "time/steps_per_second": speed}
        if self.settings.roster:  # whose budgets may be in episodes
            figures["budget/spent"] = progress.steps / self.league.total_steps
        return progress.tally.take() | figures

    def _record(self, metrics: dict[str, float]) -> None:
        metrics["time/seconds"] = self.progress.seconds
        self._tags.update(metrics)
        with self._disk():
            self.metrics.write(self.progress.steps, metrics)
        self.observers.tell("record", self.progress.steps, metrics)

    def _checkpoint(self) -> float:
        start = time.perf_counter()
        state = self.state_dict()
        with self._disk():
            self.metrics.sync()
            self.checkpoints.save(self.progress.steps, state, self.settings.keep_checkpoints)
            # Second, so that a policy with no checkpoint always means that the checkpoints were removed.
            self.league.save_latest(self.folder, self.progress.steps)
        self.observers.tell("checkpoint", self.progress.steps)
        return time.perf_counter() - start

    def _result(self) -> RunResult:
        return self.progress.result(self.folder, self.league.total_steps)

    def _close_metrics(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk this repeats the error that is already on its way
            self.metrics.close()

    @contextlib.contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Could not write to {self.folder.path}: {error.strerror}. The last checkpoint is intact: make room, "
                "then carry on with `zoo resume`."
            ) from error


def _passed(interval: int | None, before: int, after: int) -> bool:
    return before // interval != after // interval if interval else False
