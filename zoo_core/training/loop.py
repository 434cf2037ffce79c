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
from zoo_core.envs.worlds.source import WorldSource
from zoo_core.storage.checkpoints import Checkpoints
from zoo_core.storage.folder import RunFolder
from zoo_core.training.league import League
from zoo_core.training.learner import Learner, Training
from zoo_core.training.monitoring.metrics import MetricsFile, Tally
from zoo_core.training.monitoring.monitor import Ending, Monitor, RunResult
from zoo_core.training.monitoring.observers import Observers
from zoo_core.training.planning.league import LeaguePlan
from zoo_core.training.planning.plan import Plan
from zoo_core.training.signals import Interrupted, stop_requests

_log = logging.getLogger("zoo")
CHECKPOINT_SECONDS = 180.0
CHECKPOINT_SHARE = 0.02
"""Timed checkpoints are spaced out until they take at most this share of the time."""
_LOG_LINES = 200
_LONGEST_LOG_INTERVAL = 10_000
_UPDATE_SECONDS = 0.2


class Standing(Stateful):
    """How far a run has come."""

    saved = ("steps", "updates", "seconds", "logged", "eval_return", "best_return", "ended_by", "tally")

    def __init__(self) -> None:
        self.steps = self.updates = 0
        self.seconds = 0.0
        self.logged = (0, 0.0)
        self.eval_return: float | None = None
        self.best_return: float | None = None
        self.ended_by: Ending | None = None
        self.tally = Tally()

    def result(self, folder: RunFolder, total_steps: int) -> RunResult:
        figures = (self.updates, self.seconds, self.tally.recent_return, self.eval_return, self.best_return)
        return RunResult(folder.path, self.steps, total_steps, *figures, self.ended_by)


