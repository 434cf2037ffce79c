"""How far a run has come."""

from collections.abc import Mapping
from typing import Any

from zoo_core.api import Stateful
from zoo_core.settings.plan import StepUnit
from zoo_core.storage.folder import RunFolder
from zoo_core.training.monitoring.metrics import MetricAverages
from zoo_core.training.monitoring.monitor import Ending, RunResult


class RunProgress(Stateful):
    """The names in `saved` are keys of stored checkpoints."""

    saved = (
        "steps",
        "updates",
        "seconds",
        "logged",
        "eval_return",
        "best_return",
        "ended_by",
        "tally",
        "unreviewed",
        "eval_objective",
        "best_objective",
        "stop_reason",
        "step_unit",
    )

    def __init__(self, step_unit: StepUnit = "step") -> None:
        self.step_unit = step_unit
        self.steps = self.updates = 0
        self.seconds = 0.0
        self.logged = (0, 0.0)
        self.eval_return: float | None = None
        self.best_return: float | None = None
        self.eval_objective: float | None = None
        self.best_objective: float | None = None
        self.stop_reason: str | None = None
        self.ended_by: Ending | None = None
        self.tally = MetricAverages()
        self.unreviewed: int | None = None
        """Where the last step began, until it has been evaluated and logged. A stop may come in between."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        returns = {"eval_objective": state["eval_return"], "best_objective": state["best_return"]}
        super().load_state_dict({"unreviewed": None, "stop_reason": None, "step_unit": "step", **returns, **state})

    def result(self, folder: RunFolder, total_steps: int) -> RunResult:
        figures = (self.updates, self.seconds, self.tally.recent_return, self.eval_return, self.best_return)
        steering = (self.eval_objective, self.best_objective, self.stop_reason if self.ended_by == "callback" else None)
        env_steps = self.steps if self.step_unit == "step" else 0
        return RunResult(folder.location(), env_steps, total_steps, *figures, self.ended_by, *steering, self.step_unit)
