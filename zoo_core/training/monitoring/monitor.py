"""How a run tells the person at the terminal where it stands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from zoo_core.display import html_table
from zoo_core.training.signals import Interrupted

Ending = Literal["steps", "return", "callback", "time", "signal"]


@dataclass(frozen=True)
class RunResult:
    run_dir: Path
    env_steps: int
    total_steps: int
    updates: int
    train_seconds: float
    """Time spent in the trainer, without start-up, evaluation and checkpoints."""
    train_return: float | None
    """Mean over the last 100 training episodes."""
    eval_return: float | None
    """Of the latest evaluation, which for a finished run is that of the final policy."""
    best_return: float | None
    ended_by: Ending | None
    """None while the run is going on."""
    eval_objective: float | None = None
    """The `objective` in the latest evaluation. By default it is the return."""
    best_objective: float | None = None
    stop_reason: str | None = None
    """What a callback gave as its reason to stop the run."""
    step_unit: Literal["step", "update"] = "step"
    """What `steps` and `total_steps` count: environment steps, or an offline algorithm's updates."""

    @property
    def steps(self) -> int:
        """How much of `total_steps` is spent."""
        return self.env_steps if self.step_unit == "step" else self.updates

    def __fspath__(self) -> str:
        """It stands for its folder wherever a run is taken."""
        return str(self.run_dir)

    def _repr_html_(self) -> str:
        return html_table("RunResult", vars(self))


class Monitor:
    """The silent one, for calls from Python. Notes and warnings go to the `zoo` logger."""

    def update(self, status: RunResult) -> None:
        """Called before the first step and then a few times a second."""

    def waiting(self, status: RunResult) -> None:
        """Called a few times a second, from another thread, while one step or evaluation takes long."""

    def abort(self, signal_number: int) -> None:
        """A second signal has come."""
        raise Interrupted(signal_number)
