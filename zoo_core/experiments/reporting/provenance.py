"""Where a report's runs came from, and the random play that they are measured against."""

import functools
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from zoo_core.api import EnvRequest, ZooError
from zoo_core.experiments import layout
from zoo_core.experiments.analysis.records import FoundRuns, Record
from zoo_core.experiments.analysis.trials import grouped
from zoo_core.settings.run import read_arguments
from zoo_core.storage.folder import RunFolder
from zoo_core.storage.trust import check_saved

if TYPE_CHECKING:
    from zoo_core.envs.source import Source


def provenance(found: FoundRuns, folders: Sequence[Path]) -> dict[str, Any]:
    experiments = [layout.read_json(folder / layout.EXPERIMENT) for folder in found.experiments]
    loose = [run for run in found.records if not any(map(run.directory.is_relative_to, found.experiments))]
    commands = [experiment.get("command") or "zoo run spec.json  # the spec is below" for experiment in experiments]
    commands += [shlex.join(["zoo", "run", str(RunFolder(run.directory).record)]) for run in loose]
    if loose or len(experiments) > 1:
        commands.append(shlex.join(["zoo", "report", *map(str, folders)]))
    versions = sorted({item for run in found.records for item in run.settings.get("versions", {}).items()})
    only = experiments[0] if len(experiments) == 1 and not loose else {}
    skips = Counter(
        (skip["algorithm"], skip["env"], skip["reason"]) for entry in experiments for skip in entry.get("skipped", ())
    )
    return {
        "title": only.get("name") or ", ".join(folder.resolve().name for folder in folders),
        "description": only.get("summary", ""),
        "commands": commands,
        "specs": [experiment["spec"] for experiment in experiments if "spec" in experiment],
        "seeds": sorted({run.seed for run in found.records}),
        "hardware": sorted({run.hardware for run in found.records if run.hardware}),
        "versions": {name: [pair[1] for pair in pairs] for name, pairs in grouped(versions, lambda p: p[0]).items()},
        "searches": [search for folder in found.experiments if (search := layout.read_json(folder / layout.SEARCH))],
        "left_out": [f"{algorithm} on {env}: {reason}" for algorithm, env, reason in skips] + found.notes,
    }


def random_returns(found: FoundRuns, trust_code: bool) -> dict[str, float | None]:
    """By environment. An experiment measured its own; for other runs it is measured now."""
    returns: dict[str, float | None] = {}
    for task, runs in grouped(found.records, lambda run: run.task).items():
        if known := {run.random_return for run in runs if run.random_return is not None}:
            returns[task] = fmean(known)
            continue
        if runs[0].settings["env"] is None:  # an agent's mean over environments, which are scored one by one
            returns[task] = None
            continue
        from zoo_core.experiments.random_play import RandomPlay

        try:
            returns[task] = RandomPlay().of(task, runs[0].settings, functools.partial(_source, runs[0], trust_code))
        except ZooError as error:
            found.notes.append(f"Random play in {task} could not be measured: {error}")
            returns[task] = None
    return returns


def _source(run: Record, trust_code: bool) -> "Source":
    from zoo_core.preprocessors.choice import build_chain
    from zoo_core.settings.examining import open_source

    needed = {key: run.settings[key] for key in ("env", "env_args", "eval_env_args", "env_factory", "preprocess")}
    check_saved(needed, run.directory, trust_code or not RunFolder(run.directory).downloaded.exists())
    chain = tuple(link.preprocessor for link in build_chain(needed["preprocess"]))
    ids, most = tuple(run.settings.get("ids", ())), run.settings.get("max_agents")
    request = EnvRequest(
        needed["env"],
        read_arguments(needed["env_args"]),
        chain,
        info_keys=tuple(run.settings.get("log_info", ())),
        ids=ids,
        max_agents=most,
    )
    return open_source(request, needed["env_factory"])