class Run(contextlib.ExitStack):
    """Builds everything that a run needs, and takes it all down on exit."""

    def __init__(self, plan: Plan | LeaguePlan, folder: RunFolder, monitor: Monitor) -> None:
        super().__init__()
        self.plan, self.settings, self.folder, self.monitor = plan, plan.settings, folder, monitor
        self.standing = Standing()
        self.checkpoints = Checkpoints(folder.checkpoints)
        self._tags: set[str] = set()
        self._warned_of_cap = False

    def build(self, initial_weights: Mapping[str, Any] | None = None, fresh: bool = True) -> None:
        settings = self.settings
        self.observers = Observers(settings)
        self.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(settings.threads or 1)
        self.enter_context(separate_globals(derive_seed(settings.seed, "globals")))
        self.training: Training = (
            Learner({"": self.plan}, self, initial_weights)
            if isinstance(self.plan, Plan)
            else League(self.plan, self, fresh)
        )

    def state_dict(self) -> dict[str, Any]:
        return {"standing": self.standing.state_dict(), **self.training.state_dict(), "globals": global_state()}

    def restore(self, state: Mapping[str, Any], finished: bool = False) -> None:
        self.standing.load_state_dict(state["standing"])
        if not finished:
            self.standing.ended_by = None
        self.training.load_state_dict(state)
        set_global_state(state["globals"])

    def train(self, record: Mapping[str, Any]) -> RunResult:
        self.observers.tell("start", RunInfo(self.folder.path, record, self.standing.steps, self.training.total_steps))
        self.callback(self.observers.tell, "close")
        with self._disk():
            self.metrics = MetricsFile(self.folder.metrics, self.standing.steps)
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
            if self.standing.tally.recent and not {f"info/{key}", f"eval_info/{key}"} & self._tags:
                _log.warning(f"No episode ended with {key!r} in its info, so --log-info {key} logged nothing.")
        return result

    def _loop(self, signals: list[int]) -> None:
        settings, standing = self.settings, self.standing
        log_every = min(max(self.plan.nominal_steps // _LOG_LINES, 1), _LONGEST_LOG_INTERVAL)
        now = began = time.perf_counter()
        next_update, next_checkpoint = now, now + CHECKPOINT_SECONDS
        while standing.ended_by is None:
            if now >= next_update:
                self.monitor.update(self._result())
                next_update = now + _UPDATE_SECONDS
            before = standing.steps
            self._step()
            now = time.perf_counter()
            if self.training.spent:
                standing.ended_by = "steps"
            elif settings.max_time and now - began >= settings.max_time:
                standing.ended_by = "time"

            metrics = {}
            if standing.ended_by or _passed(settings.eval_every, before, standing.steps):
                metrics = self._evaluate()
            if self._reached_return():
                standing.ended_by = "return"
            if standing.ended_by in ("steps", "return") or _passed(log_every, before, standing.steps):
                metrics |= self._take_figures()
            if metrics:
                self._record(metrics)

            if signals and standing.ended_by is None:
                standing.ended_by = "signal"
            due = now >= next_checkpoint or _passed(settings.checkpoint_every, before, standing.steps)
            if due and standing.ended_by is None:
                cost = self._checkpoint()
                next_checkpoint = now + max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)

    def _step(self) -> None:
        standing, start = self.standing, time.perf_counter()
        report = self.training.step(standing.tally)
        standing.seconds += time.perf_counter() - start
        standing.steps += int(report.env_steps)
        standing.updates += int(report.updates)

    def _reached_return(self) -> bool:
        target, standing = self.settings.stop_at_return, self.standing
        if target is None:
            return False
        if self.settings.eval_every:
            return standing.eval_return is not None and standing.eval_return >= target
        enough = len(standing.tally.recent) >= min(self.settings.eval_episodes or 1, 100)
        return enough and (standing.tally.recent_return or 0) >= target

    def _evaluate(self) -> dict[str, float]:
        if not self.settings.eval_every:
            return {}
        standing, evaluation = self.standing, self.training.evaluate()
        standing.eval_return = evaluation.mean_return
        if standing.best_return is None or standing.eval_return >= standing.best_return:
            standing.best_return = standing.eval_return
        with self._disk():
            self.training.save_best(self.folder, standing.steps)
        tally, means = Tally(), dict[str, float]()
        for whose, part in evaluation.by_path():
            tally.add_episodes(part.episodes, "eval", "eval_info", whose)
            means |= {f"eval/return/{whose}".rstrip("/"): part.mean_return} if part.parts else {}
        endless = isinstance(self.plan, Plan) and isinstance(self.plan.source, WorldSource)  # a world may well be
        if evaluation.capped and not (self._warned_of_cap or endless):
            self._warned_of_cap = True
            _log.warning(
                f"{evaluation.capped} evaluation episodes were stopped at {self.settings.eval_max_steps:,} steps. "
                "Raise --eval-max-steps, or end episodes with --preprocess time-limit."
            )
        return tally.take() | means | ({"eval/capped": evaluation.capped} if evaluation.capped else {})

    def _take_figures(self) -> dict[str, float]:
        standing = self.standing
        (steps, seconds), standing.logged = standing.logged, (standing.steps, standing.seconds)
        speed = (standing.steps - steps) / max(standing.seconds - seconds, 1e-9)
        figures = {"train/updates": standing.updates, "time/steps_per_second": speed}
        if self.settings.roster:  # whose budgets may be in episodes
            figures["budget/spent"] = standing.steps / self.training.total_steps
        return standing.tally.take() | figures

    def _record(self, metrics: dict[str, float]) -> None:
        metrics["time/seconds"] = self.standing.seconds
        self._tags.update(metrics)
        with self._disk():
            self.metrics.write(self.standing.steps, metrics)
        self.observers.tell("record", self.standing.steps, metrics)

    def _checkpoint(self) -> float:
        start = time.perf_counter()
        state = self.state_dict()
        with self._disk():
            self.metrics.sync()
            self.checkpoints.save(self.standing.steps, state, self.settings.keep_checkpoints)
            # Second, so that a policy with no checkpoint always means that the checkpoints were removed.
            self.training.save_latest(self.folder, self.standing.steps)
        self.observers.tell("checkpoint", self.standing.steps)
        return time.perf_counter() - start

    def _result(self) -> RunResult:
        return self.standing.result(self.folder, self.training.total_steps)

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
