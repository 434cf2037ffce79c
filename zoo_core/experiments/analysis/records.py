"""Finds runs on disk, and reads what a report needs of them."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from zoo_core.api import InputError
from zoo_core.experiments import layout
from zoo_core.experiments.naming import task_name, with_objective
from zoo_core.settings.objective import Objective
from zoo_core.settings.roster import EnvEntry
from zoo_core.storage.folder import RunFolder

_METHOD = (
    "algorithm",
    "steps",
    "config",
    "preprocess",
    "env_args",
    "dataset",
    "init_from",
    "init_except",
    "eval_stochastic",
    "stop_at_return",
    "max_time",
    "callbacks",
)
_OF_A_BODY = ("episodes", "every", "with", "in")


@dataclass(frozen=True)
class Record:
    directory: Path
    source: Path
    """The folder that the user named."""
    name: str
    task: str
    seed: int
    settings: Mapping[str, Any]
    method: Mapping[str, Any]
    """The settings that make two runs different trials."""
    steps: np.ndarray
    returns: np.ndarray
    """Or the values of the run's objective, if it has another."""
    seconds: np.ndarray
    random_return: float | None
    reference: float | None
    hardware: str | None

    @property
    def step_unit(self) -> str:
        return self.settings.get("step_unit", "step")

    @property
    def objective(self) -> Objective:
        return Objective.parse(self.settings.get("objective"))


@dataclass
class FoundRuns:
    records: list[Record] = field(default_factory=list)
    experiments: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out, and why."""


def find_runs(folders: Sequence[Path]) -> FoundRuns:
    """The finished runs in these folders, at any depth."""
    found, seen = FoundRuns(), set()
    for source in folders:
        if not source.is_dir():
            raise InputError(f"{source} is not a folder. Give a run, an experiment, or a folder that holds some.")
        for place, children, files in os.walk(source, followlinks=True):
            folder = Path(place)
            children.sort()
            if (real := folder.resolve()) in seen:
                children.clear()
                continue
            seen.add(real)
            if layout.EXPERIMENT in files:
                found.experiments.append(folder)
                children[:] = [child for child in children if child != layout.CANDIDATES]
            for name in sorted(name for name in files if name.endswith(layout.ERROR_SUFFIX)):
                found.notes.append((folder / name).read_text("utf-8", "replace").partition("\n")[0])
            if RunFolder(folder).record.name in files:
                children.clear()
                _add_run(found, folder, source)
    if not found.records:
        where, reasons = ", ".join(map(str, folders)), "".join(f" {note}" for note in found.notes[:3])
        raise InputError(f"There is no finished run with evaluations in {where}.{reasons or ' Check the path.'}")
    return found


def _add_run(found: FoundRuns, folder: Path, source: Path) -> None:
    try:
        found.records += _read_run(RunFolder(folder), source)
    except InputError as error:
        if not folder.absolute().with_name(folder.absolute().name + layout.ERROR_SUFFIX).exists():
            found.notes.append(str(error))
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        found.notes.append(f"{folder} is damaged ({type(error).__name__}: {error}).")


def _read_run(folder: RunFolder, source: Path) -> list[Record]:
    settings = folder.read_record()
    objective = Objective.parse(settings.get("objective"))
    steps, returns, _ = curve = read_evaluations(folder.metrics, objective.tag)
    if settings.get("eval_every") == 0:
        raise InputError(f"{folder.path} was trained without evaluations.")
    target, roster = settings.get("stop_at_return"), settings.get("roster")
    finished = len(steps) and (
        (
            read_evaluations(folder.metrics, "budget/spent")[1][-1:].tolist() == [1]
            if roster
            else steps[-1] >= settings["steps"]
        )
        or (target is not None and objective.reaches(returns[-1], target))
        or steps[-1] in read_evaluations(folder.metrics, "callback/stopped")[0]
        or (settings.get("max_time") and folder.policies())
    )
    if not finished:
        raise InputError(f"{folder.path} is unfinished. Run its experiment again, or carry on with `zoo resume`.")
    trial = layout.read_json(folder.path.absolute().parent / layout.TRIAL)

    def record(name: str, task: str, own: Mapping[str, Any], curve: np.ndarray) -> Record:
        return Record(
            directory=folder.path,
            source=source,
            name=name,
            task=task,
            seed=int(settings["seed"]),
            settings=own,
            method={key: own[key] for key in (*_METHOD, *_OF_A_BODY) if _is_set(own.get(key))},
            steps=curve[0],
            returns=curve[1],
            seconds=curve[2],
            random_return=trial.get("random_return"),
            reference=trial.get("reference"),
            hardware=settings.get("hardware"),
        )

    if roster:
        return [
            record(name, task, own, read_evaluations(folder.metrics, f"{objective.tag}/{whose}"))
            for name, task, whose, own in _bodies(settings)
        ]
    name = trial.get("name") or _algorithm_name(settings["algorithm"])
    return [record(name, trial.get("task") or task_name(settings), settings, curve)]


def _is_set(value: Any) -> bool:
    return value is not False and value not in (None, [], {})


def _bodies(settings: Mapping[str, Any]) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """The name, task, tag and settings of each body that learns, and of each agent that has several."""
    roster = settings["roster"]
    agents, envs = ({entry["name"]: entry for entry in roster[key]} for key in ("agents", "envs"))
    for name, agent in agents.items():
        bodies = [body for body in roster["bodies"] if body["agent"] == name and agent["algorithm"]]
        own = {**settings, **agent, "roster": None}
        for body in bodies:
            env = envs[body["env"]]
            company = {
                other["agent"]: {key: agents[other["agent"]][key] for key in ("algorithm", "policy", "config")}
                for other in roster["bodies"]
                if other["env"] == body["env"] and other is not body and other["ids"]
            }
            alone = own | env | {"ids": body["ids"], "preprocess": body["preprocess"], "with": company}
            alone["steps"] = EnvEntry.model_construct(**env).step_budget(settings["steps"])
            yield name, task_name(alone), f"{name}/{body['env']}", alone
        if len(places := {body["env"]: envs[body["env"]] for body in bodies}) > 1:
            yield name, with_objective(" + ".join(places), settings.get("objective")), name, own | {"in": places}


def _algorithm_name(reference: str) -> str:
    """Without its distribution or file, which are added back if two algorithms share a name."""
    return reference.rpartition(":")[2]


def read_evaluations(metrics: Path, tag: str = "eval/return") -> np.ndarray:
    """Rows of the step, the return and the training time of each evaluation. A torn line is passed over."""
    rows = {}
    for line in metrics.read_bytes().splitlines() if metrics.exists() else ():
        if json.dumps(tag).encode() in line:
            try:
                entry = json.loads(line)
                rows[entry["step"]] = [float(entry[key]) for key in ("step", tag, "time/seconds")]
            except (ValueError, KeyError, TypeError):
                continue
    table = np.array(sorted(rows.values())).reshape(-1, 3)
    return table[np.isfinite(table).all(axis=1)].T
