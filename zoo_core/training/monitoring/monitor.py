"""How a run tells the person at the terminal where it stands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from zoo_core.display import html_table
from zoo_core.training.signals import Interrupted

Ending = Literal["steps", "return", "callback", "time", "signal"]


@dataclass(frozen=True)
class RunResult:
    """How far a run has come. It can be passed wherever the run's folder is wanted."""

    run_dir: Path
    """The run's folder."""
    env_steps: int
    """The environment steps taken so far."""
    total_steps: int
    """The run's budget."""
    updates: int
    """The updates of the networks so far."""
    train_seconds: float
    """The time spent in training, without start-up, evaluation and checkpoints."""
    train_return: float | None
    """The mean return of the last 100 training episodes."""
    eval_return: float | None
    """The mean return in the latest evaluation. For a finished run, that is the final policy's."""
    best_return: float | None
    """The highest mean return of any evaluation."""
    ended_by: Ending | None
    """Why it ended: `steps`, `return`, `callback`, `time` or `signal`. It is None while the run is going on."""
    eval_objective: float | None = None
    """The `objective` in the latest evaluation. By default it is the return."""
    best_objective: float | None = None
    """The best `objective` of any evaluation, which is that of `best.safetensors`."""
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
