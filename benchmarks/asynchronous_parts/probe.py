"""Watches the batches of a real run, and ends the run when its script has seen enough."""

import contextlib
import dataclasses
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

import zoo_core
from zoo_core.api import Report, Rollout
from zoo_core.registry import references
from zoo_core.settings.algorithms import Algorithm

Script = Generator[None, None, dict[str, Any]]
"""It is resumed after each batch."""
_WARM_UP_BATCHES = 10


class _Finished(BaseException):
    pass


class Probe:
    def __init__(self, script: Callable[["Probe"], Script]) -> None:
        self.totals = Counter[str]()
        self.metrics: list[dict[str, float]] = []
        self.last_batch: dict[int, int] = {}
        """The number of the last batch that each row was in."""
        self._led_to: dict[int, np.ndarray | None] = {}
        self._script = script(self)

    def run(self, algorithm: str, env: str, config: dict[str, Any], **settings: Any) -> None:
        spec, probe = Algorithm.find(algorithm).spec, self

        class Probed(references.load(spec.trainer)):
            def step(self) -> Report:
                if not probe.totals:
                    probe._attach(self.collector)
                began = time.thread_time()
                report = super().step()
                probe.totals.update(stepping=time.thread_time() - began, updates=report.updates)
                probe.metrics.append(getattr(self.collector, "metrics", dict)())
                return report

        settings |= {"steps": 10**7, "preset": "none", "threads": 1, "eval_every": 0, "config": config}
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(_Finished):
            zoo_core.train(dataclasses.replace(spec, trainer=Probed), env, out=f"{folder}/run", **settings)

    def warm_up(self, batches: int = _WARM_UP_BATCHES) -> Generator[None, None, None]:
        """Until every row has been in a new batch, and then for some more batches."""
        start = self.totals["batches"]
        while any(self.last_batch.get(row, -1) <= start for row in range(self._rows)):
            yield
        for _ in range(batches):
            yield

    def window(self, seconds: float) -> Script:
        """The rate over this long, and the driver's CPU time for each batch, in all its threads."""
        before, logged, began, cpu = self.totals.copy(), len(self.metrics), time.perf_counter(), time.process_time()
        while (took := time.perf_counter() - began) < seconds:
            yield
        spent, cpu, lines = self.totals - before, time.process_time() - cpu, self.metrics[logged:]
        learning = spent["stepping"] - spent["collecting"] - spent["probing"]
        passing = cpu - learning - spent["publishing"] - spent["probing"]
        parts = {"rollouts_ms": passing, "weights_ms": spent["publishing"], "learning_ms": learning}
        figures = {"rate": spent["steps"] / took, "updates_a_step": spent["updates"] / spent["steps"]}
        figures |= {name: 1000 * part / spent["batches"] for name, part in parts.items()}
        figures |= {"steps_a_batch": spent["steps"] / spent["batches"], "weight_bytes": self._weight_bytes}
        figures |= {tag: np.mean([line[tag] for line in lines if tag in line]) for tag in lines[-1]}
        return {name: float(f"{value:.4g}") for name, value in figures.items()}

    def _attach(self, collector: Any) -> None:
        def collect(steps: int) -> Rollout:
            began = time.thread_time()
            rollout = collect_unwatched(steps)
            collected = time.thread_time()
            self._note(rollout)
            self.totals.update(collecting=collected - began, probing=time.thread_time() - collected)
            try:
                next(self._script)
            except StopIteration:
                raise _Finished from None
            return rollout

        def publish() -> Any:
            began, weights = time.thread_time(), publish_unwatched()
            self.totals["publishing"] += time.thread_time() - began
            return weights

        self._rows, self._weight_bytes = collector.rows, 0
        collect_unwatched, collector.collect = collector.collect, collect
        if publish_unwatched := getattr(collector, "_publish", None):
            collector._publish = publish
            self._weight_bytes = sum(tensor.nbytes for tensor in collector._policy.state_dict().values())

    def _note(self, rollout: Rollout) -> None:
        """A break is a rollout that does not begin where its row's last one ended."""
        self.totals.update(steps=rollout.env_steps, batches=1)
        for column, row in enumerate(getattr(rollout, "origins", np.arange(self._rows)).tolist()):
            if (expected := self._led_to.get(row)) is not None:
                self.totals["breaks"] += not np.array_equal(rollout.observations[0, column], expected)
            self._led_to[row] = None if rollout.resets[-1, column] else rollout.successors[-1, column].copy()
            self.last_batch[row] = self.totals["batches"]
