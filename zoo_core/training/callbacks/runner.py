"""Calls a run's callbacks, and keeps what they have asked for."""

from __future__ import annotations

import copy
import logging
import math
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zoo_core
from zoo_core.api import Callback, EnvCall, Episode, InputError, RunError, ZooError
from zoo_core.inference.evaluation import Evaluation
from zoo_core.storage.checkpoints import check_state
from zoo_core.training.agent import LearningAgent, measure
from zoo_core.training.callbacks.control import Control, episodes_by_agent
from zoo_core.training.callbacks.settings import LiveSettings
from zoo_core.training.monitoring.metrics import MetricAverages

if TYPE_CHECKING:
    from zoo_core.training.loop import Run

_log = logging.getLogger("zoo")
_MANY_ENV_CALLS = 1000


class Callbacks:
    def __init__(self, run: Run, callbacks: Mapping[str, Callback]) -> None:
        self.run, self._agents = run, run.league.agents
        self._callbacks = callbacks
        self.settings = LiveSettings(self._agents)
        self.metrics: dict[str, float] = {}
        self.scores: dict[str, float] = {}
        self.episodes: Mapping[str, Sequence[Episode]] = {}
        self.wants_checkpoint = False
        self.current = ""
        """The name of the callback that is running."""
        self.failure: ZooError | None = None
        """The first error, which is raised once the run has its checkpoint."""
        self._failed: set[str] = set()
        self._started: set[str] = set()
        self._averages = run.progress.tally
        self._control = Control(self, list(self._agents.values()))
        self._states: dict[str, Any] = {}
        """The last that could be saved."""
        for name, callback in self._callbacks.items():
            run.callback(self._close, name, callback)

    def start(self) -> None:
        self._call("on_start", [name for name in self._callbacks if name not in self._started])
        self._started = self._callbacks.keys() - self._failed
        self.state_dict()  # refuses now what would fail at the first checkpoint
        if self.failure and not self.run.progress.steps:
            raise self.failure

    def after_step(self, agent: LearningAgent) -> None:
        report, whose = agent.last_report, f"/{agent.name}" if agent.name else ""
        for tag, value in report.metrics.items():
            self.metrics[f"{tag}{whose}" if "/" in tag else f"train/{tag}{whose}"] = float(value)
        self.episodes = {agent.name: report.episodes}
        self._call("on_step")

    def after_evaluation(self, evaluation: Evaluation, figures: Mapping[str, float]) -> dict[str, float]:
        """Gives what the callbacks logged, which goes on the evaluation's own line."""
        objective, self.episodes = self.run.objective, episodes_by_agent(evaluation)
        for name, part in {"": evaluation, **evaluation.parts}.items():
            self.scores[name] = objective.sign * measure(objective, part, figures.get("eval/rating"))
        return self._on_evaluation(figures)

    def after_held_out(self, value: float, figures: Mapping[str, float]) -> dict[str, float]:
        """Likewise, in a run with no environment."""
        self.scores[""] = self.run.objective.sign * value
        return self._on_evaluation(figures)

    def _on_evaluation(self, figures: Mapping[str, float]) -> dict[str, float]:
        self.metrics |= figures
        self._averages = averages = MetricAverages()
        self._call("on_evaluation")
        self._averages = self.run.progress.tally
        self._averages.not_finite |= averages.not_finite
        return averages.take()

    def end(self) -> None:
        self.episodes = {}
        self._call("on_end")

    def note_line(self, line: Mapping[str, float]) -> None:
        """Where a tag has a value from the last step, that is kept in place of the line's mean."""
        groups = ("episode/", "info/", "train/updates", "time/", "budget/")
        self.metrics |= {tag: value for tag, value in line.items() if tag.startswith(groups)}

    def log(self, tag: str, value: float) -> None:
        self._averages.add_value(tag, "", value)
        if math.isfinite(value):
            self.metrics[tag] = value

    def note_env_change(self, request: EnvCall, count: int) -> None:
        if count == _MANY_ENV_CALLS:
            _log.warning(
                f"{count:,} calls to environments are being kept for a resume, the last of them {request.name!r}, "
                "which slows the run down. Use set_attr, or pass remember=False to a call that changes nothing."
            )

    def state_dict(self) -> dict[str, Any]:
        for name, callback in self._callbacks.items():
            try:
                check_state({name: (state := callback.state_dict())})
                self._states[name] = copy.deepcopy(state)
            except Exception as error:  # the run keeps its checkpoint all the same
                self._fail(name, "state_dict", error)
        envs = {name: [part.state_dict() for part in agent.tracked] for name, agent in self._agents.items()}
        own = {name: self._states[name] for name in self._callbacks if name in self._started & self._states.keys()}
        shown = {"metrics": self.metrics, "scores": self.scores}
        return {"own": own, "settings": self.settings.state_dict(), "envs": envs, **shown}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.metrics, self.scores = state["metrics"], state["scores"]
        self.settings.load_state_dict(state["settings"])
        for name, agent in self._agents.items():
            for part, saved in zip(agent.tracked, state["envs"][name], strict=False):  # evaluation may be off now
                part.load_state_dict(saved)
        for name, saved in state["own"].items():
            if callback := self._callbacks.get(name):
                callback.load_state_dict({**callback.state_dict(), **saved})  # it may have gained state since
                self._states[name] = copy.deepcopy(saved)
                self._started.add(name)
            else:
                _log.warning(f"This run had the callback {name}, and carries on without it. What it changed stays.")

    def _call(self, hook: str, names: Sequence[str] | None = None) -> None:
        for name in self._callbacks if names is None else names:
            if name not in self._failed:
                self.current = name
                try:
                    getattr(self._callbacks[name], hook)(self._control)
                except (Exception, SystemExit) as error:
                    self._fail(name, hook, error)

    def _fail(self, name: str, hook: str, error: BaseException) -> None:
        self._failed.add(name)
        if self.failure is not None:
            return
        core = str(Path(zoo_core.__file__).parent)
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(core)]
        place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
        cause = (str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {error}").rstrip(".")
        message = f"The callback {name} failed in {hook}(){place}: {cause}."
        if steps := self.run.progress.steps:
            message += f" The run has a checkpoint at step {steps:,}: mend the callback, then use `zoo resume`."
        self.failure = (RunError if steps else InputError)(message)
        self.failure.__cause__ = error

    def _close(self, name: str, callback: Callback) -> None:
        try:
            callback.close()
        except Exception as error:
            _log.warning(f"The callback {name} failed in close(): {type(error).__name__}: {error}")
