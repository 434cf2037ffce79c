"""A trainer under test: built as `zoo train` builds it, but stepped by hand."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.api import AlgorithmSpec, Policy, Report
from zoo_core.settings.algorithms import Algorithm
from zoo_core.settings.presets import Preset, shipped_presets
from zoo_core.settings.run import RunSettings
from zoo_core.storage.checkpoints import read_state, write_state
from zoo_core.storage.folder import RunFolder
from zoo_core.testing.audit import EnvAudit
from zoo_core.testing.case import Violation
from zoo_core.testing.datasets import dataset_of
from zoo_core.testing.probes import GAMMA
from zoo_core.training.agent import spent_by
from zoo_core.training.loop import Run
from zoo_core.training.monitoring.monitor import Monitor
from zoo_core.training.planning.run import plan_run

PRESET = "check"
_STEPS = 50_000


class Trial:
    def __init__(self, run: Run, audit: EnvAudit) -> None:
        self.run, self.audit = run, audit
        (agent,) = run.league.agents.values()
        self.trainer, self.context, self.plan = agent.trainer, agent.context, agent.plan
        self.reports: list[Report] = []

    @property
    def spent(self) -> bool:
        return self.context.steps >= self.context.total_steps

    def step(self) -> Report:
        try:
            report = self.trainer.step()
        finally:
            self.require_sound_actions()  # a bad action explains whatever error followed it
        spec = self.plan.algorithm.spec
        if not isinstance(report, Report) or spent_by(report, spec) <= 0:
            work = "updates that it made" if spec.supports.offline else "environment steps that it took"
            raise Violation(f"step() gave {report!r}.", f"It must give a `Report` with the {work}.")
        self.run.progress.steps = self.context.steps = self.context.steps + spent_by(report, spec)
        self.reports.append(report)
        return report

    def learn(self, rounds: int, least_steps: int = 0) -> None:
        """Step until `rounds` calls have made updates, and `least_steps` have passed."""
        end = self.context.steps + least_steps
        while rounds > 0 or self.context.steps < end:
            if self.spent:
                raise Violation(
                    f"In {self.context.steps:,} steps, only {sum(r.updates > 0 for r in self.reports)} calls of "
                    "step() reported updates.",
                    f"`Report.updates` is not set, or the warm-up or the batch needs cutting in a `{PRESET}` preset.",
                )
            rounds -= self.step().updates > 0

    def require_sound_actions(self) -> None:
        if self.audit.violation is not None:
            raise self.audit.violation

    def checkpoint(self) -> dict[str, Any]:
        """The state as a resume would find it, having been through a file."""
        write_state(path := self.run.folder.path / "checkpoint.zip", self.run.state_dict())
        return read_state(path)


@dataclass(frozen=True)
class AlgorithmUnderTest:
    """An algorithm and a seed."""

    reference: Any
    seed: int

    @property
    def spec(self) -> AlgorithmSpec:
        return Algorithm.find(self.reference).spec

    @contextlib.contextmanager
    def trial(
        self,
        make: Callable[..., gymnasium.Env],
        config: Mapping[str, Any] | None = None,
        workers: int = 1,
        least_copies: int = 1,
    ) -> Iterator[Trial]:
        algorithm, audit = Algorithm.find(self.reference), EnvAudit()
        preset = shipped_presets(algorithm.spec).get(PRESET) or Preset.parse({}, PRESET)
        discount = {"gamma": GAMMA} if "gamma" in algorithm.config_class.model_fields else {}
        if copies := algorithm.config_class.model_fields.get("num_envs"):
            usual = preset.config.get("num_envs", copies.default)
            config = {**({"num_envs": least_copies} if usual == 1 else {}), **(config or {})}
        settings = {
            "algorithm": self.reference,
            "env": audit.wrapping(make),
            "seed": self.seed,
            "steps": preset.steps or _STEPS,
            "config": {**discount, **preset.config, **(config or {})},
            "workers": workers,
            "executor": "process" if workers > 1 else "inline",
            "dataset": dataset_of(make, self.seed, imitates=not discount) if algorithm.spec.supports.offline else None,
        }
        plain = {"preset": "none", "preprocess": "none", "threads": 1, "eval_every": 0, "tensorboard": False}
        plan = plan_run(RunSettings.parse({**settings, **plain, "env_factory": "gymnasium"}))
        audit.steps, audit.scores = 0, []  # planning tries the environment out
        with (
            tempfile.TemporaryDirectory(prefix="zoo-check-", ignore_cleanup_errors=True) as folder,
            Run(plan, RunFolder(Path(folder)), Monitor()) as run,
        ):
            run.build()
            yield Trial(run, audit)


def weights_of(policy: Policy) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True).copy() for name, tensor in policy.state_dict().items()}


def difference(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> str | None:
    """The first array that is not the same in both, in words."""
    for name, array in first.items():
        if array.shape != second[name].shape:
            return f"{name} has the shapes {array.shape} and {second[name].shape}"
        if not np.array_equal(array, second[name], equal_nan=True):
            return f"{name} differs by up to {np.abs(array.astype(np.float64) - second[name]).max():.3g}"
    return None
