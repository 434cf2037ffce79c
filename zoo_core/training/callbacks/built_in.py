"""The callbacks that come with zoo-core."""

from typing import Any

from pydantic import Field, PositiveInt

from zoo_core.api import Callback, Config, RunControl


class _Patience(Config):
    patience: PositiveInt = Field(5, description="Evaluations in a row with no gain after which the run stops.")
    min_gain: float = Field(0.0, ge=0, description="A gain must be larger than this.")
    warm_up: int = Field(0, ge=0, description="Steps before which evaluations with no gain are not counted.")


class EarlyStopping(Callback):
    saved = ("best", "waited")

    def __init__(self, **settings: Any) -> None:
        self.settings = _Patience.parse(settings, "early-stopping")
        self.best: float | None = None
        self.waited = 0

    def on_start(self, run: RunControl) -> None:
        run.eval_envs  # noqa: B018 (refuses a run that has no evaluations)

    def on_evaluation(self, run: RunControl) -> None:
        assert run.score is not None
        if self.best is None or run.score > self.best + self.settings.min_gain:
            self.best, self.waited = run.score, 0
        elif run.steps >= self.settings.warm_up:
            self.waited += 1
        if self.waited >= self.settings.patience:
            run.stop(f"no gain in {self.waited} evaluation{'s' * (self.waited > 1)}")
            self.waited = 0  # in case the run is extended


class _Interval(Config):
    every: PositiveInt = Field(description="Steps between policies, as in save-policy(every=10000).")


class SavePolicy(Callback):
    saved = ("last",)

    def __init__(self, **settings: Any) -> None:
        self.every = _Interval.parse(settings, "save-policy").every
        self.last = 0

    def on_start(self, run: RunControl) -> None:
        self.last = run.steps

    def on_step(self, run: RunControl) -> None:
        if run.steps // self.every > self.last // self.every:
            run.save_policy(f"step-{run.steps:012d}")
            self.last = run.steps
