"""Steering a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from zoo_core.api.envs import EnvAccess, Episode
from zoo_core.api.state import Stateful


class RunControl(Protocol):
    """What a callback can see and do. In a run with several agents it covers them all, and `agents` has each alone."""

    @property
    def directory(self) -> Path:
        """The run's folder."""

    @property
    def steps(self) -> int:
        """The environment steps taken so far, or for an offline algorithm the updates."""

    @property
    def progress(self) -> float:
        """The share of the budget that is spent, from 0 to 1."""

    @property
    def episodes(self) -> Sequence[Episode]:
        """In `on_step`, the episodes that ended in that step. In `on_evaluation`, those that were played."""

    @property
    def metrics(self) -> Mapping[str, float]:
        """The latest value of each logged tag, such as `episode/return`."""

    @property
    def score(self) -> float | None:
        """The objective in the latest evaluation, negated if it is a cost, so that higher is better."""

    @property
    def config(self) -> Any:
        """The algorithm's settings as they are now."""

    @property
    def envs(self) -> EnvAccess:
        """The training environments. A resume repeats each `call` on them, unless you pass `remember=False`."""

    @property
    def eval_envs(self) -> EnvAccess:
        """The evaluation environments, which are reached in the same way as `envs`."""

    @property
    def agents(self) -> Mapping[str, RunControl]:
        """A view of each agent that learns, by name. The only agent of a run has the empty name."""

    def policy(self, env: str | None = None) -> Any:
        """Return a snapshot of the policy as a `zoo_core.Agent`. Name `env` if it trains in several environments."""

    def save_policy(self, name: str) -> None:
        """Write `policies/NAME.safetensors` in the run's folder."""

    def set(self, **settings: Any) -> None:
        """Change some of the trainer's `live_settings`, or their schedules, from the next step on."""

    def log(self, tag: str, value: float) -> None:
        """Log a number, averaged until the next log line. A tag with no slash goes under `callback/`."""

    def log_image(self, tag: str, image: Any) -> None:
        """Log an array of [height, width] or [height, width, 1, 3 or 4], of bytes or of numbers from 0 to 1."""

    def checkpoint(self) -> None:
        """Ask for a checkpoint before the next step."""

    def stop(self, reason: str) -> None:
        """Finish the run before the next step."""


class Callback(Stateful):
    """Code that steers a run. Override the methods that you need, and name in `saved` the attributes that change."""

    def on_start(self, run: RunControl) -> None:
        """Called once, before the first step. A resume restores `saved` and does not call it again."""

    def on_step(self, run: RunControl) -> None:
        """Called after each step of the trainer, which is a rollout, a generation or a few hundred steps."""

    def on_evaluation(self, run: RunControl) -> None:
        """Called after each periodic evaluation, and after the one at the end of the budget."""

    def on_end(self, run: RunControl) -> None:
        """Called when the run has finished, but not when a signal or `--max-time` interrupts it."""

    def close(self) -> None:
        """Called when training stops for any reason. Release files and connections here."""
