"""The outer loop: budget, evaluation, logs, checkpoints and signals around `Trainer.step()`."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from zoo_core.api import Policy, RunError, RunInfo
from zoo_core.api.errors import available_memory
from zoo_core.api.seeding import derive_seed, global_state, separate_globals, set_global_state
from zoo_core.settings.objective import Objective
from zoo_core.settings.plan import RunPlan
from zoo_core.storage.checkpoints import Checkpoints, check_state, state_as_bytes
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.starting_policies import StartingPolicy, keep_copies
from zoo_core.threads import torch_threads
from zoo_core.training.agent import NoObjectiveError, measure
from zoo_core.training.callbacks.loading import build_callbacks
from zoo_core.training.callbacks.runner import Callbacks
from zoo_core.training.garbage import heap
from zoo_core.training.league import League
from zoo_core.training.monitoring.metrics import MetricAverages, MetricsFile
from zoo_core.training.monitoring.monitor import Monitor, RunResult
from zoo_core.training.monitoring.stuck import stuck_note
from zoo_core.training.observers.group import Observers
from zoo_core.training.planning.roster import worlds_of
from zoo_core.training.progress import RunProgress
from zoo_core.training.signals import Interrupted, stop_requests
from zoo_core.training.watchdog import Abandoned, Watchdog

_log = logging.getLogger("zoo")
CHECKPOINT_SECONDS = 180.0
CHECKPOINT_SHARE = 0.02
"""Timed checkpoints are spaced out until they take at most this share of the time."""
_LOG_LINES = 200
_LONGEST_LOG_INTERVAL = 10_000
_UPDATE_SECONDS = 0.2
_LONG_STEP_SECONDS = 1.0
_USUAL_ENV_STEPS = 1000
_COPIED_BYTES_A_SECOND = 1e9


class _Standby(NamedTuple):
    """The run as it was before a step, ready to be written if that step is abandoned."""

    state: bytes
    policies: Mapping[str, Policy]


class Run(contextlib.ExitStack):
    """Builds everything that a run needs, and takes it all down on exit."""

    def __init__(self, plan: RunPlan, folder: RunFolder, monitor: Monitor) -> None:
        super().__init__()
        self.plan, self.settings, self.folder, self.monitor = plan, plan.settings, folder, monitor
        self.progress = RunProgress(plan.step_unit)
        self.objective = Objective.parse(self.settings.objective)
        self.callbacks: Callbacks | None = None
        self._log_every = min(max(plan.nominal_steps // _LOG_LINES, 1), _LONGEST_LOG_INTERVAL)
        self._tags: set[str] = set()
        self._warned_of: set[str] = set()
        self._signals: list[int] = []
        self._deadline = math.inf
        self._standby: _Standby | None = None
        self._step_began: tuple[float, int] | None = None
        slowest = max(body.source.step_seconds for bodies in plan.agents.values() for body in bodies.values())
        self._step_seconds = slowest * _USUAL_ENV_STEPS
        """What the next step is expected to take."""

    def build(self, starting: Mapping[str, StartingPolicy] | None = None, steered: bool = False) -> None:
        """`steered` if the checkpoint is that of a run with callbacks, whose changes stay even if they are gone."""
        settings = self.settings
        self.observers = Observers(settings)
        self.enter_context(torch_threads(settings.threads or 1))
        self.enter_context(separate_globals(derive_seed(settings.seed, "globals")))
        weights = {name: policy.weights for name, policy in (starting or {}).items() if name in self.plan.agents}
        with separate_globals(derive_seed(settings.seed, "callbacks")):
            callbacks = build_callbacks(settings.callbacks)
        self.league = League(self.plan, self, weights, steered := steered or bool(callbacks))
        self.callbacks = Callbacks(self, callbacks) if steered else None

    def state_dict(self) -> dict[str, Any]:
        state = {"run": self.folder.identity, "standing": self.progress.state_dict()}
        configs = {name: agent.given_config for name, agent in self.league.agents.items()}
        state |= {"objective": self.settings.objective, "configs": configs}
        state |= {"callbacks": self.callbacks.state_dict()} if self.callbacks else {}
        return {**state, **self.league.state_dict(), "globals": global_state()}

    def restore(self, state: Mapping[str, Any], finished: bool = False) -> None:
        self.progress.load_state_dict(state["standing"])
        if not finished:
            self.progress.ended_by = None
            if self.progress.unreviewed is None:
                self.progress.stop_reason = None
        self.league.load_state_dict(state)
        if state.get("objective") != self.settings.objective:
            self.progress.eval_objective = self.progress.best_objective = None
            for agent in self.league.agents.values():
                agent.forget_best()
        if self.callbacks and "callbacks" in state:
            self.callbacks.load_state_dict(state["callbacks"])
        set_global_state(state["globals"])

    def train(self, record: Mapping[str, Any], starting: Mapping[str, StartingPolicy]) -> RunResult:
        progress = self.progress
        with stop_requests(self.monitor.abort) as self._signals:
            self._record_on_disk = record = self._with_callbacks_changes(record)
            self.folder.write_record(record)
            logged_to = progress.steps if progress.unreviewed is None else progress.steps - 1
            with self.disk() as folder:
                keep_copies(starting, folder)
            self.observers.tell("start", RunInfo(self.folder.location(), record, logged_to, self.league.total_steps))
            self.callback(self.observers.tell, "close")
            with self.disk() as folder:
                self.metrics = MetricsFile(folder.metrics, logged_to)
            self.callback(self._close_metrics)
            heap.freeze_imports()
            self._train_until_ended()
            self.monitor.update(result := self._result())
        if self.callbacks and self.callbacks.failure:
            raise self.callbacks.failure
        if self._signals:
            raise Interrupted(self._signals[0], result)
        for key in self.settings.log_info:
            if progress.tally.recent and not {f"info/{key}", f"eval_info/{key}"} & self._tags:
                _log.warning(f"No episode ended with {key!r} in its info, so --log-info {key} logged nothing.")
        return result

    def _train_until_ended(self) -> None:
        if self.callbacks and self.progress.ended_by is None:
            self.callbacks.start()
        self._deadline = time.perf_counter() + (self.settings.max_time or math.inf)
        try:
            with Watchdog(self._show_waiting, self._stop_wanted) as self._watchdog:
                self._loop()
        except Abandoned:
            self.progress.ended_by = "signal" if self._signals else "time"
            work = "step" if self._standby else "evaluation"
            _log.warning(f"The {work} in progress would have kept the stop waiting, so it is left to a resume.")
        except NoObjectiveError:
            self._checkpoint()
            raise
        self._checkpoint()

    def _loop(self) -> None:
        progress, callbacks, now = self.progress, self.callbacks, time.perf_counter()
        next_update, next_checkpoint = now, now + CHECKPOINT_SECONDS
        while progress.ended_by is None and not (callbacks and callbacks.failure):
            if now >= next_update:
                self.monitor.update(self._result())
                next_update = now + _UPDATE_SECONDS
            if (before := progress.unreviewed) is None:
                before = progress.steps
                self._step()
                if callbacks:
                    callbacks.after_step(self.league.last_agent)
            now = time.perf_counter()
            self._review(before)
            if self._signals and progress.ended_by is None:
                progress.ended_by = "signal"
            due = now >= next_checkpoint or _passed(self.settings.checkpoint_every, before, progress.steps)
            if callbacks and callbacks.wants_checkpoint:
                due, callbacks.wants_checkpoint = True, False
            if due and progress.ended_by is None:
                cost = self._checkpoint()
                next_checkpoint = now + max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)

    def _step(self) -> None:
        progress = self.progress
        self._standby = self._make_standby() if self._step_seconds >= _LONG_STEP_SECONDS else None
        self._step_began = (start := time.perf_counter()), self.league.collected
        steps, updates = self._watchdog.run(lambda: self.league.step(progress.tally), self._standby is not None)
        self._standby, self._step_began, self._step_seconds = None, None, time.perf_counter() - start
        progress.seconds += self._step_seconds
        progress.steps += steps
        progress.updates += updates

    def _make_standby(self) -> _Standby | None:
        """Unless it would cost much time or memory."""
        state = self.state_dict()
        affordable = min(self._step_seconds * CHECKPOINT_SHARE * _COPIED_BYTES_A_SECOND, available_memory() / 4)
        return _Standby(state_as_bytes(state), self.league.policies()) if check_state(state) <= affordable else None

    def _review(self, before: int) -> None:
        """Evaluate, log and decide whether to end, after the step that began at `before`."""
        progress, metrics = self.progress, {}
        progress.unreviewed = before
        if self.league.spent:
            progress.ended_by = "steps"
        elif time.perf_counter() >= self._deadline:
            progress.ended_by = "time"
        periodic = progress.ended_by == "steps" or _passed(self.settings.eval_every, before, progress.steps)
        if periodic or progress.ended_by or progress.stop_reason:
            metrics = self._evaluate(periodic)
        if progress.stop_reason and progress.ended_by != "steps":
            progress.ended_by, metrics["callback/stopped"] = "callback", 1
        if self._reached_return(periodic or bool(progress.stop_reason)):
            progress.ended_by = "return"
        finished = progress.ended_by in ("steps", "return", "callback")
        if finished and self.callbacks:
            self.callbacks.end()
        if finished or _passed(self._log_every, before, progress.steps):
            metrics |= self._take_metrics()
        if metrics:
            self._record(metrics)
        progress.unreviewed = None

    def _stop_wanted(self) -> bool:
        return bool(self._signals) or time.perf_counter() >= self._deadline

    def _show_waiting(self) -> None:
        status = dataclasses.replace(self._result(), ended_by=None)
        if self._step_began is not None:
            seconds, collected = time.perf_counter() - self._step_began[0], self.league.collected - self._step_began[1]
            steps = min(status.env_steps + collected, status.total_steps)
            status = dataclasses.replace(status, env_steps=steps, train_seconds=status.train_seconds + seconds)
        self.monitor.waiting(status)

    def _reached_return(self, evaluated: bool) -> bool:
        """The evaluation at a time limit does not count, or a resumed run could end sooner than an unbroken one."""
        target, progress = self.settings.stop_at_return, self.progress
        if target is None:
            return False
        if self.settings.eval_every:
            return evaluated and self.objective.reaches(progress.eval_objective, target)
        enough = len(progress.tally.recent) >= min(self.settings.eval_episodes or 1, 100)
        return enough and (progress.tally.recent_return or 0) >= target

    def _evaluate(self, periodic: bool) -> dict[str, float]:
        """Callbacks hear only of a `periodic` one, since an unbroken run has no others."""
        if not self.settings.eval_every:
            return {}
        if self.objective.is_held_out:
            return self._evaluate_held_out(periodic)
        progress, random_state = self.progress, global_state()
        try:
            matches = self._watchdog.run(self.league.play_pools, may_abandon=True)
            evaluation = self._watchdog.run(self.league.evaluate, may_abandon=True)
        except Abandoned:
            set_global_state(random_state)
            raise
        progress.eval_return = evaluation.mean_return
        if progress.best_return is None or progress.eval_return >= progress.best_return:
            progress.best_return = progress.eval_return
        ratings = self.league.rate(matches, keep=periodic)
        self._note_objective(measure(self.objective, evaluation, ratings.get("eval/rating")))
        averages, means = MetricAverages(), dict[str, float]()
        for whose, part in evaluation.by_path():
            averages.add_episodes(part.episodes, "eval", "eval_info", whose)
            means |= {f"eval/return/{whose}".rstrip("/"): part.mean_return} if part.parts else {}
        endless = all(own.keys() <= worlds_of(self.plan.agents) for own in self.plan.agents.values())  # a world may be
        if evaluation.capped and not endless and self._is_new("eval/capped"):
            _log.warning(
                f"{evaluation.capped} evaluation episodes were stopped at {self.settings.eval_max_steps:,} steps. "
                "Raise --eval-max-steps, or end episodes with --preprocess time-limit. If they should have ended, "
                "`zoo check --env ENV` looks for a slip in the environment."
            )
        stuck = stuck_note(
            self.plan, evaluation.mean_return, progress.tally.recent, progress.steps, progress.ended_by is not None
        )
        explained = any(agent.shrunk_episodes.found for agent in self.league.agents.values())
        if stuck and not explained and self._is_new("eval/stuck"):
            _log.warning(stuck)
        progress.tally.not_finite |= averages.not_finite
        means = {tag: mean for tag, mean in means.items() if math.isfinite(mean)}
        figures = averages.take() | means | ({"eval/capped": evaluation.capped} if evaluation.capped else {})
        figures |= ratings
        return figures | (self.callbacks.after_evaluation(evaluation, figures) if self.callbacks and periodic else {})

    def _evaluate_held_out(self, periodic: bool) -> dict[str, float]:
        """With no environment, a figure of the trainer's latest report stands in for an evaluation."""
        (agent,), objective = self.league.agents.values(), self.objective
        if not math.isfinite(value := float(agent.last_report.metrics.get(objective.figure, math.nan))):
            if self._is_new("eval/held_out"):
                _log.warning(f"No {objective.figure} was reported, so no policy is kept as the best.")
            return {}
        agent.keep_if_best(value, agent.trainer.policy())
        self._note_objective(value)
        figures = {objective.tag: value}
        return figures | (self.callbacks.after_held_out(value, figures) if self.callbacks and periodic else {})

    def _note_objective(self, value: float) -> None:
        progress = self.progress
        progress.eval_objective = value
        if self.objective.reaches(value, progress.best_objective):
            progress.best_objective = value
        with self.disk() as folder:
            self.league.save_best(folder, progress.steps)

    def _take_metrics(self) -> dict[str, float]:
        progress = self.progress
        (steps, seconds), progress.logged = progress.logged, (progress.steps, progress.seconds)
        speed = (progress.steps - steps) / max(progress.seconds - seconds, 1e-9)
        figures = {"train/updates": progress.updates, f"time/{progress.step_unit}s_per_second": speed}
        if self.settings.roster:  # whose budgets may be in episodes
            figures["budget/spent"] = progress.steps / self.league.total_steps
        figures = progress.tally.take() | figures
        if self.callbacks:
            self.callbacks.note_line(figures)
        return figures

    def _record(self, metrics: dict[str, float]) -> None:
        metrics["time/seconds"] = self.progress.seconds
        self._tags.update(metrics)
        for tag in filter(self._is_new, sorted(self.progress.tally.not_finite)):
            _log.warning(f"{tag} was NaN or infinite by step {self.progress.steps:,}. Such values are not logged.")
        with self.disk():
            self.metrics.write(self.progress.steps, metrics)
        self.observers.tell("record", self.progress.steps, metrics)

    def _is_new(self, topic: str) -> bool:
        """Each warning is given once."""
        known = topic in self._warned_of
        self._warned_of.add(topic)
        return not known

    def _checkpoint(self) -> float:
        start, steps = time.perf_counter(), self.progress.steps
        state, policies = self._standby or (self.state_dict(), self.league.policies())
        if (record := self._with_callbacks_changes(self._record_on_disk)) != self._record_on_disk:
            self.folder.write_record(record)
            self._record_on_disk = record
        with self.disk() as folder:
            self.metrics.sync()
            Checkpoints(folder.checkpoints).save(steps, state, self.settings.keep_checkpoints)
        # Second, so that a policy with no checkpoint always means that the checkpoints were removed.
        with self.disk() as folder:
            self.league.save_latest(folder, steps, policies)
        self.observers.tell("checkpoint", steps)
        return time.perf_counter() - start

    def _with_callbacks_changes(self, record: Mapping[str, Any]) -> Mapping[str, Any]:
        """Those made after the checkpoint are dropped, since a resume makes them again."""
        changes = [change for change in record.get("changes", ()) if "callback" not in change]
        changes += map(dict, self.callbacks.settings.changes if self.callbacks else ())
        return {**record, "changes": sorted(changes, key=lambda change: change["step"])}

    def _result(self) -> RunResult:
        return self.progress.result(self.folder, self.league.total_steps)

    def _close_metrics(self) -> None:
        with contextlib.suppress(OSError):  # on a full disk this repeats the error that is already on its way
            self.metrics.close()

    @contextlib.contextmanager
    def disk(self) -> Iterator[RunFolder]:
        """Gives the folder to write to."""
        try:
            folder = self.folder.own()
            self.folder.renew_lock()
            yield folder
        except OSError as error:
            with contextlib.suppress(OSError):
                self.folder.own()  # which says so if the folder has just gone
            raise RunError(
                f"Could not write to {self.folder.location()}: {error.strerror}. The last checkpoint is intact: "
                "make room, then carry on with `zoo resume`."
            ) from error


def _passed(interval: int | None, before: int, after: int) -> bool:
    return before // interval != after // interval if interval else False
