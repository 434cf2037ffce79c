"""Tunes an algorithm's settings with Optuna.

Candidates are proposed in batches, judged only against earlier batches and told to Optuna in order. The result
therefore depends on neither the number of workers nor which finishes first, and a search resumes by replaying itself.
"""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from zoo_core.api import InputError, RunError
from zoo_core.api.errors import blaming
from zoo_core.api.seeding import derive_seed
from zoo_core.experiments import layout
from zoo_core.experiments.naming import describe
from zoo_core.experiments.planning import PlannedTrial, Planner
from zoo_core.experiments.runner import Runner
from zoo_core.experiments.spec import Range, Search
from zoo_core.experiments.worker import Job
from zoo_core.settings.objective import Objective
from zoo_core.settings.run import plain

_log = logging.getLogger("zoo")
_FEWEST_TO_PRUNE = 3
_WARM_UP_SHARE = 0.3
_MOST_RANDOM_CANDIDATES = 10


@dataclass
class Candidate:
    number: int
    params: dict[str, Any]
    """As Optuna has them: a choice is its index."""
    config: dict[str, Any]
    state: str = "running"
    value: float | None = None
    """A cost is negated here, and saved as it is."""


class Searcher:
    def __init__(self, search: Search, planner: Planner, original: PlannedTrial) -> None:
        """Checks every choice, and both ends of every range."""
        self._search, self._planner, self._original = search, planner, original
        self._dimensions = search.dimensions
        if not original.resolved["eval_every"]:
            raise InputError(f"{planner.spec.origin}: A search compares evaluations. Remove eval_every = 0.")
        self._distributions = {key: self._distribution(key, value) for key, value in self._dimensions.items()}
        for key, dimension in self._dimensions.items():
            with blaming(f"{planner.spec.origin}: search.space.{key}"):
                for value in dimension if isinstance(dimension, list) else (dimension.low, dimension.high):
                    self._plan("", {key: value})

    @property
    def total_runs(self) -> int:
        return self._search.trials * len(self._original.seeds) + 2 * self._search.final_seeds

    def run(self, runner: Runner) -> Path:
        """Search, test the winner on fresh seeds beside the original setting, and give the winner's preset."""
        candidates = self._try_candidates(runner)
        complete = [candidate for candidate in candidates if candidate.state == "complete"]
        runner.failures.clear()  # a setting that diverges is a finding of the search, not a failure of it
        if not complete:
            (runner.root / layout.SEARCH).unlink()  # so that they are tried again once the cause is mended
            raise RunError(f"Every candidate failed; see the errors in {runner.root / layout.CANDIDATES}.")
        winner = max(complete, key=lambda candidate: candidate.value or 0)
        _log.info(f"Best candidate: {describe(winner.config)}. Testing it on fresh seeds.")
        # The winner's own result is flattered by having been chosen, so it plays no part in the report.
        first = max(self._original.seeds) + 1
        seeds = range(first, first + self._search.final_seeds)
        tuned = self._plan(f"{self._original.name} tuned", winner.config)
        tuned = replace(tuned, folder=tuned.folder.with_name(f"{tuned.folder.name}-candidate-{winner.number}"))
        runner.run_trials([replace(trial, seeds=seeds) for trial in (tuned, self._original)])
        self._save(runner, candidates, winner=winner.number)
        preset = {key: tuned.resolved[key] for key in ("steps", "preprocess", "config")}
        layout.write_file(runner.root / layout.PRESET, yaml.safe_dump(preset, sort_keys=False, allow_unicode=True))
        return runner.root / layout.PRESET

    def _try_candidates(self, runner: Runner) -> list[Candidate]:
        search, study = self._search, _new_study()
        saved = layout.read_json(runner.root / layout.SEARCH).get("candidates", [])
        candidates: list[Candidate] = []
        asked: list[optuna.Trial] = []
        for first in range(0, search.trials, search.batch):
            study.sampler = optuna.samplers.TPESampler(
                seed=derive_seed("search", self._original.seeds[0], first) % 2**32,
                n_startup_trials=min(_MOST_RANDOM_CANDIDATES, max(1, search.trials // 3)),
                constant_liar=True,
            )
            for number in range(first, min(first + search.batch, search.trials)):
                if number < len(saved):  # another version of Optuna might propose something else
                    study.enqueue_trial(saved[number]["params"])
                asked.append(study.ask(self._distributions))
                params = asked[-1].params
                candidates.append(Candidate(number, params, self._config(params)))
            if len(candidates) > len(saved):
                self._save(runner, candidates)
            earlier = [Candidate(**entry) for entry in saved[first : len(candidates)]]
            failed = {candidate.number for candidate in earlier if candidate.state == "failed"}
            self._run_batch(runner, asked, candidates[first:], failed)
        self._save(runner, candidates)
        return candidates

    def _run_batch(
        self, runner: Runner, asked: Sequence[optuna.Trial], batch: Sequence[Candidate], failed: set[int]
    ) -> None:
        """A candidate's first seed goes ahead, and only if that is not pruned do the others follow.

        Those in `failed` are not tried again, since later proposals and the winner rest on their having failed.
        """
        resolved = self._original.resolved
        pruner = optuna.pruners.MedianPruner(
            n_startup_trials=_FEWEST_TO_PRUNE,
            n_warmup_steps=int(_WARM_UP_SHARE * resolved["steps"] / resolved["eval_every"]),
        )
        history = asked[0].study.get_trials(states=[TrialState.COMPLETE]) if self._search.prune else []
        pruned_after = functools.partial(_pruned_after, pruner, history)
        jobs: dict[int, list[Job]] = {}
        for candidate in (candidate for candidate in batch if candidate.number not in failed):
            try:
                trial = self._plan(f"candidate {candidate.number}", candidate.config)
                jobs[candidate.number] = runner.jobs(
                    replace(trial, folder=Path(layout.CANDIDATES, f"{candidate.number:03d}"))
                )
            except InputError as error:
                _log.warning(f"Candidate {candidate.number} ({describe(candidate.config)}) cannot run: {error}")
        others = {first.folder: rest for first, *rest in jobs.values()}

        def curve(job: Job) -> list[float]:
            return job.objective_curve(runner.root / job.folder)

        def follow(job: Job) -> list[Job]:
            goes_on = job.folder in others and runner.is_complete(job) and not pruned_after(curve(job))
            return others.pop(job.folder) if goes_on else []

        runner.run(
            [replace(own[0], is_hopeless=lambda curve: pruned_after(curve) > 0) for own in jobs.values()], follow
        )
        runner.progress.total -= sum(map(len, others.values())) + (len(batch) - len(jobs)) * len(self._original.seeds)
        for candidate in batch:
            own = jobs.get(candidate.number, [])
            self._tell(
                asked[candidate.number], candidate, [curve(job) for job in own if runner.is_complete(job)], pruned_after
            )

    def _tell(
        self,
        trial: optuna.Trial,
        candidate: Candidate,
        curves: list[list[float]],
        pruned_after: Callable[[Sequence[float]], int],
    ) -> None:
        scout = curves[0] if curves else []
        cut = pruned_after(scout)
        for index, value in enumerate(scout[: cut or None]):
            trial.report(value, index)
        if cut:
            candidate.state, state = "pruned", TrialState.PRUNED
        elif len(curves) < len(self._original.seeds):
            candidate.state, state = "failed", TrialState.FAIL
        else:
            candidate.state, state = "complete", TrialState.COMPLETE
            candidate.value = fmean(
                curve[-1] if self._search.objective == "final" else fmean(curve) for curve in curves
            )
        trial.study.tell(trial, candidate.value, state)

    def _distribution(self, key: str, dimension: Range | list[Any]) -> BaseDistribution:
        if isinstance(dimension, list):
            return CategoricalDistribution(range(len(dimension)))
        current = self._original.resolved["config"].get(key)
        whole = dimension.low.is_integer() and dimension.high.is_integer()
        if dimension.type == "int" or (dimension.type is None and whole and not isinstance(current, float)):
            return IntDistribution(round(dimension.low), round(dimension.high), log=dimension.log)
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)

    def _config(self, params: Mapping[str, Any]) -> dict[str, Any]:
        config = {}
        for key, dimension in self._dimensions.items():
            value = params[key]
            if isinstance(dimension, list):
                value = dimension[value]
            elif isinstance(value, float):  # more digits are noise in a preset
                value = min(max(float(f"{value:.5g}"), dimension.low), dimension.high)
            config[key] = value
        return config

    def _plan(self, name: str, config: Mapping[str, Any]) -> PlannedTrial:
        original = self._original
        settings = original.settings.replace(config={**original.settings.config, **config})
        return self._planner.plan(name, original.task, settings, original.reference)

    def _save(self, runner: Runner, candidates: Sequence[Candidate], winner: int | None = None) -> None:
        entries = [plain(asdict(candidate)) for candidate in candidates]
        objective = Objective.parse(self._original.settings.objective)
        for entry in (entry for entry in entries if entry["value"] is not None):
            entry["value"] *= objective.sign
        figure = {"figure": str(objective)} if self._original.settings.objective else {}
        record = {"objective": self._search.objective, **figure, "winner": winner, "candidates": entries}
        layout.write_json(runner.root / layout.SEARCH, record)


def _new_study() -> optuna.Study:
    """Without Optuna's announcement of it."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(direction="maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)


def _pruned_after(
    pruner: optuna.pruners.BasePruner, history: Sequence[optuna.trial.FrozenTrial], curve: Sequence[float]
) -> int:
    """After how many evaluations this curve is given up, or 0. A run may notice later, but is cut back to here."""
    study = _new_study()
    study.add_trials(history)
    for count in range(1, len(curve) + 1):
        trial = optuna.create_trial(state=TrialState.RUNNING, intermediate_values=dict(enumerate(curve[:count])))
        if pruner.prune(study, trial):
            return count
    return 0
