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
    def directory(self) -> Path: ...

    @property
    def steps(self) -> int: ...

    @property
    def progress(self) -> float:
        """The share of the budget that is spent."""

    @property
    def episodes(self) -> Sequence[Episode]:
        """Those that ended in the step, or were played in the evaluation, that has just been made."""

    @property
    def metrics(self) -> Mapping[str, float]:
        """The latest value of each tag."""

    @property
    def score(self) -> float | None:
        """The objective in the latest evaluation, negated if it is a cost, so that higher is better."""

    @property
    def config(self) -> Any:
        """The algorithm's settings as they are now."""

    @property
    def envs(self) -> EnvAccess:
        """The training environments. Here `call` is remembered for a resume unless you pass `remember=False`."""

    @property
    def eval_envs(self) -> EnvAccess:
        """The evaluation environments, likewise."""

    @property
    def agents(self) -> Mapping[str, RunControl]:
        """The agents that learn, by name. The only agent of a run has the name ""."""

    def policy(self, env: str | None = None) -> Any:
        """A snapshot of the policy as a `zoo_core.Agent`. Name `env` if it learns in several environments."""

    def save_policy(self, name: str) -> None:
        """Write `policies/NAME.safetensors` in the run's folder."""

    def set(self, **settings: Any) -> None:
        """Change some of the trainer's `live_settings`, or their schedules, from the next step on."""

    def log(self, tag: str, value: float) -> None:
        """Values are averaged until the next log line. A tag with no slash is logged under `callback/`."""

    def log_image(self, tag: str, image: Any) -> None:
        """An array of [height, width] or [height, width, 1, 3 or 4], as bytes or as numbers from 0 to 1."""

    def checkpoint(self) -> None:
        """Ask for a checkpoint before the next step."""

    def stop(self, reason: str) -> None:
        """Finish the run before the next step."""


class Callback(Stateful):
    """Steers a run. Override what you need, and name in `saved` the attributes that change."""

    def on_start(self, run: RunControl) -> None:
        """Once, before the first step. A resume restores `saved` instead."""

    def on_step(self, run: RunControl) -> None:
        """After each step of a trainer, which is a rollout, a generation or a few hundred environment steps."""

    def on_evaluation(self, run: RunControl) -> None:
        """After each periodic evaluation, and after the one at the end of the budget."""

    def on_end(self, run: RunControl) -> None:
        """When the run has finished, but not when a signal or `--max-time` interrupts it."""

    def close(self) -> None:
        """When training stops for any reason. Release files and connections here."""
