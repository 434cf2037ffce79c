"""Sorts runs into trials, and names each so that unlike runs are never pooled."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from zoo_core.experiments import layout
from zoo_core.experiments.analysis.records import Record
from zoo_core.experiments.naming import describe, flatten

_log = logging.getLogger("zoo")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Trial:
    """One setting in one environment, over several seeds."""

    name: str
    task: str
    runs: Sequence[Record]

    @property
    def finals(self) -> np.ndarray:
        return np.array([run.returns[-1] for run in self.runs])

    @property
    def sign(self) -> int:
        """-1 if its figures are costs. Times this, higher is better."""
        return self.runs[0].objective.sign


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def sort_into_trials(records: Sequence[Record]) -> list[Trial]:
    """Runs that differ in more than their seed get the difference added to their name."""
    records = _tell_sources_apart(_without_newer_settings(records))
    trials = []
    for (task, name), runs in grouped(records, lambda run: (run.task, run.name)).items():
        variants = list(grouped(runs, lambda run: json.dumps(run.method, sort_keys=True)).values())
        for variant, detail in zip(variants, _details([variant[0].method for variant in variants]), strict=True):
            by_seed = grouped(variant, lambda run: run.seed)
            for first, *repeats in by_seed.values():
                for run in repeats:
                    _log.warning(
                        "Left out %s: it has the same settings and seed as %s.", run.directory, first.directory
                    )
            trials.append(Trial(f"{name} {detail}".strip(), task, [by_seed[seed][0] for seed in sorted(by_seed)]))
    return sorted(trials, key=lambda trial: (trial.task, trial.name))


def _details(methods: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each method, the values of the settings in which any of them differ."""
    flats = list(map(flatten, methods))
    keys = sorted({key for flat in flats for key in flats[0] | flat if flat.get(key) != flats[0].get(key)})
    return [describe({key: flat.get(key) for key in keys}) for flat in flats]


def _without_newer_settings(records: Sequence[Record]) -> list[Record]:
    """An experiment may be finished by a later release, whose runs list settings that the first ones lack."""
    kept = []
    for (folder, *_), runs in grouped(records, lambda run: (run.directory.parent, run.task, run.name)).items():
        if len(runs) > 1 and (folder / layout.TRIAL).exists():
            known = set.intersection(*(set(run.method.get("config", ())) for run in runs))
            configs = [{key: run.method["config"][key] for key in known} for run in runs]
            runs = [replace(run, method={**run.method, "config": own}) for run, own in zip(runs, configs, strict=True)]
        kept += runs
    return kept


def _tell_sources_apart(records: Sequence[Record]) -> Sequence[Record]:
    """The same run in two of the folders given, as before and after a change of code, is a comparison."""
    same = grouped(records, lambda run: (run.task, run.name, run.seed, json.dumps(run.method, sort_keys=True)))
    repeated = {runs[0].name for runs in same.values() if len({run.source for run in runs}) > 1}
    return [replace(run, name=f"{run.name} ({run.source})") if run.name in repeated else run for run in records]
